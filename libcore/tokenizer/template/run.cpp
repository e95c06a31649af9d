#include "tokenizer/template/run.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "tokenizer/template/value.hpp"

namespace weft::jinja {
namespace {

/// About the length of the value as text.
size_t input_bytes(const Json& value, int depth) {
  constexpr size_t kBytesPerValue = 16;
  size_t bytes = kBytesPerValue;
  if (value.is_string()) bytes += value.get_ref<const std::string&>().size();
  if (value.is_structured() && depth < kDeepestValue) {
    for (const Json& item : value) bytes += input_bytes(item, depth + 1);
  }
  return bytes;
}

}  // namespace

Run::Run(const Json& variables, std::chrono::year_month_day day) : today(day), variables_(variables) {}
Run::~Run() = default;

// Few renderings come this far, so the input is measured only here.
void Run::allow_more() {
  allowed_steps_ = std::min(kMostSteps, kBaseSteps + kStepsPerInputByte * input_bytes(variables_, 0));
  if (steps_ <= allowed_steps_) return;
  fault("the template takes more than {} steps; simplify its loops or shorten the chat",
        with_commas(static_cast<int64_t>(allowed_steps_)));
}

void Run::hold(size_t bytes) {
  memory_ += bytes;
  if (memory_ > kMostMemory) fault("the template's values take more than {} MiB; keep fewer", kMostMemory >> 20);
}

Fields& Run::new_fields() {
  hold(2 * sizeof(Fields));
  return fields_.emplace_front();
}

void check_string_size(size_t bytes) {
  if (bytes > kLongestString) {
    fault("a string or the output passes {} MiB; write less or shorten the chat", kLongestString >> 20);
  }
}

void check_list_size(size_t items) {
  if (items > kLongestList) fault("a list passes {} items; build a shorter one", with_commas(kLongestList));
}

}  // namespace weft::jinja
