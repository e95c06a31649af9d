#!/usr/bin/env python3
"""Write the text and the tokenizer that main_job.py takes: Debian's fortunes, one a document, and GPT-2's tokenizer.

    make_corpus.py OUT_DIR

The tokenizer comes from the Hugging Face cache, and is downloaded into that if need be.
"""
import argparse
import json
import re
import shutil
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "hub"))
from published import GPT2, download  # noqa: E402

FORTUNES = Path("/usr/share/games/fortunes")
FORTUNES_COPYRIGHT = Path("/usr/share/doc/fortunes/copyright")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
CREDIT = f"""documents.jsonl is the text of Debian's fortunes and fortunes-min, with its spacing evened out.
The tokenizer is OpenAI's, from {GPT2} on Hugging Face, under the MIT licence.

"""


def documents() -> Iterator[str]:
    for file in sorted(FORTUNES.iterdir()):
        if file.is_file() and not file.suffix and not file.name.endswith("art"):
            for fortune in file.read_text(encoding="utf-8", errors="replace").split("\n%\n"):
                if text := " ".join(re.sub(".\b", "", fortune).split()):  # backspaces underline
                    yield text


def main(out: Path) -> None:
    if not FORTUNES.is_dir():
        sys.exit(f"{FORTUNES} is missing; install fortunes and fortunes-min")
    try:
        tokenizer = download(GPT2, TOKENIZER_FILES)
    except unittest.SkipTest as reason:
        sys.exit(str(reason))
    out.mkdir(parents=True, exist_ok=True)
    for name in TOKENIZER_FILES:
        shutil.copyfile(tokenizer / name, out / name)
    (out / "documents.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents()))
    (out / "CREDIT").write_bytes(CREDIT.encode() + FORTUNES_COPYRIGHT.read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    main(parser.parse_args().out)
