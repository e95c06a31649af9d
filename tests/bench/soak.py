#!/usr/bin/env python3
"""Kill random ranks of a run at random moments, and check that it ends as an undisturbed run does.

    tests/bench/soak.py [--kills 200] [--seed 1]

A small GPT-2 with dropout trains on dp 2 x pp 2 and saves every other step, in the background on every other launch.
One kill in five comes during start-up, and two in five as soon as a save has begun. The last line printed is JSON. It
exits 1 if a launch loses a checkpoint, or the final weights or any loss differ by a bit.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

BIN = Path(os.environ.get("WEFT_BIN", Path(__file__).resolve().parents[2] / "build" / "bin"))
CONFIG = {"model_type": "gpt2", "vocab_size": 256, "n_positions": 32, "n_embd": 128, "n_layer": 2, "n_head": 4}
RANKS = 4
sys.path.append(str(Path(__file__).resolve().parents[1] / "reference"))
from check_case import MPI_SETTINGS  # noqa: E402

os.environ.update(MPI_SETTINGS, OMPI_MCA_odls_base_sigkill_timeout="0")


def command(folder: Path, run: str, steps: int, *flags: str) -> list[str]:
    return [
        "mpirun",
        "--bind-to",
        "none",
        "-np",
        str(RANKS),
        str(BIN / "weft-train"),
        "--model.path",
        str(folder),
        "--data.train",
        __file__,
        "--parallel.pp",
        "2",
        "--train.threads",
        "1",
        "--train.device",
        "cpu",
        "--train.steps",
        str(steps),
        "--output.keep",
        "1",
        "--output.dir",
        str(folder / run),
        *flags,
    ]


def ranks_of(launcher: int) -> list[int]:
    tasks = Path(f"/proc/{launcher}/task")
    children = sorted(int(pid) for task in tasks.iterdir() for pid in (task / "children").read_text().split())
    is_proxy = len(children) == 1 and Path(f"/proc/{children[0]}/comm").read_text().startswith("hydra")  # MPICH's
    return ranks_of(children[0]) if is_proxy else children


def newest_step(run: Path) -> int:
    return max((int(path.stem.removeprefix("step-")) for path in run.glob("checkpoints/step-*.h5")), default=0)


def kill_once(folder: Path, turn: int, draws: random.Random) -> bool:
    """Returns whether a save was under way."""
    run = folder / "soaked"
    log = folder / "log"
    flags = ("--output.checkpoint_every", "2", "--output.background", str(turn % 2 == 0))
    with (
        log.open("w") as out,
        subprocess.Popen(command(folder, "soaked", 10**6, *flags), stdout=out, stderr=out) as job,
    ):

        def wait_until(condition: Callable[[], object]) -> None:
            while job.poll() is None and not condition():
                time.sleep(0.001)
            if job.poll() is not None:
                sys.exit(f"launch {turn} ended by itself:\n{log.read_text()}")

        wait_until(lambda: len(ranks_of(job.pid)) == RANKS)
        ranks = ranks_of(job.pid)
        if turn % 5 > 0:
            wait_until(lambda: "\nstep " in log.read_text().partition("\nrun ")[2])
        time.sleep(draws.uniform(0, 0.4))
        if turn % 5 > 2:
            wait_until(lambda: list(run.glob("checkpoints/.step-*")))
            time.sleep(draws.uniform(0, 0.02))
        os.kill(draws.choice(ranks), signal.SIGKILL)
        was_saving = bool(list(run.glob("checkpoints/.step-*"))) and turn % 5 > 0
        job.wait(120)
    if "skipping" in log.read_text():
        sys.exit(f"launch {turn} met a damaged checkpoint:\n{log.read_text()}")
    return was_saving


def losses(run: Path) -> list[tuple]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row["loss"], row["grad_norm"]) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    draws = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(CONFIG))
        during_saves = saved = 0
        for turn in range(args.kills):
            during_saves += kill_once(folder, turn, draws)
            if saved > (saved := newest_step(folder / "soaked")):
                sys.exit(f"launch {turn} lost the newest checkpoint")
        for run in ("soaked", "undisturbed"):
            subprocess.run(command(folder, run, saved + 5), check=True, stdout=subprocess.DEVNULL)
        same = subprocess.run([BIN / "weft-ckpt", "diff", folder / "soaked", folder / "undisturbed"]).returncode == 0
        same = same and losses(folder / "soaked") == losses(folder / "undisturbed")
    print(json.dumps({"kills": args.kills, "during_saves": during_saves, "steps": saved + 5, "same_bits": same}))
    sys.exit(0 if same else 1)


if __name__ == "__main__":
    main()
