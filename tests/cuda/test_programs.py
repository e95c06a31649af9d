"""weft-train on the emulated GPU: what it says, what it refuses, and that the emulation notices what it should."""
import json
import os
import sys
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
from harness import BIN, CASES, DROPOUT, ProgramTest, mpirun  # noqa: E402


class OnTheEmulatedGpu(ProgramTest):
    def on_gpu(self, out, words="late", status=0, **settings):
        command = self.train_command(out, **{"train_steps": 2, "train_batch": 4, **settings})
        return self.run_command(*command, status=status, env=os.environ | {"WEFT_EMULATION": words})

    def test_auto_takes_the_gpu_in_bf16_and_says_why(self):
        said = self.on_gpu("run", train_precision="auto").stdout
        for part in ("cuda (emulated GPU", "since every rank has a GPU", "bf16", "agree with the CPU's"):
            self.assertIn(part, said)
        self.assertNotIn("own kernel", said)

    def test_without_a_gpu_auto_takes_the_cpu_and_cuda_fails(self):
        self.assertRegex(self.on_gpu("auto", "no-gpu").stdout, r"device +cpu .*since CUDA sees no GPU")
        done = self.on_gpu("cuda", "no-gpu", status=1, train_device="cuda", dp=2)
        self.assert_one_message(done, "train.device", "CUDA sees no GPU", '"cpu"', "host ")
        self.assertFalse((self.dir / "cuda").exists())

    def test_dropout_evaluation_and_checkpoints_are_the_cpus(self):
        job = {"model_path": self.random_model("gpt2", n_layer=2, **DROPOUT["gpt2"]),
               "data_eval": CASES / "gpt2" / "train.jsonl", "eval_rows": 5}
        self.on_gpu("cpu", train_device="cpu", train_steps=3, **job)
        self.on_gpu("mixed", train_device="cpu", train_steps=1, **job)
        self.assertIn("over NCCL", self.on_gpu("mixed", dp=2, tp=2, train_steps=3, **job).stdout)
        self.assert_curves_close("mixed", self.curve("cpu"))
        self.assertAlmostEqual(self.metrics("mixed")[-1]["eval_loss"], self.metrics("cpu")[-1]["eval_loss"], 4)

    def test_packed_pairs_choices_and_an_adapters_dropout_are_the_cpus(self):
        questions = [{"prompt": "a" * size, "choices": [" b", " c d"], "label": size % 2} for size in range(1, 6)]
        (self.dir / "questions.jsonl").write_text("\n".join(map(json.dumps, questions)))
        job = {"model_path": self.random_model("dpo", vocab_size=128, initializer_range=0.2),
               "data_eval": "questions.jsonl", "lora_rank": 2}
        for case, more in [("dpo", {"data_pack": True}), ("llama", {"lora_dropout": 0.3})]:
            self.on_gpu(f"{case}-cpu", case=case, train_device="cpu", **job, **more)
            self.on_gpu(case, case=case, tp=2, **job, **more)
            self.assert_curves_close(case, self.curve(f"{case}-cpu"))
            for key in ("eval_loss", "eval_accuracy_norm"):
                self.assertAlmostEqual(self.metrics(case)[-1][key], self.metrics(f"{case}-cpu")[-1][key], 4)

    def test_auto_measures_the_gpus_and_their_links_and_then_trains(self):
        command = [*mpirun(2), BIN / "weft-train", CASES / "llama" / "job.toml", "--auto", "--output.dir", "run"]
        said = self.run_command(*command, "--train.steps", 1, env=os.environ | {"WEFT_EMULATION": "late"}).stdout
        self.assertRegex(said, "(?s)cuda .emulated GPU.*--auto chose")

    def test_a_resume_in_bf16_repeats_the_bits(self):
        job = {"case": "llama", "train_precision": "bf16", "train_deterministic": "true"}
        self.on_gpu("whole", **job)
        self.on_gpu("halves", train_steps=1, **job)
        self.on_gpu("halves", **job)
        self.assertEqual(self.curve("halves"), self.curve("whole"))

    def test_ranks_that_share_a_gpu_go_through_the_host(self):
        said = self.on_gpu("run", "one-gpu", dp=2, train_steps=1).stdout
        self.assertIn("MPI through host memory", said)
        self.assertIn("ranks share a GPU", said)

    def test_a_profile_lists_the_ops(self):
        command = self.train_command("run", train_steps=2, train_batch=1) + ["--profile", "--json"]
        done = self.run_command(*command)
        times = {row["op"]: row["seconds"] for row in json.loads(done.stdout)["profile"]}
        self.assertGreater(min(times["product"], times["attention"], times["adamw"]), 0)

    def test_tf32_products_stop_the_job(self):
        self.assert_one_message(self.on_gpu("run", "tf32", status=1, dp=2), "fails its self-test", "product in fp32")
        self.assertFalse((self.dir / "run").exists())

    def test_a_wrong_cudnn_is_replaced_with_a_warning(self):
        said = self.on_gpu("run", "wrong-cudnn", train_precision="bf16").stdout
        self.assertIn("the self-test failed with cuDNN", said)
        self.on_gpu("own", train_precision="bf16", train_cudnn="false")
        self.assertEqual(self.curve("run"), self.curve("own"))

    def test_heads_that_cudnn_does_not_take_get_a_notice(self):
        said = self.on_gpu("run", case="gpt2-options", train_precision="bf16", train_steps=1).stdout
        self.assertIn("own kernel", said)

    def test_a_job_that_exceeds_the_gpu_is_refused(self):
        done = self.on_gpu("run", status=2, model_path=self.random_model("gpt2", n_embd=4096))
        self.assert_one_message(done, "memory.limit", "share of its GPU")
        self.assertIn("--memory.offload auto", done.stderr)

    def test_the_emulation_shows_a_missing_event(self):
        self.on_gpu("ordered", pp=2, train_steps=1)
        for words in ("no-waits late", "no-waits early"):
            self.on_gpu(words, words, pp=2, train_steps=1)
            self.assertNotEqual(self.curve(words), self.curve("ordered"))

    @unittest.skipUnless(os.environ.get("WEFT_COMPILED_MODULE"), "this build has no CUDA module")
    def test_the_compiled_module_loads_and_says_that_there_is_no_gpu(self):
        environment = os.environ | {"WEFT_CUDA_MODULE": os.environ["WEFT_COMPILED_MODULE"]}
        done = self.run_command(*self.train_command("run", train_device="cuda"), status=1, env=environment)
        self.assertRegex(done.stderr, "CUDA sees no GPU|does not start")
