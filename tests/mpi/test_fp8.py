"""Products in fp8: what they learn in each layout, what they save, and what is refused."""

import json

from harness import CASES, ProgramTest, flags

FP8 = {"train_precision": "fp8"}


class Fp8Test(ProgramTest):
    def assert_learns_like(self, out, other):
        """Within the limits that bf16 is held to."""
        for have, want in zip(self.curve(out), self.curve(other), strict=True):
            self.assertAlmostEqual(have[1], want[1], delta=0.02 * want[1], msg=out)
            self.assertAlmostEqual(have[2], want[2], delta=0.05 * want[2], msg=out)


class Fp8(Fp8Test):
    def fit(self, case, *words, status=0, **settings):
        done = self.program(
            "weft-plan", "fit", CASES / case / "job.toml", *flags(**settings), *words, "--json", status=status
        )
        return done if status else json.loads(done.stdout)

    def test_every_layout_learns_the_same_and_it_is_not_bf16(self):
        layouts = [
            {"train_micro_batch": 2, "memory_recompute": "full"},
            {"dp": 2, "parallel_zero": 3, "train_micro_batch": 1},
            {
                "dp": 2,
                "tp": 2,
                "pp": 2,
                "parallel_sequence": "true",
                "parallel_schedule": "zb-h1",
                "train_micro_batch": 1,
            },
            {"dp": 2, "parallel_cp": 2, "parallel_zero": 3, "memory_offload": "all"},
        ]
        # In the llama case's own model, of width 32, tp and cp move a gradient's norm by up to 9%.
        wide = self.random_model("llama", hidden_size=256, intermediate_size=512, num_hidden_layers=2)
        for case, more in [("gpt2", {}), ("llama", {"model_path": wide})]:
            self.train(case, case=case, **FP8, **more)
            self.train(f"{case} bf16", case=case, train_precision="bf16", **more)
            self.assertNotEqual(self.curve(case)[0], self.curve(f"{case} bf16")[0])
            for index, layout in enumerate(layouts):
                self.train(f"{case} {index}", case=case, **FP8, **more, **layout)
                self.assert_learns_like(f"{case} {index}", case)

    def test_other_objectives_and_families_stay_near_bf16(self):
        for case in ("lora-gpt2", "muon", "bert-classify", "t5", "vit"):
            self.train(case, case=case, train_micro_batch=2, **FP8)
            self.train(f"{case} bf16", case=case, train_precision="bf16")
            for have, want in zip(self.curve(case), self.curve(f"{case} bf16"), strict=True):
                self.assertAlmostEqual(have[1], want[1], delta=0.05 * want[1], msg=case)

    def test_a_resumed_run_has_the_bits_of_an_unbroken_one(self):
        job = {"case": "llama", "dp": 2, "train_micro_batch": 1, "output_checkpoint_every": 3, **FP8}
        self.train("whole", **job)
        self.train("broken", **job)
        self.run_command("rm", "-r", self.checkpoints("broken")[-1])
        self.assertIn("step 3", self.train("broken", **job).stdout)
        self.assertEqual(self.curve("broken"), self.curve("whole"))

    def test_the_plan_has_the_runs_memory(self):
        job = {"train_micro_batch": 1, "train_threads": 1, **FP8}
        self.train("run", case="llama", **job)
        self.assertEqual(
            self.fit("llama", "--ranks", 1, **job)["peak_bytes"], self.metrics("run")[0]["allocated_bytes"]
        )

    def test_what_has_no_fp8_is_refused_by_name(self):
        self.assert_one_message(
            self.train("a", case="mixtral", status=2, **FP8), "train.precision", "experts", "use bf16"
        )
        self.assert_one_message(self.train("b", case="resnet", status=2, **FP8), "train.precision", "convolution")
        self.assert_one_message(self.fit("llama", "--cluster", "a100-80gb", status=2, **FP8), "9.0", "has 8.0")
