import json
import random
import shutil
import unittest

from harness import BIN, CASES, ROOT, ProgramTest, flags, mpirun
from pictures import GREY, RGBA, png

from check_case import read_safetensors  # isort: skip

JPEG = ROOT / "tests" / "fuzz" / "inputs" / "image" / "seed.jpg"
PARQUET = ROOT / "tests" / "mpi" / "images.parquet"  # the first 7 rows of the ViT case, as `datasets` saves them


class Images(ProgramTest):
    def write_classes(self, folder, count=12):
        """Dark and light noise, of several sizes."""
        draws = random.Random(folder)
        for index in range(count):
            light, side = index % 2, draws.randint(9, 40)
            path = self.dir / folder / ("dark", "light")[light] / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png([[draws.randrange(128) + 128 * light for _ in range(3 * side)] for _ in range(30)]))

    def predictions(self, *images):
        (self.dir / "new").mkdir()
        for index, content in enumerate(images):
            (self.dir / "new" / f"{index}.png").write_bytes(content)
        self.program(
            "weft-train", "--eval-only", *flags(model_path=CASES / "vit" / "model", data_eval="new", output_dir="out")
        )
        return [json.loads(line) for line in (self.dir / "out" / "predictions.jsonl").read_text().splitlines()]

    def test_a_folder_of_classes_gets_a_new_head_and_its_own_split(self):
        self.write_classes("set/train")
        self.write_classes("set/val", 6)
        said = self.train("run", case="vit", data_train=self.dir / "set", data_eval=self.dir / "set", train_steps=20,
                          optimizer_eps=1e-8, optimizer_lr=0.003).stdout
        for words in ("2 classes: dark (6), light (6)", "held out, 6 rows", "7 images of 16 by 16", "images/s"):
            self.assertIn(words, said)
        self.assertEqual(self.metrics("run")[-1]["eval_accuracy"], 1)
        folder = self.exported("run").parent
        self.assertEqual(json.loads((folder / "config.json").read_text())["id2label"], {"0": "dark", "1": "light"})
        self.assertEqual(*((own / "preprocessor_config.json").read_text() for own in (folder, CASES / "vit" / "model")))

    def test_grey_alpha_and_a_turn_read_as_the_plain_image_does(self):
        draws = random.Random(1)
        grey = [draws.randbytes(20) for _ in range(11)]
        lines = self.predictions(png([[byte for byte in row for _ in range(3)] for row in grey]), png(grey, GREY),
                                 png([[part for byte in row for part in (byte, byte, byte, 7)] for row in grey], RGBA),
                                 png(list(zip(*grey))[::-1], GREY, orientation=6), png(grey[::-1], GREY))
        self.assertEqual([line["probabilities"] == lines[0]["probabilities"] for line in lines], [True] * 4 + [False])
        self.assertTrue(lines[1]["id"].endswith("new/1.png"))

    @unittest.skipUnless((BIN.parent / "lib" / "libweft-arrow.so").exists(), "this build reads no Parquet")
    def test_parquet_with_bytes_and_a_table_of_paths_give_the_same_rows(self):
        rows = [json.loads(line) for line in (CASES / "vit" / "train.jsonl").read_text().splitlines()]
        (self.dir / "rows.csv").write_text(
            "file_name,label\n" + "".join(f"{CASES / 'vit' / row['image']},{row['label']}\n" for row in rows[:7])
        )
        self.train("paths", case="vit", data_train=self.dir / "rows.csv", train_steps=1)
        self.train("bytes", case="vit", data_train=PARQUET, data_image_column="img", train_steps=1, dp=2)
        expected = json.loads((CASES / "vit" / "expected.json").read_text())["steps"][0]["loss"]
        for out in ("paths", "bytes"):
            self.assertAlmostEqual(self.metrics(out)[0]["loss"], expected, delta=1e-5)

    def test_crops_flips_and_running_statistics_depend_on_no_layout(self):
        job = {
            "case": "resnet",
            "data_augment": "crop-flip",
            "data_eval": CASES / "resnet" / "train.jsonl",
            "train_steps": 4,
            "optimizer_name": "muon",
            "optimizer_lr": 0.001,
        }
        self.train("alone", **job)
        self.train("spread", dp=3, **job | {"train_steps": 2})
        self.train("spread", tp=2, pp=2, **job)
        self.assert_curves_close("spread", self.curve("alone"))
        self.assertAlmostEqual(*(self.metrics(out)[-1]["eval_loss"] for out in ("alone", "spread")), delta=1e-4)
        still = {"case": "resnet", "optimizer_lr": 0, "train_steps": 6}
        for augment, kinds in (("none", 3), ("flip", 6), ("crop", 6)):  # each row comes twice
            self.train(augment, data_augment=augment, **still)
            self.assertEqual(len({row["loss"] for row in self.metrics(augment)}), kinds)

    def test_a_resnet_as_a_list_of_layers_is_cut_into_stages(self):
        self.write_classes("set")
        text = (ROOT / "jobs" / "models" / "layers" / "resnet.toml").read_text()
        (self.dir / "model.toml").write_text(text.replace("image_size = 32", "image_size = 12"))
        rows = [
            {"image": str(path), "label": index % 10} for index, path in enumerate(sorted(self.dir.glob("set/*/*")))
        ]
        (self.dir / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        job = flags(
            model_path="model.toml", data_train="rows.jsonl", model_norm_group=4, train_steps=2, optimizer_eps=1
        )
        self.program("weft-train", *job, "--output.dir", "alone")
        said = self.run_command(
            *mpirun(6),
            BIN / "weft-train",
            *job,
            *flags(output_dir="cut", parallel_pp=3, parallel_tp=2, parallel_partition="customized"),
        ).stdout
        self.assertIn("stage 1 halving.", said)
        self.assert_curves_close("cut", self.curve("alone"), 1e-3)
        self.assertEqual(read_safetensors(self.exported("cut"))["stem.convolution.weight"][0], [16, 3, 3, 3])
        self.assertEqual(
            json.loads((self.dir / "cut-export" / "preprocessor_config.json").read_text())["size"]["width"], 12
        )

    def test_the_plan_has_the_runs_memory_and_keeps_groups_whole(self):
        self.train("run", case="resnet", train_steps=1)
        job = [CASES / "resnet" / "job.toml", "--cluster", "cpu", "--json"]
        threads = next(
            line for line in (self.dir / "run" / "job.toml").read_text().splitlines() if line.startswith("threads")
        )
        plan = json.loads(
            self.program("weft-plan", "fit", *job, "--ranks", 1, "--train.threads", threads.split()[-1]).stdout
        )
        self.assertEqual(plan["peak_bytes"], self.metrics("run")[0]["allocated_bytes"])
        plans = json.loads(self.program("weft-plan", "search", *job, "--ranks", 4, "--train.batch", 48).stdout)["plans"]
        self.assertEqual({plan["micro_batch"] % 3 for plan in plans}, {0})

    def test_a_bad_image_is_refused_by_name(self):
        self.write_classes("set")
        good = (self.dir / "set" / "dark" / "0.png").read_bytes()
        for content, words in ((b"", "is empty"), (b"GIF89a", "neither a PNG nor a JPEG"), (good[:-40], "damaged"),
                               (good[:60] + b"?" + good[61:], "damaged"), (JPEG.read_bytes()[:-90], "damaged"),
                               (png([b"abc"], claimed_side=60000), "60,000 by 60,000 pixels")):
            (self.dir / "set" / "dark" / "bad.jpg").write_bytes(content)
            done = self.train("run", status=2, case="vit", data_train=self.dir / "set", train_batch=13)
            self.assert_one_message(done, "dark/bad.jpg", words)
            shutil.rmtree(self.dir / "run", ignore_errors=True)

    def test_what_it_cannot_take_is_refused(self):
        (self.dir / "rows.jsonl").write_text('{"image": "gone.png", "label": 1}\n')
        shutil.copytree(CASES / "vit" / "model", self.dir / "bare", ignore=shutil.ignore_patterns("pre*"))
        for settings, words in (({"data_train": self.dir / "rows.jsonl"}, "gone.png: does not exist"),
                                ({"data_train": CASES / "vit" / "images"}, "has no class"),
                                ({"model_path": "bare"}, "no preprocessor_config.json"),
                                ({"model_path": self.random_model("vit", num_channels=1)}, "num_channels = 1"),
                                ({"data_seq_len": 8}, "is not for images"),
                                ({"model_norm_group": 7}, "a model with batch normalisation"),
                                ({"case": "resnet", "train_batch": 8}, "does not divide train.batch = 8"),
                                ({"case": "resnet", "train_micro_batch": 2}, "would part the groups"),
                                ({"case": "llama", "data_augment": "flip"}, "is for an image model")):
            self.assert_one_message(self.train("run", status=2, **{"case": "vit"} | settings), words)
