"""Muon through the programs: resuming, its checkpoints, and every family. tests/reference has its arithmetic."""

import json

from harness import CASES, ProgramTest

# isort: split
from check_case import compare_run


class Muon(ProgramTest):
    def test_it_resumes_across_layouts(self):
        layouts = [{}, {"dp": 3}, {"tp": 2}, {"pp": 2}, {"dp": 2, "tp": 2, "parallel_zero": 3}, {}]
        for step, layout in enumerate(layouts, 1):
            said = self.train("run", case="muon", train_steps=step, **layout).stdout
            self.assertEqual(f"resumed after step {step - 1}" in said, step > 1)
        compare_run(CASES / "muon", self.dir / "run", in_bf16=False)

    def test_every_family_learns_the_same_in_any_layout(self):
        for case in ("gpt2", "qwen3", "bert-classify"):
            self.train(f"{case}-1", case=case, optimizer_name="muon")
            self.train(f"{case}-8", case=case, optimizer_name="muon", dp=2, tp=2, pp=2, parallel_zero=3)
            self.assert_curves_close(f"{case}-8", self.curve(f"{case}-1"))

    def test_its_state_is_shown_and_is_no_other_optimizers(self):
        self.train("muon", case="llama", optimizer_name="muon", train_steps=2)
        self.train("adamw", case="llama", train_steps=2)
        shown = {
            out: json.loads(self.program("weft-ckpt", "inspect", out, "--json").stdout) for out in ("muon", "adamw")
        }
        self.assertEqual([own["version"] for own in shown.values()], [2, 1])
        state = {tensor["name"]: tensor["state"] for tensor in shown["muon"]["tensors"]}
        self.assertEqual(list(state["model.embed_tokens.weight"]), ["exp_avg", "exp_avg_sq"])
        self.assertEqual(list(state["model.layers.0.mlp.up_proj.weight"]), ["momentum_buffer"])
        self.assertGreater(state["model.layers.0.mlp.up_proj.weight"]["momentum_buffer"]["rms"], 0)
        self.program("weft-ckpt", "verify", "muon")
        differences = self.program("weft-ckpt", "diff", "muon", "adamw", status=1).stdout
        self.assertIn("/optimizer/momentum_buffer/model.layers.0.mlp.up_proj.weight: [", differences)

        for out, origin in [("adamw", {}), ("branch", {"train_init_from": "adamw"})]:
            said = self.train(out, case="llama", optimizer_name="muon", status=2, **origin)
            self.assert_one_message(said, "cannot go on from the state of adamw", "train.init = weights")
        self.train("branch", case="llama", optimizer_name="muon", train_init_from="adamw", train_init="weights")

    def test_a_resume_that_names_no_optimizer_keeps_its_own(self):
        self.train("halves", case="llama", optimizer_name="muon", train_steps=3)
        self.train("halves", case="llama")
        self.train("whole", case="llama", optimizer_name="muon")
        self.assertEqual(self.curve("halves"), self.curve("whole"))

    def test_the_plan_has_the_very_memory_of_the_run(self):
        for index, more in enumerate(
            [[], ["--parallel.zero", 3, "--memory.offload", "all", "--memory.offload_dir", "."]]
        ):
            job = [CASES / "muon" / "job.toml", "--parallel.tp", 2, "--train.threads", 1, *more]
            self.run_command(*self.train_command(f"run{index}", case="muon", dp=2, tp=2), *job[3:])
            plan = json.loads(self.program("weft-plan", "fit", *job, "--ranks", 4, "--json").stdout)
            self.assertEqual(plan["peak_bytes"], self.metrics(f"run{index}")[-1]["allocated_bytes"])
