#!/usr/bin/env python3
"""Time weft-data tokenize against the tokenizers library on the same cores, and measure how it scales.

    ENV/bin/python tests/bench/tokenizing.py TEXT_FOLDER [--megabytes 40] [--rounds 3] [--models ID...]

The folder's UTF-8 files become JSON Lines. weft's time is the whole process's, with its start and its output; the
library's is encode_batch_fast alone, on rows that are already in memory. The last line printed is JSON.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tokenizers

sys.path.append(str(Path(__file__).resolve().parents[1] / "hub"))
from published import BERT, GPT2, SMOL, T5, TOKENIZER_FILES, XLMR, download

BIN = Path(os.environ.get("WEFT_BIN", Path(__file__).resolve().parents[2] / "build" / "bin"))


def documents(folder: Path, size: int) -> list[str]:
    found: list[str] = []
    for path in sorted(folder.rglob("*")):
        text = path.read_bytes().decode(errors="replace") if path.is_file() and size > 0 else ""
        if "\ufffd" not in text and "\0" not in text:
            found += [text[at : at + 4000] for at in range(0, len(text), 4000)]
            size -= len(text)
    return found


def run_weft(model: Path, *inputs: Path) -> tuple[float, float]:
    """Seconds, and the peak resident MiB."""
    command = [BIN / "weft-data", "tokenize", "--tokenizer", model, "--output", inputs[0].with_suffix(".h5"), *inputs]
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%e %M", *map(str, command)], capture_output=True, text=True, check=True
    )
    seconds, kibibytes = done.stderr.split()[-2:]
    return float(seconds), int(kibibytes) / 1024


def measure(model: Path, rows: list[str], folder: Path, rounds: int) -> dict[str, float]:
    ratios = []
    for _ in range(rounds):
        library = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
        start = time.perf_counter()
        for at in range(0, len(rows), 1000):
            library.encode_batch_fast(rows[at : at + 1000])
        theirs = time.perf_counter() - start
        ours, memory = run_weft(model, folder / "rows.jsonl")
        ratios.append(theirs / ours)
    return {
        "speed_ratio": statistics.median(ratios),
        "megabytes_per_second": (folder / "rows.jsonl").stat().st_size / ours / 1e6,
        "mib": memory,
        "mib_at_ten_times": run_weft(model, *[folder / "rows.jsonl"] * 10)[1],
        "seconds_for_1mb_word": run_weft(model, folder / "word-1.txt")[0],
        "seconds_for_4mb_word": run_weft(model, folder / "word-4.txt")[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--megabytes", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", nargs="+", default=[GPT2, SMOL, BERT, T5, XLMR])
    args = parser.parse_args()
    rows = documents(args.folder, args.megabytes * 10**6)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
        for megabytes in (1, 4):
            (folder / f"word-{megabytes}.txt").write_text(
                "".join(random.Random(1).choices("etaoinshr", k=megabytes * 10**6))
            )
        models = {model: download(model, TOKENIZER_FILES) for model in args.models}
        print(json.dumps({model: measure(files, rows, folder, args.rounds) for model, files in models.items()}))


if __name__ == "__main__":
    main()
