#!/usr/bin/env python3
"""Time t5-small, ViT-base and ResNet-50 beside PyTorch's modes, on the same two cores.

    tests/bench/families.py --python ENV/bin/python [--rounds 3] [--steps 3] [--models t5-small ...]

A step is forward, backward, clipping and AdamW, in fp32 with dropout off. weft also decodes its images, which are PNGs;
PyTorch is given its pixels. A time is the median over rounds of a run's median step. The last line printed is JSON.
It exits with 1 if weft's best is under 1.3 times PyTorch's best.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from against_torch import BIN, HERE, WARM_UP_STEPS, keep_to_two_cores, run

sys.path.append(str(HERE.parent / "mpi"))
from harness import mpirun  # noqa: E402
from pictures import png  # noqa: E402

SOURCE, TARGET = 256, 64
BATCHES = {"t5-small": 8, "vit-base": 8, "resnet-50": 16}
TORCH_MODES = ("eager", "compile", "ddp")


def write_rows(model: str, folder: Path) -> None:
    for index in range(BATCHES[model]):
        if model == "t5-small":
            row: dict = {
                "input_ids": random.choices(range(32128), k=SOURCE),
                "labels": random.choices(range(32128), k=TARGET),
            }
        else:
            (folder / f"{index}.png").write_bytes(png([random.randbytes(3 * 224) for _ in range(224)]))
            row = {"image": f"{index}.png", "label": random.randrange(1000)}
        with (folder / "rows.jsonl").open("a") as rows:
            print(json.dumps(row), file=rows)


def time_weft(model: str, rows: Path, steps: int, ranks: int) -> float:
    """Two ranks each normalise their own half of a batch, as DDP's do."""
    groups = ["--model.norm_group", BATCHES[model] // ranks] if model == "resnet-50" else []
    with tempfile.TemporaryDirectory() as out:
        run(*mpirun(ranks), BIN / "weft-train", "--model.path", HERE / "models" / model, "--data.train", rows,
            "--train.batch", BATCHES[model], "--train.steps", WARM_UP_STEPS + steps, "--train.threads", 2 // ranks,
            "--optimizer.lr", 1e-4, "--train.device", "cpu", "--output.dir", out, *groups)
        lines = (Path(out) / "metrics.jsonl").read_text().splitlines()[WARM_UP_STEPS:]
    return statistics.median(json.loads(line)["step_seconds"] for line in lines)


def time_torch(python: str, model: str, steps: int, mode: str) -> float:
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    said, _ = run(python, *(launcher if mode == "ddp" else []), HERE / "torch_step.py", HERE / "models" / model,
                  "--mode", mode, "--batch", BATCHES[model], "--seq", SOURCE, "--target", TARGET, "--steps", steps,
                  "--threads", 1 if mode == "ddp" else 2)
    return json.loads(said.splitlines()[-1])["step_seconds"]


def compare(model: str, args: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        write_rows(model, Path(folder))
        contenders = {}
        for ranks, mode in zip((1, 2, 0), args.modes + [""] * 2):  # alternating, so that a slow spell hits both
            if ranks:
                contenders[f"weft on {ranks}"] = partial(
                    time_weft, model, Path(folder) / "rows.jsonl", args.steps, ranks
                )
            if mode:
                contenders[f"torch {mode}"] = partial(time_torch, args.python, model, args.steps, mode)
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(args.rounds):
            for name, measure in contenders.items():
                seconds[name].append(measure())
                print(f"{model:10} {name:14} {seconds[name][-1]:7.3f} s", flush=True)
    medians = {name: round(statistics.median(own), 3) for name, own in seconds.items()}
    weft, torch = (min(medians[name] for name in medians if name.startswith(side)) for side in ("weft", "torch"))
    return medians | {"ratio": round(torch / weft, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has PyTorch and Transformers")
    parser.add_argument("--models", nargs="+", choices=BATCHES, default=list(BATCHES))
    parser.add_argument("--modes", nargs="+", choices=TORCH_MODES, default=list(TORCH_MODES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3, help="timed steps in each run")
    args = parser.parse_args()
    keep_to_two_cores()
    random.seed(0)
    results = {model: compare(model, args) for model in args.models}
    print(json.dumps(results))
    sys.exit(0 if all(result["ratio"] >= 1.3 for result in results.values()) else 1)


if __name__ == "__main__":
    main()
