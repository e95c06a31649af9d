#!/usr/bin/env python3
"""Time weft on one GPU beside torch_tuned.py, and judge it by its targets, which are for an H100.

    tests/bench/gpu_speed.py [--no-torch] [--profile] [WORKLOAD...] [-- WEFT_FLAGS...]

Run it with a Python that has PyTorch. A rate is the median over the steps after the second, and leaves padding out.
The last line printed is JSON. It exits 1 if a run fails or weft misses a target.
"""
import argparse
import json
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "gpu"))
from running import BIN, Failure, flags, require, run, steps_of, training  # noqa: E402

HERE = Path(__file__).resolve().parent
STEPS, WARM_UP_STEPS = 8, 2
LEAST_RATIO = 1.15  # to torch_tuned.py
MOST_LAUNCH_SECONDS = 10  # to the end of the first step


@dataclass(frozen=True)
class Workload:
    model: str
    batch: int
    micro_batch: int
    seq_len: int
    least_rate: int = 0  # tokens/s
    packs_like: str = ""  # the workload that its packed rows must keep up with; PyTorch does not run such a one
    fp8_of: str = ""  # the same workload in bf16; PyTorch does not run such a one either
    least_gain: float = 0  # over that

    @property
    def folder(self) -> Path:
        return HERE / "models" / self.model


WORKLOADS = {
    "gpt2": Workload("gpt2-124m", 32, 32, 1024),
    "gpt2-long-step": Workload("gpt2-124m", 512, 64, 1024, least_rate=550_000),
    "llama-135m": Workload("llama-135m", 32, 32, 1024),
    "packed": Workload("llama-135m", 16, 16, 2048, packs_like="llama-135m"),
    "qwen-0.5b": Workload("qwen2.5-0.5b", 64, 16, 1024, least_rate=165_000),
    "small": Workload("llama-7m", 8, 8, 512),
    "llama-1b": Workload("llama3.2-1b", 32, 8, 2048),
    "llama-3b": Workload("llama3.2-3b", 16, 1, 4096),
    "qwen-0.5b-fp8": Workload("qwen2.5-0.5b", 64, 16, 1024, least_rate=180_000, fp8_of="qwen-0.5b"),
    "llama-3b-fp8": Workload("llama3.2-3b", 16, 1, 4096, fp8_of="llama-3b", least_gain=1.25),
}


def weft_command(work: Workload, scratch: Path, steps: int) -> list[object]:
    """Writes the job's rows of random ids there."""
    draws, rows = random.Random(0), scratch / "rows.jsonl"
    ids = range(json.loads((work.folder / "config.json").read_text())["vocab_size"])
    if work.packs_like:  # a quarter of a row on average: 32 to 992 of 2,048
        lengths = [draws.randint(work.seq_len // 64, work.seq_len * 31 // 64) for _ in range(8 * work.batch)]
    else:
        lengths = [work.seq_len] * work.batch
    rows.write_text("".join(json.dumps({"input_ids": draws.choices(ids, k=length)}) + "\n" for length in lengths))
    return [
        BIN / "weft-train",
        *flags(
            {
                "model.path": work.folder,
                "data.train": rows,
                "data.seq_len": work.seq_len,
                "data.pack": "true" if work.packs_like else "false",
                "train.batch": work.batch,
                "train.micro_batch": work.micro_batch,
                "train.steps": steps,
                "train.device": "cuda",
                "optimizer.lr": 1e-4,
                "train.precision": "fp8" if work.fp8_of else "bf16",
                "output.checkpoint_every": 0,
                "output.background": "false",
            }
        ),
    ]


def time_weft(work: Workload, more_flags: list[str]) -> dict:
    # The job is killed long before its last step, whose checkpoint would take longer than all the timed ones.
    with tempfile.TemporaryDirectory() as scratch:
        with training([*weft_command(work, Path(scratch), 10**6), *more_flags], Path(scratch) / "run") as job:
            launch_seconds = job.await_step(1)
            job.await_step(STEPS)
        steps, said = steps_of(job.folder)[:STEPS], job.said()
    require(not any("skipped" in step for step in steps), f"a step was not finite:\n{said[-1500:]}")
    timed = steps[WARM_UP_STEPS:]
    return {"tokens_per_second": round(statistics.median(step["tokens_per_second"] for step in timed)),
            "step_ms": round(1e3 * statistics.median(step["step_seconds"] for step in timed), 2),
            "filled": round(statistics.mean(step["step_tokens"] for step in timed) / (work.batch * work.seq_len), 3),
            "launch_seconds": round(launch_seconds, 2), "mib": steps[-1]["allocated_bytes"] >> 20,
            "losses": [round(step["loss"], 4) for step in (steps[0], steps[-1])],
            "said": [line for line in said.splitlines() if line.startswith(("device", "note"))]}


def time_torch(work: Workload) -> dict:
    done = run(sys.executable, HERE / "torch_tuned.py", work.folder, "--batch", work.batch, "--micro-batch",
               work.micro_batch, "--seq", work.seq_len, "--steps", 4)
    return json.loads(done.stdout.splitlines()[-1])


def profile(work: Workload, more_flags: list[str]) -> Iterator[str]:
    """From a run of its own, since timing each op slows a step."""
    with tempfile.TemporaryDirectory() as scratch:
        done = run(*weft_command(work, Path(scratch), 3), *more_flags, "--output.dir", Path(scratch) / "run",
                   "--profile", "--json")
    ops = json.loads(done.stdout)["profile"]
    for op in ops:
        rate = (op["flops"] or op["bytes"]) / max(op["seconds"], 1e-9) / 1e9
        share = op["seconds"] / sum(other["seconds"] for other in ops)
        yield f"{op['op']:20} {share:6.1%} {rate:10,.0f} {'GFLOP/s' if op['flops'] else 'GB/s'}"


def verdicts(name: str, results: dict[str, dict]) -> Iterator[tuple[bool, str]]:
    """Whether the workload meets each of its targets, and by what figures."""
    work, own = WORKLOADS[name], results[name]
    if "failed" in own:
        yield False, own["failed"]
    if "weft" not in own:
        return
    rate, seconds = own["weft"]["tokens_per_second"], own["weft"]["launch_seconds"]
    if "torch" in own:
        peer = own["torch"]["tokens_per_second"]
        yield rate >= LEAST_RATIO * peer, f"{rate / peer:.3f} times PyTorch's {peer:,} tokens/s; target {LEAST_RATIO}"
    if work.least_rate:
        yield rate >= work.least_rate, f"{rate:,} tokens/s; target {work.least_rate:,}"
    if work.packs_like and "weft" in results[work.packs_like]:
        unpacked = results[work.packs_like]["weft"]["tokens_per_second"]
        yield rate >= unpacked, (f"{rate / unpacked:.3f} times {work.packs_like}'s tokens/s, in rows that are "
                                 f"{own['weft']['filled']:.1%} full; target 1")
    if work.least_gain and "weft" in results[work.fp8_of]:
        gain = rate / results[work.fp8_of]["weft"]["tokens_per_second"]
        yield gain >= work.least_gain, f"{gain:.3f} times {work.fp8_of}'s tokens/s; target {work.least_gain}"
    yield seconds < MOST_LAUNCH_SECONDS, f"{seconds:.1f} s to the first step's end; target under {MOST_LAUNCH_SECONDS}"


def measure(name: str, args: argparse.Namespace, more_flags: list[str]) -> dict:
    work, found = WORKLOADS[name], {}
    print(name, flush=True)
    try:
        weft = found["weft"] = time_weft(work, more_flags)
        print(*(f"  {line}" for line in weft.pop("said")), sep="\n")
        print(f"  {weft['tokens_per_second']:,} tokens/s, {weft['step_ms']} ms a step, {weft['mib']:,} MiB", flush=True)
        if not args.no_torch and not work.packs_like and not work.fp8_of:
            found["torch"] = time_torch(work)
        for line in profile(work, more_flags) if args.profile else []:
            print(f"    {line}")
    except Failure as failure:
        return found | {"failed": str(failure)}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)} [all]")
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch, and so that target, out")
    parser.add_argument("--profile", action="store_true", help="add weft's time by op")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:end])
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}; choose from {', '.join(WORKLOADS)}")
    asked = args.workloads or list(WORKLOADS)
    needed = {*asked, *(WORKLOADS[name].packs_like or WORKLOADS[name].fp8_of for name in asked)}
    results: dict[str, dict] = {}
    for name in filter(needed.__contains__, WORKLOADS):
        results[name] = measure(name, args, sys.argv[end + 1:])
        judged = list(verdicts(name, results))
        print(*(f"  {'met' if is_met else 'MISSED':7}{figures}" for is_met, figures in judged), sep="\n", flush=True)
        results[name]["meets_targets"] = all(is_met for is_met, _ in judged)
    print(json.dumps(results))
    sys.exit(0 if all(result["meets_targets"] for result in results.values()) else 1)


if __name__ == "__main__":
    main()
