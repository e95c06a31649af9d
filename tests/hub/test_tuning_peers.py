"""Adapters beside PEFT, and multiple choice beside lm-evaluation-harness. WEFT_PEER_PYTHON must have both."""

import json
import sys
from pathlib import Path

import peft
import torch
import transformers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from published import SMOL, download
from walk_through import code_in, run_commands

sys.path.append(str(Path(__file__).parents[1] / "mpi"))
from harness import CASES, ProgramTest, flags

QUESTIONS = [
    {
        "prompt": "Question: What does a loom make?\nAnswer: ",
        "choices": ["cloth", "bread and butter", "Öl"],
        "label": 0,
    },
    {"prompt": "The capital of France is", "choices": [" Rome", " Paris", " a small village"], "label": 1},
    {"prompt": "She picked up the un", "choices": ["derwear", "ion jack", "icorn"], "label": 0},
    {"prompt": "", "choices": ["Hello there", "there Hello"], "label": 0},
    {"prompt": "Two, three, four. " * 20 + "Two, three,", "choices": [" four.", " five."], "label": 0},
]


class Peers(ProgramTest):
    def test_the_walk_through_as_written(self):
        download(SMOL)
        said = run_commands(self, "An adapter on chats")
        theirs = self.run_command(sys.executable, "-c", code_in("An adapter on chats", "python")).stdout
        self.assertIn("By my loom", theirs)
        self.assertIn("\n" + theirs, said)

    def test_peft_loads_each_kind_of_adapter(self):
        classifier = {"model_path": CASES / "bert-mlm" / "model", "model_labels": 3}
        for case, kind, settings in [
            ("gpt2", transformers.AutoModelForCausalLM, {}),
            (
                "qwen3",
                transformers.AutoModelForCausalLM,
                {"lora_targets": "v_proj", "lora_modules_to_save": "model.norm"},
            ),
            ("bert-mlm", transformers.AutoModelForMaskedLM, {}),
            ("bert-classify", transformers.AutoModelForSequenceClassification, classifier),
        ]:
            self.train(case, case=case, lora_rank=4, **settings)
            self.program("weft-ckpt", "export", case, f"{case}-adapter", "--adapter")
            labels = {"num_labels": 3} if settings is classifier else {}
            base = kind.from_pretrained(settings.get("model_path", CASES / case / "model"), **labels)
            adapted = peft.PeftModel.from_pretrained(base, self.dir / f"{case}-adapter").eval()
            merged = kind.from_pretrained(self.exported(case).parent).eval()
            ids = torch.tensor([[5, 9, 2, 7]])
            torch.testing.assert_close(adapted(input_ids=ids).logits, merged(input_ids=ids).logits, atol=1e-4, rtol=0)

            adapted.save_pretrained(self.dir / f"{case}-again")
            job = [CASES / case / "job.toml", "--eval-only", "--json", *flags(**settings, lora_rank=4)]
            ours, theirs = (
                json.loads(self.program("weft-train", *job, *weights).stdout)["loss"]
                for weights in (["--output.dir", case], ["--lora.from", f"{case}-again"])
            )
            self.assertAlmostEqual(ours, theirs, places=5)

    def test_mixtures_and_their_adapters_load(self):
        for case in ("mixtral", "qwen2-moe", "qwen3-moe", "deepseek-v3"):
            with self.subTest(case):
                self.train(case, case=case, lora_rank=4, moe_balance="none")
                self.program("weft-ckpt", "export", case, f"{case}-adapter", "--adapter")
                kind = transformers.AutoModelForCausalLM
                merged, found = kind.from_pretrained(self.exported(case).parent, output_loading_info=True)
                self.assertFalse(found["missing_keys"] or found["unexpected_keys"], found)
                base = kind.from_pretrained(CASES / case / "model")
                adapted = peft.PeftModel.from_pretrained(base, self.dir / f"{case}-adapter").eval()
                ids = torch.tensor([[5, 9, 2, 7, 30, 11]])
                torch.testing.assert_close(adapted(input_ids=ids).logits, merged(ids).logits, atol=1e-4, rtol=0)

    def test_choices_are_scored_as_the_harness_scores_them(self):
        harness = HFLM(str(download(SMOL)), dtype="float32", device="cpu", max_length=64)
        (self.dir / "rows.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
        job = flags(model_path=SMOL, data_eval="rows.jsonl", data_seq_len=64)
        self.program("weft-train", "--eval-only", *job, "--predictions", "out.jsonl")
        for row, line in zip(QUESTIONS, (self.dir / "out.jsonl").read_text().splitlines(), strict=True):
            requests = [Instance("loglikelihood", {}, (row["prompt"], choice), 0) for choice in row["choices"]]
            for ours, (theirs, _) in zip(
                json.loads(line)["log_likelihoods"], harness.loglikelihood(requests), strict=True
            ):
                self.assertAlmostEqual(ours, theirs, delta=1e-3, msg=row)
