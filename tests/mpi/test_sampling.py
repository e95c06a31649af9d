"""weft-sample on a file of prompts: a batch gives what its prompts give alone, in every form of file."""

import gzip
import json
import subprocess

from harness import BIN, CASES, ProgramTest
from test_chats import THINKING, TOOLS, turns
from test_data import END, LINES, DataTest, json_lines

# More tokens than one run takes, in rows that are shorter and longer than each model's context.
LENGTHS = (5, 1, 140, 29, 2, 64, 9)
ID_PROMPTS = [[(7 * row + 3 * i * i) % 70 for i in range(length)] for row, length in enumerate(LENGTHS)]


class SamplingTest(ProgramTest):
    def rows_of(self, model, name, *words, **options):
        done = self.program("weft-sample", model, "--prompts", name, *words, **options)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def sample_ids(self, model, prompts, *words, **options):
        (self.dir / "ids.jsonl").write_text(json_lines({"prompt_ids": ids} for ids in prompts))
        return [row["ids"] for row in self.rows_of(model, "ids.jsonl", *words, **options)]

    def alone(self, model, *words):
        return json.loads(self.program("weft-sample", model, *words, "--json").stdout)


class Batches(SamplingTest):
    def test_a_batch_gives_what_each_prompt_gives_alone(self):
        greedy = ["--tokens", 40, "--temperature", 0]
        for case in ("gpt2", "llama", "mistral", "qwen3"):
            model = CASES / case / "model"
            expected = [self.alone(model, "--prompt-ids", json.dumps(ids), *greedy)["ids"] for ids in ID_PROMPTS]
            for batch in (1, 3, 16):
                self.assertEqual(self.sample_ids(model, ID_PROMPTS, *greedy, "--batch", batch), expected, (case, batch))

    def test_the_cache_gives_what_a_program_without_one_gives(self):
        prompts = [ids[:20] for ids in ID_PROMPTS]
        for case in ("gpt2", "mistral", "qwen3"):
            model = CASES / case / "model"
            cached = self.sample_ids(model, prompts, "--tokens", 12, "--batch", 3)
            done = self.program("weft-custom-layer", "sample", model, "--prompts", "ids.jsonl", "--tokens", 12)
            self.assertEqual([json.loads(line)["ids"] for line in done.stdout.splitlines()], cached, case)

    def test_draws_depend_on_the_seed_the_row_and_nothing_else(self):
        model, words = CASES / "llama" / "model", ["--tokens", 20, "--seed", 5, "--top-p", 0.9]
        same = self.sample_ids(model, [[3, 4]] * 4, *words)
        self.assertEqual(same[0], self.alone(model, "--prompt-ids", "3,4", *words)["ids"])
        self.assertEqual(len({tuple(ids) for ids in same}), 4)
        self.assertEqual(self.sample_ids(model, [*ID_PROMPTS[:3], [3, 4]], *words, "--batch", 2)[3], same[3])
        self.assertNotIn(self.sample_ids(model, [[3, 4]], *words, "--seed", 6)[0], same)

    def test_bf16_mostly_picks_the_same_first_token(self):
        words = [CASES / "llama" / "model", ID_PROMPTS, "--tokens", 1, "--temperature", 0]
        pairs = zip(self.sample_ids(*words), self.sample_ids(*words, "--precision", "bf16"), strict=True)
        self.assertGreaterEqual(sum(a == b for a, b in pairs), len(ID_PROMPTS) - 1)

    def test_flags_that_do_not_go_together_are_refused(self):
        for words, part in (
            (["--prompts", "p.txt", "--prompt", "a"], "--prompts goes with neither"),
            (["--prompts", "p.txt", "--prompt-ids", "1"], "--prompts goes with neither"),
            (["--prompts", "p.txt", "--system", "a"], "--system is for --chat"),
            (["--prompt-ids", "1", "--batch", 2], "--batch is for --prompts"),
            (["--prompts", "p.txt", "--batch", 0], "--batch"),
            (["--device", "gpu"], "auto, cpu or cuda"),
            (["--precision", "fp16"], "auto, fp32 or bf16"),
        ):
            self.assert_one_message(self.program("weft-sample", CASES / "llama" / "model", *words, status=2), part)


class Files(SamplingTest, DataTest):
    def setUp(self):
        super().setUp()
        self.write("model/chat_template.jinja", THINKING)
        self.fit("run", data_train=self.write("a.jsonl", json_lines({"text": line} for line in LINES)), train_steps=40,
                 optimizer_lr=0.01)

    def prompts_in(self, name, content, *words):
        return [row["prompt_ids"] for row in self.rows_of("run", self.write(name, content), "--tokens", 0, *words)]

    def test_rows_that_stop_early_make_room_and_keep_their_order(self):
        texts = [LINES[i][: 3 + 5 * i] for i in range(9)]
        self.write("p.jsonl", json_lines({"prompt": text, "id": f"q{i}"} for i, text in enumerate(texts)))
        rows = self.rows_of("run", "p.jsonl", "--tokens", 40, "--temperature", 0, "--batch", 3)
        alone = [self.alone("run", "--prompt", text, "--tokens", 40, "--temperature", 0) for text in texts]
        self.assertEqual(rows, [{"row": i, "id": f"q{i}"} | row for i, row in enumerate(alone)])
        drawn = [self.rows_of("run", "p.jsonl", "--tokens", 40, "--batch", batch) for batch in (1, 4)]
        self.assertEqual(*drawn)
        self.assertGreater(len({len(row["ids"]) for row in drawn[0] if row["ids"][-1] == END}), 2)

    def test_every_form_of_file_gives_the_same_prompts(self):
        texts = ["the hat, in a tin", " had 3"]
        rows = [{"prompt": text} for text in texts]
        expected = [self.encode(text) for text in texts]
        for name, content in {
            "windows é.txt": "\ufeff" + "\r\n\r\n".join(texts),
            "wide.jsonl": json_lines(rows).encode("utf-16"),
            "no ending": json_lines(rows),
            "array.json.gz": gzip.compress(json.dumps(rows, indent=2).encode()),
            "sheet.csv": "id,Prompt\n" + "".join(f'1,"{text}"\n' for text in texts),
            "ids.jsonl": json_lines([{"prompt_ids": expected[0]}, {"input_ids": expected[1]}]),
        }.items():
            self.assertEqual(self.prompts_in(name, content), expected, name)

    def test_chats_go_through_the_template(self):
        def asked(*words):
            return self.alone("run", "--chat", "--prompt", "the hat?", "--tokens", 0, *words)["prompt_ids"]

        rows = [{"messages": turns("the hat?")}, {"prompt": turns("the hat?"), "completion": turns("", "a tin")[1:]}]
        self.assertEqual(self.prompts_in("c.jsonl", json_lines(rows)), [asked()] * 2)
        words = ["--system", "hush", "--template-kwargs", '{"enable_thinking": false}']
        self.assertEqual(self.prompts_in("c.txt", "the hat?", "--chat", *words), [asked(*words)])
        own = {"prompt": "the hat?", "system": "sing", "chat_template_kwargs": {"enable_thinking": True}}
        self.assertEqual(self.prompts_in("c.jsonl", json_lines([*rows, {"prompt": "the hat?"}, own]), "--chat", *words),
                         [asked(*words)] * 3 + [asked("--system", "sing")])
        with_tools = json_lines([rows[0] | {"tools": TOOLS}, rows[1] | {"tools": TOOLS}])
        self.assertEqual(*self.prompts_in("c.jsonl", with_tools))

    def test_a_bad_row_is_refused_before_any_is_answered(self):
        for line, part, *words in (
            ('{"text": "a"}', "no prompt, but only"),
            ('{"prompt": "a", "input_ids": [1]}', "both prompt and input_ids"),
            ('{"prompt": null}', "has no value"),
            ('{"prompt": 3}', "neither text nor"),
            ('{"prompt": "a"', "JSON"),
            ('"a"', '{"prompt": "..."}'),
            ('{"prompt_ids": []}', "no tokens"),
            ('{"prompt_ids": "1,2"}', "not a list"),
            ('{"prompt_ids": [1.5]}', "whole numbers"),
            ('{"prompt_ids": [4294967297]}', "outside the model's vocabulary"),
            ('{"input_ids": [0, 1], "attention_mask": [0, 1]}', "padding"),
            ('{"prompt_ids": [1]}', "drop --chat", "--chat"),
            ('{"messages": []}', "no turns"),
            (json.dumps({"messages": turns("the hat?", "a tin")}), "ends with the assistant"),
        ):
            self.write("p.jsonl", '{"prompt": "the"}\n\n' + line + "\n")
            done = self.program("weft-sample", "run", "--prompts", "p.jsonl", *words, status=2)
            self.assert_one_message(done, "p.jsonl:3", part)
            self.assertEqual(done.stdout, "")
        for name, part in (
            (self.write("blank.txt", " \n"), "has no prompts"),
            (self.write("gap.csv", "id,prompt\n1,\n"), "gap.csv:2: the row's prompt has no value"),
            ("absent.txt", "check the path"),
        ):
            self.assert_one_message(self.program("weft-sample", "run", "--prompts", name, status=2), name, part)

    def test_answers_that_are_lost_are_a_failure(self):
        command = [BIN / "weft-sample", "run", "--prompts", self.write("p.txt", "the\nhad\n")]
        with open("/dev/full", "w") as full:
            done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=self.dir)
        self.assertEqual(done.returncode, 1)
        self.assert_one_message(done, "standard output")
        self.assertNotIn("Wrote", done.stderr)
