import json

from slurm_case import CASES, ROOT, SlurmTest, flags

AWKWARD = 'it\'s "$(touch pwned)" `x` #; \\'


class OneNode(SlurmTest):
    def test_a_signal_and_a_node_fault_each_requeue_it_and_it_learns_the_same(self):
        (self.dir / "set up.sh").write_text("echo modules are loaded")
        job = self.submit(
            self.script(
                AWKWARD,
                "--job-name",
                AWKWARD,
                "--setup",
                "set up.sh",
                "--partition",
                "main",
                "--max-time",
                "2h",
                "--sbatch",
                "comment=two words",
            )
        )
        shown = self.slurm.run("scontrol", "show", "job", job)
        self.assertIn(f"JobName={AWKWARD}\n", shown)
        self.assertIn("Comment=two words", shown)
        self.await_steps(AWKWARD, 20)
        self.slurm.run("scancel", "--batch", "--signal=USR1", job)
        self.slurm.wait_until(lambda: "PENDING" in self.slurm.queue())
        stopped = json.loads((self.dir / AWKWARD / "status.json").read_text())
        self.assertEqual((stopped["reason"], stopped["step"]), ("signal", len(self.metrics(AWKWARD))))
        self.await_steps(AWKWARD, stopped["step"] + 20)
        self.slurm.run("scontrol", "update", f"NodeName={self.slurm.node}", "State=DOWN", "Reason=fault")
        self.slurm.run(
            "scontrol", "update", f"NodeName={self.slurm.node}", "State=RESUME", check=False
        )  # it may be back
        self.await_the_end()
        self.assertEqual(self.curve(AWKWARD), self.undisturbed(), self.logs())
        self.assertEqual(self.logs().count("modules are loaded"), 3, self.logs())
        self.assertIn("it will save and stop within", self.logs())

        before = {path: path.stat().st_mtime_ns for path in (self.dir / AWKWARD).rglob("*")}
        self.submit("job.sbatch")
        self.await_the_end()
        self.assertEqual({path: path.stat().st_mtime_ns for path in (self.dir / AWKWARD).rglob("*")}, before)
        self.assertFalse(list(self.dir.rglob("pwned")))

    def test_a_chain_under_mpirun_goes_on_by_itself_but_not_past_a_stop_file(self):
        job = self.submit(self.script("run", "--chain", "--launcher", "mpirun"))
        self.await_steps("run", 20)
        self.slurm.run("scancel", "--batch", "--signal=USR1", job)
        self.slurm.wait_until(lambda: "goes on after status 75" in self.logs() or not self.slurm.queue())
        self.await_steps("run", len(self.metrics("run")) + 20)
        (self.dir / "run" / "STOP").touch()
        self.await_the_end()
        self.assertIn("stopped by the stop file", self.logs())
        self.assertLess(len(self.metrics("run")), 600)
        self.submit("job.sbatch")
        self.await_the_end()
        self.assertEqual(self.curve("run"), self.undisturbed(), self.logs())

    def test_it_gives_up_after_failures_without_progress_and_at_once_on_bad_input(self):
        self.submit(self.script("run", "--chain", "--optimizer.lr", "1e30", "--optimizer.clip", 0))
        self.await_the_end()
        self.assertEqual(
            (self.logs().count("so the run stops"), self.logs().count("giving up after 3")), (3, 1), self.logs()
        )
        self.submit(self.script("other", "--data.train", "absent.jsonl"))
        self.await_the_end()
        self.assertEqual(self.logs().count("the job was refused"), 1, self.logs())

    def test_only_launches_that_make_no_step_count_towards_giving_up(self):
        (self.dir / "launch.sh").write_text("""echo launched; (($(cat slurm-*.out | grep -c launched) > 4)) ||
            echo "{\\"step\\":1,\\"step_seconds\\":$SLURM_JOB_ID}" >run/metrics.jsonl; exit 1""")
        (self.dir / "job.sbatch").write_text(
            "#!/bin/bash\nsource weft-slurm.sh\nweft_supervise run chain bash launch.sh"
        )
        self.submit("job.sbatch")
        self.await_the_end()
        self.assertEqual(self.logs().count("launched"), 7, self.logs())
        self.assertIn("giving up after 3 launches without a step", self.logs())

    def test_a_launcher_that_exits_with_0_over_dead_ranks_has_not_finished_the_run(self):
        job = flags(output_dir="run", train_steps=300, train_threads=1)
        (self.dir / "launch.sh").write_text("""[[ -e killed ]] && exec "$@"
            "$@" & until [[ -s run/metrics.jsonl ]]; do sleep 0.01; done; kill -KILL $!; touch killed""")
        (self.dir / "job.sbatch").write_text(
            '#!/bin/bash\nsource weft-slurm.sh\nweft_supervise run chain bash launch.sh "$@"'
        )
        self.submit("job.sbatch", "weft-train", CASES / "llama" / "job.toml", *job)
        self.await_the_end()
        self.assertEqual(len(self.metrics("run")), 300, self.logs())

    def test_a_cancelled_job_stays_cancelled(self):
        for way in ([], ["--chain"]):
            out = f"run{len(way)}"
            job = self.submit(self.script(out, *way, "--train.steps", 10**6))
            self.await_steps(out, 20)
            self.slurm.run("scancel", job)
            self.await_the_end()
            newest = [path.name for path in self.checkpoints(out)[-1:]]
            self.assertEqual(newest, [f"step-{len(self.metrics(out)):08}.h5"], self.logs())

    def test_the_shipped_scripts_train_and_probe(self):
        small = ("--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", "--mem=1G")
        self.submit(*small, ROOT / "jobs" / "slurm" / "cpu.sbatch", CASES / "llama" / "job.toml", "run")
        self.submit(*small, ROOT / "jobs" / "slurm" / "probe.sbatch", "cluster.toml", "--quick")
        self.await_the_end()
        self.assertEqual(len(self.metrics("run")), 6, self.logs())
        self.program("weft-plan", "fit", CASES / "llama" / "job.toml", "--ranks", 2, "--cluster", "cluster.toml")
