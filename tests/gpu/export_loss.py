#!/usr/bin/env python3
"""Print, as JSON, the ids and the mean loss that Transformers gives some documents under an exported model.

    export_loss.py MODEL_DIR DOCUMENTS.jsonl

Each document runs alone, in fp32 on the CPU, and is cut to the model's context.
"""
import json
import sys
from pathlib import Path

import torch
import transformers


@torch.no_grad()
def main(folder: str, documents: str) -> None:
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    if faults := {kind: names for kind, names in loading.items() if names}:
        sys.exit(f"the export does not load cleanly: {faults}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = [tokenizer(json.loads(line)["text"])["input_ids"][:model.config.max_position_embeddings]
            for line in Path(documents).read_text().splitlines()]
    summed = sum(torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="sum").item()
                 for ids in map(torch.tensor, rows))
    targets = sum(len(row) - 1 for row in rows)
    print(json.dumps({"ids": rows, "loss": summed / targets, "version": transformers.__version__}))


if __name__ == "__main__":
    main(*sys.argv[1:])
