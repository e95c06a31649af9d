#include <algorithm>
#include <utility>

#include "compile/passes/passes.hpp"
#include "graph/ops/activation.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/product.hpp"

namespace weft {
namespace {

/// A layer's bias and its two products' gradients lie within this many instructions.
constexpr int kEpilogueReach = 3;

bool is_whole_of(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.type.bytes() == b.type.bytes() && !a.pitch.is_strided() &&
         !b.pitch.is_strided();
}

bool touches(const OperandRefs& operands, const Operand& wanted) {
  return std::ranges::any_of(operands, [&](const Operand& operand) { return operand.buffer == wanted.buffer; });
}

template <class ConcreteOp>
const ConcreteOp* op_in(const Compute& compute) {
  return dynamic_cast<const ConcreteOp*>(compute.op.get());
}

class EpilogueAdder {
 public:
  explicit EpilogueAdder(PipelineRank& pp_rank) : pp_rank_(pp_rank), readers_(pp_rank.read_counts()) {}

  /// An op joins the product before it, or a bias's gradient the product after it, where that is near.
  void run(InstructionList& list) {
    std::vector<bool> is_absorbed(list.size());
    for (int at = 0; at < count_of(list); ++at) {
      auto* product = std::get_if<Compute>(&list[at]);
      if (product == nullptr || op_in<Product>(*product) == nullptr || op_in<Product>(*product)->scale() != 1 ||
          op_in<Product>(*product)->is_fp8() || product->inputs[0].type.dtype != DType::kBF16)
        continue;
      for (int other = std::max(0, at - kEpilogueReach); other < std::min(count_of(list), at + kEpilogueReach);
           ++other) {
        const auto* compute = std::get_if<Compute>(&list[other]);
        if (compute == nullptr || is_absorbed[other] || !can_move(list, other, at)) continue;
        is_absorbed[other] = other < at ? take_sums(*product, *compute) : take_gelu(*product, *compute);
        if (is_absorbed[other]) break;
      }
    }
    for (size_t at = 0; Instruction & instruction : std::exchange(list, {})) {
      if (!is_absorbed[at++]) list.push_back(std::move(instruction));
    }
  }

 private:
  /// Whether nothing in between writes what it reads. Its own output is new, or a sum that terms join in any order.
  static bool can_move(const InstructionList& list, int from, int to) {
    for (int at = std::min(from, to) + 1; at < std::max(from, to); ++at) {
      const OperandRefs written = writes_of(list[at]);
      if (std::ranges::any_of(std::get<Compute>(list[from]).inputs,
                              [&](const Operand& input) { return touches(written, input); }))
        return false;
    }
    return from != to;
  }

  /// A recomputed product goes on sharing its op with the original.
  void set_epilogue(Compute& product, Epilogue epilogue) {
    const auto [op, is_new] = ops_.try_emplace({product.op, epilogue});
    if (is_new) op->second = std::make_shared<Product>(*op_in<Product>(product), epilogue);
    product.op = op->second;
  }

  bool take_gelu(Compute& product, const Compute& next) {
    const Operand out = product.outputs[0];
    const auto is_plain = [](const Operand& operand) { return !operand.pitch.is_strided(); };
    if (std::ranges::any_of(product.addends, &Operand::present) || next.outputs.size() != 1 ||
        !is_plain(next.outputs[0]) || !std::ranges::all_of(next.inputs, is_plain))
      return false;
    const auto* forward = op_in<Activation>(next);
    const auto* backward = op_in<ActivationGrad>(next);
    if (forward != nullptr && forward->kind == ActivationKind::kGeluTanh && next.inputs.size() == 1 &&
        is_whole_of(next.inputs[0], out)) {
      set_epilogue(product, Epilogue::kGelu);
      product.outputs.push_back(next.outputs[0].view(0, out.type.shape));
      return true;
    }
    if (backward == nullptr || backward->kind != ActivationKind::kGeluTanh || product.inputs.size() > 2 ||
        !is_whole_of(next.inputs[1], out) || readers_[out.buffer] != 1 || pp_rank_.pool_of(out) != Pool::kScratch)
      return false;
    set_epilogue(product, Epilogue::kGeluGradient);
    product.inputs.push_back(next.inputs[0].view(0, out.type.shape));
    product.outputs = {next.outputs[0].view(0, out.type.shape)};
    pp_rank_.buffers[out.buffer].bytes = 0;
    return true;
  }

  bool take_sums(Compute& product, const Compute& sums) {
    if (op_in<BiasGrad>(sums) == nullptr || product.outputs[0].type.dtype != DType::kF32) return false;
    const Pool pool = pp_rank_.pool_of(sums.outputs[0]);
    const MatrixForm form =
        op_in<Product>(product)->matrix_form(product.inputs[0].type.shape, product.inputs[1].type.shape);
    if (pool != Pool::kState || !form.lhs_transposed || form.rhs_transposed) return false;
    for (const int side : {0, 1}) {
      if (!is_whole_of(sums.inputs[0], product.inputs[side]) || sums.outputs[0].type.elements() != form.row_width(side))
        continue;
      set_epilogue(product, side == 0 ? Epilogue::kLhsSums : Epilogue::kRhsSums);
      product.addends.resize(1);
      product.outputs.push_back(sums.outputs[0]);
      product.addends.push_back(sums.addends.at(0));
      return true;
    }
    return false;
  }

  PipelineRank& pp_rank_;
  std::vector<int> readers_;  ///< by buffer
  std::map<std::pair<std::shared_ptr<const Op>, Epilogue>, std::shared_ptr<const Op>> ops_;
};

}  // namespace

Program add_epilogues(Program program) {
  if (!program.target.is_gpu()) return program;
  for (PipelineRank& pp_rank : program.pp_ranks) {
    EpilogueAdder adder(pp_rank);
    for (InstructionList* list : pp_rank.lists()) adder.run(*list);
  }
  return program;
}

}  // namespace weft
