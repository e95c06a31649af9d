import json
import os
import pty
import shutil
import subprocess

from harness import BIN, CASES, ROOT, ProgramTest, flags, mpirun

from check_case import read_safetensors  # isort: skip

SENTENCE = "the café sells thé. "


class Outputs(ProgramTest):
    def test_a_model_learns_text_and_writes_it(self):
        (self.dir / "text.txt").write_text(SENTENCE * 300)
        model = self.random_model("llama", vocab_size=256, num_hidden_layers=2)
        self.train("run", model_path=model, data_train="text.txt", train_steps=150, optimizer_eps=1e-8, dp=2)
        self.assertLess(self.metrics("run")[-1]["loss"], 0.2)

        def sample(source, *words):
            return self.program("weft-sample", source, "--prompt", "the caf", "--tokens", 37, *words).stdout

        self.assertEqual(sample("run", "--temperature", 0), 2 * SENTENCE + "\n")
        self.assertEqual(sample("run", "--temperature", 9, "--top-k", 1), 2 * SENTENCE + "\n")
        self.assertEqual(sample("run", "--temperature", 9), sample("run", "--temperature", 9))
        self.assertNotEqual(sample("run", "--temperature", 9), sample("run", "--temperature", 9, "--seed", 1))
        self.assertIn(SENTENCE, json.loads(sample(self.exported("run").parent, "--temperature", 0, "--json"))["text"])

    def test_a_model_of_token_ids_samples_ids(self):
        self.train("run")
        self.assert_one_message(self.program("weft-sample", "run", "--prompt", "a", status=2), "--prompt-ids")
        ids = self.program("weft-sample", "run", "--prompt-ids", "3,4", "--tokens", 40).stdout.split(",")
        self.assertEqual(len(ids), 42)
        self.assertTrue(all(0 <= int(token) < 101 for token in ids))

    def test_evaluation_gives_the_loss_that_training_would(self):
        rows = self.dir / "first.jsonl"
        rows.write_text("".join((CASES / "gpt2" / "train.jsonl").read_text().splitlines(True)[:7]))
        self.train("run", data_eval=rows, eval_every=4, train_batch=3, optimizer_lr=0, pp=2)
        expected = json.loads((CASES / "gpt2" / "expected.json").read_text())["steps"][0]["loss"]
        found = {row["step"]: row["eval_loss"] for row in self.metrics("run") if "eval_loss" in row}
        self.assertEqual(list(found), [4, 6])
        self.assertAlmostEqual(found[4], expected, 5)

    def test_evaluation_does_not_disturb_training(self):
        self.train("plain", case="llama", pp=2)
        self.train("watched", case="llama", pp=2, data_eval=CASES / "llama" / "train.jsonl", eval_every=1)
        self.assertEqual(self.curve("watched"), self.curve("plain"))

    def test_an_export_in_shards_and_bf16_loads_again(self):
        self.train("run", case="llama")
        whole = read_safetensors(self.exported("run"))
        self.program("weft-ckpt", "export", "run", "run-export", "--shard-bytes", 50000, "--dtype", "bf16")
        folder = self.dir / "run-export"
        self.assertFalse((folder / "model.safetensors").exists())
        self.assertEqual(json.loads((folder / "config.json").read_text())["dtype"], "bfloat16")
        self.train("again", case="llama", model_path=folder, optimizer_lr=0, train_steps=1, tp=2)
        again = read_safetensors(self.exported("again"))
        self.assertEqual(again.keys(), whole.keys())
        for name, (_, values) in again.items():
            self.assertTrue(all(abs(a - b) <= abs(b) / 256 for a, b in zip(values, whole[name][1], strict=True)), name)

    def test_weights_load_under_the_names_that_published_models_use(self):
        shutil.copytree(CASES / "gpt2" / "model", self.dir / "model")
        weights = self.dir / "model" / "model.safetensors"
        raw = weights.read_bytes()
        end = 8 + int.from_bytes(raw[:8], "little")
        header = raw[8:end].replace(b"transformer.wte", b"lm_head").replace(b"transformer.", b"")
        weights.write_bytes(raw[:8] + header.ljust(end - 8) + raw[end:])
        self.train("renamed", model_path="model")
        self.train("plain")
        self.assertEqual(self.curve("renamed"), self.curve("plain"))

    def test_hdf5s_own_tools_see_whole_tensors(self):
        self.train("run", tp=2, pp=2)
        name = "transformer.h.2.attn.c_attn.weight"
        checkpoint = self.dir / "run/checkpoints/step-00000006.h5"
        said = self.run_command("h5dump", "-d", f"/model/{name}", "-b", "LE", "-o", "raw", checkpoint).stdout
        self.assertIn("( 32, 96 )", said)
        self.assertEqual((self.dir / "raw").read_bytes(), read_safetensors(self.exported("run"))[name][1].tobytes())

    def test_a_long_and_odd_path_holds_a_run(self):
        out = "/".join(["d" * 200, "e" * 200, 'a:b "c" *'])
        self.train(out, dp=2)
        self.assertEqual([path.name for path in self.checkpoints(out)], ["step-00000006.h5"])

    def test_dump_json_and_the_summary(self):
        done = self.run_command(*self.train_command("run", tp=2, pp=2), "--dump", "passes", "--json")
        self.assertEqual(json.loads(done.stdout)["loss"], self.metrics("run")[-1]["loss"])
        self.assertRegex(done.stderr, r"(?s)pp 2 x dp 1 x tp 2.*stage 1 block.* to head.*KiB.*tokens/s.*left")
        self.assertEqual(len(list((self.dir / "passes").iterdir())), 9)
        self.assertIn("all_reduce<tp>", (self.dir / "passes/9-allocate.txt").read_text())

    def test_a_terminal_gets_a_bar_and_a_log_does_not(self):
        environment = os.environ | {"TERM": "xterm"}
        leader, follower = pty.openpty()
        with subprocess.Popen(self.train_command("watched", dp=2, train_steps=10**6), cwd=self.dir, env=environment,
                              stdin=subprocess.DEVNULL, stdout=follower, stderr=subprocess.DEVNULL) as job:
            os.close(follower)
            shown = b""
            try:
                while b"\r\x1b[K[." not in shown and len(shown) < 1000:
                    shown += os.read(leader, 100)
            finally:
                job.terminate()
        os.close(leader)
        self.assertIn(b"\r\x1b[K[.", shown)
        logged = self.run_command(*self.train_command("logged", dp=2, train_steps=300), env=environment).stdout
        self.assertNotIn("\x1b", logged)

    def test_it_says_when_binding_leaves_cores_idle(self):
        job = [BIN / "weft-train", CASES / "gpt2" / "job.toml"]
        free = self.run_command(*mpirun(1), *job, *flags(output_dir="free")).stdout
        if "1 thread a rank" in free:
            self.skipTest("this machine gives a rank only one core")
        bound = self.run_command(*["core" if word == "none" else word for word in mpirun(1)], *job,
                                 *flags(output_dir="bound")).stdout
        self.assertNotIn("idle", free)
        self.assertIn("1 thread a rank", bound)
        self.assertIn("--bind-to none", bound)

    def test_the_reference_of_keys_is_current(self):
        self.assertEqual(self.program("weft-train", "--reference").stdout, (ROOT / "docs/job-keys.md").read_text())
