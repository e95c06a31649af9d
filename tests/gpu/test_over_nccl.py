"""The bundle's checks of NCCL, on the emulation's, with one card for all ranks."""
import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import over_nccl
from running import Failure, run


@mock.patch.dict(os.environ, WEFT_EMULATION="one-gpu")
class OverNccl(unittest.TestCase):
    def test_a_layout_and_both_kills_pass(self) -> None:
        names = ["zero3", *over_nccl.KILLS]
        said = run(sys.executable, "-B", over_nccl.__file__, *names).stdout
        print(said)
        self.assertEqual([line.split(":")[0] for line in said.splitlines()], names)

    @mock.patch("over_nccl.AS_ITS_OWN_HOST", 'exec "$0" "$@"')
    def test_a_run_through_the_host_fails(self) -> None:
        with tempfile.TemporaryDirectory() as scratch, self.assertRaisesRegex(Failure, "did not say that it is over"):
            over_nccl.check_layout(over_nccl.Layout("llama", 2, {"train.steps": 1}), Path(scratch) / "run")
