#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/encoding.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "hf/cache.hpp"
#include "tools/data/commands.hpp"

namespace weft {
namespace {

Usage usage() {
  return {"weft-data",
          "Usage: weft-data tokenize --tokenizer MODEL --output TOKENS.h5 [options] INPUT...\n"
          "       weft-data inspect TOKENS [--rows N] [--seq-len N] [--tokenizer MODEL]\n"
          "       weft-data encode --tokenizer MODEL < TEXT\n\n"
          "tokenize reads files, folders and globs of text or JSON Lines, plain, gzip or zstd; - is JSON Lines on "
          "standard\n"
          "input. inspect shows a token file's counts and rows. encode prints a text's ids, adding no special tokens.",
          "  weft-data tokenize --tokenizer openai-community/gpt2 --output train.h5 --eval-output eval.h5 corpus/\n"
          "  weft-data tokenize --tokenizer my-model --shard 3/64 --output part-3.h5 'crawl/*.jsonl.zst'\n"
          "  weft-data inspect train.h5\n",
          {{"tokenizer", "MODEL", "A model's folder, its id in the Hugging Face cache, or a tokenizer.json"},
           {"output", "FILE", "For tokenize: the token file"},
           {"eval-output", "FILE", "For tokenize: another, for held-out documents"},
           {"eval-fraction", "X", "For tokenize: their share of the tokens [0.01]"},
           {"column", "KEY", "For tokenize: the key of a row's text [text]"},
           {"shard", "I/N", "For tokenize: take only part I of N, from 0"},
           {"resume", "", "For tokenize with --shard: do nothing if that part is written, and replace no other"},
           {"threads", "N", "For tokenize [the cores that this process may use]"},
           {"rows", "N", "For inspect: how many to show [3]"},
           {"seq-len", "N", "For inspect: the tokens of a row [64]"}}};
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
       {"tokenizer", "output", "eval-output", "eval-fraction", "column", "shard", "resume", "threads", "force"}},
      {"inspect", inspect_command, 1, 1, {"tokenizer", "rows", "seq-len"}},
      {"encode", encode_command, 0, 0, {"tokenizer"}}};
  const Arguments arguments(usage(), words);
  const std::vector<std::string>& given = arguments.positional();
  const auto command = given.empty() ? commands.end() : std::ranges::find(commands, given[0], &Command::name);
  if (command == commands.end() || given.size() - 1 < command->fewest_paths || given.size() - 1 > command->most_paths)
    refuse("command line: expected tokenize with its inputs, inspect with one file, or encode; see weft-data --help");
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
  if (!arguments.has("tokenizer")) refuse("command line: --tokenizer is missing; name the model's folder");
  const Path path = path_or_hub_model(arguments.text("tokenizer"), "a model's folder or a tokenizer.json");
  return {read_companion_files(path), path.string()};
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
