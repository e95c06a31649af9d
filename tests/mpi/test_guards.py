"""weft replaces only what it wrote, and never an input."""

import json
import os
import shutil
import signal
import subprocess
import time

from harness import BIN, CASES, flags
from test_data import LINES, DataTest, json_lines

NOTES = "what I found on Monday\n"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Guards(DataTest):
    def setUp(self):
        super().setUp()
        self.write("a.txt", "\n".join(LINES))
        self.job = flags(model_path=self.model, data_train="a.txt", train_steps=2, train_batch=2, data_seq_len=16)

    def commands(self):
        """Each ends with the flag that names its output."""
        return [
            ["weft-train", *self.job, "--output.dir", "traced", "--trace"],
            ["weft-plan", "schedule", *self.job, "--ranks", 2, "--parallel.pp", 2, "--svg"],
            ["weft-data", "tokenize", "--tokenizer", self.model, "a.txt", "--output"],
        ]

    def assert_refused(self, command, *parts):
        before = contents(self.dir)
        self.assert_one_message(self.program(*command, status=2), *parts)
        self.assertEqual(contents(self.dir), before)

    def test_an_input_is_never_written_under_any_name(self):
        (self.dir / "link").symlink_to("a.txt")
        os.link(self.dir / "a.txt", self.dir / "twin")
        for command in self.commands():
            for name in ("a.txt", "model/../a.txt", "link", "twin", "model/tokenizer.json"):
                self.assert_refused([*command, name, "--force"], name, "input")

    def test_another_file_needs_force_and_an_earlier_output_does_not(self):
        for command in self.commands():
            self.write("notes", NOTES)
            self.assert_refused([*command, "notes"], "notes", "--force")
            for words in (["--force"], []):
                shutil.rmtree(self.dir / "traced", ignore_errors=True)
                self.program(*command, "notes", *words)
                self.assertNotEqual((self.dir / "notes").read_bytes(), NOTES.encode())

    def test_a_run_spares_files_of_its_own_names(self):
        for name in ("job.toml", "metrics.jsonl", "status.json"):
            shutil.rmtree(self.dir / "mine", ignore_errors=True)
            self.write(f"mine/{name}", NOTES)
            self.assert_refused(["weft-train", *self.job, "--output.dir", "mine"], name, "--force")
        self.write("mine/2-plan.txt", NOTES)
        self.assert_refused(["weft-train", *self.job, "--output.dir", "run", "--dump", "mine"], "2-plan.txt")
        for steps in (2, 3):
            self.program("weft-train", *self.job, "--output.dir", "run", "--dump", "passes", "--train.steps", steps)

    def test_predictions_spare_the_rows_that_they_are_for(self):
        case = CASES / "bert-classify"
        shutil.copy(case / "train.jsonl", self.dir / "dev.jsonl")
        command = ["weft-train", case / "job.toml", "--data.eval", "dev.jsonl", "--eval-only", "--predictions"]
        self.assert_refused([*command, "dev.jsonl", "--force"], "input", "data.eval")
        self.assert_refused([*command, "a.txt"], "--force")
        for _ in range(2):
            self.program(*command, "p.jsonl")

    def test_output_that_is_lost_is_a_failure(self):
        self.program("weft-train", *self.job, "--output.dir", "run")
        for command in (
            ["weft-plan", "slurm", *self.job, "--output.dir", "next", "--ranks", "2"],
            ["weft-ckpt", "list", "run"],
            ["weft-sample", "run", "--tokens", "3"],
            ["weft-data", "--help"],
            ["weft-train", *self.job, "--output.dir", "run", "--json"],
        ):
            with open("/dev/full", "w") as full:
                done = subprocess.run(
                    [BIN / command[0], *command[1:]], stdout=full, stderr=subprocess.PIPE, text=True, cwd=self.dir
                )
            self.assertEqual(done.returncode, 1, (command, done.stderr))
            self.assert_one_message(done, "standard output")

    def test_a_trace_that_cannot_be_written_costs_no_checkpoint(self):
        (self.dir / "traces").mkdir()
        command = [BIN / "weft-train", *self.job, "--output.dir", "run", "--trace", "traces/t.json"]
        # The run waits on its log, a pipe that is full, while the trace's folder goes.
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        with self.assertRaises(BlockingIOError):
            while True:
                os.write(writer, b" ")
        os.set_blocking(writer, True)
        with subprocess.Popen(command, cwd=self.dir, stdout=writer, stderr=subprocess.PIPE, text=True) as run:
            os.close(writer)
            while run.poll() is None and not (self.dir / "run/.lock").exists():
                time.sleep(0.01)
            shutil.rmtree(self.dir / "traces")
            with open(reader, "rb") as log:
                log.read()
            self.assertIn("trace could not be written", run.stderr.read())
        self.assertEqual(run.returncode, 1)
        self.assertEqual([path.name for path in self.checkpoints("run")], ["step-00000002.h5"])


class Exports(DataTest):
    def setUp(self):
        super().setUp()
        self.write("text.jsonl", json_lines({"text": line} for line in LINES))
        self.fit("run", data_train="text.jsonl", data_seq_len=24)

    def export(self, *words, **options):
        return self.program("weft-ckpt", "export", *words, **options)

    def test_another_models_folder_needs_force_and_the_runs_own_start_is_never_written(self):
        self.export("run", "start")
        self.fit("tuned", model_path="start", data_train="text.jsonl")
        shutil.copytree(CASES / "gpt2" / "model", self.dir / "other")
        self.write("other/merges.txt", "a b\n")
        before = contents(self.dir)
        self.assert_one_message(self.export("tuned", "start", "--force", status=2), "model.path")
        self.assert_one_message(self.export("tuned", "other", status=2), "--force")
        self.assertEqual(contents(self.dir), before)
        self.export("tuned", "other", "--force")
        self.export("tuned", "fresh")
        self.assertEqual(contents(self.dir / "other"), contents(self.dir / "fresh"))

    def test_an_export_replaces_all_of_the_last_one_and_keeps_what_the_user_added(self):
        self.write("chats.jsonl", json_lines([{"messages": [{"role": "assistant", "content": "hi"}]}]))
        self.fit("chat", data_train="chats.jsonl", data_chat_template="chatml")
        self.train("ids")
        self.export("ids", "fresh")
        # A folder within keeps the two from being swapped.
        for index, added in enumerate(["README.md", "results/a.txt"]):
            self.export("chat", f"out{index}", "--shard-bytes", 50000)
            self.write(f"out{index}/{added}", NOTES)
            self.export("ids", f"out{index}")
            self.assertEqual(contents(self.dir / f"out{index}"), contents(self.dir / "fresh") | {added: NOTES.encode()})
        self.assertEqual(list(self.dir.glob(".*")), [])

    def test_a_file_of_an_export_that_the_user_has_edited_needs_force(self):
        self.export("run", "out")
        self.write("out/generation_config.json", '{"temperature": 0.6}')
        self.assert_one_message(self.export("run", "out", status=2), "generation_config.json", "--force")

    def test_a_killed_export_leaves_the_last_one_whole(self):
        self.export("run", "out", "--shard-bytes", 1)
        before = contents(self.dir / "out")
        self.fit("run", data_train="text.jsonl", data_seq_len=24, train_steps=3)
        self.export("run", "fresh", "--shard-bytes", 1)
        after = contents(self.dir / "fresh")
        first = self.dir / "out" / min(name for name in before if name.startswith("model-"))
        inode = first.stat().st_ino
        with subprocess.Popen(
            [BIN / "weft-ckpt", "export", "run", "out", "--shard-bytes", "1"], cwd=self.dir
        ) as export:
            while export.poll() is None and first.stat().st_ino == inode and not any(self.dir.glob(".out*/model-*")):
                pass
            export.send_signal(signal.SIGKILL)
        self.assertTrue(contents(self.dir / "out") in (before, after))
        self.export("run", "out", "--shard-bytes", 1)
        self.assertEqual(contents(self.dir / "out"), after)
        self.assertEqual(list(self.dir.glob(".*")), [])

    def test_an_export_states_its_end_token_and_its_context(self):
        self.export("run", "out")
        config, generation, tokenizer = (
            json.loads((self.dir / "out" / f"{name}config.json").read_text())
            for name in ("", "generation_", "tokenizer_")
        )
        (end,) = self.encode("<|endoftext|>")
        self.assertEqual((config["eos_token_id"], generation["eos_token_id"]), (end, end))
        self.assertEqual(tokenizer["eos_token"], "<|endoftext|>")
        self.assertEqual(config["max_position_embeddings"], 24)
