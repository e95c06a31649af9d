"""Signals, time limits, hangs, full disks and bad steps."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

from harness import BIN, CASES, IS_MPICH, ROOT, ProgramTest, mpirun
from test_errors import ranks_of

FOREVER = {"train_steps": 10**6, "train_threads": 1}


def rank_of(pid):
    with open(f"/proc/{pid}/environ") as file:
        variables = dict(item.split("=", 1) for item in file.read().split("\0") if "=" in item)
    return int(variables.get("OMPI_COMM_WORLD_RANK") or variables["PMI_RANK"])


class Faults(ProgramTest):
    @contextlib.contextmanager
    def running(self, out, **settings):
        """Gives the job, once it has taken a few steps, and its ranks' ids."""
        log = self.dir / out / "metrics.jsonl"
        before = log.stat().st_size if log.exists() else 0
        with subprocess.Popen(
            self.train_command(out, **FOREVER | settings),
            cwd=self.dir,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as job:
            try:
                while job.poll() is None and not (log.exists() and log.stat().st_size > before + 1000):
                    time.sleep(0.01)
                yield job, sorted(ranks_of(job.pid), key=rank_of)
            finally:
                job.terminate()

    def status(self, out):
        return json.loads((self.dir / out / "status.json").read_text())

    def test_each_reason_to_stop_saves_one_step_on_all_ranks_and_loses_none(self):
        layout = {"tp": 2, "pp": 2, "output_checkpoint_every": 3}
        for reason, act in (
            ("signal", lambda job, ranks: os.kill(ranks[3], signal.SIGTERM)),
            ("signal", lambda job, ranks: job.send_signal(signal.SIGUSR1)),
            ("stop file", lambda job, ranks: (self.dir / "run" / "STOP").touch()),
        ):
            with self.running("run", **layout) as (job, ranks):
                act(job, ranks)
                self.assertEqual(job.wait(60), 75)
            steps = len(self.metrics("run"))
            self.assertEqual((self.status("run")["reason"], self.status("run")["step"]), (reason, steps))
            self.assertEqual(self.checkpoints("run")[-1].name, f"step-{steps:08}.h5")
        for out in ("run", "undisturbed"):
            self.train(out, **layout | FOREVER | {"train_steps": steps + 2, "output_checkpoint_every": 0})
        self.assertEqual(self.curve("run"), self.curve("undisturbed"))
        self.program("weft-ckpt", "diff", "run", "undisturbed")
        self.assertEqual(self.status("run")["state"], "done")

    def test_it_stops_for_its_own_time_limit_and_for_slurms_and_saves_by_the_clock(self):
        self.train(
            "own",
            status=75,
            train_time_limit="3s",
            output_checkpoint_minutes=0.005,
            output_keep=99,
            output_checkpoint_every=0,
            **FOREVER,
        )
        self.assertGreater(len(self.checkpoints("own")), 1)
        self.run_command(
            *self.train_command("slurm", **FOREVER),
            status=75,
            env=os.environ | {"SLURM_JOB_END_TIME": str(int(time.time()) + 2)},
        )
        self.assertEqual([self.status(out)["reason"] for out in ("own", "slurm")], ["time limit"] * 2)

    def test_a_stopped_rank_ends_the_job_with_who_waits_for_whom(self):
        for stopped, layout, waiting in (
            (0, {"tp": 2}, r"rank 1 is waiting (in the all_\w+ of .*, for rank 0|for the)"),
            (2, {"pp": 3}, r"ranks? (0|1|0-1) (is|are) waiting"),
        ):
            with self.running(f"run{stopped}", train_hang_timeout="2s", **layout) as (job, ranks):
                os.kill(ranks[stopped], signal.SIGSTOP)
                said = job.communicate(timeout=60)[1]
            self.assertEqual((job.returncode, said.count("the job has hung")), (1, 1), said)
            self.assertIn(f"rank {stopped} is not answering", said)
            self.assertRegex(said, waiting)

    def test_the_ranks_that_outlive_one_say_what_they_waited_for(self):
        if IS_MPICH or " 4." not in self.run_command("mpirun", "--version").stdout:
            self.skipTest("only Open MPI 4 gives them time to")
        with self.running("run", pp=2) as (job, ranks):
            os.kill(ranks[1], signal.SIGKILL)
            said = job.communicate(timeout=60)[1]
        self.assertNotEqual(job.returncode, 0)
        self.assertIn("told to end while rank 0 is waiting", said)

    def test_neither_a_slow_save_nor_a_suspended_job_is_a_hang(self):
        (self.dir / "slow.cpp").write_text("""#include <fcntl.h>
            #include <unistd.h>
            extern "C" int posix_fadvise(int, off_t, off_t, int) { return sleep(5); }""")
        self.run_command("c++", "-shared", "-fPIC", "-o", "slow.so", "slow.cpp")
        job = self.train_command("slow", train_hang_timeout="2s", train_steps=1)
        start = time.monotonic()
        self.run_command(
            *mpirun(1),
            *job,
            ":",
            "-np",
            1,
            "env",
            "LD_PRELOAD=./slow.so",
            *job,
        )
        self.assertGreater(time.monotonic() - start, 5)
        with self.running("run", train_hang_timeout="2s", dp=2) as (job, ranks):
            for number, seconds in ((signal.SIGSTOP, 3), (signal.SIGCONT, 0.3), (signal.SIGUSR1, 0)):
                for rank in ranks:
                    os.kill(rank, number)
                time.sleep(seconds)
            self.assertEqual(job.wait(60), 75)

    def test_ranks_keep_no_notes_once_a_stall_is_over(self):
        def notes():
            return list(self.dir.glob("run/.waiting*"))

        with self.running("run", train_hang_timeout="8s", dp=2) as (job, ranks):
            os.kill(ranks[1], signal.SIGSTOP)
            while job.poll() is None and not notes():
                time.sleep(0.01)
            os.kill(ranks[1], signal.SIGCONT)
            for _ in range(3000):
                time.sleep(0.01 if notes() else 0)
            self.assertEqual((notes(), job.poll()), ([], None))

    def test_too_little_disk_is_refused_and_a_disk_that_fills_loses_nothing(self):
        if subprocess.run(
            ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", self.dir], capture_output=True
        ).returncode:
            self.skipTest("it needs a mount namespace, for a small disk")
        (self.dir / "disk").mkdir()

        def on_disk(size, script):
            return self.run_command(
                "unshare",
                "--map-root-user",
                "--mount",
                "bash",
                "-c",
                f"mount -t tmpfs -o size={size} none disk; {script}",
                "-",
                *self.train_command("disk/run", output_checkpoint_every=2, **FOREVER),
            )

        self.assert_one_message(on_disk("2m", '"$@"; [[ $? == 2 ]]'), "room for 4 more checkpoints", "output.keep")
        for background in ("true", "false"):
            done = on_disk(
                "8m",
                f""""$@" --output.background {background} --output.keep_every 2
                    [[ $? == 1 ]] && "{BIN}/weft-ckpt" verify disk/run && ls -A disk/run/checkpoints""",
            )
            self.assert_one_message(done, "the save failed", "disk's space")
            self.assertIn("step-00000008.h5: every checksum holds", done.stdout)
            self.assertNotIn("partial", done.stdout)

    def test_a_step_that_is_not_finite_changes_nothing_and_is_as_if_passed_over(self):
        shutil.copytree(CASES / "gpt2" / "model", self.dir / "model")
        weights = bytearray((self.dir / "model" / "model.safetensors").read_bytes())
        body = 8 + int.from_bytes(weights[:8], "little")
        table = json.loads(weights[8:body])["transformer.wpe.weight"]
        row_bytes = 4 * table["shape"][1]
        start = body + table["data_offsets"][0] + 4 * row_bytes
        weights[start : start + row_bytes] = b"\0\0\0\x7f" * (row_bytes // 4)  # a fifth token's sum overflows
        (self.dir / "model" / "model.safetensors").write_bytes(weights)
        rows = [[1, 2, 3, index] + [5, 6] * (index in (2, 3)) for index in range(6)]
        (self.dir / "rows.jsonl").write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
        job = {
            "model_path": "model",
            "data_train": "rows.jsonl",
            "train_batch": 1,
            "tp": 2,
            "output_checkpoint_every": 1,
        }
        self.train("met", train_steps=3, optimizer_schedule="constant", **job)
        self.assertIn("so it is skipped", self.train("met", optimizer_schedule="constant", **job).stdout)
        self.train("avoided", data_skip_steps="3-4", optimizer_schedule="constant", **job)
        self.assertEqual(
            [row.get("skipped") for row in self.metrics("met")], [None] * 2 + ["not finite"] * 2 + [None] * 2
        )
        self.assertEqual(self.curve("met")[4:], self.curve("avoided")[4:])
        self.program("weft-ckpt", "diff", "met", "avoided")
        self.assert_one_message(self.train("strict", train_nonfinite_limit=2, status=1, **job), "step 4", "2 in a row")
        self.assertEqual(self.checkpoints("strict")[-1].name, "step-00000002.h5")

    def test_a_short_soak_of_kills(self):
        said = self.run_command(
            sys.executable, ROOT / "tests" / "bench" / "soak.py", "--kills", 5, env=os.environ | {"WEFT_BIN": str(BIN)}
        ).stdout
        self.assertTrue(json.loads(said.splitlines()[-1])["same_bits"])
