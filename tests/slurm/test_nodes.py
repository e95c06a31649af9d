"""Batch scripts on a Slurm of three hosts, each with its own slurmd, and with two threads to a core."""

import re
import shutil

from slurm_case import BIN, SlurmTest

ON_TWO = ("--sbatch", "nodes=2", "--sbatch", "ntasks-per-node=1")


class Nodes(SlurmTest):
    has_hosts = True

    def script_through_nfs(self, *words):
        (self.dir / "nfs.sh").write_text(f'export LD_PRELOAD="{BIN.parent}/tests/libnfs_client.so" WEFT_MOCK="$PWD"')
        return self.script("run", *ON_TWO, "--setup", "nfs.sh", *words)

    def await_launch(self, count):
        """Until that launch has taken some steps."""
        self.slurm.wait_until(lambda: len(re.findall(r"\nrun .*?\nstep ", self.logs(), re.DOTALL)) >= count
                              or not self.slurm.queue())

    def test_one_sbatch_finishes_through_a_timeout_a_preemption_and_a_failed_node(self):
        (self.dir / "all").write_text("slow-log 400")
        job = self.submit(self.script_through_nfs("--train.hang_timeout", "3s", "--sbatch", "time=60",
                                                  "--sbatch", "signal=B:USR2@0"))
        self.await_launch(1)
        self.slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")
        self.await_launch(2)
        self.assertIn("DUE TO TIME LIMIT", self.logs())
        self.submit("--partition=urgent", "--nodes=3", "--exclusive", "--output=/dev/null", "--wrap=true")
        self.await_launch(3)
        self.assertIn("DUE TO PREEMPTION", self.logs())
        nodes = self.slurm.run("squeue", "-hj", job, "-o%N")
        kept, lost = self.slurm.run("scontrol", "show", "hostnames", nodes).split()
        # The job must first go back to the host that crashed, where the sockets of its last step still lie.
        (spare,) = set(self.slurm.run("sinfo", "-hN", "-o%N").split()) - {kept, lost}
        self.slurm.run("scontrol", "update", f"NodeName={spare}", "State=DRAIN", "Reason=spare")
        self.hosts.link(lost, False)
        self.hosts.kill(lost)
        (self.dir / "all").unlink()
        self.slurm.wait_until(lambda: "down" in self.slurm.run("sinfo"))
        self.hosts.link(lost, True)
        self.slurm.boot(lost)
        self.slurm.wait_until(lambda: "leaving out" in self.logs() or not self.slurm.queue())
        self.slurm.run("scontrol", "update", f"NodeName={spare}", "State=RESUME")
        self.await_the_end()
        self.assertEqual(self.curve("run"), self.undisturbed(), self.logs())
        self.assertRegex(self.logs(), f"weft-slurm: the launch failed: the job has hung.*{lost}")
        self.assertEqual(sorted(path.name for path in (self.dir / "run").iterdir()),
                         sorted(path.name for path in (self.dir / "undisturbed").iterdir()))

    def test_a_host_that_fails_twice_is_left_out(self):
        (self.dir / "beta").write_text("bad-writes")
        for way in (["--launcher", "mpirun", "--chain"], []):
            self.submit(self.script_through_nfs(*way))
            self.await_the_end()
            self.assertEqual(self.logs().count("weft-slurm: the launch failed"), 2, self.logs())
            self.assertIn("leaving out beta", self.logs())
            self.assertEqual(len(self.metrics("run")), 600)
            shutil.rmtree(self.dir / "run")
            for log in self.dir.glob("slurm-*.out"):
                log.unlink()

    def test_a_job_gets_whole_cores_and_the_users_own_terms(self):
        (self.dir / "show.sh").write_text('squeue -hj $SLURM_JOB_ID -o "%C threads"; srun() { echo "srun $*"; }')
        self.submit(self.script("run", "--setup", "show.sh", "--sbatch", "cpus-per-task=2"))
        self.await_the_end()
        self.assertRegex(self.logs(), "(?s)8 threads.*srun .*--cpus-per-task=2 ")
        for option in ("mem-per-cpu=1G", "mem-per-gpu=9G"):
            self.assertNotIn("--mem=", (self.dir / self.script("run", "--sbatch", option)).read_text())
