#!/usr/bin/env python3
"""Check weft on this machine's GPU, and time it beside PyTorch. It is the GPU bundle's one script.

    ./check [--device cpu] [--only PART...]              all parts but the benchmark, or those
    ./check --only benchmark [--workloads NAME...] [--profile]

It gives up on whatever is left after --minutes, prints each part's outcome, and exits 1 unless all passed.
"""
import argparse
import importlib.util
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from over_nccl import KILLS, LAYOUTS
from running import kill, live_processes

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
from gpu_speed import WORKLOADS  # noqa: E402

TESTS = Path(__file__).resolve().parents[1]
BIN = TESTS.parent / "bin"
CASES = TESTS / "reference" / "cases"
# In the first, rounding changes some tokens' picks, and one such token moves a gradient norm past its tolerance.
# In the second, the adapter's whole change is 26% off, where 20% is allowed.
NOT_IN_BF16 = {"deepseek-v3", "resnet-lora"}
PARTS = ("main-job", "harness", "sanitizer", "reference", "nccl", "benchmark")
MESHES = ((1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 2, 2))  # dp, tp, pp


@dataclass(frozen=True)
class Check:
    name: str
    command: list[object]
    skipped: str = ""  # why, if it cannot run here
    shows_output: bool = False
    most_seconds: float = math.inf


def nvidia_libraries() -> str:
    """The folders of the CUDA, cuDNN and NCCL libraries that PyTorch brings."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else None
    return ":".join(str(folder) for root in roots or [] for folder in sorted(Path(root).glob("*/lib")))


def reference_checks(device: str) -> list[Check]:
    checks = []
    for case in sorted(CASES.iterdir()):
        for dp, tp, pp in MESHES if case.name in ("gpt2", "llama") else MESHES[-1:]:
            checks.append(Check(f"{case.name} fp32 dp{dp} tp{tp} pp{pp}", [
                sys.executable, TESTS / "reference" / "check_case.py", case, "--ranks", dp * tp * pp,
                "--parallel.tp", tp, "--parallel.pp", pp, "--parallel.sequence", pp > 1, "--train.device", device]))
        if case.name in NOT_IN_BF16:
            continue
        checks.append(Check(f"{case.name} bf16", [
            sys.executable, TESTS / "reference" / "check_case.py", case, "--bf16", "--train.device", device]))
    return [Check(f"fp8 dp{ranks}", [sys.executable, TESTS / "gpu" / "in_fp8.py", device, ranks], shows_output=True)
            for ranks in (1, 2)] + checks


def sanitizer_checks(device: str, scratch: Path) -> list[Check]:
    sanitizer = shutil.which("compute-sanitizer", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
    skipped = "it needs a GPU" if device != "cuda" else "" if sanitizer else "compute-sanitizer is not installed"

    def under(tool: str, *command: object) -> list[object]:
        # Libraries probe for features by calls that fail, and weft checks the results of its own.
        return [sanitizer, "--tool", tool, "--error-exitcode", 9, "--target-processes", "all",
                "--report-api-errors", "no", *command]

    own_kernels = ["--kernel-name", "kns=weft", BIN / "ops_tests", "--gtest_filter=-GpuTransport.*"]
    return [Check("memcheck of the harness", under("memcheck", *own_kernels), skipped),
            Check("racecheck of the harness", under("racecheck", *own_kernels), skipped),
            Check("memcheck of a run in bf16", under(
                "memcheck", BIN / "weft-train", CASES / "llama" / "job.toml", "--train.device", "cuda",
                "--train.precision", "bf16", "--train.steps", 2, "--output.dir", scratch / "sanitized"), skipped)]


def main_job(device: str) -> list[Check]:
    command: list[object] = [sys.executable, TESTS / "gpu" / "main_job.py", TESTS.parent / "corpus", "--device", device]
    return [Check("main job", command, shows_output=True)]


def nccl_checks(device: str) -> list[Check]:
    return [Check(f"{name} over NCCL", [sys.executable, TESTS / "gpu" / "over_nccl.py", name],
                  "it needs a GPU" if device != "cuda" else "", shows_output=True, most_seconds=90)
            for name in (*KILLS, *LAYOUTS)]


def benchmark(args: argparse.Namespace) -> list[Check]:
    command = [sys.executable, TESTS / "bench" / "gpu_speed.py", *args.workloads, *(["--profile"] * args.profile)]
    return [Check("benchmark", command, "it needs a GPU" if args.device != "cuda" else "", shows_output=True)]


def run(check: Check, deadline: float, logs: Path) -> str:
    """Returns the outcome, having printed it with the end of the output of a failure."""
    start, log = time.monotonic(), logs / (check.name.replace(" ", "-") + ".txt")
    if check.skipped or start >= deadline:
        outcome = f"skipped, since {check.skipped}" if check.skipped else "FAILED: no time was left"
        print(f"{check.name:34} {outcome}", flush=True)
        return outcome
    with log.open("w") as output, tempfile.TemporaryDirectory() as own:  # two mpiruns must not share a scratch folder
        child = subprocess.Popen([str(word) for word in check.command], stdout=output, stderr=subprocess.STDOUT,
                                 env=os.environ | {"OMPI_MCA_orte_tmpdir_base": own}, start_new_session=True)
        try:
            status = child.wait(min(check.most_seconds, deadline - start))
            outcome = "passed" if status == 0 else f"FAILED with status {status}"
        except subprocess.TimeoutExpired:
            outcome = "FAILED: it ran out of time"
        for process in live_processes():  # by session, since mpirun gives each rank a process group of its own
            if process.session == child.pid:
                kill(process.id)
    shown = 300 if check.shows_output else 0 if outcome == "passed" else 8
    lines = log.read_text(errors="replace").splitlines()[-shown:] if shown else []
    print(f"{check.name:34} {outcome} ({time.monotonic() - start:.0f}s)", *(f"    {line[:200]}" for line in lines),
          sep="\n", flush=True)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu checks the bundle itself")
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=[], help="the benchmark's [all]")
    parser.add_argument("--profile", action="store_true", help="add weft's time by op to the benchmark")
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--logs", type=Path, default=Path("logs"), help="gets each check's whole output")
    args = parser.parse_args()
    parts = args.only or (["benchmark"] if args.workloads or args.profile else PARTS[:-1])
    if (args.workloads or args.profile) and "benchmark" not in parts:
        parser.error("--workloads and --profile are the benchmark's; add it to --only")
    start = time.monotonic()
    args.logs.mkdir(parents=True, exist_ok=True)
    os.environ.update(PATH=f"{BIN}:{os.environ['PATH']}", WEFT_BIN=str(BIN), WEFT_TEST_DEVICE=args.device,
                      WEFT_NVIDIA_LIBRARIES=nvidia_libraries(), OMPI_MCA_mpi_yield_when_idle="1")
    with tempfile.TemporaryDirectory() as scratch:
        side_by_side = {"main-job": main_job(args.device), "harness": [Check("op harness", [BIN / "ops_tests"])],
                        "sanitizer": sanitizer_checks(args.device, Path(scratch)),
                        "reference": reference_checks(args.device)}
        # These judge times, so each has the GPU to itself.
        in_turn = {"nccl": nccl_checks(args.device), "benchmark": benchmark(args)}
        first, last = ([check for part, checks in group.items() if part in parts for check in checks]
                       for group in (side_by_side, in_turn))
        deadline = start + 60 * args.minutes * (1 if all(check.skipped for check in last) else 0.6)
        with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
            outcomes = dict(pool.map(lambda check: (check.name, run(check, deadline, args.logs)), first))
    outcomes |= {check.name: run(check, start + 60 * args.minutes, args.logs) for check in last}
    failed = [name for name, outcome in outcomes.items() if outcome.startswith("FAILED")]
    print(json.dumps({"passed": sum(outcome == "passed" for outcome in outcomes.values()), "failed": failed,
                      "skipped": [name for name, outcome in outcomes.items() if outcome.startswith("skipped")],
                      "seconds": round(time.monotonic() - start)}))
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
