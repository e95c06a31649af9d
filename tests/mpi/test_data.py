"""weft-data, and training on text, token files and rows through a tokenizer."""

import array
import gzip
import json
import os
import struct
import subprocess

from harness import BIN, ProgramTest, flags, mpirun

LETTERS = [chr(byte) for byte in range(33, 127)] + ["Ġ", "Ċ"]
MERGES = ["t h", "th e", "Ġ the", "i n", "Ġ a", "e r"]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
VOCABULARY = LETTERS + [merge.replace(" ", "") for merge in MERGES] + SPECIAL
TOKENIZER = {
    "model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(VOCABULARY)}, "merges": MERGES},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "added_tokens": [{"id": VOCABULARY.index(token), "content": token, "special": True} for token in SPECIAL],
}
END = VOCABULARY.index("<|endoftext|>")
LINES = [f"the weaver {'in a mill ' * (i % 4)}had {i} threads" for i in range(60)]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


class DataTest(ProgramTest):
    case = "llama"

    def setUp(self):
        super().setUp()
        self.model = self.random_model(self.case, vocab_size=len(VOCABULARY), max_position_embeddings=64)
        (self.model / "tokenizer.json").write_text(json.dumps(TOKENIZER))

    def write(self, name, content):
        (self.dir / name).parent.mkdir(exist_ok=True)
        (self.dir / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def encode(self, text):
        return json.loads(self.program("weft-data", "encode", "--tokenizer", self.model, input=text).stdout)

    def ids_in(self, name):
        rows = json.loads(self.program("weft-data", "inspect", name, "--seq-len", 1 << 24, "--json").stdout)["rows"]
        return rows[0]["ids"] if rows else []

    def tokenize(self, *words, output="t.h5", **options):
        return self.program("weft-data", "tokenize", "--tokenizer", self.model, "--output", output, *words, **options)

    def fit(self, out, *words, ranks=1, status=0, **settings):
        settings = {"model_path": self.model, "output_dir": out, "train_batch": 4, "data_seq_len": 64} | settings
        if "train_epochs" not in settings:
            settings.setdefault("train_steps", 2)
        return self.run_command(
            *(mpirun(ranks) if ranks > 1 else []), BIN / "weft-train", *flags(**settings), *words, status=status
        )


class Tokenizing(DataTest):
    def test_every_way_of_saving_gives_the_same_tokens(self):
        text = json_lines({"text": line} for line in LINES * 200)
        expected = self.encode("".join(line + SPECIAL[0] for line in LINES * 200))
        forms = {
            "plain.jsonl": text,
            "windows é.jsonl": ("\ufeff" + text.replace("\n", "\r\n\r\n").rstrip()).encode(),
            "wide.jsonl": text.replace("\n", "\r\n").encode("utf-16"),
            "two.jsonl.gz": gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()),
            "long.jsonl.zst": subprocess.run(["zstd", "--long=31"], input=text.encode(), capture_output=True).stdout,
            "packed.jsonl.zst": subprocess.run(["zstd"], input=text.encode(), capture_output=True, check=True).stdout,
        }
        for name, content in forms.items():
            self.tokenize(self.write(name, content), "--threads", 3)
            self.assertTrue(self.ids_in("t.h5") == expected, name)
        self.tokenize("-", input=text)
        self.assertTrue(self.ids_in("t.h5") == expected)
        for shard in range(3):
            self.tokenize("plain.jsonl", "--shard", f"{shard}/3", output=f"{shard}.h5")
        self.assertEqual(sorted(id for shard in range(3) for id in self.ids_in(f"{shard}.h5")), sorted(expected))
        self.tokenize("plain.jsonl", "--eval-output", "e.h5", "--eval-fraction", 0.1)
        self.assertEqual(sorted(self.ids_in("t.h5") + self.ids_in("e.h5")), sorted(expected))
        self.assertAlmostEqual(len(self.ids_in("e.h5")) / len(expected), 0.1, delta=0.001)

    def test_bad_input_is_named_and_leaves_the_old_output(self):
        self.tokenize(self.write("old.txt", "old"))
        old = (self.dir / "t.h5").read_bytes()
        rows = json_lines({"text": line} for line in LINES * 200)
        for name, content, message in [
            ("a.jsonl", rows + '{"body": "x"}', "a.jsonl:12001: the row has no text, but only body"),
            ("b.txt", rows.encode() + b"caf\xe9 noir", "b.txt:12001: byte 0xE9 is not UTF-8"),
            ("crc.txt.gz", gzip.compress(b"the weaver", 0).replace(b"weaver", b"beaver"), "is damaged gzip"),
            ("c.jsonl.gz", gzip.compress(rows.encode())[:-20], "is cut short"),
            ("d.parquet", b"PAR1....", "d.parquet: is"),
        ]:
            self.assert_one_message(self.tokenize(self.write(name, content), status=2), message)
        self.assertEqual([path.read_bytes() for path in self.dir.glob("*t.h5*")], [old])
        (self.model / "tokenizer.json").write_text(json.dumps(TOKENIZER | {"normalizer": {"type": "Nmt"}}))
        self.assert_one_message(self.tokenize("a.jsonl", status=2), "tokenizer.json", "Nmt")

    def test_a_hub_id_is_found_in_the_cache_or_gets_the_download_command(self):
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_HUB_CACHE")}
        environment["HF_HOME"] = str(self.dir / "home")
        words = flags(model_path="lab/tiny", data_eval=self.write("a.txt", LINES[0]))
        self.assert_one_message(
            self.program("weft-train", "--eval-only", *words, status=2, env=environment), "hf download lab/tiny"
        )
        root = self.dir / "home" / "hub" / "models--lab--tiny"
        (root / "snapshots").mkdir(parents=True)
        self.model.rename(root / "snapshots" / "abc")
        self.write(root / "refs" / "main", "abc")
        self.assertEqual(
            self.program("weft-data", "encode", "--tokenizer", "lab/tiny", input="the", env=environment).stdout,
            "[97]\n",
        )
        self.assert_one_message(
            self.program("weft-train", "--eval-only", *words, status=2, env=environment),
            "weights have not been downloaded",
        )


class Training(DataTest):
    def test_every_kind_of_token_file_trains_as_its_text_does(self):
        self.write("corpus/a.txt", "\n".join(LINES[:30]))
        self.write("corpus/b.jsonl", json_lines({"text": line} for line in LINES[30:]))
        self.tokenize("corpus")
        ids = self.ids_in("t.h5")
        short = array.array("H", ids).tobytes()
        header = f"{{'descr': '<i8', 'fortran_order': False, 'shape': ({len(ids)},), }}".ljust(117) + "\n"
        self.write("n.npy", b"\x93NUMPY\x01\x00\x76\x00" + header.encode() + array.array("q", ids).tobytes())
        self.write("c.bin", struct.pack("<3i", 20240520, 1, len(ids)).ljust(1024, b"\0") + short)
        self.write("m.bin", short)
        self.write("m.idx", b"MMIDIDX\0\0" + struct.pack("<QBQQ2i2q2q", 1, 8, 2, 2, 5, len(ids) - 5, 0, 10, 0, 2))
        self.fit("text", data_train="corpus")
        for name in ("t.h5", "n.npy", "c.bin", "m"):
            self.fit(f"{name}-run", data_train=name)
            self.assertEqual(self.curve(f"{name}-run"), self.curve("text"), name)
        self.assertIn("data_wait_seconds", self.metrics("text")[0])
        other = TOKENIZER["model"] | {"vocab": TOKENIZER["model"]["vocab"] | {"a": 0, "!": 64}}
        (self.model / "tokenizer.json").write_text(json.dumps(TOKENIZER | {"model": other}))
        self.assert_one_message(self.fit("other", data_train="t.h5", status=2), "t.h5: was written with the tokenizer")
        (self.model / "tokenizer.json").unlink()
        self.fit("adopted", data_train="t.h5")
        self.assertEqual(json.loads(self.exported("adopted").with_name("tokenizer.json").read_text()), TOKENIZER)

    def test_only_completions_and_answers_are_targets(self):
        chat = [{"role": "user", "content": "the hat?"}, {"role": "assistant", "content": "in a tin"}]
        self.write("text.jsonl", json_lines([{"prompt": "the hat:", "completion": " in a tin"}, {"messages": chat}]))
        parts = [
            ("the hat:", " in a tin<|endoftext|>", ""),
            ("<|im_start|>user\nthe hat?<|im_end|>\n<|im_start|>assistant\n", "in a tin<|im_end|>", "\n"),
        ]
        rows = [
            {"input_ids": a + b + c, "labels": [-100] * len(a) + b + [-100] * len(c)}
            for a, b, c in (map(self.encode, own) for own in parts)
        ]
        self.fit("text", data_train="text.jsonl")
        self.fit("ids", data_train=self.write("ids.jsonl", json_lines(rows)))
        self.assertEqual(self.curve("text"), self.curve("ids"))
        export = self.exported("text").parent
        self.assertIn("<|im_start|>", (export / "chat_template.jinja").read_text())
        self.assertIn(
            VOCABULARY.index("<|im_end|>"), json.loads((export / "generation_config.json").read_text())["eos_token_id"]
        )
        self.assertIn("2 of 2 rows are longer", self.fit("cut", data_train="text.jsonl", data_seq_len=10).stdout)

    def test_packed_rows_learn_what_they_do_unpacked(self):
        self.write(
            "rows.jsonl",
            json_lines({"prompt": line[:4], "completion": line[4 : 8 + i]} for i, line in enumerate(LINES[:9])),
        )
        self.fit("apart", data_train="rows.jsonl", train_batch=9, train_steps=3)
        for out, layout in {
            "packed": {},
            "sharded": {"ranks": 4, "parallel_tp": 2, "parallel_pp": 2, "parallel_sequence": True},
        }.items():
            done = self.fit(out, data_train="rows.jsonl", data_pack=True, train_batch=2, train_epochs=3, **layout)
            self.assertIn("2 rows from 1 file", done.stdout)
            self.assert_curves_close(out, self.curve("apart"), 1e-5)

    def test_frozen_parameters_stay_and_eval_only_repeats_the_runs_loss(self):
        settings = {
            "data_train": self.write("a.txt", " ".join(LINES)),
            "data_eval": self.write("b.txt", " ".join(LINES[:9])),
            "model_freeze": "model.embed_tokens,*.layers.[0-1].mlp",
        }
        self.fit("first", train_steps=1, **settings)
        self.fit("later", ranks=2, **settings)
        changed = self.program("weft-ckpt", "diff", "first", "later", status=1).stdout
        self.assertIn("layers.0.self_attn", changed)
        self.assertNotRegex(changed, r"embed_tokens\.weight|layers\.[01]\.mlp")
        for layout in ({}, {"ranks": 4, "parallel_pp": 2}):
            found = json.loads(self.fit("later", "--eval-only", "--json", **settings, **layout).stdout)
            self.assertAlmostEqual(found["loss"], self.metrics("later")[-1]["eval_loss"], delta=1e-5)
            self.assertAlmostEqual(found["perplexity"], 2.718281828459045 ** found["loss"])
        self.assert_one_message(
            self.fit("no", status=2, **settings | {"model_freeze": "model.nrm"}), "matches no parameter", "model.norm"
        )

    def test_the_cache_changes_no_token(self):
        self.fit("run", data_train=self.write("a.txt", " ".join(LINES)), train_steps=30, optimizer_lr=0.01)
        words = ["run", "--prompt", LINES[3][:20], "--tokens", 30, "--top-p", 0.9, "--json"]
        cached = json.loads(self.program("weft-sample", *words).stdout)
        self.assertEqual(cached, json.loads(self.program("weft-custom-layer", "sample", *words).stdout))
        self.assertEqual(cached["prompt_ids"], self.encode(LINES[3][:20]))
        self.assertEqual(
            len(self.program("weft-sample", "run", "--prompt-ids", "1,2", "--tokens", 200).stdout.split(",")), 202
        )


class Classifying(DataTest):
    case = "bert-mlm"

    def test_labels_in_a_table_make_a_classifier(self):
        rows = [(f'{"zzz" if i % 2 else "a, a"} "{i}"', "sleepy" if i % 2 else "awake") for i in range(16)]
        table = "\ufeffsep=;\r\nid;review;Label\r\n" + "".join(
            f'{i};"{text.replace(chr(34), chr(34) * 2)}";{label}\r\n' for i, (text, label) in enumerate(rows)
        )
        settings = {"data_text_column": "review", "train_epochs": 15, "optimizer_lr": 0.003, "data_seq_len": 16}
        self.fit("table", data_train=self.write("a.csv", table), **settings)
        self.fit(
            "lines",
            data_train=self.write("a.jsonl", json_lines({"review": text, "label": label} for text, label in rows)),
            **settings,
        )
        self.assertEqual(len(self.curve("table")), 60)
        self.assertEqual(self.curve("table"), self.curve("lines"))
        self.assertEqual(
            json.loads(self.exported("table").with_name("config.json").read_text())["id2label"],
            {"0": "awake", "1": "sleepy"},
        )
        self.assertEqual(
            json.loads(self.fit("table", "--eval-only", "--json", data_eval="a.csv", **settings).stdout)["accuracy"], 1
        )
        self.write("new.jsonl", json_lines({"review": text} for text, _ in rows[:7]))
        self.fit("table", "--eval-only", ranks=2, data_eval="new.jsonl", **settings)
        lines = (self.dir / "table" / "predictions.jsonl").read_text().splitlines()
        self.assertEqual([json.loads(line)["prediction"] for line in lines], [label for _, label in rows[:7]])
        done = self.fit(
            "typo",
            data_train="a.csv",
            data_eval=self.write("b.csv", "review,label\nzzz,sleepy\na,awak"),
            status=2,
            **settings,
        )
        self.assert_one_message(done, "b.csv:3", "awak", "awake, sleepy")
