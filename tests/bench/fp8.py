#!/usr/bin/env python3
"""Train the quickstart's job in bf16 and in fp8, and compare their last held-out losses.

    tests/bench/fp8.py QUICKSTART_RUN

QUICKSTART_RUN is a folder that jobs/quickstart.sh made. It exits with 1 if fp8's is over 1% higher.
"""

import sys
from pathlib import Path

from muon import train_quickstart


def main(texts: Path) -> int:
    losses = {}
    for precision in ("bf16", "fp8"):
        rows = train_quickstart(texts, "--train.precision", precision)
        losses[precision] = rows[-1]["eval_loss"]
        print(f"{precision}: held-out loss {losses[precision]:.4f} after {len(rows)} steps")
    return 0 if losses["fp8"] <= 1.01 * losses["bf16"] else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
