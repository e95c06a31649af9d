#!/usr/bin/env python3
"""Count what each rank asks of the data's files at a launch, with strace, and time a launch on many rows.

    python3 tests/bench/launching.py [--files 200] [--ranks 4] [--rows 3000000]

Each case is launched for one step, and then resumed for another. The counts are calls that name a data file, for each
file, and include the files that the steps read. WEFT_BIN names the programs. The last line printed is JSON.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
from harness import BIN, CASES, flags, mpirun
from test_data import LINES, TOKENIZER, VOCABULARY


def run(*command: object) -> float:
    """Returns its seconds."""
    start = time.monotonic()
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def training(data: str, steps: int) -> list[object]:
    settings = flags(model_path="model", data_train=data, output_dir=f"{data}-run", data_seq_len=16, train_steps=steps)
    return [BIN / "weft-train", *settings]


def make_data(files: int, rows: int) -> None:
    for folder in ("model", "tokens", "rows"):
        Path(folder).mkdir()
    config = json.loads((CASES / "llama" / "model" / "config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"vocab_size": len(VOCABULARY)}))
    Path("model/tokenizer.json").write_text(json.dumps(TOKENIZER))
    Path("text.txt").write_text(" ".join(LINES))
    run(BIN / "weft-data", "tokenize", "--tokenizer", "model", "--output", "one.h5", "text.txt")
    lines = "".join(json.dumps({"input_ids": list(range(i % 50, i % 50 + 16))}) + "\n" for i in range(100))
    for i in range(files):
        shutil.copy("one.h5", f"tokens/shard-{i}.h5")
        Path(f"rows/shard-{i}.jsonl").write_text(lines)
    Path("many.jsonl").write_text(lines * (rows // 100))


def count_calls(data: str, steps: int, ranks: int, files: int) -> list[dict[str, float]]:
    """For each rank."""
    traced = 'exec strace -f -qq -e trace=%file -o "calls.$OMPI_COMM_WORLD_RANK" "$@"'
    run(*mpirun(ranks), "sh", "-c", traced, "sh", *training(data, steps))
    counts = []
    for rank in range(ranks):
        calls = re.findall(r'(\w+)\([^"\n]*"[^"\n]*/shard-\d+\.', Path(f"calls.{rank}").read_text())
        opens = sum(call.startswith("open") for call in calls)
        counts.append({"opens": opens / files, "stats": (len(calls) - opens) / files})
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=200)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--rows", type=int, default=3_000_000)
    options = parser.parse_args()
    results: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        make_data(options.files, options.rows)
        for steps, launch in enumerate(("first launch", "resume"), start=1):
            for data in ("tokens", "rows"):
                results[f"{data}, {launch}"] = count_calls(data, steps, options.ranks, options.files)
            results[f"seconds on 2 ranks, {launch}"] = round(run(*mpirun(2), *training("many.jsonl", steps)), 2)
        results["index bytes"] = sum(path.stat().st_size for path in Path("many.jsonl-run").glob(".data-index"))
    for name, result in results.items():
        print(f"{name}: {result}")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
