#pragma once

#include "base/random.hpp"
#include "checkpoint/initial_weights.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "plan/planner.hpp"
#include "tests/sharding/ranks.hpp"
#include "train/batch.hpp"

namespace weft::test {

inline constexpr int64_t kRows = 5;
inline constexpr int64_t kLength = 7;

/// One rank's part of a job, from random weights, on made-up rows.
class RankRun {
 public:
  RankRun(PlannedJob job, int rank, Device& device, Transport* transport)
      : job_(std::move(job)),
        arena_(device, job_.training.pp_rank_of(rank).arena_bytes, store_for(job_, rank, device)),
        state_{job_.training, rank, arena_},
        executor_(job_.training, rank, arena_, transport) {
    // Biases and norm weights too, so that no gradient is right by symmetry.
    fill_state(state_, kMaster, [](Parameter parameter, const Piece& piece, std::span<float> values) {
      parameter.initial.deviation = 0.3F;
      random_weights(1)(parameter, piece, values);
    });
  }

  /// The first leaves a tenth of its clipped gradients in the first moments.
  StepTotals step(int64_t number) {
    fill_batch(executor_, job_.model.task, kRows, [&](int64_t place) {
      Row row;
      for (int64_t at = 0; at < kLength - place; ++at) {
        const uint64_t bits = fold(fold(number, place), at);
        row.tokens.push_back(static_cast<int32_t>(bits % 70));
        row.token_types.push_back(static_cast<int32_t>(at % 2));
        row.targets.push_back(at % 3 == 1 ? kNoTarget
                                          : static_cast<int32_t>(bits / 70 % (job_.model.task.labels > 0 ? 6 : 70)));
      }
      return row;
    });
    return executor_.run({1, number, 0.1F, 0.01});
  }

  /// Calls visit(parameter, piece, values) for all that this rank holds of one kind of state.
  template <class Visit>
  void for_each_piece(StateKind kind, const Visit& visit) const {
    for (const ParameterShard& shard : state_.pp_rank().parameters) {
      for (const Piece& piece : pieces_of(shard, job_.training, state_.rank)) {
        std::vector<float> values(piece.region.elements());
        state_.read(shard, kind, piece, values);
        visit(shard.parameter, piece, values);
      }
    }
  }

 private:
  static std::unique_ptr<Store> store_for(const PlannedJob& job, int rank, Device& device) {
    const int64_t bytes = job.training.pp_rank_of(rank).pool(Pool::kStore).bytes();
    if (bytes == 0) return nullptr;
    return job.plan.offloads_to_files ? make_file_store(job.job.memory.offload_dir, bytes)
                                      : make_host_store(device, make_cpu_device(1), bytes);
  }

  PlannedJob job_;
  Arena arena_;
  RankState state_;
  Executor executor_;
};

/// Compares a step's loss and every element of its gradients. Returns whether all ranks have passed so far.
bool expect_the_gradients_of(const PlannedJob& on_one_rank, const PlannedJob& job);

}  // namespace weft::test
