#!/usr/bin/env python3
"""Time rendering and tokenizing chats beside Transformers, and a job's start on token files of many chats.

    chats.py TEXT_FILE [--chats 10000000]

Run it with a Python that has Transformers. The chats are made of the text's lines. A missed target exits with 1.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import transformers

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("WEFT_BIN", ROOT / "build" / "bin"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEAST_RATIO, MOST_START_SECONDS, MOST_GROWTH = 5, 2, 1.1


def chats_of(lines: list[str], turns: int, lines_a_turn: int) -> Iterator[list[dict[str, str]]]:
    source = itertools.cycle(lines)
    while True:
        yield [
            {"role": ("user", "assistant")[turn % 2], "content": " ".join(itertools.islice(source, lines_a_turn))}
            for turn in range(turns)
        ]


def timed(*command: object) -> tuple[float, float]:
    """Its seconds, and its peak in MiB."""
    start = time.perf_counter()
    done = subprocess.run(["/usr/bin/time", "-f", "%M", *map(str, command)], capture_output=True, text=True, check=True)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024


def compare_speed(model: str, lines: list[str], scratch: Path) -> bool:
    chats = list(itertools.islice(chats_of(lines, 6, 5), 20000))
    (scratch / "rows.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    start = time.perf_counter()
    tokens = sum(len(tokenizer.apply_chat_template(chat, return_dict=False)) for chat in chats)
    theirs = time.perf_counter() - start
    ours, _ = timed(
        BIN / "weft-data",
        "tokenize",
        "--tokenizer",
        model,
        "--threads",
        1,
        "--output",
        scratch / "rows.h5",
        scratch / "rows.jsonl",
    )
    print(
        f"{len(chats):,} chats of {tokens // len(chats)} tokens, one thread: "
        f"weft {ours:.2f} s, Transformers {theirs:.2f} s, {theirs / ours:.1f} times"
    )
    return theirs / ours >= LEAST_RATIO


def measure_start(model: str, lines: list[str], count: int, scratch: Path) -> dict[str, tuple[float, float]]:
    block = "".join(
        json.dumps({"messages": chat}) + "\n"
        for chat in itertools.islice(chats_of([line[:12] for line in lines], 2, 1), 10000)
    ).encode()
    output = scratch / f"{count}.h5"
    command = [
        BIN / "weft-data",
        "tokenize",
        "--tokenizer",
        model,
        "--chat-template",
        "chatml",
        "--output",
        output,
        "-",
    ]
    with subprocess.Popen([str(word) for word in command], stdin=subprocess.PIPE) as writer:
        assert writer.stdin is not None
        for _ in range(count // 10000):
            writer.stdin.write(block)
    (scratch / "config.json").write_text(
        json.dumps(
            {
                "model_type": "llama",
                "vocab_size": 49152,
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
            }
        )
    )
    found = {}
    for pack in ("false", "true"):
        seconds, peak = found[pack] = timed(
            BIN / "weft-train",
            "--model.path",
            scratch,
            "--data.train",
            output,
            "--data.pack",
            pack,
            "--data.seq_len",
            128,
            "--train.batch",
            1,
            "--train.steps",
            1,
            "--output.dir",
            scratch / f"run-{count}-{pack}",
        )
        print(f"{count:,} chats, data.pack {pack}: a whole job of one step takes {seconds:.2f} s and {peak:.0f} MiB")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--chats", type=int, default=10_000_000)
    args = parser.parse_args()
    lines = [line.strip() for line in args.text.read_text(errors="replace").splitlines() if line.strip()]
    files = [huggingface_hub.hf_hub_download(MODEL, name) for name in ("tokenizer.json", "tokenizer_config.json")]
    model = str(Path(files[0]).parent)
    with tempfile.TemporaryDirectory() as folder:
        is_fast = compare_speed(model, lines, Path(folder))
        few, many = (measure_start(model, lines, count, Path(folder)) for count in (10000, args.chats))
    starts = all(
        seconds < MOST_START_SECONDS and peak < MOST_GROWTH * few[pack][1] for pack, (seconds, peak) in many.items()
    )
    return 0 if is_fast and starts else 1


if __name__ == "__main__":
    sys.exit(main())
