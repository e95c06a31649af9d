"""Runs the built programs as a user would, in a scratch folder whose name has spaces and an accent."""
import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "tests" / "reference" / "cases"
BIN = Path(os.environ.get("WEFT_BIN", ROOT / "build" / "bin"))
sys.path.append(str(CASES.parent))
from check_case import MPI_SETTINGS  # noqa: E402

os.environ.update(MPI_SETTINGS)
IS_MPICH = "HYDRA" in subprocess.run(["mpirun", "--version"], capture_output=True, text=True).stdout
# Ranks then meet over TCP, and make no files of shared memory.
OVER_TCP = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo",
            "MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "self,tcp"}
DROPOUT = {"gpt2": {"resid_pdrop": 0.2, "embd_pdrop": 0.1, "attn_pdrop": 0.3}, "llama": {"attention_dropout": 0.3}}


def mpirun(ranks):
    return ["mpirun", "--bind-to", "none", "-np", str(ranks)]


def flags(**settings):
    """train_steps=3 becomes --train.steps 3."""
    return [word for key, value in settings.items() for word in ("--" + key.replace("_", ".", 1), str(value))]


class ProgramTest(unittest.TestCase):
    def setUp(self):
        self.dir = Path(tempfile.mkdtemp(prefix="weft é "))
        self.addCleanup(shutil.rmtree, self.dir)

    def run_command(self, *command, status=0, timeout=120, **options):
        if status == 2:  # every rank ends by itself at a refusal, and Open MPI would then sleep for two seconds
            options["env"] = options.get("env", os.environ) | {"OMPI_MCA_odls_base_sigkill_timeout": "0"}
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=timeout,
                              cwd=self.dir, **options)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def program(self, name, *words, **options):
        return self.run_command(BIN / name, *words, **options)

    def train_command(self, out, case="gpt2", dp=1, tp=1, pp=1, **settings):
        launcher = mpirun(dp * tp * pp) if dp * tp * pp > 1 else []
        settings = {"parallel_tp": tp, "parallel_pp": pp, "output_dir": out, **settings}
        return [*launcher, str(BIN / "weft-train"), str(CASES / case / "job.toml"), *flags(**settings)]

    def train(self, out, status=0, **settings):
        return self.run_command(*self.train_command(out, **settings), status=status)

    def random_model(self, case, name="model", **changes):
        config = json.loads((CASES / case / "model" / "config.json").read_text())
        (self.dir / name).mkdir()
        (self.dir / name / "config.json").write_text(json.dumps(config | changes))
        return self.dir / name

    def metrics(self, out):
        return [json.loads(line) for line in (self.dir / out / "metrics.jsonl").read_text().splitlines()]

    def curve(self, out):
        return [(row["step"], row["loss"], row["grad_norm"], row["lr"]) for row in self.metrics(out)]

    def exported(self, out):
        self.program("weft-ckpt", "export", out, f"{out}-export")
        return self.dir / f"{out}-export" / "model.safetensors"

    def checkpoints(self, out):
        return sorted((self.dir / out / "checkpoints").iterdir())

    def assert_curves_close(self, out, expected, tolerance=1e-4):
        for have, want in zip(self.curve(out), expected, strict=True):
            for a, b in zip(have, want):
                self.assertAlmostEqual(a, b, delta=tolerance * abs(b), msg=f"{out}: {have} against {want}")

    def assert_one_message(self, done, *parts):
        lines = [line for line in done.stderr.splitlines() if line.startswith("weft-")]
        self.assertEqual(len(lines), 1, done.stderr)
        for part in parts:
            self.assertIn(part, lines[0])
