#!/usr/bin/env python3
"""Report the registers, stack and spills of weft's own CUDA kernels, which leaves out CUTLASS's.

    tests/bench/cuda_registers.py [BUILD] [--arch sm_90]

It needs a build with the CUDA module, and no GPU. A row gives the range over a kernel's instances. It exits 1 if any of
them spills.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

REPORT = re.compile(
    r"Compiling entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers", re.S
)


def compiler_report(entry: dict, arch: str) -> str:
    words = [word for word in shlex.split(entry["command"]) if not word.startswith(("--generate-code", "-Werror"))]
    words[words.index("-o") + 1] = os.devnull
    words[words.index("-c")] = "-cubin"
    words += [f"-arch={arch}", "-Xptxas=-v"]
    done = subprocess.run(words, cwd=entry["directory"], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stderr


def plain_name(symbol: str) -> str:
    name = subprocess.run(["c++filt", "-p", symbol], capture_output=True, text=True, check=True).stdout
    return name.split("<")[0].split("::")[-1].strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", nargs="?", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--arch", default="sm_90")
    args = parser.parse_args()
    commands = json.loads((args.build / "compile_commands.json").read_text())
    kernels: dict[str, list[list[int]]] = defaultdict(list)
    for entry in commands:
        if entry["file"].endswith(".cu") and Path(entry["file"]).parent.name != "cutlass":
            for symbol, *figures in REPORT.findall(compiler_report(entry, args.arch)):
                kernels[f"{Path(entry['file']).name} {plain_name(symbol)}"].append([int(one) for one in figures])
    if not kernels:
        sys.exit(f"{args.build} has no CUDA kernels; configure it with -DWEFT_CUDA=ON")
    print(f"{'kernel':44} {'registers':>10} {'stack':>6} {'spilled':>8}")
    for name, instances in kernels.items():
        stacks, spills, registers = zip(*instances)
        print(f"{name:44} {f'{min(registers)}-{max(registers)}':>10} {max(stacks):6} {max(spills):8}")
    sys.exit(any(spilled for instances in kernels.values() for _, spilled, _ in instances))


if __name__ == "__main__":
    main()
