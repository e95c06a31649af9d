#include "model/task.hpp"

#include <utility>

namespace weft {

int64_t Task::pooled_place(std::span<const int32_t> tokens) const {
  int64_t place = pools_last ? std::ssize(tokens) - 1 : 0;
  while (place > 0 && tokens[place] == padding_token) --place;
  return place;
}

Row Task::row_of_source(std::vector<int32_t> source, std::vector<int32_t> targets) const {
  while (!targets.empty() && targets.back() == kNoTarget) targets.pop_back();
  Row row{.tokens = {start_token}, .targets = {}, .source = std::move(source)};
  for (const int32_t target : targets)
    row.tokens.push_back(target == kNoTarget ? static_cast<int32_t>(std::max<int64_t>(0, padding_token)) : target);
  row.tokens.pop_back();
  objective->set_targets(row, {.token_labels = std::move(targets)});
  return row;
}

Row Task::row_of_image(EncodedImage encoded, int32_t label) const {
  Row row{.tokens = {0}, .targets = {}, .token_types = {1}, .image = std::move(encoded)};
  row.tokens.resize(image.tokens(), 1);
  row.token_types.resize(image.tokens(), 0);
  objective->set_targets(row, {.label = label});
  return row;
}

void Task::write_inputs(const Row& row, const Objective::InputSink& put) const {
  objective->write_inputs(row, [&](const BatchInput& input, const std::vector<int32_t>& given, int32_t padding) {
    const bool moves_labels = input == batch::kTargets && pools_last;
    if (!moves_labels && (input != batch::kPositions || first_position == 0)) return put(input, given, padding);
    std::vector<int32_t> values = given;
    for (size_t first = 0, end = 0; first < values.size(); first = end) {
      while (end < values.size() && (row.segments.empty() || row.segments[end] == row.segments[first])) ++end;
      const auto tokens = std::span(row.tokens).subspan(first, end - first);
      if (moves_labels) {
        std::swap(values[first], values[first + pooled_place(tokens)]);
        continue;
      }
      int32_t next = first_position;
      for (size_t at = first; at < end; ++at)
        values[at] = skips_padding_token && row.tokens[at] == padding_token ? first_position - 1 : next++;
    }
    put(input, values, padding);
  });
}

}  // namespace weft
