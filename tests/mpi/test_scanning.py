"""What a launch opens and parses, the run's index of its data, and the parts of a corpus."""

import array
import collections
import contextlib
import ctypes
import gzip
import json
import os
import shutil
import struct

import test_data
from harness import BIN, ROOT
from test_data import LINES, json_lines

INDEX = ".data-index"


@contextlib.contextmanager
def opens_in(folder):
    """Counts, by name, how often any process opens the folder's files."""
    is_open, is_closed = 0x20, 0x10  # with the closes between them, opens are not merged
    libc = ctypes.CDLL(None)
    watch = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(watch, bytes(folder), is_open | is_closed) >= 0
    counts = collections.Counter()
    try:
        yield counts
        with contextlib.suppress(BlockingIOError):
            events = os.read(watch, 1 << 20)
            while events:
                _, mask, _, length = struct.unpack_from("iIII", events)
                if mask == is_open:
                    counts[events[16 : 16 + length].rstrip(b"\0").decode()] += 1
                events = events[16 + length :]
    finally:
        os.close(watch)


class Scanning(test_data.DataTest):
    def write_text_of_every_kind(self):
        chat = [{"role": "user", "content": "the hat?"}, {"role": "assistant", "content": "in a tin"}]
        self.write("data/a.txt", " ".join(LINES[:9]))
        self.write("data/b.jsonl.gz", gzip.compress(json_lines({"text": line} for line in LINES[:9]).encode()))
        self.write("data/c.jsonl", json_lines([{"prompt": "the hat:", "completion": " in a tin"}, {"messages": chat}]))

    def test_more_ranks_open_no_more_text_and_a_resume_opens_none(self):
        self.write_text_of_every_kind()
        settings = {"data_train": "data", "data_pack": True}
        with opens_in(self.dir / "data") as alone:
            self.fit("alone", train_steps=4, **settings)
        with opens_in(self.dir / "data") as first:
            self.fit("run", ranks=2, **settings)
        with opens_in(self.dir / "data") as later:
            self.fit("run", ranks=2, train_steps=4, **settings)
        self.assertEqual((first, later), (alone, {}))
        self.assert_curves_close("run", self.curve("alone"))
        self.assertIn("<|im_start|>", self.exported("run").with_name("chat_template.jinja").read_text())

    def test_a_rank_opens_only_the_files_whose_rows_it_takes(self):
        self.tokenize(self.write("a.txt", " ".join(LINES)))
        for i in range(6):
            self.write(f"data/{i}.h5", (self.dir / "t.h5").read_bytes())
            self.write(f"data/{i}.jsonl", json_lines({"input_ids": [i, 2, 3]} for _ in range(9)))
        (self.model / "tokenizer.json").unlink()  # the files bring theirs
        self.fit("run", data_train="data", data_shuffle=False)
        with opens_in(self.dir / "data") as opens:
            self.fit("run", ranks=2, data_train="data", data_shuffle=False, train_steps=3)
        self.assertEqual(set(opens), {"0.h5"})
        self.assertLessEqual(opens["0.h5"], 2)

    def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(self):
        path = self.dir / self.write("a.jsonl", json_lines({"prompt": line, "completion": " a"} for line in LINES))
        self.fit("run", data_train=path)
        before = path.stat()
        path.write_text(path.read_text().replace("mill", "moor"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        self.assertIn("content of data.train has changed", self.fit("run", data_train=path, train_steps=3).stdout)

    def test_the_index_does_not_hide_another_tokenizer(self):
        for name, row in {"a.jsonl": {"text": "the hat"}, "b.jsonl": {"prompt": "the", "completion": " hat"}}.items():
            settings = {"data_train": self.write(name, json_lines([row]))}
            self.write("model/tokenizer_config.json", "{}")
            self.fit(f"{name}-run", **settings)
            self.write("model/tokenizer_config.json", json.dumps({"additional_special_tokens": ["e"]}))
            done = self.fit(f"{name}-run", train_steps=3, status=2, **settings)
            self.assert_one_message(done, "got other tokens from the same data")

    def test_an_index_that_is_stale_damaged_or_the_users_changes_nothing(self):
        self.write_text_of_every_kind()
        self.fit("first", data_train="data")
        index = (self.dir / "first" / INDEX).read_bytes()
        ids = array.array("i", self.encode(" weaver")).tobytes()
        spoiled = index.replace(ids, bytes(len(ids)))
        for out, content in {"none": b"", "kept": index, "cut": index[:-9], "spoiled": spoiled, "own": b"mine"}.items():
            shutil.copytree(self.dir / "first", self.dir / out)
            self.write(f"{out}/{INDEX}", content)
            done = self.fit(out, data_train="data", train_steps=4, data_seq_len=8)
            self.assertEqual(self.curve(out), self.curve("none"), out)
            self.assertEqual((self.dir / out / INDEX).read_bytes() == content, out == "own")
        self.assertIn("is not an index that weft wrote", done.stdout)
        (self.dir / "first" / INDEX).unlink()
        self.fit("first", data_train="data")
        self.assertFalse((self.dir / "first" / INDEX).exists(), "a finished run changes no file")


class Labels(test_data.DataTest):
    case = "bert-mlm"

    def test_a_resume_keeps_the_classes_and_the_length_without_the_table(self):
        self.write(
            "data/a.csv", "text,label\n" + "".join(f"{line[:9]},{'ab'[i % 2]}\n" for i, line in enumerate(LINES))
        )
        settings = {"data_train": "data", "data_seq_len": "auto", "ranks": 2}
        self.fit("whole", train_steps=4, **settings)
        self.fit("run", **settings)
        with opens_in(self.dir / "data") as opens:
            self.fit("run", train_steps=4, **settings)
        self.assertEqual(opens, {})
        self.assertEqual(self.curve("run"), self.curve("whole"))


class Parts(test_data.DataTest):
    def setUp(self):
        super().setUp()
        for i in range(4):
            for corpus in ("mill", "moor"):
                rows = ({"text": line.replace("mill", corpus)} for line in LINES[i::4] + LINES[1:2])
                self.write(f"{corpus}/{i}.jsonl", json_lines(rows))
        (self.dir / "parts").mkdir()

    def part(self, index, count, *words, corpus="mill"):
        self.tokenize(corpus, "--shard", f"{index}/{count}", *words, output=f"parts/{corpus}-{index}.h5")

    def test_a_set_that_overlaps_or_has_gaps_is_refused(self):
        for index in (0, 1, 3):
            self.part(index, 4)
        self.assert_one_message(self.fit("no", data_train="parts", status=2), "is missing part 2 of", "--shard I/4")
        self.assertIn("is only part 3 of 4", self.fit("one", data_train="parts/mill-3.h5").stdout)
        self.part(2, 4)
        shutil.copy(self.dir / "parts/mill-2.h5", self.dir / "parts/old.h5")
        self.assert_one_message(self.fit("no", data_train="parts", status=2), "old.h5: is part 2 of 4, as is")
        (self.dir / "parts/old.h5").unlink()
        for index in (0, 1):
            self.part(index, 2)
        self.assert_one_message(self.fit("no", data_train="parts", status=2), "is part 0 of 2", "is part 2 of 4")

    def test_two_corpora_and_held_out_parts_go_together(self):
        for index in range(2):
            self.part(index, 2, "--eval-output", f"parts/held-{index}.h5", "--eval-fraction", 0.2)
            self.part(index, 2, corpus="moor")
        self.fit("shares", data_train="parts", data_eval="parts/held-*.h5")
        self.fit("whole", data_train="parts/m*.h5", data_eval="parts/mill-1.h5")
        self.part(1, 2)
        done = self.fit("no", data_train="parts", data_eval="parts/held-*.h5", status=2)
        self.assert_one_message(done, "held-1.h5: was not written with parts/mill-1.h5")

    def task(self, index, array, status=0, corpus="mill"):
        slurm = {
            "ARRAY_TASK_ID": index,
            "ARRAY_TASK_COUNT": len(array),
            "ARRAY_TASK_MAX": max(array),
            "CPUS_PER_TASK": 1,
        }
        environment = os.environ | {f"SLURM_{name}": str(value) for name, value in slurm.items()}
        environment["PATH"] = f"{BIN}:{environment['PATH']}"
        script = ROOT / "jobs/slurm/tokenize.sbatch"
        return self.run_command("bash", script, self.model, "parts", corpus, env=environment, status=status)

    def test_an_array_that_is_retried_in_part_keeps_its_count(self):
        self.assertIn("has no parts yet", self.task(2, [2, 3], status=2).stderr)
        for index in (2, 3):
            self.task(index, range(4))
        self.task(0, [0, 1])
        (self.dir / "parts/.parts").unlink()
        self.task(1, [0, 1])
        parts = [
            json.loads(self.program("weft-data", "inspect", path, "--json").stdout)
            for path in self.dir.glob("parts/*.h5")
        ]
        self.assertEqual(sorted((part["part"], part["parts"]) for part in parts), [(i, 4) for i in range(4)])
        self.assertEqual(sum(part["documents"] for part in parts), len(LINES) + 4)
        self.assertIn("is part 1 of 4 already", self.task(1, [1]).stdout)
        self.assertIn("is for 4 parts", self.task(0, range(8), status=2).stderr)
        self.assertIn("but of other inputs", self.task(0, range(4), status=2, corpus="moor").stderr)
        self.tokenize("mill", "--shard", "3/5", output="parts/part-00003.h5")
        self.assertIn("is part 3 of 5, and this is to be part 3 of 4", self.task(3, [3], status=2).stderr)
