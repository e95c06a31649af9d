"""Pieces of rows on the emulated GPU: what cuDNN is told of them, and weft's own kernels."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
import test_context  # noqa: E402
from harness import DROPOUT  # noqa: E402


class OnAGpu(test_context.ContextTest):
    def emulated(self, out, words="late", **settings):
        command = self.train_command(out, train_device="cuda", **settings)
        return self.run_command(*command, env=os.environ | {"WEFT_EMULATION": words})

    def test_cudnn_takes_the_pieces_and_is_tested_on_them(self):
        small = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2}
        for case, changes, pack in (
            ("mistral", {"num_key_value_heads": 1, "head_dim": 16}, "true"),
            ("mistral", {"num_key_value_heads": 1, "head_dim": 16}, "false"),
            ("bert-mlm", {}, "true"),
        ):
            with self.subTest(case=case, pack=pack):
                name = case + pack
                job = {"case": case, "model_path": self.random_model(case, name, **small, **changes), "data_pack": pack}
                job |= {"train_precision": "bf16", "train_steps": 2, "train_batch": 3}
                self.train(f"{name}-cpu", train_device="cpu", **job)
                self.assertNotIn("own kernel", self.emulated(f"{name}-gpu", **job, **self.shared(3)).stdout)
                self.assert_curves_close(f"{name}-gpu", self.curve(f"{name}-cpu"), 0.01)
        said = self.emulated("wrong", "wrong-cudnn", **job, **self.shared(2)).stdout
        self.assertIn("the self-test failed with cuDNN", said)

    def test_dropout_draws_the_masks_of_a_cpu(self):
        job = {
            "model_path": self.random_model("gpt2", n_layer=1, **DROPOUT["gpt2"]),
            "train_steps": 2,
            "train_batch": 2,
        }
        self.train("cpu", train_device="cpu", **job)
        self.emulated("gpu", **job, **self.shared(2))
        self.assert_curves_close("gpu", self.curve("cpu"))
