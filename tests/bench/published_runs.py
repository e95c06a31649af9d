#!/usr/bin/env python3
"""Predict other trainers' published runs through weft-plan, and compare.

    tests/bench/published_runs.py FILE [--fit]

FILE is JSON with a list of `runs`; docs/performance.md names their fields. Each is planned as a weft job on the profile
of its GPU, with the efficiencies that published_efficiencies.json gives its source and GPU. fp16 counts as bf16. --fit
finds those efficiencies anew from FILE, and prints them. The last line printed is JSON, with errors as fractions. It
exits 1 if the mean is over 0.08.
"""

import argparse
import json
import math
import os
import re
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
FITTED = ("products", "attention", "bandwidth", "network")
MOST_EFFICIENCY = 1.25  # the profiles assume about 80% of the data sheets' rates, which nothing exceeds

Efficiencies = dict[str, float]


def group_of(run: dict) -> str:
    """A card's memory does not change how well a trainer uses it."""
    return f"{run['source']} {run['gpu'].split('-')[0]}"


def profile_of(run: dict, efficiencies: Efficiencies) -> str:
    gpu = run["gpu"].lower()
    files = [file for name in (gpu, gpu.split("-")[0], gpu + "-80gb") if (file := CLUSTERS / f"{name}.toml").exists()]
    if not files:
        sys.exit(f"{run['id']}: jobs/clusters has no profile of the {run['gpu']}; add one")
    text = re.sub(r"(?m)^ranks = 8$", f"ranks = {run.get('gpus_per_node', 8)}", files[0].read_text())
    # Those trainers use tensor cores for heads of any width, where weft on an A100 would take its own, slow kernel.
    text = text.replace("capability = 8.0", "capability = 9.0")
    return text + "\n[efficiency]\n" + "".join(f"{key} = {value}\n" for key, value in efficiencies.items())


def config_of(run: dict) -> dict:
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


def predict(run: dict, efficiencies: Efficiencies) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config_of(run)))
        (Path(folder) / "cluster.toml").write_text(profile_of(run, efficiencies))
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
                f"{folder}/cluster.toml",
                "--json",
                *words,
            ],
            capture_output=True,
            text=True,
        )
    if done.returncode != 0:
        sys.exit(f"{run['id']}: {done.stderr.strip()}")
    return json.loads(done.stdout)["step_seconds"]


def errors_of(runs: list[dict], table: dict[str, Efficiencies]) -> list[float]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda run: predict(run, table.get(group_of(run), {})) / run["step_seconds"] - 1, runs))


def fit(runs: list[dict], start: Efficiencies) -> Efficiencies:
    """Coordinate descent on the squared errors, with a pull towards 1 where the runs say little."""

    def loss(own: Efficiencies) -> float:
        errors = errors_of(runs, {group_of(runs[0]): own})
        return sum(error**2 for error in errors) + 0.004 * sum(math.log(own[key]) ** 2 for key in FITTED)

    best = dict.fromkeys(FITTED, 1.0) | start
    least = loss(best)
    for step in (1.25, 1.1, 1.04, 1.015):
        moved = True
        while moved:
            moved = False
            for key, factor in ((key, factor) for key in FITTED for factor in (step, 1 / step)):
                trial = best | {key: min(MOST_EFFICIENCY, round(best[key] * factor, 3))}
                if (own := loss(trial)) < least * 0.99:
                    best, least, moved = trial, own, True
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--fit", action="store_true")
    args = parser.parse_args()
    runs = json.loads(args.file.read_text(encoding="utf-8-sig"))["runs"]
    table = json.loads((HERE / "published_efficiencies.json").read_text())
    for group in sorted({group_of(run) for run in runs}):
        if args.fit:
            table[group] = fit([run for run in runs if group_of(run) == group], table.get(group, {}))
        print(f"{group}: {json.dumps(table[group]) if group in table else 'no efficiencies, so the plain profile'}")
    errors = errors_of(runs, table)
    for run, error in zip(runs, errors):
        print(f"{run['id']:44} {run['step_seconds']:9.3f} s published, {error:+7.1%} predicted")
    mean = statistics.mean(map(abs, errors))
    print(json.dumps({"runs": len(runs), "mean_error": round(mean, 4), "worst_error": round(max(map(abs, errors)), 4)}))
    sys.exit(0 if mean <= MOST_MEAN_ERROR else 1)


if __name__ == "__main__":
    main()
