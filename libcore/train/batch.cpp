#include "train/batch.hpp"

#include <algorithm>

#include "base/zigzag.hpp"
#include "train/arranging.hpp"

namespace weft {
namespace {

/// Lengths come in few steps, since oneDNN makes a kernel for each.
Extent extent_of(const Microbatch& rows, int microbatch, const Program& program) {
  constexpr int64_t kFinestStep = 16;
  constexpr int64_t kMostSteps = 64;
  const PaddingRules& rules = program.padding;
  if (rows.empty() && microbatch > 0 && rules.skips) return {};
  if (!rules.trims) return {program.micro_batch, rules.row_tokens, rules.source_tokens};
  const auto fitting = [&](std::vector<int32_t> Row::* sequence, int64_t most) {
    int64_t longest = 1;
    for (const PlacedRow& placed : rows) longest = std::max(longest, std::ssize(placed.row.*sequence));
    return most == 0 ? 0 : std::min(most, round_up(longest, round_up(ceil_div(most, kMostSteps), kFinestStep)));
  };
  return {std::max<int64_t>(1, std::ssize(rows)), fitting(&Row::tokens, rules.row_tokens),
          fitting(&Row::source, rules.source_tokens)};
}

/// Pads a pair's chosen answer, so that the rejected one starts there.
void spread_pair(Row& row, int64_t rejected_start) {
  const int64_t chosen = std::ranges::count(row.segments, 1);
  for (const auto values : {&Row::tokens, &Row::targets, &Row::token_types, &Row::segments})
    (row.*values)
        .insert((row.*values).begin() + chosen, rejected_start - chosen, values == &Row::targets ? kNoTarget : 0);
}

/// Writes this rank's share of a row, which is `own` in all. A pair may take two rows of the graph.
void write_share(const Executor& executor, const BatchInput& input, std::vector<int32_t> values, int32_t padding,
                 std::span<int32_t> own) {
  const Mesh& mesh = executor.program().mesh;
  const auto& inputs = executor.program().pp_rank_of(executor.rank()).inputs;
  const int64_t share = std::ranges::find(inputs, input, &std::pair<BatchInput, Operand>::first)->second.type.shape[1];
  const Zigzag order = Zigzag::of(mesh.context_ranks(), share * mesh.context_ranks());
  const int64_t first = share * mesh.coordinate(executor.rank(), mesh.context_axes());
  values.resize(own.size() * order.ranks, padding);
  for (int64_t at = 0; at < std::ssize(own); ++at)
    own[at] = values[at / share * share * order.ranks + position_at(order, first + at % share)];
}

/// With an extent, the rows of each input along a sequence lie as far apart as that is long.
void write_rows(Executor& executor, const Task& task, int microbatch, std::span<PlacedRow> rows, const Extent& extent) {
  const Program& program = executor.program();
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto put = [&](const BatchInput& input, const std::vector<int32_t>& values, int32_t padding) {
      const std::span<int32_t> all = executor.input(input, microbatch);
      if (all.empty()) return;
      const int64_t length = input.dims[1] == "seq" ? extent.length : (input.dims[1] == "source" ? extent.source : 0);
      const size_t width = length > 0 ? length : all.size() / program.micro_batch;
      const std::span<int32_t> own = all.subspan(i * width, width);
      if (program.mesh.context_ranks() > 1 && input.dims[1] == "seq")
        return write_share(executor, input, values, padding, own);
      std::fill(std::ranges::copy(values, own.begin()).out, own.end(), padding);
    };
    if (program.rejected_start > 0) spread_pair(rows[i].row, program.rejected_start);
    task.write_inputs(rows[i].row, put);
    put(batch::kRows, {}, rows[i].place);
  }
}

}  // namespace

int64_t rows_per_run(const Program& program) {
  return int64_t{program.microbatches} * program.micro_batch * program.mesh.replicas();
}

std::vector<int64_t> places_of(const Program& program, int rank) {
  const int64_t replicas = program.mesh.replicas();
  const int replica = program.mesh.replica_of(rank);
  std::vector<int64_t> places;
  for (int microbatch = 0; microbatch < program.microbatches; ++microbatch) {
    for (int i = 0; i < program.micro_batch; ++i)
      places.push_back((microbatch * replicas + replica) * program.micro_batch + i);
  }
  return places;
}

BatchCounts fill_batch(Executor& executor, const Task& task, int64_t rows, const std::function<Row(int64_t)>& row_at) {
  const Program& program = executor.program();
  BatchCounts counts;
  std::vector<PlacedRow> own;
  for (const int64_t place : places_of(program, executor.rank())) {
    const Row& row = own.emplace_back(PlacedRow{place < rows ? row_at(place) : Row{}, static_cast<int32_t>(place)}).row;
    counts.tokens += std::ssize(row.tokens) + std::ssize(row.source);
    counts.targets += task.objective->count_targets(row);
  }
  if (program.padding.row_tokens == 0) {
    for (int microbatch = 0; microbatch < program.microbatches; ++microbatch)
      write_rows(executor, task, microbatch,
                 std::span(own).subspan(int64_t{microbatch} * program.micro_batch, program.micro_batch), {});
    return counts;
  }
  int64_t computed = 0;
  for (int microbatch = 0; Microbatch & placed : arrange_rows(std::move(own), program)) {
    const Extent extent = extent_of(placed, microbatch, program);
    placed.resize(extent.rows, {{}, kNone});
    executor.set_extent(microbatch, extent);
    write_rows(executor, task, microbatch++, placed, extent);
    computed += extent.rows * (extent.length + extent.source);
  }
  counts.computed_share =
      static_cast<double>(computed) / static_cast<double>(int64_t{program.microbatches} * program.micro_batch *
                                                          (program.padding.row_tokens + program.padding.source_tokens));
  return counts;
}

}  // namespace weft
