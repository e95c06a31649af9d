#include "compile/offloaded_update.hpp"

#include <algorithm>
#include <map>

#include "memory/chunking.hpp"

namespace weft {
namespace {

// Places among AdamW's operands. Those before the gradient are both inputs and outputs.
constexpr size_t kGradient = 3;  // of its inputs
constexpr size_t kNorm = 4;
constexpr size_t kRounded = 3;  // of its outputs

constexpr size_t kTilesAtOnce = 3;

/// Indices of chores.
struct Tile {
  std::vector<int> coming, going;
  int step = kNone;
};

class Tiler {
 public:
  Tiler(Stage& stage, bool store_is_file, int64_t tile_elements)
      : stage_(stage), steps_in_store_(!store_is_file), tile_elements_(tile_elements) {}

  void add(const Compute& whole) {
    const int64_t elements = whole.inputs[0].type.elements();
    for (int64_t first = 0; first < elements; first += tile_elements_) {
      Tile tile;
      Compute step = whole;
      auto bring = [&, next = size_t{0}](const Operand& all, bool is_read, bool is_written) mutable {
        Operand home = all.view(first, {std::min(tile_elements_, elements - first)});
        const size_t place = next++;
        if (stage_.is_stored(home) == steps_in_store_) return home;
        Operand staged = staging(place, home.type);
        if (is_read) tile.coming.push_back(chore(Copy{home, staged}));
        if (is_written) tile.going.push_back(chore(Copy{staged, home}));
        return staged;
      };
      for (size_t i = 0; i < kGradient; ++i) step.inputs[i] = step.outputs[i] = bring(whole.inputs[i], true, true);
      step.inputs[kGradient] = bring(whole.inputs[kGradient], true, false);
      if (step.outputs.size() > kRounded) step.outputs[kRounded] = bring(whole.outputs[kRounded], false, true);
      if (steps_in_store_ && !norm_.present()) {
        norm_ = stage_.add_buffer("norm", Pool::kStore, whole.inputs[kNorm].type);
        tile.coming.push_back(chore(Copy{whole.inputs[kNorm], norm_}));
      }
      if (steps_in_store_) step.inputs[kNorm] = norm_;
      tile.step = chore(std::move(step));
      tiles_.push_back(std::move(tile));
    }
  }

  void add_moves() const {
    const auto emit = [&](int tile, MoveKind kind, std::vector<int> Tile::* chores) {
      if (tile < 0 || tile >= count_of(tiles_)) return;
      for (const int chore : tiles_[tile].*chores) move(kind, chore);
    };
    for (int tile = -1; tile < count_of(tiles_) + 2; ++tile) {
      emit(tile - 2, MoveKind::kFinish, &Tile::going);
      emit(tile + 1, MoveKind::kStart, &Tile::coming);
      emit(tile, MoveKind::kFinish, &Tile::coming);
      if (tile >= 0 && tile < count_of(tiles_)) move(MoveKind::kRun, tiles_[tile].step);
      emit(tile, MoveKind::kStart, &Tile::going);
    }
  }

 private:
  void move(MoveKind kind, int chore) const {
    stage_.moves.push_back({count_of(stage_.timeline) - 1, count_of(stage_.update), kind, chore});
  }

  int chore(Instruction instruction) {
    stage_.chores.push_back(std::move(instruction));
    return count_of(stage_.chores) - 1;
  }

  Operand staging(size_t operand, const TensorType& type) {
    Operand& room = staging_[{tiles_.size() % kTilesAtOnce, operand}];
    if (!room.present())
      room = stage_.add_buffer("tile", steps_in_store_ ? Pool::kStore : Pool::kStaging, {type.dtype, {tile_elements_}});
    return room.view(0, type.shape);
  }

  Stage& stage_;
  bool steps_in_store_;
  int64_t tile_elements_;
  Operand norm_;
  std::map<std::pair<size_t, size_t>, Operand> staging_;
  std::vector<Tile> tiles_;
};

}  // namespace

void add_offloaded_update(const std::vector<Compute>& steps, bool store_is_file, Stage& stage) {
  constexpr int64_t kUsualTile = int64_t{1} << 22;
  constexpr int64_t kFewestTiles = 128;  // or the room for tiles would undo much of the saving
  constexpr int64_t kMostTiles = 2048;   // or planning a huge model would take minutes
  int64_t elements = 0;
  for (const Compute& step : steps) elements += step.inputs[0].type.elements();
  Tiler tiler(stage, store_is_file,
              round_up(std::clamp(kUsualTile, ceil_div(elements, kMostTiles), ceil_div(elements, kFewestTiles)),
                       kParameterAlignment));
  for (const Compute& step : steps) tiler.add(step);
  tiler.add_moves();
}

}  // namespace weft
