"""Chat templates: their text, their targets, where they come from, and the shapes that chats have."""

import json
import os
import pty
import subprocess

from harness import BIN
from test_data import TOKENIZER, DataTest, json_lines

ASK = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
PLAIN = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}" + ASK
# It drops the thoughts of earlier turns, and lists the tools.
THINKING = """{{ bos_token }}{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}
{% for m in messages %}
<|im_start|>{{ m.role }}
{% if m.role == 'assistant' and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{ m.content }}{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"""
CALL = {"type": "function", "function": {"name": "count", "arguments": {"thread": "red", "at_most": 2.0}}}
TOOLS = [{"type": "function", "function": {"name": "count", "description": "Counts"}}]


def turns(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


CHAT = turns("the hat?", "in a tin", "and the other?", "on the loom")


class ChatTest(DataTest):
    def setUp(self):
        super().setUp()
        self.write("model/tokenizer_config.json", json.dumps({"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}))

    def render_file(self, name, *words, **options):
        done = self.program("weft-data", "render", "--tokenizer", self.model, name, "--json", *words, **options)
        return json.loads(done.stdout)["rows"] if done.returncode == 0 else done

    def render(self, row, template=None, *words, **options):
        if template:
            self.write("model/chat_template.jinja", template)
        rows = self.render_file(self.write("row.jsonl", json_lines([row])), *words, **options)
        return rows[0] if isinstance(rows, list) else rows


class Targets(ChatTest):
    def assert_targets(self, row, template, *targets):
        shown = self.render(row, template)
        self.assertEqual(shown["targets"], list(targets))
        self.assertEqual(shown["input_ids"], self.encode(shown["text"]))
        self.assertEqual(
            [id for id in shown["labels"] if id != -100], [id for own in targets for id in self.encode(own)]
        )
        return shown["text"]

    def test_they_hold_where_earlier_turns_are_rewritten(self):
        chat = [turn | {"reasoning_content": "hm"} if turn["role"] == "assistant" else turn for turn in CHAT]
        text = self.assert_targets(
            {"messages": chat}, THINKING, "in a tin<|im_end|>", "<think>hm</think>on the loom<|im_end|>"
        )
        self.assertTrue(text.startswith("<|endoftext|><|im_start|>user\nthe hat?"))

    def test_what_the_generation_prompt_gives_is_none(self):
        row = {"messages": CHAT[:2], "chat_template_kwargs": {"enable_thinking": False}}
        self.assert_targets(row, THINKING, "in a tin<|im_end|>")

    def test_tool_calls_are_and_keep_the_order_of_their_keys(self):
        chat = [
            CHAT[0],
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "content": "7"},
            CHAT[1],
        ]
        text = self.assert_targets(
            {"messages": chat, "tools": TOOLS},
            THINKING,
            f"<call>{json.dumps(CALL['function'])}</call><|im_end|>",
            "<think></think>in a tin<|im_end|>",
        )
        self.assertIn(json.dumps(TOOLS), text)

    def test_a_call_that_the_template_drops_is_none_and_is_pointed_out(self):
        row = {"messages": [CHAT[0], {"role": "assistant", "content": "", "tool_calls": [CALL]}, *CHAT[2:]]}
        self.assert_targets(row, PLAIN, "on the loom<|im_end|>")
        self.assertIn("row.jsonl:1: the chat template has no place for tool_calls", self.tokenize("row.jsonl").stderr)

    def test_a_result_that_is_written_within_the_calling_turn_is_none(self):
        template = (
            """{% for m in messages if m.role != 'tool' %}<|im_start|>{{ m.role }}
{{ m.content }}{% if m.tool_calls %}call={{ messages[2].content }}{% endif %}<|im_end|>{% endfor %}"""
            + ASK
        )
        chat = [
            CHAT[0],
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": "7"},
            CHAT[1],
        ]
        self.assert_targets({"messages": chat}, template, "call=", "in a tin<|im_end|>")

    def test_generation_blocks_decide_and_a_weight_of_0_drops_one(self):
        template = (
            "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
            "{% endgeneration %}{% else %}{{ m.content }}{% endif %}<|im_end|>{% endfor %}"
        )
        self.assert_targets({"messages": CHAT}, template, "in a tin", "on the loom")
        self.assert_targets({"messages": [CHAT[0], CHAT[1] | {"weight": 0}, *CHAT[2:]]}, template, "on the loom")

    def test_templates_of_other_builds(self):
        for template, targets in {
            "{% for m in messages %}"
            "{{ '[Q] ' ~ m.content ~ ' [A]' if m.role == 'user' else ' ' ~ m.content ~ eos_token }}{% endfor %}": (
                " in a tin<|im_end|>",
                " on the loom<|im_end|>",
            ),
            "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ eos_token }}": (
                " in a tin\n",
                " on the loom\n<|im_end|>",
            ),
            "{% for i in range(messages | length) %}"
            "<|im_start|>{{ messages[i].role }}\n{{ messages[i].content }}<|im_end|>\n{% endfor %}" + ASK: (
                "in a tin<|im_end|>",
                "on the loom<|im_end|>",
            ),
            "{% set all = namespace(text='') %}{% for m in messages %}"
            "{% set all.text = all.text ~ '<|im_start|>' ~ m.role ~ '\n' ~ m.content ~ '<|im_end|>\n' %}"
            "{% endfor %}{{ all.text }}" + ASK: ("in a tin<|im_end|>", "on the loom<|im_end|>"),
        }.items():
            with self.subTest(template):
                self.assert_targets({"messages": CHAT}, template, *targets)

    def test_the_header_is_none_wherever_the_template_invites_an_answer_or_wants_a_system_turn(self):
        within = PLAIN.replace("{% endfor %}" + ASK, "{% if loop.last %}" + ASK + "{% endif %}{% endfor %}\n\n\n")
        self.assert_targets({"messages": CHAT[:2]}, within, "in a tin<|im_end|>")
        self.assert_targets(
            {"messages": CHAT[:2]}, within.replace("messages %}", "messages %} \n"), "in a tin<|im_end|>"
        )
        strict = "{% if messages[0].role != 'system' %}{{ raise_exception('no') }}{% endif %}" + PLAIN
        self.assert_targets({"messages": CHAT[:2], "system": "hush"}, strict, "in a tin<|im_end|>")
        said = self.render(
            {"messages": CHAT[:2], "system": "hush"}, strict.replace("role != 'system'", "content != 'hush'"), status=2
        )
        self.assert_one_message(said, "refuses a plain chat")

    def test_they_hold_under_a_tokenizer_that_changes_the_text(self):
        self.write("model/tokenizer.json", json.dumps(TOKENIZER | {"normalizer": {"type": "Lowercase"}}))
        self.assert_targets({"messages": turns("THE HAT?", "IN A TIN")}, PLAIN, "IN A TIN<|im_end|>")


class Shapes(ChatTest):
    def test_each_gives_the_ids_of_its_plain_twin(self):
        system = [{"role": "system", "content": "be brief"}]
        called = [
            CHAT[0],
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": "7"},
            CHAT[1],
        ]
        shared = [
            ("human", "the hat?"),
            ("function_call", json.dumps(CALL["function"])),
            ("observation", "7"),
            ("gpt", "in a tin"),
        ]
        parts = [{"type": "text", "text": "the "}, {"type": "text", "text": "hat?"}]
        for row, twin in [
            ({"messages": CHAT, "system": "be brief"}, {"messages": system + CHAT}),
            (
                {"messages": [{"role": "user", "content": parts}, CHAT[1] | {"tool_calls": None}]},
                {"messages": CHAT[:2]},
            ),
            (
                {"conversations": [{"from": who, "value": said} for who, said in shared], "tools": json.dumps(TOOLS)},
                {"messages": called, "tools": TOOLS},
            ),
            ({"instruction": "the hat?", "input": "", "output": "in a tin"}, {"messages": CHAT[:2]}),
            ({"instruction": "find", "input": "the hat", "output": "no"}, {"messages": turns("find\n\nthe hat", "no")}),
            ({"prompt": CHAT[:3], "completion": CHAT[3:]}, {"messages": [CHAT[0], CHAT[1] | {"weight": 0}, *CHAT[2:]]}),
        ]:
            with self.subTest(row):
                self.assertEqual(self.render(row, THINKING), self.render(twin))

    def test_a_template_gets_the_form_that_it_takes(self):
        function = {"name": "f", "arguments": '{"a": 1}'}
        called = {"messages": [CHAT[0], {"role": "assistant", "content": None, "tool_calls": [{"function": function}]}]}
        parted = {"messages": [{"role": "user", "content": [{"type": "text", "text": "hat"}]}]}
        for row, body, text in [
            (called, "{{ 'call' if m.content is none else m.content }}", "the hat?;call;"),
            (called, "{{ m.content }}", "the hat?;;"),
            (called, "{{ '-' + m.content }}", "-the hat?;-;"),
            (called, "{% for c in m.tool_calls %}{{ c.function.arguments.keys() | join }}{% endfor %}", ";a;"),
            (parted, "{% for part in m.content %}{{ part.text }}{% endfor %}", "hat;"),
            (
                {"messages": [{"role": "tool", "content": ["a", {"b": 1}]}]},
                "{{ m.content | tojson }}",
                '["a", {"b": 1}];',
            ),
            ({"messages": CHAT[:1], "documents": '[{"text": "d"}]'}, "{{ documents[0].text }}", "d;"),
        ]:
            self.assertEqual(self.render(row, "{% for m in messages %}" + body + ";{% endfor %}")["text"], text)
        self.render(called, THINKING.replace("call.function |", "call.function.arguments |"))
        self.assertIn("quotes again", self.tokenize("row.jsonl").stderr)

    def test_a_table_with_tabs_may_quote_line_breaks(self):
        rows = self.render_file(self.write("a.tsv", 'prompt\tcompletion\nq\t"a\nb"\n'))
        self.assertEqual([row["text"] for row in rows], ["qa\nb<|im_end|>"])

    def test_a_bad_chat_is_refused_with_its_line(self):
        for row, template, message in [
            (
                {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": "a.png"}]}]},
                PLAIN,
                "image_url",
            ),
            ({"messages": [{"role": "narrator", "content": "so"}]}, PLAIN, "the role narrator"),
            ({"messages": []}, PLAIN, "no turns"),
            ({"messages": [{"role": "user"}]}, PLAIN, "no content"),
            ({"messages": CHAT}, "\n{{ raise_exception('too long') }}", "chat_template.jinja:2"),
            ({"messages": CHAT, "tools": {str(key): 0 for key in range(5000)}}, PLAIN, "over 4,096 keys"),
        ]:
            with self.subTest(message):
                self.assert_one_message(self.render(row, template, status=2), "row.jsonl:1", message)


class Sources(ChatTest):
    def test_a_template_comes_from_any_of_the_models_files(self):
        named = [{"name": "default", "template": "A" + PLAIN}, {"name": "tool_use", "template": "B" + PLAIN}]
        self.write("model/chat_template.json", json.dumps({"chat_template": "C" + PLAIN}))
        self.assertEqual(self.render({"messages": CHAT})["text"][0], "C")
        self.write("model/tokenizer_config.json", json.dumps({"chat_template": named}))
        self.assertEqual(
            [self.render({"messages": CHAT} | more)["text"][0] for more in ({}, {"tools": TOOLS})], ["A", "B"]
        )
        self.write("model/additional_chat_templates/tool_use.jinja", "E" + PLAIN)
        self.write("model/chat_template.jinja", "D" + PLAIN)
        self.assertEqual(
            [self.render({"messages": CHAT} | more)["text"][0] for more in ({}, {"tools": TOOLS})], ["D", "E"]
        )

    def test_a_job_shows_its_first_row_and_exports_the_template_of_its_file(self):
        self.write("own.jinja", THINKING)
        self.write("rows.jsonl", json_lines([{"messages": CHAT[:2]}] * 4))
        said = self.fit("run", data_train="rows.jsonl", data_chat_template="own.jinja", ranks=2).stdout
        self.assertIn("⟦<think></think>in a tin<|im_end|>⟧", said)
        (self.dir / "own.jinja").unlink()
        self.assertEqual(self.exported("run").with_name("chat_template.jinja").read_text(), THINKING)
        asked = json.loads(
            self.program("weft-sample", "run", "--chat", "--prompt", "hi", "--tokens", 1, "--json").stdout
        )
        self.assertEqual(
            asked["prompt_ids"], self.encode("<|endoftext|><|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n")
        )

    def test_a_runs_date_stays(self):
        self.write("model/chat_template.jinja", "{{ strftime_now('%d %b %Y') }}" + PLAIN)
        self.write("rows.jsonl", json_lines([{"messages": CHAT[:2]}] * 4))
        self.fit("today", data_train="rows.jsonl")
        self.assertRegex((self.dir / "today" / "job.toml").read_text(), r'chat_date = "\d{4}-\d\d-\d\d"')
        self.assertIn("03 Feb 2001", self.fit("run", data_train="rows.jsonl", data_chat_date="2001-02-03").stdout)
        self.assertIn("03 Feb 2001", self.fit("run", data_train="rows.jsonl", train_steps=3, ranks=2).stdout)
        self.assert_one_message(
            self.fit("bad", data_train="rows.jsonl", data_chat_date="2001-02-30", status=2), "must be a date"
        )

    def test_a_conversation_keeps_its_turns(self):
        self.write("model/chat_template.jinja", PLAIN)
        self.fit("run", data_train=self.write("rows.jsonl", json_lines([{"messages": CHAT[:2]}] * 4)))
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"one\ntwo\n\x04")
        done = self.program("weft-sample", "run", "--chat", "--system", "hush", "--tokens", 0, "--json", stdin=terminal)
        os.close(keyboard)
        os.close(terminal)
        said = [("system", "hush"), ("user", "one"), ("assistant", ""), ("user", "two")]
        expected = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in said) + "<|im_start|>assistant\n"
        self.assertEqual(json.loads(done.stdout.splitlines()[1])["prompt_ids"], self.encode(expected))
        self.assertIn("> ", done.stderr)

    def test_a_terminal_gets_colour_and_none_of_the_rows_escapes(self):
        self.write("rows.jsonl", json_lines([{"messages": turns("\x1b[2J", "no")}]))
        screen, terminal = pty.openpty()
        subprocess.run(
            [BIN / "weft-data", "render", "--tokenizer", self.model, self.dir / "rows.jsonl"],
            stdout=terminal,
            check=True,
            env=os.environ | {"NO_COLOR": ""},
        )
        shown = os.read(screen, 4096).decode()
        os.close(screen)
        os.close(terminal)
        self.assertIn("\x1b[1;32mno<|im_end|>\x1b[0m", shown)
        self.assertNotIn("\x1b[2J", shown)


class TokenFiles(ChatTest):
    def setUp(self):
        super().setUp()
        self.write("model/chat_template.jinja", PLAIN)
        self.rows = [{"messages": turns(f"hat {i}?", "in " * (i % 9))} for i in range(40)]
        self.rows += [
            {"prompt": "the hat:", "completion": " in a tin"},
            {"input_ids": [5, 6, 7], "labels": [-100, -100, 7]},
        ]
        self.write("rows.jsonl", json_lines(self.rows))

    def test_they_train_as_their_rows_do(self):
        self.tokenize("rows.jsonl")
        for index, more in enumerate(
            [{}, {"data_pack": "true"}, {"data_seq_len": 30}, {"data_seq_len": "auto", "train_epochs": 1}]
        ):
            for out, data in (("rows", "rows.jsonl"), ("file", "t.h5")):
                self.fit(f"{out}{index}", data_train=data, ranks=2, **more)
            self.assertEqual(self.curve(f"file{index}"), self.curve(f"rows{index}"), more)
        shown = json.loads(self.program("weft-data", "inspect", "t.h5", "--json").stdout)["rows"][0]
        self.assertEqual(shown["labels"], self.render_file("rows.jsonl")[0]["labels"])

    def test_packing_loses_no_row_across_groups(self):
        self.write("many.jsonl", json_lines({"input_ids": [5] * (2 + i % 7)} for i in range(9000)))
        self.tokenize("many.jsonl")
        self.fit(
            "run", data_train="t.h5", data_pack="true", train_epochs=1, train_batch=1, train_threads=1, data_seq_len=64
        )
        self.assertEqual(self.metrics("run")[-1]["tokens"], sum(2 + i % 7 for i in range(9000)))

    def test_one_brings_its_template_and_is_refused_beside_another(self):
        self.tokenize("rows.jsonl", "--chat-template", self.write("own.jinja", THINKING))
        self.assert_one_message(self.fit("other", data_train="t.h5", status=2), "t.h5", "another chat template")
        for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
            (self.model / name).unlink()
        self.fit("run", data_train="t.h5")
        self.assertEqual(self.exported("run").with_name("chat_template.jinja").read_text(), THINKING)

    def test_documents_and_rows_do_not_share_one(self):
        said = self.tokenize("rows.jsonl", self.write("text.txt", "the weaver"), status=2)
        self.assert_one_message(said, "rows.jsonl:1", "text.txt:1", "each kind")
        said = self.tokenize(
            self.write("masked.jsonl", json_lines([{"input_ids": [5, 6], "labels": [-100, 9]}])), status=2
        )
        self.assert_one_message(said, "masked.jsonl:1", "other tokens")
