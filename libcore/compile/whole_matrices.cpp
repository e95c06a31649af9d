#include "compile/whole_matrices.hpp"

#include <map>

#include "base/text.hpp"
#include "compile/lower_reshard.hpp"
#include "graph/ops/rearrange.hpp"

namespace weft {
namespace {

/// A round's buffer has a whole chunk for each replica that takes part.
constexpr int kMostSharingReplicas = 8;

/// Equal for the chunks that one round can take together.
std::string layout_key(const Chunk& chunk, const PipelineRank& pp_rank, const Mesh& mesh) {
  std::string key = fmt::format("{} {} {}", chunk.shards, chunk.stride, chunk.gradient.type.elements());
  for (const int index : chunk.parameters) {
    const ParameterShard& shard = pp_rank.parameters[index];
    const auto [rows, columns] = shard.local_matrix();
    key += fmt::format(" {} {} {} {} {}", shard.first, shard.matrices(), rows, columns, shard.weight.pitch.stride);
    for (const Axes& axes : shard.matrix_axes()) key += "," + mesh.names(axes);
  }
  return key;
}

Axes axes_within_matrices(const ParameterShard& shard) {
  auto [axes, of_columns] = shard.matrix_axes();
  axes.insert(axes.end(), of_columns.begin(), of_columns.end());
  return axes;
}

/// The rounds of chunks with one layout.
class RoundWriter {
 public:
  RoundWriter(const std::vector<MatrixChunk>& alike, Operand& staging, Program& program, PipelineRank& pp_rank)
      : alike_(alike),
        staging_(staging),
        program_(program),
        pp_rank_(pp_rank),
        mesh_(program.mesh),
        any_(pp_rank.chunks[alike.front().chunk]),
        splitting_(pp_rank.parameters[any_.parameters.front()].weight.spec.splitting_axes()),
        holders_{axes_within_matrices(pp_rank.parameters[any_.parameters.front()]), {}, any_.sharers()},
        part_(any_.gradient.type.elements()) {
    choose_replicas();
  }

  void run() {
    const size_t width = static_cast<size_t>(size_of_group(holders_)) * size_of_group(replicas_);
    for (size_t first = 0; first < alike_.size(); first += width)
      add_round(std::span(alike_).subspan(first, std::min(width, alike_.size() - first)));
  }

 private:
  [[nodiscard]] int size_of_group(const Group& group) const { return mesh_.size(group.axes) * group.part.size; }

  void choose_replicas() {
    const Axes unused = without(mesh_.stage_axes(), splitting_);
    const int all = mesh_.size(unused) / any_.shards;
    if (count_of(alike_) > size_of_group(holders_)) {
      const Axes beside_zero = without(unused, mesh_.zero_axes());
      for (const int axis : beside_zero) {
        if (mesh_.size(replicas_.axes) * mesh_.size(Axes{axis}) <= kMostSharingReplicas) replicas_.axes.push_back(axis);
      }
      for (const int64_t size : divisors_of(all / mesh_.size(beside_zero))) {
        if (size > 1 && size * mesh_.size(replicas_.axes) <= kMostSharingReplicas)
          replicas_.part = {static_cast<int>(size), any_.shards * any_.stride};
      }
    }
    if (size_of_group(replicas_) < all) program_.target.repeats_products = true;
  }

  Operand scratch(const char* name, int64_t elements) {
    return pp_rank_.add_buffer(name, Pool::kScratch, {DType::kF32, {elements}});
  }

  void add_collective(CollectiveKind kind, const Group& group, const Operand& input, const Operand& output) {
    pp_rank_.update.emplace_back(Collective{kind, program_.group(group), input, output, "whole matrices"});
  }

  void add_round(std::span<const MatrixChunk> round) {
    const int64_t own_elements = size_of_group(holders_) * part_;
    const int64_t all_elements = size_of_group(replicas_) * own_elements;
    const bool is_stored = std::ranges::any_of(
        round, [&](const MatrixChunk& own) { return pp_rank_.is_stored(pp_rank_.chunks[own.chunk].gradient); });
    if (all_elements == part_ && !is_stored) return transform_chunk(pp_rank_.chunks[round.front().chunk].gradient);

    const auto packed = [&] { return is_stored ? staged(all_elements) : scratch("parts", all_elements); };
    const Operand sent = packed();
    for (int64_t i = 0; i < std::ssize(round); ++i)
      copy(pp_rank_.chunks[round[i].chunk].gradient, sent.view(i * part_, {part_}));
    if (const int64_t used = std::ssize(round) * part_; used < all_elements)
      pp_rank_.update.emplace_back(Copy{{}, sent.view(used, {all_elements - used})});

    Operand own = replicas_.is_lone() ? sent : replicas_share(sent, own_elements);
    if (holders_.is_lone()) {
      transform_chunk(own);
    } else {
      const Operand whole = scratch("whole", own_elements);
      add_collective(CollectiveKind::kAllToAll, holders_, own, whole);
      transform_chunk(whole);
      own = replicas_.is_lone() ? packed() : scratch("parts", own_elements);
      add_collective(CollectiveKind::kAllToAll, holders_, whole, own);
    }
    const Operand received = replicas_.is_lone() ? own : packed();
    if (!replicas_.is_lone()) add_collective(CollectiveKind::kAllGather, replicas_, own, received);
    for (int64_t i = 0; i < std::ssize(round); ++i)
      copy(received.view(i * part_, {part_}), pp_rank_.chunks[round[i].chunk].gradient);
  }

  /// Copies to and from the store are moves, which cannot use scratch.
  Operand staged(int64_t elements) {
    if (!staging_.present()) staging_ = pp_rank_.add_buffer("parts", Pool::kStaging, {DType::kF32, {elements}});
    int64_t& bytes = pp_rank_.buffers[staging_.buffer].bytes;
    bytes = std::max(bytes, elements * size_of(DType::kF32));
    return staging_.view(0, {elements});
  }

  void copy(const Operand& from, const Operand& to) {
    if (!pp_rank_.is_stored(from) && !pp_rank_.is_stored(to)) return pp_rank_.update.push_back(plain_copy(from, to));
    const int chunk_op = pp_rank_.add_chunk_op(Copy{from, to});
    for (const MoveKind kind : {MoveKind::kStart, MoveKind::kFinish}) pp_rank_.add_move_to_update(kind, chunk_op);
  }

  Operand replicas_share(const Operand& all, int64_t elements) {
    Rearrange slice;
    slice.run = elements;
    slice.starts.clear();
    for (int rank = 0; rank < mesh_.size(mesh_.stage_axes()); ++rank)
      slice.starts.push_back(replicas_.place_of(mesh_, rank) * elements);
    Operand own = scratch("parts", elements);
    pp_rank_.update.push_back(rearranged(std::move(slice), all, own, mesh_.stage_axes()));
    return own;
  }

  /// Where a matrix's elements lie, once every holder's part of its chunk is here.
  [[nodiscard]] Rearrange places_of_matrix(const ParameterShard& shard) const {
    const auto [rows, columns] = shard.local_matrix();
    Rearrange places;
    const auto add_loops = [&](const Axes& axes) {
      for (const int axis : axes) {
        const Axes inner(std::ranges::find(holders_.axes, axis) + 1, holders_.axes.end());
        places.loops.push_back({mesh_.size(Axes{axis}), int64_t{mesh_.size(inner)} * any_.shards * part_});
      }
    };
    add_loops(shard.matrix_axes()[0]);
    places.loops.push_back({rows, shard.weight.pitch.is_strided() ? shard.weight.pitch.stride : columns});
    add_loops(shard.matrix_axes()[1]);
    places.run = columns;
    return places;
  }

  void transform_chunk(const Operand& whole) {
    for (const int index : any_.parameters) {
      const ParameterShard& shard = pp_rank_.parameters[index];
      for (int64_t i = 0; i < shard.matrices(); ++i) {
        const int64_t first = shard.first + i * product_of(shard.local_matrix());
        transform_matrix(shard, whole.view(first, {whole.type.elements() - first}));
      }
    }
  }

  /// `rest` starts where the matrix does.
  void transform_matrix(const ParameterShard& shard, const Operand& rest) {
    const Shape shape{shard.local_matrix()[0] * mesh_.size(shard.matrix_axes()[0]),
                      shard.local_matrix()[1] * mesh_.size(shard.matrix_axes()[1])};
    const bool is_in_place = holders_.axes.empty() && !shard.weight.pitch.is_strided();
    const Operand matrix = (is_in_place ? rest : scratch("matrix", product_of(shape))).view(0, shape);
    Rearrange places = places_of_matrix(shard);
    if (!is_in_place) pp_rank_.update.push_back(rearranged(places, rest, matrix));
    std::ranges::move(alike_.front().rule->transform(matrix, shard.weight.type.dtype, pp_rank_),
                      std::back_inserter(pp_rank_.update));
    places.scatters = true;
    if (!is_in_place) pp_rank_.update.push_back(rearranged(places, matrix, rest));
  }

  const std::vector<MatrixChunk>& alike_;
  Operand& staging_;
  Program& program_;
  PipelineRank& pp_rank_;
  const Mesh& mesh_;
  const Chunk& any_;
  Axes splitting_;
  Group holders_;   ///< of different parts of the same matrices
  Group replicas_;  ///< of one part, among which the chunks are divided
  int64_t part_;
};

}  // namespace

void transform_whole_matrices(const std::vector<MatrixChunk>& chunks, Program& program, PipelineRank& pp_rank) {
  std::map<std::string, std::vector<MatrixChunk>> by_layout;
  for (const MatrixChunk& own : chunks)
    by_layout[layout_key(pp_rank.chunks[own.chunk], pp_rank, program.mesh)].push_back(own);
  Operand staging;
  for (const auto& [key, alike] : by_layout) RoundWriter(alike, staging, program, pp_rank).run();
}

}  // namespace weft
