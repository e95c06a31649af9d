#include <algorithm>

#include "compile/passes/passes.hpp"
#include "graph/ops/norm.hpp"
#include "graph/ops/rope.hpp"

namespace weft {
namespace {

class RotationFuser {
 public:
  RotationFuser(Graph& graph, const Plan& plan)
      : graph_(graph),
        plan_(plan),
        producer_(graph.producers()),
        uses_(graph.use_counts()),
        first_reader_(graph.values.size(), count_of(graph.nodes)) {
    for (int index = count_of(graph.nodes) - 1; index >= 0; --index) {
      for (const ValueId id : graph.nodes[index].reads()) first_reader_[id] = index;
    }
  }

  void run() {
    int unpaired = kNone;
    for (int index = 0; index < count_of(graph_.nodes); ++index) {
      if (op_at<Rope>(index) == nullptr) continue;
      const int pair = unpaired == kNone ? kNone : join(unpaired, index);
      unpaired = pair == kNone ? index : kNone;
      if (pair == kNone || graph_.values[node(pair).inputs[0]].type.shape.back() > kWidestNormedHead) continue;
      if (op_at<Rope>(pair)->inverse) {
        take_in_norms_after(pair);
      } else {
        take_in_norms_before(pair);
      }
    }
    std::erase_if(graph_.nodes, [](const Node& own) { return own.op == nullptr; });
  }

 private:
  Node& node(int index) { return graph_.nodes[index]; }

  template <class ConcreteOp>
  const ConcreteOp* op_at(int index) {
    const bool exists = index != kNone && index < count_of(graph_.nodes);
    return exists ? dynamic_cast<const ConcreteOp*>(node(index).op.get()) : nullptr;
  }

  bool run_together(int one, int other) {
    return plan_.stage_of(node(one)) == plan_.stage_of(node(other)) && node(one).phase == node(other).phase;
  }

  /// Whether a node's work could be done at another's place.
  bool can_move(int index, int place, ValueId except = kNone) {
    const auto is_ready = [&](ValueId id) { return id == except || producer_[id] < place; };
    const auto can_wait = [&](ValueId id) { return id == except || first_reader_[id] > place; };
    return std::ranges::all_of(node(index).reads(), is_ready) && std::ranges::all_of(node(index).outputs, can_wait);
  }

  void replace(int place, std::shared_ptr<const Op> op, Values inputs, Values outputs, Values addends = {}) {
    for (const ValueId id : inputs) first_reader_[id] = std::min(first_reader_[id], place);
    for (const ValueId id : outputs) producer_[id] = place;
    addends.resize(outputs.size(), kNone);
    Node& host = node(place);
    host = {std::move(op), std::move(inputs), std::move(outputs), std::move(addends),
            host.unit,     host.phase,        host.origin};
  }

  /// Returns the place of the one node that the two have become, or kNone.
  int join(int first, int second) {
    const Node a = node(first);
    const Node b = node(second);
    const bool are_alike = a.inputs[1] == b.inputs[1] && a.inputs[2] == b.inputs[2] &&
                           op_at<Rope>(first)->inverse == op_at<Rope>(second)->inverse;
    if (!are_alike || !run_together(first, second) || graph_.layer_of(a) != graph_.layer_of(b)) return kNone;
    const int place = can_move(first, second) ? second : (can_move(second, first) ? first : kNone);
    if (place == kNone) return kNone;
    node(first + second - place).op = nullptr;
    replace(place, node(place).op, {a.inputs[0], a.inputs[1], a.inputs[2], b.inputs[0]}, {a.outputs[0], b.outputs[0]});
    return place;
  }

  void take_in_norms_before(int place) {
    const Node rope = node(place);
    const std::array normed{rope.inputs[0], rope.inputs[3]};
    for (const ValueId id : normed) {
      const Norm* norm = op_at<Norm>(producer_[id]);
      if (norm == nullptr || norm->kind != NormKind::kRms || norm->adds || uses_[id] != 1 ||
          norm->epsilon != op_at<Norm>(producer_[normed[0]])->epsilon || !run_together(producer_[id], place) ||
          !can_move(producer_[id], place, id))
        return;
    }
    Node& q = node(producer_[normed[0]]);
    Node& k = node(producer_[normed[1]]);
    replace(place, std::make_shared<NormedRope>(op_at<Norm>(producer_[normed[0]])->epsilon),
            {q.inputs[0], rope.inputs[1], rope.inputs[2], k.inputs[0], q.inputs[1], k.inputs[1]},
            {rope.outputs[0], rope.outputs[1], q.outputs[1], k.outputs[1]});
    q.op = k.op = nullptr;
  }

  void take_in_norms_after(int place) {
    const Node rope = node(place);
    for (const ValueId id : rope.outputs) {
      const int reader = first_reader_[id];
      const NormGrad* norm = op_at<NormGrad>(reader);
      if (norm == nullptr || norm->kind != NormKind::kRms || uses_[id] != 1 || node(reader).inputs[3] != id ||
          node(reader).addends[0] != kNone || !run_together(reader, place) || !can_move(reader, place, id))
        return;
    }
    Node& q = node(first_reader_[rope.outputs[0]]);
    Node& k = node(first_reader_[rope.outputs[1]]);
    Values inputs = rope.inputs;
    inputs.insert(inputs.end(), {q.inputs[1], k.inputs[1], q.inputs[0], k.inputs[0], q.inputs[2], k.inputs[2]});
    replace(place, std::make_shared<NormedRopeGrad>(), inputs, {q.outputs[0], k.outputs[0], q.outputs[1], k.outputs[1]},
            {kNone, kNone, q.addends[1], k.addends[1]});
    q.op = k.op = nullptr;
  }

  Graph& graph_;
  const Plan& plan_;
  std::vector<int> producer_;
  std::vector<int> uses_;
  std::vector<int> first_reader_;  ///< no later than the real one
};

}  // namespace

Graph fuse_rotations(Graph graph, const Plan& plan) {
  RotationFuser(graph, plan).run();
  return graph;
}

}  // namespace weft
