import html.parser
import json
import os
import shutil

from harness import BIN, CASES, ROOT, ProgramTest, flags, mpirun

CPUS = ROOT / "jobs" / "clusters" / "cpu.toml"
H100 = ROOT / "jobs" / "clusters" / "h100.toml"
JOB = CASES / "llama" / "job.toml"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag} | {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


class Forecasts(ProgramTest):
    def plan(self, *words, **options):
        return json.loads(self.program("weft-plan", *words, "--json", **options).stdout)

    def test_peak_bytes_is_what_the_run_allocates(self):
        for index, (dp, tp, pp, settings) in enumerate(
            (
                (1, 1, 1, {"data_eval": CASES / "llama" / "train.jsonl"}),
                (2, 2, 1, {"parallel_sequence": "true", "train_precision": "bf16"}),
                (1, 1, 3, {"parallel_schedule": "zb-v", "memory_recompute": "selective"}),
                (3, 1, 1, {"parallel_zero": 3, "memory_offload": "all", "memory_offload_dir": "disk"}),
                (2, 1, 2, {"parallel_zero": 2, "memory_offload": "optimizer", "parallel_schedule": "interleaved"}),
                (1, 2, 1, {"parallel_policy": "auto"}),
            )
        ):
            settings |= {"train_threads": 1, "train_steps": 1}
            self.run_command(*self.train_command(f"run{index}", "llama", dp, tp, pp, **settings), "--cluster", CPUS)
            fit = self.plan(
                "fit",
                JOB,
                "--ranks",
                dp * tp * pp,
                "--cluster",
                CPUS,
                *flags(parallel_tp=tp, parallel_pp=pp, **settings),
            )
            self.assertEqual(fit["peak_bytes"], self.metrics(f"run{index}")[0]["allocated_bytes"], settings)
            self.assertAlmostEqual(
                fit["checkpoint_bytes"] / self.checkpoints(f"run{index}")[0].stat().st_size, 1, delta=0.15
            )

    def test_the_shipped_jobs_plan_without_weights_data_mpi_or_cuda(self):
        libraries = self.run_command("ldd", BIN / "weft-plan").stdout
        self.assertNotRegex(libraries, "libmpi|libcud|libnccl|hdf5")
        for name, parameters in (
            ("llama3-8b", 8_030_261_248),
            ("llama3-70b", 70_553_706_496),
            ("llama3-405b", 405_853_388_800),
            ("gpt3-175b", 174_604_259_328),
        ):
            fit = self.plan(
                "fit", ROOT / "jobs" / f"{name}.toml", "--ranks", 512, "--cluster", H100, "--parallel.tp", 8
            )
            self.assertEqual(
                (fit["parameters"], fit["fits"], fit["measured"]), (parameters, name == "llama3-8b", False)
            )
        self.assertIn("weft has not run on this hardware", fit["basis"])

    def test_a_shipped_profile_goes_by_its_name(self):
        by_name, by_file = (self.plan("fit", JOB, "--cluster", cluster) for cluster in ("h100", H100))
        self.assertEqual(by_name, by_file)
        low, high = by_name["step_seconds_range"]
        self.assertTrue(low < by_name["step_seconds"] < high)
        done = self.program("weft-plan", "fit", JOB, "--cluster", "h1000", status=2)
        self.assert_one_message(done, "h1000", "a100-80gb", "weft-probe")

    def test_a_length_that_needs_the_data_is_asked_for(self):
        job = ["--model.path", CASES / "llama" / "model", "--cluster", "h100", "--data.seq_len", 32, "--train.batch", 4]
        by_tokens = self.plan("fit", *job, "--train.tokens", 128_000)
        self.assertAlmostEqual(by_tokens["days"] * 86400, 1000 * by_tokens["step_seconds"])
        for data in ([], ["--data.train", "elsewhere.jsonl"]):
            self.assertIsNone(self.plan("fit", *job, *data, "--train.epochs", 2)["days"])
        done = self.program("weft-plan", "slurm", *job, "--train.epochs", 2, status=2)
        self.assert_one_message(done, "train.epochs", "--max-time")
        self.assertIn(
            "--time=0-05:00:00",
            self.program("weft-plan", "slurm", *job, "--train.epochs", 2, "--max-time", "5h").stdout,
        )

    def test_a_million_tokens_fit_and_the_plan_says_what_it_recomputes(self):
        job = [ROOT / "jobs" / "llama3-8b-long.toml", "--ranks", 64, "--cluster", "h100"]
        fit = self.plan("fit", *job)
        self.assertTrue(fit["fits"])
        self.assertIn("norm", next(own for own in fit["recomputed"] if own["layers"] == "block.*.mlp")["ops"])
        self.assertRegex(self.program("weft-plan", "fit", *job).stdout, r"recomputes +norm.* in \d+ of block\.\*\.")

    def test_the_best_job_runs_as_it_is_from_anywhere(self):
        self.train("alone", case="llama")
        (self.dir / "plans").mkdir()
        for name, pins in (("free", []), ("solved", flags(parallel_tp=2, parallel_policy="auto"))):
            found = self.plan(
                "search",
                JOB,
                "--ranks",
                4,
                "--cluster",
                CPUS,
                "--output",
                f"plans/{name}.toml",
                *flags(output_dir=name, train_threads=1),
                *pins,
            )
            self.run_command(*mpirun(4), "--wdir", "/", BIN / "weft-train", self.dir / "plans" / f"{name}.toml")
            self.assert_curves_close(name, self.curve("alone"))
            self.assertEqual(found["plans"][0]["peak_bytes"], self.metrics(name)[0]["allocated_bytes"])

    def test_a_search_that_finds_nothing_says_how_many_ranks_would_do(self):
        done = self.program(
            "weft-plan",
            "search",
            ROOT / "jobs" / "llama3-8b.toml",
            "--ranks",
            1,
            "--cluster",
            H100,
            "--memory.offload",
            "none",
            "--output",
            "best.toml",
            "--json",
            status=2,
        )
        self.assert_one_message(
            done, "no layout of 1 rank fits", f"{json.loads(done.stdout)['ranks_needed']} ranks would"
        )
        self.assertFalse((self.dir / "best.toml").exists())
        shutil.copy(JOB, self.dir)
        for output, part in (("job.toml", "would overwrite"), ("absent/best.toml", "--output")):
            self.assert_one_message(
                self.program("weft-plan", "search", "job.toml", "--ranks", 1, "--output", output, status=2), part
            )

    def test_auto_chooses_once_and_a_resume_repeats_it(self):
        def train(out, steps):
            return self.run_command(
                *mpirun(2),
                BIN / "weft-train",
                JOB,
                "--auto",
                *flags(output_dir=out, train_steps=steps, optimizer_schedule="constant", parallel_policy="auto"),
            ).stdout

        self.assertIn("--auto chose", train("split", 3))
        self.assertIn("chose before", train("split", 6))
        shutil.copy(self.dir / "split" / "job.toml", self.dir / "again.toml")
        self.run_command(*mpirun(2), BIN / "weft-train", "again.toml", "--output.dir", "whole")
        self.assertEqual(self.curve("split"), self.curve("whole"))

    def test_a_layer_file_trains_under_a_solved_policy_that_is_an_ordinary_file(self):
        (self.dir / "text.txt").write_text("A model with no policy of its own. " * 40)
        for name in ("skip-connections", "shared-layers"):
            job = flags(
                model_path=ROOT / "jobs" / "models" / "layers" / f"{name}.toml",
                data_train="text.txt",
                data_seq_len=16,
                train_steps=3,
            )
            self.program("weft-train", *job, "--output.dir", name)
            self.plan(
                "shard",
                *job,
                "--cluster",
                CPUS,
                "--output",
                "policy.toml",
                *flags(parallel_tp=2, parallel_policy="auto"),
            )
            self.assertIn("[ops]", (self.dir / "policy.toml").read_text())
            self.run_command(
                *mpirun(2),
                BIN / "weft-train",
                *job,
                *flags(parallel_tp=2, parallel_policy="policy.toml", output_dir=f"{name}-tp"),
            )
            self.assert_curves_close(f"{name}-tp", self.curve(name))

    def test_this_machine_is_measured_once_and_a_probe_replaces_that(self):
        environment = os.environ | {"XDG_CACHE_HOME": str(self.dir / "cache")}

        def fit():
            return self.program("weft-plan", "fit", JOB, "--ranks", 2, "--json", env=environment)

        first, second = fit(), fit()
        self.assertEqual(("measuring" in first.stderr, second.stderr, second.stdout), (True, "", first.stdout))
        self.assertTrue(json.loads(first.stdout)["measured"])
        [kept] = (self.dir / "cache" / "weft").iterdir()
        kept.write_text("cut short = [")
        self.assertIn("measuring", fit().stderr)
        probed = json.loads(
            self.run_command(*mpirun(2), BIN / "weft-probe", "--quick", "--json", env=environment).stdout
        )
        self.assertEqual(kept.read_text(), probed["profile"])
        self.assertIn("within a node", probed["profile"])
        self.assertEqual(fit().stderr, "")

    def test_the_report_is_self_contained_and_names_stay_text(self):
        name = "<img src=x onerror=alert(1)> & 'q'"
        (self.dir / "c.toml").write_text(H100.read_text().replace("H100 SXM 80GB", name))
        (self.dir / f"{name}.toml").write_text(f'[model]\npath = "{CASES / "llama" / "model"}"')
        self.plan(
            "search", f"{name}.toml", "--ranks", 8, "--cluster", "c.toml", "--parallel.pp", 2, "--report", "r.html"
        )
        page = Page((self.dir / "r.html").read_text())
        self.assertFalse(page.tags & {"img", "script", "src", "href", "onerror"})
        self.assertEqual(page.text.count(name), 3)
        for heading in (
            "Mesh",
            "Stages",
            "Timeline",
            "Memory over a step",
            "runners-up",
            "has not run on this hardware",
        ):
            self.assertIn(heading, page.text)
