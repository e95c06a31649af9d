#!/usr/bin/env python3
"""Check resident memory under ZeRO 3 and offload, and compare ZeRO 3 with PyTorch's FSDP2.

    tests/bench/memory.py [--python ENV/bin/python] [--rounds 3]

It trains gpt2-124m in fp32 on 4 x 256 tokens, on two cores. Memory is the kernel's peak resident size of the fullest
process, with start-up, loading and saving. Without --python it leaves PyTorch out. The last line printed is JSON. It
exits 1 if weft misses a target.
"""
import argparse
import json
import random
import statistics
import sys
import tempfile

from against_torch import WORKLOADS, Measure, keep_to_two_cores, run_torch, run_weft

WORK = WORKLOADS[0]
ZERO_3 = ("--parallel.zero", "3")
LEAST_SPEED, MOST_MEMORY = 2, 0.6  # against FSDP2


def check_resident(name: str, ranks: int, most_mib: int, *flags: str) -> dict:
    """The fuller of a new run and of one that resumes from its checkpoint."""
    with tempfile.TemporaryDirectory() as out:
        peak = max(run_weft(WORK, steps, ranks, *flags, out=out).peak_mib for steps in (1, 2))
    print(f"{name}: {peak} MiB a rank, against a target of under {most_mib}", flush=True)
    return {"peak_mib": peak, "meets_targets": peak < most_mib}


def against_fsdp(python: str, rounds: int, steps: int) -> dict:
    pairs: list[tuple[Measure, Measure]] = []
    for _ in range(rounds):
        pairs.append((run_weft(WORK, steps, 2, *ZERO_3), run_torch(python, WORK, steps, "fsdp")))
        for name, measure in zip(("weft ZeRO 3", "torch fsdp"), pairs[-1]):
            print(f"{name:12} {measure.rate:6.0f} tokens/s {measure.peak_mib:6} MiB", flush=True)
    speed = statistics.median(weft.rate / torch.rate for weft, torch in pairs)
    memory = statistics.median(weft.peak_mib / torch.peak_mib for weft, torch in pairs)
    print(f"ZeRO 3 on 2 ranks has {speed:.2f} times FSDP2's tokens/s, in {memory:.2f} times its memory")
    return {"speed": round(speed, 3), "memory": round(memory, 3),
            "meets_targets": speed >= LEAST_SPEED and memory <= MOST_MEMORY}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", help="an interpreter that has PyTorch and Transformers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3, help="timed steps in each run")
    args = parser.parse_args()
    keep_to_two_cores()
    random.seed(0)
    with tempfile.TemporaryDirectory() as disk:
        results = {"zero_3": check_resident("ZeRO 3 on 4 ranks", 4, 1300, *ZERO_3),
                   "offload": check_resident("one rank, offloaded to disk", 1, 1200, "--memory.offload", "all",
                                             "--memory.offload_dir", disk, "--memory.recompute", "full")}
    if args.python:
        results["fsdp"] = against_fsdp(args.python, args.rounds, args.steps)
    print(json.dumps(results))
    sys.exit(0 if all(result["meets_targets"] for result in results.values()) else 1)


if __name__ == "__main__":
    main()
