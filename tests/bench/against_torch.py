#!/usr/bin/env python3
"""Time weft's layouts and PyTorch's modes in turn, and compare the best of each.

    tests/bench/against_torch.py --python ENV/bin/python [--rounds 3] [--workloads llama-7m-long]

All run on the same two cores, in fp32 or with --bf16 in that. ENV has PyTorch and Transformers. A round runs every
contender once; each figure is the median over rounds of a run's median step. weft's time by op follows each workload.
It also compares peak resident memory on one rank, and weft's FLOP/s with the cores' peak in fp32.
The last line printed is JSON. It exits 1 if weft misses a target. gpu_speed.py does the same for a GPU.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
BIN = Path(os.environ.get("WEFT_BIN", HERE.parents[1] / "build" / "bin"))
WARM_UP_STEPS = 2  # as torch_step.py has
WEFT_LAYOUTS = {
    "1 rank": (1, []),
    "dp 2": (2, []),
    "tp 2": (2, ["--parallel.tp", "2"]),
    "pp 2": (2, ["--parallel.pp", "2"]),
}
TORCH_MODES = ("eager", "compile", "ddp", "fsdp")


@dataclass(frozen=True)
class Workload:
    name: str
    batch: int
    seq_len: int

    @property
    def label(self) -> str:
        return self.name + ("-long" if self.seq_len > 1024 else "")

    @property
    def model(self) -> Path:
        return HERE / "models" / self.name


WORKLOADS = (
    Workload("gpt2-124m", 4, 256),
    Workload("llama-7m", 8, 512),
    Workload("llama-135m", 4, 256),
    Workload("llama-7m", 2, 2048),
)


@dataclass(frozen=True)
class Measure:
    rate: float  # tokens/s
    peak_mib: int  # resident, of the fullest process
    said: str = ""


def run(*command: object) -> tuple[str, int]:
    """What it printed, and the peak resident MiB of the fullest of it and its descendants."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen([str(word) for word in command], stdout=out, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if child.returncode != 0:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-2000:]}")
        print(*(line for line in errors if line.startswith("note:")), sep="", end="")
        return out.read(), usage.ru_maxrss // 1024


def run_torch(python: str, work: Workload, steps: int, mode: str, *flags: str) -> Measure:
    is_distributed = mode in ("ddp", "fsdp")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    said, peak_mib = run(
        python,
        *(launcher if is_distributed else []),
        HERE / "torch_step.py",
        work.model,
        "--mode",
        mode,
        "--batch",
        work.batch,
        "--seq",
        work.seq_len,
        "--steps",
        steps,
        "--threads",
        1 if is_distributed else 2,
        *flags,
    )
    return Measure(json.loads(said.splitlines()[-1])["tokens_per_second"], peak_mib)


def weft_command(work: Workload, steps: int, ranks: int, scratch: Path, folder: Path, threads: int = 0) -> list[str]:
    """It writes random rows for that many steps into `scratch`."""
    vocabulary = json.loads((work.model / "config.json").read_text())["vocab_size"]
    rows = scratch / "rows.jsonl"
    rows.write_text(
        "".join(
            json.dumps({"input_ids": random.choices(range(vocabulary), k=work.seq_len)}) + "\n"
            for _ in range(work.batch * steps)
        )
    )
    settings = {
        "model.path": work.model,
        "data.train": rows,
        "data.seq_len": work.seq_len,
        "train.batch": work.batch,
        "train.steps": steps,
        "train.threads": threads or max(1, 2 // ranks),
        "train.device": "cpu",
        "optimizer.lr": 1e-4,
        "output.background": "false",
        "output.dir": folder,
    }
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    launcher = ["mpirun", *as_root, "--oversubscribe", "--bind-to", "none", "-np", str(ranks), str(BIN / "weft-train")]
    return launcher + [word for key, value in settings.items() for word in (f"--{key}", str(value))]


def step_seconds(folder: Path) -> list[float]:
    return [json.loads(line)["step_seconds"] for line in (folder / "metrics.jsonl").read_text().splitlines()]


def run_weft(work: Workload, steps: int, ranks: int, *flags: str, out: str = "", threads: int = 0) -> Measure:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(out or scratch) / "run"
        said, peak_mib = run(*weft_command(work, WARM_UP_STEPS + steps, ranks, Path(scratch), folder, threads), *flags)
        seconds = statistics.median(step_seconds(folder)[-max(1, steps) :])
    return Measure(work.batch * work.seq_len / max(seconds, 1e-9), peak_mib, said)


def keep_to_two_cores() -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("the benchmark needs two cores")
    os.sched_setaffinity(0, cores)


def compare(work: Workload, args: argparse.Namespace) -> dict:
    contenders: dict[str, Callable[[], Measure]] = {}
    in_bf16 = ["--train.precision", "bf16"] * args.bf16
    for layout, mode in zip(WEFT_LAYOUTS, TORCH_MODES):  # alternating, so that a slow spell hits both
        ranks, flags = WEFT_LAYOUTS[layout]
        contenders[f"weft {layout}"] = partial(run_weft, work, args.steps, ranks, *flags, *in_bf16)
        contenders[f"torch {mode}"] = partial(run_torch, args.python, work, args.steps, mode, *["--bf16"] * args.bf16)
    measures: dict[str, list[Measure]] = {name: [] for name in contenders}
    for _ in range(args.rounds):
        for name, measure in contenders.items():
            measures[name].append(last := measure())
            print(f"{work.label}  {name:14} {last.rate:8.0f} tokens/s {last.peak_mib:6} MiB", flush=True)
    medians = {name: round(statistics.median(one.rate for one in own), 1) for name, own in measures.items()}
    weft, torch = (
        max((name for name in medians if name.startswith(side)), key=medians.__getitem__) for side in ("weft", "torch")
    )
    ratio = medians[weft] / medians[torch]
    print(f"{work.name} at {work.batch} x {work.seq_len}: {weft} is {ratio:.2f} times {torch}", flush=True)
    profile = json.loads(run_weft(work, 0, 1, "--profile", "--json", *in_bf16).said)["profile"]
    for op in profile:
        rate = (op["flops"] or op["bytes"]) / max(op["seconds"], 1e-9) / 1e9
        share = op["seconds"] / sum(other["seconds"] for other in profile)
        print(f"  {op['op']:16} {share:6.1%} {rate:9.1f} {'GFLOP/s' if op['flops'] else 'GB/s'}")
    mib = {name: statistics.median(one.peak_mib for one in own) for name, own in measures.items()}
    memory = mib["weft 1 rank"] / min(mib["torch eager"], mib["torch compile"])
    peak = float(run(BIN.parent / "tests" / "bench_peak")[0])
    flops = sum(op["flops"] for op in profile) * medians[weft] / (work.batch * work.seq_len)
    return {
        "tokens_per_second": medians,
        "ratio": round(ratio, 3),
        "peak_mib": mib,
        "memory_ratio": round(memory, 3),
        "peak_gflops": peak,
        "share_of_peak": round(flops / 1e9 / peak, 3),
        "meets_targets": ratio >= args.target and memory <= 0.8,
    }


def main() -> None:
    known = {work.label: work for work in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has PyTorch and Transformers")
    parser.add_argument("--workloads", nargs="+", choices=known, default=list(known))
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5, help="timed steps in each run")
    parser.add_argument("--target", type=float, default=1.5, help="the least ratio")
    args = parser.parse_args()
    keep_to_two_cores()
    random.seed(0)
    results = {name: compare(known[name], args) for name in args.workloads}
    print(json.dumps(results))
    sys.exit(0 if all(result["meets_targets"] for result in results.values()) else 1)


if __name__ == "__main__":
    main()
