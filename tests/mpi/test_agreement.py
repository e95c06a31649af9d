"""Ranks that were given different jobs, or see different files. Each rank works in a folder of its own."""

import json
import os
import shutil
import socket
import subprocess

import test_data
import test_scanning
from harness import BIN, CASES, flags, mpirun
from test_data import LINES, TOKENIZER, json_lines

JOB = """model.path = "model"
data = {train = "data", eval = "held/*.jsonl", seq_len = 16}
train = {steps = 2, batch = 6}
"""


def flip(path, old, new):
    content = path.read_bytes()
    assert old in content and len(old) == len(new)
    path.write_bytes(content.replace(old, new, 1))


class Agreement(test_data.DataTest):
    def setUp(self):
        super().setUp()
        self.write("a/job.toml", JOB)
        shutil.copytree(CASES / "llama" / "model", self.dir / "a/model")
        for name, first in (("data/0", 1), ("data/1", 11), ("held/0", 21)):
            self.write(f"a/{name}.jsonl", json_lines({"input_ids": [first, i + 1, 7, 8]} for i in range(9)))

    def copy(self):
        shutil.rmtree(self.dir / "b", ignore_errors=True)
        return shutil.copytree(self.dir / "a", self.dir / "b", copy_function=shutil.copyfile)

    def launch(self, folders, *words, last=(), wrap=(), status=0, out="run"):
        """`last` is for the last rank's flags, and `wrap` goes before its program."""
        command = mpirun(1)[:-2]
        for rank, folder in enumerate(folders):
            is_last = rank + 1 == len(folders)
            command += [
                "-np",
                1,
                "-wdir",
                self.dir / folder,
                *(wrap if is_last else ()),
                BIN / "weft-train",
                "job.toml",
            ]
            command += ["--output.dir", self.dir / out, *words, *(last if is_last else (":",))]
        return self.run_command(*command, status=status, env=os.environ | {"OMPI_MCA_odls_base_sigkill_timeout": "0"})

    def assert_blames(self, done, rank, *parts):
        self.assert_one_message(done, f"on host {socket.gethostname()} (rank {rank}), but", *parts)
        self.assertFalse((self.dir / "run").exists())

    def test_copies_in_other_places_train_as_one_folder_does(self):
        self.launch("aa", out="shared")
        (self.copy() / "data").rename(self.dir / "b/elsewhere")
        own = flags(data_train="elsewhere", train_threads=1)
        self.launch("ab", "--train.steps", 1, last=own)
        with test_scanning.opens_in(self.dir / "b/model") as opens:
            self.launch("ab", last=own)
        self.assertEqual(self.curve("run"), self.curve("shared"))
        self.assertNotIn("model.safetensors", opens, "copies are compared once")
        flip(self.dir / "b/elsewhere/1.jsonl", b"5, 7", b"5, 9")
        self.assert_one_message(self.launch("ab", last=own, status=1), "elsewhere/1.jsonl: has the checksum")

    def test_a_file_that_differs_is_named_with_the_minority(self):
        weights = (self.dir / "a/model/model.safetensors").read_bytes()
        for name, change, message, folders in [
            ("model/model.safetensors", lambda path: path.unlink(), "is missing", "baa"),
            ("model/model.safetensors", lambda path: path.write_bytes(weights[:-4] + bytes(4)), "checksum", "aba"),
            ("model/config.json", lambda path: flip(path, b" ", b"\t"), "checksum", "ab"),
            ("data/1.jsonl", lambda path: path.write_text(path.read_text()[:-30]), "bytes", "ba"),
            ("data/1.jsonl", lambda path: flip(path, b"5, 7", b"5, 9"), "checksum", "baa"),
            ("data/0.jsonl", lambda path: path.unlink(), "is missing", "ab"),
            ("held/1.jsonl", lambda path: path.write_text("{}"), "has 2 bytes", "aab"),
            ("job.toml", lambda path: flip(path, b"batch = 6", b"batch = 4"), "train.batch is 4", "ab"),
        ]:
            with self.subTest(name=name, message=message):
                change(self.copy() / name)
                self.assert_blames(self.launch(folders, status=1), folders.index("b"), f" {name}: ", message)

    def test_eval_only_compares_too(self):
        (self.copy() / "held/0.jsonl").unlink()
        self.assert_blames(self.launch("ba", "--eval-only", status=1), 0, "held/*.jsonl: no file matches")

    def test_a_shard_and_the_tokenizer_are_compared(self):
        model = self.dir / "a/model"
        (model / "model.safetensors").rename(model / "part-1.safetensors")
        self.write(model / "model.safetensors.index.json", json.dumps({"weight_map": {"x": "part-1.safetensors"}}))
        (self.copy() / "model/part-1.safetensors").unlink()
        self.assert_blames(self.launch("ab", status=1), 1, "model/part-1.safetensors: is missing")
        self.write("a/words.json", json.dumps(TOKENIZER))
        flip(self.copy() / "words.json", b'"i n"', b'"n i"')
        self.assert_blames(self.launch("ab", "--model.tokenizer", "words.json", status=1), 1, "words.json: has the")

    def test_other_flags_are_bad_input(self):
        self.assert_blames(self.launch("aa", last=flags(optimizer_lr=0.5), status=2), 1, "optimizer.lr is 0.5")
        self.assert_blames(self.launch("aa", last=["--eval-only"], status=2), 1, "--eval-only is given")

    def test_a_host_with_its_own_mounts_is_named(self):
        if subprocess.run(["unshare", "--mount", "--uts", "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("there is no right to make namespaces")
        self.write("other.jsonl", json_lines({"text": line} for line in LINES))
        script = 'hostname far && mount --bind ../other.jsonl data/1.jsonl && exec "$@"'
        done = self.launch("aaa", wrap=["unshare", "--mount", "--uts", "sh", "-c", script, "sh"], status=1)
        self.assert_one_message(done, "data/1.jsonl: has", "on host far (rank 2)", "on 2 other ranks")
