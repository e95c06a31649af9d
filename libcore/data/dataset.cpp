#include "data/dataset.hpp"

#include <utility>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "data/documents.hpp"
#include "data/examples.hpp"
#include "data/image_rows.hpp"
#include "data/stored_rows.hpp"
#include "io/text_stream.hpp"

namespace weft {
namespace {

/// Raw text as one run of tokens.
struct TokenizedText {
  SharedBytes ids, document_ends;

  static auto fields(auto& self) { return std::tie(self.ids, self.document_ends); }
};

TokenizedText tokenize(const std::vector<Path>& files, const RowLimits& limits) {
  std::string ids, ends;
  int32_t highest = 0;
  DocumentOptions options{limits.threads, limits.columns.text};
  options.check = [&](const Record& record) {
    if (record.has(limits.columns.text) && !is_document(record, limits))
      refuse("{}: is a row of its own, but the file starts with a document; put each kind in its own file",
             record.place());
  };
  tokenize_documents(files, *limits.coding->tokenizer(), options, [&](const Passage& passage) {
    for (const int32_t id : passage.ids) {
      append_element(ids, id);
      highest = std::max(highest, id);
    }
    if (passage.ends_document) append_element(ends, static_cast<int64_t>(ids.size() / sizeof(int32_t)));
  });
  if (highest >= limits.vocabulary)
    refuse("{}: has token {}, outside the model's vocabulary, 0 to {}; use this model's tokenizer",
           files.front().string(), highest, limits.vocabulary - 1);
  return {SharedBytes(std::move(ids)), SharedBytes(std::move(ends))};
}

void check_bytes_are_tokens(const MappedText& file, int64_t vocabulary) {
  if (vocabulary > UINT8_MAX) return;
  const std::string_view text = file.text();
  const size_t at = std::ranges::find_if(text, [&](unsigned char byte) { return byte >= vocabulary; }) - text.begin();
  if (at == text.size()) return;
  refuse(
      "{}:{}: byte {} is outside the model's vocabulary of {}; without a tokenizer text is read as bytes, so use a "
      "vocab_size of at least 256",
      file.name(), line_at(text, at), static_cast<unsigned char>(text[at]), vocabulary);
}

/// All that decides rows, but for the files, the tokenizer and seq_len.
uint64_t identity_of(const RowLimits& limits) {
  const Task& task = limits.task;
  return index_key("limits", limits.vocabulary, std::string(task.facts().name), task.labels, task.token_types,
                   limits.columns, limits.label_names, limits.may_lack_labels, limits.takes_choices);
}

}  // namespace

/// Reads the files of one path. Documents that follow one another make one stream, as weft-data would make of them.
/// Only the scans that it gives to the index touch a file.
class Dataset::Reader {
 public:
  Reader(Dataset& dataset, const std::string& key, const RowLimits& limits, std::vector<std::string>& notices,
         RowPacking packing)
      : dataset_(dataset),
        key_(key),
        limits_(limits),
        index_(*limits.index),
        premises_(identity_of(limits)),
        notices_(notices),
        packing_(packing) {}

  /// `source` is the path that named it.
  void read(const DataFile& file, const Path& source) {
    ++dataset_.files_;
    std::optional<ArrayScan> array =
        index_.get(index_key("array", file.identity, limits_.vocabulary, std::string(limits_.task.facts().name)), [&] {
          return scan_array(file.path, key_, limits_, [&](const TokenFile& header) { check_tokenizer(header, file); });
        });
    if (!array) return read_text(file);
    check_needs_no_pairs(file.path);
    TokenFile& header = array->header;
    header.layout.file = file.stored.front().path;
    if (array->is_own) {
      check_tokenizer(header, file);
      if (!header.examples) dataset_.document_ends_.insert(header.end_of_text);
      if (header.examples) check_template(header);
    }
    if (header.part) dataset_.parts_.push_back({file.path, *header.part, file.path == source});
    end_documents();
    const TokenArray tokens(header.layout, array->sample);
    sources_.push_back(header.examples
                           ? rows_of_token_file(tokens, *header.examples, file.identity, packing_, limits_, notices_)
                           : rows_of_stream(tokens, packs(), limits_));
    if (header.layout.ends_offset == 0 && header.layout.count > 0)
      dataset_.undivided_file_ = header.layout.file.string();
    add_checksum(array->checksum);
  }

  void read_images(const DataFiles& data, size_t path) {
    dataset_.files_ += std::ranges::count(data.files, path, &DataFile::source);
    for (auto& [rows, checksum] : rows_of_images(data, path, limits_, notices_)) {
      add_checksum(fold(checksum, hash_name(dump_json(nlohmann::json::parse(limits_.task.preprocessor->text)))));
      count_classes(*sources_.emplace_back(std::move(rows)));
    }
  }

  /// The path's sources.
  std::vector<std::unique_ptr<RowSource>> take() {
    end_documents();
    std::vector<std::unique_ptr<RowSource>> whole;
    std::vector<std::unique_ptr<RowSource>> short_rows;
    for (auto& source : std::exchange(sources_, {}))
      (!packs() || source->is_stream() || source->is_packed() ? whole : short_rows).push_back(std::move(source));
    if (!short_rows.empty())
      whole.push_back(packed(std::move(short_rows), limits_.row_tokens(), packing_ == RowPacking::kTight));
    return whole;
  }

 private:
  [[nodiscard]] bool packs() const { return packing_ != RowPacking::kNone; }

  void check_needs_no_pairs(const Path& path) const {
    if (limits_.task.facts().has_source)
      refuse(
          "{}: has no rows with a source and a target, which an encoder-decoder needs; give those as JSON Lines, "
          "Parquet or CSV",
          path.string());
    if (limits_.task.facts().compares_pairs)
      refuse(
          "{}: has no rows with a chosen and a rejected answer, which DPO needs; give those as JSON Lines, Parquet or "
          "CSV",
          path.string());
  }

  void read_text(const DataFile& file) {
    const Path& path = file.path;
    const TextStart start =
        index_.get(index_key("start", file.identity, premises_), [&] { return scan_start(path, key_, limits_); });
    if (start.format == RowFormat::kText) check_needs_no_pairs(path);
    const bool is_tokenized = start.has_documents && limits_.coding->tokenizer() != nullptr;
    std::optional<MappedText> mapped;
    const auto text = [&]() -> const MappedText& { return mapped ? *mapped : mapped.emplace(path, key_); };
    const TextScan scan = index_.get(index_key("text", file.identity, premises_, is_tokenized), [&] {
      if (TextStream stream(path, key_); is_tokenized && stream.unpacks())
        check_room_for(path, stream.skip(kMostRawTextBytes));
      if (!is_tokenized && start.format == RowFormat::kText) check_bytes_are_tokens(text(), limits_.vocabulary);
      return scan_text(text(), start.format, limits_);
    });
    if (const auto& first = start.first_fields ? start.first_fields : scan.first_fields)
      dataset_.first_fields_.push_back(*first);
    add_checksum(scan.checksum);
    const bool is_bytes = !start.has_ids && scan.stored.bytes > 0 && limits_.coding->tokenizer() == nullptr;
    dataset_.has_bytes_ = dataset_.has_bytes_ || is_bytes;
    if (is_tokenized) {
      check_room_for(path, scan.stored.bytes);
      documents_.push_back(path);
      documents_identity_ = fold(documents_identity_, file.identity);
      raw_bytes_ += scan.stored.bytes;
      return;
    }
    end_documents();
    if (start.format == RowFormat::kText) return sources_.push_back(rows_of_bytes(path, scan.stored, limits_));
    ExampleScan examples = index_.get(
        index_key("examples", file.identity, premises_, packs()),
        [&] { return scan_examples(text(), {start.format == RowFormat::kCsv, packs()}, limits_); },
        [&](const ExampleScan& known) { return known.holds_for(limits_); });
    dataset_.identity_ = fold(dataset_.identity_, examples.coding);
    count_classes(*sources_.emplace_back(rows_of_examples(path, scan.stored, std::move(examples), limits_, notices_)));
  }

  void count_classes(const RowSource& source) {
    if (!limits_.task.facts().labels_rows) return;
    std::vector<int64_t>& all = dataset_.class_counts_;
    all.resize(limits_.task.labels + 1);
    all.back() += source.rows();
    for (size_t label = 0; const int64_t rows : source.class_counts()) {
      all[label++] += rows;
      all.back() -= rows;
    }
  }

  void add_checksum(uint64_t of_file) {
    dataset_.checksum_ = fold(dataset_.checksum_, of_file);
    dataset_.paths_.back().checksum = fold(dataset_.paths_.back().checksum, of_file);
  }

  void check_tokenizer(const TokenFile& file, const DataFile& listed) {
    if (!limits_.coding->files().contains(kTokenizerName)) {
      const std::string files =
          index_.get(index_key("tokenizer files", listed.identity), [&] { return dump_json(file.tokenizer_files()); });
      limits_.coding->adopt(nlohmann::json::parse(files).get<CompanionFiles>(), file.layout.file.string());
    }
    if (!fingerprint_) fingerprint_ = limits_.coding->tokenizer()->fingerprint();
    if (file.fingerprint == fingerprint_) return;
    // An earlier release took it of tokenizer.json alone.
    fingerprint_ = Tokenizer(limits_.coding->files().at(kTokenizerName), limits_.coding->place()).fingerprint();
    if (file.fingerprint == fingerprint_ || file.fingerprint == limits_.coding->tokenizer()->fingerprint()) return;
    refuse(
        "{}: was written with the tokenizer of {}, which is not that of {}; tokenize it again, or set model.tokenizer",
        file.layout.file.string(), file.tokenizer_name, limits_.coding->tokenizer()->place());
  }

  /// An export must have the template that the rows were written with.
  void check_template(const TokenFile& file) const {
    const uint64_t written = file.examples->template_checksum;
    if (written == 0 || written == limits_.coding->chat().checksum()) return;
    refuse(
        "{}: was written with another chat template than this job has; set data.chat_template as --chat-template was, "
        "or tokenize it again",
        file.layout.file.string());
  }

  void check_room_for(const Path& path, int64_t bytes) const {
    if (raw_bytes_ + bytes <= kMostRawTextBytes) return;
    refuse("{}: with it, {} has over {} of text, whose tokens every rank would hold; run weft-data tokenize on it once",
           path.string(), key_, format_bytes(kMostRawTextBytes));
  }

  void end_documents() {
    if (documents_.empty()) return;
    const TokenizedText text =
        index_.get(index_key("documents", std::exchange(documents_identity_, 0), premises_, limits_.coding->identity()),
                   [&] { return tokenize(documents_, limits_); });
    sources_.push_back(
        rows_of_stream(text.ids, packs() ? text.document_ends : SharedBytes(), documents_.front().string(), limits_));
    dataset_.identity_ = fold(dataset_.identity_, limits_.coding->identity());
    dataset_.document_ends_.insert(limits_.coding->tokenizer()->end_of_text());
    documents_.clear();
  }

  Dataset& dataset_;
  const std::string& key_;
  const RowLimits& limits_;
  DataIndex& index_;
  uint64_t premises_;
  std::vector<std::string>& notices_;
  RowPacking packing_;
  std::vector<std::unique_ptr<RowSource>> sources_;
  std::vector<Path> documents_;
  uint64_t documents_identity_ = 0;
  int64_t raw_bytes_ = 0;
  std::optional<uint64_t> fingerprint_;
};

Dataset::Dataset(const DataFiles& data, const RowLimits& limits, std::vector<std::string>& notices,
                 RowPacking packing) {
  Reader reader(*this, data.key, limits, notices, packing);
  auto file = data.checked().begin();
  notices.insert(notices.end(), data.notices.begin(), data.notices.end());
  for (size_t i = 0; i < data.paths.size(); ++i) {
    RowRange& own = paths_.emplace_back(RowRange{data.paths[i].string(), ends_.empty() ? 0 : ends_.back()});
    if (limits.task.reads_images()) reader.read_images(data, i);
    for (; !limits.task.reads_images() && file != data.files.end() && file->source == i; ++file)
      reader.read(*file, data.paths[i]);
    for (auto& source : reader.take()) {
      ends_.push_back((ends_.empty() ? 0 : ends_.back()) + source->rows());
      own.rows += source->rows();
      own.tokens += source->tokens();
      sources_.push_back(std::move(source));
    }
  }
  if (limits.may_lack_labels ? ends_.empty() || rows() == 0 : std::ranges::none_of(sources_, &RowSource::has_targets)) {
    refuse("{}: {} has nothing to predict; it needs a row with {}", data.paths.at(0).string(), data.key,
           limits.task.labels > 0 ? "a label" : "at least two tokens, and labels that are not all -100");
  }
  identity_ =
      index_key("rows", identity_, data.identity(), identity_of(limits), limits.seq_len, limits.target_len, packing);
}

uint64_t Dataset::rows_checksum(DataIndex& index) const {
  constexpr int64_t kSamples = 16;
  return index.get(identity_, [&] {
    const bool has_examples = longest_example() > 0;
    uint64_t sum = 0;
    for (const auto& source : sources_) {
      // A stream's later ids are checked only when they are read, so that a step can be passed over.
      const int64_t span = has_examples ? source->rows() : std::min<int64_t>(source->rows(), 1);
      for (int64_t row = 0; row < span; row += ceil_div(span, kSamples)) {
        const Row own = source->row(row);
        for (size_t at = 0; at < own.tokens.size(); ++at) sum = fold(fold(sum, own.tokens[at]), own.targets.at(at));
        for (const int32_t token : own.source) sum = fold(sum, token);
      }
    }
    return sum | 1;
  });
}

std::vector<RowRange> Dataset::sources() const {
  std::vector<RowRange> all;
  all.reserve(sources_.size());
  for (size_t i = 0; i < sources_.size(); ++i)
    all.push_back({sources_[i]->name(), ends_[i] - sources_[i]->rows(), sources_[i]->rows(), sources_[i]->tokens()});
  return all;
}

int64_t Dataset::longest_example() const {
  int64_t longest = 0;
  for (const auto& source : sources_) longest = std::max(longest, source->longest());
  return longest;
}

int64_t Dataset::longest_target() const {
  int64_t longest = 0;
  for (const auto& source : sources_) longest = std::max(longest, source->longest_target());
  return longest;
}

bool Dataset::has_choices(int64_t index) const {
  return sources_.at(std::ranges::upper_bound(ends_, index) - ends_.begin())->has_choices();
}

Row Dataset::row(int64_t index) const {
  const auto source = std::ranges::upper_bound(ends_, index) - ends_.begin();
  return sources_.at(source)->row(index - (source == 0 ? 0 : ends_[source - 1]));
}

}  // namespace weft
