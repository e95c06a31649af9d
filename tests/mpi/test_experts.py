"""Mixtures of experts through the programs. tests/reference has their arithmetic."""

import json
import shutil
import struct

from harness import CASES, ROOT, ProgramTest, flags

# isort: split
from check_case import compare_run, read_safetensors

FAMILIES = ("mixtral", "qwen2-moe", "qwen3-moe", "deepseek-v3")
GATHER, DEAL = {"parallel_dispatch": "gather"}, {"parallel_dispatch": "all-to-all"}
CLUSTERS = ROOT / "jobs" / "clusters"


def edit_weights(path, edit):
    """Calls edit(header, the values' bytes)."""
    raw = path.read_bytes()
    end = 8 + struct.unpack("<Q", raw[:8])[0]
    header, values = json.loads(raw[8:end]), bytearray(raw[end:])
    edit(header, values)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + values)


class ExpertsTest(ProgramTest):
    def model_with(self, case, edit):
        shutil.rmtree(self.dir / "edited", ignore_errors=True)
        model = shutil.copytree(CASES / case / "model", self.dir / "edited")
        edit_weights(model / "model.safetensors", edit)
        return model

    def rigged(self, case, ending, numbers):
        def edit(header, values):
            for name, entry in header.items():
                if name.endswith(ending):
                    first, end = entry["data_offsets"]
                    values[first:end] = struct.pack(f"<{len(numbers)}f", *numbers).ljust(end - first, b"\0")

        return self.model_with(case, edit)

    def assert_learns_as_one_rank(self, layouts, tolerance=1e-4, **settings):
        settings |= {"train_threads": 1}
        self.train("one", **settings)
        for index, layout in enumerate(layouts):
            with self.subTest(layout):
                self.train(f"run{index}", **settings, **layout)
                self.assert_curves_close(f"run{index}", self.curve("one"), tolerance)

    def plan(self, *words):
        return json.loads(self.program("weft-plan", *words, "--json").stdout)


class Layouts(ExpertsTest):
    def test_it_resumes_on_any_ep(self):
        layouts = [
            {"dp": 2, "parallel_ep": 2, **GATHER},
            {"dp": 4, "parallel_ep": 4, **DEAL},
            {},
            {"dp": 4, "parallel_ep": 2, "parallel_zero": 3, **DEAL},
            {"dp": 2, "tp": 2, "parallel_ep": 2, "parallel_sequence": True},
            {"dp": 4, "parallel_ep": 4, **GATHER},
        ]
        for case in FAMILIES:
            for step, layout in enumerate(layouts, 1):
                self.train(case, case=case, train_steps=step, **layout)
            compare_run(CASES / case, self.dir / case, in_bf16=False)

    def check_all_go_to_one_rank(self, ep, rounds, **settings):
        layouts = [{"dp": ep, "parallel_ep": ep, "train_micro_batch": 1, **how} for how in (GATHER, DEAL)]
        self.assert_learns_as_one_rank(layouts, **settings)
        for index, layout in enumerate(layouts):
            keys = flags(**{key: value for key, value in (settings | layout).items() if key not in ("dp", "case")})
            job = [CASES / settings["case"] / "job.toml", *keys, "--ranks", ep, "--train.threads", 1]
            planned = self.plan("fit", *job, "--cluster", CLUSTERS / "cpu.toml")
            metrics = self.metrics(f"run{index}")
            self.assertEqual({row["allocated_bytes"] for row in metrics}, {planned["peak_bytes"]})
            self.assertGreaterEqual(max(row["extra_rounds"] for row in metrics), rounds)
        return self.metrics("one")

    def test_a_router_whose_scores_all_tie_sends_every_token_to_the_first_rank(self):
        model = self.rigged("mixtral", ".gate.weight", [])
        metrics = self.check_all_go_to_one_rank(2, 4, case="mixtral", model_path=model, model_freeze="*.gate")
        for row in metrics:
            self.assertEqual(row["busiest_expert"], {f"block.{i}.mlp": 2 for i in range(4)})
            self.assertEqual((row["idle_experts"], row["extra_rounds"]), (8, 0))
            self.assertAlmostEqual(row["balance_loss"], 1, places=5)

    def test_a_bias_that_sends_every_token_to_the_third_rank(self):
        model = self.rigged("deepseek-v3", "_bias", [0, 0, 0, 0, 9, 9])
        self.check_all_go_to_one_rank(4, 9, case="deepseek-v3", model_path=model)

    def test_adapters_take_extra_rounds_too(self):
        model = self.rigged("deepseek-v3", "_bias", [9, 9])
        layouts = [
            {"dp": 4, "parallel_ep": 4, **GATHER},
            {"dp": 4, "tp": 2, "parallel_ep": 4, "memory_recompute": "full", **DEAL},
            {"dp": 4, "parallel_ep": 2, "parallel_zero": 3},
        ]
        self.assert_learns_as_one_rank(layouts, case="deepseek-v3", model_path=model, lora_rank=3, moe_balance="none")

    def test_muon_takes_each_experts_matrices_whole(self):
        layouts = [
            {"dp": 2, "tp": 2, "parallel_ep": 2},
            {"dp": 4, "parallel_ep": 2, "parallel_zero": 0},
            {"dp": 4, "parallel_ep": 2, "memory_offload": "all", "memory_offload_dir": "."},
        ]
        self.assert_learns_as_one_rank(layouts, case="qwen2-moe", optimizer_name="muon", train_steps=3)

    def test_zero_groups_need_not_be_multiples_of_ep(self):
        for dp, group in [(8, 4), (4, 2), (6, 3)]:
            self.train(f"run{dp}", case="qwen3-moe", dp=dp, parallel_ep=2, parallel_zero=2, parallel_zero_group=group)
            compare_run(CASES / "qwen3-moe", self.dir / f"run{dp}", in_bf16=False)

    def test_packed_rows_and_held_out_rows(self):
        rows = CASES / "mixtral" / "train.jsonl"
        layouts = [{"dp": 4, "parallel_ep": 4}, {"dp": 2, "pp": 2, "parallel_ep": 2}]
        self.assert_learns_as_one_rank(layouts, case="mixtral", data_pack=True, data_seq_len=48, data_eval=rows)
        losses = [self.metrics(run)[-1]["eval_loss"] for run in ("one", "run0", "run1")]
        self.assertLess(max(losses) - min(losses), 1e-4)

    def test_dpo(self):
        rows = [json.loads(line) for line in (CASES / "dpo" / "train.jsonl").read_text().splitlines()]
        small = [json.dumps({key: [token % 67 for token in ids] for key, ids in row.items()}) for row in rows]
        (self.dir / "pairs.jsonl").write_text("\n".join(small))
        layouts = [{"dp": 2, "pp": 2, "parallel_ep": 2, **DEAL}]
        self.assert_learns_as_one_rank(layouts, case="deepseek-v3", data_train="pairs.jsonl", train_steps=3)
        self.assertAlmostEqual(self.metrics("one")[0]["loss"], 0.693147, places=5)

    def test_a_layer_file(self):
        model = ROOT / "jobs" / "models" / "layers" / "experts.toml"
        layouts = [{"dp": 2, "tp": 2, "parallel_ep": 2}, {"dp": 2, "pp": 2, "parallel_partition": "graph"}]
        self.assert_learns_as_one_rank(layouts, case="llama", model_path=model, train_steps=3)

    def test_bf16_stays_near_fp32(self):
        for case in FAMILIES:
            self.train(case, case=case, dp=2, parallel_ep=2, train_precision="bf16", **DEAL)
            expected = json.loads((CASES / case / "expected.json").read_text())["steps"]
            for have, want in zip(self.metrics(case), expected, strict=True):
                self.assertAlmostEqual(have["loss"], want["loss"], delta=0.02 * want["loss"])


class Files(ExpertsTest):
    def loss(self, case, **settings):
        words = [CASES / case / "job.toml", "--eval-only", "--json", *flags(**settings)]
        return json.loads(self.program("weft-train", *words).stdout)["loss"]

    def test_an_export_has_the_published_names_and_keeps_the_bias_in_fp32(self):
        self.train("run", case="deepseek-v3", train_steps=1)
        published = read_safetensors(CASES / "deepseek-v3" / "model" / "model.safetensors")
        self.assertEqual(read_safetensors(self.exported("run")).keys(), published.keys())
        self.program("weft-ckpt", "export", "run", "half", "--dtype", "bf16", "--shard-bytes", 4000)
        index = json.loads((self.dir / "half" / "model.safetensors.index.json").read_text())["weight_map"]
        self.assertEqual(index.keys(), published.keys())
        bias = "model.layers.2.mlp.gate.e_score_correction_bias"
        edit_weights(self.dir / "half" / index[bias], lambda header, _: self.assertEqual(header[bias]["dtype"], "F32"))
        self.assertAlmostEqual(
            self.loss("deepseek-v3", model_path="half"), self.loss("deepseek-v3", output_dir="run"), delta=0.01
        )

    def test_an_adapter_of_experts_exports_merges_and_goes_on(self):
        for case in ("mixtral", "deepseek-v3"):
            self.train(case, case=case, lora_rank=3, moe_balance="loss", train_steps=2)
            self.train(case, case=case, lora_rank=3, moe_balance="loss", dp=2, parallel_ep=2)
            self.program("weft-ckpt", "export", case, f"{case}-adapter", "--adapter")
            tensors = read_safetensors(self.dir / f"{case}-adapter" / "adapter_model.safetensors")
            shapes = [shape for name, (shape, _) in tensors.items() if ".layers.2." in name and ".experts.3." in name]
            self.assertEqual(sorted(shapes), [[3, 12], [3, 16], [3, 16], [12, 3], [12, 3], [16, 3]])
            trained = self.loss(case, output_dir=case, moe_balance="none")
            self.assertLess(trained, self.loss(case) - 0.01)
            self.assertAlmostEqual(self.loss(case, model_path=self.exported(case).parent), trained, places=4)
            self.assertAlmostEqual(self.loss(case, lora_from=f"{case}-adapter", moe_balance="none"), trained, places=4)

    def test_sampling_gives_the_same_alone_and_in_a_batch(self):
        prompts = [json.dumps({"prompt_ids": ids}) for ids in ([5], [9, 2, 7, 30], [4, 4])]
        (self.dir / "prompts.jsonl").write_text("\n".join(prompts))
        for case in ("qwen2-moe", "deepseek-v3"):
            model = self.random_model(case, case, initializer_range=0.3)
            self.train(f"{case}-run", case=case, model_path=model, train_steps=1)
            words = [f"{case}-run", "--prompts", "prompts.jsonl", "--tokens", 8, "--temperature", 0]
            alone, together = (self.program("weft-sample", *words, "--batch", size).stdout for size in (1, 3))
            self.assertEqual(alone, together)

    def test_weights_that_it_cannot_read_are_refused_by_name(self):
        name = "model.layers.1.mlp.experts.5.up_proj.weight"

        def fuse(header, _):
            header["model.layers.0.mlp.experts.gate_up_proj"] = header[name]
            for key in [key for key in header if ".layers.0.mlp.experts." in key and key.endswith("weight")]:
                del header[key]

        for edit, *words in [
            (lambda header, _: header.pop(name), "lack " + name),
            (lambda header, _: header[name].update(dtype="F8_E4M3"), name, "F8_E4M3", "BF16"),
            (lambda header, _: header[name].update(shape=[16, 12]), name, "[16,12]"),
            (fuse, "experts.gate_up_proj", "save_original_format"),
        ]:
            done = self.train("run", status=2, case="qwen3-moe", model_path=self.model_with("qwen3-moe", edit))
            self.assert_one_message(done, *words)
            self.assertFalse((self.dir / "run").exists())


class Settings(ExpertsTest):
    def test_the_balance_follows_the_config(self):
        for index, (case, changes, settings, said) in enumerate(
            [
                ("mixtral", {"router_aux_loss_coef": 0.03}, {}, "loss 0.03"),
                ("mixtral", {"router_aux_loss_coef": 0}, {}, "none"),
                ("qwen3-moe", {}, {"lora_rank": 2}, "none"),
                ("deepseek-v3", {}, {}, "bias 0.001"),
            ]
        ):
            job = flags(model_path=self.random_model(case, f"model{index}", **changes), train_steps=1, **settings)
            done = self.program("weft-train", *job, *flags(data_train=CASES / case / "train.jsonl", output_dir=index))
            self.assertIn(f"experts balance {said}\n", done.stdout)

    def test_tensorboard_has_the_routing(self):
        self.train("run", case="qwen2-moe", train_steps=1)
        events = next((self.dir / "run" / "tensorboard").iterdir()).read_bytes()
        for tag in (b"busiest_expert/block.2.mlp", b"balance_loss", b"extra_rounds"):
            self.assertIn(tag, events)
        self.assertNotIn(b"block.1.mlp", events)

    def test_what_does_not_suit_is_refused(self):
        for case, changes, settings, *words in [
            ("qwen3-moe", {}, {"dp": 3, "parallel_ep": 3}, "parallel.ep = 3", "8 experts", "1, 2, 4 or 8"),
            ("qwen3-moe", {}, {"dp": 2, "parallel_ep": 4}, "dp 2", "launch 4 ranks"),
            ("llama", {}, {"dp": 2, "parallel_ep": 2}, "parallel.ep", "dense"),
            ("llama", {}, {"moe_balance": "loss"}, "moe.balance", "dense"),
            ("mixtral", {}, {"moe_balance": "bias"}, "moe.balance", "have none"),
            ("deepseek-v3", {}, {"lora_rank": 2}, "moe.balance", "base"),
            ("mixtral", {}, {"lora_rank": 2, "lora_dropout": 0.1}, "lora.dropout", "lora.targets"),
            ("mixtral", {"router_jitter_noise": 0.1}, {}, "router_jitter_noise"),
            ("mixtral", {"num_experts_per_tok": 5}, {}, "num_experts_per_tok", "4 experts"),
            ("deepseek-v3", {"n_group": 3}, {}, "n_group", "8 experts"),
            ("deepseek-v3", {"scoring_func": "softmax"}, {}, "scoring_func"),
            ("deepseek-v3", {"quantization_config": {"quant_method": "fp8"}}, {}, "quantization_config", "bf16"),
        ]:
            shutil.rmtree(self.dir / "model", ignore_errors=True)
            done = self.train("run", status=2, case=case, model_path=self.random_model(case, **changes), **settings)
            self.assert_one_message(done, *words)

    def test_the_planner_knows_the_shipped_mixtures(self):
        for job, total, active in [
            ("mixtral-8x7b", 46_702_792_704, 12_879_925_248),
            ("qwen3-30b-a3b", 30_532_122_624, 3_353_032_704),
        ]:
            words = [ROOT / "jobs" / f"{job}.toml", "--ranks", 64, "--cluster", CLUSTERS / "h100.toml"]
            best = self.plan("search", *words)["plans"][0]
            self.assertEqual((best["parameters"], best["active_parameters"], best["fits"]), (total, active, True))

    def test_dispatch_costs_more_between_nodes(self):
        words = [ROOT / "jobs" / "qwen3-30b-a3b.toml", "--cluster", CLUSTERS / "h100.toml", "--ranks", 64]
        near, far = (self.plan("fit", *words, *flags(parallel_ep=ep, train_micro_batch=1, **DEAL)) for ep in (8, 64))
        self.assertGreater(far["communication_seconds"], 3 * near["communication_seconds"])
        self.assertRegex(far["limited_by"], "dispatch")
