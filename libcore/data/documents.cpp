#include "data/documents.hpp"

#include <algorithm>
#include <deque>
#include <future>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/examples.hpp"
#include "data/fields.hpp"
#include "data/inputs.hpp"
#include "io/text_stream.hpp"

namespace weft {
namespace {

/// What one thread takes at a time: whole lines of JSON, or a part of a text file.
struct TextRun {
  std::string file, text;
  int64_t first_line, file_bytes;
  bool is_json, starts, ends;
};

struct Encoded {
  Ids ids;
  std::vector<size_t> document_ends;
  int64_t file_bytes;
  std::vector<uint8_t> targets = {};
  std::string first_document = {}, first_row = {};  ///< their places
};

/// What a run in flight has to itself.
struct Encoders {
  explicit Encoders(const Tokenizer& tokenizer) : of_text(tokenizer) {}
  Encoder of_text;
  std::optional<ExampleEncoder> of_rows;
};

/// A row that packs several gives each of them.
void add_row(const Row& row, const Record& record, Encoded& done) {
  for (size_t at = 0; at < row.tokens.size(); ++at) {
    if (row.targets[at] != kNoTarget && row.targets[at] != row.tokens[at])
      refuse(
          "{}: its labels are other tokens than its input_ids, which a token file cannot hold; give the file to "
          "weft-train as it is",
          record.place());
    done.ids.push_back(row.tokens[at]);
    done.targets.push_back(row.targets[at] != kNoTarget ? 1 : 0);
    if (at + 1 == row.tokens.size() || (!row.segments.empty() && row.segments[at + 1] != row.segments[at]))
      done.document_ends.push_back(done.ids.size());
  }
}

class Pipeline {
 public:
  Pipeline(const ModelTokenizer& tokenizer, const DocumentOptions& options,
           const std::function<void(const Passage&)>& sink)
      : tokenizer_(tokenizer),
        options_(options),
        sink_(sink),
        end_of_text_(tokenizer.end_of_text()),
        seams_(tokenizer) {}

  void read(const Path& path) {
    TextStream stream(path, "an input");
    std::string text;
    stream.append_to(text);
    const bool is_json = path == "-" || stream.is_table() || holds_json_lines(path, text, options_.text_column);
    if (is_json || is_own_shard())
      read_blocks(stream, std::move(text), is_json, is_json ? 0 : File::open_input(path, "an input").size());
    bytes_before_ += stream.bytes_read();
  }

  void drain(size_t left = 0) {
    for (; working_.size() > left; working_.pop_front()) {
      const Encoded done = working_.front().get();
      if (first_document_.empty()) first_document_ = done.first_document;
      if (first_row_.empty()) first_row_ = done.first_row;
      if (!first_document_.empty() && !first_row_.empty())
        refuse("{}: is a row with targets of its own, but {} is a document; write a token file for each kind",
               first_row_, first_document_);
      size_t first = 0;
      for (const size_t end : done.document_ends) {
        sink_(
            {std::span(done.ids).subspan(first, end - first), true, done.file_bytes,
             done.targets.empty() ? std::span<const uint8_t>() : std::span(done.targets).subspan(first, end - first)});
        first = end;
      }
      if (first < done.ids.size()) sink_({std::span(done.ids).subspan(first), false, done.file_bytes});
    }
  }

  [[nodiscard]] TokenizingFindings findings() const {
    TokenizingFindings found;
    for (const Encoders& own : encoders_) {
      found.has_chats = found.has_chats || (own.of_rows && own.of_rows->has_met_chat());
      if (own.of_rows && found.unwritten.empty()) found.unwritten = own.of_rows->unwritten();
    }
    return found;
  }

 private:
  bool is_own_shard() { return dealt_++ % options_.shards == options_.shard; }

  void read_blocks(TextStream& stream, std::string text, bool is_json, int64_t file_bytes) {
    int64_t line = 1;
    // A text without a cut is tried again only when it has doubled, so that a long word takes linear time.
    size_t next_try = 0;
    for (bool starts = true, has_more = true; has_more;) {
      const size_t before = text.size();
      has_more = stream.append_to(text);
      if (options_.progress) options_.progress(bytes_before_ + stream.bytes_read());
      if (has_more && (text.size() < next_try || text.size() == before)) continue;
      const size_t cut = has_more ? (is_json ? text.rfind('\n') + 1 : seams_.last_seam(text)) : text.size();
      next_try = cut == 0 ? std::min<size_t>(2 * text.size(), kLongestJsonLine + 1) : 0;
      if (cut == 0 && std::ssize(text) > kLongestJsonLine)
        refuse("{}:{}: has over {} without a break; split it", stream.name(), line, format_bytes(kLongestJsonLine));
      if (cut == 0 && (has_more || starts || is_json)) continue;
      TextRun block{stream.name(), text.substr(0, cut),          line,     file_bytes,
                    is_json,       std::exchange(starts, false), !has_more};
      text.erase(0, cut);
      line += std::ranges::count(block.text, '\n');
      if (!is_json || is_own_shard()) submit(std::move(block));
    }
  }

  /// Each block in flight has an encoder of its own.
  void submit(TextRun block) {
    const size_t most = options_.threads + 1;
    drain(most - 1);
    if (encoders_.size() < most) encoders_.emplace_back(tokenizer_);
    Encoders& encoder = encoders_[submitted_++ % most];
    const std::launch how = options_.threads > 1 ? std::launch::async : std::launch::deferred;
    working_.push_back(std::async(how, [this, &encoder, own = std::move(block)] { return encode(own, encoder); }));
  }

  /// A text that a template wrote has its special tokens already.
  void append_framed(const Ids& own, bool starts, bool ends, Ids& all) const {
    const Ids& opening = tokenizer_.opening();
    const Ids& closing = tokenizer_.closing();
    if (starts && std::ranges::mismatch(opening, own).in1 != opening.end())
      all.insert(all.end(), opening.begin(), opening.end());
    all.insert(all.end(), own.begin(), own.end());
    if (!ends || (!own.empty() && own.back() == end_of_text_)) return;
    all.insert(all.end(), closing.begin(), closing.end());
    if (closing.empty() || closing.back() != end_of_text_) all.push_back(end_of_text_);
  }

  Encoded encode(const TextRun& block, Encoders& encoders) const {
    Encoded done{{}, {}, block.file_bytes};
    const auto add = [&](std::string_view text, int64_t line, bool starts, bool ends) {
      Ids own;
      try {
        encoders.of_text.append(text, own, !starts);
      } catch (const InputError& error) {
        refuse("{}:{}: {}", block.file, line, error.what());
      }
      if (done.first_document.empty()) done.first_document = fmt::format("{}:{}", block.file, line);
      append_framed(own, starts, ends, done.ids);
      if (ends) done.document_ends.push_back(done.ids.size());
    };
    if (!block.is_json) {
      add(block.text, block.first_line, block.starts, block.ends);
      return done;
    }
    for_each_json_record(block.text, block.file, block.first_line, [&](const Record& record) {
      if (options_.check) options_.check(record);
      const RowLimits* limits = options_.rows;
      if (limits != nullptr && !is_document(record, *limits) &&
          (record.has("input_ids") || is_dialogue(record, limits->columns))) {
        if (std::ssize(record.source) > kLongestRow)
          refuse("{}: the row is over {}; split it", record.place(), format_bytes(kLongestRow));
        if (done.first_row.empty()) done.first_row = record.place();
        if (!encoders.of_rows) encoders.of_rows.emplace(*limits);
        bool was_cut = false;
        add_row(record.has("input_ids") ? row_of_ids(record, *limits) : encoders.of_rows->row(record, was_cut), record,
                done);
        return true;
      }
      check_text_fields(record);
      const std::string& text =
          record.text(options_.text_column, "name the text's key with --column or data.text_column");
      if (!text.empty()) add(text, record.line, true, true);
      return true;
    });
    return done;
  }

  const ModelTokenizer& tokenizer_;
  const DocumentOptions& options_;
  const std::function<void(const Passage&)>& sink_;
  int32_t end_of_text_;
  Encoder seams_;
  int64_t dealt_ = 0, bytes_before_ = 0;
  size_t submitted_ = 0;
  std::string first_document_, first_row_;
  std::deque<Encoders> encoders_;
  std::deque<std::future<Encoded>> working_;  // last, so that its threads end first
};

}  // namespace

TokenizingFindings tokenize_documents(const std::vector<Path>& files, const ModelTokenizer& tokenizer,
                                      const DocumentOptions& options, const std::function<void(const Passage&)>& sink) {
  Pipeline pipeline(tokenizer, options, sink);
  for (const Path& file : files) pipeline.read(file);
  pipeline.drain();
  return pipeline.findings();
}

}  // namespace weft
