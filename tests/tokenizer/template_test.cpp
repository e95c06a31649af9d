#include "tokenizer/template/template.hpp"

#include <nlohmann/json.hpp>

#include "tests/support.hpp"

namespace weft::test {
namespace {

using ::testing::StartsWith;

constexpr const char* kThreeTurns = R"({"messages": [{"role": "system", "content": "S"},
  {"role": "user", "content": "Ü"}, {"role": "assistant", "content": "A"}]})";

RenderedTemplate run_template(const std::string& source, const Json& variables = Json::parse(kThreeTurns)) {
  return Template(source, "t.jinja").render(variables, std::chrono::year(2024) / 7 / 4);
}

std::string filled(const std::string& source) { return run_template(source).text; }

std::string template_refusal(const std::string& source) {
  return message_of([&] { run_template(source); });
}

std::vector<std::string> stretches_of(const std::string& source, std::vector<Stretch> RenderedTemplate::* which) {
  const RenderedTemplate rendered = run_template(source);
  std::vector<std::string> texts;
  for (const auto& [first, end] : rendered.*which) texts.push_back(rendered.text.substr(first, end - first));
  return texts;
}

auto message_texts(const std::string& source) { return stretches_of(source, &RenderedTemplate::by_message); }
auto generated_texts(const std::string& source) { return stretches_of(source, &RenderedTemplate::generated); }

std::string many_times(const std::string& piece, int times) {
  std::string text;
  while (times-- > 0) text += piece;
  return text;
}

TEST(Template, BlocksTrimTheirLines) {
  EXPECT_EQ(filled("a\r\n  {% if true %}\n  {{ 1 }}\n  {# note #}\n  {% endif %}\nb\n"), "a\n  1\nb");
  EXPECT_EQ(filled("a \n{{- 1 -}}\n b\n {%+ if true +%}\nc{% endif %}"), "a1b\n \nc");
  EXPECT_EQ(filled("{% raw %}{{ a }}{% endraw %}{{ {'a': {'b': '}}'}} }}"), "{{ a }}{'a': {'b': '}}'}}");
}

TEST(Template, ValuesAreWrittenAsPythonWritesThem) {
  EXPECT_EQ(filled(R"({{ [none, true, 1.0, 1e16, 1e-5, (1,), "it's", 'é\n' "\x7f"] }})"),
            R"([None, True, 1.0, 1e+16, 1e-05, (1,), "it's", 'é\n\x7f'])");
  EXPECT_EQ(filled("{{ -7 // 2 }} {{ -7 % 3 }} {{ 4 / 2 }} {{ 2 ** 10 }} {{ 1 < 2 < 2 }} {{ 0 or 'x' ~ 1 }}"),
            "-4 2 2.0 1024 False x1");
  EXPECT_EQ(filled("{{ '%03d %.1f %r' % (7, 2, 'a') }} {{ '{:>6,} {k}'.format(1234, k=none) }}"),
            "007 2.0 'a'  1,234 None");
}

TEST(Template, StringsAreCodePoints) {
  EXPECT_EQ(filled("{{ 'aé語🧵'[1:-1] }} {{ 'aé語🧵'[::-2] }} {{ 'é語'.find('語') }} {{ 'é語' | length }}"),
            "é語 🧵é 1 2");
  EXPECT_EQ(filled("{{ '\u00a0ß é\u3000' | trim | upper }} {{ ' a  b c '.split(none, 1) }}"), "SS É ['a', 'b c ']");
}

TEST(Template, JsonKeepsOrderAndCharacters) {
  const Json variables = Json::parse(R"({"x": {"b": ["<é🧵>\n", 2.0], "a": {}}, "huge": 18446744073709551615})");
  EXPECT_EQ(run_template("{{ x | tojson }}{{ huge | tojson }}", variables).text,
            R"({"b": ["<é🧵>\n", 2.0], "a": {}}18446744073709551615)");
  EXPECT_EQ(run_template("{{ x | tojson(true, separators=(',', ':'), sort_keys=true) }}", variables).text,
            R"({"a":{},"b":["<\u00e9\ud83e\uddf5>\n",2.0]})");
  EXPECT_EQ(filled("{{ {'a': [1]} | tojson(indent=1) }}"), "{\n \"a\": [\n  1\n ]\n}");
}

TEST(Template, UndefinedIsEmptyUntilItIsUsed) {
  EXPECT_EQ(filled("{{ x }}{{ messages[9] }}{{ none.a }}{{ x | length }}{{ x | default('d') }}{{ 'a' in x }}"),
            "0dFalse");
  EXPECT_THAT(template_refusal("\n{{ x.a }}"), StartsWith("t.jinja:2: 'x' is undefined; "));
  EXPECT_THAT(template_refusal("{{ 'a' + messages[0].name }}"), HasSubstr("'name' is undefined"));
}

TEST(Template, OnlyNamespacesOutliveAnIteration) {
  EXPECT_EQ(filled("{% set a = 0 %}{% set ns = namespace(a=0) %}{% for i in [1, 2] %}"
                   "{% set a = a + i %}{% set ns.a = ns.a + i %}{{ a }}{% endfor %} {{ a }} {{ ns.a }}"),
            "12 0 3");
  EXPECT_EQ(filled("{% if true %}{% set a, b = 1, 2 %}{% endif %}{% with a = b %}{{ a }}{% endwith %}{{ a }}"), "21");
}

TEST(Template, GrowingAValueLeavesItsEarlierFormsAlone) {
  EXPECT_EQ(filled("{% set a = 'a' + 'b' %}{% set b = a + 'c' %}{% set c = a + 'd' %}{{ a }} {{ b }} {{ c }}"),
            "ab abc abd");
  EXPECT_EQ(filled("{% set a = [1, 2] + [3] %}{% set b = a + [4] %}{% set c = a + [5] %}{{ b[3] }}{{ c[3] }}"), "45");
}

TEST(Template, LoopsTestEachItemWhenTheyNeedIt) {
  EXPECT_EQ(filled("{% for i in range(6) if i is odd %}{{ loop.previtem }}<{{ i }}/{{ loop.length }}"
                   "{{ ',' if not loop.last }}{% endfor %}{% for i in [] %}{% else %}!{% endfor %}"),
            "<1/3,1<3/3,3<5/3!");
  EXPECT_EQ(filled("{% set ns = namespace(done=false) %}"
                   "{% for i in [1, 2] if not ns.done %}{{ i }}{% set ns.done = true %}{% endfor %}"),
            "1");
  EXPECT_EQ(
      filled("{% for i in [1, [2, [3]]] recursive %}{{ loop(i) if i is iterable else i * loop.depth }}{% endfor %}"),
      "149");
}

TEST(Template, MacrosTakeDefaultsKeywordsAndCallers) {
  EXPECT_EQ(filled("{% macro down(n, gap='-') %}{{ n }}{{ gap ~ down(n - 1, gap=gap) if n }}{% endmacro %}"
                   "{{ down(2) }} {{ down(1, '+') }}"),
            "2-1-0 1+0");
  EXPECT_EQ(filled("{% macro box() %}[{{ caller(1) }}]{% endmacro %}{% call(n) box() %}{{ n }}{% endcall %}"), "[1]");
}

TEST(Template, FiltersAndFunctions) {
  EXPECT_EQ(filled("{{ messages | rejectattr('role', 'eq', 'user') | map(attribute='role') | sort | join('+') }}"),
            "assistant+system");
  EXPECT_EQ(filled("{{ 'true' if [] | select }} {{ {'b': 1, 'A': 2} | dictsort }} {{ '<' | safe + '>' }}"),
            "true [('A', 2), ('b', 1)] <&gt;");
  EXPECT_EQ(filled("{% filter indent(1) %}a\nb{% endfilter %} {{ strftime_now('%d %b %Y %H') }}"),
            "a\n b 04 Jul 2024 00");
}

TEST(Template, MessagesKeepTheirIdentity) {
  const std::string body = " %}<{{ m.content }}>{% endfor %}.";
  EXPECT_THAT(message_texts("{% set rest = messages[1:] %}.{% for m in rest" + body), ElementsAre("", "<Ü>", "<A>"));
  EXPECT_THAT(message_texts("{% for m in messages | selectattr('role', 'ne', 'user') | list | reverse" + body),
              ElementsAre("<S>", "", "<A>"));
  EXPECT_THAT(message_texts("{% for m in [{'content': 'S'}] + messages[1:] if m.content != 'A'" + body),
              ElementsAre("", "<Ü>", ""));
}

TEST(Template, TheLastOutermostLoopThatWritesCounts) {
  EXPECT_THAT(message_texts("{% for m in messages %}1{% endfor %}"
                            "{% for m in messages[1:] %}{% for n in messages %}{{ n.content }}{% endfor %}{% endfor %}"
                            "{% for m in messages %}{% set seen %}x{% endset %}{% endfor %}"),
              ElementsAre("1", "SÜA", "SÜA"));
  EXPECT_THAT(message_texts("{% for m in messages %}{{ m.content }}{% if loop.first %}{% continue %}{% endif %}"
                            "!{% break %}{% endfor %}"),
              ElementsAre("S", "Ü!", ""));
}

TEST(Template, StretchesFollowTextThatIsWrittenWhole) {
  const std::string turns = "{% for m in messages %}<{% generation %}{{ m.content }}{% endgeneration %}>{% endfor %}";
  for (const std::string& source : {"é" + turns, "{% macro all() %}" + turns + "{% endmacro %}é{{ all() }}",
                                    "{% set all %}" + turns + "{% endset %}é{{ '(' + all ~ ')' }}"}) {
    EXPECT_THAT(generated_texts(source), ElementsAre("S", "Ü", "A")) << source;
    EXPECT_THAT(message_texts(source), ElementsAre("<S>", "<Ü>", "<A>")) << source;
  }
  EXPECT_THAT(template_refusal("{% filter lower %}\n" + turns + "{% endfilter %}"),
              StartsWith("t.jinja:2: the text of this generation block"));
  EXPECT_TRUE(Template(turns, "t.jinja").marks_generation());
  EXPECT_FALSE(Template("{# generation #}", "t.jinja").marks_generation());
}

TEST(Template, RefusalsGiveTheLine) {
  EXPECT_THAT(template_refusal("\n\n{% include 'x' %}"),
              StartsWith("t.jinja:3: weft does not run the tag 'include'; "));
  EXPECT_THAT(template_refusal("\n{% if x %}\n\n"), StartsWith("t.jinja:2: this block is not closed; add {% endif %}"));
  EXPECT_THAT(template_refusal("\n{{ raise_exception('No.') }}"), StartsWith("t.jinja:2: the template says \"No.\"; "));
  EXPECT_THAT(template_refusal("\n\xff"), StartsWith("t.jinja:2: the template is not UTF-8"));
  EXPECT_THAT(template_refusal("{{ messages.pop() }}"), HasSubstr("would change a list"));
  EXPECT_THAT(template_refusal("{% break %}"), HasSubstr("not directly in a loop"));
  EXPECT_THAT(template_refusal("{{ 2 ** 64 }}"), HasSubstr("64 bits"));
}

TEST(Template, AnUnknownFilterInABranchFailsOnlyIfReached) {
  EXPECT_EQ(filled("{% if false %}{{ 1 | odd_one }}{% endif %}{{ 1 is odd_one() if false }}"), "");
  EXPECT_THAT(template_refusal("{% if true %}{{ 1 | odd_one }}{% endif %}"), HasSubstr("no filter 'odd_one'"));
  EXPECT_THAT(message_of([] { Template("{{ 1 | odd_one }}", "t.jinja"); }), HasSubstr("no filter 'odd_one'"));
}

TEST(Template, LimitsStopRunaways) {
  const auto repeating = [](const std::string& start, const std::string& step) {
    return "{% set ns = namespace(x=" + start + ") %}{% for i in range(999) %}{% set ns.x = " + step +
           " %}{% endfor %}";
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {std::string((1 << 20) + 1, 'a'), "longer than 1 MiB"},
      {"{{ " + std::string(5000, '(') + std::string(5000, ')') + " }}", "blocks and brackets nest deeper"},
      {many_times("{% if x %}", 5000), "blocks and brackets nest deeper"},
      {"{{ 1" + many_times("+1", 5000) + " }}", "operators nest deeper"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "operators nest deeper"},
      {repeating("[]", "[ns.x]"), "values nest deeper"},
      {repeating("0", "ns") + "{{ ns }}", "values nest deeper"},
      {"{{ 'ab' * 2 ** 40 }}", "passes 64 MiB"},
      {"{{ [1] * 2 ** 40 }}", "a list passes"},
      {"{{ range(100001) }}", "a range passes"},
      {"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "steps"}};
  for (const auto& [source, cause] : cases) EXPECT_THAT(template_refusal(source), HasSubstr(cause));
}

TEST(Template, ALongChatMayBeGatheredInAVariable) {
  Json variables;
  for (int turn = 0; turn < 4096; ++turn) variables["messages"].push_back({{"content", std::string(4096, 'a')}});
  const RenderedTemplate rendered = run_template(
      "{% set ns = namespace(text='') %}{% for m in messages %}"
      "{% set turn %}{% generation %}{{ m.content }}{% endgeneration %}{% endset %}"
      "{% set ns.text = ns.text + turn %}{% endfor %}{{ ns.text }}",
      variables);
  ASSERT_EQ(rendered.generated.size(), 4096);
  EXPECT_EQ(rendered.generated.back(), (Stretch{(16 << 20) - 4096, 16 << 20}));
}

}  // namespace
}  // namespace weft::test
