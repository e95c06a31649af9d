import shutil
import subprocess
import time

from harness import DROPOUT, ProgramTest


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-5000] ^= 1
    path.write_bytes(data)


class Resume(ProgramTest):
    def test_a_repeat_and_a_resume_give_the_same_bits(self):
        model = self.random_model("gpt2", **DROPOUT["gpt2"])
        variants = [{}, {"dp": 3}, {"dp": 2, "tp": 2, "pp": 2}, {"train_precision": "bf16", "tp": 2}]
        for index, variant in enumerate(variants):
            job = {"model_path": model, "data_shuffle": "true", "train_batch": 11, "optimizer_warmup": 4, **variant}
            whole, again, halves = (f"{name}{index}" for name in ("whole", "again", "halves"))
            self.train(whole, **job)
            self.train(again, **job)
            self.train(halves, train_steps=3, **job)
            self.assertIn("resumed after step 3", self.train(halves, **job).stdout)
            for other in (again, halves):
                self.assertEqual(self.curve(other), self.curve(whole))
                self.assertEqual(self.exported(other).read_bytes(), self.exported(whole).read_bytes())

    def test_any_layout_resumes_any_other(self):
        for case in ("gpt2", "llama"):
            job = {"case": case, "data_shuffle": "true", "train_batch": 17}
            self.train(f"{case}-alone", **job)
            for steps, layout in [(1, {"dp": 2, "tp": 2}), (3, {"pp": 3}), (4, {}), (6, {"tp": 4, "pp": 2})]:
                self.train(case, train_steps=steps, **job, **layout)
            self.assert_curves_close(case, self.curve(f"{case}-alone"))

    def test_a_damaged_checkpoint_is_skipped_and_each_step_is_logged_once(self):
        self.train("run", output_checkpoint_every=1, pp=2)
        expected = self.curve("run")
        oldest, middle, newest = self.checkpoints("run")
        self.assertEqual(oldest.name, "step-00000004.h5")
        flip_a_byte(newest)
        middle.write_bytes(middle.read_bytes()[:100000])
        self.assertEqual(self.program("weft-ckpt", "verify", "run", status=1).stdout.count("is damaged"), 2)
        said = self.train("run", output_checkpoint_every=1, pp=2).stdout
        self.assertEqual(said.count("note: skipping"), 2)
        self.assertIn("resumed after step 4", said)
        self.assertEqual(self.curve("run"), expected)
        self.program("weft-ckpt", "verify", "run")

    def test_with_no_whole_checkpoint_it_stops_and_loses_nothing(self):
        self.train("run")
        flip_a_byte(self.checkpoints("run")[0])
        self.assert_one_message(self.train("run", train_steps=9, tp=2, status=2), "fails its checksum", "no whole")
        for command in (["weft-sample", "run"], ["weft-ckpt", "export", "cut.h5", "out"]):
            (self.dir / "run/checkpoints/step-00000007.h5").write_bytes(self.checkpoints("run")[0].read_bytes()[:9999])
            shutil.copy(self.checkpoints("run")[-1], self.dir / "cut.h5")
            self.assert_one_message(self.program(*command, status=2), "is damaged", "an earlier checkpoint")
        self.assertEqual(len(self.metrics("run")), 6)

    def test_another_models_folder_is_refused(self):
        self.train("run")
        self.assert_one_message(self.train("run", case="llama", dp=2, status=2), "is of another model")

    def test_a_finished_run_stays_and_a_longer_one_says_what_changed(self):
        self.train("run", optimizer_schedule="cosine")
        self.assertIn("already at step 6", self.train("run", optimizer_schedule="cosine").stdout)
        said = self.train("run", optimizer_schedule="cosine", train_steps=8, train_batch=3).stdout
        self.assertIn("moves the learning rate's decay", said)
        self.assertIn("train.batch was 7, and is now 3", said)

    def test_the_runs_own_job_file_repeats_it(self):
        self.train("run", optimizer_schedule="linear")
        self.program("weft-train", "run/job.toml", "--output.dir", "again")
        self.assertEqual(self.curve("again"), self.curve("run"))

    def test_a_live_run_keeps_its_folder_and_a_killed_one_resumes(self):
        command = self.train_command("run", train_steps=10**6, output_checkpoint_every=2)
        with subprocess.Popen(command, cwd=self.dir, stdout=subprocess.DEVNULL) as live:
            try:
                while live.poll() is None and not list(self.dir.glob("run/checkpoints/step-*.h5")):
                    time.sleep(0.02)
                self.assert_one_message(self.train("run", status=2), "another job is running")
            finally:
                live.kill()
        steps = len((self.dir / "run/metrics.jsonl").read_text().splitlines()) + 2
        self.train("run", train_steps=steps)
        self.train("undisturbed", train_steps=steps)
        self.assertEqual(self.curve("run"), self.curve("undisturbed"))

    def test_lone_runs_side_by_side_do_not_disturb_each_other(self):
        command = self.train_command("long", train_steps=600, train_threads=1)
        with subprocess.Popen(command, cwd=self.dir, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as long:
            self.train("short", train_threads=1)
            self.assertEqual(long.communicate(timeout=120)[1], b"")
        self.assertEqual(long.returncode, 0)
