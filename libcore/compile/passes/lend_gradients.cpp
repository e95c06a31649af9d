// In a step of one microbatch, a layer's saved values are dead before the earlier layers have any gradients. So the
// gradients are laid out from the last to be written to the first, and saved values are stacked into them in the order
// in which they die, the last one first.

#include <algorithm>
#include <numeric>

#include "compile/passes/passes.hpp"
#include "program/move_cursor.hpp"

namespace weft {
namespace {

/// When a step first and last uses a buffer.
struct Life {
  int buffer;
  int64_t first, last;
  int64_t bytes;
};

std::vector<Life> lives_in(const PipelineRank& pp_rank) {
  std::vector<Life> lives;
  lives.reserve(pp_rank.buffers.size());
  for (const Buffer& buffer : pp_rank.buffers)
    lives.push_back({count_of(lives), kNone, kNone, round_up(buffer.bytes, kBufferAlignment)});
  int64_t now = 0;
  for_each_in_step(pp_rank, [&](const Instruction& instruction) {
    for (const Operand& operand : operands_of(instruction)) {
      Life& life = lives[operand.buffer];
      if (life.first == kNone) life.first = now;
      life.last = now;
    }
    ++now;
  });
  return lives;
}

void lend(PipelineRank& pp_rank) {
  std::vector<Life> gradients;
  std::vector<Life> saved;
  for (const Life& life : lives_in(pp_rank)) {
    const Buffer& buffer = pp_rank.buffers[life.buffer];
    if (buffer.holds_gradients()) gradients.push_back(life);
    if (!is_shared_by_stages(buffer.pool) && !holds_messages(buffer.pool) && life.bytes > 0) saved.push_back(life);
  }
  std::ranges::stable_sort(gradients, std::greater(), &Life::first);
  std::ranges::stable_sort(saved, std::greater(), &Life::last);
  std::vector<int64_t> ends;
  for (const Life& gradient : gradients) {
    pp_rank.buffers[gradient.buffer].order = count_of(ends) - count_of(gradients);
    ends.push_back((ends.empty() ? 0 : ends.back()) + gradient.bytes);
  }

  // At most half moves, since fitting a job takes it that halving the microbatch, which ends the lending, or
  // recomputing never needs more memory.
  const int64_t most =
      std::transform_reduce(saved.begin(), saved.end(), int64_t{0}, std::plus(), std::mem_fn(&Life::bytes)) / 2;
  for (int64_t taken = 0; const Life& value : saved) {
    const int64_t end = taken + value.bytes;
    const auto lender = std::ranges::lower_bound(ends, end);
    if (end > most || lender == ends.end() || gradients[lender - ends.begin()].first <= value.last) continue;
    Buffer& buffer = pp_rank.buffers[value.buffer];
    buffer.lies_in_gradients = true;
    buffer.offset = std::exchange(taken, end);
  }
}

}  // namespace

Program lend_gradients(Program program) {
  for (PipelineRank& pp_rank : program.pp_ranks) {
    if (program.lends_gradients()) lend(pp_rank);
  }
  return program;
}

}  // namespace weft
