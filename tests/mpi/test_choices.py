"""Multiple-choice evaluation, and each row's log-likelihood."""

import json
import random

from harness import BIN, CASES, ProgramTest, flags, mpirun
from test_data import json_lines


def questions(count):
    draws = random.Random(2)

    def text(most):
        return " ".join(draws.choices(["a", "loom", "thé", "red", "縦"], k=draws.randint(1, most)))

    return [
        {"prompt": text(6) + draws.choice(["", " "]), "choices": [" " + text(3) for _ in range(draws.randint(2, 4))]}
        | {"label": draws.randrange(2), "id": f"q{index}"}
        for index in range(count)
    ]


def as_ids(prompt, choice, most_tokens):
    """The model's tokens are bytes. Space at the prompt's end is scored with the choice."""
    given = len(prompt.rstrip().encode())
    ids = list((prompt + choice).encode())
    return {"input_ids": ids[-most_tokens:], "labels": ([-100] * given + ids[given:])[-most_tokens:]}


class Choices(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = self.random_model("llama", vocab_size=256, initializer_range=0.2)
        self.rows = questions(13)
        self.write("questions.jsonl", self.rows)

    def write(self, name, rows):
        (self.dir / name).write_text(json_lines(rows))
        return name

    def evaluate(self, rows, ranks=1, status=0, **settings):
        job = ["--eval-only", "--json", *flags(model_path=self.model, data_eval=rows, **settings)]
        done = self.run_command(*mpirun(ranks), BIN / "weft-train", *job, "--predictions", "out.jsonl", status=status)
        if status != 0:
            return done
        return json.loads(done.stdout), [json.loads(line) for line in (self.dir / "out.jsonl").read_text().splitlines()]

    def expected_scores(self, most_tokens):
        plain = [as_ids(row["prompt"], choice, most_tokens) for row in self.rows for choice in row["choices"]]
        found, lines = self.evaluate(self.write("plain.jsonl", plain))
        scores = [line["log_likelihoods"][0] for line in lines]
        self.assertAlmostEqual(-sum(scores) / found["targets"], found["loss"], places=5)
        left = iter(scores)
        return [[next(left) for _ in row["choices"]] for row in self.rows]

    def test_scores_are_each_choices_log_likelihood_in_any_layout(self):
        layouts = [
            (1, {}),
            (4, {"parallel_tp": 2, "parallel_sequence": True}),
            (4, {"parallel_pp": 2, "train_batch": 3}),
        ]
        for seq_len, some_layouts in [(64, layouts), (20, layouts[:1])]:
            expected = self.expected_scores(seq_len + 1)
            right = right_by_length = 0
            for row, scores in zip(self.rows, expected):
                by_length = [score / len(choice) for score, choice in zip(scores, row["choices"])]
                right += scores.index(max(scores)) == row["label"]
                right_by_length += by_length.index(max(by_length)) == row["label"]
            self.assertNotEqual(right, right_by_length)
            for ranks, layout in some_layouts:
                found, lines = self.evaluate("questions.jsonl", ranks, data_seq_len=seq_len, **layout)
                self.assertAlmostEqual(found["accuracy"], right / 13)
                self.assertAlmostEqual(found["accuracy_norm"], right_by_length / 13)
                for line, row, scores in zip(lines, self.rows, expected, strict=True):
                    self.assertEqual((line["id"], line["label"]), (row["id"], row["label"]))
                    for have, want in zip(line["log_likelihoods"], scores, strict=True):
                        self.assertAlmostEqual(have, want, delta=1e-3)

    def test_a_run_scores_them_beside_its_held_out_loss(self):
        pairs = [{"prompt": row["prompt"], "chosen": row["choices"][0], "rejected": " no"} for row in self.rows]
        plain = [{"prompt": row["prompt"], "completion": row["choices"][0]} for row in self.rows]
        for name, rows, more in [("dpo", pairs, {"lora_rank": 2}), ("causal", plain, {})]:
            data = self.write(f"{name}.jsonl", rows)
            job = flags(
                model_path=self.model, data_train=data, train_steps=3, optimizer_lr=0.01, output_dir=name, **more
            )
            layout = flags(parallel_pp=2, parallel_zero=3)
            self.run_command(*mpirun(4), BIN / "weft-train", *job, *layout, "--data.eval", data, "questions.jsonl")
            last = self.metrics(name)[-1]
            found, _ = self.evaluate("questions.jsonl", output_dir=name)
            self.assertEqual(
                [last["eval_accuracy"], last["eval_accuracy_norm"]], [found["accuracy"], found["accuracy_norm"]]
            )
            self.assertAlmostEqual(last["eval_loss"], self.evaluate(data, output_dir=name)[0]["loss"], places=4)

    def test_bad_rows_are_refused(self):
        good = self.rows[0]
        for row, cause in [
            (good | {"label": 7}, "none of the choices"),
            (good | {"label": None}, "has no label"),
            (good | {"choices": ["a"]}, "at least two texts"),
            (good | {"choices": ["a", ""]}, "adds no token"),
            ({"question": "a", "choices": ["a", "b"], "label": 0}, "prompt"),
            ({"prompt": "a", "completion": "b"}, "mixes multiple-choice rows"),
        ]:
            self.assert_one_message(self.evaluate(self.write("bad.jsonl", [good, row]), status=2), "bad.jsonl:2", cause)
        job = [
            CASES / "llama" / "job.toml",
            *flags(model_path=self.model, data_train="questions.jsonl", output_dir="run"),
        ]
        self.assert_one_message(self.program("weft-train", *job, status=2), "only for evaluation")
