#!/usr/bin/env python3
"""Time rank-16 LoRA and DPO on SmolLM2-135M-Instruct, in weft and in PEFT with TRL, and compare the best of each.

    tests/bench/fine_tuning.py --python ENV/bin/python [--rounds 3] [--precisions fp32 bf16]

ENV has PEFT and TRL, and the model is in the Hugging Face cache. Both take the same chats of mixed lengths, eight a
step. Tokens count without padding, over all steps but the first two. Memory is the process's peak resident size.
A round runs every contender once, and each figure is the median over rounds. weft's fastest contender is compared with
TRL's fastest. The last line printed is JSON. It exits 1 if weft misses a target.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BIN = Path(os.environ.get("WEFT_BIN", HERE.parents[1] / "build" / "bin"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH, WARM_UP_STEPS = 8, 2  # as trl_steps.py has
LEAST_SPEED, MOST_MEMORY = 1.5, 0.6
WORDS = "the a of to and in is it that for on with as was by at from this be or warp thread loom cloth wool red".split()
TRL_SETTINGS = {
    "sft": {"1 row": ["--micro-batch", "1"], "packed": ["--micro-batch", "1", "--packing"], "8 rows": []},
    "dpo": {"1 pair": ["--micro-batch", "1"], "2 pairs": ["--micro-batch", "2"]},
}

Figures = tuple[float, float]  # tokens a second, and MiB


def write_rows(path: Path, objective: str, count: int) -> None:
    """Lengths are log-normal, as those of published chats are: about 80 to 900 tokens, and 280 on average."""
    draws = random.Random(1)

    def turn(role: str, median: int) -> list[dict]:
        words = min(round(median * draws.lognormvariate(0, 0.8)) + 1, 5 * median)
        return [{"role": role, "content": " ".join(draws.choices(WORDS, k=words))}]

    answers = ["chosen", "rejected"] if objective == "dpo" else ["completion"]
    rows = [{"prompt": turn("user", 50)} | {key: turn("assistant", 130) for key in answers} for _ in range(count)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def run(command: list[str | Path]) -> tuple[str, float]:
    """Its output, and its peak MiB."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out, stderr=errors).pid, 0)
        out.seek(0)
        errors.seek(0)
        if status != 0:
            sys.exit(f"{command[0]} failed:\n{errors.read()[-2000:]}")
        return out.read(), usage.ru_maxrss / 1024


def run_weft(rows: Path, precision: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        job = ["--model.path", MODEL, "--data.train", str(rows), "--data.shuffle", "false", "--train.epochs", "1"]
        _, peak = run(
            [BIN / "weft-train", *job, "--lora.rank", "16", "--train.precision", precision, "--output.dir", folder]
        )
        steps = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()][WARM_UP_STEPS:]
    return sum(step["step_tokens"] for step in steps) / sum(step["step_seconds"] for step in steps), peak


def run_trl(python: Path, rows: Path, objective: str, flags: list[str]) -> Figures:
    out, peak = run([python, HERE / "trl_steps.py", MODEL, rows, objective, *flags])
    return json.loads(out.splitlines()[-1])["tokens_per_second"], peak


def compare(args: argparse.Namespace, objective: str, rows: Path) -> dict[str, float]:
    runs: dict[str, list[Figures]] = {}
    for _ in range(args.rounds):
        for precision in args.precisions:
            runs.setdefault(f"weft {precision}", []).append(run_weft(rows, precision))
            padding = ["--pad-to", "64"] if precision == "bf16" else []
            for name, flags in TRL_SETTINGS[objective].items():
                figures = run_trl(args.python, rows, objective, [*flags, *padding, "--precision", precision])
                runs.setdefault(f"TRL {precision}, {name}", []).append(figures)
    medians = {name: [statistics.median(column) for column in zip(*own)] for name, own in runs.items()}
    for name, (speed, memory) in medians.items():
        print(f"{objective}  {name:<20} {speed:7.0f} tokens/s {memory:7.0f} MiB", flush=True)
    ours, theirs = (max(own for name, own in medians.items() if name.startswith(side)) for side in ("weft", "TRL"))
    return {"speed": round(ours[0] / theirs[0], 2), "memory": round(ours[1] / theirs[1], 2)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--precisions", nargs="+", choices=("fp32", "bf16"), default=["fp32", "bf16"])
    parser.add_argument("--objectives", nargs="+", choices=list(TRL_SETTINGS), default=list(TRL_SETTINGS))
    args = parser.parse_args()
    ratios = {}
    with tempfile.TemporaryDirectory() as folder:
        for objective in args.objectives:
            rows = Path(folder, f"{objective}.jsonl")
            write_rows(rows, objective, BATCH * args.steps)
            ratios[objective] = compare(args, objective, rows)
    print(json.dumps(ratios))
    return int(any(own["speed"] < LEAST_SPEED or own["memory"] > MOST_MEMORY for own in ratios.values()))


if __name__ == "__main__":
    sys.exit(main())
