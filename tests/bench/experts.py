#!/usr/bin/env python3
"""Measure mixtures of experts against Transformers, and against a dense twin with the same active parameters.

    tests/bench/experts.py speed --python ENV/bin/python [--rounds 3]
    tests/bench/experts.py learning QUICKSTART_RUN

speed takes models/mixture-200m on random tokens. A round runs every contender once, and each figure is the median over
rounds. learning trains the quickstart's model and a mixture on the texts in a folder that jobs/quickstart.sh made.
The last line printed is JSON. It exits with 1 if weft misses a target.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from against_torch import BIN, run

HERE = Path(__file__).resolve().parent
MIXTURE = HERE / "models" / "mixture-200m"
JOBS = HERE.parents[1] / "jobs"
BATCH, SEQ_LEN = 8, 512
UPDATE_OPS = ("adamw", "sum_squares", "rebalance")
LEAST = {"against Transformers": 1.5, "against dense, the update apart": 0.8, "ep 2 against one rank": 1.7}


def write_model(folder: Path, config: dict) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def dense_twin(config: dict) -> dict:
    inner = config["moe_intermediate_size"] * config["num_experts_per_tok"]
    return config | {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "intermediate_size": inner}


def train(ranks: int, *words: object) -> tuple[list[dict], dict]:
    """The run's metrics, and its report."""
    with tempfile.TemporaryDirectory() as out:
        launch = ["mpirun", "--bind-to", "none", "-np", ranks] if ranks > 1 else []
        report, _ = run(*launch, BIN / "weft-train", *words, "--output.dir", out, "--json")
        return [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()], json.loads(report)


def time_weft(model: Path, rows: Path, steps: int, ranks: int, threads: int) -> dict[str, float]:
    job = ["--model.path", model, "--data.train", rows, "--train.batch", BATCH, "--train.steps", steps + 1]
    metrics, report = train(ranks, *job, "--train.threads", threads, "--parallel.ep", ranks, "--profile")
    seconds = statistics.median(row["step_seconds"] for row in metrics[1:])
    ops = {op["op"]: op for op in report["profile"]}
    update = sum(ops[name]["seconds"] for name in UPDATE_OPS if name in ops)
    products = ops.get("grouped_product", ops["product"])
    return {
        "tokens/s": BATCH * SEQ_LEN / seconds,
        "without the update": BATCH * SEQ_LEN / (seconds - update),
        "products' GFLOP/s": products["flops"] / products["seconds"] / 1e9,
    }


def time_transformers(python: Path, code: str, steps: int) -> dict[str, float]:
    sizes = ["--batch", BATCH, "--seq", SEQ_LEN, "--steps", steps, "--threads", 2]
    said, _ = run(python, HERE / "torch_step.py", MIXTURE, "--experts", code, *sizes)
    return {"tokens/s": json.loads(said.splitlines()[-1])["tokens_per_second"]}


def speed(args: argparse.Namespace, scratch: Path) -> bool:
    config = json.loads((MIXTURE / "config.json").read_text())
    dense = write_model(scratch / "dense", dense_twin(config))
    draws, rows = random.Random(1), scratch / "rows.jsonl"
    ids = [draws.choices(range(config["vocab_size"]), k=SEQ_LEN) for _ in range(BATCH * (args.steps + 1))]
    rows.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in ids))
    ours = {"2 threads": (MIXTURE, 1, 2), "dense": (dense, 1, 2), "1 thread": (MIXTURE, 1, 1), "ep 2": (MIXTURE, 2, 1)}
    runs: dict[str, list[dict[str, float]]] = {}
    for _ in range(args.rounds):
        for name, (model, ranks, threads) in ours.items():
            runs.setdefault(name, []).append(time_weft(model, rows, args.steps, ranks, threads))
        for code in args.experts:
            runs.setdefault(code, []).append(time_transformers(args.python, code, args.steps))
    medians = {name: {key: statistics.median(one[key] for one in own) for key in own[0]} for name, own in runs.items()}
    for name, figures in medians.items():
        print(f"{name:<12}", ", ".join(f"{value:.0f} {key}" for key, value in figures.items()))
    rates = {name: figures["tokens/s"] for name, figures in medians.items()}
    ratios = [
        max(rates["2 threads"], rates["ep 2"]) / max(rates[code] for code in args.experts),
        medians["2 threads"]["without the update"] / medians["dense"]["without the update"],
        rates["ep 2"] / rates["1 thread"],
    ]
    print(json.dumps({name: round(ratio, 2) for name, ratio in zip(LEAST, ratios)}))
    return all(ratio >= least for ratio, least in zip(ratios, LEAST.values()))


def learning(args: argparse.Namespace, scratch: Path) -> bool:
    config = json.loads((JOBS / "models" / "byte-llama" / "config.json").read_text())
    config |= {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"], "norm_topk_prob": True}
    config |= {"head_dim": config["hidden_size"] // config["num_attention_heads"], "router_aux_loss_coef": 0.02}
    config |= {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": config["intermediate_size"] // 2}
    data = ["--data.train", args.texts / "train.txt", "--data.eval", args.texts / "held-out.txt", "--eval.rows", 0]
    last = {}
    for name, own in {"mixture": config, "dense": dense_twin(config)}.items():
        job = [JOBS / "quickstart.toml", "--model.path", write_model(scratch / name, own), "--eval.every", 0]
        last[name] = train(1, *job, *data, "--train.steps", args.steps)[0][-1]
    mixture = last["mixture"]
    figures = {name: round(row["eval_loss"], 4) for name, row in last.items()}
    print(json.dumps(figures | {"idle": mixture["idle_experts"], "busiest": max(mixture["busiest_expert"].values())}))
    return mixture["eval_loss"] < last["dense"]["eval_loss"] and mixture["idle_experts"] == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("speed")
    timing.add_argument("--python", type=Path, required=True)
    timing.add_argument("--rounds", type=int, default=3)
    timing.add_argument("--steps", type=int, default=2)
    timing.add_argument("--experts", nargs="+", default=["eager", "grouped_mm"], help="Transformers' codes to try")
    timing.set_defaults(measure=speed)
    curves = commands.add_parser("learning")
    curves.add_argument("texts", type=Path)
    curves.add_argument("--steps", type=int, default=1500)
    curves.set_defaults(measure=learning)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if args.measure(args, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
