"""Every family beside Transformers itself. WEFT_PEER_PYTHON must have it, with PEFT and Pillow."""

import json
import random
import sys
from pathlib import Path

import peft
import torch
import transformers
from PIL import Image, ImageDraw, ImageFilter
from published import PROSE, T5, XLMR, download

sys.path.append(str(Path(__file__).parents[1] / "mpi"))
from harness import CASES, ProgramTest, flags

FLAN, VIT, RESNET = "google/flan-t5-small", "google/vit-base-patch16-224", "microsoft/resnet-50"
IMAGE_FILES = ("config.json", "model.safetensors", "preprocessor_config.json")
DECODERS = "bloom cohere falcon falcon-grouped gemma gemma2 gemma3 gpt-neox gptj opt opt-post-norm phi3".split()
torch.set_grad_enabled(False)


def load(folder):
    kind = json.loads((folder / "config.json").read_text())["architectures"][0]
    model, report = getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    return model.eval(), report


def picture(seed, width, height):
    draws, image = random.Random(seed), Image.new("RGB", (width, height), (120, 160, 90))
    for _ in range(60):
        x, y, side = draws.randrange(width), draws.randrange(height), draws.randrange(5, 90)
        ImageDraw.Draw(image).ellipse((x, y, x + side, y + side), fill=tuple(draws.randbytes(3)))
    return image.filter(ImageFilter.SMOOTH)


def save_in_every_way(folder):
    """Returns the files' names."""
    def turned(orientation):
        exif = Image.Exif()
        exif[0x112] = orientation
        return {"exif": exif}

    ways = [("jpg", "RGB", {}), ("jpg", "L", {}), ("jpg", "CMYK", {}), ("jpg", "RGB", {"progressive": True}),
            ("jpg", "RGB", {"subsampling": 0, "icc_profile": bytes(70000)}), ("png", "RGBA", turned(6)),
            *(("jpg", "RGB", turned(orientation)) for orientation in range(2, 9)),
            *(("png", mode, {}) for mode in ("RGB", "L", "LA", "P", "1"))]
    names = []
    for seed, (ending, mode, options) in enumerate(ways):
        image = picture(seed, *[(500, 375), (333, 500), (100, 61)][seed % 3]).convert(mode)
        if mode.endswith("A"):
            image.putalpha(picture(99, *image.size).convert("L"))
        names.append(f"{seed}.{ending}")
        image.save(folder / names[-1], **options)
    return names


class Families(ProgramTest):
    def evaluate(self, model, rows, **settings):
        (self.dir / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        words = flags(model_path=model, data_eval="rows.jsonl", train_batch=2, **settings)
        return json.loads(self.program("weft-train", "--eval-only", "--json", *words, timeout=600).stdout)["loss"]

    def assert_same_loss(self, name, found, expected):
        print(f"{name}: the loss differs by {abs(found - expected):.1e}")
        self.assertAlmostEqual(found, expected, delta=1e-4)

    def test_published_encoders(self):
        for name in ("FacebookAI/roberta-base", XLMR, "distilbert/distilbert-base-uncased"):
            folder = download(name)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            ids = tokenizer(PROSE, return_tensors="pt").input_ids
            labels = ids.clone()
            ids[0, 3::5] = tokenizer.mask_token_id
            labels[ids != tokenizer.mask_token_id] = -100
            found = self.evaluate(folder, [{"input_ids": ids[0].tolist(), "labels": labels[0].tolist()}])
            self.assert_same_loss(name, found, load(folder)[0](ids, labels=labels).loss.item())

    def test_published_encoder_decoders(self):
        source, target = "summarize: " + 4 * PROSE, 3 * PROSE  # both pass the furthest bucket
        prompt = "translate English to German: The loom is old, but it still works."
        for name in (T5, FLAN):
            folder = download(name)
            model, tokenizer = load(folder)[0], transformers.AutoTokenizer.from_pretrained(folder)
            expected = model(**tokenizer(source, text_target=target, return_tensors="pt")).loss.item()
            self.assert_same_loss(name, self.evaluate(folder, [{"prompt": source, "completion": target}]), expected)
            written = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=40, do_sample=False)
            done = self.program("weft-sample", folder, "--prompt", prompt, "--temperature", 0)
            self.assertEqual(done.stdout, tokenizer.decode(written[0], skip_special_tokens=True) + "\n")

    def check_images(self, folder, kind, names):
        model = load(folder)[0]
        processor = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(folder)
        images = [transformers.image_utils.load_image(str(self.dir / name)) for name in names]
        expected = model(**processor(images, return_tensors="pt"), labels=torch.ones(len(names), dtype=torch.long))
        found = self.evaluate(folder, [{"image": name, "label": 1} for name in names], output_dir="out")
        self.assert_same_loss(folder.parent.parent.name, found, expected.loss.item())
        lines = [json.loads(line) for line in (self.dir / "out" / "predictions.jsonl").read_text().splitlines()]
        for name, line, logits in zip(names, lines, expected.logits, strict=True):
            self.assertEqual(line["prediction"], model.config.id2label[int(logits.argmax())], name)
            torch.testing.assert_close(
                torch.tensor(line["probabilities"]), logits.softmax(0), atol=2e-5, rtol=0, msg=name
            )

    def test_published_image_models(self):
        names = save_in_every_way(self.dir)
        for name, kind in ((VIT, "ViT"), (RESNET, "ConvNext")):
            self.check_images(download(name, IMAGE_FILES), kind, names)

    def test_each_filter_and_crop(self):
        names = save_in_every_way(self.dir)[:3]
        folder = self.random_model("vit")
        (folder / "model.safetensors").symlink_to(CASES / "vit" / "model" / "model.safetensors")
        for resample in range(6):
            size = {"shortest_edge": 21} if resample % 2 else {"height": 19, "width": 130}
            settings = {"image_processor_type": "DeiTImageProcessor", "resample": resample, "size": size,
                        "crop_size": {"height": 16, "width": 16}, "image_mean": [0.1, 0.5, 0.9]}
            (folder / "preprocessor_config.json").write_text(json.dumps(settings))
            self.check_images(folder, "DeiT", names)

    def test_decoders_write_what_transformers_writes(self):
        prompt = [5, 9, 33, 2, 17, 40, 8]
        for case in DECODERS:
            folder, ids = CASES / case / "model", list(prompt)
            model = load(folder)[0]
            model.set_attn_implementation("eager")  # the others have no soft cap
            while len(ids) < 22:
                ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
            done = self.program("weft-sample", folder, "--prompt-ids", prompt, "--tokens", 15, "--temperature", 0)
            self.assertEqual(json.loads(f"[{done.stdout}]"), ids, case)

    def test_scalings_that_depend_on_the_length(self):
        ids = torch.arange(40)[None] * 7 % 60
        for kind, keys in {
            "dynamic": {"factor": 3.0},
            "longrope": {"short_factor": [1.0, 1.5], "long_factor": [2.0, 5.0]},
        }.items():
            for context in (16, 64):
                rope = {"rope_type": kind, "rope_theta": 100.0, "original_max_position_embeddings": context, **keys}
                folder = self.random_model("llama", f"{kind}-{context}", rope_parameters=rope, head_dim=4,
                                           max_position_embeddings=context if kind == "dynamic" else 128)
                model = transformers.AutoModelForCausalLM.from_config(
                    transformers.AutoConfig.from_pretrained(folder)
                ).eval()
                for parameter in model.parameters():
                    parameter.normal_(std=0.5)
                model.save_pretrained(folder)
                found = self.evaluate(folder, [{"input_ids": ids[0].tolist()}], data_seq_len=40)
                self.assert_same_loss(folder.name, found, model(ids, labels=ids).loss.item())

    def test_exports_and_adapters_load(self):
        ids = torch.tensor([[5, 9, 33, 2, 17]])
        inputs = {
            "flan-t5": {"input_ids": ids, "decoder_input_ids": ids},
            "vit": {"pixel_values": torch.randn(2, 3, 16, 16)},
            "resnet": {"pixel_values": torch.randn(2, 3, 32, 32)},
        }
        for case in (*DECODERS, "roberta", "distilbert-regress", "llama-classify", *inputs):
            with self.subTest(case):
                self.train(case, case=case, lora_rank=2, train_steps=2)
                merged, report = load(self.exported(case).parent)
                self.assertFalse(report["missing_keys"] or report["unexpected_keys"])
                self.program("weft-ckpt", "export", case, f"{case}-adapter", "--adapter")
                given, base = inputs.get(case, {"input_ids": ids}), load(CASES / case / "model")[0]
                self.assertFalse(torch.allclose(base(**given).logits, merged(**given).logits, atol=1e-4, rtol=0))
                adapted = peft.PeftModel.from_pretrained(base, self.dir / f"{case}-adapter")
                torch.testing.assert_close(adapted(**given).logits, merged(**given).logits, atol=1e-4, rtol=0)
