#!/usr/bin/env python3
"""Compare weft's default layouts on two cores with its best one.

    tests/bench/defaults.py [--bf16] [--steps 6] [--workloads llama-7m-long]

The layouts differ by less than a shared machine's speed drifts from one run to the next. So they all run at once and
take turns: each has both cores for a fifth of a second while the others are stopped. The last line printed is JSON. It
exits 1 if one rank or dp 2, which are what a user gets without any flag, has under 0.95 of the best speed.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from against_torch import (
    WARM_UP_STEPS,
    WEFT_LAYOUTS,
    WORKLOADS,
    Workload,
    keep_to_two_cores,
    step_seconds,
    weft_command,
)

TURN_SECONDS = 0.2
TARGET = 0.95


class Contender:
    """A run that has more steps than it will be given time for."""

    def __init__(self, work: Workload, steps: int, ranks: int, flags: list[str], scratch: Path) -> None:
        self.folder = scratch / "run"
        command = weft_command(work, 20 * (WARM_UP_STEPS + steps), ranks, scratch, self.folder) + flags
        self.launcher = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        self.ranks: list[int] = []
        while self.steps_done() == 0:
            time.sleep(0.05)
        tasks = Path(f"/proc/{self.launcher.pid}/task").iterdir()
        self.ranks = [int(pid) for task in tasks for pid in (task / "children").read_text().split()]
        self.send(signal.SIGSTOP)

    def steps_done(self) -> int:
        if self.launcher.poll() is not None:
            sys.exit(f"the run in {self.folder} ended early")
        metrics = self.folder / "metrics.jsonl"
        return metrics.read_text().count("\n") if metrics.exists() else 0

    def send(self, number: int) -> None:
        for pid in self.ranks:
            os.kill(pid, number)

    def take_turn(self) -> None:
        self.send(signal.SIGCONT)
        time.sleep(TURN_SECONDS)
        self.send(signal.SIGSTOP)

    def close(self) -> None:
        self.send(signal.SIGKILL)
        self.launcher.kill()
        self.launcher.wait()


def compare(work: Workload, args: argparse.Namespace) -> dict:
    with ExitStack() as stack:
        contenders = {}
        for layout, (ranks, flags) in WEFT_LAYOUTS.items():
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            precision = ["--train.precision", "bf16" if args.bf16 else "fp32"]
            contenders[layout] = Contender(work, args.steps, ranks, flags + precision, scratch)
            stack.callback(contenders[layout].close)
        # The step that was under way has waited for the later launches.
        untimed = {layout: own.steps_done() + 1 for layout, own in contenders.items()}
        while any(own.steps_done() < untimed[layout] + args.steps for layout, own in contenders.items()):
            for own in contenders.values():
                own.take_turn()
        tokens = work.batch * work.seq_len * len(contenders)
        rates = {
            layout: round(tokens / statistics.mean(step_seconds(own.folder)[untimed[layout] :]))
            for layout, own in contenders.items()
        }
    ratio = round(min(rates["1 rank"], rates["dp 2"]) / max(rates.values()), 3)
    print(work.label, rates, ratio, flush=True)
    return {"tokens_per_second": rates, "defaults_over_best": ratio}


def main() -> None:
    known = {work.label: work for work in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=known, default=list(known))
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--steps", type=int, default=6, help="timed steps of the slowest layout")
    args = parser.parse_args()
    keep_to_two_cores()
    results = {name: compare(known[name], args) for name in args.workloads}
    print(json.dumps(results))
    sys.exit(0 if all(result["defaults_over_best"] >= TARGET for result in results.values()) else 1)


if __name__ == "__main__":
    main()
