#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/meter.hpp"
#include "base/outputs.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "data/documents.hpp"
#include "data/inputs.hpp"
#include "data/selection.hpp"
#include "data/token_file.hpp"
#include "hf/cache.hpp"
#include "hf/config.hpp"
#include "runtime/node.hpp"
#include "tools/data/commands.hpp"

namespace weft {
namespace {

/// Gives the held-out file whole documents, whenever it is short of its share. Of a text file that is larger than that
/// whole share it gives stretches from within, so that the document keeps its start and its end.
class Splitter {
 public:
  Splitter(TokenFileWriter& train, TokenFileWriter* held_out, double fraction, int64_t all_bytes)
      : train_(train),
        held_out_(held_out),
        fraction_(fraction),
        share_bytes_(std::llround(fraction * static_cast<double>(all_bytes))) {}

  void take(const Passage& passage) {
    if (passage.file_bytes > share_bytes_) {
      take_stretches(passage);
    } else {
      // The length of a document that comes in several passages is not known yet.
      if (starts_document_)
        is_holding_out_ =
            is_short(std::max(std::ssize(passage.ids), passage.ends_document ? 0 : passage.file_bytes / kBytesOfToken));
      give(passage.ids, is_holding_out_, passage.ends_document, passage.targets);
    }
    starts_document_ = passage.ends_document;
  }

 private:
  static constexpr int64_t kBytesOfToken = 4;  ///< about

  /// Whether the held-out file would be nearer to its share with that many more tokens.
  [[nodiscard]] bool is_short(int64_t tokens) const {
    return held_out_ != nullptr &&
           static_cast<double>(2 * held_out_->tokens() + tokens) <
               2 * fraction_ * static_cast<double>(train_.tokens() + held_out_->tokens() + tokens);
  }

  void give(std::span<const int32_t> ids, bool holds_out, bool ends_document, std::span<const uint8_t> targets = {}) {
    TokenFileWriter& writer = holds_out ? *held_out_ : train_;
    writer.append(ids, targets);
    if (ends_document) writer.end_document();
  }

  void take_stretches(const Passage& passage) {
    const size_t stretch = std::clamp<int64_t>(share_bytes_ / (2 * kBytesOfToken), 16, 1024);
    for (size_t at = 0; at < passage.ids.size(); at += stretch) {
      const std::span<const int32_t> ids = passage.ids.subspan(at, std::min(stretch, passage.ids.size() - at));
      const bool is_last = passage.ends_document && at + ids.size() == passage.ids.size();
      const bool holds_out = !(starts_document_ && at == 0) && !is_last && is_short(std::ssize(ids));
      give(ids, holds_out, holds_out || is_last);
    }
  }

  TokenFileWriter& train_;
  TokenFileWriter* held_out_;
  double fraction_;
  int64_t share_bytes_;
  bool starts_document_ = true, is_holding_out_ = false;
};

std::string progress_of(int64_t tokens, int64_t bytes, int64_t all_bytes, double seconds) {
  std::string done = fmt::format("{} tokens from {}", with_commas(tokens), format_bytes(bytes));
  if (bytes == 0 || bytes >= all_bytes) return done;
  const double left = seconds * static_cast<double>(all_bytes - bytes) / static_cast<double>(bytes);
  return fmt::format("{} of {}, {} left", done, format_bytes(all_bytes), format_duration(left));
}

/// For a file of rows, it adds to `json`.
std::string counts_of(const std::string& output, const TokenFileWriter& file, Json& json) {
  const std::string start = fmt::format("{}: {} in ", output, counted(file.tokens(), "token"));
  if (!file.has_rows()) return start + counted(file.documents(), "document") + "\n";
  json["rows"] = file.documents();
  json["targets"] = file.targets();
  return fmt::format("{}{}, with {}\n", start, counted(file.documents(), "row"), counted(file.targets(), "target"));
}

bool is_token_file(const Path& path) {
  try {
    return TokenFile::open(path).has_value();
  } catch (const InputError&) {
    return false;
  }
}

void check_outputs(const Arguments& arguments, const std::vector<Path>& words, const Path& tokenizer) {
  std::vector<Input> inputs{{"--tokenizer", tokenizer}};
  for (const char* name : kCompanionNames) inputs.push_back({"--tokenizer", model_folder(tokenizer) / name});
  inputs.push_back({"--tokenizer", model_folder(tokenizer) / "config.json"});
  inputs.push_back({"--chat-template", arguments.text("chat-template")});
  // A shell's glob may have named the last output among the inputs, and that is refused too.
  for (const Path& word : words) inputs.push_back({"the inputs", word == "-" ? Path("/dev/stdin") : word});
  OutputGuard guard(std::move(inputs), arguments.has("force"));
  for (const char* flag : {"output", "eval-output"}) {
    if (arguments.has(flag)) guard.check(arguments.text(flag), fmt::format("--{}", flag), is_token_file);
  }
}

/// Nothing without --shard.
std::optional<CorpusPart> part_of(const Arguments& arguments, const std::vector<Path>& files, double fraction) {
  if (!arguments.has("shard")) return std::nullopt;
  const std::string text = arguments.text("shard");
  const std::vector<std::string> halves = split(text, "/");
  const int64_t shard = parse_count(halves.front()).value_or(-1);
  const int64_t shards = parse_count(halves.back()).value_or(0);
  if (halves.size() != 2 || shard < 0 || shard >= shards)
    refuse("command line: --shard {} must be I/N, with I from 0 to N - 1", excerpt(text));
  return CorpusPart{shard, shards, corpus_identity(files, arguments.text("column", "text")),
                    arguments.has("eval-output") ? static_cast<uint64_t>(std::ceil(fraction * 1e9)) : 0};
}

CorpusPart held_out_share_of(CorpusPart part) {
  part.is_held_out = true;
  return part;
}

/// With a file or more for each part, each reads only its own.
void keep_part(const CorpusPart& part, std::vector<Path>& files, DocumentOptions& options) {
  if (std::ssize(files) < part.count) {
    options.shard = part.index;
    options.shards = part.count;
    return;
  }
  std::vector<Path> own;
  for (int64_t i = part.index; i < std::ssize(files); i += part.count) own.push_back(files[i]);
  files = own;
}

/// Refuses a token file that is anything else.
bool is_written(const Path& output, const CorpusPart& part, const RowLimits& limits) {
  const std::optional<TokenFile> file = TokenFile::open(output);
  if (!file) return false;
  const uint64_t chats = file->examples ? file->examples->template_checksum : 0;
  if (file->part == part && file->fingerprint == limits.coding->tokenizer()->fingerprint() &&
      (chats == 0 || chats == limits.coding->chat().checksum()))
    return true;
  const std::string found = file->part ? "is " + file->part->description() : "does not say which part it is";
  refuse("{}: {}, {}; remove the earlier parts, or name another place for these", output.string(), found,
         file->part && file->part->description() == part.description()
             ? "but of other inputs, or with another tokenizer, template or --eval-fraction"
             : "and this is to be " + part.description());
}

/// For --resume.
bool is_done(const Arguments& arguments, const std::optional<CorpusPart>& part, const RowLimits& limits) {
  if (!part || std::ranges::count(arguments.positional(), "-") > 0)
    refuse("command line: --resume is for a --shard of files; remove it");
  const bool has_output = is_written(arguments.text("output"), *part, limits);
  const bool has_held_out =
      !arguments.has("eval-output") || is_written(arguments.text("eval-output"), held_out_share_of(*part), limits);
  return has_output && has_held_out;
}

}  // namespace

std::vector<Path> texts_named_by(const std::vector<Path>& given) {
  std::vector<Path> words = given;
  for (Path& word : words) {
    if (word != "-" && !is_present(word)) word = find_in_hub_cache(word.string(), HubKind::kDataSet).value_or(word);
  }
  std::vector<std::string> notices;
  const std::vector<std::vector<Path>> selected = select_files(words, "the inputs", {}, notices);
  for (const std::string& notice : notices) fmt::print(stderr, "note: {}\n", notice);
  std::vector<Path> files;
  for (size_t i = 0; i < words.size(); ++i) {
    for (const Path& file : selected[i]) {
      // A folder may hold the token files of an earlier run, or of other shards.
      if (file != words[i] && (file.extension() == ".h5" || is_token_file(file))) continue;
      if (file != "-") File::open_input(file, "an input");
      files.push_back(file);
    }
  }
  return files;
}

void tokenize_command(const Arguments& arguments) {
  if (!arguments.has("output")) refuse("command line: --output is missing; name the token file");
  const double fraction = arguments.number("eval-fraction", 0.01, 0);
  if (fraction <= 0 || fraction >= 1) refuse("command line: --eval-fraction must be between 0 and 1");
  if (arguments.has("eval-fraction") && !arguments.has("eval-output"))
    refuse("command line: --eval-fraction needs --eval-output; name the held-out file");
  DocumentOptions options{static_cast<int>(arguments.count("threads", usable_cores(read_node_limits()), 1, 4096)),
                          arguments.text("column", "text")};
  const std::vector<Path> words(arguments.positional().begin() + 1, arguments.positional().end());
  const RowLimits limits = given_row_limits(arguments);
  const ModelTokenizer& tokenizer = *limits.coding->tokenizer();
  // Whoever names a column wants its texts, whatever else the rows have.
  if (!arguments.has("column")) options.rows = &limits;
  check_outputs(arguments, words, tokenizer.place());
  std::vector<Path> files = texts_named_by(words);
  if (const auto table = std::ranges::find_if(files, is_csv); table != files.end())
    refuse("{}: is a table; give it to weft-train as it is, or write its text as JSON Lines", table->string());
  std::optional<CorpusPart> part = part_of(arguments, files, fraction);
  if (arguments.has("resume") && is_done(arguments, part, limits)) {
    const std::string output = arguments.text("output");
    fmt::print("{}\n", arguments.has("json") ? dump_json({{"output", output}, {"was_written", true}})
                                             : fmt::format("{}: is {} already", output, part->description()));
    return;
  }
  if (part) keep_part(*part, files, options);

  TokenFileWriter train(arguments.text("output"), tokenizer);
  std::optional<TokenFileWriter> held_out;
  if (arguments.has("eval-output")) held_out.emplace(arguments.text("eval-output"), tokenizer);
  int64_t all_bytes = 0;
  for (const Path& file : files) all_bytes += file == "-" ? 0 : static_cast<int64_t>(std::filesystem::file_size(file));
  const Clock::time_point start = Clock::now();
  Meter meter(stderr, isatty(STDERR_FILENO) == 1);
  Splitter splitter(train, held_out ? &*held_out : nullptr, fraction, all_bytes / options.shards);
  int64_t bytes_read = 0;
  options.progress = [&](int64_t bytes) {
    bytes_read = bytes;
    if (meter.is_due()) meter.update(progress_of(train.tokens(), bytes, all_bytes, seconds_since(start)));
  };
  const TokenizingFindings found =
      tokenize_documents(files, tokenizer, options, [&](const Passage& passage) { splitter.take(passage); });
  if (!part && train.tokens() == 0) refuse("{}: has no text; check the inputs", arguments.positional()[1]);
  if (!part && held_out && held_out->tokens() == 0)
    refuse("command line: the inputs are too short to hold out {} of them; raise --eval-fraction", fraction);
  // Standard input is known only now, and only if every part has read it.
  if (options.shards > 1 && std::ranges::count(files, "-") > 0) part->corpus = fold(part->corpus, bytes_read);
  const ChatFormat* chat = found.has_chats ? &limits.coding->chat() : nullptr;
  if (held_out) held_out->finish(part ? std::optional(held_out_share_of(*part)) : std::nullopt, chat);
  train.finish(part, chat);
  meter.clear();
  if (!found.unwritten.empty()) fmt::print(stderr, "note: {}\n", found.unwritten);
  Json json{{"output", arguments.text("output")},
            {"tokens", train.tokens()},
            {"documents", train.documents()},
            {"seconds", seconds_since(start)}};
  std::string text = counts_of(arguments.text("output"), train, json);
  if (held_out) {
    json["eval"] = {{"output", arguments.text("eval-output")},
                    {"tokens", held_out->tokens()},
                    {"documents", held_out->documents()}};
    text += counts_of(arguments.text("eval-output"), *held_out, json["eval"]);
  }
  fmt::print("{}", arguments.has("json") ? dump_json(json) + "\n" : text);
}

}  // namespace weft
