#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/clock.hpp"
#include "base/encoding.hpp"
#include "base/json.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "cli/programs.hpp"
#include "hf/cache.hpp"
#include "job/command_line.hpp"
#include "runtime/node.hpp"
#include "sample/prompt_file.hpp"
#include "sample/sampler.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

Usage sample_usage() {
  return {"weft-sample",
          "Usage: weft-sample RUN_OR_MODEL_DIR [--prompt TEXT | --prompts FILE] [options]\n\n"
          "Prints the prompt and what the model writes after it. It takes a run's newest checkpoint, a checkpoint\n"
          "file, a model's folder or its id in the Hugging Face cache, and runs as one process, on a GPU or the CPU.",
          "  weft-sample runs/quickstart --prompt \"The \" --tokens 200 --temperature 0.8 --top-k 20\n"
          "  weft-sample HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt \"What is a loom?\" --top-p 0.9\n"
          "  weft-sample runs/tuned --prompt-ids 464,3290 --temperature 0 --json\n"
          "  weft-sample runs/tuned --chat --prompts questions.jsonl --temperature 0 > answers.jsonl\n",
          {{"prompt", "TEXT", "Text to continue [the start of a document]"},
           {"prompt-ids", "IDS", "Token ids to continue, with commas between; the output is then ids too"},
           {"prompts", "FILE",
            "JSON Lines, a JSON array or CSV whose rows have prompt, prompt_ids or messages; or text with a prompt on "
            "each line. It prints a line of JSON for each"},
           {"adapter", "DIR", "A LoRA adapter's folder, as PEFT saves it, to apply to the model"},
           {"batch", "N", "For --prompts: the most to run at once [16, or 64 on a GPU; fewer if memory is short]"},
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
           {"device", "WORD", "auto, cpu or cuda; auto takes a GPU if there is one [auto]"},
           {"precision", "WORD", "auto, fp32 or bf16; auto is fp32 on the CPU and bf16 on a GPU [auto]"},
           {"threads", "N", "[the cores that this process may use]"}},
          false,
          false};
}

std::vector<int64_t> given_ids(const Arguments& arguments) {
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

void check_is_utf8(const std::string& text, const std::string& what) {
  if (replace_invalid_utf8(text) != text) refuse("{} is not UTF-8; convert it with iconv", what);
}

void check_flags_agree(const Arguments& arguments) {
  if (arguments.positional().size() != 1)
    refuse("command line: name one run or model folder, and quote the prompt; see weft-sample --help");
  for (const auto& [flag, needed] : {std::pair{"system", "chat"}, {"template-kwargs", "chat"}, {"batch", "prompts"}}) {
    if (arguments.has(flag) && !arguments.has(needed)) refuse("command line: --{} is for --{}; add that", flag, needed);
  }
  if (arguments.has("prompt-ids") && (arguments.has("prompt") || arguments.has("chat")))
    refuse("command line: --prompt-ids goes with neither --prompt nor --chat; give one");
  if (arguments.has("prompts") && (arguments.has("prompt") || arguments.has("prompt-ids")))
    refuse("command line: --prompts goes with neither --prompt nor --prompt-ids; give one");
}

template <Spelled Choice>
Choice chosen(const Arguments& arguments, const char* flag) {
  const std::string word = arguments.text(flag, "auto");
  const std::optional<Choice> choice = spelled<Choice>(word);
  if (!choice) refuse("command line: --{} {} must be {}", flag, excerpt(word), alternatives(words_of(Choice{})));
  return *choice;
}

Precision sampling_precision(const Arguments& arguments) {
  const std::string word = arguments.text("precision", "auto");
  const std::optional<Precision> precision = spelled<Precision>(word);
  if (!precision || precision == Precision::kFP8)
    refuse("command line: --precision {} must be auto, fp32 or bf16", excerpt(word));
  return *precision;
}

SamplingOptions read_options(const Arguments& arguments) {
  const double top_p = arguments.number("top-p", 1, 0);
  if (top_p > 1) refuse("command line: --top-p {} must be a share from 0 to 1", excerpt(arguments.text("top-p")));
  return {arguments.count("tokens", 200, 0, 1 << 24),
          arguments.number("temperature", 1, 0),
          arguments.count("top-k", 0, 0, 1 << 24),
          top_p,
          static_cast<uint64_t>(arguments.count("seed", 0, 0, INT64_MAX)),
          arguments.has("batch") ? std::optional(arguments.count("batch", 1, 1, 4096)) : std::nullopt};
}

Chat opening_of_chat(const Arguments& arguments) {
  Chat chat;
  check_is_utf8(arguments.text("system"), "command line: --system");
  if (arguments.has("system")) chat.messages.push_back({{"role", "system"}, {"content", arguments.text("system")}});
  chat.kwargs = parse_json(arguments.text("template-kwargs", "{}"), "--template-kwargs");
  if (!chat.kwargs.is_object()) refuse("command line: --template-kwargs must be a JSON object");
  return chat;
}

/// One launch of the program, with a method for each way to give prompts.
class SampleCommand {
 public:
  SampleCommand(const Arguments& arguments, const LayerTypes& types)
      : arguments_(arguments),
        options_(read_options(arguments)),
        model_(open_trained_model(
            path_or_hub_model(arguments.positional().front(), "a run's folder, a checkpoint or a model"), types,
            arguments.has("adapter") ? path_or_hub_model(arguments.text("adapter"), "an adapter") : Path())),
        coder_(model_),
        device_(chosen<DeviceChoice>(arguments, "device"), sampling_precision(arguments),
                static_cast<int>(arguments.count("threads", usable_cores(read_node_limits()), 1, 4096))) {}

  void continue_ids() {
    const Prompt prompt = coder_.of_ids(given_ids(arguments_), "command line");
    const auto print = [&](int64_t /*row*/, const Ids& drawn) {
      Ids all = prompt.ids;
      all.insert(all.end(), drawn.begin(), drawn.end());
      fmt::print("{}\n", arguments_.has("json") ? dump_json(coder_.result(prompt, drawn)) : join(all, ","));
    };
    sample(model_, device_, {&prompt, 1}, options_, {print});
  }

  void continue_text() {
    const std::string text = arguments_.text("prompt");
    if (model_.coding.tokenizer() != nullptr) check_is_utf8(text, "command line: --prompt");
    write_text(coder_.of_text(text, "command line"));
  }

  /// The whole chat is written again for each answer, since a template may change earlier turns.
  void converse() {
    model_.coding.chat();  // refuses a model without one before anything is typed
    Chat chat = opening_of_chat(arguments_);
    const auto answer = [&](const std::string& message, const std::string& place, const char* what) {
      check_is_utf8(message, place + ": " + what);
      chat.messages.push_back({{"role", "user"}, {"content", message}});
      const std::string reply = write_text(coder_.of_chat(chat, place));
      chat.messages.push_back({{"role", "assistant"}, {"content", trimmed(reply, true, false)}});
      std::fflush(stdout);
      ++options_.seed;
    };
    if (arguments_.has("prompt")) return answer(arguments_.text("prompt"), "command line", "--prompt");
    const bool is_terminal = isatty(STDIN_FILENO) == 1;
    if (is_terminal) fmt::print(stderr, "Type a message, or Ctrl-D to end.\n> ");
    for (std::string line; std::getline(std::cin, line);) {
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty()) answer(line, "standard input", "a line");
      if (is_terminal) fmt::print(stderr, "> ");
    }
    if (is_terminal) fmt::print(stderr, "\n");
    if (!is_terminal && chat.messages.size() < 2)
      refuse("standard input: has no message; give one there, or in --prompt");
  }

  void continue_file() {
    const PromptFile file =
        read_prompt_file(arguments_.text("prompts"), coder_,
                         arguments_.has("chat") ? std::optional(opening_of_chat(arguments_)) : std::nullopt);
    const Clock::time_point start = Clock::now();
    int64_t tokens = 0;
    const auto print = [&](int64_t row, const Ids& drawn) {
      Json line{{"row", row}};
      if (!file.names[row].is_null()) line["id"] = file.names[row];
      line.update(coder_.result(file.prompts[row], drawn));
      fmt::print("{}\n", dump_json(line));
      if (std::fflush(stdout) != 0)
        fail("standard output could not be written: {}; check where it goes", last_system_error());
      tokens += std::ssize(drawn);
    };
    sample(model_, device_, file.prompts, options_, {print});
    fmt::print(stderr, "Wrote {} for {} in {}, in {} on {}\n", counted(tokens, "token"),
               counted(std::ssize(file.prompts), "prompt"), format_duration(seconds_since(start)),
               to_string(device_.precision()), device_.device().description());
  }

 private:
  /// Prints the prompt's opening and what the model writes after it, and returns the latter.
  std::string write_text(const Prompt& prompt) {
    const bool streams = !arguments_.has("json");
    std::string unprinted = *prompt.opening;
    std::string written;
    bool is_first = true;
    const auto print_token = [&](int32_t token) {
      if (!streams) return;
      unprinted += coder_.bytes_of(prompt, {&token, 1});
      if (std::exchange(is_first, false)) unprinted = coder_.shown(std::move(unprinted));
      const size_t complete = complete_utf8_prefix(unprinted);
      fmt::print("{}", replace_invalid_utf8(unprinted.substr(0, complete)));
      std::fflush(stdout);
      unprinted.erase(0, complete);
    };
    const auto print_rest = [&](int64_t /*row*/, const Ids& drawn) {
      fmt::print("{}\n", streams ? replace_invalid_utf8(unprinted) : dump_json(coder_.result(prompt, drawn)));
      written = coder_.bytes_of(prompt, drawn);
    };
    sample(model_, device_, {&prompt, 1}, options_, {print_rest, print_token});
    return replace_invalid_utf8(written);
  }

  const Arguments& arguments_;
  SamplingOptions options_;
  TrainedModel model_;
  PromptCoder coder_;
  SamplingDevice device_;
};

int continue_prompts(const LayerTypes& types, std::span<const std::string> words) {
  const Arguments arguments(sample_usage(), words);
  check_flags_agree(arguments);
  SampleCommand command(arguments, types);
  if (arguments.has("prompts")) {
    command.continue_file();
  } else if (arguments.has("prompt-ids")) {
    command.continue_ids();
  } else if (arguments.has("chat")) {
    command.converse();
  } else {
    command.continue_text();
  }
  return 0;
}

}  // namespace

int sample_main(int argc, const char* const* argv, const LayerTypes& types) {
  return run_program(sample_usage, argc, argv, std::bind_front(continue_prompts, std::cref(types)));
}

}  // namespace weft
