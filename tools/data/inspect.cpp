#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/meter.hpp"
#include "base/tensor_type.hpp"
#include "base/text.hpp"
#include "data/marked_text.hpp"
#include "data/token_file.hpp"
#include "tools/data/commands.hpp"

namespace weft {

void inspect_command(const Arguments& arguments) {
  const Path path = arguments.positional()[1];
  const int64_t wanted = arguments.count("rows", 3, 0, 1 << 20);
  const int64_t seq_len = arguments.count("seq-len", 64, 1, 1 << 24);
  const std::optional<TokenFile> own = TokenFile::open(path);
  const std::optional<TokenLayout> layout = own ? own->layout : foreign_layout(path);
  if (!layout)
    refuse("{}: is not a token file of weft's, Megatron's, llm.c's or NumPy's; write one with weft-data tokenize",
           path.string());
  const TokenArray array(*layout);
  std::optional<Tokenizer> tokenizer;
  if (own) tokenizer.emplace(own->tokenizer(), path.string());
  if (arguments.has("tokenizer")) tokenizer = static_cast<const Tokenizer&>(given_tokenizer(arguments));

  Json json{{"format", layout->format}, {"tokens", layout->count}, {"rows", Json::array()}};
  std::string text = fmt::format("{}: {} of {} bytes, in {}'s format", path.string(), counted(layout->count, "token"),
                                 layout->width, layout->format);
  if (layout->documents) text += "; " + counted((json["documents"] = *layout->documents).get<int64_t>(), "document");
  if (own) text += "\ntokenizer: " + (json["tokenizer"] = own->tokenizer_name).get<std::string>();
  if (own && own->part) {
    json["part"] = own->part->index;
    json["parts"] = own->part->count;
    json["is_held_out"] = own->part->is_held_out;
    text += "\n" + own->part->description();
  }
  const bool has_rows = own && own->examples;
  if (has_rows)
    text +=
        "\neach is a row of its own; " + counted((json["targets"] = own->examples->targets).get<int64_t>(), "target");
  const int64_t rows = has_rows ? layout->documents.value() : ceil_div(layout->count, seq_len);
  const int64_t shown = std::min(wanted, rows);
  for (int64_t i = 0; i < shown; ++i) {
    const int64_t row = i * (rows / shown);
    const int64_t first =
        has_rows ? std::clamp<int64_t>(row == 0 ? 0 : array.end_of_document(row - 1), 0, layout->count) : row * seq_len;
    const Ids ids = array.read(
        first, has_rows ? std::clamp<int64_t>(array.end_of_document(row) - first, 0, 1 << 24) : seq_len, INT32_MAX);
    Json entry{{"row", row}, {"ids", ids}};
    if (tokenizer) entry["text"] = tokenizer->decode(ids);
    std::string body = dump_json(entry[tokenizer ? "text" : "ids"]);
    if (has_rows) {
      const std::string flags = array.read_bytes(own->examples->targets_offset + first, std::ssize(ids));
      for (size_t at = 0; at < ids.size(); ++at) entry["labels"].push_back(flags[at] != 0 ? ids[at] : kNoTarget);
      body = for_display(decode_marked(ids, {flags.begin(), flags.end()}, &tokenizer.value()),
                         wants_colour(isatty(STDOUT_FILENO) == 1));
    }
    text += fmt::format("\n\nrow {}: {}", with_commas(row), body);
    json["rows"].push_back(entry);
  }
  fmt::print("{}\n", arguments.has("json") ? dump_json(json) : text);
}

}  // namespace weft
