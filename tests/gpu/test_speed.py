"""The GPU benchmark's judgement, and its runs of weft on the emulation, where no figure means anything."""
import sys
import unittest
from pathlib import Path

from running import Failure

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
from gpu_speed import WORKLOADS, Workload, profile, time_weft, verdicts  # noqa: E402

TINY = str(Path(__file__).resolve().parents[1] / "reference" / "cases" / "llama" / "model")


def weft(rate: int, launch_seconds: float = 5) -> dict:
    return {"weft": {"tokens_per_second": rate, "launch_seconds": launch_seconds, "filled": 1}}


def judged(name: str, own: dict, others: dict | None = None) -> list[bool]:
    return [is_met for is_met, _ in verdicts(name, {name: own, **(others or {})})]


class Speed(unittest.TestCase):
    def test_each_target_can_be_missed_alone(self) -> None:
        torch = {"torch": {"tokens_per_second": 140_000}}
        self.assertEqual(judged("qwen-0.5b", weft(165_000) | torch), [True, True, True])
        self.assertEqual(judged("qwen-0.5b", weft(164_999) | torch), [True, False, True])
        self.assertEqual(judged("qwen-0.5b", weft(165_000, 10) | torch), [True, True, False])
        self.assertEqual(judged("gpt2", weft(160_999) | torch), [False, True])
        self.assertEqual(judged("gpt2-long-step", weft(549_999)), [False, True])

    def test_packed_rows_are_held_to_whole_ones(self) -> None:
        self.assertEqual(judged("packed", weft(1000), {"llama-135m": weft(1000)}), [True, True])
        self.assertEqual(judged("packed", weft(999), {"llama-135m": weft(1000)}), [False, True])
        self.assertLess(list(WORKLOADS).index("llama-135m"), list(WORKLOADS).index("packed"))

    def test_fp8_is_held_to_bf16(self) -> None:
        self.assertEqual(judged("llama-3b-fp8", weft(1250), {"llama-3b": weft(1000)}), [True, True])
        self.assertEqual(judged("llama-3b-fp8", weft(1249), {"llama-3b": weft(1000)}), [False, True])

    def test_a_failed_run_is_a_miss(self) -> None:
        self.assertEqual(judged("small", {"failed": "weft's"}), [False])
        self.assertEqual(judged("small", weft(1000) | {"failed": "PyTorch's"}), [False, True])
        with self.assertRaisesRegex(Failure, "(?s)exited with 2 before step 1.*train.seed"):
            time_weft(Workload(TINY, 1, 1, 8), ["--train.seed", "none"])

    def test_it_times_and_profiles_a_run(self) -> None:
        whole, packed = time_weft(Workload(TINY, 1, 1, 8), []), time_weft(Workload(TINY, 1, 1, 24, packs_like="it"), [])
        self.assertEqual(whole["filled"], 1)
        self.assertTrue(0.5 < packed["filled"] <= 1)  # no document fills half a row
        self.assertAlmostEqual(whole["tokens_per_second"] * whole["step_ms"] / 8e3, 1, delta=0.3)
        self.assertGreater(whole["launch_seconds"], 0)
        self.assertIn("emulated GPU", whole["said"][0])
        self.assertIn("product", "".join(profile(Workload(TINY, 1, 1, 8), [])))
