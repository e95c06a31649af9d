#!/usr/bin/env python3
"""Predict other trainers' published runs through weft-plan, and compare.

    tests/bench/published_runs.py FILE

FILE is JSON with a list of `runs`; docs/performance.md names their fields. Each is planned as a weft job on the shipped
profile of its GPU, as that is. fp16 counts as bf16. The last line printed is JSON, with errors as fractions. It exits 1
if the mean is over 0.08, or if fewer than nine runs in ten lie in their predicted ranges.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
BIN = Path(os.environ.get("WEFT_BIN", HERE.parents[1] / "build" / "bin"))
CLUSTERS = HERE.parents[1] / "jobs" / "clusters"
MOST_MEAN_ERROR = 0.08
LEAST_IN_RANGE = 0.9


def profile_of(run: dict) -> str:
    gpu = run["gpu"].lower()
    names = [name for name in (gpu, gpu.split("-")[0], gpu + "-80gb") if (CLUSTERS / f"{name}.toml").exists()]
    if not names or run.get("gpus_per_node", 8) != 8:
        sys.exit(f"{run['id']}: jobs/clusters has no profile of such nodes of the {run['gpu']}; add one")
    return names[0]


def config_of(run: dict) -> dict:
    # Those trainers use tensor cores for heads of any width, where weft on an A100 would take its own, slow kernel.
    # More heads of 128 channels have the same FLOPs.
    if run["hidden"] // run["heads"] > 128 and run["kv_heads"] == run["heads"]:
        run = run | dict.fromkeys(("heads", "kv_heads"), run["hidden"] // 128)
    config = {
        "vocab_size": run["vocab"],
        "hidden_size": run["hidden"],
        "num_hidden_layers": run["layers"],
        "num_attention_heads": run["heads"],
        "max_position_embeddings": run["seq"],
        "tie_word_embeddings": run["tied_embeddings"],
    }
    if run["mlp"] != "gelu" or run["kv_heads"] != run["heads"]:
        inner = run["ffn"] if run["mlp"] != "gelu" else run["ffn"] * 2 // 3  # two matrices' work in three
        return config | {"model_type": "llama", "num_key_value_heads": run["kv_heads"], "intermediate_size": inner}
    return config | {"model_type": "gpt2", "n_inner": run["ffn"], "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}


def flags_of(run: dict) -> dict:
    flags = {
        "data.seq_len": run["seq"],
        "train.batch": run["global_batch"],
        "train.micro_batch": run["micro_batch"],
        "train.precision": "fp32" if run["precision"] == "fp32" else "bf16",
        "parallel.tp": run["tp"],
        "parallel.pp": run["pp"],
        "parallel.dp": run["dp"],
        "parallel.zero": run["zero"],
        "parallel.sequence": str(run["sequence_parallel"]).lower(),
        "memory.limit": "1000TiB",
        # weft's attention always computes its scores again, which is what selective_attention does.
        "memory.recompute": "full" if run["recompute"] == "full" else "none",
    }
    stages = run["pp"] * (run["virtual_stages"] or 1)
    if run["pp"] > 1:  # those trainers give every stage equally many blocks
        flags |= {
            "parallel.schedule": run["schedule"] or "1f1b",
            "parallel.virtual_stages": stages // run["pp"],
            "parallel.partition": "customized",
            "parallel.split_after": ",".join(f"block.{run['layers'] * i // stages - 1}" for i in range(1, stages)),
        }
    return flags


def predict(run: dict) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config_of(run)))
        words = [f"--{key}={value}" for key, value in flags_of(run).items()]
        done = subprocess.run(
            [
                str(BIN / "weft-plan"),
                "fit",
                "--model.path",
                folder,
                "--ranks",
                str(run["gpus"]),
                "--cluster",
                profile_of(run),
                "--json",
                *words,
            ],
            capture_output=True,
            text=True,
        )
    if done.returncode != 0:
        sys.exit(f"{run['id']}: {done.stderr.strip()}")
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    runs = json.loads(parser.parse_args().file.read_text(encoding="utf-8-sig"))["runs"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        fits = list(pool.map(predict, runs))
    errors, inside = [], []
    for run, fit in zip(runs, fits):
        low, high = fit["step_seconds_range"]
        errors.append(fit["step_seconds"] / run["step_seconds"] - 1)
        inside.append(low <= run["step_seconds"] <= high)
        verdict = "" if inside[-1] else ", outside the range"
        print(f"{run['id']:44} {run['step_seconds']:9.3f} s published, {errors[-1]:+7.1%} predicted{verdict}")
    mean, worst = statistics.mean(map(abs, errors)), max(map(abs, errors))
    figures = {"runs": len(runs), "mean_error": round(mean, 4), "worst_error": round(worst, 4), "in_range": sum(inside)}
    print(json.dumps(figures))
    sys.exit(0 if mean <= MOST_MEAN_ERROR and statistics.mean(inside) >= LEAST_IN_RANGE else 1)


if __name__ == "__main__":
    main()
