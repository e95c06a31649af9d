#include "data/dataset.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "data/documents.hpp"
#include "data/examples.hpp"
#include "data/inputs.hpp"
#include "data/token_file.hpp"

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
  Reader(Dataset& dataset, const std::string& key, const RowLimits& limits, std::vector<std::string>& notices)
      : dataset_(dataset), key_(key), limits_(limits), notices_(notices) {}

  void read(const Path& path) {
    ++dataset_.files_;
    if (!is_present(path.string() + ".idx")) File::open_input(path, key_);
    if (const std::optional<TokenFile> own = TokenFile::open(path)) {
      check_tokenizer(*own);
      dataset_.document_ends_.insert(own->end_of_text);
      return add_array(own->layout, own->checksum);
    }
    if (const std::optional<TokenLayout> layout = foreign_layout(path)) return add_array(*layout, 0);
    MappedText file(path, key_);
    add_checksum(sampled_checksum(file.text()));
    const bool is_json = holds_json_lines(path, file.text(), limits_.columns.text);
    bool has_documents = !is_json && !is_csv(path);
    bool has_ids = false;
    if (is_json) {
      for_each_json_record(file.text(), file.name(), 1, [&](const Record& first) {
        has_documents = is_document(first, limits_);
        has_ids = first.has("input_ids");
        return false;
      });
    }
    const bool is_bytes = !has_ids && !file.text().empty() && limits_.coding->tokenizer() == nullptr;
    dataset_.has_bytes_ = dataset_.has_bytes_ || is_bytes;
    if (has_documents && limits_.coding->tokenizer() != nullptr) return add_documents(path, std::ssize(file.text()));
    end_documents();
    sources_.push_back(has_documents && !is_json ? read_text_rows(std::move(file), limits_)
                                                 : read_example_rows(std::move(file), is_csv(path), limits_, notices_));
  }

  /// The path's sources.
  std::vector<std::unique_ptr<RowSource>> take(RowPacking packing) {
    end_documents();
    std::vector<std::unique_ptr<RowSource>> whole;
    std::vector<std::unique_ptr<RowSource>> short_rows;
    for (auto& source : std::exchange(sources_, {}))
      (packing == RowPacking::kNone || source->is_stream() ? whole : short_rows).push_back(std::move(source));
    if (!short_rows.empty())
      whole.push_back(packed(std::move(short_rows), limits_.seq_len, packing == RowPacking::kTight));
    return whole;
  }

 private:
  void add_checksum(uint64_t of_file) {
    dataset_.checksum_ = fold(dataset_.checksum_, of_file);
    dataset_.paths_.back().checksum = fold(dataset_.paths_.back().checksum, of_file);
  }

  void check_tokenizer(const TokenFile& file) {
    if (!limits_.coding->files().contains(kTokenizerName))
      limits_.coding->adopt(file.tokenizer(), file.layout.file.string());
    if (!fingerprint_) fingerprint_ = limits_.coding->tokenizer()->fingerprint();
    if (file.fingerprint == fingerprint_) return;
    refuse(
        "{}: was written with the tokenizer of {}, which is not that of {}; tokenize it again, or set model.tokenizer",
        file.layout.file.string(), file.tokenizer_name, limits_.coding->tokenizer()->place());
  }

  void add_array(const TokenLayout& layout, uint64_t checksum) {
    end_documents();
    const RowSource& source = *sources_.emplace_back(rows_of_stream(TokenArray(layout), limits_));
    checksum = fold(checksum, layout.count);
    for (const int32_t id : TokenArray(layout).read(0, source.rows() > 0 ? 4096 : 0, limits_.vocabulary))
      checksum = fold(checksum, id);
    add_checksum(checksum);
  }

  void add_documents(const Path& path, int64_t bytes) {
    documents_.push_back(path);
    raw_bytes_ += bytes;
    if (raw_bytes_ <= kMostRawTextBytes) return;
    refuse(
        "{}: with it, {} has over {} of text, which every rank would tokenize at every start; run weft-data tokenize "
        "on it once",
        path.string(), key_, format_bytes(kMostRawTextBytes));
  }

  void end_documents() {
    if (documents_.empty()) return;
    Ids ids;
    tokenize_documents(documents_, *limits_.coding->tokenizer(), {limits_.threads, limits_.columns.text},
                       [&](const Passage& passage) { ids.insert(ids.end(), passage.ids.begin(), passage.ids.end()); });
    sources_.push_back(rows_of_stream(std::move(ids), documents_.front().string(), limits_));
    dataset_.document_ends_.insert(limits_.coding->tokenizer()->end_of_text());
    documents_.clear();
  }

  Dataset& dataset_;
  const std::string& key_;
  const RowLimits& limits_;
  std::vector<std::string>& notices_;
  std::vector<std::unique_ptr<RowSource>> sources_;
  std::vector<Path> documents_;
  int64_t raw_bytes_ = 0;
  std::optional<uint64_t> fingerprint_;
};

Dataset::Dataset(const std::vector<Path>& paths, const std::string& key, const RowLimits& limits,
                 std::vector<std::string>& notices, RowPacking packing) {
  Reader reader(*this, key, limits, notices);
  for (const Path& pattern : paths) {
    RowRange& own = paths_.emplace_back(RowRange{pattern.string(), ends_.empty() ? 0 : ends_.back()});
    // A shell's glob may have named both files of a Megatron pair.
    const bool is_index =
        pattern.extension() == ".idx" && std::ranges::count(paths, Path(pattern).replace_extension(".bin")) > 0;
    for (const Path& path : is_index ? std::vector<Path>() : files_named_by(pattern, key)) reader.read(path);
    for (auto& source : reader.take(packing)) {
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
