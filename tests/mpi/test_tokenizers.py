"""weft-data train-tokenizer, and Unigram tokenizers through the programs."""

import gzip
import json
import random

from harness import ProgramTest, flags

DRAWS = random.Random(1)
WORDS = ["".join(DRAWS.choices("aeioulmnrsté語", k=DRAWS.randint(1, 9))) for _ in range(3000)]
LINES = [" ".join(DRAWS.choices(WORDS, k=12)) + "." for _ in range(9000)]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


class TokenizerTest(ProgramTest):
    def write(self, name, content):
        (self.dir / name).parent.mkdir(exist_ok=True)
        (self.dir / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def encode(self, text, tokenizer="model"):
        return json.loads(self.program("weft-data", "encode", "--tokenizer", tokenizer, input=text).stdout)


class Training(TokenizerTest):
    def setUp(self):
        super().setUp()
        self.write("text.txt", "\n".join(LINES))

    def learn(self, *words, output="model", size=600, **options):
        return self.program("weft-data", "train-tokenizer", "--output", output, "--vocab-size", size, *words, **options)

    def learnt(self, *words, **options):
        self.learn(*words, **options)
        return (self.dir / "model" / "tokenizer.json").read_text()

    def test_a_model_is_made_from_raw_text(self):
        self.random_model("gpt2", vocab_size=600)
        summary = json.loads(self.learn("text.txt", "--special", "<|pad|>,<|im_end|>", "--json").stdout)
        self.assertEqual((summary["vocab_size"], summary["special_tokens"]), (600, [*SPECIAL, "<|pad|>"]))
        self.assertEqual(self.encode("".join(SPECIAL) + "<|pad|>\x01"), [0, 1, 2, 3, 4 + 1])
        self.assertLess(len(self.encode(LINES[0])), 0.6 * len(LINES[0].encode()))
        job = flags(model_path="model", data_train="text.txt", data_seq_len=8, train_batch=2, train_steps=1)
        self.program("weft-train", *job, "--output.dir", "run")

    def test_the_threads_and_the_form_of_the_rows_change_nothing(self):
        rows = json_lines({"text": line} for line in LINES)
        expected = self.learnt(self.write("rows.jsonl", rows), "--threads", 1)
        chats = json_lines({"messages": [{"content": line}]} for line in LINES)
        prompts = json_lines({"prompt": a, "completion": b} for a, b in zip(LINES[::2], LINES[1::2], strict=True))
        for words in (
            ["rows.jsonl", "--threads", 5],
            [self.write("rows.jsonl.gz", gzip.compress(rows.encode()))],
            [self.write("body.jsonl", rows.replace('"text"', '"body"')), "--column", "body"],
            [self.write("chats.jsonl", chats)],
            [self.write("prompts.jsonl", prompts)],
            [self.write("marked.txt", SPECIAL[0].join(LINES))],
        ):
            self.assertTrue(self.learnt(*words) == expected, words)
        self.assertTrue(self.learnt("-", input=rows) == expected)

    def test_a_small_corpus_gives_a_smaller_vocabulary(self):
        done = self.learn(self.write("small.txt", "ab ab ab cd"), "--json", output="one.json")
        self.assertIn("only 261 of the 600 tokens", done.stderr)
        self.assertEqual(json.loads(done.stdout)["vocab_size"], 261)
        self.assertEqual(self.encode("ab ab", "one.json"), [259, 260])
        self.assertEqual([path.name for path in self.dir.glob("*.json")], ["one.json"])

    def test_only_its_own_unused_result_is_replaced(self):
        self.write("model/text.txt", "\n".join(LINES))
        first = self.learnt("model")
        self.assertTrue(self.learnt("model") == first)
        self.assert_one_message(self.learn("model/tokenizer.json", "--force", status=2), "an input")
        self.write("model/model.safetensors", "weights")
        self.assert_one_message(self.learn("text.txt", size=500, status=2), "model.safetensors", "--force")
        self.assertTrue((self.dir / "model" / "tokenizer.json").read_text() == first)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            output = name.removesuffix(".json")
            self.write(f"{output}/{name}", '{"version": "1.0"}')
            self.assert_one_message(self.learn("text.txt", output=output, status=2), name, "--force")
            self.assertEqual(len(list((self.dir / output).iterdir())), 1)
            self.learn("text.txt", "--force", output=output)

    def test_bad_input_gets_one_message_and_no_files(self):
        late = json_lines({"text": line} for line in LINES) + '{"body": "x"}\n'
        for words, parts in (
            ([self.write("late.jsonl", late)], ["late.jsonl:9001", "--column"]),
            ([self.write("binary.txt", b"ab\n\xff\x00")], ["binary.txt"]),
            ([self.write("empty.txt", "")], ["empty.txt", "has no text"]),
            (["absent.txt"], ["absent.txt"]),
            (["text.txt", "--special", "<a>,,<b>"], ["--special"]),
            (["text.txt", "--special", "Ġa"], ["spells bytes"]),
        ):
            self.assert_one_message(self.learn(*words, status=2), *parts)
        self.assert_one_message(self.learn("text.txt", size=258, status=2), "--vocab-size", "259")
        self.assert_one_message(self.learn("text.txt", output="text.txt", status=2), "--output")
        self.assertEqual(list(self.dir.glob("model/*")), [])


class Unigram(TokenizerTest):
    def test_threads_cut_a_long_text_with_no_change_to_its_ids(self):
        tokens = ["<pad>", "</s>", "<unk>", "▁", *"aeioulmnrsté", *sorted({"▁" + word[:3] for word in WORDS[:200]})]
        vocabulary = [[token, -1 - i / 7] for i, token in enumerate(tokens)]
        self.write("model/tokenizer.json", json.dumps({"model": {"unk_id": 2, "vocab": vocabulary}}))
        self.write("model/config.json", '{"model_type": "t5"}')
        self.assertEqual(self.encode("?? <extra_id_1>"), [3, 2, len(tokens) + 1])
        for text in ("\n".join(LINES), "\n".join(LINES).replace(" ", "")):
            self.write("text.txt", text)
            self.program("weft-data", "tokenize", "--tokenizer", "model", "--output", "t.h5", "text.txt")
            shown = json.loads(self.program("weft-data", "inspect", "t.h5", "--seq-len", 1 << 24, "--json").stdout)
            self.assertTrue(shown["rows"][0]["ids"] == [*self.encode(text), 1])
