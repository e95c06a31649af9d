"""Checkpoints and locks on a network file system, through the mock of its client."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from hosts import through_nfs, wait_until

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
from harness import BIN, ROOT, ProgramTest, mpirun  # noqa: E402

PAGE = 1 << 16
FOREVER = {"train_steps": 10**6, "train_threads": 1}


class StorageTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.faults = self.dir / "faults"
        self.faults.mkdir()

    def fault(self, text):
        (self.faults / "all").write_text(text)

    def command(self, dp=1, tp=1, pp=1, **settings):
        job = self.train_command("run", dp=dp, tp=tp, pp=pp, **settings)
        launcher = mpirun(dp * tp * pp) if dp * tp * pp > 1 else []
        return [*launcher, *through_nfs(self.faults), *job[len(launcher) :]]

    def on_nfs(self, status=0, **settings):
        return self.run_command(*self.command(**settings), status=status)


class Checkpoints(StorageTest):
    def calls(self, kind):
        """Each rank's (offset, bytes), since the last time."""
        logs = [[line.split() for line in log.read_text().splitlines()] for log in (self.faults / "log").iterdir()]
        for log in (self.faults / "log").iterdir():
            log.unlink()
        return [[(int(offset), int(size)) for what, offset, size in log if what == kind] for log in logs]

    def test_every_save_is_whole_in_the_background_or_not(self):
        for background in ("true", "false"):
            self.on_nfs(
                tp=2, dp=2, train_steps=4, output_checkpoint_every=1, output_keep=9, output_background=background
            )
            self.assertEqual(self.program("weft-ckpt", "verify", "run").stdout.count("every checksum holds"), 4)
            shutil.rmtree(self.dir / "run")

    def test_ranks_share_no_page_and_move_few_large_blocks(self):
        (self.faults / "log").mkdir()
        job = {
            "case": "llama",
            "model_path": self.random_model("llama", hidden_size=256, intermediate_size=1024),
            "tp": 4,
            "train_batch": 1,
        }
        self.on_nfs(train_steps=1, **job)
        size = self.checkpoints("run")[0].stat().st_size
        writes = self.calls("write")
        pages = [
            {page for first, count in own for page in range(first // PAGE, (first + count - 1) // PAGE + 1)}
            for own in writes
        ]
        self.assertEqual((len(pages), sum(map(len, pages))), (4, -(-size // PAGE)))
        self.assertIn("already at step 1", self.on_nfs(train_steps=1, **job).stdout)
        for own in writes + self.calls("read"):
            moved = sum(count for _, count in own)
            self.assertGreater(moved / len(own), 1 << 20)
            self.assertLess(moved, 1.1 * size / 4)

    def test_writes_that_the_server_never_got_fail_the_save(self):
        self.on_nfs(train_steps=2)
        job = self.train_command("run", output_checkpoint_every=1, output_keep=1)
        self.fault("lost-writes")
        done = self.run_command(*mpirun(1), *job, ":", "-np", 1, *through_nfs(self.faults), *job, status=1)
        self.assert_one_message(done, "the save failed", "does not read back")
        self.assertEqual([path.name for path in self.checkpoints("run")], ["step-00000002.h5"])
        self.assertIn("does not read back", (self.dir / "run" / "failure.txt").read_text())
        self.train("run")
        self.assertFalse((self.dir / "run" / "failure.txt").exists())

    def test_an_io_error_never_rolls_a_run_back(self):
        job = {"train_steps": 4, "output_checkpoint_every": 2}
        self.on_nfs(**job)
        for first in range(3):
            self.fault(f"bad-reads {first} 1")
            self.assertIn("resumed after step 4", self.on_nfs(**job).stdout)
        for fault, message in (
            ("bad-reads 0 99", "Input/output error"),
            ("bad-reads 2 99", "Input/output error"),
            ("wrong-read 0", "holds its checksum when"),
        ):
            self.fault(fault)
            self.assert_one_message(self.on_nfs(status=1, **job), "step-00000004.h5", message)
        self.assertEqual(len(self.metrics("run")), 4)

    def test_an_io_error_in_the_metadata_of_a_released_checkpoint_is_no_damage(self):
        shutil.copytree(ROOT / "tests" / "mpi" / "version-1" / "run", self.dir / "run")
        verify = [*through_nfs(self.faults), BIN / "weft-ckpt"]
        self.fault("bad-reads 4 1")
        self.run_command(*verify, "verify", "run")
        self.fault("bad-reads 4 9999")
        said = self.run_command(*verify, "inspect", "run", status=1).stderr
        self.assertIn("Input/output error", said)
        self.assertNotIn("damaged", said)


class Locks(StorageTest):
    def live(self, **variables):
        job = subprocess.Popen(
            self.command(output_checkpoint_every=5, **FOREVER),
            cwd=self.dir,
            text=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | variables,
        )
        self.addCleanup(job.communicate)
        self.addCleanup(job.kill)
        wait_until(lambda: list(self.dir.glob("run/checkpoints/step-*")))
        return job

    def test_two_jobs_stay_apart_without_flock_and_a_killed_one_leaves_no_lock(self):
        self.fault("no-flock")
        job = self.live()
        for fault in ("no-flock", "local-flock"):
            self.fault(fault)
            self.assert_one_message(self.on_nfs(status=2), "another job is running")
        job.kill()
        job.wait()
        self.on_nfs(train_steps=len(self.metrics("run")) + 1)

    def test_a_copy_of_a_live_run_is_not_locked(self):
        self.live()
        (self.dir / "copy").mkdir()
        shutil.copy(self.dir / "run" / ".owner", self.dir / "copy")
        self.train("copy", train_steps=1)

    def test_a_dead_hosts_lock_is_worth_another_launch(self):
        self.on_nfs(train_steps=1)
        (self.dir / "run" / ".owner").write_text("000000000007 600 0 0 0 gone space 1 1\n")
        with (self.dir / "run" / ".lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.assert_one_message(self.on_nfs(status=1), "a job on gone", ".lock")

    def test_a_requeued_job_takes_the_folder_from_its_earlier_launch_which_then_ends(self):
        slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": str(1 << 40)}
        earlier = self.live(**slurm)
        earlier.send_signal(signal.SIGSTOP)
        steps = len(self.metrics("run")) + 2
        self.run_command(*self.command(train_steps=steps), env=os.environ | slurm | {"SLURM_RESTART_COUNT": "1"})
        earlier.send_signal(signal.SIGCONT)
        self.assertRegex(earlier.communicate(timeout=60)[1], "has taken this folder over|the save failed")
        self.assertEqual((earlier.returncode, len(self.metrics("run"))), (1, steps))
        self.assertEqual(json.loads((self.dir / "run" / "status.json").read_text())["step"], steps)
        self.assertEqual(self.checkpoints("run")[-1].name, f"step-{steps:08}.h5")
