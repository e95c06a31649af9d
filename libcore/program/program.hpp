// What an executor runs: each stage's instructions, compiled once, and each pipeline rank's order of work.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.hpp"
#include "mesh/collective.hpp"
#include "program/timeline.hpp"
#include "target/target.hpp"

namespace weft {

inline constexpr int64_t kBufferAlignment = 256;

/// A pool's place among those of a rank. `owner` counts that rank's virtual stages.
inline int pool_index(Pool pool, int owner = 0) {
  return (is_shared_by_stages(pool) ? 0 : owner * kPoolCount) + static_cast<int>(pool);
}
inline Pool pool_at(int index) { return static_cast<Pool>(index % kPoolCount); }

struct Buffer {
  std::string name;
  Pool pool = Pool::kScratch;
  int64_t bytes = 0;
  int64_t offset = 0;  ///< within a slot of its pool
  /// Within that, which both ends of a message agree on. Gradients lead the state, and theirs alone is negative.
  int order = 0;
  int owner = 0;
  bool lies_in_gradients = false;  ///< a saved value that is dead before they are written. Its offset is in the state

  [[nodiscard]] bool holds_gradients() const { return pool == Pool::kState && order < 0; }
  [[nodiscard]] int pool_index() const { return weft::pool_index(lies_in_gradients ? Pool::kState : pool, owner); }
};

/// Some of the ranks along ZeRO's axes: `size` ranks, `stride` apart.
struct DataPart {
  int size = 1;
  int stride = 1;

  [[nodiscard]] int place_of(const Mesh& mesh, int rank) const {
    return size == 1 ? 0 : mesh.coordinate(rank, mesh.zero_axes()) / stride % size;
  }
  bool operator==(const DataPart&) const = default;
};

/// A tensor inside a buffer, at its local shape.
struct Operand {
  int buffer = kNone;
  int64_t offset = 0;
  TensorType type;
  ShardSpec spec = {};      ///< tells each rank its shard's global coordinates; empty where they don't matter
  int64_t place_bytes = 0;  ///< a rank adds this to the offset for each place before its own among `sharers`
  DataPart sharers = {};
  Pitch pitch = {};

  [[nodiscard]] bool present() const { return buffer != kNone; }
  /// The bytes from its first to its last.
  [[nodiscard]] int64_t extent() const { return pitch.extent(type.elements()) * size_of(type.dtype); }
  /// Another tensor in the same buffer, `first` elements on.
  [[nodiscard]] Operand view(int64_t first, Shape shape, ShardSpec view_spec = {}) const {
    return {
        buffer, offset + first * size_of(type.dtype), {type.dtype, std::move(shape)}, std::move(view_spec), place_bytes,
        sharers};
  }
};

/// The factors of an instruction that count a microbatch's tokens, by which a CPU leaves out its padding. A
/// collective's operand has those of any_factors.
struct TokenFactors {
  char rows = 0;      ///< 0 if it has no tokens
  char length = 0;    ///< 0 if `rows` runs over all rows' tokens, end to end
  int64_t first = 0;  ///< in that case, the microbatch's token that it starts at
  /// Of an encoder-decoder, whose `length` is its target's. An op of its encoder has only this one.
  char source = 0;
  bool is_of_source = false;  ///< whether the tokens that `rows` runs over are the source's
};

struct Compute {
  std::shared_ptr<const Op> op;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<Operand> addends = {};  ///< for each output, present or not; or empty
  Operand workspace = {};
  TokenFactors tokens = {};

  [[nodiscard]] Types input_types() const { return transformed(inputs, &Operand::type); }
  [[nodiscard]] Types output_types() const { return transformed(outputs, &Operand::type); }
};

/// The ranks that differ only along `axes` and `part`, within one pipeline rank or, where `pp_ranks` lists any, across
/// those.
struct Group {
  Axes axes;
  std::vector<int> pp_ranks = {};
  DataPart part = {};
  bool is_background = false;  ///< its collectives run beside others, so they need links of their own
  bool is_overlapped = false;  ///< it is one of those, for collectives that a pass starts and finishes

  [[nodiscard]] bool is_lone() const { return axes.empty() && pp_ranks.empty() && part.size == 1; }
  /// The group that `rank` is in, by pipeline rank and then by place along the axes; none if its own is not listed.
  [[nodiscard]] std::vector<int> ranks_with(const Mesh& mesh, int rank) const;
  /// The rank's place in that, for a group within one pipeline rank.
  [[nodiscard]] int place_of(const Mesh& mesh, int rank) const;
  bool operator==(const Group&) const = default;
};

/// A collective's part in an all-to-all dispatch.
enum class Dealing : uint8_t {
  kNone,
  kBounds,       ///< gathers every rank's bounds, which the host then reads. Those size the next two
  kToExperts,    ///< sends one round of a rank's sorted rows to their experts' ranks
  kFromExperts,  ///< the way back
};

/// A collective that overlaps its pass's kernels is two instructions, which differ only in this.
enum class Timing : uint8_t { kWhole, kStart, kFinish };

struct Collective {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  int group = kNone;
  Operand input;
  Operand output;
  std::string purpose = {};  ///< these two are for people
  std::string layer = {};
  std::vector<int> sources = {};  ///< of a permutation: for each place in the group, the place that it receives from
  TokenFactors tokens = {};
  Dealing dealing = Dealing::kNone;
  Timing timing = Timing::kWhole;
  int handle = 0;  ///< which it holds from its start to its finish

  /// Of its input, at an even load.
  [[nodiscard]] int64_t bytes() const { return (dealing == Dealing::kFromExperts ? output : input).type.bytes(); }
};

/// Between the arena and the store, either way. With no `from`, it writes zeros into the arena.
struct Copy {
  Operand from, to;
};

struct ExtraRounds;
using Instruction = std::variant<Compute, Collective, Copy, ExtraRounds>;
using InstructionList = std::vector<Instruction>;

/// What an expert layer runs for each round after the first. As one instruction, it has all its chunks at once.
struct ExtraRounds {
  InstructionList body;
  int64_t room;  ///< the rows of a round
  /// The host queues this many, whose kernels do nothing once no rows are left. With 0 it counts them from the bounds.
  int most;
};

using OperandRefs = std::vector<std::reference_wrapper<const Operand>>;

OperandRefs reads_of(const Instruction& instruction);
/// Outputs and workspace.
OperandRefs writes_of(const Instruction& instruction);
OperandRefs operands_of(const Instruction& instruction);
/// Whether one writes bytes that the other reads or writes, so that their order matters.
bool clash(const Instruction& first, const Instruction& second);

/// A pipeline rank's shard of one parameter, as the passes see it.
struct ParameterShard {
  Parameter parameter;
  bool is_home =
      true;  ///< false for a tied weight's replica on a later pipeline rank, which is neither counted nor saved
  int chunk = 0;
  int64_t first = 0;  ///< its first element's place in the chunk
  Operand weight = {};
  Operand gradient = {};

  /// The experts whose matrices it stacks; 1 for any other parameter.
  [[nodiscard]] int64_t matrices() const { return parameter.is_stack() ? weight.type.shape[0] : 1; }
  /// The rows and columns of one of those, as its Storage tells them apart; and the axes that split each.
  [[nodiscard]] std::array<int64_t, 2> local_matrix() const;
  [[nodiscard]] std::array<Axes, 2> matrix_axes() const;
};

inline constexpr std::string_view kWeight = "weight", kMaster = "master";

/// A ChunkPlan's memory. All but the weights are fp32, and absent without optimizer state; gradients and slots also
/// if its parameters are frozen.
struct Chunk {
  std::vector<int> parameters;  ///< among the pipeline rank's
  int shards = 1;
  int stride = 1;
  Operand whole_weights = {};
  Operand whole_gradients = {};
  // In fp8, a chunk that is whole all the time may keep its matrices rounded for the step. One that is gathered for
  // each use travels packed, and its block then holds that form and not `whole_weights`.
  Operand quantized = {};
  InstructionList quantizing = {};
  Operand packed = {};
  // What this rank keeps: one of `shards` equal parts.
  Operand weight = {};
  Operand master = {};  ///< the weight itself, in fp32 training
  Operand gradient = {};
  std::vector<std::pair<std::string, Operand>> slots = {};  ///< of its update rule

  [[nodiscard]] DataPart sharers() const { return {shards, stride}; }
  /// One of those parts: kWeight, kMaster or a slot. It is absent if the chunk has none of that name.
  [[nodiscard]] Operand state(std::string_view name) const;
  /// This rank's part of one of the whole buffers.
  [[nodiscard]] Operand own_part(const Operand& whole) const;
};

enum class MoveKind : uint8_t {
  kBind,       ///< gives a buffer a block of its pool
  kRun,        ///< runs a chunk op on the compute stream or, if it computes in the store, on the host
  kStart,      ///< starts a collective or a copy beside that stream, after the work queued so far
  kFinish,     ///< holds later work until it has ended
  kOverwrite,  ///< has the next instruction write a gradient's first term, and not add it to what is there
};

/// A step of the traffic in chunks. Unlike an instruction, it belongs to one run of a pass.
struct Move {
  int action = 0;
  int before = 0;  ///< the instruction of that action's list; its size for the end
  MoveKind kind = MoveKind::kRun;
  int subject = 0;  ///< the chunk op, the buffer, or that instruction's output
  int slot = 0;     ///< the block; or the handle, which a chunk op holds from its start to its finish
};

struct PoolLayout {
  int64_t slot_bytes = 0;
  std::vector<int64_t> slot_offsets;    ///< in the arena
  std::vector<int> slot_of_microbatch;  ///< or of block; empty where there is one slot

  [[nodiscard]] int slots() const { return count_of(slot_offsets); }
  [[nodiscard]] int slot(int microbatch) const {
    return slot_of_microbatch.empty() ? 0 : slot_of_microbatch[microbatch];
  }
  [[nodiscard]] int64_t slot_offset(int microbatch = 0) const { return slot_offsets[slot(microbatch)]; }
  [[nodiscard]] int64_t bytes() const { return slots() * slot_bytes; }
};

/// One run of consecutive layers. A pipeline rank may have several, which are then called virtual stages.
struct Stage {
  int index = 0;                    ///< over the whole pipeline
  std::vector<std::string> layers;  ///< one that it has a part of shows which of its ops, as mlp[2:5]
  InstructionList forward, backward, weights;

  [[nodiscard]] std::string layers_text() const {
    return layers.front() + (layers.size() > 1 ? " to " + layers.back() : "");
  }
};

/// One of the graph's totals.
struct ProgramTotal {
  std::string name;
  int copies = 1;  ///< how many ranks add each of its terms
  Shape shape = {};
  int64_t first = 1;  ///< its place in a rank's totals
};

/// What the ranks at one place along pp hold and run.
struct PipelineRank {
  std::vector<Stage> stages;
  InstructionList update;
  InstructionList chunk_ops;  ///< what moves run
  std::vector<Move> moves;
  int handles = 0;
  int overlap_handles = 0;  ///< the same for the passes' own collectives
  std::vector<Buffer> buffers;
  Timeline timeline;

  std::vector<ParameterShard> parameters;
  std::vector<Chunk> chunks;
  int weight_blocks = 0;
  int gradient_blocks = 0;
  std::vector<std::pair<Constant, Operand>> constants;
  std::vector<std::pair<BatchInput, Operand>> inputs;
  Operand totals;  ///< fp64, summed from zero in each step: the squared gradients, and then the program's totals
  Operand logits;  ///< on the last stage of a sampling program

  std::vector<PoolLayout> pools;  ///< by pool_index
  int64_t arena_bytes = 0;

  [[nodiscard]] Operand squared_gradients() const { return totals.view(0, {}); }
  [[nodiscard]] Operand total(const ProgramTotal& own) const { return totals.view(own.first, own.shape); }

  int add_chunk_op(Instruction instruction) {
    chunk_ops.push_back(std::move(instruction));
    return count_of(chunk_ops) - 1;
  }
  /// After the update's instructions so far.
  void add_move_to_update(MoveKind kind, int chunk_op) {
    moves.push_back({count_of(timeline) - 1, count_of(update), kind, chunk_op});
  }
  Operand add_buffer(std::string name, Pool pool, TensorType type, ShardSpec spec = {});
  [[nodiscard]] Pool pool_of(const Operand& operand) const { return buffers.at(operand.buffer).pool; }
  [[nodiscard]] bool is_stored(const Operand& operand) const {
    return operand.present() && pool_of(operand) == Pool::kStore;
  }
  /// The place in `stages` of a stage that this rank has.
  [[nodiscard]] int owner_of(int stage) const;
  /// Three for each virtual stage, and then the update and the chunk ops.
  [[nodiscard]] std::vector<const InstructionList*> lists() const;
  [[nodiscard]] std::vector<InstructionList*> lists();
  /// For each buffer, how often their instructions read it.
  [[nodiscard]] std::vector<int> read_counts() const;
  /// The place among the lists of what a pass or the update runs.
  [[nodiscard]] int list_of(const Action& action) const;
  [[nodiscard]] const PoolLayout& pool(Pool which, int owner = 0) const { return pools.at(pool_index(which, owner)); }
  /// Where the operand starts in the arena or the store, on the first rank of a ZeRO group.
  [[nodiscard]] int64_t offset_of(const Operand& operand, int microbatch = 0) const;
  /// For each action of the timeline, the virtual stages' pools that it touches. A hand-over's source is first.
  [[nodiscard]] std::vector<std::vector<int>> slotted_pools_by_action() const;
};

/// How a CPU avoids the work of padding.
struct PaddingRules {
  int64_t row_tokens = 0;     ///< that a row of a microbatch has room for
  bool packs = false;         ///< whether a step's short rows may share one of those
  bool trims = false;         ///< whether a pass may compute fewer rows, and shorter ones
  bool skips = false;         ///< whether any microbatch but the first may be left out, if it is empty
  int64_t source_tokens = 0;  ///< of an encoder-decoder, whose row_tokens are its target's
};

struct Program {
  Mesh mesh;
  Target target;
  int micro_batch = 1;
  int microbatches = 1;
  bool has_backward = false;
  bool splits_backward = false;
  std::vector<int> rank_of_stage = {0};  ///< each virtual stage's place along pp
  std::vector<ProgramTotal> totals = {};
  int zero_group = 1;
  std::vector<Group> groups = {};
  std::vector<PipelineRank> pp_ranks = {};
  PaddingRules padding = {};
  int64_t rejected_start = 0;  ///< as the Plan has it

  /// The index of the group, which is added if it is new.
  int group(const Group& wanted);
  [[nodiscard]] int group_size(int group) const;
  /// A GPU copies each microbatch's inputs to one more slot, so that a captured pass serves them all. kNone elsewhere.
  [[nodiscard]] int current_batch_slot() const { return target.is_gpu() && microbatches > 1 ? microbatches : kNone; }
  /// With more microbatches, gradients are alive for nearly all of a step.
  [[nodiscard]] bool lends_gradients() const { return has_backward && microbatches == 1; }
  /// What the rank adds to the operand's offset.
  [[nodiscard]] int64_t own_offset(const Operand& operand, int rank) const {
    return operand.sharers.place_of(mesh, rank) * operand.place_bytes;
  }
  [[nodiscard]] const PipelineRank& pp_rank_of(int rank) const {
    return pp_ranks.at(mesh.coordinate(rank, kPipelineAxis));
  }
};

}  // namespace weft
