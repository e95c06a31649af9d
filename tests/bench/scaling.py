#!/usr/bin/env python3
"""Measure how weft's time and memory grow: with a second rank, with ten times the work, and at launch.

    tests/bench/scaling.py [ranks] [growth] [launch] [--rounds 3] [--steps 3]

ranks compares two one-thread ranks with one, beside two independent processes, whose shortfall from 2 scales the
targets. launch needs openai-community/gpt2 in the Hugging Face cache. The last line printed is JSON. It exits 1 if a
target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from against_torch import BIN, Measure, Workload, keep_to_two_cores, run_weft

LAYOUTS = {
    "dp": (1.8, []),
    "tp": (1.7, ["--parallel.tp", "2"]),
    "pp": (1.6, ["--parallel.pp", "2", "--train.micro_batch", "1"]),
}


def speed_ups(work: Workload, steps: int) -> dict[str, float]:
    def alone(_: int = 0) -> float:
        return run_weft(work, steps, 1, threads=1).rate

    one = alone()
    with ThreadPoolExecutor(2) as pool:
        found = {"independent": sum(pool.map(alone, range(2))) / one}
    return found | {name: run_weft(work, steps, 2, *flags).rate / one for name, (_, flags) in LAYOUTS.items()}


def ranks(args: argparse.Namespace) -> dict:
    found: dict = {"meets_targets": True}
    for work in (Workload("gpt2-124m", 8, 256), Workload("llama-7m", 8, 512)):
        rounds = [speed_ups(work, args.steps) for _ in range(args.rounds)]
        print(work.name, rounds, flush=True)
        own = found[work.name] = {name: round(statistics.median(row[name] for row in rounds), 2) for name in rounds[0]}
        found["meets_targets"] &= all(
            own[name] >= least * min(1, own["independent"] / 2) for name, (least, _) in LAYOUTS.items()
        )
    return found


def growth(args: argparse.Namespace) -> dict:
    """Each time is the time for a FLOP, over that of the small job."""
    small = Workload("llama-7m", 4, 256)
    with tempfile.TemporaryDirectory() as deep:
        config = json.loads((small.model / "config.json").read_text())
        (Path(deep) / "config.json").write_text(
            json.dumps(config | {"num_hidden_layers": 10 * config["num_hidden_layers"]})
        )
        jobs = {
            "small": (small, 10),
            "layers": (replace(small, name=deep), 2),
            "batch": (replace(small, batch=40), 2),
            "steps": (small, 100),
        }
        rounds: list[dict[str, Measure]] = [
            {name: run_weft(work, steps, 1, "--profile", "--json") for name, (work, steps) in jobs.items()}
            for _ in range(args.rounds)
        ]

    def flop_rate(row: dict[str, Measure], name: str) -> float:
        return row[name].rate / jobs[name][0].batch * sum(op["flops"] for op in json.loads(row[name].said)["profile"])

    found = {
        name: round(statistics.median(flop_rate(row, "small") / flop_rate(row, name) for row in rounds), 2)
        for name in list(jobs)[1:]
    }
    found["memory over steps"] = round(rounds[0]["steps"].peak_mib / rounds[0]["small"].peak_mib, 3)
    return found | {"meets_targets": max(found.values()) <= 1.05}  # which is the noise of a shared machine


def launch(args: argparse.Namespace) -> dict:
    """Until the first step begins, with the weights and the tokenizer read from the page cache."""
    seconds = []
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as folder:
            command = [
                str(BIN / "weft-train"),
                "--model.path",
                "openai-community/gpt2",
                "--data.train",
                __file__,
                "--data.seq_len",
                "256",
                "--train.batch",
                "4",
                "--train.steps",
                "2",
                "--output.dir",
                folder,
            ]
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job:
                while job.poll() is None and not (Path(folder) / "metrics.jsonl").exists():
                    time.sleep(0.005)
                seconds.append(time.perf_counter() - start)
                if job.poll() is not None:
                    sys.exit("weft-train failed")
                job.kill()
    return {"seconds": round(statistics.median(seconds), 2), "meets_targets": statistics.median(seconds) < 3}


def main() -> None:
    parts = {part.__name__: part for part in (ranks, growth, launch)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    if not set(args.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    keep_to_two_cores()
    results = {name: parts[name](args) for name in args.parts}
    print(json.dumps(results))
    sys.exit(0 if all(result["meets_targets"] for result in results.values()) else 1)


if __name__ == "__main__":
    main()
