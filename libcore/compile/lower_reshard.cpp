#include "compile/lower_reshard.hpp"

#include <algorithm>
#include <map>

// A step sees its tensor as a box whose sides are the step's axes and what those leave of each dimension. To gather
// [4, 3] over an axis of 2 into [4, 6], the collective gives the order (axis, 4, 3), and the result needs (4, axis, 3).

namespace weft {
namespace {

struct Side {
  int id;  ///< an axis, or -1 - dimension
  int64_t size;
};
using Order = std::vector<Side>;

class Box {
 public:
  Box(const ReshardStep& step, const Mesh& mesh, const Shape& before, const Shape& after) : step_(step), mesh_(mesh) {
    for (int dim = 0; dim < count_of(before); ++dim) rest_.push_back({-1 - dim, std::min(before[dim], after[dim])});
  }

  /// One part for each rank of the group.
  [[nodiscard]] Order stacked() const {
    Order order = transformed(step_.axes, [&](int axis) { return side_of(axis); });
    order.insert(order.end(), rest_.begin(), rest_.end());
    return order;
  }

  /// The tensor that the step's axes would cut up as `spec` says.
  [[nodiscard]] Order joined(const ShardSpec& spec) const {
    Order order;
    for (size_t dim = 0; dim < rest_.size(); ++dim) {
      for (const int axis : spec.dims[dim]) {
        if (contains(step_.axes, axis)) order.push_back(side_of(axis));
      }
      order.push_back(rest_[dim]);
    }
    return order;
  }

  [[nodiscard]] const Order& one_part() const { return rest_; }

 private:
  [[nodiscard]] Side side_of(int axis) const { return {axis, mesh_.axes()[axis].size}; }

  const ReshardStep& step_;
  const Mesh& mesh_;
  Order rest_;
};

std::map<int, int64_t> strides_of(const Order& order) {
  std::map<int, int64_t> strides;
  int64_t stride = 1;
  for (auto side = order.rbegin(); side != order.rend(); stride *= side++->size) strides[side->id] = stride;
  return strides;
}

Rearrange reordering(const Order& from, const Order& to) {
  const std::map<int, int64_t> strides = strides_of(from);
  Rearrange op;
  for (const Side& side : to) {
    if (side.size == 1) continue;
    const int64_t stride = strides.at(side.id);
    const bool continues = !op.loops.empty() && op.loops.back().stride == stride * side.size;
    if (!continues) op.loops.push_back({1, 0});
    op.loops.back() = {op.loops.back().count * side.size, stride};
  }
  if (!op.loops.empty() && op.loops.back().stride == 1) {
    op.run = op.loops.back().count;
    op.loops.pop_back();
  }
  return op;
}

/// The ranks of the group that rank 0 is in, by place. Every group of the step is alike.
std::vector<int> first_group(const ReshardStep& step, const Mesh& mesh) { return Group{step.axes}.ranks_with(mesh, 0); }

Instruction lower_local(const ReshardStep& step, const Box& box, const Mesh& mesh, const Operand& input,
                        const Operand& output) {
  const std::map<int, int64_t> strides = strides_of(box.joined(step.to));
  Rearrange op = reordering(box.joined(step.to), box.one_part());
  op.starts.clear();
  for (const int rank : first_group(step, mesh)) {
    int64_t start = 0;
    if (step.from.dims == step.to.dims) {
      start = rank == 0 ? 0 : Rearrange::kZeros;
    } else {
      for (const int axis : step.axes) start += mesh.coordinate(rank, axis) * strides.at(axis);
    }
    op.starts.push_back(start);
  }
  return rearranged(std::move(op), input, output, step.axes);
}

/// Pairs the ranks that hold each shard with those that need it, in order.
std::vector<int> sources_of(const ReshardStep& step, const Mesh& mesh, const Shape& local) {
  const std::vector<int> ranks = first_group(step, mesh);
  std::multimap<Shape, int> holders;
  for (int place = 0; place < count_of(ranks); ++place)
    holders.emplace(shard_origin(local, step.from, mesh, ranks[place]), place);
  return transformed(ranks, [&](int rank) {
    return holders.extract(holders.lower_bound(shard_origin(local, step.to, mesh, rank))).mapped();
  });
}

}  // namespace

Instruction rearranged(Rearrange op, const Operand& input, const Operand& output, const Axes& axes) {
  return Compute{std::make_shared<Rearrange>(std::move(op)),
                 {input.view(0, {input.type.elements()})},
                 {output.view(0, {1, output.type.elements()}, {{axes, {}}, {}})}};
}

Instruction plain_copy(const Operand& input, const Operand& output) {
  Rearrange whole;
  whole.run = input.type.elements();
  return rearranged(whole, input, output);
}

InstructionList lower_reshard(const ReshardStep& step, const Operand& input, const Operand& output, Program& program,
                              PipelineRank& pp_rank) {
  const Mesh& mesh = program.mesh;
  const Box box(step, mesh, input.type.shape, output.type.shape);
  if (!step.collective) return {lower_local(step, box, mesh, input, output)};

  Collective collective{*step.collective, program.group({step.axes}), input, output};
  collective.purpose = to_string(step.from, mesh) + " -> " + to_string(step.to, mesh);
  if (collective.kind == CollectiveKind::kPermute) collective.sources = sources_of(step, mesh, input.type.shape);
  const CollectiveParts parts = parts_of(collective.kind, mesh.size(step.axes));
  const Rearrange dealing = parts.input > 1 ? reordering(box.joined(step.to), box.stacked()) : Rearrange();
  const Rearrange joining = parts.output > 1 ? reordering(box.stacked(), box.joined(step.from)) : Rearrange();
  InstructionList list;
  if (!dealing.loops.empty()) {
    collective.input = pp_rank.add_buffer("parts", Pool::kScratch, input.type);
    list.push_back(rearranged(dealing, input, collective.input));
  }
  if (!joining.loops.empty()) collective.output = pp_rank.add_buffer("parts", Pool::kScratch, output.type);
  list.emplace_back(collective);
  if (!joining.loops.empty()) list.push_back(rearranged(joining, collective.output, output));
  return list;
}

}  // namespace weft
