#!/usr/bin/env python3
"""Compare weft-data train-tokenizer with the tokenizers library's BPE trainer, on the same cores.

    ENV/bin/python tests/bench/training_tokenizer.py TEXT_FOLDER [--megabytes 100] [--vocab-size 32768]

Every 20th document is held out, for the bytes that a token stands for. weft's time is the whole process's; the
library's is train_from_iterator alone, on rows that are already in memory. The last line printed is JSON.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import tokenizers as tk
from tokenizing import BIN, documents


def bytes_of_a_token(tokenizer: tk.Tokenizer, rows: list[str]) -> float:
    return sum(len(row.encode()) for row in rows) / sum(len(row.ids) for row in tokenizer.encode_batch_fast(rows))


def with_weft(rows: list[str], size: int, folder: Path) -> tuple[tk.Tokenizer, dict[str, float]]:
    (folder / "rows.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    command = [BIN / "weft-data", "train-tokenizer", "--output", folder, "--vocab-size", size, folder / "rows.jsonl"]
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%e %M", *map(str, command)], capture_output=True, text=True, check=True
    )
    seconds, kibibytes = done.stderr.split()[-2:]
    figures = {"seconds": float(seconds), "mib": int(kibibytes) / 1024}
    return tk.Tokenizer.from_file(str(folder / "tokenizer.json")), figures


def with_library(rows: list[str], size: int) -> tuple[tk.Tokenizer, dict[str, float]]:
    tokenizer = tk.Tokenizer(tk.models.BPE())
    tokenizer.pre_tokenizer = tk.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tk.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=tk.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    start = time.perf_counter()
    tokenizer.train_from_iterator(rows, trainer)
    return tokenizer, {"seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--vocab-size", type=int, default=32768)
    args = parser.parse_args()
    rows = documents(args.folder, args.megabytes * 10**6)
    held_out = rows[::20]
    del rows[::20]
    with tempfile.TemporaryDirectory() as name:
        results = {"weft": with_weft(rows, args.vocab_size, Path(name))}
    results["tokenizers"] = with_library(rows, args.vocab_size)
    for tokenizer, figures in results.values():
        figures["bytes_of_a_token"] = bytes_of_a_token(tokenizer, held_out)
    print(json.dumps({name: figures for name, (_, figures) in results.items()}))


if __name__ == "__main__":
    main()
