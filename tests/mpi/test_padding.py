"""A CPU leaves a step's padding out, and learns the same. tests/reference holds that to PyTorch."""

import json
import random

from harness import ProgramTest


class Padding(ProgramTest):
    def flops(self, out, **settings):
        said = self.run_command(*self.train_command(out, case="llama", **settings), "--profile", "--json")
        return next(op["flops"] for op in json.loads(said.stdout)["profile"] if op["op"] == "product")

    def test_the_work_follows_the_tokens_and_not_the_longest_row(self):
        draws = random.Random(1)
        rows = [{"input_ids": [draws.randrange(100) for _ in range(draws.randint(12, 40))]} for _ in range(14)]
        (self.dir / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        job = {"data_train": "rows.jsonl", "train_steps": 2}
        tight = self.flops("tight", data_seq_len=40, **job)
        for index, layout in enumerate(
            [{}, {"train_micro_batch": 1}, {"train_micro_batch": 2, "memory_recompute": "none"}]
        ):
            self.assertLess(self.flops(f"loose{index}", data_seq_len=128, **job, **layout), 1.25 * tight)
            self.assert_curves_close(f"loose{index}", self.curve("tight"), 1e-5)
