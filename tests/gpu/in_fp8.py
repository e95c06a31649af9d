#!/usr/bin/env python3
"""Train a small Llama in fp8 on a device and on the CPU, and hold the two to bf16's limits: in_fp8.py DEVICE RANKS"""
import json
import sys
import tempfile
from pathlib import Path

from running import BIN, Failure, flags, require, run, steps_of

CASE = Path(__file__).resolve().parents[1] / "reference" / "cases" / "llama"
# Its matrices then span several tiles of scales, and end within one.
SIZES = {"hidden_size": 160, "intermediate_size": 272, "num_attention_heads": 4, "num_key_value_heads": 2,
         "head_dim": 64, "num_hidden_layers": 2}


def main(device: str, ranks: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "config.json").write_text(json.dumps(json.loads((CASE / "model/config.json").read_text()) | SIZES))
        job = [BIN / "weft-train", CASE / "job.toml", *flags({
            "model.path": scratch, "train.precision": "fp8", "data.seq_len": 16, "train.micro_batch": 2})]
        run(*job, "--train.device", "cpu", "--output.dir", scratch / "expected")
        try:
            run("mpirun", "--bind-to", "none", "-np", ranks, *job, "--parallel.zero", 3, "--train.device", device,
                "--output.dir", scratch / "found")
        except Failure as failure:
            if "compute capability" not in str(failure):
                raise
            print(failure)
            return
        for found, expected in zip(steps_of(scratch / "found"), steps_of(scratch / "expected"), strict=True):
            for key, limit in (("loss", 0.02), ("grad_norm", 0.05)):
                print(f"step {found['step']}: {key} {found[key]:.5f}, and {expected[key]:.5f} on the CPU")
                require(abs(found[key] / expected[key] - 1) <= limit, f"they are over {limit:.0%} apart")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
