// Under context parallelism a rank has two pieces of each row, and only three ops can tell.
#include <algorithm>
#include <map>
#include <utility>

#include "compile/passes/passes.hpp"
#include "graph/ops/add.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/dropout.hpp"
#include "graph/ops/preference.hpp"
#include "graph/ops/reorder.hpp"

namespace weft {
namespace {

/// `count` of a [batch, seq, ...] operand's tokens, from the microbatch's `first` on, as one row.
Operand tokens_of(const Operand& whole, int64_t first, int64_t count) {
  const int64_t width = whole.type.elements() / (whole.type.shape[0] * whole.type.shape[1]);
  Shape shape = whole.type.shape;
  shape[0] = 1;
  shape[1] = count;
  Operand part = whole.view(first * (whole.pitch.is_strided() ? whole.pitch.stride : width), shape, whole.spec);
  part.pitch = whole.pitch;
  return part;
}

/// The keys or the values of a [1, tokens, 2, kv_heads, head_dim] operand.
Operand half_of(const Operand& pairs, int half) {
  const Shape& shape = pairs.type.shape;
  const int64_t width = shape[3] * shape[4];
  Operand own = pairs.view(half * width, {1, shape[1], shape[3], shape[4]});
  own.pitch = {width, 2 * width};
  return own;
}

class ContextWriter {
 public:
  ContextWriter(Program& program, PipelineRank& pp_rank)
      : program_(program), pp_rank_(pp_rank), ranks_(program.mesh.context_ranks()) {}

  void expand(InstructionList& list) {
    for (Instruction& instruction : std::exchange(list, {})) {
      auto* compute = std::get_if<Compute>(&instruction);
      const std::string_view name = compute != nullptr ? compute->op->name() : "";
      if (name == Attention::kName || name == AttentionGrad::kName) {
        for (int64_t row = 0; row < compute->inputs[0].type.shape[0]; ++row) attend(*compute, row, list);
      } else if (name == PreferenceLoss::kName) {
        compare_pairs(*compute, list);
      } else {
        if (name == Dropout::kName) compute->op = with_order(*compute);
        list.push_back(std::move(instruction));
      }
    }
  }

 private:
  Operand scratch(const char* name, const TensorType& type) { return pp_rank_.add_buffer(name, Pool::kScratch, type); }

  Operand reordered(const char* name, const Operand& input, bool to_places, InstructionList& list,
                    Operand output = {}) {
    if (!output.present()) output = scratch(name, input.type);
    list.emplace_back(
        Compute{std::make_shared<Reorder>(Zigzag::of(ranks_, input.type.shape[1]), to_places), {input}, {output}});
    return output;
  }

  Operand exchange(CollectiveKind kind, const Operand& input, const TensorType& result, InstructionList& list) {
    Operand output = scratch("keys_and_values", result);
    list.emplace_back(Collective{kind, program_.group({program_.mesh.context_axes()}), input, output, "context"});
    return output;
  }

  /// A recomputed op goes on sharing its op with the original.
  template <class Make>
  std::shared_ptr<const Op> variant_of(const Compute& whole, int variant, const Make& make) {
    const auto [entry, is_new] = variants_.try_emplace({whole.op, variant});
    if (is_new) entry->second = make();
    return entry->second;
  }

  std::shared_ptr<const Op> with_order(const Compute& dropout) {
    return variant_of(dropout, 0, [&] {
      const Operand& x = dropout.inputs[0];
      auto op = std::make_shared<Dropout>(static_cast<const Dropout&>(*dropout.op));
      op->order = Zigzag::of(ranks_, x.type.shape[1] * program_.mesh.size(x.spec.dims[1]));
      return op;
    });
  }

  std::shared_ptr<const Op> for_piece(const Compute& whole, int piece) {
    return variant_of(whole, piece, [&]() -> std::shared_ptr<const Op> {
      AttentionOptions options = static_cast<const AttentionOp&>(*whole.op).options;
      options.queries = piece == 0 ? Queries::kEarly : Queries::kLate;
      if (whole.op->name() == Attention::kName) return std::make_shared<Attention>(options);
      return std::make_shared<AttentionGrad>(options);
    });
  }

  Operand key_segments(const Shape& shape) {
    const auto known = std::ranges::find(pp_rank_.inputs, batch::kKeySegments, &std::pair<BatchInput, Operand>::first);
    if (known != pp_rank_.inputs.end()) return known->second;
    const Operand added =
        pp_rank_.add_buffer(std::string(batch::kKeySegments.name), Pool::kBatch, {DType::kI32, shape});
    return pp_rank_.inputs.emplace_back(batch::kKeySegments, added).second;
  }

  /// The queries stay, and the row's keys and values come to them. Nothing gathered is kept for the gradient.
  void attend(const Compute& whole, int64_t row, InstructionList& list) {
    const bool is_forward = whole.op->name() == Attention::kName;
    const Shape& keys = whole.inputs[1].type.shape;
    const int64_t share = keys[1];
    const TensorType own_type{whole.inputs[1].type.dtype, {1, share, 2, keys[2], keys[3]}};
    const TensorType all_type{own_type.dtype, {1, share * ranks_, 2, keys[2], keys[3]}};
    const auto copy = [&](const Operand& from, const Operand& to) {
      list.emplace_back(Compute{std::make_shared<Reorder>(), {from}, {to}});
    };
    const Operand own = scratch("keys_and_values", own_type);
    for (const int half : {0, 1}) copy(tokens_of(whole.inputs[1 + half], row * share, share), half_of(own, half));
    const Operand all =
        reordered("keys_and_values", exchange(CollectiveKind::kAllGather, own, all_type, list), false, list);
    const Operand segments = tokens_of(key_segments({keys[0], share * ranks_}), row * share * ranks_, share * ranks_);

    std::array<Operand, 2> terms;
    for (const int piece : {0, 1}) {
      const int64_t count = share / 2;
      const auto of_piece = [&](const Operand& operand) {
        return tokens_of(operand, (2 * row + piece) * count, count);
      };
      // Only attention reads the log-sum-exps, so each piece's may lie together.
      const Operand& sums = is_forward ? whole.outputs[1] : whole.inputs[6];
      const Shape own_sums{1, sums.type.shape[1], sums.type.shape[2], count};
      const Operand log_sums = sums.view((2 * row + piece) * product_of(own_sums), own_sums);
      Compute compute{
          for_piece(whole, piece),
          {of_piece(whole.inputs[0]), half_of(all, 0), half_of(all, 1), segments, whole.inputs[4].view(row, {1})},
          {of_piece(whole.outputs[0]), log_sums}};
      if (!is_forward) {
        terms.at(piece) = scratch("their_gradients", all_type);
        compute.inputs.insert(compute.inputs.end(), {of_piece(whole.inputs[5]), log_sums, of_piece(whole.inputs[7])});
        compute.outputs = {compute.outputs[0], half_of(terms.at(piece), 0), half_of(terms.at(piece), 1)};
      }
      list.emplace_back(std::move(compute));
    }
    if (is_forward) return;
    list.emplace_back(Compute{std::make_shared<Add>(), {terms[0], terms[1]}, {terms[0]}});
    const Operand sums =
        exchange(CollectiveKind::kReduceScatter, reordered("their_gradients", terms[0], true, list), own_type, list);
    for (const int half : {0, 1}) copy(half_of(sums, half), tokens_of(whole.outputs[1 + half], row * share, share));
  }

  /// Its inputs have been gathered, since a pair's tokens are summed together, and it needs them in the row's order.
  void compare_pairs(Compute compute, InstructionList& list) {
    for (Operand& input : compute.inputs) input = reordered("in_order", input, false, list);
    const bool has_gradient = count_of(compute.outputs) > PreferenceLoss::kSums;
    const Operand wanted = compute.outputs.back();
    if (has_gradient) compute.outputs.back() = scratch("in_order", wanted.type);
    list.emplace_back(compute);
    if (has_gradient) reordered("", compute.outputs.back(), true, list, wanted);
  }

  Program& program_;
  PipelineRank& pp_rank_;
  int64_t ranks_;
  std::map<std::pair<std::shared_ptr<const Op>, int>, std::shared_ptr<const Op>> variants_;
};

}  // namespace

Program expand_context(Program program) {
  if (program.mesh.context_ranks() == 1) return program;
  for (PipelineRank& pp_rank : program.pp_ranks) {
    ContextWriter writer(program, pp_rank);
    for (InstructionList* list : pp_rank.lists()) writer.expand(*list);
  }
  return program;
}

}  // namespace weft
