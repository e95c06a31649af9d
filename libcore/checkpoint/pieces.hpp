// How a rank's shards map onto whole tensors, which is all that lets one layout read what another wrote.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/arena.hpp"
#include "runtime/progress.hpp"

namespace weft {

struct Interval {
  int64_t first = 0;
  int64_t count = 0;
};

/// Some columns of consecutive rows of a matrix, in row-major order. A vector is a matrix of one column.
struct Region {
  Interval rows;
  std::vector<Interval> columns;

  [[nodiscard]] int64_t elements() const;
};

/// A bounded run of a shard's elements, and the region of the stored tensor that they are.
struct Piece {
  int64_t local_first = 0;  ///< in the part of its chunk that the rank keeps; its rows lie as the shard's do
  Region region;
  bool is_owned = true;  ///< of all the ranks that hold these elements, exactly one owns them
};

/// The pieces of the shard that the rank keeps, without padding.
std::vector<Piece> pieces_of(const ParameterShard& shard, const Program& program, int rank);
std::vector<Piece> pieces_of(const Storage& whole_tensor);

/// What a piece of the shard has of these consecutive positions of the stored tensor.
std::vector<Piece> pieces_within(const ParameterShard& shard, const Piece& piece, const Interval& positions);

/// Calls visit(position in the stored tensor, position in the region, count) for each contiguous run.
void for_each_run(const Storage& storage, const Region& region,
                  const std::function<void(int64_t, int64_t, int64_t)>& visit);

/// The wrapping sum of fold(bits, position) over the region's elements. Regions that tile a tensor add up to its
/// checksum.
uint64_t checksum(const Storage& storage, const Region& region, std::span<const float> values);
/// The same for consecutive elements.
uint64_t checksum(int64_t first_position, std::span<const float> values);

/// One of the tensors that a parameter has in training: kMaster, or one of its optimizer's slots.
using StateKind = std::string_view;

/// What a rank holds of a model.
struct RankState {
  const Program& program;
  int rank;
  Arena& arena;
  Progress* progress = nullptr;  ///< which hears of each piece

  [[nodiscard]] const PipelineRank& pp_rank() const { return program.pp_rank_of(rank); }
  void beat() const {
    if (progress != nullptr) progress->beat();
  }
  /// State that the parameter lacks, such as a frozen one's moments, reads as zeros and takes no writes.
  void read(const ParameterShard& shard, StateKind kind, const Piece& piece, std::span<float> values) const;
  /// Writing the masters writes the weights too, with or without optimizer state.
  void write(const ParameterShard& shard, StateKind kind, const Piece& piece, std::span<const float> values) const;
};

/// Gives the values of one piece of a parameter.
using PieceReader = std::function<void(const Parameter&, const Piece&, std::span<float>)>;

enum class Parameters : uint8_t { kAll, kOfBase };

/// Fills one kind of state on this rank.
void fill_state(const RankState& state, StateKind kind, const PieceReader& read, Parameters which = Parameters::kAll);

/// Gives a whole tensor's values to the sink, and returns their checksum. Only the parameter's Storage and Initial
/// count.
uint64_t stream_tensor(const Parameter& parameter, const PieceReader& read,
                       const std::function<void(std::span<const float>)>& sink);

}  // namespace weft
