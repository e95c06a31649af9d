"""Which device the quickstart takes. A copy of it trains a tiny model, with stand-ins for nvidia-smi and the build."""
import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from running import BIN

ROOT = Path(__file__).resolve().parents[2]
LISTS_A_CARD = "echo 'GPU 0: a card'"


class Quickstart(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="weft é "))
        self.addCleanup(shutil.rmtree, self.root)
        self.write("jobs/quickstart.sh", (ROOT / "jobs" / "quickstart.sh").read_text())
        self.write("jobs/quickstart.toml", '[model]\npath = "model"\n[data]\nseq_len = 8\n[train]\nbatch = 2\n')
        self.write("jobs/model/config.json", json.dumps({
            "model_type": "llama", "vocab_size": 256, "hidden_size": 16, "intermediate_size": 16,
            "num_hidden_layers": 1, "num_attention_heads": 2}))
        self.write("tools/dev/install-packages", "#!/bin/sh\n")
        (self.root / "build").mkdir()
        (self.root / "build" / "bin").symlink_to(BIN)

    def write(self, name: str, text: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        (self.root / name).chmod(0o755)

    def quickstart(self, nvidia_smi: str, cmake: str = "", emulation: str = "late") -> tuple[str, list[str]]:
        """What it said, and the WEFT_CUDA of each build."""
        self.write("stand-ins/nvidia-smi", f"#!/bin/sh\n{nvidia_smi}\n")
        self.write("stand-ins/cmake", f'#!/bin/sh\necho "$@" >>builds\n{cmake}\n')
        done = subprocess.run(
            [self.root / "jobs" / "quickstart.sh", ROOT / "LICENSE"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            text=True, errors="replace", timeout=120, env=os.environ | {
                "PATH": f"{self.root / 'stand-ins'}:{os.environ['PATH']}", "WEFT_QUICKSTART_SECONDS": "1",
                "WEFT_EMULATION": emulation})
        self.assertEqual(done.returncode, 0, done.stdout)
        self.assertIn("The model writes", done.stdout)
        words = (self.root / "builds").read_text().split()
        return done.stdout, [word.split("=")[1] for word in words if word.startswith("-DWEFT_CUDA=")]

    def test_it_takes_a_gpu(self) -> None:
        said, builds = self.quickstart(LISTS_A_CARD)
        self.assertRegex(said, r"device +cuda .*\nmesh .* 1 rank")
        self.assertEqual(builds, ["AUTO"])

    def test_without_one_it_builds_no_module(self) -> None:
        said, builds = self.quickstart("echo 'No devices were found'; exit 6")
        self.assertRegex(said, r"(?s)nvidia-smi .*Training on the CPU.*device +cpu .*2 ranks")
        self.assertEqual(builds, ["OFF"])

    def test_it_says_why_a_gpu_cannot_be_used(self) -> None:
        said, _ = self.quickstart(LISTS_A_CARD, emulation="no-gpu")
        self.assertRegex(said, r"(?s)CUDA sees no GPU.*Training on the CPU.*device +cpu")

    def test_it_goes_on_if_the_module_does_not_build(self) -> None:
        said, builds = self.quickstart(LISTS_A_CARD, cmake='case "$*" in *AUTO*) exit 1 ;; esac')
        self.assertRegex(said, r"(?s)does not build with this CUDA toolkit.*device +cpu")
        self.assertEqual(builds, ["AUTO", "OFF"])
