#!/usr/bin/env python3
"""Train across three hosts under faults of every kind, and check that the run ends as an undisturbed one does.

    tests/bench/cluster_soak.py [--faults 1000] [--seed 1]

The hosts are namespaces, which needs root. A small GPT-2 with dropout trains under mpirun, a rank on each host, and
saves every other step through the mock of an NFS client: in the background on half of the launches. Each launch meets
one fault; some during start-up, and some as soon as a save has begun. The last line printed is JSON. It exits 1 if a
launch outlasts its fault by hang_timeout and 30 s, exits with 0 or 2, or loses or damages a checkpoint; if a stray file
is left; or if the final state or any loss differs by a bit.
"""

import argparse
import collections
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from soak import BIN, losses, newest_step

sys.path.append(str(Path(__file__).resolve().parents[1] / "cluster"))
from hosts import Hosts, through_nfs, wait_until, why_hosts_cannot_be_made  # noqa: E402

CONFIG = {"model_type": "gpt2", "vocab_size": 256, "n_positions": 16, "n_embd": 48, "n_layer": 2, "n_head": 3}
KINDS = ("killed rank", "killed host", "cut link", "stopped process", "signal", "I/O error", "full disk")
HANG_TIMEOUT = 1
MOST_LINGERING = HANG_TIMEOUT + 30


class Soak:
    def __init__(self, hosts: Hosts, seed: int) -> None:
        self.hosts = hosts
        self.draws = random.Random(seed)
        self.run = hosts.dir / "run"
        self.faults = hosts.dir / "faults"
        self.log = hosts.dir / "log"
        self.faults.mkdir()
        (hosts.dir / "config.json").write_text(json.dumps(CONFIG))
        (hosts.dir / "text.txt").write_text(Path(__file__).read_text())
        self.longest: dict[str, float] = collections.defaultdict(float)
        self.counts: collections.Counter[str] = collections.Counter()

    def command(self, run: Path, steps: int, *flags: str) -> list[str]:
        job = {"model.path": self.hosts.dir, "data.train": self.hosts.dir / "text.txt", "train.batch": 6,
               "train.threads": 1, "train.device": "cpu", "train.steps": steps, "parallel.zero": 1, "output.keep": 1,
               "output.dir": run}
        words = [f"--{key}={value}" for key, value in job.items()]
        return [*self.hosts.mpirun(), *through_nfs(self.faults), str(BIN / "weft-train"), *words, *flags]

    def inject(self, kind: str, host: str, job: subprocess.Popen) -> None:
        [rank] = self.hosts.processes(host, "weft-train")
        if kind == "cut link" or (kind == "killed host" and self.draws.random() < 0.5):
            self.hosts.link(host, False)
        if kind == "killed host":
            self.hosts.kill(host)
        elif kind in ("killed rank", "stopped process"):
            os.kill(rank, signal.SIGKILL if kind == "killed rank" else signal.SIGSTOP)
        elif kind == "signal":
            os.kill(*self.draws.choice([(rank, signal.SIGUSR1), (rank, signal.SIGTERM), (job.pid, signal.SIGUSR1)]))
        elif kind == "I/O error":
            (self.faults / host).write_text(self.draws.choice(["bad-reads 0 1000000", "bad-writes", "lost-writes"]))
        elif kind == "full disk":
            (self.faults / "all").write_text("full")

    def launch(self, kind: str) -> None:
        """Runs the job into one fault."""
        host = self.draws.choice(self.hosts.names)
        moment = self.draws.choice(["start-up", "steps", "steps", "save", "save"])
        flags = ["--output.checkpoint_every=2", f"--output.background={self.draws.random() < 0.5}"]
        command = self.command(self.run, 10**6, f"--train.hang_timeout={HANG_TIMEOUT}s", *flags)
        before = self.owner()
        with self.log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as job:

            def until(condition: Callable[[], object]) -> None:
                wait_until(lambda: job.poll() is not None or condition())

            until(lambda: self.owner() not in (before, []))
            if moment != "start-up":
                until(lambda: "\nstep " in self.log.read_text().partition("\nrun ")[2])
                time.sleep(self.draws.uniform(0, 0.15))
            if moment == "save":
                until(lambda: list(self.run.glob("checkpoints/.step-0*")))
            is_early = job.poll() is not None or len(self.hosts.ranks()) < len(self.hosts.names)
            start = time.monotonic()
            if not is_early:
                self.inject(kind, host, job)
            try:
                wait_until(lambda: job.poll() is not None and not self.hosts.ranks(), MOST_LINGERING)
            except TimeoutError:
                self.stop(f"after a {kind} on {host} during {moment}, the job did not end")
        self.longest[kind] = max(self.longest[kind], round(time.monotonic() - start, 1))
        self.counts["ended before its fault" if is_early else kind] += 1
        said = self.log.read_text()
        if job.returncode in (0, 2) or "skipping" in said or (is_early and "has hung" not in said):
            self.stop(f"after a {kind} on {host} during {moment}, the job ended with {job.returncode}")
        self.restore(host)

    def owner(self) -> list[str]:
        try:
            return (self.run / ".owner").read_text().split()[1:]
        except FileNotFoundError:
            return []

    def restore(self, host: str) -> None:
        """As a scheduler would between jobs."""
        for name in self.hosts.names:
            self.hosts.kill(name)
            for leftover in self.hosts.seen_from(name, Path("/dev/shm")).iterdir():
                leftover.unlink()
        self.hosts.link(host, True)
        for fault in self.faults.iterdir():
            fault.unlink()

    def stop(self, cause: str) -> None:
        for name in self.hosts.names:
            self.hosts.kill(name)
        sys.exit(f"{cause}:\n{self.log.read_text()[-4000:]}")

    def strays(self, undisturbed: Path) -> list[str]:
        def names(run: Path) -> set[str]:
            return {str(path.relative_to(run)) for path in run.rglob("*") if not path.name.startswith("events.out")}

        return sorted(names(self.run) - names(undisturbed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if reason := why_hosts_cannot_be_made():
        sys.exit(reason)
    os.environ.update(OMP_WAIT_POLICY="passive")
    with Hosts() as hosts:
        os.environ["OMPI_MCA_orte_tmpdir_base"] = str(hosts.start().local)
        soak = Soak(hosts, args.seed)
        saved = 0
        while (done := sum(soak.counts[kind] for kind in KINDS)) < args.faults:
            soak.launch(KINDS[done % len(KINDS)])
            if saved > (saved := newest_step(soak.run)):
                soak.stop(f"fault {done} lost the newest checkpoint")
            if done % 50 == 49:
                print(f"{done + 1} faults, step {saved}", file=sys.stderr, flush=True)
        undisturbed = hosts.dir / "undisturbed-run"
        for run in (soak.run, undisturbed):
            subprocess.run(soak.command(run, saved + 5, "--output.checkpoint_every=0"), check=True,
                           stdout=subprocess.DEVNULL)
        same = subprocess.run([BIN / "weft-ckpt", "diff", soak.run, undisturbed]).returncode == 0
        same = same and losses(soak.run) == losses(undisturbed)
        strays = soak.strays(undisturbed)
    print(json.dumps({"faults": soak.counts, "longest_end_seconds": soak.longest, "steps": saved + 5, "same_bits": same,
                      "strays": strays}))
    sys.exit(0 if same and not strays else 1)


if __name__ == "__main__":
    main()
