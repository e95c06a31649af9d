#include "tokenizer/template/template.hpp"

#include <algorithm>

#include "base/encoding.hpp"
#include "tokenizer/template/interpreter.hpp"

namespace weft {

struct Template::Parsed {
  std::string source, place;
  jinja::Program program;
};

Template::Template(std::string source, std::string place) {
  auto parsed = std::make_shared<Parsed>();
  parsed->source = std::move(source);
  parsed->place = std::move(place);
  const std::string& text = parsed->source;
  int line = 1;
  try {
    if (text.size() > jinja::kLongestSource) {
      jinja::fault("the template is longer than {} MiB; shorten it", jinja::kLongestSource >> 20);
    }
    if (const std::string valid = replace_invalid_utf8(text); valid != text) {
      line = static_cast<int>(line_at(text, std::ranges::mismatch(text, valid).in1 - text.begin()));
      jinja::fault("the template is not UTF-8; save it as that");
    }
    jinja::parse_program(text, parsed->program, line);
  } catch (const jinja::Fault& fault) {
    refuse("{}:{}: {}", parsed->place, line, fault.what());
  }
  parsed_ = std::move(parsed);
}

RenderedTemplate Template::render(const Json& variables, std::chrono::year_month_day today) const {
  int line = 1;
  try {
    jinja::Interpreter interpreter(parsed_->program, variables, today, line);
    jinja::Output output = interpreter.render();
    RenderedTemplate rendered{std::move(output.text), {}, std::vector<Stretch>(interpreter.message_count())};
    for (const jinja::Mark& mark : output.marks) {
      Stretch& stretch = mark.is_generation ? rendered.generated.emplace_back() : rendered.by_message[mark.index];
      stretch = {mark.first, mark.end};
    }
    std::ranges::sort(rendered.generated, {}, [](Stretch stretch) { return std::pair(stretch.first, stretch.end); });
    return rendered;
  } catch (const jinja::Fault& fault) {
    refuse("{}:{}: {}", parsed_->place, line, fault.what());
  }
}

const std::string& Template::source() const { return parsed_->source; }

bool Template::marks_generation() const { return parsed_->program.marks_generation; }

}  // namespace weft
