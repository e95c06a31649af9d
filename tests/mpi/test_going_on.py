"""A run goes on only from what it was made with, and a branch counts from where it begins."""

import json
import math
import shutil
from pathlib import Path

from test_data import LINES, TOKENIZER, DataTest, json_lines

RELEASED = Path(__file__).parent / "version-1"


def rows_of_lengths(lengths):
    """With one row a step, a step's tokens name its row."""
    return json_lines({"input_ids": [5] * length} for length in lengths)


class Origins(DataTest):
    def setUp(self):
        super().setUp()
        self.write("text.jsonl", json_lines({"text": line} for line in LINES))

    def go(self, out, **settings):
        return self.fit(out, **{"data_train": "text.jsonl"} | settings)

    def test_another_tokenizer_is_refused_and_the_same_one_saved_otherwise_is_not(self):
        self.go("run")
        other = TOKENIZER | {"model": TOKENIZER["model"] | {"merges": TOKENIZER["model"]["merges"][:2]}}
        self.write("other/tokenizer.json", json.dumps(other))
        self.write("same/tokenizer.json", json.dumps(TOKENIZER, indent=4))
        for out, origin in [("run", {}), ("branch", {"train_init_from": "run"})]:
            said = self.go(out, model_tokenizer="other", train_steps=3, status=2, **origin)
            self.assert_one_message(said, "another tokenizer")
        self.assertIn("resumed", self.go("run", model_tokenizer="same", train_steps=3).stdout)

    def test_other_starting_weights_are_refused_and_moved_ones_are_not(self):
        for seed in (1, 2):
            self.go(f"seed{seed}", train_seed=seed)
            self.exported(f"seed{seed}")
        self.go("run", model_path="seed1-export")
        self.assert_one_message(self.go("run", model_path="seed2-export", train_steps=3, status=2), "other weights")
        self.assert_one_message(self.go("seed1", model_path="seed2-export", train_steps=3, status=2), "random")
        (self.dir / "seed1-export").rename(self.dir / "moved")
        self.assertIn("resumed", self.go("run", model_path="moved", train_steps=3).stdout)

    def test_a_config_that_computes_otherwise_is_refused(self):
        self.go("run")
        config = json.loads((self.model / "config.json").read_text())
        for change, status in [({"rope_theta": 9.0}, 2), ({"rms_norm_eps": 0.1}, 2), ({"use_cache": False}, 0)]:
            (self.model / "config.json").write_text(json.dumps(config | change))
            self.go("run", train_steps=3, status=status)

    def test_trained_weights_get_no_raw_bytes(self):
        self.model = self.random_model("llama", "wide", vocab_size=300)
        self.go("bytes")
        self.go("more", model_path=self.exported("bytes").parent)
        (self.model / "tokenizer.json").write_text(json.dumps(TOKENIZER))
        self.go("run")
        folder = self.exported("run").parent
        (folder / "tokenizer.json").unlink()
        self.assert_one_message(self.go("tuned", model_path=folder, status=2), "raw bytes", "model.tokenizer")

    def test_a_run_and_a_token_file_of_the_last_release_go_on_as_they_would_have(self):
        shutil.copytree(RELEASED, self.dir / "old")
        self.assertIn("resumed after step 2", self.program("weft-train", "old/job.toml").stdout)
        self.assert_curves_close("old/run", json.loads((RELEASED / "expected.json").read_text()))
        *before, last = self.metrics("old/run")
        self.assertEqual(last["tokens"], sum(row.get("step_tokens", row["tokens"]) for row in [*before, last]))
        self.assertEqual(
            self.ids_in("old/tokens.h5"), self.encode("".join(f"{line}<|endoftext|>" for line in LINES[:8]))
        )
        self.program("weft-ckpt", "export", RELEASED / "run", "out")
        self.program("weft-ckpt", "verify", RELEASED / "run")


class Branches(DataTest):
    def setUp(self):
        super().setUp()
        self.write("a.jsonl", rows_of_lengths(range(2, 22)))
        self.write("b.jsonl", rows_of_lengths(range(22, 42)))

    def go(self, out, **settings):
        return self.fit(out, **{"data_train": "a.jsonl", "train_batch": 1, "optimizer_lr": 0.01} | settings)

    def column(self, out, name):
        return [row[name] for row in self.metrics(out)]

    def test_epochs_and_the_schedule_count_from_the_branch(self):
        schedule = {"optimizer_schedule": "cosine", "optimizer_warmup": 4}
        self.go("run", train_steps=33, **schedule)
        job = {"data_train": "b.jsonl", "train_epochs": 2, **schedule}
        self.go("alone", **job)
        self.write("branch/STOP", "")
        for status in (75, 0):
            self.go("branch", train_init_from="run", status=status, **job)
        self.assertEqual(self.column("branch", "step"), list(range(34, 74)))
        self.assertEqual(self.column("branch", "lr"), self.column("alone", "lr"))
        self.assertEqual(self.column("branch", "epoch"), [step / 20 for step in range(1, 41)])
        self.assertEqual(sorted(self.column("branch", "step_tokens")), sorted(2 * list(range(22, 42))))

    def test_each_schedule_anneals(self):
        self.go("run", train_steps=30, optimizer_warmup=5)
        left = [1 - step / 20 for step in range(1, 21)]
        shapes = {"linear": left, "wsd": left, "cosine": [(1 - math.cos(math.pi * x)) / 2 for x in left]}
        for schedule, shape in shapes.items():
            self.go(
                schedule, train_init_from="run", train_steps=50, optimizer_schedule=schedule, optimizer_decay_steps=20
            )
            for have, want in zip(self.column(schedule, "lr"), shape, strict=True):
                self.assertAlmostEqual(have, 0.01 * want)

    def test_a_branch_that_repeats_its_run_keeps_its_schedule(self):
        job = {"train_steps": 12, "optimizer_schedule": "cosine", "optimizer_warmup": 3}
        self.go("run", output_keep_every=6, **job)
        self.go("again", train_init_from=self.checkpoints("run")[0], **job)
        self.assertEqual(self.curve("again"), self.curve("run")[6:])

    def test_other_weights_for_the_sources_repeat_no_row(self):
        def mix(out, steps, *weights):
            shares = ["--data.weights", *weights] if weights else []
            self.fit(out, "--data.train", "a.jsonl", "b.jsonl", *shares, train_batch=1, train_steps=steps)

        for out, first in [("weighted", [3, 1]), ("pooled", [])]:
            mix(out, 12, *first)
            mix(out, 24, 1, 2)
            taken = self.column(out, "step_tokens")
            self.assertEqual(len(set(taken)), 24, taken)
            self.assertEqual(sum(tokens < 22 for tokens in taken[12:]), 4)
