#!/usr/bin/env python3
"""Time one long row of llama-7m on one core, on two threads, and on two ranks that share it.

    tests/bench/long_rows.py [--rounds 3] [--steps 2] [--tokens 16384]

A round runs each once, and a ratio is the median over rounds. The last line printed is JSON. It exits with 1 if weft
misses a target.
"""

import argparse
import json
import random
import statistics
import sys

from against_torch import BIN, Workload, keep_to_two_cores, run, run_weft

LAYOUTS = {"one core": (1, 1), "two threads": (1, 2), "cp 2": (2, 1)}  # cp, and threads
LEAST_SPEED, MOST_MEMORY = 1.8, 0.6


def activation_bytes(work: Workload, cp: int, threads: int) -> int:
    """What lasts from pass to pass, and what a pass works in."""
    job = ["--model.path", work.model, "--data.seq_len", work.seq_len, "--train.batch", work.batch]
    flags = ["--parallel.cp", cp, "--train.threads", threads]
    stage = json.loads(run(BIN / "weft-plan", "fit", *job, "--cluster", "cpu", "--json", *flags)[0])["stages"][0]
    return stage["activations"] + stage["scratch"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=16384)
    args = parser.parse_args()
    keep_to_two_cores()
    random.seed(0)
    work = Workload("llama-7m", 1, args.tokens)
    rounds = []
    for _ in range(args.rounds):
        rounds.append({name: run_weft(work, args.steps, cp, f"--parallel.cp={cp}", threads=threads).rate
                       for name, (cp, threads) in LAYOUTS.items()})
        print(", ".join(f"{name} {rate:.0f} tokens/s" for name, rate in rounds[-1].items()), flush=True)
    speeds = {
        name: statistics.median(own[name] / own["one core"] for own in rounds) for name in ("two threads", "cp 2")
    }
    memory = activation_bytes(work, *LAYOUTS["cp 2"]) / activation_bytes(work, *LAYOUTS["one core"])
    print(json.dumps({name: round(ratio, 2) for name, ratio in (speeds | {"memory": memory}).items()}))
    return int(min(speeds.values()) < LEAST_SPEED or memory > MOST_MEMORY)


if __name__ == "__main__":
    sys.exit(main())
