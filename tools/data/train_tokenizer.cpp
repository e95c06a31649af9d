#include <unistd.h>

#include <algorithm>
#include <deque>
#include <future>

#include "base/atomic_file.hpp"
#include "base/encoding.hpp"
#include "base/json.hpp"
#include "base/meter.hpp"
#include "base/outputs.hpp"
#include "data/inputs.hpp"
#include "io/text_stream.hpp"
#include "runtime/node.hpp"
#include "tokenizer/bpe_trainer.hpp"
#include "tokenizer/normalizers.hpp"
#include "tools/data/commands.hpp"

namespace weft {
namespace {

/// Counts the words of files on several threads. Where blocks end, and the order of their sum, depend on the files
/// alone.
class CorpusCounter {
 public:
  CorpusCounter(const std::vector<std::string>& special_tokens, std::string column, int64_t threads)
      : counter_(special_tokens), column_(std::move(column)), threads_(threads) {}

  /// Tells `progress` how many of the file's bytes it has read.
  void read(const Path& path, const std::function<void(int64_t)>& progress) {
    if (is_csv(path)) refuse("{}: is a table; write its text as JSON Lines", path.string());
    TextStream stream(path, "an input");
    std::string text;
    bool has_more = stream.append_to(text);
    const bool is_json = path == "-" || stream.is_table() || holds_json_lines(path, text, column_);
    size_t unbroken = 0;  // the start of the text that is known to have no line's end
    for (int64_t line = 1; has_more || !text.empty(); has_more = has_more && stream.append_to(text)) {
      const size_t cut = has_more ? end_of_block(text, is_json, unbroken) : text.size();
      if (cut == 0 && std::ssize(text) > kLongestJsonLine)
        refuse("{}:{}: has over {} without a break; split it", stream.name(), line, format_bytes(kLongestJsonLine));
      unbroken = text.size() - cut;
      if (cut == 0) continue;
      Block block{stream.name(), text.substr(0, cut), line, is_json};
      text.erase(0, cut);
      line += std::ranges::count(block.text, '\n');
      submit(std::move(block));
      progress(stream.bytes_read());
    }
  }

  WordCounts finish() {
    drain(0);
    return std::move(counts_);
  }

 private:
  struct Block {
    std::string file, text;
    int64_t first_line;
    bool is_json;
  };

  /// Text without a gap is cut anyhow, which spoils one word of a block's.
  static size_t end_of_block(std::string_view text, bool is_json, size_t unbroken) {
    if (is_json) return text.find('\n', unbroken) == std::string_view::npos ? 0 : text.rfind('\n') + 1;
    const size_t gap = WordCounter::last_gap(text);
    return gap > 0 ? gap : text.size();
  }

  void submit(Block block) {
    drain(threads_);
    const std::launch how = threads_ > 1 ? std::launch::async : std::launch::deferred;
    working_.push_back(std::async(how, [this, own = std::move(block)] { return tally_of(own); }));
  }

  void drain(size_t left) {
    for (; working_.size() > left; working_.pop_front()) counts_.add(working_.front().get());
  }

  [[nodiscard]] WordTally tally_of(const Block& block) const {
    WordTally tally;
    if (!block.is_json) {
      counter_.count(block.text, tally);
      return tally;
    }
    for_each_json_record(block.text, block.file, block.first_line, [&](const Record& record) {
      count_row(record, tally);
      return true;
    });
    return tally;
  }

  void count_row(const Record& record, WordTally& tally) const {
    constexpr std::array kDialogueKeys{"messages",    "conversations", "conversation", "prompt", "completion",
                                       "instruction", "input",         "context",      "output", "response"};
    if (record.has(column_) || std::ranges::none_of(kDialogueKeys, [&](const char* key) { return record.has(key); }))
      return counter_.count(record.text(column_, "name the text's key with --column"), tally);
    for (const char* key : kDialogueKeys) {
      if (record.has(key)) count_strings(record.object[key], tally);
    }
  }

  /// Roles too, since a template writes them out.
  void count_strings(const nlohmann::json& value, WordTally& tally) const {
    if (value.is_string()) counter_.count(value.get_ref<const std::string&>(), tally);
    if (!value.is_structured()) return;
    for (const nlohmann::json& item : value) count_strings(item, tally);
  }

  WordCounter counter_;
  std::string column_;
  size_t threads_;
  WordCounts counts_;
  std::deque<std::future<WordTally>> working_;  // last, so that its threads end first
};

std::vector<std::string> special_tokens_given(const Arguments& arguments) {
  constexpr size_t kMostBytes = 8192;  // all are sought with one pattern
  std::vector<std::string> tokens{"<|endoftext|>", "<|im_start|>", "<|im_end|>"};
  if (!arguments.has("special")) return tokens;
  const std::string given = arguments.text("special");
  if (given.size() > kMostBytes) refuse("command line: --special is over {}; name fewer", format_bytes(kMostBytes));
  for (const std::string& token : split(given, ",")) {
    if (token.empty() || replace_invalid_utf8(token) != token || trimmed(token) != token)
      refuse("command line: --special \"{}\" must be tokens in UTF-8, with only a comma between two", excerpt(given));
    if (looks_like_spelled_bytes(token))
      refuse("command line: --special {} is how the vocabulary spells bytes; name one such as <|pad|>", excerpt(token));
    if (std::ranges::count(tokens, token) == 0) tokens.push_back(token);
  }
  return tokens;
}

/// The name of a file there that depends on, or stands for, the tokenizer that the folder has now; empty if none does.
std::string sign_of_another_model(const Path& folder) {
  std::error_code unlisted;
  std::string first;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unlisted)) {
    const std::string name = entry.path().filename().string();
    const bool is_sign = name.ends_with(".safetensors") || name.starts_with("pytorch_model") || name == "vocab.json" ||
                         name == "vocab.txt" || name == "tokenizer.model" || name == "spiece.model";
    if (is_sign && (first.empty() || name < first)) first = name;
  }
  return first;
}

/// tokenizer.json and, for a folder, its config. An earlier result is replaced, unless a model has been trained on it.
std::vector<Path> checked_tokenizer_files(const Path& output, const std::vector<Path>& words, bool force) {
  std::vector<Input> inputs;
  inputs.reserve(words.size());
  for (const Path& word : words) inputs.push_back({"the inputs", word == "-" ? Path("/dev/stdin") : word});
  OutputGuard guard(std::move(inputs), force);
  const IsOwnOutput is_trained = marked_by({std::string(start_of_trained_tokenizer())});
  const bool is_file = output.string().ends_with(".json");
  std::vector<Path> files{is_file ? output : output / kTokenizerName};
  if (is_file) {
    guard.check(output, "--output", is_trained);
  } else {
    guard.check_within_folder(files.front(), "--output", is_trained);
    guard.check_within_folder(files.emplace_back(output / "tokenizer_config.json"), "--output", [](const Path& path) {
      const File file = File::open_input(path, "an earlier output");
      std::string text(std::min<int64_t>(file.size(), 1 << 20), '\0');
      file.read_at(0, std::ssize(text), text.data());
      return is_trained_config(text);
    });
  }
  const Path folder = std::filesystem::absolute(files.front()).parent_path();
  const std::string sign = force || files.front().filename() != kTokenizerName ? "" : sign_of_another_model(folder);
  if (!sign.empty())
    refuse("{}: --output would change the tokenizer of the model whose {} is there; name another place, or add --force",
           output.string(), sign);
  return files;
}

WordCounts count_corpus(const std::vector<Path>& files, CorpusCounter& counter) {
  int64_t all_bytes = 0;
  for (const Path& file : files) all_bytes += file == "-" ? 0 : static_cast<int64_t>(std::filesystem::file_size(file));
  Meter meter(stderr, isatty(STDERR_FILENO) == 1);
  int64_t bytes = 0;
  for (const Path& file : files) {
    counter.read(file, [&, before = bytes](int64_t own) {
      bytes = before + own;
      if (!meter.is_due()) return;
      meter.update(fmt::format("counted the words of {}{}", format_bytes(bytes),
                               bytes < all_bytes ? " of " + format_bytes(all_bytes) : ""));
    });
  }
  meter.clear();
  return counter.finish();
}

}  // namespace

void train_tokenizer_command(const Arguments& arguments) {
  constexpr int64_t kLargestVocabulary = 1 << 20;
  const std::string output = arguments.text("output", "");
  if (output.empty()) refuse("command line: --output is missing; name the model's folder");
  TrainedBpe trained{special_tokens_given(arguments)};
  const int64_t wanted = arguments.count("vocab-size", 32768, trained.size(), kLargestVocabulary);
  CorpusCounter counter(trained.special_tokens, arguments.text("column", "text"),
                        arguments.count("threads", usable_cores(read_node_limits()), 1, 4096));
  const std::vector<Path> words(arguments.positional().begin() + 1, arguments.positional().end());
  const std::vector<Path> outputs = checked_tokenizer_files(output, words, arguments.has("force"));
  std::vector<Path> files = texts_named_by(words);
  // A folder of inputs may hold the earlier result.
  std::erase_if(files, [&](const Path& file) {
    std::error_code absent;
    return std::ranges::any_of(outputs,
                               [&](const Path& own) { return std::filesystem::equivalent(file, own, absent); });
  });
  if (outputs.size() > 1) make_output_folder(output, "--output");

  const Clock::time_point start = Clock::now();
  WordCounts counts = count_corpus(files, counter);
  if (counts.words() == 0) refuse("{}: has no text; check the inputs", arguments.positional()[1]);
  trained.merges = learn_merges(counts.take(), wanted - trained.size());
  if (outputs.size() > 1) write_atomically(outputs.back(), trained.config_json());
  write_atomically(outputs.front(), trained.tokenizer_json());

  if (trained.size() < wanted) {
    fmt::print(stderr, "note: the inputs have enough repeats for only {} of the {}; give more text for more\n",
               with_commas(trained.size()), counted(wanted, "token"));
  }
  Json json{{"output", output},
            {"vocab_size", trained.size()},
            {"requested_vocab_size", wanted},
            {"merges", trained.merges.size()},
            {"special_tokens", trained.special_tokens},
            {"words", counts.words()},
            {"forgotten_words", counts.forgotten()},
            {"seconds", seconds_since(start)}};
  fmt::print("{}\n", arguments.has("json")
                         ? dump_json(json)
                         : fmt::format("{}: a vocabulary of {}, from {}", output, counted(trained.size(), "token"),
                                       counted(counts.words(), "word")));
}

}  // namespace weft
