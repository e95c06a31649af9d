// The checkpoint format, which docs/checkpoints.md specifies, and its reader.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "checkpoint/pieces.hpp"
#include "checkpoint/run_record.hpp"
#include "hf/safetensors.hpp"
#include "io/hdf5.hpp"

namespace weft {

inline constexpr uint64_t kNewestCheckpointVersion = 3;

/// The oldest format that can hold the record: 3 with a base, 2 if a tensor has other state than AdamW's, and else 1.
uint64_t checkpoint_version(const RunRecord& record);

/// Where the file has one kind of a tensor's state: kMaster, or one of its slots.
std::string dataset_name(std::string_view state, const Storage& tensor);

enum class Contents : uint8_t { kWeights, kAllState };

/// The tensors' datasets, and their values as one run: all weights, and then each kind of the optimizer's state.
class Datasets {
 public:
  Datasets() = default;
  explicit Datasets(std::vector<Storage> tensors, Contents contents = Contents::kAllState);

  [[nodiscard]] size_t size() const { return entries_.size(); }
  /// In the file's order.
  [[nodiscard]] const std::vector<size_t>& of(const Storage& tensor) const { return index_.at(tensor.name); }
  [[nodiscard]] std::optional<size_t> of(std::string_view wanted, const Storage& tensor) const;
  [[nodiscard]] std::string_view state(size_t dataset) const { return entries_[dataset].first; }
  [[nodiscard]] const Storage& tensor(size_t dataset) const { return tensors_[entries_[dataset].second]; }
  [[nodiscard]] std::string name(size_t dataset) const { return dataset_name(state(dataset), tensor(dataset)); }
  [[nodiscard]] int64_t first(size_t dataset) const { return starts_[dataset]; }
  [[nodiscard]] int64_t elements() const { return starts_.back(); }

  /// Calls visit(dataset, position in it, values) for each dataset's part of the values from `first` on.
  void for_each_part(int64_t first, std::span<float> values,
                     const std::function<void(size_t, int64_t, std::span<float>)>& visit) const;
  /// Adds to each dataset's checksum.
  void add_to(std::vector<uint64_t>& checksums, int64_t first, std::span<float> values) const;

 private:
  std::vector<Storage> tensors_;
  std::vector<std::pair<std::string, size_t>> entries_;
  std::map<std::string, std::vector<size_t>> index_;
  std::vector<int64_t> starts_{0};
};

/// All of a checkpoint's bytes that come before its tensors' values, which follow as Datasets orders them. Its size
/// does not depend on the checksums.
std::string checkpoint_header(const RunRecord& record, const std::vector<uint64_t>& checksums, int64_t header_bytes);
int64_t checkpoint_header_bytes(const RunRecord& record);

/// A checkpoint that is cut short or fails a checksum. An earlier one may still be whole.
class DamagedCheckpoint : public InputError {
 public:
  DamagedCheckpoint(const Path& path, const std::string& cause)
      : InputError(path.string() + ": is damaged (" + cause + ")") {}

  /// For a program that was asked for this very checkpoint.
  [[noreturn]] void refuse_with_remedy() const {
    refuse("{}; name an earlier checkpoint, or copy this one again", what());
  }
};

/// Reads without MPI, so any number of ranks or a login node may open one. Only what the file holds can make it
/// damaged; a file system that keeps failing gives an IoError.
class Checkpoint {
 public:
  /// With the `header` that another process has read from it, opening it reads nothing.
  explicit Checkpoint(const Path& path, std::string header = {});

  [[nodiscard]] const Path& path() const { return file_.path(); }
  [[nodiscard]] const RunRecord& record() const { return record_; }
  /// Empty for a file whose metadata lies among its values.
  [[nodiscard]] const std::string& header() const { return header_; }
  /// Of its first value, in elements.
  [[nodiscard]] int64_t start() const { return offsets_.at(0) / int64_t{sizeof(float)}; }
  [[nodiscard]] const Datasets& datasets() const { return datasets_; }
  /// By dataset.
  [[nodiscard]] const std::vector<uint64_t>& checksums() const { return checksums_; }

  /// Some of all its values, as Datasets orders them, in as few calls as their places allow.
  void read(int64_t first, std::span<float> values) const;
  void read(std::string_view state, const Storage& tensor, const Region& region, std::span<float> values) const;
  /// Throws unless this is the checksum that the file records.
  void check(std::string_view state, const Storage& tensor, uint64_t found) const;
  /// Gives a whole tensor's values to the sink, and then checks them.
  void stream(std::string_view state, const Storage& tensor, const ValueSink& sink) const;
  void verify(Contents contents) const;
  /// Of all its weights, as the file records them.
  [[nodiscard]] uint64_t weights_checksum() const;

 private:
  void read_contents(const Hdf5File& file);
  /// Returns whether it has a header, and that is whole.
  bool read_header();

  File file_;
  std::string header_;
  RunRecord record_;
  Datasets datasets_;
  std::vector<int64_t> offsets_;  ///< these two by dataset
  std::vector<uint64_t> checksums_;
};

/// It does not check them.
PieceReader weights_in(std::shared_ptr<const Checkpoint> checkpoint);

}  // namespace weft
