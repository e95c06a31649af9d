import math
import os
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

from harness import BIN, CASES, OVER_TCP, ProgramTest, mpirun


def ranks_of(launcher):
    """MPICH has a proxy between."""
    tasks = Path(f"/proc/{launcher}/task")
    children = [int(pid) for task in tasks.iterdir() for pid in (task / "children").read_text().split()]
    return [rank for child in children
            for rank in ([child] if Path(f"/proc/{child}/comm").read_text() == "weft-train\n" else ranks_of(child))]


class Errors(ProgramTest):
    def refused(self, *parts, **settings):
        self.assert_one_message(self.train("run", status=2, **{"dp": 2, **settings}), *parts)
        self.assertFalse((self.dir / "run").exists())

    def copy_of_model(self):
        shutil.copytree(CASES / "gpt2" / "model", self.dir / "model")
        return self.dir / "model" / "model.safetensors"

    def test_bad_keys_and_values(self):
        self.refused("--train.stpes", "--train.steps", train_stpes=1)
        self.refused("train.batch = many", train_batch="many")
        self.refused("parallel.zero = 4", parallel_zero=4)
        self.refused("32 positions", data_seq_len=64)

    def test_a_mesh_that_does_not_match(self):
        self.refused("parallel.pp = 3 does not divide 4 ranks", dp=4, parallel_pp=3)
        self.refused("parallel.tp = 2 does not divide 1 rank", dp=1, parallel_tp=2)

    def test_missing_files(self):
        self.refused("nowhere.jsonl", "No such file", data_train="nowhere.jsonl")
        self.refused("nowhere.txt", "data.eval", data_eval="nowhere.txt")
        self.refused("model.path", "does not exist", model_path="nowhere")
        self.refused("config.json", model_path=".")
        self.assert_one_message(self.program("weft-train", "nowhere.toml", status=2), "nowhere.toml")
        self.assert_one_message(self.program("weft-sample", "nowhere", status=2), "nowhere")
        self.assert_one_message(self.program("weft-ckpt", "export", ".", "out", status=2), "no checkpoints")

    def test_truncated_files(self):
        weights = self.copy_of_model()
        os.truncate(weights, 100000)
        self.refused("model.safetensors", "cut short", model_path="model")
        os.truncate(weights.with_name("config.json"), 100)
        self.refused("config.json:6", "cut short", model_path="model")
        (self.dir / "rows.jsonl").write_bytes((CASES / "gpt2" / "train.jsonl").read_bytes()[:-30])
        self.refused("rows.jsonl:42", "cut short", data_train="rows.jsonl")

    def test_weights_of_another_shape(self):
        weights = self.copy_of_model()
        shutil.copy(self.random_model("gpt2", "wider", n_inner=64) / "config.json", weights.parent)
        self.refused("c_fc.weight has shape [32,128]", "[32,64]", model_path="model")

    def test_a_token_outside_the_vocabulary(self):
        rows = (CASES / "gpt2" / "train.jsonl").read_text() + '{"input_ids": [5, 101]}\n'
        (self.dir / "rows.jsonl").write_text(rows)
        self.refused("rows.jsonl:43", "101", "0 to 100", data_train="rows.jsonl", pp=2)

    def test_a_job_too_large_for_the_node(self):
        huge = self.random_model("gpt2", n_embd=262144)
        self.refused("a rank's share of its node", model_path=huge)
        self.refused("the job needs", model_path=huge, memory_limit="1000TiB")

    def test_an_output_folder_that_cannot_be_made(self):
        (self.dir / "file").touch()
        self.assert_one_message(self.train("file/run", dp=2, status=2), "file/run", "output.dir")

    def test_a_persons_own_job_file_is_never_overwritten(self):
        (self.dir / "job.toml").write_text("# mine")
        self.assert_one_message(self.train(".", status=2), "job.toml", "would overwrite")
        self.assertEqual((self.dir / "job.toml").read_text(), "# mine")

    def test_bad_input_on_one_rank_ends_all(self):
        good = self.train_command("run")
        done = self.run_command(*mpirun(2), *good, ":", "-np", 1, *good, "--data.train", "lost.txt", status=2)
        self.assert_one_message(done, "lost.txt", "on rank 2")

    def test_a_rank_that_dies_ends_all(self):
        command = self.train_command("run", pp=3, train_steps=10**6)
        with subprocess.Popen(command, cwd=self.dir, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
            try:
                while job.poll() is None and not (self.dir / "run" / "metrics.jsonl").exists():
                    time.sleep(0.02)
                os.kill(max(ranks_of(job.pid)), signal.SIGKILL)
                self.assertNotEqual(job.wait(timeout=60), 0)
            finally:
                job.terminate()

    def test_a_failed_save_ends_all_and_leaves_the_last_checkpoint(self):
        model = self.random_model("gpt2", n_embd=256, n_layer=1)
        self.train("run", model_path=model, train_steps=2)
        job = self.train_command("run", model_path=model)
        # A limit on the size of one rank's files fails its writes as a full disk does.
        limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 3000; exec "$@"', "limited", *job]
        done = self.run_command(*mpirun(1), *job, ":", "-np", 1, *limited, status=1, env=os.environ | OVER_TCP)
        self.assert_one_message(done, "the save failed")
        self.assertEqual([path.name for path in self.checkpoints("run")], ["step-00000002.h5"])
        self.program("weft-ckpt", "verify", "run")

    def test_a_loss_that_is_not_finite_never_reaches_a_checkpoint(self):
        weights = self.copy_of_model()
        weights.write_bytes(weights.read_bytes()[:-4] + struct.pack("<f", math.nan))
        done = self.train("run", model_path="model", tp=2, output_checkpoint_every=1, status=1)
        self.assert_one_message(done, "step 5", "nan", "5 in a row")
        self.assert_one_message(self.train("run", model_path="model", train_steps=1, status=1), "is not finite")
        self.assertEqual(self.checkpoints("run"), [])

    def test_every_program_has_help_and_a_version(self):
        for program in sorted(set(BIN.glob("weft-*")) - set(BIN.glob("*.sh"))):
            self.assertIn("Examples:", self.program(program.name, "--help").stdout)
            self.assertRegex(self.program(program.name, "--version").stdout, r"^weft-\w+ \d+\.\d+\.\d+$")
            self.assert_one_message(self.program(program.name, *["stray"] * (program.name == "weft-probe"), status=2),
                                    "--help")
