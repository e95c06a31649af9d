"""What makes the GPU's path fast, on the emulation: packed rows in cuDNN, and passes that are captured and replayed."""
import json
import os
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
from harness import DROPOUT, ProgramTest, mpirun  # noqa: E402


class Speed(ProgramTest):
    def on_gpu(self, out, words="late", **settings):
        done = self.run_command(*self.train_command(out, **settings), env=os.environ | {"WEFT_EMULATION": words})
        return done.stdout + done.stderr

    def packed_job(self):
        """A step of two documents a row, and then steps of sixteen."""
        lengths = [16] * 4 + [2] * 96
        rows = [{"input_ids": [(7 * row + i) % 50 for i in range(count)]} for row, count in enumerate(lengths)]
        (self.dir / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        model = self.random_model("llama", num_hidden_layers=1, head_dim=16, initializer_range=0.3)
        return {"case": "llama", "model_path": model, "data_train": self.dir / "rows.jsonl", "data_pack": "true",
                "data_shuffle": "false", "data_seq_len": 32, "train_batch": 2, "train_micro_batch": 2,
                "train_steps": 4, "train_precision": "bf16"}

    def assert_close_in_bf16(self, out, other):
        for found, expected in zip(self.metrics(out), self.metrics(other), strict=True):
            for key in ("loss", "grad_norm"):
                self.assertAlmostEqual(found[key] / expected[key], 1, delta=0.02)

    def test_packed_rows_go_to_cudnn_however_many_documents_come(self):
        job = self.packed_job()
        self.on_gpu("cpu", train_device="cpu", **job)
        self.assertNotIn("own kernel", self.on_gpu("gpu", **job))
        self.assert_close_in_bf16("gpu", "cpu")
        self.assertIn("the self-test failed with cuDNN", self.on_gpu("wrong", "wrong-cudnn", **job))

    def test_a_later_refusal_of_cudnn_falls_back_with_one_notice(self):
        job = self.packed_job()
        self.on_gpu("cpu", train_device="cpu", **job)
        self.assertEqual(self.on_gpu("gpu", "few-documents", **job).count("cuDNN takes no more documents"), 1)
        self.assert_close_in_bf16("gpu", "cpu")

    def test_passes_are_captured_once_and_replayed_with_each_steps_numbers(self):
        job = {"model_path": self.random_model("gpt2", n_layer=2, **DROPOUT["gpt2"]), "train_batch": 6,
               "train_micro_batch": 1, "train_steps": 4, "optimizer_warmup": 4}
        said = self.on_gpu("replayed", "trace", **job)
        first, *later = (int(count) for count in re.findall(r"a step makes (\d+) launches", said))
        self.assertEqual(len(later), 3)
        self.assertGreater(first, 300)
        self.assertLess(max(later), 30)  # a graph and a mark of progress for each pass
        # The forward pass; the backward pass of the first microbatch, the last and the others; the update.
        self.assertEqual(said.count("a graph is captured"), 5)
        self.assertIn("each kernel is launched by itself", self.on_gpu("launched", "no-graphs", **job))
        self.assertEqual(self.curve("replayed"), self.curve("launched"))

    def test_a_slow_card_is_found_by_its_own_clock(self):
        model = self.random_model("gpt2", n_layer=1, n_embd=4, n_head=1)
        job = self.train_command("run", model_path=model, train_batch=2, data_seq_len=2, train_steps=200,
                                 train_precision="fp32")
        said = self.run_command(*mpirun(1), *job, ":", "-np", 1, "env", "WEFT_EMULATION=timed", *job).stdout
        self.assertIn("rank 1 on host", said)

    def test_an_epilogue_that_cublaslt_declines_gets_a_notice(self):
        model = self.random_model("gpt2", n_layer=1, n_inner=15)
        said = self.on_gpu("run", model_path=model, train_steps=1, train_batch=1, train_precision="bf16")
        self.assertIn("cuBLASLt declines", said)
