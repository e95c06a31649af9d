"""What tests share that submit scripts to a private Slurm."""

import sys
from pathlib import Path

from private_slurm import PrivateSlurm, why_it_cannot_run

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("mpi", "cluster")]
from harness import BIN, CASES, IS_MPICH, ROOT, ProgramTest, flags  # noqa: E402
from hosts import Hosts, why_hosts_cannot_be_made  # noqa: E402

JOB = flags(train_steps=600, train_threads=1, output_checkpoint_every=100, parallel_tp=2)


class SlurmTest(ProgramTest):
    has_hosts = False

    @classmethod
    def setUpClass(cls):
        if reason := why_it_cannot_run() or (cls.has_hosts and why_hosts_cannot_be_made()):
            print(f"Slurm is skipped: {reason}")
            sys.exit(77)
        cls.hosts = Hosts()
        cls.addClassCleanup(cls.hosts.close)
        cls.slurm = PrivateSlurm()
        cls.addClassCleanup(cls.slurm.close)
        cls.slurm.start(cls.hosts.start() if cls.has_hosts else None)
        cls.slurm.environment |= {"PATH": f"{BIN}:{cls.slurm.environment['PATH']}", "OMPI_MCA_pml": "ob1",
                                  "SLURM_MPI_TYPE": "pmi2" if IS_MPICH else "pmix"}

    def script(self, out, *words):
        text = self.program(
            "weft-plan",
            "slurm",
            CASES / "llama" / "job.toml",
            "--ranks",
            2,
            *JOB,
            "--output.dir",
            out,
            "--cluster",
            ROOT / "jobs" / "clusters" / "cpu.toml",
            *words,
        ).stdout
        (self.dir / "job.sbatch").write_text(text)
        return "job.sbatch"

    def submit(self, *words):
        return self.slurm.run("sbatch", "--parsable", *words, cwd=self.dir)

    def logs(self):
        return "".join(log.read_text() for log in sorted(self.dir.glob("slurm-*.out")))

    def await_steps(self, out, count):
        log = self.dir / out / "metrics.jsonl"
        self.slurm.wait_until(lambda: (log.exists() and log.read_text().count("\n") >= count) or not self.slurm.queue())

    def await_the_end(self):
        self.slurm.wait_until(lambda: not self.slurm.queue())

    def undisturbed(self):
        self.run_command(*self.train_command("undisturbed", "llama", tp=2, train_steps=600, train_threads=1))
        return self.curve("undisturbed")
