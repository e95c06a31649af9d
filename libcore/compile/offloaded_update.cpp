#include "compile/offloaded_update.hpp"

#include <algorithm>

#include "memory/chunking.hpp"

namespace weft {
namespace {

constexpr size_t kTilesAtOnce = 3;

int64_t tile_elements_for(int64_t elements) {
  constexpr int64_t kUsualTile = int64_t{1} << 22;
  constexpr int64_t kFewestTiles = 128;  // or the room for tiles would undo much of the saving
  constexpr int64_t kMostTiles = 2048;   // or planning a huge model would take minutes
  return round_up(std::clamp(kUsualTile, ceil_div(elements, kMostTiles), ceil_div(elements, kFewestTiles)),
                  kParameterAlignment);
}

}  // namespace

OffloadedUpdate::OffloadedUpdate(PipelineRank& pp_rank, bool store_is_file, int64_t elements)
    : pp_rank_(pp_rank), computes_in_store_(!store_is_file), tile_elements_(tile_elements_for(elements)) {}

void OffloadedUpdate::add(const Compute& whole) {
  const int64_t elements = whole.inputs[0].type.elements();
  for (int64_t first = 0; first < elements; first += tile_elements_)
    add_tile(whole, first, std::min(tile_elements_, elements - first));
}

void OffloadedUpdate::add_tile(const Compute& whole, int64_t first, int64_t count) {
  Tile tile;
  std::map<int, Operand> staged;  // by the buffer that it stands for
  std::map<DType, int> taken;
  const auto bring = [&](const Operand& all, bool is_read) {
    if (all.type.rank() == 0) return scalar_near_tiles(all, tile);
    Operand home = all.view(first, {count});
    if (pp_rank_.is_stored(home) == computes_in_store_) return home;
    const auto [room, is_new] = staged.try_emplace(home.buffer);
    if (is_new) room->second = staging(taken[home.type.dtype]++, home.type);
    (is_read ? tile.coming : tile.going)
        .push_back(pp_rank_.add_chunk_op(is_read ? Copy{home, room->second} : Copy{room->second, home}));
    return room->second;
  };
  Compute step = whole;
  for (Operand& input : step.inputs) input = bring(input, true);
  for (Operand& output : step.outputs) output = bring(output, false);
  tile.step = pp_rank_.add_chunk_op(std::move(step));
  tiles_.push_back(std::move(tile));
}

Operand OffloadedUpdate::scalar_near_tiles(const Operand& scalar, Tile& tile) {
  if (!computes_in_store_) return scalar;
  if (!scalar_.present()) {
    scalar_ = pp_rank_.add_buffer("norm", Pool::kStore, scalar.type);
    tile.coming.push_back(pp_rank_.add_chunk_op(Copy{scalar, scalar_}));
  }
  return scalar_;
}

Operand OffloadedUpdate::staging(int place, const TensorType& type) {
  Operand& room = staging_[{tiles_.size() % kTilesAtOnce, type.dtype, place}];
  if (!room.present())
    room =
        pp_rank_.add_buffer("tile", computes_in_store_ ? Pool::kStore : Pool::kStaging, {type.dtype, {tile_elements_}});
  return room.view(0, type.shape);
}

void OffloadedUpdate::run_here() {
  const auto emit = [&](int tile, MoveKind kind, std::vector<int> Tile::* chunk_ops) {
    if (tile < 0 || tile >= count_of(tiles_)) return;
    for (const int chunk_op : tiles_[tile].*chunk_ops) pp_rank_.add_move_to_update(kind, chunk_op);
  };
  for (int tile = -1; tile < count_of(tiles_) + 2; ++tile) {
    emit(tile - 2, MoveKind::kFinish, &Tile::going);
    emit(tile + 1, MoveKind::kStart, &Tile::coming);
    emit(tile, MoveKind::kFinish, &Tile::coming);
    if (tile >= 0 && tile < count_of(tiles_)) pp_rank_.add_move_to_update(MoveKind::kRun, tiles_[tile].step);
    emit(tile, MoveKind::kStart, &Tile::going);
  }
  tiles_.clear();
}

}  // namespace weft
