#!/usr/bin/env python3
"""Time background saves against blocking ones, and save and load a tensor of over 2 GiB.

    tests/bench/saving.py [--rounds 2]

gpt2-124m trains at 4 x 256 on two ranks, and saves every third step. A save's stall is the time between steps that it
takes. Its cost adds how much slower the steps beside it are, since the writer has no core of its own here. The large
tensor needs 16 GiB of memory and of disk. The last line printed is JSON. It exits 1 if weft misses a target.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from against_torch import BIN, WORKLOADS, Workload, keep_to_two_cores, run, run_weft

MOST_STALL = 0.25


def time_saves(rounds: int) -> dict:
    stalls: dict[bool, list[float]] = {True: [], False: []}
    slowing = []
    for background in (True, False) * rounds:
        with tempfile.TemporaryDirectory() as out:
            said = run_weft(
                WORKLOADS[0],
                7,
                2,
                "--output.checkpoint_every",
                "3",
                "--output.keep",
                "1",
                "--output.background",
                str(background),
                "--json",
                out=out,
            ).said
            seconds = [json.loads(line)["step_seconds"] for line in (Path(out) / "run" / "metrics.jsonl").open()]
        stalls[background] += [save["stall_seconds"] for save in json.loads(said)["saves"][:2]]
        if background:
            slowing += [seconds[step] + seconds[step + 1] - seconds[step - 1] - seconds[step + 2] for step in (3, 6)]
    beside, blocking = statistics.median(stalls[True]), statistics.median(stalls[False])
    cost = beside + statistics.median(slowing)
    print(f"a blocking save stalls for {blocking:.2f} s; a background one for {beside:.2f} s, and costs {cost:.2f} s")
    return {
        "stall": round(beside / blocking, 3),
        "worst_stall": round(max(stalls[True]) / blocking, 3),
        "cost": round(cost / blocking, 3),
        "meets_targets": beside <= MOST_STALL * blocking,
    }


def save_a_large_tensor() -> dict:
    """One rank saves it in the background, and two load it and save it again, unchanged."""
    rows, width = 270_000, 2048
    with tempfile.TemporaryDirectory() as out:
        (Path(out) / "config.json").write_text(
            json.dumps(
                {
                    "model_type": "llama",
                    "vocab_size": rows,
                    "hidden_size": width,
                    "intermediate_size": 64,
                    "num_hidden_layers": 1,
                    "num_attention_heads": 1,
                    "head_dim": 64,
                    "tie_word_embeddings": True,
                }
            )
        )
        work = Workload(out, 1, 8)
        flags = ("--data.skip_steps", "2-3", "--output.checkpoint_every", "1", "--output.keep", "2")
        run_weft(work, 0, 1, *flags, "--output.background", "true", out=out)
        first = Path(out) / "run" / "checkpoints" / "step-00000001.h5"
        before = json.loads(run(BIN / "weft-ckpt", "inspect", first, "--json")[0])["tensors"]
        said = run_weft(work, 1, 2, *flags, "--parallel.tp", "2", out=out).said
        run(BIN / "weft-ckpt", "verify", Path(out) / "run")
        after = json.loads(run(BIN / "weft-ckpt", "inspect", Path(out) / "run", "--json")[0])["tensors"]
    return {"tensor_bytes": 4 * rows * width, "meets_targets": "resumed after step 2" in said and before == after}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    keep_to_two_cores()
    random.seed(0)
    results = {"saves": time_saves(args.rounds), "large": save_a_large_tensor()}
    print(json.dumps(results))
    sys.exit(0 if all(result["meets_targets"] for result in results.values()) else 1)


if __name__ == "__main__":
    main()
