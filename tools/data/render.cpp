#include <unistd.h>

#include "base/meter.hpp"
#include "base/text.hpp"
#include "data/examples.hpp"
#include "data/inputs.hpp"
#include "data/marked_text.hpp"
#include "io/mapped_text.hpp"
#include "io/text_stream.hpp"
#include "tools/data/commands.hpp"

namespace weft {
namespace {

/// It streams, so that the first rows of a large file show at once.
void for_each_row(const Path& file, const std::string& text_column, const RecordVisitor& visit) {
  if (is_csv(file)) {
    const MappedText table(file, "the rows");
    return for_each_csv_record(table.text(), table.name(), visit);
  }
  TextStream stream(file, "the rows");
  std::string text;
  bool goes_on = true;
  for (int64_t line = 1; goes_on;) {
    const bool has_more = stream.append_to(text);
    if (line == 1 && file != "-" && !stream.is_table() && !holds_json_lines(file, text, text_column))
      refuse(
          "{}: has no rows, as JSON, Parquet, Arrow and CSV have; for text use weft-data encode, and for a token file "
          "weft-data inspect",
          file.string());
    const size_t cut = has_more && std::ssize(text) <= kLongestJsonLine ? text.rfind('\n') + 1 : text.size();
    const std::string_view whole = std::string_view(text).substr(0, cut);
    for_each_json_record(whole, stream.name(), line, [&](const Record& record) { return goes_on = visit(record); });
    line += std::ranges::count(whole, '\n');
    text.erase(0, cut);
    goes_on = goes_on && has_more;
  }
}

Json to_json(const Row& row, const MarkedText& marked) {
  Json targets = Json::array();
  for (const Stretch& own : marked.targets) targets.push_back(marked.text.substr(own.first, own.end - own.first));
  return {{"text", marked.text}, {"targets", targets}, {"input_ids", row.tokens}, {"labels", row.targets}};
}

}  // namespace

void render_command(const Arguments& arguments) {
  const RowLimits limits = given_row_limits(arguments);
  const ModelTokenizer& tokenizer = *limits.coding->tokenizer();
  const int64_t wanted = arguments.count("rows", INT64_MAX, 1, INT64_MAX);
  const bool in_colour = wants_colour(isatty(STDOUT_FILENO) == 1);
  RowLimits of_pairs = limits;
  of_pairs.task.objective = &objective_named("dpo");
  of_pairs.takes_choices = true;
  ExampleEncoder encoder(limits);
  ExampleEncoder pair_encoder(of_pairs);
  std::vector<std::string> objects;  // a refusal must leave no half of the JSON
  int64_t shown = 0;
  bool has_printed = false;
  const auto print = [&](const std::string& place, const Row& row, const std::optional<EncodedChat>& chat) {
    const auto is_target = transformed(row.targets, [](int32_t target) { return target != kNoTarget; });
    const MarkedText marked =
        chat ? MarkedText{chat->text, chat->targets} : decode_marked(row.tokens, is_target, &tokenizer);
    if (arguments.has("json")) return objects.push_back(dump_json(to_json(row, marked)));
    fmt::print("{}{}: {}, {}\n{}\n", std::exchange(has_printed, true) ? "\n" : "", place,
               counted(std::ssize(row.tokens), "token"), counted(std::ranges::count(is_target, true), "target"),
               for_display(marked, in_colour));
  };
  const auto show = [&](const Record& record) {
    bool was_cut = false;
    const bool has_ids = !record.source.empty() && record.has("input_ids");
    if (!has_ids && (is_pair(record) || is_multiple_choice(record))) {
      const std::vector<Row> sequences = sequences_of(pair_encoder.row(record, was_cut));
      for (size_t i = 0; i < sequences.size(); ++i) {
        const std::string part = is_pair(record) ? (i == 0 ? "chosen" : "rejected") : fmt::format("choice {}", i);
        print(record.place() + ", " + part, sequences[i], std::nullopt);
      }
      return ++shown < wanted;
    }
    Row row = has_ids ? row_of_ids(record, limits) : encoder.row(record, was_cut);
    const bool lacks_end = !record.source.empty() && is_document(record, limits) && !row.tokens.empty() &&
                           row.tokens.back() != tokenizer.end_of_text();
    if (lacks_end) row.targets.push_back(row.tokens.emplace_back(tokenizer.end_of_text()));
    print(record.place(), row, has_ids ? std::nullopt : encoder.last_chat());
    return ++shown < wanted;
  };
  const std::vector<Path> words(arguments.positional().begin() + 1, arguments.positional().end());
  for (const Path& file : texts_named_by(words)) {
    if (shown < wanted) for_each_row(file, limits.columns.text, show);
  }
  if (shown == 0) refuse("{}: has no rows; check the path", words.front().string());
  if (!encoder.unwritten().empty()) fmt::print(stderr, "note: {}\n", encoder.unwritten());
  if (arguments.has("json")) fmt::print("{{\"rows\":[{}]}}\n", fmt::join(objects, ","));
}

}  // namespace weft
