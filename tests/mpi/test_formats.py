"""JSON arrays, Parquet and Arrow files, and the folders of published data sets."""

import gzip
import json
import os
import shutil
import sys
import unittest

from harness import BIN
from test_chats import CALL, CHAT, THINKING, TOOLS, ChatTest, turns
from test_data import LINES, json_lines

sys.path.append(str(BIN.parent / "arrow"))  # where the build has fetched it
try:
    import pyarrow
    import pyarrow.parquet

    HAS_ARROW = (BIN.parent / "lib" / "libweft-arrow.so").exists()
except ImportError:
    HAS_ARROW = False

ROWS = [{"messages": turns(line, 'a "quoted" [1, {2}] \\ é\n'), "tools": None} for line in LINES * 5]
ROWS += [{"messages": [CHAT[0], {"role": "assistant", "content": "", "tool_calls": [CALL]}], "tools": TOOLS}]
ROWS = json.loads(json.dumps(ROWS, sort_keys=True))  # as pyarrow orders the fields that it infers


class FormatTest(ChatTest):
    def setUp(self):
        super().setUp()
        self.write("model/chat_template.jinja", THINKING)
        self.expected = self.render_file(self.write("twin.jsonl", json_lines(ROWS)))

    def assert_trains_as_its_twin(self, name):
        self.tokenize(name)
        for out, data in (("twin", "twin.jsonl"), ("own", name), ("tokens", "t.h5")):
            self.fit(out, data_train=data, ranks=2)
            self.assertEqual(self.curve(out), self.curve("twin"))


class JsonArrays(FormatTest):
    def test_they_give_the_rows_of_their_twin(self):
        pretty = json.dumps(ROWS, indent=2, ensure_ascii=False)
        for name, content in {
            "line.json": json.dumps(ROWS),
            "pretty.json": pretty,
            "packed.json.gz": gzip.compress(pretty.encode()),
            "windows.json": pretty.replace("\n", "\r\n").encode("utf-16"),
        }.items():
            self.assertEqual(self.render_file(self.write(name, content)), self.expected, name)
        self.assert_trains_as_its_twin("pretty.json")

    def test_a_fault_has_the_files_own_line(self):
        for content, message in [
            ('[\n{"text":\n"a"},\n\n{"messages": 3}]', "a.json:5: messages must be a list"),
            ('[{"text": "a"},\n', "ends before it is complete"),
            ('["a", "b"]', "must hold objects"),
            ('[{"text": "a"}]\n[{"text": "b"}]', "a.json:2: more follows"),
        ]:
            self.assert_one_message(self.render_file(self.write("a.json", content), status=2), message)


@unittest.skipUnless(HAS_ARROW, "it needs a weft with Apache Arrow, and pyarrow")
class Tables(FormatTest):
    def test_parquet_gives_the_rows_of_its_twin_under_every_codec(self):
        for codec in ("none", "snappy", "gzip", "zstd", "brotli", "lz4"):
            pyarrow.parquet.write_table(
                pyarrow.Table.from_pylist(ROWS), self.dir / "a.parquet", compression=codec, row_group_size=200
            )
            self.assertEqual(self.render_file("a.parquet"), self.expected, codec)
        self.assert_trains_as_its_twin("a.parquet")

    def test_arrow_streams_and_files_do_too(self):
        table = pyarrow.Table.from_pylist(ROWS)
        for writer in (pyarrow.ipc.new_stream, pyarrow.ipc.new_file):
            with writer(
                str(self.dir / "a.arrow"), table.schema, options=pyarrow.ipc.IpcWriteOptions(compression="zstd")
            ) as out:
                out.write_table(table, max_chunksize=170)
            self.assertEqual(self.render_file("a.arrow"), self.expected)

    def test_columns_of_other_types_are_read_or_passed_over(self):
        count = len(LINES)
        columns = {
            "image": pyarrow.array([b"\x89PNG\xff"] * count),
            "day": pyarrow.array([1] * count, pyarrow.date32()),
            "score": [float("nan")] * count,
        }
        self.tokenize(self.write("text.jsonl", json_lines({"text": line} for line in LINES)), output="twin.h5")
        for text in (
            pyarrow.array(LINES, pyarrow.large_string()),
            pyarrow.array(LINES).dictionary_encode(),
            pyarrow.array(LINES, pyarrow.binary()),
        ):
            pyarrow.parquet.write_table(pyarrow.table(columns | {"text": text}), self.dir / "a.parquet")
            self.tokenize("a.parquet")
            self.assertEqual(self.ids_in("t.h5"), self.ids_in("twin.h5"))

    def test_a_damaged_one_is_refused(self):
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(ROWS),
            self.dir / "a.parquet",
            compression="none",
            write_statistics=False,
            write_page_checksum=True,
        )
        whole = (self.dir / "a.parquet").read_bytes()
        for content in (whole[:-30], whole.replace(b"weaver", b"beaver", 1), b"\xff\xff\xff\xff\x10\0\0\0" + bytes(16)):
            self.assert_one_message(
                self.render_file(self.write("b.parquet", content), status=2), "b.parquet: is damaged"
            )

    def test_a_build_without_arrow_says_so(self):
        (self.dir / "bin").mkdir()
        alone = shutil.copy(BIN / "weft-data", self.dir / "bin")
        said = self.run_command(
            alone, "render", "--tokenizer", self.model, self.write("a.parquet", "PAR1...."), status=2
        )
        self.assert_one_message(said, "a.parquet", "built without Apache Arrow")


class DataSets(ChatTest):
    def data_set(self, folder, *names):
        """A file has twice as many rows as the one before it."""
        for index, name in enumerate(names):
            (self.dir / folder / name).parent.mkdir(parents=True, exist_ok=True)
            self.write(f"{folder}/{name}", json_lines([{"messages": CHAT[:2]}] * 2 ** (index + 1)))
        return folder

    def test_only_the_train_split_trains_and_validation_comes_before_test(self):
        for index, names in enumerate(
            [
                (
                    "data/train-00000-of-00001.jsonl",
                    "data/validation-00000-of-00001.jsonl",
                    "data/test-00000-of-00001.jsonl",
                    "README.md",
                ),
                ("train/a.jsonl", "test/a.jsonl", "unsupervised/a.jsonl"),
                ("sft_train.jsonl", "dev.jsonl"),
                ("train/unit_test.jsonl", "test/training_free.jsonl"),
            ]
        ):
            folder = self.data_set(f"my test/{index}", *names)
            said = self.fit(f"run{index}", data_train=folder, data_eval=folder).stdout
            self.assertIn("2 rows from 1 file; held out, 4 rows from 1 file", said)
            self.assertIn("another split", said)
        self.assertIn("2 rows from 1 file", self.fit("glob", data_train="my test/0/data/*.jsonl").stdout)
        self.assertIn(
            "2 rows from 1 file", self.fit("shell", "--data.train", *sorted((self.dir / "my test/2").iterdir())).stdout
        )

    def test_a_test_split_trains_only_when_it_is_named(self):
        folder = self.data_set("set", "test-0.jsonl", "test-1.jsonl")
        self.assert_one_message(self.fit("run", data_train=folder, status=2), "leaves nothing", "another split")
        self.assertIn("6 rows from 2 files", self.fit("run", data_train="set/test-*").stdout)

    def test_a_downloads_script_is_no_data(self):
        self.data_set("set", "chats.jsonl")
        self.write("set/README.md", "---\nlicense: mit\n---")
        self.write("set/load.py", "import datasets")
        self.assertIn("2 rows from 1 file", self.fit("run", data_train="set").stdout)

    def test_a_corpus_of_texts_is_no_data_set(self):
        for name in ("corpus/train.txt", "corpus/test.txt", "corpus/looms.txt"):
            self.write(name, "the weaver")
        self.assertIn("from 3 files", self.fit("run", data_train="corpus").stdout)

    def test_an_id_is_found_in_the_cache(self):
        self.data_set("hub/datasets--mill--chats/snapshots/abc", "train.jsonl", "test.jsonl")
        self.write("hub/datasets--mill--chats/refs/main", "abc")
        environment = os.environ | {"HF_HUB_CACHE": str(self.dir / "hub")}
        self.assertEqual(len(self.render_file("mill/chats", env=environment)), 2)
        words = ["--model.path", self.model, "--data.train", "mill/chats", "--output.dir", "run", "--train.steps", 1]
        self.assertIn("2 rows from 1 file", self.program("weft-train", *words, env=environment).stdout)
