#include "checkpoint/pieces.hpp"

#include <algorithm>
#include <bit>

#include "base/random.hpp"

namespace weft {
namespace {

constexpr int64_t kPieceElements = int64_t{1} << 20;

/// The flat indices, from `start`, of a box within dimensions `begin` to `end`.
std::vector<Interval> flatten(const Shape& global, const Shape& local, const Shape& origin, size_t begin, size_t end,
                              int64_t start) {
  std::vector<Interval> intervals{{0, 1}};
  for (size_t dim = begin; dim < end; ++dim) {
    std::vector<Interval> finer;
    for (const auto& [first, count] : intervals) {
      if (local[dim] == global[dim]) {
        finer.push_back({first * global[dim], count * global[dim]});
        continue;
      }
      for (int64_t outer = first; outer < first + count; ++outer)
        finer.push_back({outer * global[dim] + origin[dim], local[dim]});
    }
    intervals = std::move(finer);
  }
  for (Interval& interval : intervals) interval.first += start;
  return intervals;
}

/// The stored rows of a shard.
std::vector<Interval> rows_of(const Storage& storage, const Shape& global, const Shape& local, const Shape& origin) {
  if (storage.row_stride == 0) return flatten(global, local, origin, 0, storage.row_dims, storage.first_row);
  std::vector<Interval> rows;
  for (int64_t entry = origin[0]; entry < origin[0] + local[0]; ++entry) {
    std::ranges::copy(
        flatten(global, local, origin, 1, storage.row_dims, storage.first_row + entry * storage.row_stride),
        std::back_inserter(rows));
  }
  return rows;
}

std::vector<Piece> cut(const std::vector<Interval>& rows, const std::vector<Interval>& columns, int64_t stored_rows) {
  const int64_t width = Region{{0, 1}, columns}.elements();
  const int64_t most_rows = std::max<int64_t>(1, kPieceElements / width);
  std::vector<Piece> pieces;
  int64_t rows_before = 0;
  for (const auto& [first, count] : rows) {
    const int64_t end = std::min(first + count, stored_rows);
    for (int64_t row = first; row < end; row += most_rows) {
      pieces.push_back({(rows_before + row - first) * width, {{row, std::min(most_rows, end - row)}, columns}});
    }
    rows_before += count;
  }
  return pieces;
}

/// The columns at places `first` to `end` among these.
std::vector<Interval> some_of(const std::vector<Interval>& columns, int64_t first, int64_t end) {
  std::vector<Interval> some;
  int64_t before = 0;
  for (const Interval& run : columns) {
    const int64_t from = std::max(first, before);
    const int64_t to = std::min(end, before + run.count);
    if (from < to) some.push_back({run.first + from - before, to - from});
    before += run.count;
  }
  return some;
}

/// The pieces' elements that lie in `kept`, counted from its start. It may begin or end inside a row.
std::vector<Piece> clipped(const std::vector<Piece>& pieces, const Interval& kept) {
  std::vector<Piece> inside;
  for (const Piece& piece : pieces) {
    const auto& [rows, columns] = piece.region;
    const int64_t width = piece.region.elements() / rows.count;
    const int64_t start = piece.local_first - kept.first;
    const int64_t end = std::min(width * rows.count, kept.count - start);
    for (int64_t at = std::max<int64_t>(0, -start); at < end; at += inside.back().region.elements()) {
      const int64_t column = at % width;
      const int64_t whole_rows = column == 0 ? (end - at) / width : 0;
      inside.push_back({start + at,
                        {{rows.first + at / width, std::max<int64_t>(1, whole_rows)},
                         whole_rows > 0 ? columns : some_of(columns, column, column + end - at)}});
    }
  }
  return inside;
}

/// The same for a shard whose rows lie apart. `kept` then counts what lies between them too.
std::vector<Piece> clipped(const std::vector<Piece>& pieces, const Interval& kept, const Pitch& pitch) {
  if (!pitch.is_strided()) return clipped(pieces, kept);
  const auto own_before = [&](int64_t place) {
    return place <= 0 ? 0 : place / pitch.stride * pitch.width + std::min(place % pitch.stride, pitch.width);
  };
  const int64_t first = own_before(kept.first);
  std::vector<Piece> inside = clipped(pieces, {first, own_before(kept.first + kept.count) - first});
  for (Piece& piece : inside) {
    const int64_t own = first + piece.local_first;
    piece.local_first = own / pitch.width * pitch.stride + own % pitch.width - kept.first;
  }
  return inside;
}

/// How a piece lies in its chunk.
Pitch pitch_of(const ParameterShard& shard, const Piece& piece) {
  return piece.region.rows.count > 1 ? shard.weight.pitch : Pitch{};
}

Spot spot_of(const Operand& operand, const RankState& state) {
  return {state.pp_rank().offset_of(operand) + state.program.own_offset(operand, state.rank),
          state.pp_rank().is_stored(operand)};
}

void write_operand(const RankState& state, const Operand& to, const Pitch& pitch, const Piece& piece,
                   std::span<const float> values) {
  if (!to.present()) return;
  if (!pitch.is_strided()) return state.arena.write(spot_of(to, state), to.type.dtype, piece.local_first, values);
  std::vector<float> all(pitch.extent(std::ssize(values)));
  state.arena.read(spot_of(to, state), to.type.dtype, piece.local_first, all);
  for (int64_t row = 0; row < piece.region.rows.count; ++row)
    std::copy_n(&values[row * pitch.width], pitch.width, &all[row * pitch.stride]);
  state.arena.write(spot_of(to, state), to.type.dtype, piece.local_first, all);
}

}  // namespace

int64_t Region::elements() const {
  int64_t width = 0;
  for (const Interval& interval : columns) width += interval.count;
  return rows.count * width;
}

std::vector<Piece> pieces_of(const ParameterShard& shard, const Program& program, int rank) {
  const Mesh& mesh = program.mesh;
  const Chunk& chunk = program.pp_rank_of(rank).chunks.at(shard.chunk);
  const Storage& storage = shard.parameter.storage;
  const Shape global = shard.parameter.shape();
  const Shape& local = shard.weight.type.shape;
  const Shape origin = shard_origin(local, shard.weight.spec, mesh, rank);
  const int64_t part = chunk.weight.type.elements();
  const int data_place = mesh.coordinate(rank, mesh.zero_axes()) / chunk.stride;
  std::vector<Piece> pieces = clipped(
      cut(rows_of(storage, global, local, origin),
          flatten(global, local, origin, storage.row_dims, global.size(), storage.first_column), storage.rows()),
      {data_place % chunk.shards * part - shard.first, part}, shard.weight.pitch);
  // Replicas take turns, so that all of them share in a save.
  const Axes replica_axes = without(mesh.stage_axes(), shard.weight.spec.splitting_axes());
  const Axes beside_data = without(replica_axes, mesh.zero_axes());
  const int replicas = mesh.size(replica_axes) / chunk.shards;
  const int groups = replicas / mesh.size(beside_data);
  const int replica = mesh.coordinate(rank, beside_data) * groups + data_place / chunk.shards % groups;
  uint64_t turn = hash_name(shard.parameter.name) % replicas;
  for (Piece& piece : pieces) piece.is_owned = shard.is_home && static_cast<int>(turn++ % replicas) == replica;
  return pieces;
}

std::vector<Piece> pieces_of(const Storage& whole_tensor) {
  return cut({{0, whole_tensor.rows()}}, {{0, whole_tensor.columns()}}, whole_tensor.rows());
}

std::vector<Piece> pieces_within(const ParameterShard& shard, const Piece& piece, const Interval& positions) {
  const Region& region = piece.region;
  const int64_t stride = shard.parameter.storage.columns();
  const int64_t width = region.elements() / region.rows.count;
  const auto elements_before = [&](int64_t position) {
    const int64_t at = std::clamp<int64_t>(position - region.rows.first * stride, 0, region.rows.count * stride);
    int64_t count = at / stride * width;
    for (const Interval& run : region.columns) count += std::clamp<int64_t>(at % stride - run.first, 0, run.count);
    return count;
  };
  const int64_t first = elements_before(positions.first);
  std::vector<Piece> inside =
      clipped({{0, region}}, {first, elements_before(positions.first + positions.count) - first});
  const Pitch pitch = pitch_of(shard, piece);
  for (Piece& part : inside) {
    const int64_t own = first + part.local_first;
    part.local_first = piece.local_first + (pitch.is_strided() ? own / width * pitch.stride + own % width : own);
  }
  return inside;
}

void for_each_run(const Storage& storage, const Region& region,
                  const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  const int64_t stride = storage.columns();
  if (region.elements() == region.rows.count * stride) return visit(region.rows.first * stride, 0, region.elements());
  int64_t at = 0;
  for (int64_t row = region.rows.first; row < region.rows.first + region.rows.count; ++row) {
    for (const auto& [first, count] : region.columns) {
      visit(row * stride + first, at, count);
      at += count;
    }
  }
}

uint64_t checksum(int64_t first_position, std::span<const float> values) {
  uint64_t sum = 0;
  for (size_t i = 0; i < values.size(); ++i) sum += fold(std::bit_cast<uint32_t>(values[i]), first_position + i);
  return sum;
}

uint64_t checksum(const Storage& storage, const Region& region, std::span<const float> values) {
  uint64_t sum = 0;
  for_each_run(storage, region, [&](int64_t position, int64_t at, int64_t count) {
    sum += checksum(position, values.subspan(at, count));
  });
  return sum;
}

void RankState::read(const ParameterShard& shard, StateKind kind, const Piece& piece, std::span<float> values) const {
  beat();
  const Operand from = pp_rank().chunks[shard.chunk].state(kind);
  if (!from.present()) return std::fill(values.begin(), values.end(), 0.0F);
  const Pitch pitch = pitch_of(shard, piece);
  if (!pitch.is_strided()) return arena.read(spot_of(from, *this), from.type.dtype, piece.local_first, values);
  // One long transfer costs less than one for each row.
  std::vector<float> all(pitch.extent(std::ssize(values)));
  arena.read(spot_of(from, *this), from.type.dtype, piece.local_first, all);
  for (int64_t row = 0; row < piece.region.rows.count; ++row)
    std::copy_n(&all[row * pitch.stride], pitch.width, &values[row * pitch.width]);
}

void RankState::write(const ParameterShard& shard, StateKind kind, const Piece& piece,
                      std::span<const float> values) const {
  beat();
  const Chunk& chunk = pp_rank().chunks[shard.chunk];
  write_operand(*this, chunk.state(kind), pitch_of(shard, piece), piece, values);
  if (kind == kMaster && chunk.weight.buffer != chunk.master.buffer)
    write_operand(*this, chunk.weight, pitch_of(shard, piece), piece, values);
}

void fill_state(const RankState& state, StateKind kind, const PieceReader& read, Parameters which) {
  std::vector<float> values;
  for (const ParameterShard& shard : state.pp_rank().parameters) {
    if (which == Parameters::kOfBase && !shard.parameter.is_of_base) continue;
    for (const Piece& piece : pieces_of(shard, state.program, state.rank)) {
      values.resize(piece.region.elements());
      read(shard.parameter, piece, values);
      state.write(shard, kind, piece, values);
    }
  }
}

uint64_t stream_tensor(const Parameter& parameter, const PieceReader& read,
                       const std::function<void(std::span<const float>)>& sink) {
  std::vector<float> values;
  uint64_t sum = 0;
  for (const Piece& piece : pieces_of(parameter.storage)) {
    values.resize(piece.region.elements());
    read(parameter, piece, values);
    sum += checksum(parameter.storage, piece.region, values);
    sink(values);
  }
  return sum;
}

}  // namespace weft
