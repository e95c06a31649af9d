"""DPO's rows and its reference. tests/reference has its arithmetic, and test_lora.py its resumes."""

import json
import math

from harness import CASES, flags
from test_chats import CHAT, PLAIN, ChatTest, turns
from test_data import json_lines

OTHER = [{"role": "assistant", "content": "under the tin"}]


class Rows(ChatTest):
    def sides(self, row):
        return self.render_file(self.write("pair.jsonl", json_lines([row])))

    def test_every_form_of_a_chat_gives_the_same_pair(self):
        self.write("model/chat_template.jinja", PLAIN)
        prompt, answer = CHAT[:3], CHAT[3:]
        sides = self.sides({"prompt": prompt, "chosen": answer, "rejected": OTHER})
        self.assertEqual([side["targets"] for side in sides], [["on the loom<|im_end|>"], ["under the tin<|im_end|>"]])
        whole = {"chosen": CHAT, "rejected": prompt + OTHER}
        for row in [
            whole,
            whole | {"prompt": "the hat?"},
            whole | {"prompt": prompt},
            {"prompt": prompt, "chosen": "on the loom", "rejected": "under the tin"},
        ]:
            self.assertEqual(self.sides(row), sides)
        self.assertEqual(
            self.sides({"prompt": "the hat?", "chosen": CHAT[1:2], "rejected": OTHER}),
            self.sides({"chosen": turns("the hat?", "in a tin"), "rejected": turns("the hat?", "under the tin")}),
        )

    def test_texts_and_ids_need_no_prompt(self):
        sides = self.sides({"prompt": "the hat is", "chosen": " red", "rejected": "n't"})
        self.assertEqual([side["targets"] for side in sides], [[" red<|im_end|>"], ["n't<|im_end|>"]])
        self.assertEqual(self.sides({"chosen": "the hat is red", "rejected": "the hat isn't"}), sides)
        self.assertEqual(
            self.sides({"chosen_ids": [5, 6, 7], "rejected_ids": [5, 6, 8, 9]}),
            self.sides({"prompt_ids": [5, 6], "chosen_ids": [7], "rejected_ids": [8, 9]}),
        )

    def test_rows_that_cannot_be_learned_from_are_refused(self):
        pair = {"prompt": "the", "chosen": " hat", "rejected": " tin"}
        for rows, settings, cause in [
            ([pair, {"prompt": "the", "completion": " hat"}], {}, "rows.jsonl:2: DPO needs"),
            ([pair | {"messages": CHAT}], {}, "set train.objective = dpo"),
            ([pair], {"train_objective": "causal"}, "only train.objective = dpo"),
            ([{"question": "the", "chosen": "hat", "rejected": "tin"}], {}, "has question but no prompt"),
            ([{"prompt_ids": [1], "chosen_ids": [], "rejected_ids": [2]}], {}, "the chosen answer is empty"),
            ([{"prompt_ids": [1], "chosen_ids": [3], "rejected_ids": [10**6]}], {}, "rejected_ids[0] = 1000000"),
            ([{"chosen": turns("a", "b"), "rejected": turns("c", "d")}], {}, "do not start with the same prompt"),
            ([{"text": "the hat"}], {"train_objective": "dpo"}, "DPO needs"),
        ]:
            job = flags(model_path=self.model, data_train=self.write("rows.jsonl", json_lines(rows)), **settings)
            self.assert_one_message(self.program("weft-train", *job, "--output.dir", "run", status=2), cause)


class Reference(ChatTest):
    def tune(self, out, **settings):
        return self.train(out, case="dpo", **settings)

    def test_it_is_the_weights_that_the_run_starts_from(self):
        rows = [{"input_ids": list(range(start, start + 9))} for start in range(20)]
        job = flags(model_path=CASES / "dpo" / "model", data_train=self.write("plain.jsonl", json_lines(rows)))
        for rank in (0, 2):
            self.program("weft-train", *job, *flags(lora_rank=rank, optimizer_lr=0.01, output_dir=f"sft{rank}"))
            self.tune(f"dpo{rank}", train_init_from=f"sft{rank}", train_steps=3)
            self.tune(f"dpo{rank}", train_init_from=f"sft{rank}", dp=2)
            self.assertAlmostEqual(self.metrics(f"dpo{rank}")[0]["loss"], math.log(2), places=5)
            self.program("weft-ckpt", "export", f"sft{rank}", f"start{rank}", *["--adapter"] * (rank > 0))
            self.tune(f"again{rank}", **{"lora_from" if rank else "model_path": f"start{rank}"})
            self.assert_curves_close(f"dpo{rank}", self.curve(f"again{rank}"))

    def test_its_metrics_follow_from_the_log_likelihoods(self):
        data = CASES / "dpo" / "train.jsonl"
        self.tune("run", data_eval=data, train_objective="auto", lora_rank=4, dp=2, pp=2)
        gains = []
        for weights in (["--output.dir", "run"], []):
            self.program("weft-train", CASES / "dpo" / "job.toml", "--eval-only", "--predictions", "rows", *weights)
            lines = [json.loads(line)["log_likelihoods"] for line in (self.dir / "rows").read_text().splitlines()]
            gains.append([chosen - rejected for chosen, rejected in lines])
        margins = [0.3 * (now - before) for now, before in zip(*gains, strict=True)]
        last = self.metrics("run")[-1]
        self.assertAlmostEqual(last["eval_reward_margin"], sum(margins) / 30, places=4)
        self.assertAlmostEqual(last["eval_reward_accuracy"], sum(margin > 0 for margin in margins) / 30)
        self.assertAlmostEqual(
            last["eval_loss"], sum(math.log1p(math.exp(-margin)) for margin in margins) / 30, places=4
        )
        self.assertEqual(last["targets"], 5)

    def test_packed_pairs_learn_the_same(self):
        self.tune("plain", train_batch=30, train_steps=2, data_seq_len=64)
        said = self.tune("counting", data_pack=True, data_seq_len=64, train_steps=1).stdout
        packs = int(said.partition("data    ")[2].split()[0])
        self.assertLess(packs, 15)
        self.tune("packed", data_pack=True, data_seq_len=64, train_batch=packs, train_steps=2, tp=2)
        self.assert_curves_close("packed", self.curve("plain"))
