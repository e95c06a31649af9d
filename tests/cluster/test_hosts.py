"""Jobs under mpirun across three hosts, whose links and mounts fail."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from hosts import Hosts, through_nfs, wait_until, why_hosts_cannot_be_made

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
from harness import BIN, CASES, ROOT, ProgramTest, flags  # noqa: E402

HUNG = {"train_steps": 10**6, "train_hang_timeout": "2s"}


class AcrossHosts(ProgramTest):
    @classmethod
    def setUpClass(cls):
        if reason := why_hosts_cannot_be_made():
            print(f"Several hosts are skipped: {reason}")
            sys.exit(77)
        cls.hosts = Hosts()
        cls.addClassCleanup(cls.hosts.close)
        cls.hosts.start()

    def setUp(self):
        super().setUp()
        self.run_folder = self.dir / "run"

    def tearDown(self):
        for name in self.hosts.names:
            self.hosts.kill(name)
            self.hosts.link(name, True)

    def command(self, ranks_on_each=1, before=(), **settings):
        job = flags(**{"output_dir": self.run_folder, "train_threads": 1} | settings)
        words = [*self.hosts.mpirun(ranks_on_each), *through_nfs(self.dir), *before, BIN / "weft-train"]
        return [str(word) for word in [*words, CASES / "llama" / "job.toml", *job]]

    @contextlib.contextmanager
    def running(self, **settings):
        with (
            (self.dir / "log").open("w") as log,
            subprocess.Popen(self.command(**settings), stdout=log, stderr=log) as job,
        ):
            try:
                wait_until(lambda: job.poll() is not None or list(self.run_folder.glob("checkpoints/step-*")))
                yield job
            finally:
                job.kill()

    def verdict(self, job):
        """Once the job has ended, launcher and all."""
        wait_until(lambda: job.poll() is not None and not self.hosts.ranks(), 90)
        self.assertNotIn(job.returncode, (0, 2))
        return (self.run_folder / "failure.txt").read_text()

    def test_six_ranks_learn_what_one_does_and_resume_bit_for_bit(self):
        layout = {"parallel_tp": 2, "parallel_pp": 3, "output_checkpoint_every": 1}
        self.run_command(*self.command(2, train_steps=3, optimizer_decay_steps=6, **layout))
        self.run_command(*self.command(2, optimizer_decay_steps=6, **layout))
        self.run_command(*self.command(2, optimizer_decay_steps=6, output_dir=self.dir / "whole", **layout))
        self.program("weft-ckpt", "diff", "run", "whole")
        self.train("alone", case="llama", optimizer_decay_steps=6)
        self.assert_curves_close("run", self.curve("alone"))

    def test_a_folder_that_hosts_do_not_share_is_found_before_the_first_step(self):
        done = self.run_command(*self.command(output_dir=self.hosts.local / "run"), status=2)
        self.assert_one_message(done, "is not shared", "beta, gamma", "output.dir")
        self.assertNotIn("step 1", done.stdout)
        self.run_command(*self.command(train_steps=2))
        subprocess.run([*self.hosts.on("gamma"), "mount", "-t", "tmpfs", "none", self.run_folder], check=True)
        self.addCleanup(subprocess.run, [*self.hosts.on("gamma"), "umount", self.run_folder], check=True)
        self.assert_one_message(self.run_command(*self.command(), status=1), "is not shared", "on gamma")
        self.assertIn("hosts at fault: gamma\n", (self.run_folder / "failure.txt").read_text())

    def test_a_link_that_is_lost_in_a_save_ends_the_job_and_mpirun(self):
        # Its first block is then written, and the others wait for the first rank, until the link is cut.
        with self.running(output_checkpoint_every=1, output_background="false", **HUNG) as job:
            (self.dir / "alpha").write_text("slow-save 500")
            wait_until(lambda: (self.dir / "slowed").exists())
            self.hosts.link("gamma", False)
            self.assertIn("waiting for the others while saving", self.verdict(job))
        self.program("weft-ckpt", "verify", "run")

    def test_a_host_that_drops_out_is_named(self):
        with self.running(output_checkpoint_every=5, **HUNG) as job:
            self.hosts.link("beta", False)
            self.hosts.kill("beta")
            self.assertRegex(self.verdict(job), r"hosts at fault: beta\n.*rank 1 is not answering.*\(beta\)")

    def test_a_mount_that_stalls_on_every_host_does_not_stop_the_watchdog(self):
        if not os.access("/dev/fuse", os.W_OK):
            self.skipTest("it needs /dev/fuse, for a mount that stalls")
        with self.running(output_checkpoint_every=5, **HUNG) as job, contextlib.ExitStack() as mounts:
            for name in self.hosts.names:
                mounts.enter_context(self.hosts.stalled(name, self.run_folder))
            self.assertNotIn(job.wait(90), (0, 2))
        self.assertIn("as on a stalled mount", (self.dir / "log").read_text())

    def test_a_slow_host_is_named_in_the_log_and_the_metrics(self):
        slow = ["sh", "-c", '[ "$(hostname)" != beta ] || export DNNL_MAX_CPU_ISA=SSE41; exec "$@"', "-"]
        model = self.random_model("llama", hidden_size=256, intermediate_size=1024, num_hidden_layers=1)
        said = self.run_command(*self.command(before=slow, model_path=model, train_batch=6, train_steps=100)).stdout
        self.assertIn("rank 1 on host beta is a straggler", said)
        found = {(own["rank"], own["host"]) for row in self.metrics("run") for own in row.get("stragglers", [])}
        self.assertIn((1, "beta"), found)

    def test_a_short_soak_of_every_kind_of_fault(self):
        soak = ROOT / "tests" / "bench" / "cluster_soak.py"
        found = json.loads(
            self.run_command(sys.executable, "-B", soak, "--faults", 7, timeout=400).stdout.splitlines()[-1]
        )
        self.assertEqual((found["same_bits"], found["strays"]), (True, []))
