#pragma once

#include <map>
#include <tuple>

#include "program/program.hpp"

namespace weft {

/// Runs an update's elementwise ops on offloaded state, a tile at a time. They run on the host in a store that is
/// memory, and on the device if it is a file. What lies on the other side is copied over and back, so that one tile
/// comes and another goes while a third is computed.
class OffloadedUpdate {
 public:
  /// `elements` is the size of all the parts that it will be given.
  OffloadedUpdate(PipelineRank& pp_rank, bool store_is_file, int64_t elements);

  void add(const Compute& whole);
  /// Appends the moves that run what has been added, after the update's instructions so far.
  void run_here();

 private:
  /// Indices of chunk ops.
  struct Tile {
    std::vector<int> coming, going;
    int step = kNone;
  };

  void add_tile(const Compute& whole, int64_t first, int64_t count);
  /// A copy of a scalar, where the tiles are computed.
  Operand scalar_near_tiles(const Operand& scalar, Tile& tile);
  Operand staging(int place, const TensorType& type);

  PipelineRank& pp_rank_;
  bool computes_in_store_;
  int64_t tile_elements_;
  Operand scalar_;
  std::map<std::tuple<size_t, DType, int>, Operand> staging_;
  std::vector<Tile> tiles_;
};

}  // namespace weft
