#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/encoding.hpp"
#include "base/json.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "hf/cache.hpp"
#include "tools/data/commands.hpp"

namespace weft {
namespace {

Usage usage() {
  return {
      "weft-data",
      "Usage: weft-data tokenize --tokenizer MODEL --output TOKENS.h5 [options] INPUT...\n"
      "       weft-data inspect TOKENS [--rows N] [--seq-len N] [--tokenizer MODEL]\n"
      "       weft-data render --tokenizer MODEL ROWS [--rows N]\n"
      "       weft-data encode --tokenizer MODEL < TEXT\n"
      "       weft-data train-tokenizer --output MODEL_DIR [--vocab-size N] INPUT...\n\n"
      "tokenize reads files, folders, globs and data sets of text, JSON, Parquet or Arrow; - is JSON on standard "
      "input.\n"
      "inspect shows a token file's counts and rows. render shows rows as the model will see them, with their "
      "targets.\n"
      "encode prints a text's ids, adding no special tokens. train-tokenizer learns a byte-level BPE from the inputs.",
      "  weft-data tokenize --tokenizer openai-community/gpt2 --output train.h5 --eval-output eval.h5 corpus/\n"
      "  weft-data tokenize --tokenizer my-model --shard 3/64 --output part-3.h5 'crawl/*.jsonl.zst'\n"
      "  weft-data inspect train.h5\n"
      "  weft-data render --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct chats.parquet --rows 3\n"
      "  weft-data train-tokenizer --output my-model --vocab-size 8192 corpus/\n",
      {{"tokenizer", "MODEL", "A model's folder, its id in the Hugging Face cache, or a tokenizer.json"},
       {"output", "FILE", "For tokenize: the token file. For train-tokenizer: a folder"},
       {"eval-output", "FILE", "For tokenize: another, for held-out documents"},
       {"eval-fraction", "X", "For tokenize: their share of the tokens [0.01]"},
       {"chat-template", "T", "For tokenize and render: as data.chat_template [auto]"},
       {"chat-date", "DATE", "For tokenize and render: as data.chat_date [today]"},
       {"vocab-size", "N", "For train-tokenizer: with the bytes and the special tokens [32768]"},
       {"special", "TOKENS", "For train-tokenizer: more special tokens, with commas between"},
       {"column", "KEY", "The key of a row's text [text]"},
       {"shard", "I/N", "For tokenize: take only part I of N, from 0"},
       {"resume", "", "For tokenize with --shard: do nothing if that part is written, and replace no other"},
       {"threads", "N", "For tokenize and train-tokenizer [the cores that this process may use]"},
       {"rows", "N", "How many to show [3 for inspect; all for render]"},
       {"seq-len", "N", "For inspect: the tokens of a row [64]"}}};
}

Path tokenizer_path(const Arguments& arguments) {
  if (!arguments.has("tokenizer")) refuse("command line: --tokenizer is missing; name the model's folder");
  return path_or_hub_model(arguments.text("tokenizer"), "a model's folder or a tokenizer.json");
}

int run(std::span<const std::string> words) {
  struct Command {
    std::string name;
    void (*run)(const Arguments&);
    size_t fewest_paths, most_paths;
    std::vector<std::string> flags;
  };
  const std::vector<Command> commands{
      {"tokenize",
       tokenize_command,
       1,
       SIZE_MAX,
       {"tokenizer", "output", "eval-output", "eval-fraction", "column", "shard", "resume", "threads", "force",
        "chat-template", "chat-date"}},
      {"render", render_command, 1, SIZE_MAX, {"tokenizer", "rows", "column", "chat-template", "chat-date"}},
      {"inspect", inspect_command, 1, 1, {"tokenizer", "rows", "seq-len"}},
      {"train-tokenizer",
       train_tokenizer_command,
       1,
       SIZE_MAX,
       {"output", "vocab-size", "special", "column", "threads", "force"}},
      {"encode", encode_command, 0, 0, {"tokenizer"}}};
  const Arguments arguments(usage(), words);
  const std::vector<std::string>& given = arguments.positional();
  const auto command = given.empty() ? commands.end() : std::ranges::find(commands, given[0], &Command::name);
  if (command == commands.end() || given.size() - 1 < command->fewest_paths || given.size() - 1 > command->most_paths)
    refuse(
        "command line: expected tokenize, render or train-tokenizer with its inputs, inspect with one file, or encode; "
        "see weft-data --help");
  std::vector<Flag> flags = usage().flags;
  flags.push_back({"force", "", ""});
  for (const Flag& flag : flags) {
    if (arguments.has(flag.name) && std::ranges::count(command->flags, flag.name) == 0)
      refuse("command line: --{} is not for {}; remove it", flag.name, command->name);
  }
  command->run(arguments);
  return 0;
}

}  // namespace

ModelTokenizer given_tokenizer(const Arguments& arguments) {
  const Path path = tokenizer_path(arguments);
  return {read_companion_files(path), path.string()};
}

RowLimits given_row_limits(const Arguments& arguments) {
  const std::string named = arguments.text("chat-template", "auto");
  const std::optional<ChatStyle> style = spelled<ChatStyle>(lower_case(named));
  if (!style && !is_present(named))
    refuse("command line: --chat-template {} is not available; use {} or a file", excerpt(named),
           join(words_of(ChatStyle{}), ", "));
  if (arguments.has("chat-date") && !parse_date(arguments.text("chat-date")))
    refuse("command line: --chat-date must be a date, such as 2026-01-31");
  const Path path = tokenizer_path(arguments);
  const ChatSettings chat({style.value_or(ChatStyle::kAuto), style ? "" : named}, arguments.text("chat-date"));
  const auto coding = std::make_shared<TextCoding>(read_companion_files(path), path.string(), chat);
  if (coding->tokenizer() == nullptr) refuse("{}: has no tokenizer.json; name a model that has one", path.string());
  return {INT32_MAX, coding->tokenizer()->size(), {}, coding, {arguments.text("column", "text")}};
}

/// UTF-8 is taken as it is, returns and all, so that the ids are those of the very text.
void encode_command(const Arguments& arguments) {
  const ModelTokenizer tokenizer = given_tokenizer(arguments);
  std::ostringstream input;
  input << std::cin.rdbuf();
  std::string text = std::move(input).str();
  if (replace_invalid_utf8(text) != text) text = normalize_text(text, "standard input").value_or(text);
  const std::string ids = "[" + join(Encoder(tokenizer).encode(text), ",") + "]";
  fmt::print("{}\n", arguments.has("json") ? "{\"ids\":" + ids + "}" : ids);
}

}  // namespace weft

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  return weft::run_program(weft::usage, argc, argv, weft::run);
}
