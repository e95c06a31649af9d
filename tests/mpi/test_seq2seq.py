import json
import random

from harness import CASES, ROOT, ProgramTest, flags

LAYER_FILE = ROOT / "jobs" / "models" / "layers" / "encoder-decoder.toml"


class EncoderDecoders(ProgramTest):
    def write_rows(self, name, rows):
        (self.dir / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.dir / name

    def rows_of_case(self):
        return [json.loads(line) for line in (CASES / "t5" / "train.jsonl").read_text().splitlines()]

    def test_a_collators_padding_and_the_two_lengths_change_nothing(self):
        padded = [{"input_ids": row["input_ids"] + [0] * 3, "attention_mask": [1] * len(row["input_ids"]) + [0] * 3,
                   "labels": row["labels"] + [-100] * 9} for row in self.rows_of_case()]
        self.train("plain", case="t5")
        self.train("padded", case="t5", data_train=self.write_rows("rows.jsonl", padded), data_seq_len=90)
        self.assertIn("target_len = 32\n", (self.dir / "padded" / "job.toml").read_text())
        self.train("longer", case="t5", data_target_len=70, tp=2, train_micro_batch=3)
        for out in ("padded", "longer"):
            self.assert_curves_close(out, self.curve("plain"))
        first = self.rows_of_case()[:7]
        self.assertEqual(
            self.metrics("plain")[0]["tokens"], sum(len(row["input_ids"] + row["labels"]) for row in first)
        )

    def test_a_cut_source_keeps_its_last_token(self):
        cut = [{"input_ids": row["input_ids"][:-1][:4] + row["input_ids"][-1:], "labels": row["labels"][:7]}
               for row in self.rows_of_case()]
        self.train("given", case="t5", data_train=self.write_rows("rows.jsonl", cut))
        said = self.train("cut", case="t5", data_seq_len=5, data_target_len=7).stdout
        self.assertRegex(said, r"\d+ targets longer than data.target_len = 7")
        self.assert_curves_close("cut", self.curve("given"))

    def test_dropout_depends_on_no_layout_and_survives_a_resume(self):
        job = {
            "case": "t5",
            "model_path": self.random_model("t5", dropout_rate=0.2),
            "data_eval": CASES / "t5" / "train.jsonl",
        }
        self.train("alone", **job)
        self.train("spread", train_steps=3, dp=2, pp=2, **job)
        self.train("spread", tp=2, parallel_sequence="true", **job)
        self.assert_curves_close("spread", self.curve("alone"))

    def test_a_layer_file_learns_to_read_its_source_and_answers(self):
        draws = random.Random(0)
        words = ["".join(draws.choices("abc", k=draws.randint(1, 6))) + draws.choice("xy") for _ in range(400)]
        rows = self.write_rows(
            "rows.jsonl", [{"word": word, "kind": "yes." if "x" in word else "no!!"} for word in words]
        )
        job = flags(model_path=LAYER_FILE, data_train=rows, train_steps=120, optimizer_lr=0.003, output_dir="run")
        self.assert_one_message(self.program("weft-train", *job, status=2), "rows.jsonl:1", "data.pair_column")
        self.program("weft-train", *job, *flags(data_text_column="word", data_pair_column="kind"))
        for word, answer in (("cabx", "yes.\n"), ("bay", "no!!\n")):
            done = self.program("weft-sample", "run", "--prompt", word, "--tokens", 4, "--temperature", 0)
            self.assertEqual(done.stdout, answer)

    def test_each_rows_likelihood_adds_up_to_the_loss(self):
        done = self.program(
            "weft-train", CASES / "t5" / "job.toml", "--eval-only", "--json", "--predictions", "p.jsonl"
        )
        lines = [json.loads(line) for line in (self.dir / "p.jsonl").read_text().splitlines()]
        mean = -sum(line["log_likelihoods"][0] for line in lines) / sum(
            len(row["labels"]) for row in self.rows_of_case()
        )
        self.assertAlmostEqual(mean, json.loads(done.stdout)["loss"], delta=1e-5)

    def test_what_it_cannot_take_is_refused(self):
        (self.dir / "book.txt").write_text("warp and weft " * 9)
        for settings, words in (
            ({"data_pack": "true"}, "is not for encoder-decoders"),
            ({"data_train": "book.txt"}, "a source and a target"),
            ({"data_train": self.write_rows("a.jsonl", [{"input_ids": [3]}])}, "a.jsonl:1: the row has no labels"),
            ({"data_train": self.write_rows("b.jsonl", [{"input_ids": [3], "labels": [67]}])}, "labels[0] = 67"),
            ({"case": "llama", "data_target_len": 4}, "is for an encoder-decoder"),
        ):
            self.assert_one_message(self.train("run", status=2, **{"case": "t5"} | settings), words)
