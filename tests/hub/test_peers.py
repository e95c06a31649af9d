"""weft beside Transformers, tokenizers and TensorBoard themselves. WEFT_PEER_PYTHON must have all three."""

import json
import re
import sys
import warnings
from pathlib import Path

import tokenizers as tk
import torch
import transformers
from published import BERT, CHATS, PROSE, T5, TOKENIZER_FILES, download, mixed_text
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from walk_through import code_in, run_commands

sys.path.append(str(Path(__file__).parents[1] / "mpi"))
from harness import ProgramTest, flags

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_TOKENS = ["<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]


def byte_level(words, normalizer=None, ignore_merges=False):
    tokenizer = tk.Tokenizer(tk.models.BPE(ignore_merges=ignore_merges))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = tk.pre_tokenizers.Sequence(
        [
            tk.pre_tokenizers.Split(tk.Regex(words), "isolated"),
            tk.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = tk.decoders.ByteLevel()
    trainer = tk.trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=LLAMA3_TOKENS,
        initial_alphabet=tk.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([mixed_text(1 << 16)], trainer)
    return json.loads(tokenizer.to_str())


def with_byte_fallback(normalizer, pre_tokenizer):
    tokenizer = tk.Tokenizer(tk.models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.pre_tokenizer = tk.pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tk.trainers.BpeTrainer(vocab_size=700, special_tokens=special, limit_alphabet=90, show_progress=False)
    tokenizer.train_from_iterator([mixed_text(1 << 16)], trainer)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    parts = json.loads(tokenizer.to_str())
    return parts | {"added_tokens": parts["added_tokens"][:3]}


def unigram(normalizer, pre_tokenizer, byte_fallback=False):
    tokenizer = tk.Tokenizer(tk.models.Unigram())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, tk.pre_tokenizers.Metaspace()
    special = ["<pad>", "</s>", "<unk>", "<s>", "<mask>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tk.trainers.UnigramTrainer(vocab_size=700, special_tokens=special, unk_token="<unk>", show_progress=False)
    tokenizer.train_from_iterator([PROSE, mixed_text(1 << 10)], trainer)
    tokenizer.pre_tokenizer = pre_tokenizer
    parts = json.loads(tokenizer.to_str())
    parts["model"]["byte_fallback"] = byte_fallback
    return parts | {"added_tokens": parts["added_tokens"][:5]}


class Peers(ProgramTest):
    def load(self, kind, folder):
        with warnings.catch_warnings(), self.assertNoLogs("transformers", "WARNING"):
            warnings.simplefilter("error")
            return kind.from_pretrained(self.dir / folder).eval(), transformers.AutoTokenizer.from_pretrained(
                self.dir / folder
            )

    def test_tokenizers_built_as_those_of_gated_models_are(self):
        marks = tk.normalizers.Sequence([tk.normalizers.Prepend("▁"), tk.normalizers.Replace(" ", "▁")])
        kinds = {
            "llama3": byte_level(LLAMA3_WORDS, ignore_merges=True),
            "qwen": byte_level(LLAMA3_WORDS.replace("{1,3}", ""), tk.normalizers.NFC()),
            "bloom": byte_level(r" ?[^(\s|[.,!?…。，、।۔،])]+"),
            "gemma": with_byte_fallback(
                tk.normalizers.Replace(" ", "▁"), tk.pre_tokenizers.Split(" ", "merged_with_previous")
            ),
            "llama2": with_byte_fallback(marks, None),
            "mistral": with_byte_fallback(None, tk.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
            "unigram": unigram(tk.normalizers.NFKC(), tk.pre_tokenizers.Metaspace()),
            "unigram of whole texts": unigram(marks, None, byte_fallback=True),
        }
        text = mixed_text(2 << 20)
        (self.dir / "text.txt").write_text(text)
        for name, parts in kinds.items():
            with self.subTest(name):
                (self.dir / "tokenizer.json").write_text(json.dumps(parts))
                ids = tk.Tokenizer.from_str(json.dumps(parts)).encode(text, add_special_tokens=False).ids
                self.assertTrue(
                    json.loads(self.program("weft-data", "encode", "--tokenizer", ".", input=text).stdout) == ids
                )
                self.program("weft-data", "tokenize", "--tokenizer", ".", "--output", "t.h5", "text.txt")
                shown = json.loads(self.program("weft-data", "inspect", "t.h5", "--seq-len", 1 << 24, "--json").stdout)
                self.assertTrue(shown["rows"][0]["ids"][:-1] == ids, "threads cut the text where it changes the ids")

    def test_a_tokenizers_other_files_count_as_in_transformers(self):
        marks = tk.normalizers.Sequence([tk.normalizers.Prepend("▁"), tk.normalizers.Replace(" ", "▁")])
        pieces = tk.BertWordPieceTokenizer()
        pieces.train_from_iterator([mixed_text(1 << 16)], vocab_size=700, show_progress=False)
        pieces, of_bytes = json.loads(pieces.to_str()), byte_level(LLAMA3_WORDS, ignore_merges=True)
        fallback = with_byte_fallback(marks, None)
        plain = of_bytes | {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}}
        listed = {
            str(token["id"]): {"content": token["content"], "special": True} for token in of_bytes["added_tokens"]
        }
        note = {"700": {"content": "<note>", "lstrip": True, "special": False}}
        charsmap = tk.Tokenizer.from_file(str(download(T5, TOKENIZER_FILES) / "tokenizer.json")).normalizer
        steps = tk.normalizers.Sequence([tk.normalizers.Lowercase(), charsmap])
        scored = unigram(steps, tk.pre_tokenizers.Metaspace(), byte_fallback=True)
        ends = {"unk_token": None, "bos_token": None, "eos_token": "<|end_of_text|>", "pad_token": None}
        cases = [
            ("llama", fallback, {"tokenizer_class": "LlamaTokenizer"}, {}),
            ("llama", fallback, {"tokenizer_class": "LlamaTokenizer", "legacy": True}, {}),
            ("llama", fallback, {"tokenizer_class": "LlamaTokenizerFast", "add_prefix_space": False}, {}),
            (
                "llama",
                fallback,
                {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "add_eos_token": True},
                {},
            ),
            ("llama", fallback, {"tokenizer_class": "PreTrainedTokenizerFast", "legacy": False}, {}),
            ("llama", fallback, {"legacy": False}, {"added_tokens.json": {"<note>": 700}}),
            ("phi3", fallback, {"tokenizer_class": "LlamaTokenizer", "legacy": False}, {}),
            ("gemma2", fallback, {"tokenizer_class": "GemmaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}, {}),
            ("cohere", of_bytes, {"tokenizer_class": "CohereTokenizer"} | ends, {}),
            ("bloom", of_bytes, {"tokenizer_class": "BloomTokenizerFast"} | ends, {}),
            ("opt", plain, ends, {}),
            ("mistral", fallback, {"tokenizer_class": "LlamaTokenizer", "legacy": False}, {}),
            ("llama", of_bytes, {"added_tokens_decoder": listed | note, "additional_special_tokens": ["<warp>"]}, {}),
            ("llama", of_bytes, {"pad_token": "<warp>"}, {"special_tokens_map.json": {"pad_token": "<note>"}}),
            ("llama", of_bytes, {}, {"special_tokens_map.json": {"additional_special_tokens": ["<warp>"]}}),
            ("llama", plain, {"tokenizer_class": "GPT2Tokenizer", "added_tokens_decoder": listed | note} | ends, {}),
            ("gpt2", of_bytes, {"add_prefix_space": True} | ends, {}),
            ("gpt2", of_bytes, {"tokenizer_class": "PreTrainedTokenizerFast", "add_prefix_space": True}, {}),
            ("gpt2", of_bytes, {"tokenizer_class": "GPTNeoXTokenizer"} | ends, {}),
            ("qwen2", of_bytes, {"tokenizer_class": "PreTrainedTokenizerFast"} | ends, {}),
            ("qwen3", of_bytes, ends, {}),
            ("bert", pieces, {}, {}),
            ("bert", pieces, {"do_lower_case": False, "tokenize_chinese_chars": False}, {}),
            ("bert", pieces, {"tokenizer_class": "DistilBertTokenizer", "strip_accents": False}, {}),
            ("t5", scored, {}, {}),
            ("t5", scored, {"extra_ids": 1}, {"special_tokens_map.json": {"additional_special_tokens": ["<warp>"]}}),
            ("t5", scored, {"tokenizer_class": "T5TokenizerFast", "additional_special_tokens": ["<warp>"]}, {}),
            ("t5", scored, {"extra_special_tokens": {"note_token": "<note>"}}, {}),
            ("llama", scored, {"tokenizer_class": "PreTrainedTokenizerFast"}, {}),
            ("xlm-roberta", scored, {}, {}),
            ("bert", scored, {"tokenizer_class": "XLMRobertaTokenizer", "add_prefix_space": False}, {}),
        ]
        text = " a <s>The</s> Café e\u0301 <note>12345<warp> x<|eot_id|>[MASK] y<extra_id_0> <extra_id_7>"
        text += mixed_text(1 << 13)
        (self.dir / "text.txt").write_text(text)
        for index, (family, parts, config, others) in enumerate(cases):
            with self.subTest(family=family, config=config, others=others):
                folder = self.dir / str(index)
                folder.mkdir()
                files = {
                    "config.json": {"model_type": family},
                    "tokenizer.json": parts,
                    "tokenizer_config.json": config,
                }
                for name, content in (files | others).items():
                    (folder / name).write_text(json.dumps(content))
                ids = transformers.AutoTokenizer.from_pretrained(folder)(text)["input_ids"]
                self.program("weft-data", "tokenize", "--tokenizer", folder, "--output", "t.h5", "text.txt")
                shown = json.loads(self.program("weft-data", "inspect", "t.h5", "--seq-len", 1 << 24, "--json").stdout)
                found = shown["rows"][0]["ids"]
                self.assertTrue(ids in (found, found[:-1]), f"{found[:30]} against {ids[:30]}")

    def test_a_trained_tokenizer_gives_the_same_ids_in_transformers(self):
        (self.dir / "text.txt").write_text(mixed_text(1 << 18))
        text = mixed_text(1 << 16)[::-1] + "a<|im_end|>\n<|pad|> [my mark]<|endoftext|>"
        for family in ("llama", "gpt2", "qwen2", None):
            with self.subTest(family):
                folder = self.dir / str(family)
                folder.mkdir()
                if family:
                    (folder / "config.json").write_text(json.dumps({"model_type": family}))
                    (folder / "added_tokens.json").write_text('{"a<": 5000}')
                options = ["--output", folder, "--vocab-size", 700, "--special", "<|pad|>,[my mark]"]
                self.program("weft-data", "train-tokenizer", *options, "text.txt")
                ids = json.loads(self.program("weft-data", "encode", "--tokenizer", folder, input=text).stdout)
                with self.assertNoLogs("transformers", "WARNING"):
                    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
                self.assertTrue(tokenizer(text).input_ids == ids)
                self.assertEqual((len(tokenizer), tokenizer.eos_token_id), (700, 0))
                if family != "qwen2":  # whose class cuts words in its own way
                    self.assertTrue(tk.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids == ids)
                    self.assertTrue(tokenizer.decode(ids) == text)

    def test_an_export_carries_the_llama3_template_and_its_stop_token(self):
        model = self.random_model("llama", vocab_size=700, max_position_embeddings=128)
        (model / "tokenizer.json").write_text(json.dumps(byte_level(LLAMA3_WORDS)))
        (model / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
        (self.dir / "chat.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in CHATS))
        job = flags(model_path=model, data_train="chat.jsonl", train_steps=1, train_batch=2, output_dir="run")
        self.program("weft-train", *job)
        self.program("weft-ckpt", "export", "run", "export")
        network, tokenizer = self.load(transformers.AutoModelForCausalLM, "export")
        self.assertIn(LLAMA3_TOKENS.index("<|eot_id|>"), network.generation_config.eos_token_id)
        total = targets = 0
        for chat in CHATS:
            ids = tokenizer.apply_chat_template(chat, return_dict=False)
            labels = [-100] * len(ids)
            for turn in (i for i, message in enumerate(chat) if message["role"] == "assistant"):
                start = len(tokenizer.apply_chat_template(chat[:turn], add_generation_prompt=True, return_dict=False))
                stop = len(tokenizer.apply_chat_template(chat[: turn + 1], return_dict=False))
                labels[start:stop] = ids[start:stop]
            count = len(labels) - labels.count(-100)
            total += network(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item() * count
            targets += count
        found = json.loads(self.program("weft-train", *job, "--eval-only", "--json").stdout)
        self.assertEqual(found["targets"], targets)
        self.assertAlmostEqual(found["loss"], total / targets, delta=1e-4)

    def test_a_classifier_of_pairs_predicts_as_in_transformers(self):
        download(BERT)
        words = PROSE.replace(",", "").split()
        rows = [(" ".join(words[i : i + 3 + i]), " ".join(words[: 20 - i]), ["no", "sí"][i % 2]) for i in range(8)]
        (self.dir / "pairs.csv").write_text("\n".join(",".join(row) for row in [("a", "b", "label"), *rows]))
        job = flags(
            model_path=BERT,
            data_train="pairs.csv",
            data_text_column="a",
            data_pair_column="b",
            data_seq_len=24,
            train_epochs=1,
            output_dir="run",
        )
        self.program("weft-train", *job)
        self.program("weft-train", *job, "--eval-only")
        self.program("weft-ckpt", "export", "run", "export")
        network, tokenizer = self.load(transformers.AutoModelForSequenceClassification, "export")
        self.assertEqual(network.config.id2label, {0: "no", 1: "sí"})
        for (a, b, _), line in zip(
            rows, (self.dir / "run" / "predictions.jsonl").read_text().splitlines(), strict=True
        ):
            logits = network(**tokenizer(a, b, truncation=True, max_length=24, return_tensors="pt")).logits
            self.assertAlmostEqual(json.loads(line)["probabilities"][0], logits.softmax(-1)[0, 0].item(), delta=1e-4)

    def test_the_walk_through_as_written(self):
        download("distilbert/distilgpt2")
        said = run_commands(self, "All the weights")
        before, after = map(float, re.findall(r"^loss (\S+)", said, re.MULTILINE))
        self.assertLess(after, before - 0.2)
        self.load(transformers.AutoModelForCausalLM, "tuned")
        check = self.run_command(sys.executable, "-c", code_in("All the weights", "python"))
        print(f"held-out loss {before} to {after}; in Transformers {check.stdout}")
        self.assertAlmostEqual(float(check.stdout), after, delta=1e-4)
        events = EventAccumulator(str(self.dir / "runs" / "tuned" / "tensorboard")).Reload().Scalars("loss")
        for event, row in zip(events, self.metrics("runs/tuned"), strict=True):
            self.assertEqual(event.step, row["step"])
            self.assertAlmostEqual(event.value, row["loss"], places=5)
