"""weft-train across emulated GPUs: how it sets NCCL and its ranks up, and how it ends when their links fail."""

import collections
import os
import re
import socket
import sys
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi"))
from harness import ProgramTest, mpirun  # noqa: E402

HOST = socket.gethostname()


def traced(done, pattern):
    """What the pattern's groups match in each process's trace."""
    found = collections.defaultdict(list)
    for process, *parts in re.findall(rf"^trace (\d+): {pattern}$", done.stderr, re.MULTILINE):
        found[process].append(parts[0] if len(parts) == 1 else tuple(parts))
    return list(found.values())


class AcrossEmulatedGpus(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = self.random_model("gpt2", n_layer=2)

    def command(self, out, **settings):
        return self.train_command(out, **{"model_path": self.model, "train_steps": 1, "train_batch": 2, **settings})

    def launch(self, command, words, status=0, variables=None):
        own = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "CUDA_DEVICE_"))}
        own |= {"WEFT_EMULATION": words, "HOME": str(self.dir), **(variables or {})}
        return self.run_command(*command, status=status, env=own)

    def on_gpus(self, words, out="run", status=0, variables=None, **settings):
        return self.launch(self.command(out, **settings), words, status, variables)

    def assert_warnings_of_two_ranks(self, done):
        for rank in (0, 1):
            line = f"NCCL warns on rank {rank}, host {HOST}: NET/IB : the port of member {rank} is down"
            self.assertEqual(done.stderr.count(line), 1, done.stderr)

    def test_a_failed_link_is_reported_and_then_all_groups_abort_at_once(self):
        done = self.on_gpus("link-fails trace", status=1, dp=2, train_steps=3)
        self.assert_one_message(done, "NCCL failed", "network error", f"rank 1, host {HOST}")
        self.assertLess(done.stderr.index("NCCL failed"), done.stderr.index("an abort starts"))
        opened = len(traced(done, "a communicator (.*)")[0])
        self.assertGreater(opened, 1)
        self.assertEqual(traced(done, r"an abort of (\d+) communicators ends"), [[str(opened)]])
        self.assert_warnings_of_two_ranks(done)
        self.assertEqual(self.checkpoints("run"), [])

    def test_no_abort_waits_behind_another_groups_stuck_kernel(self):
        done = self.on_gpus("link-fails trace", status=1, dp=2, tp=2)
        self.assertNotIn("does not abort", done.stderr)
        self.assertTrue(traced(done, r"an abort of (\d+) communicators ends"), done.stderr)

    def test_a_failure_ends_the_job_though_the_launch_and_the_abort_never_return(self):
        done = self.on_gpus("link-fails full-queue abort-hangs", status=1, tp=2)
        self.assert_one_message(done, "NCCL failed", "rank 1")
        self.assertIn("NCCL does not abort on rank 1", done.stderr)

    def test_a_hang_shows_the_warnings_and_where_the_gpus_are(self):
        done = self.on_gpus("link-stalls", status=1, tp=2, train_hang_timeout="2s", train_micro_batch=1)
        self.assert_one_message(done, "has hung", "ranks 0-1 are waiting for the GPU, which is in pass 0F0")
        self.assert_warnings_of_two_ranks(done)

    def test_a_users_log_stands(self):
        done = self.on_gpus("link-fails", status=1, tp=2, variables={"NCCL_DEBUG": "WARN"})
        self.assertEqual(done.stdout.count("NCCL WARN NET/IB"), 2)
        (self.dir / ".nccl.conf").write_text("NCCL_DEBUG_FILE=nccl.log\n")
        self.assertNotIn("NCCL warns", self.on_gpus("link-fails", status=1, tp=2).stderr)

    def test_a_step_longer_than_the_timeout_is_no_hang(self):
        self.on_gpus("slow", train_hang_timeout="2s", train_batch=16, train_micro_batch=1)
        self.assertGreater(self.metrics("run")[0]["step_seconds"], 4)

    def test_an_old_nccl_is_refused_only_where_groups_overlap(self):
        self.assert_one_message(self.on_gpus("old-nccl", status=2, pp=2), "before NCCL 2.26", "NCCL 2.25.1")
        self.assertFalse((self.dir / "run").exists())
        self.assertIn("NCCL 2.25.1", self.on_gpus("old-nccl early", dp=2, parallel_zero=3).stdout)

    def test_the_emulation_shows_kernels_that_start_out_of_order(self):
        done = self.on_gpus(
            "late", status=134, pp=2, train_micro_batch=1, variables={"NCCL_LAUNCH_ORDER_IMPLICIT": "0"}
        )
        self.assertIn("start out of order", done.stderr)

    def test_no_receive_shares_a_communicator_or_a_stream_with_a_send(self):
        done = self.on_gpus("trace", pp=3, parallel_schedule="zb-h1", train_batch=3, train_micro_batch=1)
        ranks = traced(done, r"a (send|receive) on communicator (\w+) and stream (\w+)")
        self.assertEqual(len(ranks), 3)
        for calls in ranks:
            links = len({communicator for _, communicator, _ in calls})
            in_step = set(calls[links:])  # each link's first message only connects it
            self.assertEqual((len(in_step), len({stream for *_, stream in in_step})), (links, links))
        self.assertEqual(sorted(len({call[1] for call in calls}) for calls in ranks), [2, 2, 4])

    def test_groups_beside_the_passes_take_few_blocks_unless_the_user_says_otherwise(self):
        pattern = r"a communicator of 2 ranks and at most (\d+) blocks"
        self.assertEqual(traced(self.on_gpus("trace", dp=2), pattern), [["16", "64"]] * 2)
        done = self.on_gpus("trace", "own", dp=2, variables={"NCCL_MIN_CTAS": "32", "CUDA_DEVICE_MAX_CONNECTIONS": "4"})
        self.assertEqual(traced(done, pattern), [["64", "64"]] * 2)
        self.assertEqual(traced(done, r"CUDA starts with (\d+) queues"), [["4"]] * 2)

    def test_memory_is_checked_after_nccl_has_taken_its_own(self):
        done = self.on_gpus("greedy-nccl", status=2, tp=2)
        self.assert_one_message(done, "on a GPU that has 64", "NCCL", "memory.limit")
        self.assertFalse((self.dir / "run").exists())

    def test_a_bad_card_or_leftover_memory_is_the_hosts_fault(self):
        (self.dir / "run").mkdir()
        train = self.command("run", dp=2)[len(mpirun(2)) :]
        for words, part in (("no-gpu", "CUDA sees no GPU"), ("leftover", "end what else holds memory")):
            done = self.launch(
                [*mpirun(1), *train, ":", "-np", 1, "env", f"WEFT_EMULATION={words}", *train], "late", status=1
            )
            self.assert_one_message(done, part, f"rank 1, host {HOST}")
            self.assertIn(f"hosts at fault: {HOST}", (self.dir / "run" / "failure.txt").read_text())

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "one CPU is near everything")
    def test_a_rank_moves_to_its_cards_cores_and_takes_32_queues(self):
        far, *near = sorted(os.sched_getaffinity(0))
        (self.dir / "card").mkdir()
        (self.dir / "card" / "local_cpulist").write_text(",".join(map(str, near)) + "\n")
        done = self.on_gpus("local-card trace")
        self.assertEqual(traced(done, r"CUDA starts with (\d+) queues"), [["32"]])
        siblings = Path(f"/sys/devices/system/cpu/cpu{far}/topology/thread_siblings_list")
        if siblings.exists() and siblings.read_text().strip() != str(far):
            self.skipTest("the far CPU shares its core with a near one")
        self.assertEqual(set(traced(done, "memory is pinned from CPUs (.*)")[0]), {" ".join(map(str, near))})
        self.assertNotIn("CPU binding", done.stdout)
        bound = self.launch(["taskset", "-c", far, *self.command("bound")], "local-card")
        self.assertIn("the CPU binding keeps 1 rank from the cores beside the GPU", bound.stdout)

    def test_ranks_on_one_card_use_nccl_if_each_has_its_own_host_id(self):
        for out, host_id, transport in (
            ("own", "$OMPI_COMM_WORLD_RANK$PMI_RANK", "over NCCL"),
            ("same", "", "host memory"),
        ):
            train = self.command(out, dp=2)[len(mpirun(2)) :]
            script = f'NCCL_HOSTID=host{host_id} exec "$@"'
            done = self.launch([*mpirun(2), "sh", "-c", script, "sh", *train], "one-gpu")
            self.assertIn(transport, done.stdout)
        self.assert_curves_close("own", self.curve("same"))
