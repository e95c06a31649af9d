#include "data/dataset.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "data/documents.hpp"
#include "data/examples.hpp"
#include "data/inputs.hpp"
#include "data/selection.hpp"
#include "data/token_file.hpp"
#include "io/text_stream.hpp"

namespace weft {
namespace {

uint64_t sampled_checksum(std::string_view text) {
  constexpr size_t kSamples = 64;
  constexpr size_t kSampleBytes = 1 << 16;
  const size_t stride = std::max(kSampleBytes, text.size() / kSamples);
  uint64_t sum = text.size();
  for (size_t at = 0; at < text.size(); at += stride) sum = fold(sum, hash_name(text.substr(at, kSampleBytes)));
  return sum;
}

}  // namespace

/// Reads the files of one path. Documents that follow one another make one stream, as weft-data would make of them.
class Dataset::Reader {
 public:
  Reader(Dataset& dataset, const std::string& key, const RowLimits& limits, std::vector<std::string>& notices,
         RowPacking packing)
      : dataset_(dataset), key_(key), limits_(limits), notices_(notices), packing_(packing) {}

  void read(const Path& path) {
    ++dataset_.files_;
    if (!is_present(path.string() + ".idx")) File::open_input(path, key_);
    if (const std::optional<TokenFile> own = TokenFile::open(path)) {
      check_tokenizer(*own);
      dataset_.document_ends_.insert(own->end_of_text);
      return add_array(own->layout, own->checksum);
    }
    if (const std::optional<TokenLayout> layout = foreign_layout(path)) return add_array(*layout, 0);
    read_text(path);
  }

  /// The path's sources.
  std::vector<std::unique_ptr<RowSource>> take() {
    end_documents();
    std::vector<std::unique_ptr<RowSource>> whole;
    std::vector<std::unique_ptr<RowSource>> short_rows;
    for (auto& source : std::exchange(sources_, {}))
      (!packs() || source->is_stream() || source->is_packed() ? whole : short_rows).push_back(std::move(source));
    if (!short_rows.empty())
      whole.push_back(packed(std::move(short_rows), limits_.seq_len, packing_ == RowPacking::kTight));
    return whole;
  }

 private:
  [[nodiscard]] bool packs() const { return packing_ != RowPacking::kNone; }

  void read_text(const Path& path) {
    const FileStart start = start_of_rows(path, key_, limits_.columns.text);
    bool has_documents = start.format == RowFormat::kText;
    bool has_ids = false;
    start.visit_first([&](const Record& first) {
      has_documents = is_document(first, limits_);
      has_ids = first.has("input_ids");
      note_fields(first);
    });
    const bool is_tokenized = has_documents && limits_.coding->tokenizer() != nullptr;
    if (TextStream stream(path, key_); is_tokenized && stream.unpacks())
      check_room_for(path, stream.skip(kMostRawTextBytes));
    MappedText file(path, key_);
    add_checksum(sampled_checksum(file.text()));
    const bool is_bytes = !has_ids && !file.text().empty() && limits_.coding->tokenizer() == nullptr;
    dataset_.has_bytes_ = dataset_.has_bytes_ || is_bytes;
    if (is_tokenized) {
      check_room_for(path, std::ssize(file.text()));
      documents_.push_back(path);
      raw_bytes_ += std::ssize(file.text());
      return;
    }
    end_documents();
    if (start.format == RowFormat::kText) return sources_.push_back(read_text_rows(std::move(file), limits_));
    add_examples(std::move(file), start.format == RowFormat::kCsv);
  }

  void add_examples(MappedText file, bool is_table) {
    if (is_table) {
      for_each_csv_record(file.text(), file.name(), [&](const Record& first) {
        note_fields(first);
        return false;
      });
    }
    const RowSource& source =
        *sources_.emplace_back(read_example_rows(std::move(file), {is_table, packs()}, limits_, notices_));
    if (limits_.task.kind != TaskKind::kClassification) return;
    std::vector<int64_t>& all = dataset_.class_counts_;
    all.resize(limits_.task.labels + 1);
    all.back() += source.rows();
    for (size_t label = 0; const int64_t rows : source.class_counts()) {
      all[label++] += rows;
      all.back() -= rows;
    }
  }

  void note_fields(const Record& first) {
    if (first.has("input_ids") || is_dialogue(first, limits_.columns)) return;
    RowFields& fields = dataset_.first_fields_.emplace_back(RowFields{first.place(), {}});
    for (const auto& item : first.object.items()) fields.keys.push_back(item.key());
  }

  void add_checksum(uint64_t of_file) {
    dataset_.checksum_ = fold(dataset_.checksum_, of_file);
    dataset_.paths_.back().checksum = fold(dataset_.paths_.back().checksum, of_file);
  }

  void check_tokenizer(const TokenFile& file) {
    if (!limits_.coding->files().contains(kTokenizerName))
      limits_.coding->adopt(file.tokenizer(), file.layout.file.string());
    if (!fingerprint_) fingerprint_ = limits_.coding->tokenizer()->fingerprint();
    if (file.fingerprint == fingerprint_) return;
    // An earlier release took it of tokenizer.json alone.
    fingerprint_ = Tokenizer(limits_.coding->files().at(kTokenizerName), limits_.coding->place()).fingerprint();
    if (file.fingerprint == fingerprint_ || file.fingerprint == limits_.coding->tokenizer()->fingerprint()) return;
    refuse(
        "{}: was written with the tokenizer of {}, which is not that of {}; tokenize it again, or set model.tokenizer",
        file.layout.file.string(), file.tokenizer_name, limits_.coding->tokenizer()->place());
  }

  void add_array(const TokenLayout& layout, uint64_t checksum) {
    end_documents();
    const TokenArray array(layout);
    const RowSource& source = *sources_.emplace_back(rows_of_stream(array, packs(), limits_));
    if (layout.ends_offset == 0 && layout.count > 0) dataset_.undivided_file_ = layout.file.string();
    checksum = fold(checksum, layout.count);
    for (const int32_t id : array.read(0, source.rows() > 0 ? 4096 : 0, limits_.vocabulary))
      checksum = fold(checksum, id);
    add_checksum(checksum);
  }

  void check_room_for(const Path& path, int64_t bytes) const {
    if (raw_bytes_ + bytes <= kMostRawTextBytes) return;
    refuse(
        "{}: with it, {} has over {} of text, which every rank would tokenize at every start; run weft-data tokenize "
        "on it once",
        path.string(), key_, format_bytes(kMostRawTextBytes));
  }

  void end_documents() {
    if (documents_.empty()) return;
    Ids ids;
    std::vector<int64_t> ends;
    DocumentOptions options{limits_.threads, limits_.columns.text};
    options.check = [&](const Record& record) {
      if (record.has(limits_.columns.text) && !is_document(record, limits_))
        refuse("{}: is a row of its own, but the file starts with a document; put each kind in its own file",
               record.place());
    };
    tokenize_documents(documents_, *limits_.coding->tokenizer(), options, [&](const Passage& passage) {
      ids.insert(ids.end(), passage.ids.begin(), passage.ids.end());
      if (passage.ends_document && packs()) ends.push_back(std::ssize(ids));
    });
    sources_.push_back(rows_of_stream(std::move(ids), std::move(ends), documents_.front().string(), limits_));
    dataset_.document_ends_.insert(limits_.coding->tokenizer()->end_of_text());
    documents_.clear();
  }

  Dataset& dataset_;
  const std::string& key_;
  const RowLimits& limits_;
  std::vector<std::string>& notices_;
  RowPacking packing_;
  std::vector<std::unique_ptr<RowSource>> sources_;
  std::vector<Path> documents_;
  int64_t raw_bytes_ = 0;
  std::optional<uint64_t> fingerprint_;
};

Dataset::Dataset(const std::vector<Path>& paths, const std::string& key, const RowLimits& limits,
                 std::vector<std::string>& notices, RowPacking packing) {
  Reader reader(*this, key, limits, notices, packing);
  const std::vector<std::vector<Path>> files = select_files(paths, key, {limits.held_out, limits.run_folder}, notices);
  for (size_t i = 0; i < paths.size(); ++i) {
    RowRange& own = paths_.emplace_back(RowRange{paths[i].string(), ends_.empty() ? 0 : ends_.back()});
    for (const Path& path : files[i]) reader.read(path);
    for (auto& source : reader.take()) {
      ends_.push_back((ends_.empty() ? 0 : ends_.back()) + source->rows());
      own.rows += source->rows();
      own.tokens += source->tokens();
      sources_.push_back(std::move(source));
    }
  }
  if (limits.may_lack_labels ? ends_.empty() || rows() == 0 : std::ranges::none_of(sources_, &RowSource::has_targets)) {
    refuse("{}: {} has nothing to predict; it needs a row with at least two tokens, and labels that are not all -100",
           paths.at(0).string(), key);
  }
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

Row Dataset::row(int64_t index) const {
  const auto source = std::ranges::upper_bound(ends_, index) - ends_.begin();
  return sources_.at(source)->row(index - (source == 0 ? 0 : ends_[source - 1]));
}

}  // namespace weft
