#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/encoding.hpp"
#include "base/json.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "cli/programs.hpp"
#include "hf/cache.hpp"
#include "job/command_line.hpp"
#include "runtime/node.hpp"
#include "sample/sampler.hpp"
#include "tokenizer/chat_encoder.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

constexpr int64_t kByteValues = 256;

Usage sample_usage() {
  return {"weft-sample",
          "Usage: weft-sample RUN_OR_MODEL_DIR [--prompt TEXT] [options]\n\n"
          "Prints the prompt and what the model writes after it. It takes a run's newest checkpoint, a checkpoint\n"
          "file, a model's folder or its id in the Hugging Face cache, and runs as one process on the CPU.",
          "  weft-sample runs/quickstart --prompt \"The \" --tokens 200 --temperature 0.8 --top-k 20\n"
          "  weft-sample HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt \"What is a loom?\" --top-p 0.9\n"
          "  weft-sample runs/tuned --prompt-ids 464,3290 --temperature 0 --json\n",
          {{"prompt", "TEXT", "Text to continue [the start of a document]"},
           {"prompt-ids", "IDS", "Token ids to continue, with commas between; the output is then ids too"},
           {"chat", "",
            "Take the prompt as a user's message, and print only the answer. Without one, each line of standard input "
            "is the next message"},
           {"system", "TEXT", "For --chat: a system message [the template's own]"},
           {"template-kwargs", "JSON",
            R"(For --chat: more variables for the template, such as {"enable_thinking": false})"},
           {"tokens", "N", "The most to write. Text also ends at the model's stop token [200]"},
           {"temperature", "T", "Higher is more varied; 0 always takes the likeliest token [1]"},
           {"top-k", "K", "Draw from the K likeliest tokens; 0 for all [0]"},
           {"top-p", "P", "Of those, draw from the fewest that have this share of the probability [1]"},
           {"seed", "N", "The same seed gives the same text [0]"},
           {"threads", "N", "[the cores that this process may use]"}},
          false,
          false};
}

std::vector<int64_t> given_ids(const Arguments& arguments) {
  if (arguments.has("prompt") || arguments.has("chat"))
    refuse("command line: --prompt-ids goes with neither --prompt nor --chat; give one");
  std::vector<int64_t> ids;
  for (const std::string& word : split(arguments.text("prompt-ids"), ",[] \t\n")) {
    const std::optional<int64_t> id = parse_count(word);
    if (!id && !word.empty())
      refuse("command line: --prompt-ids holds {}; give whole numbers, such as 12,7,40", excerpt(word));
    if (id) ids.push_back(*id);
  }
  if (ids.empty()) refuse("command line: --prompt-ids is empty; give at least one id");
  return ids;
}

void check_is_utf8(const std::string& text, const char* what) {
  if (replace_invalid_utf8(text) != text) refuse("{} is not UTF-8; convert it with iconv", what);
}

Ids encoded_prompt(const Arguments& arguments, TrainedModel& model) {
  const std::string text = arguments.text("prompt");
  const ModelTokenizer* tokenizer = model.coding.tokenizer();
  if (tokenizer == nullptr) {
    if (!model.tokens_are_bytes)
      refuse("{}: has no tokenizer, and its tokens are not bytes; use --prompt-ids", arguments.positional().front());
    const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
    return text.empty() ? Ids{'\n'} : Ids(bytes, bytes + text.size());
  }
  check_is_utf8(text, "command line: --prompt");
  Encoder encoder(*tokenizer);
  Ids ids = tokenizer->opening();
  encoder.append(text, ids);
  return ids.empty() ? Ids{tokenizer->end_of_text()} : ids;
}

template <class Id>
Ids within_vocabulary(const std::vector<Id>& ids, int64_t vocabulary) {
  for (const int64_t id : ids) {
    if (id < 0 || id >= vocabulary)
      refuse("command line: the prompt has token {}, outside the model's vocabulary; use 0 to {}", id, vocabulary - 1);
  }
  return {ids.begin(), ids.end()};
}

SamplingOptions read_options(const Arguments& arguments) {
  const double top_p = arguments.number("top-p", 1, 0);
  if (top_p > 1) refuse("command line: --top-p {} must be a share from 0 to 1", excerpt(arguments.text("top-p")));
  return {arguments.count("tokens", 200, 0, 1 << 24),
          arguments.number("temperature", 1, 0),
          arguments.count("top-k", 0, 0, 1 << 24),
          top_p,
          static_cast<uint64_t>(arguments.count("seed", 0, 0, INT64_MAX)),
          static_cast<int>(arguments.count("threads", usable_cores(read_node_limits()), 1, 4096))};
}

void write_ids(const Arguments& arguments, const TrainedModel& model, const SamplingOptions& options) {
  Ids ids = within_vocabulary(given_ids(arguments), model.spec.vocabulary);
  Json json{{"prompt_ids", ids}, {"ids", Json::array()}};
  sample(model, ids, model.spec.vocabulary, options, [&](int32_t token) {
    json["ids"].push_back(ids.emplace_back(token));
    return true;
  });
  fmt::print("{}\n", arguments.has("json") ? dump_json(json) : join(ids, ","));
}

/// Prints `unprinted` and what the model writes after the prompt, and returns the latter.
std::string write_text(const Arguments& arguments, TrainedModel& model, const SamplingOptions& options,
                       const Ids& given, std::string unprinted) {
  const Ids prompt = within_vocabulary(given, model.spec.vocabulary);
  const ModelTokenizer* tokenizer = model.coding.tokenizer();
  Ids stops = tokenizer != nullptr ? tokenizer->stop_tokens() : Ids();
  if (tokenizer != nullptr) stops.insert(stops.end(), model.stop_tokens.begin(), model.stop_tokens.end());
  if (arguments.has("chat")) std::ranges::copy(model.coding.chat().stop_tokens(), std::back_inserter(stops));

  Ids drawn;
  std::string written;
  sample(model, prompt, std::min(tokenizer != nullptr ? tokenizer->size() : kByteValues, model.spec.vocabulary),
         options, [&](int32_t token) {
           if (std::ranges::count(stops, drawn.emplace_back(token)) > 0) return false;
           const std::string bytes = tokenizer != nullptr ? std::string(tokenizer->bytes_of(token))
                                                          : std::string(1, static_cast<char>(token));
           written += bytes;
           unprinted += bytes;
           if (arguments.has("json")) return true;
           const size_t complete = complete_utf8_prefix(unprinted);
           fmt::print("{}", replace_invalid_utf8(unprinted.substr(0, complete)));
           std::fflush(stdout);
           unprinted.erase(0, complete);
           return true;
         });
  const std::string rest = replace_invalid_utf8(unprinted);
  fmt::print("{}\n",
             arguments.has("json") ? dump_json({{"prompt_ids", prompt}, {"ids", drawn}, {"text", rest}}) : rest);
  return replace_invalid_utf8(written);
}

Chat opening_of_chat(const Arguments& arguments) {
  Chat chat;
  check_is_utf8(arguments.text("system"), "command line: --system");
  if (arguments.has("system")) chat.messages.push_back({{"role", "system"}, {"content", arguments.text("system")}});
  chat.kwargs = parse_json(arguments.text("template-kwargs", "{}"), "--template-kwargs");
  if (!chat.kwargs.is_object()) refuse("command line: --template-kwargs must be a JSON object");
  return chat;
}

/// The whole chat is written again for each answer, since a template may change earlier turns.
void converse(const Arguments& arguments, TrainedModel& model, SamplingOptions options) {
  const ChatFormat& format = model.coding.chat();
  Encoder encoder(*model.coding.tokenizer());
  ChatEncoder chats(format, *model.coding.tokenizer(), encoder);
  Chat chat = opening_of_chat(arguments);
  const auto answer = [&](const std::string& message, const char* origin) {
    check_is_utf8(message, origin);
    chat.messages.push_back({{"role", "user"}, {"content", message}});
    const std::string reply = write_text(arguments, model, options, chats.encode(chat, true).ids, "");
    chat.messages.push_back({{"role", "assistant"}, {"content", trimmed(reply, true, false)}});
    std::fflush(stdout);
    ++options.seed;
  };
  if (arguments.has("prompt")) return answer(arguments.text("prompt"), "command line: --prompt");
  const bool is_terminal = isatty(STDIN_FILENO) == 1;
  if (is_terminal) fmt::print(stderr, "Type a message, or Ctrl-D to end.\n> ");
  for (std::string line; std::getline(std::cin, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) answer(line, "standard input: a line");
    if (is_terminal) fmt::print(stderr, "> ");
  }
  if (is_terminal) fmt::print(stderr, "\n");
  if (!is_terminal && chat.messages.size() < 2)
    refuse("standard input: has no message; give one there, or in --prompt");
}

int continue_prompt(const LayerTypes& types, std::span<const std::string> words) {
  const Arguments arguments(sample_usage(), words);
  if (arguments.positional().size() != 1)
    refuse("command line: name one run or model folder, and quote the prompt; see weft-sample --help");
  for (const char* flag : {"system", "template-kwargs"}) {
    if (arguments.has(flag) && !arguments.has("chat")) refuse("command line: --{} is for --chat; add that", flag);
  }
  const SamplingOptions options = read_options(arguments);
  TrainedModel model = open_trained_model(
      path_or_hub_model(arguments.positional().front(), "a run's folder, a checkpoint or a model"), types);
  if (arguments.has("prompt-ids")) {
    write_ids(arguments, model, options);
  } else if (arguments.has("chat")) {
    converse(arguments, model, options);
  } else {
    write_text(arguments, model, options, encoded_prompt(arguments, model), arguments.text("prompt"));
  }
  return 0;
}

}  // namespace

int sample_main(int argc, const char* const* argv, const LayerTypes& types) {
  return run_program(sample_usage, argc, argv, std::bind_front(continue_prompt, std::cref(types)));
}

}  // namespace weft
