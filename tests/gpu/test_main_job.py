"""The main job, small, on the emulated GPU. Its text is the sentences of weft's own manual."""
import json
import re
import sys
import tempfile
import unittest
from pathlib import Path

from main_job import END, write_lines
from running import run

HERE = Path(__file__).resolve().parent
LETTERS = [*map(chr, range(33, 127)), "Ġ"]  # the last is a byte-level BPE's space
MERGES = ["Ġ t", "h e", "Ġt he", "Ġ a", "i n", "e r", "o n", "Ġ s", "r e", "a t"]


def write_corpus(folder: Path) -> None:
    tokens = [*LETTERS, *(merge.replace(" ", "") for merge in MERGES), END]
    (folder / "tokenizer.json").write_text(json.dumps({
        "model": {"type": "BPE", "vocab": {token: index for index, token in enumerate(tokens)}, "merges": MERGES},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "added_tokens": [{"id": len(tokens) - 1, "content": END, "special": True}]}))
    manual = " ".join(page.read_text(encoding="utf-8") for page in sorted((HERE.parents[1] / "docs").glob("*.md")))
    clauses = re.findall(r"(?<=[.,;] )[A-Za-z][a-z ]{10,40}[.,;]", " ".join(manual.split()))
    write_lines(folder / "documents.jsonl", [{"text": clause} for clause in clauses])


class MainJob(unittest.TestCase):
    def test_it_goes_from_text_to_an_export(self) -> None:
        with tempfile.TemporaryDirectory() as corpus:
            write_corpus(Path(corpus))
            said = run(sys.executable, "-B", HERE / "main_job.py", corpus, "--size", "tiny", "--no-transformers").stdout
        print(said)
        self.assertRegex(said, "(?s)bf16.*emulated GPU.*resumed .*packed .*learned .*sampled .*exported ")
