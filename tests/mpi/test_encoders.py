import json
import random
import shutil

from harness import CASES, ProgramTest

from check_case import read_safetensors  # isort: skip


class Encoders(ProgramTest):
    def write_rows(self, name, rows):
        (self.dir / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.dir / name

    def sentences(self, count, seed):
        """A row's label says which half of the vocabulary its tokens come from."""
        draw = random.Random(seed)
        return [{"input_ids": [1] + [draw.randrange(2, 50) + 48 * (i % 2) for _ in range(draw.randint(3, 12))],
                 "label": i % 2} for i in range(count)]

    def test_a_new_head_on_a_pretrained_encoder_learns_to_classify(self):
        job = {"case": "bert-mlm", "data_train": self.write_rows("train.jsonl", self.sentences(200, 0)),
               "data_eval": self.write_rows("eval.jsonl", self.sentences(41, 1)), "train_steps": 40,
               "optimizer_lr": 0.003, "optimizer_eps": 1e-8}
        self.assert_one_message(self.train("run", status=2, **job), "train.jsonl:1", "set model.labels")
        said = self.train("run", model_labels=2, tp=2, pp=2, parallel_sequence="true", **job).stdout
        self.assertIn("start from random values: bert.pooler.dense.bias, bert.pooler.dense.weight, classifier", said)
        self.assertIn("% right", said)
        self.assertLess(self.metrics("run")[0]["accuracy"], 1)
        self.assertGreater(self.metrics("run")[-1]["eval_accuracy"], 0.9)
        self.assertEqual(read_safetensors(self.exported("run"))["classifier.weight"][0], [2, 32])
        config = json.loads((self.dir / "run-export" / "config.json").read_text())
        self.assertEqual(config["architectures"], ["BertForSequenceClassification"])
        done = self.program("weft-sample", "run", "--prompt-ids", "1", status=2)
        self.assert_one_message(done, "does not write text")

    def test_a_decoder_learns_classes_or_scores_from_its_last_token(self):
        rows = self.sentences(200, 0)
        job = {
            "case": "gpt2",
            "data_train": self.write_rows("train.jsonl", rows),
            "train_steps": 60,
            "optimizer_lr": 0.003,
            "data_eval": self.write_rows("eval.jsonl", self.sentences(9, 1)),
            "optimizer_eps": 1e-8,
            "model_path": self.random_model("gpt2", vocab_size=100),
        }
        self.train("classes", train_objective="classify", **job)
        self.assertEqual(self.metrics("classes")[-1]["eval_accuracy"], 1)
        self.train("scores", train_objective="regress", **job)
        self.program("weft-train", "scores/job.toml", "--eval-only")
        for line in map(json.loads, (self.dir / "scores" / "predictions.jsonl").read_text().splitlines()):
            self.assertAlmostEqual(line["prediction"], line["label"], delta=0.3)
        config = json.loads((self.exported("scores").parent / "config.json").read_text())
        self.assertEqual(
            (config["architectures"], config["problem_type"]), (["GPT2ForSequenceClassification"], "regression")
        )

    def test_accuracy_is_the_same_in_every_layout(self):
        job = {"case": "bert-classify", "data_eval": CASES / "bert-classify" / "train.jsonl"}
        self.train("alone", **job)
        self.train("spread", dp=2, tp=3, **job)
        for key in ("accuracy", "eval_accuracy"):
            self.assertEqual(*([row.get(key) for row in self.metrics(run)] for run in ("alone", "spread")))

    def test_masking_on_the_fly_depends_on_no_layout_and_survives_a_resume(self):
        rows = self.write_rows("rows.jsonl", [{"input_ids": list(range(1 + i, 25 + i))} for i in range(7)])
        job = {"case": "bert-mlm", "data_train": rows, "data_eval": rows, "optimizer_lr": 0, "eval_every": 1}
        job["model_path"] = self.random_model("bert-mlm")
        self.assertIn("hidden tokens become the last id, 98", self.train("alone", **job).stdout)
        self.train("spread", train_steps=3, dp=2, **job)
        self.train("spread", tp=2, pp=2, **job)
        self.assert_curves_close("spread", self.curve("alone"))
        self.assertEqual(len({row["loss"] for row in self.metrics("alone")}), 6)  # the rows are the same, the masks not
        self.assertEqual(len({row["eval_loss"] for row in self.metrics("alone")}), 1)

    def test_the_mask_token_comes_from_the_models_tokenizer(self):
        rows = self.write_rows("rows.jsonl", [{"input_ids": [2, *range(10, 30), 3]}])
        shutil.copytree(CASES / "bert-mlm" / "model", self.dir / "model")
        (self.dir / "model" / "vocab.txt").write_bytes(b"[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\nthe\r\n")
        said = self.train("run", case="bert-mlm", model_path="model", data_train=rows, data_mask_rate=1).stdout
        self.assertNotIn("last id", said)
        self.assertEqual(self.metrics("run")[0]["targets"], 7 * 20)

    def test_padding_with_a_mask_changes_nothing(self):
        rows = [json.loads(line) for line in (CASES / "bert-classify" / "train.jsonl").read_text().splitlines()]
        padded = [{"input_ids": row["input_ids"] + [0] * 3, "token_type_ids": row["token_type_ids"] + [0] * 3,
                   "attention_mask": [1] * len(row["input_ids"]) + [0] * 3, "labels": row["label"]} for row in rows]
        self.train("plain", case="bert-classify")
        self.train("padded", case="bert-classify", data_train=self.write_rows("rows.jsonl", padded), data_seq_len=30)
        self.assert_curves_close("padded", self.curve("plain"))
