"""Published models, downloaded into a cache of Hugging Face's layout, and the texts that they are tried on."""

import os
import random
import shutil
import unittest
import urllib.error
import urllib.request
from pathlib import Path

GPT2, BERT, SMOL = "openai-community/gpt2", "google-bert/bert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"
T5, XLMR = "google-t5/t5-small", "FacebookAI/xlm-roberta-base"
HOME = Path(os.environ.get("HF_HOME", Path.home() / ".cache" / "huggingface"))
CACHE = Path(os.environ.setdefault("HF_HUB_CACHE", str(HOME / "hub")))
TOKENIZER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
NEEDED = (*TOKENIZER_FILES, "model.safetensors")

PROSE = (
    "A loom holds the warp under tension, so that the weft can pass over and under it. The oldest were pegged to the "
    "ground. In 1804 Jacquard's machine read its pattern from punched cards, and Babbage borrowed the idea."
)
PROMPT = "The oldest looms were"
CHATS = [
    [{"role": "user", "content": "What is a weft?"}, {"role": "assistant", "content": "The crosswise thread. 🧵"}],
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": " Translate:\n\n縦糸 "},
        {"role": "assistant", "content": "\nWarp."},
        {"role": "user", "content": "Thanks"},
        {"role": "assistant", "content": "You're welcome! "},
    ],
]
PIECES = [
    *PROSE.split(),
    *"def f(x):|return x**2|if (a != b) {|};|#include <vector>|foo_bar.baz()|0x1F|3.14159|1234567|->|</p>".split("|"),
    *"don't WE'LL I'm they’re it's 'S ſ İstanbul Straße ΟΔΟΣ ǅ ﬁn ① Ⅷ ½ ² ٣٤ привет שלום مرحبا नमस्ते สวัสดี".split(),
    *"織物は縦糸と横糸でできている。 纺织 한국어 ｶﾀｶﾅ 𠮷 、 「引用」 € © — … ¿".split(),
    *"🙂 👩‍👩‍👧 🇯🇵 ❤️ 👍🏽".split(),
    *[
        "e\u0301",
        "a\u0323\u0308",
        "\u0301",
        "o\u0302\u0303",
        "\u1112\u1161\u11ab",
        "\u00ad",
        "\ufffd",
        "\x07",
        "\ue000",
    ],
    *["<|endoftext|>", "<|im_start|>", "[MASK]", "[SEP]", "<s>", "</s>", "▁", "x" * 120],
]
SPACES = [" "] * 30 + ["", "", "", "  ", "\n", "\n\n", "\t", "\n    ", " \n", *"\u00a0\u2003\u3000\u200b\u2028\x0b\x85"]


def mixed_text(size: int) -> str:
    """Prose, code, several scripts, emoji, combining marks and odd spaces: about `size` bytes, always the same."""
    draws = random.Random(1)

    def pick(items: list[str]) -> str:
        return items[int(draws.random() * len(items))]

    return "".join(pick(PIECES) + pick(SPACES) for _ in range(size // 9))


def download(model: str, names: tuple[str, ...] = NEEDED) -> Path:
    """Skips the test if the hub cannot give it."""
    root = CACHE / ("models--" + model.replace("/", "--"))
    reference = root / "refs" / "main"
    for name in names:
        if reference.exists() and (root / "snapshots" / reference.read_text() / name).exists():
            continue
        if os.environ.get("HF_HUB_OFFLINE", "0") != "0":
            raise unittest.SkipTest(f"{model} is not in the cache, and HF_HUB_OFFLINE is set")
        address = f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co')}/{model}/resolve/main/{name}"
        try:
            with urllib.request.urlopen(address, timeout=60) as reply:
                if not reference.exists():
                    reference.parent.mkdir(parents=True, exist_ok=True)
                    reference.write_text(reply.headers.get("X-Repo-Commit", "main"))
                partial = root / "snapshots" / reference.read_text() / f".{name}.{os.getpid()}"
                partial.parent.mkdir(parents=True, exist_ok=True)
                with partial.open("wb") as out:
                    shutil.copyfileobj(reply, out)
                if reply.length:
                    partial.unlink()
                    raise urllib.error.URLError("the download was cut short")
                partial.rename(partial.with_name(name))
        except OSError as error:
            raise unittest.SkipTest(f"{model} cannot be downloaded: {error}") from error
    return root / "snapshots" / reference.read_text()
