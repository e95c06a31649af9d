#include "program/program.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace weft {
namespace {

OperandRefs operands_in(const Instruction& instruction, bool reads, bool writes) {
  constexpr size_t kUsuallyEnough = 12;
  OperandRefs all;
  all.reserve(kUsuallyEnough);
  const auto add = [&](bool is_wanted, const Operand& operand) {
    if (is_wanted && operand.present()) all.emplace_back(operand);
  };
  if (const auto* collective = std::get_if<Collective>(&instruction)) {
    add(reads, collective->input);
    add(writes, collective->output);
  } else if (const auto* copy = std::get_if<Copy>(&instruction)) {
    add(reads, copy->from);
    add(writes, copy->to);
  } else if (const auto* rounds = std::get_if<ExtraRounds>(&instruction)) {
    for (const Instruction& own : rounds->body)
      std::ranges::copy(operands_in(own, reads, writes), std::back_inserter(all));
  } else {
    const auto& compute = std::get<Compute>(instruction);
    for (const Operand& input : compute.inputs) add(reads, input);
    for (const Operand& addend : compute.addends) add(reads, addend);
    for (const Operand& output : compute.outputs) add(writes, output);
    add(writes, compute.workspace);
  }
  return all;
}

std::vector<int> slotted_pools(const PipelineRank& pp_rank, const InstructionList& list) {
  std::set<int> pools;
  for (const Instruction& instruction : list) {
    for (const Operand& operand : operands_of(instruction)) {
      const Buffer& buffer = pp_rank.buffers.at(operand.buffer);
      if (!is_shared_by_stages(pool_at(buffer.pool_index()))) pools.insert(buffer.pool_index());
    }
  }
  return {pools.begin(), pools.end()};
}

template <class AnyRank>
auto lists_of(AnyRank& pp_rank) {
  std::vector<decltype(&pp_rank.update)> lists;
  for (auto& stage : pp_rank.stages) lists.insert(lists.end(), {&stage.forward, &stage.backward, &stage.weights});
  lists.insert(lists.end(), {&pp_rank.update, &pp_rank.chunk_ops});
  return lists;
}

}  // namespace

std::vector<int> Group::ranks_with(const Mesh& mesh, int rank) const {
  const int pipeline = mesh.axis(kPipelineAxis);
  std::vector<int> ranks = transformed(pp_ranks, [&](int pp_rank) { return mesh.moved(rank, pipeline, pp_rank); });
  if (pp_ranks.empty()) ranks.push_back(rank);
  if (std::ranges::count(ranks, rank) == 0) return {};
  for (const int axis : axes) {
    for (const int outer : std::exchange(ranks, {})) {
      for (int place = 0; place < mesh.size(Axes{axis}); ++place) ranks.push_back(mesh.moved(outer, axis, place));
    }
  }
  if (part.size == 1) return ranks;
  const Axes data = mesh.zero_axes();
  const int own = mesh.coordinate(rank, data);
  const int first = own - own / part.stride % part.size * part.stride;
  for (const int outer : std::exchange(ranks, {})) {
    for (int place = 0; place < part.size; ++place)
      ranks.push_back(mesh.moved(outer, data, first + place * part.stride));
  }
  return ranks;
}

int Group::place_of(const Mesh& mesh, int rank) const {
  return mesh.coordinate(rank, axes) * part.size + part.place_of(mesh, rank);
}

std::array<int64_t, 2> ParameterShard::local_matrix() const {
  const int64_t rows = product_of(std::span(weight.type.shape).first(parameter.storage.row_dims));
  return {rows / matrices(), weight.type.elements() / rows};
}

std::array<Axes, 2> ParameterShard::matrix_axes() const {
  std::array<Axes, 2> axes;
  for (int dim = parameter.is_stack() ? 1 : 0; dim < count_of(weight.spec.dims); ++dim)
    std::ranges::copy(weight.spec.dims[dim], std::back_inserter(axes[dim < parameter.storage.row_dims ? 0 : 1]));
  return axes;
}

Operand Chunk::state(std::string_view name) const {
  if (name == kWeight) return weight;
  for (const auto& [own, operand] : slots) {
    if (own == name) return operand;
  }
  return name == kMaster ? master : Operand{};
}

Operand Chunk::own_part(const Operand& whole) const {
  Operand part = whole.view(0, {whole.type.elements() / shards});
  part.place_bytes = shards > 1 ? part.type.bytes() : 0;
  part.sharers = sharers();
  return part;
}

OperandRefs reads_of(const Instruction& instruction) { return operands_in(instruction, true, false); }
OperandRefs writes_of(const Instruction& instruction) { return operands_in(instruction, false, true); }
OperandRefs operands_of(const Instruction& instruction) { return operands_in(instruction, true, true); }

bool clash(const Instruction& first, const Instruction& second) {
  const auto meet = [](const OperandRefs& written, const OperandRefs& others) {
    return std::ranges::any_of(written, [&](const Operand& own) {
      return std::ranges::any_of(others, [&](const Operand& other) {
        return own.buffer == other.buffer && own.offset < other.offset + other.extent() &&
               other.offset < own.offset + own.extent();
      });
    });
  };
  return meet(writes_of(first), operands_of(second)) || meet(writes_of(second), reads_of(first));
}

Operand PipelineRank::add_buffer(std::string name, Pool pool, TensorType type, ShardSpec spec) {
  buffers.push_back({std::move(name), pool, type.bytes()});
  return {count_of(buffers) - 1, 0, std::move(type), std::move(spec)};
}

int PipelineRank::owner_of(int stage) const {
  return static_cast<int>(std::ranges::lower_bound(stages, stage, {}, &Stage::index) - stages.begin());
}

std::vector<const InstructionList*> PipelineRank::lists() const { return lists_of(*this); }

std::vector<InstructionList*> PipelineRank::lists() { return lists_of(*this); }

std::vector<int> PipelineRank::read_counts() const {
  std::vector<int> counts(buffers.size());
  for (const InstructionList* list : lists()) {
    for (const Instruction& instruction : *list) {
      for (const Operand& operand : reads_of(instruction)) ++counts[operand.buffer];
    }
  }
  return counts;
}

int PipelineRank::list_of(const Action& action) const {
  if (action.kind == ActionKind::kUpdate) return 3 * count_of(stages);
  return 3 * owner_of(action.stage) +
         (action.kind == ActionKind::kForward ? 0 : (action.kind == ActionKind::kWeights ? 2 : 1));
}

int64_t PipelineRank::offset_of(const Operand& operand, int microbatch) const {
  const Buffer& buffer = buffers[operand.buffer];
  return pools[buffer.pool_index()].slot_offset(microbatch) + buffer.offset + operand.offset;
}

std::vector<std::vector<int>> PipelineRank::slotted_pools_by_action() const {
  const auto by_list = transformed(lists(), [&](const InstructionList* list) { return slotted_pools(*this, *list); });
  return transformed(timeline, [&](const Action& action) {
    if (action.runs_instructions()) return by_list.at(list_of(action));
    std::vector touched{pool_index(action.pool, owner_of(action.stage))};
    if (action.kind == ActionKind::kHandOver)
      touched.push_back(pool_index(action.other_pool(), owner_of(action.other_stage())));
    return touched;
  });
}

int Program::group(const Group& wanted) {
  if (std::ranges::find(groups, wanted) == groups.end()) groups.push_back(wanted);
  return static_cast<int>(std::ranges::find(groups, wanted) - groups.begin());
}

int Program::group_size(int group) const {
  return mesh.size(groups.at(group).axes) * groups[group].part.size * std::max(1, count_of(groups[group].pp_ranks));
}

}  // namespace weft
