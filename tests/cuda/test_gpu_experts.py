"""Experts on the emulated GPU: extra rounds, CUTLASS's place, and the self-test."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
import test_experts  # noqa: E402


class OnAGpu(test_experts.ExpertsTest):
    def emulated(self, out, words, status=0, **settings):
        command = self.train_command(out, train_device="cuda", **settings)
        return self.run_command(*command, status=status, env=os.environ | {"WEFT_EMULATION": words})

    def test_extra_rounds_give_what_a_cpu_does(self):
        job = {"case": "deepseek-v3", "model_path": self.rigged("deepseek-v3", "_bias", [9, 9]), "train_steps": 3}
        self.train("cpu", train_device="cpu", **job)
        for words, dispatch in [("late", "gather"), ("late", "all-to-all"), ("one-gpu", "all-to-all")]:
            self.emulated(words + dispatch, words, dp=4, parallel_ep=4, parallel_dispatch=dispatch, **job)
            self.assert_curves_close(words + dispatch, self.curve("cpu"))
            self.assertGreater(min(row["extra_rounds"] for row in self.metrics(words + dispatch)), 0)

    def test_bf16_goes_to_cutlass_if_its_widths_allow_and_is_tested_there(self):
        job = {"case": "mixtral", "train_precision": "bf16", "train_steps": 2}
        self.assertIn("multiples of 8", self.emulated("narrow", "late", **job).stdout)
        job["model_path"] = self.random_model("mixtral", intermediate_size=16, num_hidden_layers=1)
        done = self.emulated("wide", "late,trace", **job)
        self.assertIn("CUTLASS takes a grouped product", done.stdout + done.stderr)
        self.train("cpu", train_device="cpu", **job)
        self.assert_curves_close("wide", self.curve("cpu"), 0.02)
        self.assert_one_message(self.emulated("wrong", "wrong-cutlass", status=1, **job), "self-test", "experts")
