#pragma once

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "data/file_scan.hpp"
#include "data/files.hpp"
#include "data/order.hpp"

namespace weft {

/// The most text that a job tokenizes for itself, whose ids every rank then holds.
inline constexpr int64_t kMostRawTextBytes = int64_t{256} << 20;

enum class RowPacking : uint8_t { kNone, kInOrder, kTight };

/// The rows of several files, end to end.
class Dataset {
 public:
  /// It opens only the files that limits.index does not know. Refuses files with nothing to predict.
  Dataset(const DataFiles& data, const RowLimits& limits, std::vector<std::string>& notices,
          RowPacking packing = RowPacking::kNone);
  /// Each path may be a glob or a folder. `key` is the job key that named them.
  Dataset(const std::vector<Path>& paths, const std::string& key, const RowLimits& limits,
          std::vector<std::string>& notices, RowPacking packing = RowPacking::kNone)
      : Dataset(list_data(paths, key), limits, notices, packing) {}

  [[nodiscard]] int64_t rows() const { return ends_.back(); }
  [[nodiscard]] Row row(int64_t index) const;
  /// One for each of the paths that it was given.
  [[nodiscard]] const std::vector<RowRange>& paths() const { return paths_; }
  /// One for each file; but documents that follow one another are one stream, and packed rows one source.
  [[nodiscard]] std::vector<RowRange> sources() const;
  /// The tokens that the longest example has before it is cut, or at least seq_len + 1 if any is; 0 without examples.
  [[nodiscard]] int64_t longest_example() const;
  /// Of an encoder-decoder's rows, after they are cut.
  [[nodiscard]] int64_t longest_target() const;
  [[nodiscard]] bool has_streams() const { return std::ranges::any_of(sources_, &RowSource::is_stream); }
  /// The tokens that end the documents of its streams.
  [[nodiscard]] const std::set<int32_t>& document_ends() const { return document_ends_; }
  [[nodiscard]] int64_t files() const { return files_; }
  /// Of the files in order: all of a small one, and samples of a large one. Checkpoints keep it, so it must not change.
  [[nodiscard]] uint64_t checksum() const { return checksum_; }
  [[nodiscard]] bool has_choices() const { return std::ranges::any_of(sources_, &RowSource::has_choices); }
  /// Whether that row is multiple choice.
  [[nodiscard]] bool has_choices(int64_t index) const;
  /// Whether any of it is text that is read as bytes.
  [[nodiscard]] bool has_bytes() const { return has_bytes_; }
  [[nodiscard]] bool awaits_masking() const { return std::ranges::any_of(sources_, &RowSource::awaits_masking); }
  /// Whether a row may hold several, which are to be kept apart.
  [[nodiscard]] bool is_packed() const { return std::ranges::any_of(sources_, &RowSource::is_packed); }
  /// A token file whose documents' ends are not known; empty if there is none.
  [[nodiscard]] const std::string& undivided_file() const { return undivided_file_; }
  /// For each file of JSON Lines or CSV whose rows are plain text.
  [[nodiscard]] const std::vector<RowFields>& first_fields() const { return first_fields_; }
  /// For a classifier, the rows of each class before any packing, and last those without a label.
  [[nodiscard]] const std::vector<int64_t>& class_counts() const { return class_counts_; }
  [[nodiscard]] const std::vector<PartFile>& parts() const { return parts_; }
  /// A checksum of the tokens of some rows of each source. Checkpoints keep it too.
  [[nodiscard]] uint64_t rows_checksum(DataIndex& index) const;

 private:
  class Reader;

  std::vector<std::unique_ptr<RowSource>> sources_;
  std::vector<int64_t> ends_;
  std::vector<RowRange> paths_;
  std::set<int32_t> document_ends_;
  std::string undivided_file_;
  std::vector<RowFields> first_fields_;
  std::vector<int64_t> class_counts_;
  std::vector<PartFile> parts_;
  uint64_t identity_ = 0;  ///< of all that decides its rows
  int64_t files_ = 0;
  bool has_bytes_ = false;
  uint64_t checksum_ = 0;
};

}  // namespace weft
