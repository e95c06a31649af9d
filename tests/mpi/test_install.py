"""An installed weft, away from the checkout. WEFT_TEST_FETCH=1 also builds it anew through FetchContent."""

import os
import re
import shutil
import unittest
from pathlib import Path

from harness import BIN, ROOT, ProgramTest, flags


class Installed(ProgramTest):
    def setUp(self):
        super().setUp()
        if "WEFT_SANITIZE:BOOL=ON" in (BIN.parent / "CMakeCache.txt").read_text():
            self.skipTest("a user's program is built without the sanitizers")

    def trains(self, program, model):
        settings = flags(model_path=model, data_train=__file__, train_steps=1, output_dir=f"runs/{program.name}")
        self.assertIn("step 1/1", self.run_command(program, *settings).stdout)

    def builds_example(self, example, *options):
        self.run_command("cmake", "-S", example, "-B", "example", "-G", "Ninja", *options)
        self.run_command("cmake", "--build", "example", "--target", "weft-custom-layer", timeout=3000)
        self.trains(self.dir / "example" / "weft-custom-layer", example / "model.toml")

    def test_programs_jobs_and_the_example(self):
        prefix = self.dir / "opt"
        self.run_command("cmake", "--install", BIN.parent, "--prefix", prefix)
        jobs = prefix / "share" / "weft" / "jobs"
        self.assertEqual([path.name for path in (prefix / "include").rglob("*.*")], ["weft.hpp"])
        self.trains(prefix / "bin" / "weft-train", jobs / "models" / "byte-llama")
        script = self.run_command(
            prefix / "bin" / "weft-plan",
            "slurm",
            jobs / "llama3-8b.toml",
            "--ranks",
            16,
            "--parallel.zero",
            3,
            "--cluster",
            jobs / "clusters" / "h100.toml",
            *flags(data_train="a.h5", output_dir="run"),
        ).stdout
        self.assertIn(str(prefix / "bin"), script)
        self.assertNotRegex(script, rf"(?<![\w/]){re.escape(str(ROOT))}/")
        self.assertTrue((prefix / "bin" / "weft-slurm.sh").exists())
        self.builds_example(jobs / "custom-layer", f"-DCMAKE_PREFIX_PATH={prefix}")

    @unittest.skipUnless(
        shutil.which("dpkg-shlibdeps") and "CONDA_PREFIX" not in os.environ, "it needs Debian's libraries"
    )
    def test_the_debian_package(self):
        self.run_command(
            "cpack",
            "--config",
            BIN.parent / "CPackConfig.cmake",
            "-B",
            self.dir,
            "-D",
            "CPACK_DEBIAN_COMPRESSION_TYPE=zstd",
        )
        (package,) = self.dir.glob("weft_*.deb")
        self.assertRegex(self.run_command("dpkg-deb", "--field", package, "Depends").stdout, "openmpi-bin.*libhdf5")
        self.run_command("dpkg-deb", "--extract", package, "root")
        self.trains(self.dir / "root/usr/bin/weft-train", Path("root/usr/share/weft/jobs/models/byte-llama"))

    def test_it_configures_in_a_folder_whose_path_has_a_space(self):
        self.run_command("cmake", "-S", ROOT, "-B", "a build", "-G", "Ninja", "-DWEFT_TESTS=OFF", "-DWEFT_CUDA=OFF")

    @unittest.skipUnless(os.environ.get("WEFT_TEST_FETCH"), "it builds all of weft again")
    def test_fetch_content(self):
        commit = self.run_command("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
        self.builds_example(
            ROOT / "jobs" / "custom-layer", f"-DWEFT_GIT=file://{ROOT}", f"-DWEFT_GIT_TAG={commit}", "-DWEFT_CUDA=OFF"
        )
