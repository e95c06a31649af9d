"""weft-sample on the emulated GPU writes what it writes on the CPU."""
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
from harness import CASES  # noqa: E402
from test_sampling import ID_PROMPTS, SamplingTest  # noqa: E402

PROMPTS = [ids[:30] for ids in ID_PROMPTS[:4]]
LLAMA = CASES / "llama" / "model"
BOTH_WAYS = """vocabulary = 256
context = 16
layer = [{name = "words", type = "embedding", width = 16},
         {name = "mix", type = "attention", heads = 2, rope = true, causal = false},
         {name = "head", type = "head"}]
"""


def emulating(words):
    return os.environ | {"WEFT_EMULATION": words}


class OnTheEmulatedGpu(SamplingTest):
    def run_file(self, *words, model=LLAMA, prompts=1, **options):
        (self.dir / "p.jsonl").write_text('{"prompt_ids": [1, 2]}\n' * prompts)
        return self.program("weft-sample", model, "--prompts", "p.jsonl", "--tokens", 1, *words, **options)

    def test_a_batch_in_fp32_is_the_cpus(self):
        for case, words in (("gpt2", "late"), ("mistral", "late"), ("qwen3", "no-graphs")):
            common = [CASES / case / "model", PROMPTS, "--tokens", 6, "--batch", 3, "--precision", "fp32"]
            self.assertEqual(self.sample_ids(*common, "--device", "cuda", env=emulating(words)),
                             self.sample_ids(*common, "--device", "cpu"), case)

    def test_a_model_without_a_cache_is_the_cpus(self):
        (self.dir / "model.toml").write_text(BOTH_WAYS)
        (self.dir / "a.txt").write_text("the weaver had threads " * 20)
        self.program("weft-train", "--model.path", "model.toml", "--data.train", "a.txt", "--train.steps", 1,
                     "--train.batch", 1, "--train.device", "cpu", "--output.dir", "run")
        common = ["run", PROMPTS, "--tokens", 3, "--precision", "fp32"]
        self.assertEqual(self.sample_ids(*common, "--device", "cuda"), self.sample_ids(*common, "--device", "cpu"))

    def test_auto_takes_the_gpu_in_bf16(self):
        self.assertIn("in bf16 on cuda (emulated GPU", self.run_file().stderr)
        common = [LLAMA, PROMPTS, "--tokens", 3, "--temperature", 0]
        self.assertEqual(self.sample_ids(*common), self.sample_ids(*common, "--device", "cpu", "--precision", "bf16"))

    def test_without_a_gpu_auto_takes_the_cpu_and_cuda_fails(self):
        self.assertIn("in fp32 on cpu", self.run_file(env=emulating("no-gpu")).stderr)
        done = self.run_file("--device", "cuda", env=emulating("no-gpu"), status=1)
        self.assert_one_message(done, "CUDA sees no GPU", "--device cpu")

    def test_without_room_a_batch_is_refused_and_the_default_first_shrinks(self):
        for words, part in (([], "1 text of 3 tokens"), (["--batch", 4], "4 texts of 3 tokens")):
            self.assert_one_message(self.run_file(*words, prompts=5, env=emulating("leftover"), status=2), part)
