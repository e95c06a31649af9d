"""Published models, named by their ids, against what record.py saw Transformers and tokenizers do."""

import hashlib
import json
import sys
from pathlib import Path

from published import BERT, CHATS, GPT2, PROMPT, SMOL, T5, TOKENIZER_FILES, XLMR, download, mixed_text
from walk_through import run_commands

sys.path.append(str(Path(__file__).parents[1] / "mpi"))
from harness import ProgramTest, flags

EXPECTED = json.loads(Path(__file__).with_name("expected.json").read_text())


class Published(ProgramTest):
    def evaluate(self, model, rows):
        (self.dir / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        done = self.program(
            "weft-train",
            "--eval-only",
            "--json",
            *flags(model_path=model, data_eval="rows.jsonl", data_seq_len=96, train_batch=2),
        )
        return json.loads(done.stdout)

    def check(self, model):
        download(model)
        expected = EXPECTED[model]
        ids = json.loads(self.program("weft-data", "encode", "--tokenizer", model, input=mixed_text(4 << 20)).stdout)
        self.assertEqual(len(ids), expected["tokens"])
        self.assertEqual(hashlib.sha256(json.dumps(ids).encode()).hexdigest(), expected["sha256"])
        found = self.evaluate(model, [{key: expected[key] for key in ("input_ids", "labels")}])
        print(f"{model}: the loss differs by {abs(found['loss'] - expected['loss']):.1e}")
        self.assertAlmostEqual(found["loss"], expected["loss"], delta=1e-4)
        if "greedy" in expected:
            done = self.program("weft-sample", model, "--prompt", PROMPT, "--tokens", 30, "--temperature", 0)
            self.assertEqual(done.stdout, expected["greedy"] + "\n")

    def test_the_walk_through_of_an_adapter_and_preferences(self):
        download(SMOL)
        self.assertIn("\nBy my loom, muslin needs a steady hand.\n", run_commands(self, "An adapter on chats"))
        self.assertGreater(self.metrics("runs/careful")[-1]["reward_margin"], 0.01)
        self.assertEqual(
            json.loads((self.dir / "careful" / "adapter_config.json").read_text())["base_model_name_or_path"], SMOL
        )

    def test_gpt2(self):
        self.check(GPT2)

    def test_bert(self):
        self.check(BERT)

    def test_smollm2(self):
        self.check(SMOL)

    def check_tokenizer(self, model, opening, closing):
        folder, text = download(model, TOKENIZER_FILES), mixed_text(4 << 20)
        whole = opening + json.loads(self.program("weft-data", "encode", "--tokenizer", folder, input=text).stdout)
        whole += closing
        self.assertEqual(len(whole), EXPECTED[model]["tokens"])
        self.assertEqual(hashlib.sha256(json.dumps(whole).encode()).hexdigest(), EXPECTED[model]["sha256"])
        (self.dir / "text.txt").write_text(text)
        self.program("weft-data", "tokenize", "--tokenizer", folder, "--output", "t.h5", "text.txt")
        shown = json.loads(self.program("weft-data", "inspect", "t.h5", "--seq-len", 1 << 24, "--json").stdout)
        self.assertTrue(shown["rows"][0]["ids"] == whole, "threads cut the text where it changes the ids")

    def test_t5s_tokenizer(self):
        self.check_tokenizer(T5, [], [1])

    def test_xlm_robertas_tokenizer(self):
        self.check_tokenizer(XLMR, [0], [2])

    def test_chat_rows_are_the_templates_ids_with_loss_on_the_answers(self):
        download(SMOL)
        expected = EXPECTED[SMOL]
        done = self.program("weft-sample", SMOL, "--chat", "--prompt", CHATS[0][0]["content"], "--tokens", 1, "--json")
        self.assertEqual(json.loads(done.stdout)["prompt_ids"], expected["question"])
        header, end = expected["question"][-4:], expected["chats"][0][-2]
        rows = []
        for ids in expected["chats"]:
            labels = [-100] * len(ids)
            for start in (at + 3 for at in range(len(ids)) if ids[at : at + 3] == header[:3]):
                start += ids[start] == header[3]  # unless the line break has merged with the answer's
                stop = ids.index(end, start) + 1
                labels[start:stop] = ids[start:stop]
            rows.append({"input_ids": ids, "labels": labels})
        self.assertEqual(self.evaluate(SMOL, [{"messages": chat} for chat in CHATS]), self.evaluate(SMOL, rows))
