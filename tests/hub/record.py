#!/usr/bin/env python3
"""Records in expected.json what Transformers and tokenizers make of the published models.

ENV/bin/python tests/hub/record.py
"""

import hashlib
import json
from pathlib import Path

import tokenizers
import torch
import transformers
from published import BERT, CHATS, GPT2, PROMPT, PROSE, SMOL, T5, TOKENIZER_FILES, XLMR, download, mixed_text


def record(model: str) -> dict:
    folder = download(model)
    ids = (
        tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        .encode(mixed_text(4 << 20), add_special_tokens=False)
        .ids
    )
    found: dict = {"tokens": len(ids), "sha256": hashlib.sha256(json.dumps(ids).encode()).hexdigest()}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    kind = transformers.AutoModelForMaskedLM if model == BERT else transformers.AutoModelForCausalLM
    network = kind.from_pretrained(folder, dtype=torch.float32).eval()
    row = tokenizer(PROSE, return_tensors="pt").input_ids
    labels = row.clone()
    if model == BERT:
        row[0, 3::5] = tokenizer.mask_token_id
        labels[row != tokenizer.mask_token_id] = -100
    found |= {
        "input_ids": row[0].tolist(),
        "labels": labels[0].tolist(),
        "loss": network(row, labels=labels).loss.item(),
    }
    if model != BERT:
        written = network.generate(**tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=30, do_sample=False)
        found["greedy"] = tokenizer.decode(written[0], skip_special_tokens=True, clean_up_tokenization_spaces=False)
    if model == SMOL:
        found["chats"] = [tokenizer.apply_chat_template(chat, return_dict=False) for chat in CHATS]
        found["question"] = tokenizer.apply_chat_template(CHATS[0][:1], add_generation_prompt=True, return_dict=False)
    return found


def record_tokenizer(model: str) -> dict:
    """With the special tokens round the text."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(download(model, TOKENIZER_FILES))
    ids = tokenizer(mixed_text(4 << 20), verbose=False).input_ids
    return {"tokens": len(ids), "sha256": hashlib.sha256(json.dumps(ids).encode()).hexdigest()}


def main() -> None:
    lines = [f'"versions": "Transformers {transformers.__version__}, tokenizers {tokenizers.__version__}"']
    lines += [f'"{model}": {json.dumps(record(model))}' for model in (GPT2, BERT, SMOL)]
    lines += [f'"{model}": {json.dumps(record_tokenizer(model))}' for model in (T5, XLMR)]
    Path(__file__).with_name("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
