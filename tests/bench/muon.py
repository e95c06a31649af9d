#!/usr/bin/env python3
"""Train the quickstart's job with AdamW and with Muon, and find the step at which Muon has AdamW's last held-out loss.

    tests/bench/muon.py QUICKSTART_RUN

QUICKSTART_RUN is a folder that jobs/quickstart.sh made, for its train.txt and held-out.txt. Only optimizer.name
differs between the two runs. It exits with 1 if Muon needs as many steps.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from against_torch import BIN, run

JOB = Path(__file__).resolve().parents[2] / "jobs" / "quickstart.toml"


def train_quickstart(texts: Path, *flags: str) -> list[dict]:
    with tempfile.TemporaryDirectory() as out:
        data = ["--data.train", texts / "train.txt", "--data.eval", texts / "held-out.txt", "--eval.every", 25]
        run(BIN / "weft-train", JOB, *data, *flags, "--output.dir", out)
        return [json.loads(line) for line in (Path(out) / "metrics.jsonl").read_text().splitlines()]


def main(texts: Path) -> int:
    curves = {optimizer: train_quickstart(texts, "--optimizer.name", optimizer) for optimizer in ("adamw", "muon")}
    for optimizer, rows in curves.items():
        seconds = statistics.median(row["step_seconds"] for row in rows)
        print(f"{optimizer}: held-out loss {rows[-1]['eval_loss']:.3f} after {len(rows)} steps of {seconds:.3f} s")
    goal = curves["adamw"][-1]
    step = next((row["step"] for row in curves["muon"] if row.get("eval_loss", 1e9) <= goal["eval_loss"]), None)
    print(f"Muon has AdamW's last held-out loss at step {step}")
    return 0 if step and step < goal["step"] else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
