"""Products in fp8 on the emulated GPU, and their self-test."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
import test_fp8  # noqa: E402

JOB = {"train_steps": 2, "train_batch": 4, "train_micro_batch": 1, "data_seq_len": 16, **test_fp8.FP8}


class OnAGpu(test_fp8.Fp8Test):
    def emulated(self, out, words, status=0, **settings):
        command = self.train_command(out, train_device="cuda", **JOB | settings)
        return self.run_command(*command, status=status, env=os.environ | {"WEFT_EMULATION": words})

    def test_it_learns_what_a_cpu_does(self):
        for case, words, layout in [
            ("gpt2", "blackwell", {"tp": 2, "parallel_sequence": "true", "parallel_overlap_pieces": 2}),
            ("llama", "early", {"dp": 2, "parallel_zero": 3}),
        ]:
            model = self.random_model(
                case, case, **({"n_layer": 1} if case == "gpt2" else {"num_hidden_layers": 1, "intermediate_size": 48})
            )
            self.train(f"{case} cpu", case=case, model_path=model, train_device="cpu", **JOB)
            self.emulated(f"{case} gpu", words, case=case, model_path=model, **layout)
            self.assert_learns_like(f"{case} gpu", f"{case} cpu")

    def test_faults_and_refusals(self):
        self.assert_one_message(self.emulated("a", "wrong-scales", status=1), "self-test", "fp8")
        self.assert_one_message(self.emulated("b", "ampere", status=2), "train.precision", "has 8.0")
        self.assert_one_message(self.emulated("c", "late", status=2, data_seq_len=15), "fp8", "multiple of 4")
