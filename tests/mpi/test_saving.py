"""Background saves, milestones, branches, and weft-ckpt."""

import json
import os
import shutil

from harness import CASES, DROPOUT, OVER_TCP, ProgramTest


class Saving(ProgramTest):
    def ckpt(self, *words, **options):
        return json.loads(self.program("weft-ckpt", *words, "--json", **options).stdout)

    def names(self, out):
        return [int(path.stem.removeprefix("step-")) for path in self.checkpoints(out)]

    def test_a_background_save_holds_what_a_blocking_one_does(self):
        for index, layout in enumerate(
            (
                {"dp": 2, "tp": 2, "parallel_zero": 0},
                {"dp": 3, "parallel_zero": 3, "train_precision": "bf16", "memory_offload": "all"},
                {"pp": 2, "parallel_schedule": "zb-v", "output_io_hints": "striping_factor=2,cb_nodes=1"},
            )
        ):
            job = {"train_steps": 3, "output_checkpoint_every": 1, **layout}
            self.assertEqual(self.train(f"beside{index}", **job).stdout.count("of which training waited"), 2)
            self.assertNotIn("waited", self.train(f"blocking{index}", output_background="false", **job).stdout)
            for pair in zip(self.checkpoints(f"beside{index}"), self.checkpoints(f"blocking{index}"), strict=True):
                self.program("weft-ckpt", "diff", *pair)

    def test_the_planner_counts_a_snapshot_and_without_room_saves_block(self):
        def peak(*words):
            return json.loads(
                self.program(
                    "weft-plan",
                    "fit",
                    CASES / "gpt2" / "job.toml",
                    "--ranks",
                    1,
                    "--train.threads",
                    1,
                    "--output.checkpoint_every",
                    2,
                    "--json",
                    *words,
                ).stdout
            )["peak_bytes"]

        self.train("roomy", output_checkpoint_every=2, train_threads=1)
        self.assertEqual(self.metrics("roomy")[0]["allocated_bytes"], peak())
        lean = peak("--output.background", "false")
        self.assertAlmostEqual((peak() - lean) / self.checkpoints("roomy")[0].stat().st_size, 1, delta=0.2)
        self.assertIn(
            "saves will block",
            self.train("tight", output_checkpoint_every=2, train_threads=1, memory_limit=lean).stdout,
        )

    def test_milestones_stay_for_good(self):
        self.train("run", train_steps=7, output_checkpoint_every=1, output_keep=2, output_keep_every=3)
        self.assertEqual(self.names("run"), [3, 5, 6, 7])
        self.train("run", train_steps=9, output_checkpoint_every=1, output_keep=1)
        listed = self.ckpt("list", "run")["checkpoints"]
        self.assertEqual([(row["step"], row["milestone"]) for row in listed], [(3, True), (6, True), (9, False)])

    def test_a_branch_takes_the_full_state_or_the_weights_and_then_resumes_by_itself(self):
        job = {
            "model_path": self.random_model("gpt2", **DROPOUT["gpt2"]),
            "data_shuffle": "true",
            "optimizer_schedule": "constant",
        }
        self.train("trunk", output_keep_every=2, **job)
        origin = self.checkpoints("trunk")[0]
        self.assertIn("branched from", self.train("full", train_init_from=origin, train_steps=4, **job).stdout)
        self.assertIn("resumed after step 4", self.train("full", train_init_from=origin, **job).stdout)
        self.assertEqual(self.curve("full"), self.curve("trunk")[2:])

        self.train("weights", train_init_from="trunk", train_init="weights", tp=2, **job)
        self.train("exported", **job | {"model_path": self.exported("trunk").parent, "tp": 2})
        self.assertEqual(self.curve("weights"), self.curve("exported"))
        for out, settings, part in (
            ("trunk", job | {"train_init_from": origin}, "began elsewhere"),
            ("new", job | {"train_init_from": "trunk"}, "leaves none to take"),
            ("new", {"train_init_from": "absent"}, "does not exist"),
            ("new", {"train_init_from": origin, "case": "llama"}, "another model"),
        ):
            self.assert_one_message(self.train(out, status=2, **settings), part)
        self.assertFalse((self.dir / "new").exists())

    def test_one_three_and_eight_ranks_resume_with_the_same_state_and_rows(self):
        job = {"case": "llama", "data_shuffle": "true", "optimizer_schedule": "constant", "train_threads": 1}
        self.train("whole", train_steps=5, **job)
        self.train("start", train_steps=3, dp=2, pp=2, **job)
        for name, layout in (("1", {}), ("3", {"dp": 3}), ("8", {"dp": 2, "tp": 2, "pp": 2})):
            shutil.copytree(self.dir / "start", self.dir / name)
            shutil.copytree(self.dir / "start", self.dir / f"{name}-idle")
            self.train(name, train_steps=5, **job, **layout)
            self.assert_curves_close(name, self.curve("whole"))
            self.train(f"{name}-idle", train_steps=4, data_skip_steps=4, **job, **layout)
            self.assertEqual(self.ckpt("diff", "start", f"{name}-idle", status=1)["tensors"], [])

    def test_a_run_over_tcp_learns_the_same(self):
        command = self.train_command("tcp", dp=2, pp=2, output_checkpoint_every=2)
        self.run_command(*command, env=os.environ | OVER_TCP)
        self.train("shared", dp=2, pp=2)
        self.assertEqual(self.curve("tcp"), self.curve("shared"))

    def test_a_flipped_byte_in_any_tensor_is_found(self):
        self.train("run", model_path=self.random_model("gpt2", n_layer=1), train_steps=1)
        [path] = self.checkpoints("run")
        whole = path.read_bytes()
        layout = self.run_command("h5dump", "--properties", "--header", path).stdout
        places = [(int(part.split()[0]), int(part.split()[2])) for part in layout.split("SIZE ")[1:]]
        self.assertEqual(len(places), 1 + 3 * len(self.ckpt("inspect", "run")["tensors"]))
        for size, offset in places:
            at = offset + size * 2 // 3
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :])
            self.assertIn("fails its checksum", self.program("weft-ckpt", "verify", path, status=1).stdout)

    def test_diff_and_a_resume_name_what_changed(self):
        rows = shutil.copy(CASES / "gpt2" / "train.jsonl", self.dir)
        self.train("a", data_train=rows)
        self.train("b", data_train=rows, optimizer_lr=0.5)
        found = self.ckpt("diff", "a", "b", status=1)
        self.assertEqual(set(found["settings"]), {"optimizer.lr", "output.dir"})
        self.assertEqual(len(found["tensors"]), 3 * len(self.ckpt("inspect", "a")["tensors"]))
        lines = (self.dir / "train.jsonl").read_text().splitlines()
        (self.dir / "train.jsonl").write_text("\n".join(reversed(lines)))
        self.assertIn("content of data.train has changed", self.train("a", data_train=rows, train_steps=7).stdout)
