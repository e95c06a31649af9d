#!/usr/bin/env python3
"""Run several ranks over NCCL, on a host that may have only one GPU.

    over_nccl.py CHECK...

NCCL refuses two ranks of one host on one card, so each rank is given a host's name of its own. They then talk through
sockets on the loopback interface. A layout must learn what PyTorch did; a kill must leave no process behind.
"""
import argparse
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from running import BIN, Failure, flags, kill, live_processes, require, run, training

sys.path.append(str(Path(__file__).resolve().parents[1] / "reference"))
from check_case import Mismatch, compare_run  # noqa: E402

CASES = Path(__file__).resolve().parents[1] / "reference" / "cases"
AS_ITS_OWN_HOST = 'NCCL_HOSTID=weft-rank-$OMPI_COMM_WORLD_RANK NCCL_SOCKET_IFNAME=lo exec "$0" "$@"'
MOST_SECONDS_AFTER_A_KILL = 30


@dataclass(frozen=True)
class Layout:
    case: str
    ranks: int
    settings: dict[str, object]


LAYOUTS = {
    "dp": Layout("gpt2", 2, {}),
    "tp": Layout("llama", 2, {"parallel.tp": 2}),
    "pp": Layout("gpt2", 2, {"parallel.pp": 2, "train.micro_batch": 2}),
    "zero3": Layout("llama", 2, {"parallel.zero": 3}),
    "dpo-lora-zero3": Layout("dpo-lora", 2, {"parallel.zero": 3}),
    "cp": Layout("mistral", 2, {"parallel.cp": 2}),
    "tp-pieces": Layout("llama", 2, {"parallel.tp": 2, "parallel.sequence": "true", "parallel.overlap_pieces": 2}),
    "ep-gather": Layout("mixtral", 2, {"parallel.ep": 2}),
    "ep-all-to-all": Layout("deepseek-v3", 2, {"parallel.ep": 2, "parallel.dispatch": "all-to-all"}),
    "zero3-pp-bf16": Layout("llama", 4, {"parallel.zero": 3, "parallel.pp": 2, "parallel.schedule": "zb-h1",
                                         "train.micro_batch": 1, "train.precision": "bf16"}),
}
# mpirun's options for each. As a rule it ends the other ranks itself; with recovery it leaves that to them.
KILLS = {"kill": [], "kill-unaided": ["--enable-recovery"]}
KILLED = Layout("llama", 4, {"parallel.tp": 2, "train.steps": 10**6, "train.hang_timeout": "10s"})


def command(layout: Layout, *options: str) -> list[object]:
    root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    return ["mpirun", *root, *options, "--oversubscribe", "--bind-to", "none", "-np", layout.ranks,
            "sh", "-c", AS_ITS_OWN_HOST, BIN / "weft-train", CASES / layout.case / "job.toml",
            *flags({"train.device": "cuda", **layout.settings})]


def require_nccl(said: str) -> str:
    """Returns the summary's line on the mesh."""
    mesh = next((line for line in said.splitlines() if line.startswith("mesh")), "")
    require("over NCCL" in mesh, f"the run did not say that it is over NCCL:\n{said[-1500:]}")
    return mesh.removeprefix("mesh").strip()


def check_layout(layout: Layout, folder: Path) -> str:
    mesh = require_nccl(run(*command(layout), "--output.dir", folder).stdout)
    worst = compare_run(CASES / layout.case, folder, layout.settings.get("train.precision") == "bf16")
    return f"{mesh}, matches PyTorch: worst relative error {worst:.1e}"


def check_kill(options: list[str], folder: Path) -> str:
    with training(command(KILLED, *options), folder) as job:
        job.await_step(2)
        mesh, ranks = require_nccl(job.said()), job.children()
        require(len(ranks) == KILLED.ranks, f"mpirun has {len(ranks)} live ranks, and not {KILLED.ranks}")
        kill(ranks[-1])
        killed = time.monotonic()
        while left := {job.process.pid, *ranks} & {process.id for process in live_processes()}:
            if time.monotonic() - killed > MOST_SECONDS_AFTER_A_KILL:
                for process_id in left:
                    kill(process_id)
                raise Failure(f"{len(left)} processes outlived a rank by {MOST_SECONDS_AFTER_A_KILL} s:\n"
                              f"{job.said()[-1500:]}")
            time.sleep(0.05)
        seconds = time.monotonic() - killed
        if options:  # mpirun's status then says nothing
            require("weft-train:" in job.said(), f"no rank said why it ended:\n{job.said()[-1500:]}")
        else:
            require(job.process.wait() != 0, "mpirun exited with 0")
    return f"{mesh}, had no process left {seconds:.1f} s after a rank was killed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="+", choices=[*LAYOUTS, *KILLS])
    for name in parser.parse_args().checks:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            try:
                found = check_kill(KILLS[name], folder) if name in KILLS else check_layout(LAYOUTS[name], folder)
            except (Failure, Mismatch) as failure:
                sys.exit(f"{name}: {failure}")
        print(f"{name}: {found}", flush=True)


if __name__ == "__main__":
    main()
