#!/usr/bin/env python3
"""Train a LoRA adapter with PEFT and TRL on the CPU, and print the tokens a second of all but the first steps.

    trl_steps.py MODEL ROWS.jsonl {sft,dpo} [--precision bf16] [--micro-batch 1] [--packing] [--pad-to 64]

fine_tuning.py runs it with each of its settings. The last line printed is JSON.
"""

import argparse
import json
import tempfile
import time

import datasets
import peft
import torch
import transformers
import trl

WARM_UP_STEPS = 2
BATCH = 8
RANK = 16


class Stopwatch(transformers.TrainerCallback):
    """Counts the tokens that are not padding."""

    def __init__(self) -> None:
        self.tokens = 0
        self.marks: list[tuple[float, int]] = []

    def count(self, inputs: dict) -> None:
        mask = inputs.get("attention_mask")
        self.tokens += int(inputs["input_ids"].numel() if mask is None else mask.sum())

    def on_step_end(self, *_: object, **__: object) -> None:
        self.marks.append((time.perf_counter(), self.tokens))

    def tokens_per_second(self) -> float:
        (began, before), (ended, after) = self.marks[WARM_UP_STEPS - 1], self.marks[-1]
        return (after - before) / (ended - began)


def make_trainer(args: argparse.Namespace, folder: str) -> transformers.Trainer:
    dtype = torch.bfloat16 if args.precision == "bf16" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    common = {
        "output_dir": folder,
        "use_cpu": True,
        "bf16": args.precision == "bf16",
        "gradient_checkpointing": False,
        "per_device_train_batch_size": args.micro_batch,
        "gradient_accumulation_steps": 2 if args.packing else BATCH // args.micro_batch,
        "num_train_epochs": 1,
        "train_sampling_strategy": "sequential",
        "max_length": 1024,
        "pad_to_multiple_of": args.pad_to,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    given = {
        "train_dataset": datasets.Dataset.from_json(args.rows, cache_dir=folder),
        "peft_config": peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"),
    }
    if args.objective == "dpo":
        return trl.DPOTrainer(model, args=trl.DPOConfig(**common), **given)
    return trl.SFTTrainer(model, args=trl.SFTConfig(**common, packing=args.packing), **given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("rows")
    parser.add_argument("objective", choices=("sft", "dpo"))
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--micro-batch", type=int, default=BATCH)
    parser.add_argument("--packing", action="store_true")
    parser.add_argument("--pad-to", type=int, help="a multiple, so that oneDNN meets fewer shapes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trainer, stopwatch = make_trainer(args, folder), Stopwatch()
        trainer.add_callback(stopwatch)
        step = trainer.training_step

        def counting_step(model: torch.nn.Module, inputs: dict, *rest: object) -> torch.Tensor:
            stopwatch.count(inputs)
            return step(model, inputs, *rest)

        trainer.training_step = counting_step
        trainer.train()
    print(json.dumps({"tokens_per_second": stopwatch.tokens_per_second(), "tokens": stopwatch.tokens}))


if __name__ == "__main__":
    main()
