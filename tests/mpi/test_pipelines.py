import json
import shutil
import xml.etree.ElementTree as ElementTree

from harness import CASES, ROOT, ProgramTest

from check_case import check, read_safetensors  # isort: skip

LAYERS = ROOT / "jobs" / "models" / "layers"
LLAMA_CASE = {"vocabulary = 256": "vocabulary = 103", "hidden = 128": "hidden = 32", "blocks = 4": "blocks = 5",
              '"3 * hidden"': "72",
              "rope_theta = 10000": 'rope_type = "llama3", rope_theta = 500, factor = 8, low_freq_factor = 1, '
                                    "high_freq_factor = 4, original_max_position_embeddings = 32"}


class Pipelines(ProgramTest):
    def text_job(self, model):
        (self.dir / "book.txt").write_text("It was a dark and stormy night. " * 40)
        return {"model_path": model, "data_train": "book.txt", "data_eval": "book.txt", "eval_rows": 9}

    def test_a_layer_file_that_spells_out_the_llama_case_matches_it(self):
        text = (LAYERS / "llama.toml").read_text()
        for old, new in LLAMA_CASE.items():
            text = text.replace(old, new)
        (self.dir / "llama.toml").write_text(text)
        shutil.copy(CASES / "llama" / "model" / "model.safetensors", self.dir)
        for ranks, flags in ((1, []), (4, ["--parallel.tp", "2", "--parallel.pp", "2", "--parallel.schedule", "zb-v"])):
            self.assertLess(check(CASES / "llama", ranks, ["--model.path", str(self.dir / "llama.toml"), *flags]), 1e-4)

    def test_a_layer_file_resumes_exports_and_samples_and_keeps_what_is_frozen(self):
        job = self.text_job(LAYERS / "shared-layers.toml")
        self.train("whole", **job)
        self.train("run", train_steps=2, pp=3, parallel_partition="customized", parallel_schedule="zb-h1", **job)
        early = read_safetensors(self.exported("run"))
        self.train("run", tp=2, pp=2, parallel_schedule="interleaved", parallel_partition="graph", **job)
        self.assert_curves_close("run", self.curve("whole"))
        self.assertAlmostEqual(self.metrics("run")[-1]["eval_loss"], self.metrics("whole")[-1]["eval_loss"], 4)
        late = read_safetensors(self.exported("run"))
        self.assertEqual([name for name in late if late[name] == early[name]], ["words.weight"])
        self.assertEqual((self.dir / "run-export" / "model.toml").read_text(), job["model_path"].read_text())
        self.program("weft-ckpt", "verify", "run")
        greedy = ("--prompt", "It", "--tokens", "9", "--temperature", "0")
        self.assertEqual(*(self.program("weft-sample", path, *greedy).stdout for path in ("run", "run-export")))
        self.assertIn("from the weights in", self.train("again", **job | {"model_path": "run-export"}).stdout)

    def test_a_program_with_its_own_layer_type_trains_in_any_layout(self):
        job = self.text_job(ROOT / "jobs" / "custom-layer" / "model.toml")
        self.assert_one_message(self.train("plain", status=2, **job), "model.toml:", 'no type "shifted_experts"')
        for out, layout in (("alone", {}), ("spread", {"tp": 2, "pp": 2, "parallel_sequence": "true"})):
            command = self.train_command(out, parallel_schedule="zb-h1", **job, **layout)
            self.run_command(*(word.replace("/weft-train", "/weft-custom-layer") for word in command))
        self.assert_curves_close("spread", self.curve("alone"))
        self.assertLess(self.metrics("alone")[-1]["loss"], self.metrics("alone")[0]["loss"])
        self.assertTrue(self.program("weft-custom-layer", "sample", "alone", "--prompt", "It").stdout.startswith("It"))

    def test_a_schedule_from_a_spreadsheet(self):
        (self.dir / "own.csv").write_bytes("\ufeff0F0,0F1,2F0,2I0,2F1,2B1,2W0,0B0,0B1\r\n1F0,1F1,,1B0,1B1\r\n".encode())
        self.train("plain")
        self.assertIn("2 microbatches of 4 rows", self.train("own", pp=2, parallel_schedule="own.csv").stdout)
        self.assert_curves_close("own", self.curve("plain"))
        self.run_command(*self.train_command("own", pp=2)[:-7], self.dir / "own" / "job.toml")
        done = self.train("other", status=2, pp=2, parallel_schedule="own.csv", train_micro_batch=1)
        self.assert_one_message(done, "is for 2 microbatches", "train.micro_batch")

    def test_a_trace_has_every_ranks_passes_and_their_ops(self):
        self.run_command(*self.train_command("run", tp=2, pp=2, parallel_schedule="zb-h1"), "--trace", "out/trace.json")
        events = [e for e in json.loads((self.dir / "out" / "trace.json").read_text())["traceEvents"] if e["ph"] == "X"]
        self.assertEqual({(e["pid"], e["name"]) for e in events if e["cat"] == "step"},
                         {(rank, f"step {step}") for rank in range(4) for step in (2, 3, 4)})
        first = {e["name"]: e for e in reversed(events) if e["pid"] in (0, 2)}
        self.assertLess(first["0F0"]["ts"], first["1W6"]["ts"])
        inside = [e["name"] for e in events if e["pid"] == 2 and e["cat"] == "op"
                  and first["1W0"]["ts"] <= e["ts"] < first["1W0"]["ts"] + first["1W0"]["dur"]]
        self.assertIn("product", inside)

    def test_weft_plan_partitions_weights_and_jobs(self):
        def parts(*words):
            return json.loads(self.program("weft-plan", "partition", *words, "--json").stdout)["parts"]
        self.assertEqual(parts("--weights", "3,1,4", "--pp", "2", "--policy", "balanced"), [[[0, 2]], [[2, 3]]])
        self.assertEqual(parts("--weights", "9,1,1,1,1", "--pp", "2", "--virtual-stages", "2", "--policy", "uniform"),
                         [[[0, 1], [2, 3]], [[1, 2], [3, 5]]])
        self.assertEqual(parts(CASES / "gpt2" / "job.toml", "--pp", "2", "--policy", "uniform"), [[[0, 5]], [[5, 10]]])
        done = self.program("weft-plan", "partition", "--weights", "1,2", "--pp", "3", status=2)
        self.assert_one_message(done, "some would be empty")

    def test_weft_plan_draws_a_schedule(self):
        words = ("schedule", "--name", "zb-v", "--pp", "4", "--microbatches", "16")
        plan = json.loads(self.program("weft-plan", *words, "--json").stdout)
        self.assertEqual((plan["bubble"], plan["peak_activations"]), (0, [4] * 4))
        self.assertIn("rank 3    ...FfFf", self.program("weft-plan", *words).stdout)
        name = "<b>&.csv"
        (self.dir / name).write_text("F0,B0\nF0,I0,W0\n")
        self.program("weft-plan", "schedule", "--name", name, "--svg", "own.svg")
        texts = [node.text for node in ElementTree.parse(self.dir / "own.svg").iter() if node.text]
        self.assertTrue(any(text.startswith(name) for text in texts) and "1W0" in texts)
