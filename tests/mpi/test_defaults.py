"""What a job gets when it says nothing, and what evaluation counts."""

import json
import math
import os

import tomllib
from harness import CASES, ROOT, flags
from test_data import LINES, DataTest, json_lines


class Defaults(DataTest):
    def setUp(self):
        super().setUp()
        self.write("text.txt", "\n".join(LINES))

    def bare(self, out, *words, **settings):
        self.program("weft-train", *flags(**{"model_path": self.model, "output_dir": out} | settings), *words)
        return tomllib.loads((self.dir / out / "job.toml").read_text())

    def test_trained_weights_get_a_low_rate_that_warms_up_and_decays(self):
        job = {"data_train": "text.txt", "data_seq_len": 8, "train_batch": 1, "train_steps": 100}
        self.bare("random", **job)
        self.assertEqual({row["lr"] for row in self.metrics("random")}, {3e-4})
        self.bare("tuned", model_path=self.exported("random").parent, **job)
        self.bare("reloaded", train_init_from="random", train_init="weights", **job)
        for out in ("tuned", "reloaded"):
            rates = [row["lr"] for row in self.metrics(out)]
            self.assertEqual((max(rates), rates.index(max(rates))), (2e-5, 2))
            self.assertEqual(rates[2:], sorted(set(rates[2:]), reverse=True))
            self.assertAlmostEqual(rates[-1], 2e-6)

    def test_examples_get_three_epochs_and_a_length_that_fits_them(self):
        self.model = self.random_model(
            "llama", "long", vocab_size=256, max_position_embeddings=4096, num_hidden_layers=1
        )
        for longest, seq_len in [(40, 48), (1500, 1504)]:
            self.write("rows.jsonl", json_lines({"input_ids": [7] * length} for length in (3, longest, 9, 5)))
            saved = self.bare(f"run{longest}", data_train="rows.jsonl", train_batch=2)
            self.assertEqual((saved["train"]["steps"], saved["data"]["seq_len"]), (6, seq_len))
            last = self.metrics(f"run{longest}")[-1]
            self.assertEqual((last["epoch"], last["tokens"]), (3, 3 * (longest + 17)))
        self.assertEqual(saved["output"]["checkpoint_minutes"], 30)

    def test_the_planner_takes_the_length_and_the_rows_that_the_run_will(self):
        self.write("it's here.jsonl", json_lines({"input_ids": [7] * length} for length in (3, 20, 9, 5)))
        job = flags(model_path=self.model, data_train="it's here.jsonl", train_batch=2, train_threads=1)
        planned, explicit = (
            json.loads(
                self.program(
                    "weft-plan", "fit", *job, "--cluster", ROOT / "jobs/clusters/h100.toml", "--json", *words
                ).stdout
            )
            for words in ([], flags(train_steps=6, data_seq_len=32))
        )
        self.assertEqual(planned, explicit)
        self.program(
            "weft-plan",
            "search",
            *job,
            "--ranks",
            1,
            "--train.epochs",
            2,
            "--output",
            "found.toml",
            "--cluster",
            ROOT / "jobs/clusters/h100.toml",
        )
        self.assertEqual(tomllib.loads((self.dir / "found.toml").read_text())["train"]["epochs"], 2)
        (self.dir / "it's here.jsonl").unlink()
        self.assertIn("cannot be read here", self.program("weft-plan", "chunks", *job).stderr)

    def test_trained_weights_get_no_guessed_mask_token(self):
        self.write("ids.jsonl", json_lines([{"input_ids": list(range(5, 25))}]))
        said = self.train("run", case="bert-mlm", data_train="ids.jsonl", status=2)
        self.assert_one_message(said, "data.mask_token")
        self.train("run", case="bert-mlm", data_train="ids.jsonl", data_mask_token=4)

    def test_a_length_in_tokens_and_a_warm_up_as_a_share(self):
        job = {"data_train": "text.txt", "data_seq_len": 10, "train_batch": 5, "optimizer_warmup": 0.25}
        self.bare("run", train_tokens="1e3", **job)
        rows = self.metrics("run")
        self.assertAlmostEqual(rows[-1]["tokens"], 1025, delta=35)
        self.assertEqual([row["lr"] for row in rows].index(3e-4) + 1, math.ceil(len(rows) / 4))
        self.assertTrue(all(0 < row["mfu"] < 1 for row in rows))
        (events,) = (self.dir / "run/tensorboard").iterdir()
        for name in (b"mfu", b"epoch", b"\x06tokens"):
            self.assertEqual(events.read_bytes().count(name), len(rows))

    def test_the_best_checkpoint_is_kept_named_and_exported(self):
        self.write("few.jsonl", json_lines({"text": line} for line in LINES[:4]))
        self.write("held.jsonl", json_lines({"text": line.replace("had", "spun")} for line in LINES[30:38]))
        job = {"data_train": "few.jsonl", "data_eval": "held.jsonl", "optimizer_lr": 0.02, "eval_every": 4}
        job |= {"output_checkpoint_every": 25, "output_keep": 1, "data_seq_len": 32}
        self.fit("run", train_steps=40, **job)
        done = self.fit("run", "--json", train_steps=60, ranks=2, **job)
        loss, step = min((row["eval_loss"], row["step"]) for row in self.metrics("run") if "eval_loss" in row)
        self.assertLess(step, 40)
        best, last = (str(path) for path in self.checkpoints("run"))
        self.assertEqual((best[-11:], last[-11:]), (f"{step:08}.h5", "00000060.h5"))
        self.assertTrue(os.path.samefile(self.dir / json.loads(done.stdout)["best_checkpoint"], best))
        self.assertRegex(done.stderr, f"best .*{step:08}.h5")
        self.program("weft-ckpt", "export", "run", "out", "--best")
        scored = self.fit("none", "--eval-only", "--json", model_path="out", **job)
        self.assertAlmostEqual(json.loads(scored.stdout)["loss"], loss, 5)

    def test_a_path_that_is_not_utf8_stays_in_the_saved_job(self):
        name = os.fsdecode(b"caf\xe9.txt")
        self.write(name, "\n".join(LINES))
        self.program(
            "weft-train",
            *flags(model_path=self.model, data_train=name, output_dir="run", train_steps=1),
            errors="replace",
        )
        self.program("weft-train", "run/job.toml", "--train.steps", 2, errors="replace")
        self.assertEqual(len(self.metrics("run")), 2)


class HeldOut(DataTest):
    def classify(self, *words, **settings):
        command = ["weft-train", CASES / "bert-classify" / "job.toml", *flags(output_dir="run", **settings), *words]
        return json.loads(self.program(*command, "--json").stdout)

    def sorted_rows(self):
        rows = [{"input_ids": [5, 6, 7], "label": i // 300, "id": f"r{i}"} for i in range(600)]
        return self.write("sorted.jsonl", json_lines(rows))

    def test_the_sample_is_spread_over_a_sorted_file(self):
        job = {"data_eval": self.sorted_rows(), "train_steps": 1}
        sampled, whole = self.classify(**job), self.classify("--eval-only", **job)
        self.assertEqual(whole["rows"], 600)
        self.assertAlmostEqual(sampled["eval_loss"], whole["loss"], 4)

    def test_a_runs_saved_job_predicts_every_row_with_its_id(self):
        self.classify(data_eval=self.sorted_rows(), train_steps=1)
        self.program("weft-train", "run/job.toml", "--eval-only")
        lines = (self.dir / "run/predictions.jsonl").read_text().splitlines()
        self.assertEqual([json.loads(line)["id"] for line in lines], [f"r{i}" for i in range(600)])

    def test_each_file_has_its_loss_in_any_layout(self):
        self.write("held/a.jsonl", json_lines([{"input_ids": [5, 6, 7]}] * 300))
        self.write("held/b.jsonl", json_lines([{"input_ids": [9, 9, 9, 9]}] * 3))
        self.write("rows.jsonl", json_lines([{"input_ids": [5, 6, 7]}]))
        job = {"data_train": "rows.jsonl", "data_seq_len": 4, "eval_rows": 10}
        for ranks in (1, 3):
            self.fit(f"run{ranks}", data_eval="held", ranks=ranks, **job)
            last = self.metrics(f"run{ranks}")[-1]
            a, b = (
                json.loads(self.fit(f"run{ranks}", "--eval-only", "--json", data_eval=name, **job).stdout)["loss"]
                for name in ("held/a.jsonl", "held/b.jsonl")
            )
            for have, want in zip(last["eval_losses"].values(), (a, b), strict=True):
                self.assertAlmostEqual(have, want, 4)
            self.assertAlmostEqual(last["eval_loss"], (600 * a + 9 * b) / 609, 4)

    def test_eval_only_says_which_rows_and_which_weights_it_scored(self):
        self.train("run")
        for out, step, doubts in [("run", 6, 1), ("rnu", 0, 2)]:
            command = [*self.train_command(out), "--eval-only"]
            said = self.run_command(*command).stdout
            self.assertIn("training data", said)
            self.assertEqual("starting weights" in said, step == 0)
            found = json.loads(self.run_command(*command, "--json").stdout)
            self.assertEqual((found["data"], found["step"], len(found["notices"])), ("data.train", step, doubts))
