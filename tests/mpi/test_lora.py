"""LoRA through the programs: its base, its resumes, and PEFT's folders. tests/reference has its arithmetic."""

import json
import shutil

from harness import CASES, ROOT, ProgramTest, flags

# isort: split
from check_case import compare_run, read_safetensors

LAYOUTS = [{}, {"dp": 2}, {"tp": 2, "parallel_sequence": True}, {"pp": 2}, {"dp": 2, "parallel_zero": 3}, {}]


class AdapterTest(ProgramTest):
    def copy(self, case, folder):
        return shutil.copytree(CASES / case / folder, self.dir / folder)

    def adapter(self, out):
        self.program("weft-ckpt", "export", out, f"{out}-adapter", "--adapter")
        folder = self.dir / f"{out}-adapter"
        config = json.loads((folder / "adapter_config.json").read_text())
        return config, read_safetensors(folder / "adapter_model.safetensors")

    def loss(self, case="llama", **settings):
        words = [CASES / case / "job.toml", "--eval-only", "--json", *flags(**settings)]
        return json.loads(self.program("weft-train", *words).stdout)["loss"]


class Training(AdapterTest):
    def test_it_resumes_across_layouts(self):
        for case in ("lora", "lora-gpt2", "dpo", "dpo-lora"):
            for step, layout in enumerate(LAYOUTS, 1):
                self.train(case, case=case, train_steps=step, **layout)
            compare_run(CASES / case, self.dir / case, in_bf16=False)

    def test_a_new_adapter_starts_as_pefts_does(self):
        self.train("whole", case="llama", train_steps=1)
        self.train("run", case="llama", train_steps=1, lora_rank=16, optimizer_lr=0)
        self.assertAlmostEqual(self.metrics("run")[0]["loss"], self.metrics("whole")[0]["loss"], places=5)
        config, tensors = self.adapter("run")
        self.assertEqual((config["r"], config["lora_alpha"], len(config["target_modules"])), (16, 32, 7))
        self.assertEqual(len(tensors), 5 * 7 * 2)
        shape, values = tensors["base_model.model.model.layers.0.mlp.down_proj.lora_A.weight"]
        self.assertEqual(shape, [16, 72])
        self.assertAlmostEqual(max(map(abs, values)) * 72**0.5, 0.995, delta=0.005)
        self.assertAlmostEqual(sum(map(abs, values)) / len(values) * 72**0.5, 0.5, delta=0.03)
        self.assertFalse(any(tensors["base_model.model.model.layers.0.mlp.down_proj.lora_B.weight"][1]))

    def test_the_default_rates(self):
        for index, (case, lora, rate) in enumerate([("llama", 4, 2e-4), ("dpo", 0, 1e-6), ("dpo", 4, 1e-5)]):
            job = flags(model_path=CASES / case / "model", data_train=CASES / case / "train.jsonl", train_steps=1)
            self.program("weft-train", *job, *flags(lora_rank=lora, output_dir=index))
            self.assertEqual(self.metrics(str(index))[0]["lr"], rate)

    def test_every_family_learns_the_same_in_any_layout_with_dropout(self):
        layer_file = {"model_path": ROOT / "jobs" / "models" / "layers" / "shared-layers.toml"}
        families = [(case, {}) for case in ("gpt2", "qwen3", "bert-mlm", "bert-classify")] + [("llama", layer_file)]
        for case, model in families:
            settings = {"case": case, "lora_rank": 4, "lora_dropout": 0.2, **model}
            self.train(f"{case}-1", **settings)
            self.train(f"{case}-8", dp=2, tp=2, pp=2, parallel_zero=3, **settings)
            self.assert_curves_close(f"{case}-8", self.curve(f"{case}-1"))
        self.train("plain", case="qwen3", lora_rank=4)
        self.assertNotEqual(self.curve("plain")[0], self.curve("qwen3-1")[0])

    def test_a_new_head_is_trained_beside_it(self):
        job = {"case": "bert-classify", "model_path": self.copy("bert-mlm", "model"), "model_labels": 3}
        self.train("run", lora_rank=2, **job)
        config, tensors = self.adapter("run")
        self.assertEqual(config["task_type"], "SEQ_CLS")
        self.assertEqual(config["modules_to_save"], ["bert.pooler.dense", "classifier"])
        self.assertTrue(any(tensors["base_model.model.classifier.bias"][1]))
        job.pop("case")
        trained = self.loss("bert-classify", output_dir="run", **job)
        self.assertAlmostEqual(self.loss("bert-classify", lora_from="run-adapter", **job), trained, places=5)
        self.assertAlmostEqual(self.loss("bert-classify", model_path=self.exported("run").parent), trained, places=5)

    def test_a_frozen_weight_costs_two_bytes_and_the_plan_is_exact(self):
        job = [CASES / "lora" / "job.toml", "--train.precision", "bf16", "--train.threads", 1]
        self.run_command(*self.train_command("run", case="lora", dp=2, parallel_zero=3), *job[1:])
        plan = json.loads(self.program("weft-plan", "fit", *job, "--ranks", 2, "--parallel.zero", 3, "--json").stdout)
        self.assertEqual(plan["peak_bytes"], self.metrics("run")[-1]["allocated_bytes"])
        for name, ranks, card, limit in [("8b", 1, "a100-40gb", "21GiB"), ("70b", 4, "h100", "70GiB")]:
            job = [ROOT / "jobs" / f"llama3-{name}-lora.toml", "--cluster", ROOT / "jobs" / "clusters" / f"{card}.toml"]
            plan = json.loads(
                self.program("weft-plan", "fit", *job, "--ranks", ranks, "--memory.limit", limit, "--json").stdout
            )
            self.assertTrue(plan["fits"])
            self.assertLess(plan["checkpoint_bytes"], plan["parameters"] / 10)


class Base(AdapterTest):
    def test_the_run_outlives_its_model_and_its_first_adapter(self):
        job = {"case": "lora", "model_path": self.copy("lora", "model"), "lora_from": self.copy("lora", "adapter")}
        self.train("run", train_steps=2, **job)
        (self.dir / "model" / "model.safetensors").write_bytes(b"cut short")
        self.train("run", train_steps=4, **job)
        for folder in ("model", "adapter"):
            shutil.rmtree(self.dir / folder)
        (self.dir / "run").rename(self.dir / "moved")
        self.train("moved", **job)
        compare_run(CASES / "lora", self.dir / "moved", in_bf16=False)
        self.assertEqual(self.adapter("moved")[0]["base_model_name_or_path"], str(self.dir / "moved" / "base-weights"))

    def test_a_checkpoint_has_only_the_adapter(self):
        self.train("run", case="lora", train_steps=1)
        shown = json.loads(self.program("weft-ckpt", "inspect", "run", "--json").stdout)
        self.assertEqual(shown["version"], 3)
        self.assertTrue(all(".lora_" in tensor["name"] for tensor in shown["tensors"]))

    def test_a_base_that_has_changed_is_seen(self):
        self.train("run", case="lora", train_steps=2)
        weights = self.dir / "run" / "base-weights" / "model.safetensors"
        whole = weights.read_bytes()
        weights.write_bytes(whole[:-2] + bytes([whole[-2] ^ 1]) + whole[-1:])
        self.assert_one_message(self.train("run", case="lora", dp=2, status=2), "base-weights", "is not what")
        self.assertIn("is not what", self.program("weft-ckpt", "verify", "run", status=1).stdout)
        self.program("weft-ckpt", "export", "run", "out", status=2)
        self.program("weft-sample", "run", "--prompt-ids", "1", status=2)
        shutil.rmtree(weights.parent)
        self.assert_one_message(self.train("run", case="lora", status=2), "base-weights", "is gone")
        self.assertEqual(len(self.checkpoints("run")), 1)
        self.adapter("run")

    def test_training_in_bf16_does_not_round_it(self):
        self.train("run", case="llama", lora_rank=2, lora_targets="q_proj", train_precision="bf16")
        before, after = (
            read_safetensors(CASES / "llama/model/model.safetensors"),
            read_safetensors(self.exported("run")),
        )
        self.assertEqual({name for name in before if before[name] != after[name]}, {n for n in before if "q_proj" in n})


class GoingOn(AdapterTest):
    def test_every_way_to_load_it_gives_one_model(self):
        for case in ("llama", "gpt2"):
            self.train(case, case=case, lora_rank=4)
            self.adapter(case)
            merged, adapter = self.exported(case).parent, f"{case}-adapter"
            loss = self.loss(case, model_path=merged)
            self.assertLess(loss, self.loss(case) - 0.01)
            for settings in ({"output_dir": case}, {"lora_from": adapter}, {"train_init_from": case, "lora_rank": 2}):
                self.assertAlmostEqual(self.loss(case, **settings), loss, places=5)
            ways = [
                [merged],
                [case],
                [adapter],
                [CASES / case / "model", "--adapter", adapter],
                [CASES / case / "model"],
            ]
            *tuned, plain = (
                self.program("weft-sample", *way, "--prompt-ids", "5,6", "--tokens", 20, "--temperature", 0).stdout
                for way in ways
            )
            self.assertEqual(len(set(tuned)), 1)
            self.assertNotEqual(plain, tuned[0])

    def test_a_branch_keeps_the_adapter_or_merges_it(self):
        self.train("first", case="llama", lora_rank=4, train_steps=3)
        self.train("whole", case="llama", lora_rank=4)
        self.train("kept", case="llama", train_init_from="first")
        self.assertEqual(self.curve("kept"), self.curve("whole")[3:])
        for rank in (0, 2):
            self.train(f"branch{rank}", case="llama", train_init_from="first", lora_rank=rank)
            self.train(f"export{rank}", case="llama", model_path=self.exported("first").parent, lora_rank=rank)
            self.assertEqual(self.curve(f"branch{rank}"), self.curve(f"export{rank}"))

    def test_a_run_refuses_another_adapter(self):
        self.train("run", case="llama", lora_rank=4, train_steps=1)
        for key, value in [("rank", 8), ("rank", 0), ("alpha", 3), ("targets", "q_proj")]:
            said = self.train("run", case="llama", status=2, **{f"lora_{key}": value})
            self.assert_one_message(said, f"lora.{key}", "another output.dir")
        self.train("lora", case="lora", train_steps=1)
        self.adapter("lora")
        self.assert_one_message(self.train("lora", case="lora", lora_from="lora-adapter", status=2), "is not what")


class Refusals(AdapterTest):
    def test_a_setting_that_weft_lacks_is_named(self):
        file = self.copy("lora", "adapter") / "adapter_config.json"
        config = json.loads(file.read_text())
        lacking = {
            "use_dora": True,
            "use_rslora": True,
            "bias": "all",
            "rank_pattern": {"q_proj": 2},
            "peft_type": "IA3",
        }
        lacking |= {"layers_to_transform": 0, "init_lora_weights": "pissa", "a_later_feature": [1]}
        for key, value in lacking.items():
            file.write_text(json.dumps(config | {key: value}))
            self.assert_one_message(self.train("run", case="lora", lora_from="adapter", status=2), file.name, key)
        for changes, cause in [({"r": 4}, "has shape"), ({"target_modules": ["q_proj"]}, "down_proj.lora_A")]:
            file.write_text(json.dumps(config | changes))
            self.assert_one_message(self.train("run", case="lora", lora_from="adapter", status=2), cause)
        file.write_text(json.dumps(config | {"target_modules": ".*_proj", "a_later_feature": None}))
        self.train("run", case="lora", lora_from="adapter")
        compare_run(CASES / "lora", self.dir / "run", in_bf16=False)

    def test_keys_that_make_no_sense(self):
        for case, settings, cause in [
            ("llama", {"lora_alpha": 8}, "set lora.rank"),
            ("llama", {"lora_rank": 2, "lora_targets": "q_proj,lm_head"}, "has lm_head"),
            ("llama", {"lora_rank": 2, "lora_modules_to_save": "embed_tokens"}, "trains no embedding"),
            ("llama", {"dpo_beta": 0.5}, "is for train.objective = dpo"),
            ("lora", {"lora_rank": 8}, "which has 3"),
            ("gpt2", {"lora_from": CASES / "lora" / "adapter"}, "adapts no layer"),
            ("dpo", {"lora_rank": 2, "lora_dropout": 0.1}, "is not for DPO"),
        ]:
            self.assert_one_message(self.train("run", case=case, status=2, **settings), cause)
        self.train("run", case="llama", train_steps=1)
        self.assert_one_message(self.program("weft-ckpt", "export", "run", "out", "--adapter", status=2), "no adapter")

    def test_an_export_replaces_no_input(self):
        self.train("run", case="lora", train_steps=1, lora_from=self.copy("lora", "adapter"))
        for folder in ("adapter", "run/base-weights"):
            self.program("weft-ckpt", "export", "run", folder, "--adapter", "--force", status=2)
