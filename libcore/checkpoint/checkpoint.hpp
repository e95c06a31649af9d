// The checkpoint format, which docs/checkpoints.md specifies, and its reader.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "checkpoint/pieces.hpp"
#include "data/order.hpp"
#include "io/safetensors.hpp"
#include "tokenizer/model_tokenizer.hpp"

namespace weft {

inline constexpr uint64_t kCheckpointVersion = 1;
inline constexpr const char* kVersionAttribute = "weft_checkpoint_version";
inline constexpr const char* kChecksumAttribute = "checksum";
inline constexpr const char* kRecordName = "/run";
inline constexpr const char* kFilesPrefix = "/files/";

/// A group of the file, with one dataset for each of the model's tensors.
struct Section {
  const char* prefix;
  StateKind kind;
};
inline constexpr std::array kSections{Section{"/model/", &Chunk::master},
                                      Section{"/optimizer/exp_avg/", &Chunk::first_moment},
                                      Section{"/optimizer/exp_avg_sq/", &Chunk::second_moment}};
inline constexpr const Section& kModelSection = kSections[0];

/// The checkpoint with the lowest held-out loss so far.
struct BestCheckpoint {
  int64_t step = 0;  ///< 0 for none
  double loss = 0;
  bool is_extra = false;  ///< whether it was saved only for that, and so goes when another is better
  uint64_t held_out = 0;  ///< a checksum of the rows that the loss is on
};

/// All that a checkpoint holds besides tensors.
struct RunRecord {
  int64_t step = 0;
  int64_t rows_taken = 0;  ///< by all steps so far; the next step goes on from here, whatever its batch
  int64_t data_rows = 0;
  bool tokens_are_bytes = false;
  std::string config;  ///< the model's config.json
  std::string job;     ///< TOML, with every default filled in
  std::vector<Storage> tensors;
  int64_t steps_skipped = 0;       ///< that made no update
  int64_t nonfinite_streak = 0;    ///< of the last steps
  std::string data_checksum = {};  ///< empty in a file that has none
  CompanionFiles files = {};
  bool is_pretrained = false;  ///< whether the first run started from published weights

  // A file may lack any of the rest.
  std::optional<int64_t> tokens_taken = std::nullopt;
  DataPlace data_place = {};
  int64_t first_step = 0, first_row = 0;  ///< where its length and schedule count from: for a branch, the branch
  uint64_t weights_checksum = 0;          ///< of model.path's weights, if it started from them
  uint64_t rows_checksum = 0;             ///< of some training rows' tokens
  int64_t origin_step = 0;                ///< these two are of the checkpoint that it branched from
  uint64_t origin_checksum = 0;
  int64_t context = 0;   ///< the longest data.seq_len that it has had
  Ids stop_tokens = {};  ///< that its documents and answers ended in
  BestCheckpoint best = {};
};

std::string to_json(const RunRecord& record);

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

/// Reads without MPI, so any number of ranks or a login node may open one.
class Checkpoint {
 public:
  explicit Checkpoint(const Path& path);

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] const RunRecord& record() const { return record_; }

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
  Path path_;
  Hdf5File file_;
  RunRecord record_;
};

/// It does not check them.
PieceReader weights_in(std::shared_ptr<const Checkpoint> checkpoint);

}  // namespace weft
