#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.hpp"

// The order of a pipeline rank's work.

namespace weft {

/// A part of the arena whose buffers share a lifetime. Each virtual stage has its own of those after kScratch, with a
/// slot for every microbatch that is alive at once.
enum class Pool : uint8_t {
  kState,         ///< weights, gradients, optimizer state and constants, for the whole run
  kStore,         ///< the state that is offloaded; it lies outside the arena
  kWeightBlocks,  ///< these two have a slot for each block, which chunks take turns in
  kGradientBlocks,
  kStaging,          ///< what chunk ops work in
  kBatch,            ///< the step's inputs, one slot for each microbatch
  kScratch,          ///< within one pass
  kSaved,            ///< from a microbatch's forward pass to its backward pass
  kSavedForWeights,  ///< from there to a separate pass for the weights' gradients
  kDeferred,         ///< from the inputs' gradients to that pass
  kForwardIn,        ///< these four each hold one message to or from a neighbouring stage
  kForwardOut,
  kBackwardIn,
  kBackwardOut,
};
inline constexpr int kPoolCount = 14;

inline bool is_shared_by_stages(Pool pool) { return pool <= Pool::kScratch; }
inline bool holds_blocks(Pool pool) { return pool == Pool::kWeightBlocks || pool == Pool::kGradientBlocks; }
inline bool holds_messages(Pool pool) { return pool >= Pool::kForwardIn; }
std::string_view to_string(Pool pool);

enum class ActionKind : uint8_t {
  kForward,
  kBackward,  ///< all of the backward pass
  kInputs,    ///< or its two halves: the inputs' gradients, which the stage before waits for,
  kWeights,   ///< and the weights', which nothing waits for
  kUpdate,
  kSend,      ///< starts sending the microbatch's slot of `pool` to pipeline rank `peer`
  kReceive,   ///< starts receiving into it
  kWait,      ///< ends that send or receive
  kHandOver,  ///< copies it to the neighbouring stage, which is on the same rank
};

struct Action {
  ActionKind kind = ActionKind::kForward;
  int microbatch = 0;
  int stage = 0;  ///< the virtual stage, counted over the whole pipeline
  Pool pool = Pool::kScratch;
  int peer = kNone;

  [[nodiscard]] bool runs_instructions() const { return kind <= ActionKind::kUpdate; }
  /// For a message: the stage at its other end, and that stage's pool.
  [[nodiscard]] int other_stage() const;
  [[nodiscard]] Pool other_pool() const;
};
using Timeline = std::vector<Action>;

inline constexpr int kMostMicrobatches = 1 << 16;

/// Each pipeline rank's passes, in order. Its backward passes are all whole, or all in halves.
struct Schedule {
  std::vector<Timeline> passes;
  std::vector<int> rank_of_stage;
  int microbatches = 1;

  [[nodiscard]] int stages() const { return count_of(rank_of_stage); }
  [[nodiscard]] bool has(ActionKind kind) const;
};

/// "0F3" is stage 0's forward pass of microbatch 3; "0: send forward-out 2 to rank 1".
std::string to_string(const Action& action);
/// With `marked`, brackets that action, and leaves out those far from it.
std::string to_string(const Timeline& timeline, int marked = kNone);

}  // namespace weft
