"""Ranks that share each row along its sequence."""

import json

from harness import BIN, CASES, DROPOUT, ROOT, ProgramTest, flags


class ContextTest(ProgramTest):
    def shared(self, cp, dp=1, **settings):
        return {"dp": dp * cp, "parallel_cp": cp, **settings}


class Context(ContextTest):
    def test_dropout_and_packed_rows_agree_with_one_rank(self):
        for case, layout in (
            ("gpt2", self.shared(3, tp=2, parallel_sequence="true")),
            ("llama", self.shared(4, parallel_zero=3, memory_recompute="full")),
        ):
            job = {"case": case, "model_path": self.random_model(case, case, **DROPOUT[case]), "data_pack": "true"}
            job |= {"data_seq_len": 29, "data_eval": CASES / case / "train.jsonl", "train_steps": 3}
            self.train(f"{case}-alone", **job)
            self.train(f"{case}-shared", **job, **layout)
            self.assert_curves_close(f"{case}-shared", self.curve(f"{case}-alone"))
            alone, shared = (self.metrics(f"{case}-{name}")[-1] for name in ("alone", "shared"))
            self.assertAlmostEqual(shared["eval_loss"], alone["eval_loss"], 4)
            self.assertEqual(shared["tokens"], alone["tokens"])

    def test_a_run_resumes_on_any_other_cp(self):
        job = {"case": "mixtral", "optimizer_schedule": "constant"}
        self.train("alone", train_steps=4, **job)
        layouts = [self.shared(2, pp=2), self.shared(3, dp=2, parallel_ep=2), self.shared(4, parallel_ep=2), {}]
        for step, layout in enumerate(layouts, 1):
            self.train("moved", train_steps=step, **job, **layout)
        self.assert_curves_close("moved", self.curve("alone"))

    def test_each_row_has_the_same_log_likelihood(self):
        scores = []
        for index, layout in enumerate(({}, self.shared(3))):
            command = self.train_command("run", "llama", data_eval=CASES / "llama" / "train.jsonl", **layout)
            self.run_command(*command, "--eval-only", "--predictions", f"{index}.jsonl")
            lines = (self.dir / f"{index}.jsonl").read_text().splitlines()
            scores.append([json.loads(line)["log_likelihoods"][0] for line in lines])
        self.assertGreater(len(scores[0]), 10)
        for alone, shared in zip(*scores, strict=True):
            self.assertAlmostEqual(alone, shared, delta=1e-4 * abs(alone))

    def test_the_planner_knows_its_memory(self):
        settings = {"parallel_cp": 2, "train_threads": 1, "train_steps": 1}
        self.train("run", case="mistral", dp=2, **settings)
        job = CASES / "mistral" / "job.toml"
        fit = json.loads(self.program("weft-plan", "fit", job, "--cluster", "cpu", "--json", *flags(**settings)).stdout)
        self.assertEqual((fit["ranks"], fit["peak_bytes"]), (2, self.metrics("run")[0]["allocated_bytes"]))

    def test_threads_that_share_a_head_give_the_same_bits_on_every_run(self):
        model = self.random_model("llama", num_key_value_heads=1, num_hidden_layers=1)
        (self.dir / "row.jsonl").write_text(json.dumps({"input_ids": [i * i % 50 for i in range(1000)]}))
        job = {"case": "llama", "model_path": model, "data_train": "row.jsonl", "data_seq_len": 1000, "train_batch": 1}
        for out, threads in (("one", 1), ("three", 3), ("again", 3)):
            self.train(out, train_threads=threads, train_steps=2, **job)
        self.assertEqual(self.curve("three"), self.curve("again"))
        self.assert_curves_close("three", self.curve("one"))

    def test_a_policy_numbers_its_axes_as_it_does_without_cp(self):
        def collectives(spec, status=0):
            (self.dir / "policy.toml").write_text(f'[parameters]\n"*.up_proj.weight" = "{spec}"\n')
            settings = flags(parallel_cp=2, parallel_tp=2, parallel_policy="policy.toml")
            return self.program("weft-plan", "shard", CASES / "llama" / "job.toml", *settings, status=status)

        self.assertEqual(collectives("R,S2").stdout, collectives("R,tp").stdout)
        self.assert_one_message(collectives("R,cp", status=2), "policy.toml:2", "cp already splits the sequence")

    def test_what_it_cannot_do_is_refused_by_name(self):
        for settings, parts in (
            ({"ranks": 4, "parallel_cp": 3}, ["parallel.cp", "does not divide 4 ranks; use 1, 2 or 4"]),
            ({"parallel_cp": 2, "parallel_policy": "auto"}, ["parallel.policy", "with parallel.cp"]),
            ({"parallel_cp": 2, "parallel_zero_group": 4}, ["does not divide dp 1 x cp 2"]),
        ):
            command = [BIN / "weft-plan", "fit", CASES / "llama" / "job.toml", "--cluster", "cpu", *flags(**settings)]
            self.assert_one_message(self.run_command(*command, status=2), *parts)
        command = self.train_command("run", model_path=ROOT / "jobs" / "custom-layer" / "model.toml", **self.shared(2))
        done = self.run_command(*(word.replace("/weft-train", "/weft-custom-layer") for word in command), status=2)
        self.assert_one_message(done, "parallel.cp", "meet only in attention")
