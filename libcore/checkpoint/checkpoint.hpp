// The checkpoint format, which docs/checkpoints.md specifies, and its reader.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "checkpoint/pieces.hpp"
#include "checkpoint/run_record.hpp"
#include "io/hdf5.hpp"
#include "io/safetensors.hpp"

namespace weft {

inline constexpr uint64_t kCheckpointVersion = 1;

/// A group of the file, with one dataset for each of the model's tensors.
struct Section {
  const char* prefix;
  StateKind kind;
};
inline constexpr std::array kSections{Section{"/model/", &Chunk::master},
                                      Section{"/optimizer/exp_avg/", &Chunk::first_moment},
                                      Section{"/optimizer/exp_avg_sq/", &Chunk::second_moment}};
inline constexpr const Section& kModelSection = kSections[0];

/// The tensors' datasets, numbered section by section, and their values as one run.
class Datasets {
 public:
  Datasets() = default;
  explicit Datasets(std::vector<Storage> tensors, std::span<const Section> sections = kSections);

  [[nodiscard]] std::span<const Section> sections() const { return sections_; }
  [[nodiscard]] size_t size() const { return starts_.size() - 1; }
  [[nodiscard]] size_t of(const Section& section, const Storage& tensor) const {
    return (&section - kSections.data()) * tensors_.size() + index_.at(tensor.name);
  }
  [[nodiscard]] const Section& section(size_t dataset) const { return sections_[dataset / tensors_.size()]; }
  [[nodiscard]] const Storage& tensor(size_t dataset) const { return tensors_[dataset % tensors_.size()]; }
  [[nodiscard]] std::string name(size_t dataset) const { return section(dataset).prefix + tensor(dataset).name; }
  [[nodiscard]] int64_t first(size_t dataset) const { return starts_[dataset]; }
  [[nodiscard]] int64_t elements() const { return starts_.back(); }

  /// Calls visit(dataset, position in it, values) for each dataset's part of the values from `first` on.
  void for_each_part(int64_t first, std::span<float> values,
                     const std::function<void(size_t, int64_t, std::span<float>)>& visit) const;
  /// Adds to each dataset's checksum.
  void add_to(std::vector<uint64_t>& checksums, int64_t first, std::span<float> values) const;

 private:
  std::vector<Storage> tensors_;
  std::span<const Section> sections_;
  std::map<std::string, size_t> index_;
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
  /// By dataset.
  [[nodiscard]] const std::vector<uint64_t>& checksums() const { return checksums_; }

  /// Some of all its values, as Datasets orders them, in as few calls as their places allow.
  void read(int64_t first, std::span<float> values) const;
  void read(const Section& section, const Storage& tensor, const Region& region, std::span<float> values) const;
  /// Throws unless this is the checksum that the file records.
  void check(const Section& section, const Storage& tensor, uint64_t found) const;
  /// Gives a whole tensor's values to the sink, and then checks them.
  void stream(const Section& section, const Storage& tensor, const ValueSink& sink) const;
  /// Checks every tensor of a section.
  void verify(const Section& section) const;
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
