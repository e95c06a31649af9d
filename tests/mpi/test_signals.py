"""A stop signal may land inside any kernel."""

import ctypes
import os
import signal
import subprocess
import time

from harness import BIN, CASES, ProgramTest, flags


class Signals(ProgramTest):
    def test_one_that_is_sent_to_a_kernels_thread_stops_the_run(self):
        job = flags(train_steps=10**6, train_threads=2, output_dir=self.dir / "run")
        with subprocess.Popen([BIN / "weft-train", CASES / "llama" / "job.toml", *job], stdout=subprocess.PIPE) as run:
            try:
                next(line for line in run.stdout if line.startswith(b"step "))
                for task in set(os.listdir(f"/proc/{run.pid}/task")) - {str(run.pid)}:
                    ctypes.CDLL(None).tgkill(run.pid, int(task), signal.SIGUSR1)
                run.communicate(timeout=60)
                self.assertEqual(run.returncode, 75)
            finally:
                run.kill()

    def test_a_burst_of_them_ends_in_a_save(self):
        for out in ("a", "b", "c", "d"):
            job = flags(train_steps=10**6, train_threads=1, output_dir=self.dir / out)
            command = [str(word) for word in (BIN / "weft-train", CASES / "llama" / "job.toml", *job)]
            log = self.dir / out / "metrics.jsonl"
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
                try:
                    while run.poll() is None and not (log.exists() and log.read_text().count("\n") > 3):
                        time.sleep(0.005)
                    for _ in range(300):
                        run.send_signal(signal.SIGUSR1)
                        time.sleep(2e-5)
                    self.assertEqual(run.wait(60), 75)
                finally:
                    run.kill()
            self.assertEqual(self.checkpoints(out)[-1].name, f"step-{len(self.metrics(out)):08}.h5")
