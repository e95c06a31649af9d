#!/usr/bin/env python3
"""Hold weft-plan to its word: its predictions against real runs on two cores, and its own speed.

    tests/bench/planning.py [--rounds 3] [--steps 3] [--only predictions|speed] [--quick]

It probes the machine, and then runs each layout and the search's choice in turn. With --quick, weft-plan measures the
machine itself, anew before each run, since a shared machine's speed drifts within minutes. A layout's time is the
median over rounds of a run's median step. The last line printed is JSON.
It exits 1 if weft misses a target.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from against_torch import BIN, HERE, WORKLOADS, Workload, keep_to_two_cores, run, run_weft

JOBS = HERE.parents[1] / "jobs"
LAYOUTS = {  # ranks, and flags
    "1 rank": (1, ""),
    "1 rank, recompute": (1, "--memory.recompute full --train.micro_batch 1"),
    "dp 2": (2, ""),
    "dp 2, ZeRO 3": (2, "--parallel.zero 3 --train.micro_batch 1"),
    "cp 2": (2, "--parallel.cp 2"),
    "tp 2": (2, "--parallel.tp 2"),
    "tp 2, sequence": (2, "--parallel.tp 2 --parallel.sequence true"),
    "pp 2": (2, "--parallel.pp 2"),
    "pp 2, zb-v": (2, "--parallel.pp 2 --parallel.schedule zb-v"),
}
SEARCHED = {
    "cp": "parallel.cp",
    "tp": "parallel.tp",
    "pp": "parallel.pp",
    "sequence": "parallel.sequence",
    "schedule": "parallel.schedule",
    "virtual_stages": "parallel.virtual_stages",
    "micro_batch": "train.micro_batch",
    "zero": "parallel.zero",
    "recompute": "memory.recompute",
}


def plan(command: str, work: Workload, cluster: Path, ranks: int, flags: str) -> dict:
    said, _ = run(
        BIN / "weft-plan",
        command,
        "--model.path",
        work.model,
        "--data.seq_len",
        work.seq_len,
        "--train.batch",
        work.batch,
        "--ranks",
        ranks,
        "--cluster",
        cluster,
        "--json",
        *flags.split(),
    )
    return json.loads(said)


def compare(work: Workload, profile: Callable[[], Path], rounds: int, steps: int) -> dict:
    best = plan("search", work, profile(), 2, "")["plans"][0]
    chosen = " ".join(f"--{key} {str(best[name]).lower()}" for name, key in SEARCHED.items())
    layouts = LAYOUTS | {"chosen": (2, chosen)}
    seconds: dict[str, list[float]] = {name: [] for name in layouts}
    ratios: dict[str, list[float]] = {name: [] for name in layouts}
    mebibytes = {}
    for _ in range(rounds):
        for name, (ranks, flags) in layouts.items():
            fit = plan("fit", work, profile(), ranks, flags)
            measure = run_weft(work, steps, ranks, *flags.split())
            seconds[name].append(work.batch * work.seq_len / measure.rate)
            ratios[name].append(fit["step_seconds"] / seconds[name][-1])
            mebibytes[name] = measure.peak_mib, fit["peak_bytes"] / 2**20
    measured = {name: statistics.median(values) for name, values in seconds.items()}
    errors, spare = [], []
    for name, (resident, planned) in mebibytes.items():
        errors.append(statistics.median(ratios[name]) - 1)
        spare.append(1.05 * planned + 150 - resident)
        print(
            f"{work.name:11} {name:18} {measured[name]:7.3f} s, predicted {errors[-1]:+6.1%}; "
            f"{resident:5} MiB resident, {planned:5.0f} planned",
            flush=True,
        )
    print(f"{work.name:11} chose {chosen}")
    return {
        "errors": errors,
        "least_spare_mib": min(spare),
        "chosen_over_fastest": measured["chosen"] / min(measured.values()),
    }


def measure_machine(folder: Path, is_quick: bool) -> Path:
    if is_quick:
        shutil.rmtree(folder / "weft", ignore_errors=True)
        os.environ["XDG_CACHE_HOME"] = str(folder)
        run(BIN / "weft-plan", "fit", "--model.path", WORKLOADS[0].model)
        return next(folder.glob("weft/cpu-*.toml"))
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    launcher = ["mpirun", *as_root, "--oversubscribe", "--bind-to", "none", "-np", 2]
    run(*launcher, BIN / "weft-probe", "--device", "cpu", "--output", folder / "cluster.toml")
    return folder / "cluster.toml"


def check_predictions(rounds: int, steps: int, is_quick: bool) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        cluster = measure_machine(Path(folder), is_quick)
        probe_seconds = time.monotonic() - start
        profile = (lambda: measure_machine(Path(folder), True)) if is_quick else (lambda: cluster)
        results = [compare(work, profile, rounds, steps) for work in WORKLOADS[:2]]
    errors = [abs(error) for result in results for error in result["errors"]]
    found = {
        "probe_seconds": round(probe_seconds, 1),
        "layouts": len(errors),
        "median_error": round(statistics.median(errors), 4),
        "worst_error": round(max(errors), 4),
        "chosen_over_fastest": round(max(result["chosen_over_fastest"] for result in results), 4),
        "least_spare_mib": round(min(result["least_spare_mib"] for result in results)),
    }
    return found | {
        "meets_targets": probe_seconds < 60
        and found["median_error"] <= 0.08
        and found["chosen_over_fastest"] <= 1.05
        and found["least_spare_mib"] >= 0
    }


def check_speed() -> dict:
    results: dict = {"meets_targets": True}
    for name, most_seconds, command, job, flags in (
        ("fit 405B", 2, "fit", "405b", "--ranks 16384 --parallel.tp 8 --parallel.pp 16 --parallel.sequence true"),
        (
            "fit 405B, recompute auto",
            2,
            "fit",
            "405b",
            "--ranks 16384 --parallel.tp 8 --parallel.pp 16 --memory.recompute auto",
        ),
        ("search 70B", 10, "search", "70b", "--ranks 1024"),
        ("search 405B", 30, "search", "405b", "--ranks 16384"),
        ("solve 8B", 10, "fit", "8b", "--ranks 64 --parallel.tp 4 --parallel.policy auto"),
    ):
        start = time.monotonic()
        _, peak_mib = run(
            BIN / "weft-plan",
            command,
            JOBS / f"llama3-{job}.toml",
            "--cluster",
            JOBS / "clusters" / "h100.toml",
            *flags.split(),
        )
        seconds = time.monotonic() - start
        print(f"{name:26} {seconds:6.2f} s, against {most_seconds}; {peak_mib} MiB", flush=True)
        results[name] = round(seconds, 2)
        results["meets_targets"] &= seconds < most_seconds and peak_mib < 1024
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3, help="timed steps in each run")
    parser.add_argument("--only", choices=("predictions", "speed"))
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    keep_to_two_cores()
    random.seed(0)
    results = {}
    if args.only != "predictions":
        results["speed"] = check_speed()
    if args.only != "speed":
        results["predictions"] = check_predictions(args.rounds, args.steps, args.quick)
    print(json.dumps(results))
    sys.exit(0 if all(result["meets_targets"] for result in results.values()) else 1)


if __name__ == "__main__":
    main()
