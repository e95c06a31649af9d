"""The bf16 comparison refuses runs that went wrong."""
import json
import tempfile
import unittest
from pathlib import Path

from check_case import Mismatch, check, compare_run, read_metrics, run, train_command

CASES = Path(__file__).resolve().parent / "cases"


class InBf16(unittest.TestCase):
    def test_a_run_that_learns_nothing_fails(self) -> None:
        for case in ("gpt2", "llama"):
            with self.subTest(case), self.assertRaisesRegex(Mismatch, "the weights' change is 100% off"):
                check(CASES / case, 1, ["--optimizer.lr", "0"], in_bf16=True)

    def test_a_gradient_norm_that_is_a_tenth_off_fails(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            case, out = CASES / "llama", Path(scratch) / "run"
            run(*train_command(case, out, 1, ["--train.precision", "bf16"]))
            compare_run(case, out, in_bf16=True)
            steps = read_metrics(out)
            steps[3]["grad_norm"] *= 1.1
            (out / "metrics.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))
            with self.assertRaisesRegex(Mismatch, "step 4: grad_norm"):
                compare_run(case, out, in_bf16=True)
