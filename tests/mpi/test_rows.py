"""A row means what it says, the task is never guessed, held-out files stay out, and bad input is bounded."""

import gzip
import json
import os
import resource
import struct
import subprocess
import time
import zlib

from harness import BIN, CASES, ROOT, flags
from test_data import END, LINES, SPECIAL, TOKENIZER, VOCABULARY, DataTest, json_lines

FIRST, SECOND = [5, 9, 14, 3, 8, 21], [30, 2, 17, 11]
CHAT = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, ["a", "the", "b", "inner"])]


class RowsTest(DataTest):
    def rows(self, *rows, name="rows.jsonl"):
        return self.write(name, json_lines(rows))

    def score(self, name, **settings):
        words = flags(**{"model_path": self.model, "data_eval": name, "data_seq_len": 64} | settings)
        found = json.loads(self.program("weft-train", *words, "--eval-only", "--json").stdout)
        return found["targets"], found["loss"]

    def assert_same_score(self, have, want):
        self.assertEqual(have[0], want[0])
        self.assertAlmostEqual(have[1], want[1], delta=1e-5)

    def assert_refused(self, name, *parts, **settings):
        self.assert_one_message(self.fit("refused", data_train=name, status=2, **settings), *parts)
        self.assertFalse((self.dir / "refused").exists())


class Fields(RowsTest):
    def test_masks_choose_the_targets(self):
        want = self.score(self.rows({"input_ids": FIRST, "labels": [-100] * 3 + FIRST[3:5] + [-100]}))
        row = {"input_ids": FIRST, "completion_mask": [0, 0, 0, 1, 1, 1], "assistant_masks": [1, 1, 1, 1, 1, 0]}
        self.assert_same_score(self.score(self.rows(row)), want)
        self.assertEqual(want[0], 2)

    def test_the_parts_of_a_flattened_row_do_not_meet(self):
        apart = self.rows({"input_ids": FIRST}, {"input_ids": SECOND}, name="apart.jsonl")
        want = self.score(apart)
        self.assert_same_score(self.score(self.rows({"input_ids": FIRST + SECOND, "seq_lengths": [6, 4]})), want)
        flat = self.rows({"input_ids": FIRST + SECOND, "position_ids": [*range(6), *range(4)]})
        self.assert_same_score(self.score(flat), want)
        self.fit("apart", data_train=apart, train_batch=2)
        self.fit("flat", data_train=flat, train_batch=1)
        self.assert_curves_close("flat", self.curve("apart"), 1e-5)

    def test_a_turn_of_weight_0_is_no_target(self):
        chat = [CHAT[0], CHAT[1] | {"weight": 0}, CHAT[2], CHAT[3] | {"weight": 1}]
        rows = self.rows({"messages": chat, "label": True}, {"messages": CHAT, "weight": 0})
        self.assertEqual(self.score(rows)[0], len(self.encode("inner<|im_end|>")))

    def test_what_cannot_be_honoured_is_refused(self):
        answer = {"prompt": "a", "completion": "b"}
        for row, message in [
            (answer | {"label": False}, "label = false marks an answer that is not wanted"),
            (answer | {"completion_mask": [0, 1]}, "completion_mask needs input_ids"),
            ({"messages": [CHAT[0], CHAT[1] | {"weight": 0.5}]}, "weight = 0.5 must be 0 or 1"),
            ({"messages": CHAT, "tools": [{"name": "f"}]}, "tools cannot be written in plain ChatML"),
            ({"input_ids": SECOND, "position_ids": [0, 1, 5, 6]}, "position_ids[2] = 5"),
            ({"text": "the", "label": "good"}, "train.objective = causal"),
        ]:
            self.assert_refused(self.rows(row), "rows.jsonl:1", message)
        self.assert_refused(self.rows({"text": "a"}, {"text": "b"} | answer), "rows.jsonl:2", "a row of its own")
        self.assert_refused(self.write("raw.npy", struct.pack("<4H", *SECOND)), "no NumPy header")

    def test_text_that_has_its_special_tokens_gets_no_more(self):
        start = VOCABULARY.index(SPECIAL[1])
        frame = [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]
        processor = {
            "type": "TemplateProcessing",
            "single": frame,
            "pair": frame,
            "special_tokens": {"s": {"ids": [start]}},
        }
        (self.model / "tokenizer.json").write_text(json.dumps(TOKENIZER | {"post_processor": processor}))
        plain, marked = (self.score(self.rows({"prompt": p, "completion": " hat"})) for p in ("a", SPECIAL[1] + "a"))
        self.assert_same_score(marked, plain)
        self.tokenize(self.rows({"text": "the"}, {"text": SPECIAL[1] + "the" + SPECIAL[0]}))
        self.assertEqual(self.ids_in("t.h5"), [start, VOCABULARY.index("the"), END] * 2)

    def test_config_keys_that_transformers_ignores_change_nothing(self):
        rows = self.rows({"input_ids": FIRST})
        want = self.score(rows)
        config = json.loads((self.model / "config.json").read_text())
        ignored = {
            "sliding_window": 2,
            "rope_interleaved": True,
            "add_cross_attention": True,
            "auto_map": {"AutoModel": "a.B"},
            "architectures": ["OtherForCausalLM"],
        }
        (self.model / "config.json").write_text(json.dumps(config | ignored))
        self.assertEqual(self.score(rows), want)


class Packing(RowsTest):
    def test_packed_documents_learn_what_they_do_alone(self):
        texts = LINES[:2]
        self.tokenize(self.rows(*({"text": text} for text in texts)))
        alone = self.rows(*({"input_ids": self.encode(text) + [END]} for text in texts), name="alone.jsonl")
        self.fit("alone", data_train=alone, train_batch=2)
        for name in ("rows.jsonl", "t.h5"):
            self.fit(name + "-run", data_train=name, data_pack=True, train_batch=1)
            self.assert_curves_close(name + "-run", self.curve("alone"), 1e-5)
        self.write("c.bin", struct.pack("<3i", 20240520, 1, 4).ljust(1024, b"\0") + struct.pack("<4H", *SECOND))
        self.assert_refused("c.bin", "data.pack", "the ends of documents", "c.bin", data_pack=True)

    def test_a_layer_that_mixes_along_the_sequence_is_not_packed(self):
        rows = self.rows({"input_ids": FIRST}, {"input_ids": SECOND})
        job = flags(data_train=rows, data_pack=True, train_steps=1, output_dir="run")
        done = self.program("weft-custom-layer", "--model.path", ROOT / "jobs/custom-layer/model.toml", *job, status=2)
        self.assertRegex(done.stderr, "data.pack.*see each other in the layer blocks.0.experts")
        self.program("weft-custom-layer", "--model.path", ROOT / "jobs/models/layers/llama.toml", *job)


class Objectives(RowsTest):
    case = "bert-mlm"

    def labelled(self, *labels):
        return self.rows(*({"text": f"the {i}", "label": label} for i, label in enumerate(labels)))

    def task(self, name, **settings):
        out = f"run-{len(list(self.dir.glob('run-*')))}"
        said = self.fit(out, data_train=name, train_steps=1, **settings).stdout
        return next(line for line in said.splitlines() if line.startswith("task"))

    def test_labels_that_would_be_ignored_are_refused(self):
        table = self.write("a.csv", "review,sentiment\nthe hat,good\na tin,bad\nthe tin,bad\n")
        job = {"data_text_column": "review"}
        self.assert_refused(table, "a.csv:2", "sentiment", "data.label_column", **job)
        self.assert_refused(table, "sentimnet", "the nearest is sentiment", data_label_column="sentimnet", **job)
        self.assert_refused(table, "train.objective", "needs classes", train_objective="classify", **job)
        self.assert_refused(table, "train.objective", "masked", train_objective="causal", **job)
        self.assertIn("classify: 2 classes: bad (2), good (1)", self.task(table, data_label_column="sentiment", **job))
        self.assertIn("objective masked", self.task(table, data_label_column="", **job))
        self.assertIn("objective masked", self.task(self.labelled("a", "b"), train_objective="masked"))

    def test_a_classifier_can_be_trained_as_a_masked_model(self):
        job = {"model_path": CASES / "bert-classify" / "model", "train_objective": "masked", "data_seq_len": 16}
        self.assertIn("masked", self.task(self.rows({"input_ids": FIRST}), data_mask_token=4, **job))

    def test_each_value_is_one_class(self):
        for labels, settings, classes in [
            ([5000, 200, "404", 404.0], {}, "3 classes: 200 (1), 404 (2), 5000 (1)"),
            (["caf\u00e9", "cafe\u0301 ", "C++", "C", ""], {}, "3 classes: C (1), C++ (1), café (2); 1 row without"),
            ([0, 1, 2, -1, None], {}, "3 classes: 0 (1), 1 (1), 2 (1); 2 rows without"),
            ([-1, 0, 1], {"model_labels": 3}, "3 classes: -1 (1), 0 (1), 1 (1)"),
            (["EU", "NA", "AS"], {"model_labels": 2}, "2 classes: AS (1), EU (1); 1 row without"),
        ]:
            self.assertIn(classes, self.task(self.labelled(*labels), **settings))

    def test_doubtful_labels_are_refused(self):
        for labels, message in [
            (["positive", "negative", "Positive"], '"positive" is nearly "Positive"'),
            (["positive", "negative", "positive."], '"positive." is nearly "positive"'),
            (["good", "bad", "NA"], "rows.jsonl:3: the label NA may be a class"),
            ([-1, 0, 1], "the label -1 may be a class"),
            ([4, 3.8, 1], "rows.jsonl:2: the label 3.8 is a score; set train.objective = regress"),
            (["red", "blue", "red|blue"], "is several labels"),
            (range(100, 4000, 100), "regress"),
        ]:
            self.assert_refused(self.labelled(*labels), message)

    def test_a_number_is_no_place_among_other_numbers(self):
        held_out = self.rows({"text": "a", "label": 0}, name="dev.jsonl")
        self.assert_refused(self.labelled(1, 2), "dev.jsonl:1", "not one of the model's labels", data_eval=held_out)


class HeldOut(RowsTest):
    def test_a_folder_gives_only_its_training_files(self):
        for name, count in {"a": 3, "b": 4, "test": 5}.items():
            self.rows(*[{"input_ids": FIRST}] * count, name=f"data/{name}.jsonl")
        self.write("data/README.md", "the weaver's rows")
        job = {"data_eval": "data/test.jsonl", "train_steps": 1}
        said = self.fit("data/first", data_train="data", **job).stdout
        self.assertIn("7 rows from 2 files", said)
        self.assertIn("left out of data.train: data/test.jsonl (held out); data/README.md (no data)", said)
        expanded = sorted(f"data/{path.name}" for path in (self.dir / "data").iterdir())
        for out, paths in {"data/first": ["data"], "shell": expanded, "glob": ["data/*"], "data": ["data"]}.items():
            said = self.fit(out, "--data.train", *paths, **job | {"train_steps": 2}).stdout
            self.assertIn("7 rows from 2 files", said)
        self.assertIn("7 rows from 2 files", self.fit("data", data_train="data", **job | {"train_steps": 3}).stdout)
        self.assertIn("5 rows from 1 file;", self.fit("same", data_train="data/test.jsonl", **job).stdout)
        self.assert_refused("data/a.jsonl", "leaves nothing for data.train", data_eval="data")

    def test_tokenize_holds_out_whole_documents(self):
        texts = [f"{i} " + "the weaver " * (100 + 7 * i) for i in range(40)]
        for i, text in enumerate(texts):
            self.write(f"corpus/{i}.txt", text)

        def documents(name):
            return bytes(self.ids_in(name)).split(bytes([END]))

        self.tokenize("corpus", output="all.h5")
        self.tokenize("corpus", "--eval-output", "e.h5", "--eval-fraction", 0.2)
        self.assertEqual(sorted(documents("t.h5") + documents("e.h5")), sorted(documents("all.h5") + [b""]))
        self.assertAlmostEqual(len(self.ids_in("e.h5")) / len(self.ids_in("all.h5")), 0.2, delta=0.03)
        self.tokenize("corpus/39.txt", "--eval-output", "e.h5", "--eval-fraction", 0.5)
        self.assertEqual((self.ids_in("t.h5")[-1], self.ids_in("e.h5").count(END)), (END, 0))

    def test_tokenize_replaces_only_token_files(self):
        self.write("a.txt", "the first")
        self.write("corpus/b.txt", "the second")
        self.assert_one_message(self.tokenize("corpus", output="a.txt", status=2), "a.txt", "--force")
        for output in ("corpus/b.txt", self.model / "tokenizer.json", self.model / "config.json"):
            before = (self.dir / output).read_bytes()
            self.assert_one_message(self.tokenize("corpus", "--force", output=output, status=2), "an input")
            self.assertEqual((self.dir / output).read_bytes(), before)
        self.tokenize("corpus", "--force", output="a.txt")
        for _ in range(2):
            self.tokenize("corpus", output="corpus/tokens")
        self.assertEqual(self.ids_in("corpus/tokens"), self.ids_in("a.txt"))
        self.assert_one_message(self.program("weft-data", "inspect", "a.txt", "--force", status=2), "--force")


class TokenizerFiles(RowsTest):
    def configure(self, parts, **config):
        (self.model / "tokenizer.json").write_text(json.dumps(parts))
        (self.model / "tokenizer_config.json").write_text(json.dumps(config))

    def test_the_config_adds_tokens(self):
        added = {str(len(VOCABULARY)): {"content": "<note>", "special": False}}
        self.configure(TOKENIZER, added_tokens_decoder=added, additional_special_tokens=["<warp>"])
        self.assertEqual(self.encode("<warp>the<note>"), [len(VOCABULARY) + 1, 97, len(VOCABULARY)])

    def test_a_class_follows_the_config_and_not_tokenizer_json(self):
        words = ["[UNK]", "[CLS]", "[SEP]", "Loom", "loom"]
        pieces = {
            "model": {"type": "WordPiece", "vocab": {word: i for i, word in enumerate(words)}},
            "normalizer": {"type": "BertNormalizer", "lowercase": True},
        }
        self.configure(pieces, tokenizer_class="BertTokenizer", do_lower_case=False)
        self.assertEqual(self.encode("Loom loom"), [3, 4])
        marks = {
            "model": {"type": "BPE", "vocab": {"<s>": 0, "▁": 1, "a": 2}, "merges": []},
            "normalizer": {"type": "Prepend", "prepend": "▁"},
        }
        for legacy, ids in {True: [1, 2, 0, 1, 2], False: [1, 2, 0, 2]}.items():
            self.configure(marks, tokenizer_class="LlamaTokenizerFast", legacy=legacy)
            self.assertEqual(self.encode("a<s>a"), ids)
        self.configure(TOKENIZER, tokenizer_class="BertJapaneseTokenizer")
        self.assert_one_message(self.tokenize("-", input="", status=2), "tokenizer_config.json", "BertJapanese")

    def test_an_export_names_the_class_that_was_used(self):
        self.configure(TOKENIZER, tokenizer_class="LlamaTokenizer")  # whose rules are for another kind of vocabulary
        self.fit("run", data_train=self.write("a.txt", LINES[1]))
        config = json.loads(self.exported("run").with_name("tokenizer_config.json").read_text())
        self.assertEqual(config["tokenizer_class"], "PreTrainedTokenizerFast")


class Bounds(RowsTest):
    def command(self, name, **settings):
        job = {"model_path": self.model, "data_train": name, "data_seq_len": 16, "output_dir": "run"}
        return [BIN / "weft-train", *flags(train_threads=1, **job | settings)]

    def assert_refused_in_a_gibibyte(self, name, *parts):
        def limit():
            if b"libasan" not in (BIN / "weft-train").read_bytes():  # which reserves terabytes
                resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

        self.assert_one_message(self.run_command(*self.command(name), status=2, preexec_fn=limit), name, *parts)

    def test_small_files_that_unpack_to_much(self):
        for name, text, message in [
            ("ids.jsonl.gz", b'{"input_ids": [1, 2]}\n', "unpacks to over 2"),
            ("text.txt.gz", b"the weaver ", "has over 256"),
            ("line.jsonl.gz", b'{"text": "', "the line is over 64"),
        ]:
            member = gzip.compress(text * ((8 << 20) // len(text)), zlib.Z_BEST_SPEED)
            self.assert_refused_in_a_gibibyte(self.write(name, member * 400), message)

    def test_long_rows(self):
        for name, text, message in [
            ("ids.jsonl", '{"input_ids": [' + "1," * (20 << 20) + "1]}", ":1: the row is over 16"),
            ("answer.jsonl", json.dumps({"prompt": "a ", "completion": "a " * (9 << 20)}), ":1: the row is over 16"),
            ("word.jsonl", json.dumps({"text": "th" * (3 << 20)}), ":1: has a word of over 4"),
            ("cells.csv", "text\n" + "," * (1 << 20), ":2: has over 16,384 cells"),
        ]:
            self.assert_refused_in_a_gibibyte(self.write(name, text), message)

    def test_a_file_that_is_cut_short_during_the_run_is_named(self):
        self.tokenize(self.write("a.txt", " ".join(LINES * 20)))
        self.rows(*[{"input_ids": FIRST}] * 2000)
        for name in ("t.h5", "rows.jsonl", "a.txt"):
            if name == "a.txt":
                self.model = self.random_model("llama", "of-bytes", vocab_size=256)
            command = self.command(name, train_steps=10**6, output_dir=name + "-run")
            with subprocess.Popen(command, cwd=self.dir, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
                while run.poll() is None and not (self.dir / f"{name}-run" / "metrics.jsonl").exists():
                    time.sleep(0.02)
                os.truncate(self.dir / name, 100)
                try:
                    self.assertIn(f"{name}: was cut short during the run", run.communicate(timeout=60)[1].decode())
                finally:
                    run.kill()
                self.assertEqual(run.returncode, 2)
