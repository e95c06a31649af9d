"""Runs one of this folder's test files, and exits with 77 if all its tests were skipped."""

import os
import sys
import unittest

SKIPPED = 77


def main(module: str) -> int:
    peer = os.environ.pop("WEFT_PEER_PYTHON", None)
    if module.endswith("_peers") and peer:
        os.execv(peer, [peer, "-B", "-m", "unittest", "-v", module])
    if module.endswith("_peers"):
        print("skipped: set WEFT_PEER_PYTHON to a Python with the packages that docs/building.md lists")
        return SKIPPED
    result = unittest.main(module, argv=[module, "-v"], exit=False).result
    return SKIPPED if len(result.skipped) == result.testsRun else int(not result.wasSuccessful())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
