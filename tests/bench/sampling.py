#!/usr/bin/env python3
"""Time weft-sample's greedy answers to 16 questions beside Transformers', and compare their tokens.

Run it with a Python that has PyTorch and Transformers. Answers that differ in fp32 exit with 1.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

BIN = Path(os.environ.get("WEFT_BIN", Path(__file__).resolve().parents[2] / "build" / "bin"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMS = ("What is {}?", "Write a short poem about {}.", "Name one fact about {}.",
         "A child of six asks you about {} on the way to school. Explain it simply, and give an example.")
TOPICS = ("a loom", "the Moon", "linear algebra", "bread")
QUESTIONS = [form.format(topic) for topic in TOPICS for form in FORMS]
BATCHES = (1, 16)


def weft_answers(file: Path, batch: int, tokens: int, threads: int) -> list[list[int]]:
    words = ["--prompts", file, "--batch", batch, "--tokens", tokens, "--threads", threads, "--temperature", 0]
    command = [BIN / "weft-sample", MODEL, "--chat", "--device", "cpu", *words]
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=True)
    return [json.loads(line)["ids"] for line in done.stdout.splitlines()]


def peer_answers(network: Any, tokenizer: Any, batch: int, tokens: int) -> list[list[int]]:
    answers = []
    for first in range(0, len(QUESTIONS), batch):
        chats = [[{"role": "user", "content": question}] for question in QUESTIONS[first : first + batch]]
        inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
        written = network.generate(**inputs, max_new_tokens=tokens, do_sample=False)
        for ids in written[:, inputs["input_ids"].shape[1] :].tolist():
            answers.append(ids[: ids.index(tokenizer.eos_token_id) + 1] if tokenizer.eos_token_id in ids else ids)
    return answers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    network = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    speeds: dict[tuple[str, int], list[float]] = {}
    answers = {}
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "questions.txt"
        file.write_text("\n".join(QUESTIONS))
        for _ in range(options.rounds):
            for run in [(name, batch) for batch in BATCHES for name in ("weft", "Transformers")]:
                start = time.perf_counter()
                if run[0] == "weft":
                    answers[run] = weft_answers(file, run[1], options.tokens, options.threads)
                else:
                    answers[run] = peer_answers(network, tokenizer, run[1], options.tokens)
                speeds.setdefault(run, []).append(sum(map(len, answers[run])) / (time.perf_counter() - start))
    expected = answers["Transformers", 1]
    for (name, batch), own in speeds.items():
        equal = sum(a == b for a, b in zip(answers[name, batch], expected, strict=True))
        print(f"{name}, batch {batch}: {statistics.median(own):.1f} tokens/s ({min(own):.1f} to {max(own):.1f}); "
              f"{equal} of {len(expected)} answers, of {sum(map(len, expected))} tokens in all, are Transformers' own")
    return 0 if all(answers["weft", batch] == expected for batch in BATCHES) else 1


if __name__ == "__main__":
    sys.exit(main())
