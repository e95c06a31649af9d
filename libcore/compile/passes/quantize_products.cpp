// cuBLASLt multiplies in fp8 only along the rows of both operands. So each of a layer's three matrices is rounded in
// two ways: x and dy along their features for y and dx, and along their tokens for dW; and W along either side.

#include <map>

#include "base/error.hpp"
#include "compile/passes/passes.hpp"
#include "graph/ops/fp8.hpp"

namespace weft {
namespace {

using Rounded = std::array<Operand, 2>;  ///< values and scales

const Quantize* quantize_in(const Instruction& instruction) {
  const auto* compute = std::get_if<Compute>(&instruction);
  return compute != nullptr ? dynamic_cast<const Quantize*>(compute->op.get()) : nullptr;
}

Operand as_matrix(const Operand& operand, int64_t columns) {
  Operand matrix = operand.view(0, {operand.type.elements() / columns, columns});
  matrix.pitch = operand.pitch;
  return matrix;
}

bool is_same_matrix(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.type == b.type && a.pitch == b.pitch;
}

template <class Change>
void change_op(Compute& quantize, const Change& change) {
  auto op = std::make_shared<Quantize>(static_cast<const Quantize&>(*quantize.op));
  change(*op);
  quantize.op = std::move(op);
}

/// One of the instruction's two results. If it lacks that, it gains it, in the operands that `make` gives for types.
template <class Make>
Rounded result_of(Compute& quantize, bool transposed, const Make& make) {
  std::vector<Operand>& outputs = quantize.outputs;
  const auto& op = static_cast<const Quantize&>(*quantize.op);
  if (!(transposed ? op.transposed : op.straight)) {
    const Shape& shape = quantize.inputs[0].type.shape;
    const Rounded made = make(Quantize::rounded_types(shape[transposed ? 1 : 0], shape[transposed ? 0 : 1]));
    outputs.insert(transposed ? outputs.end() : outputs.begin(), made.begin(), made.end());
    change_op(quantize, [&](Quantize& own) { (transposed ? own.transposed : own.straight) = true; });
  }
  return transposed ? Rounded{outputs.end()[-2], outputs.back()} : Rounded{outputs[0], outputs[1]};
}

class ProductQuantizer {
 public:
  ProductQuantizer(const Program& program, PipelineRank& pp_rank) : program_(program), pp_rank_(pp_rank) {
    for (Chunk& chunk : pp_rank.chunks) chunk_of_[chunk.whole_weights.buffer] = &chunk;
  }

  void run() {
    for (Stage& stage : pp_rank_.stages) {
      for (InstructionList* list : {&stage.forward, &stage.backward, &stage.weights}) rewrite(*list);
    }
    find_uses();
    for (auto& [buffer, uses] : uses_) {
      if (chunk_of_.contains(buffer)) {
        pack(*chunk_of_.at(buffer), uses);
      } else {
        save_rounded(pp_rank_.buffers[buffer], uses);
      }
    }
    for (auto& [buffer, uses] : uses_) join_activation(pp_rank_.buffers[buffer], uses);
    for (InstructionList* list : pp_rank_.lists()) {
      std::erase_if(*list, [](const Instruction& instruction) {
        return std::holds_alternative<Compute>(instruction) && std::get<Compute>(instruction).op == nullptr;
      });
    }
  }

 private:
  struct Use {
    const InstructionList* list;
    Instruction* instruction;
    bool writes;
  };

  void rewrite(InstructionList& list) {
    std::multimap<int, size_t> current;  // by buffer: the instructions that have rounded what it holds now
    for (Instruction& instruction : std::exchange(list, {})) {
      auto* compute = std::get_if<Compute>(&instruction);
      const auto* product = compute != nullptr ? dynamic_cast<const Product*>(compute->op.get()) : nullptr;
      if (product != nullptr && product->is_fp8()) *compute = lowered(*compute, *product, list, current);
      for (const Operand& written : writes_of(instruction)) current.erase(written.buffer);
      list.push_back(std::move(instruction));
    }
  }

  Compute lowered(const Compute& product, const Product& op, InstructionList& list,
                  std::multimap<int, size_t>& current) {
    const MatrixForm form = op.matrix_form(product.inputs[0].type.shape, product.inputs[1].type.shape);
    if (program_.target.is_gpu() && (form.m % 4 != 0 || form.n % 8 != 0)) {
      refuse(
          "train.precision = \"fp8\" cannot run a {} x {} x {} product on a GPU; make a rank's share of each width "
          "a multiple of 8, and its microbatch's tokens a multiple of 4, or use bf16",
          form.m, form.n, form.k);
    }
    const Operand right = as_matrix(product.inputs[1], form.row_width(1));
    const bool is_weight = chunk_of_.contains(right.buffer);
    const Rounded lhs =
        round_value(as_matrix(product.inputs[0], form.row_width(0)), form.lhs_transposed, list, current);
    const Rounded rhs = is_weight ? round_weight(right, !form.rhs_transposed, list)
                                  : round_value(right, !form.rhs_transposed, list, current);

    // A recomputed product goes on sharing its op with the original.
    std::shared_ptr<const Op>& own = ops_[product.op];
    if (own == nullptr)
      own = std::make_shared<Fp8Product>(is_weight ? Fp8Scales::kBlocks : Fp8Scales::kRuns,
                                         product.outputs[0].type.dtype);
    Compute lowered{own, {lhs[0], rhs[0], lhs[1], rhs[1]}, {as_matrix(product.outputs[0], form.n)}};
    if (op.has_bias(product.inputs.size()))
      lowered.inputs.insert(lowered.inputs.begin() + 2, product.inputs[2].view(0, {form.n}));
    if (!product.addends.empty() && product.addends[0].present())
      lowered.addends = {as_matrix(product.addends[0], form.n)};
    return lowered;
  }

  static Compute rounding(const Operand& matrix, Fp8Scales scales) {
    return {std::make_shared<Quantize>(scales, false, false), {matrix}, {}};
  }

  Rounded in_scratch(Instruction& instruction, bool transposed) {
    auto& quantize = std::get<Compute>(instruction);
    const std::string name = pp_rank_.buffers[quantize.inputs[0].buffer].name + (transposed ? "'" : "");
    return result_of(quantize, transposed, [&](const std::array<TensorType, 2>& types) {
      return Rounded{pp_rank_.add_buffer(name + ".fp8", Pool::kScratch, types[0]),
                     pp_rank_.add_buffer(name + ".scales", Pool::kScratch, types[1])};
    });
  }

  Rounded round_value(const Operand& matrix, bool transposed, InstructionList& list,
                      std::multimap<int, size_t>& current) {
    for (auto [entry, end] = current.equal_range(matrix.buffer); entry != end; ++entry) {
      if (is_same_matrix(std::get<Compute>(list[entry->second]).inputs[0], matrix))
        return in_scratch(list[entry->second], transposed);
    }
    current.emplace(matrix.buffer, list.size());
    return in_scratch(list.emplace_back(rounding(matrix, Fp8Scales::kRuns)), transposed);
  }

  /// Keeping a weight rounded both ways takes two bytes an element. That repays only over several microbatches, and
  /// would double what a frozen weight costs.
  Rounded round_weight(const Operand& matrix, bool transposed, InstructionList& list) {
    Chunk& chunk = *chunk_of_.at(matrix.buffer);
    if (program_.microbatches == 1 || !program_.has_backward || !chunk.gradient.present() ||
        holds_blocks(pp_rank_.pool_of(matrix)))
      return in_scratch(list.emplace_back(rounding(matrix, Fp8Scales::kBlocks)), transposed);
    if (!chunk.quantized.present())
      chunk.quantized = pp_rank_.add_buffer("rounded_weights", Pool::kStaging, {DType::kFP8, {0}});
    auto known = std::ranges::find_if(chunk.quantizing, [&](const Instruction& own) {
      return is_same_matrix(std::get<Compute>(own).inputs[0], matrix);
    });
    if (known == chunk.quantizing.end()) known = chunk.quantizing.insert(known, rounding(matrix, Fp8Scales::kBlocks));
    const auto append = [&](const TensorType& type) {
      int64_t& end = pp_rank_.buffers[chunk.quantized.buffer].bytes;
      return Operand{chunk.quantized.buffer, std::exchange(end, end + round_up(type.bytes(), kBufferAlignment)), type};
    };
    return result_of(std::get<Compute>(*known), transposed, [&](const std::array<TensorType, 2>& types) {
      return Rounded{append(types[0]), append(types[1])};
    });
  }

  void find_uses() {
    for (InstructionList* list : pp_rank_.lists()) {
      for (Instruction& instruction : *list) {
        for (const Operand& read : reads_of(instruction)) uses_[read.buffer].push_back({list, &instruction, false});
        for (const Operand& written : writes_of(instruction))
          uses_[written.buffer].push_back({list, &instruction, true});
      }
    }
  }

  /// A chunk that is gathered for each use, and that is only ever rounded, travels in fp8.
  void pack(Chunk& chunk, const std::vector<Use>& uses) {
    if (!holds_blocks(pp_rank_.pool_of(chunk.whole_weights)) || pp_rank_.is_stored(chunk.weight) ||
        std::ranges::any_of(uses, [](const Use& use) { return quantize_in(*use.instruction) == nullptr; }))
      return;
    chunk.packed = {chunk.whole_weights.buffer, 0, output_types(PackFp8(), {chunk.whole_weights.type})[0]};
    pp_rank_.buffers[chunk.packed.buffer].bytes = chunk.packed.type.bytes();
    for (const Use& use : uses) {
      auto& quantize = std::get<Compute>(*use.instruction);
      const Operand matrix = std::exchange(quantize.inputs[0], chunk.packed);
      const Shape& shape = matrix.type.shape;
      change_op(quantize, [&](Quantize& op) {
        op.packed = {matrix.offset / size_of(matrix.type.dtype), shape[0], shape[1],
                     matrix.pitch.is_strided() ? matrix.pitch.stride : shape[1]};
      });
    }
  }

  /// If a value is kept only to be rounded for a weight's gradient, the pass that makes it does that, and keeps the
  /// result.
  void save_rounded(Buffer& buffer, std::vector<Use>& uses) {
    if (buffer.pool <= Pool::kScratch || holds_messages(buffer.pool)) return;
    const Use late = uses.back();
    const Quantize* wanted = quantize_in(*late.instruction);
    if (uses.size() < 3 || wanted == nullptr || wanted->straight || late.writes || late.list == uses[0].list ||
        uses.end()[-2].list != uses[0].list)
      return;
    auto& moved = std::get<Compute>(*late.instruction);
    for (auto use = uses.rbegin() + 1; use != uses.rend() && !use->writes; ++use) {
      const Quantize* op = quantize_in(*use->instruction);
      if (op == nullptr || op->transposed) continue;
      auto& early = std::get<Compute>(*use->instruction);
      if (!is_same_matrix(early.inputs[0], moved.inputs[0])) continue;
      for (const Operand& output :
           result_of(early, true, [&](const auto&) { return Rounded{moved.outputs[0], moved.outputs[1]}; })) {
        pp_rank_.buffers[output.buffer].pool = buffer.pool;
        pp_rank_.buffers[output.buffer].owner = buffer.owner;
        uses_.erase(output.buffer);
      }
      buffer.pool = Pool::kScratch;
      moved.op = nullptr;
      uses.pop_back();
      return;
    }
  }

  /// An activation, or its gradient, that is only rounded is computed by the kernel that rounds it, and never written
  /// in bf16. A gate's two gradients must lie side by side, as they do for a merged product.
  static void join_activation(Buffer& buffer, const std::vector<Use>& uses) {
    if (buffer.pool != Pool::kScratch || uses.size() < 2) return;
    auto* maker = std::get_if<Compute>(uses.front().instruction);
    if (maker == nullptr || uses.size() != maker->outputs.size() + 1 || !uses.end()[-2].writes ||
        uses.end()[-2].instruction != uses.front().instruction ||
        uses.front().instruction + 1 != uses.back().instruction || quantize_in(*uses.back().instruction) == nullptr)
      return;
    const auto* activation = dynamic_cast<const Activation*>(maker->op.get());
    const auto* gradient = dynamic_cast<const ActivationGrad*>(maker->op.get());
    if (activation == nullptr && gradient == nullptr) return;
    auto& quantize = std::get<Compute>(*uses.back().instruction);
    const TensorType matrix = quantize.inputs[0].type;
    const int64_t width = token_width(maker->inputs[0].type);
    if (matrix.bytes() != buffer.bytes || matrix.shape[1] != width * count_of(maker->outputs) ||
        maker->outputs[0].offset != 0 ||
        maker->outputs.back().offset != (matrix.shape[1] - width) * size_of(matrix.dtype))
      return;
    quantize.inputs = transformed(maker->inputs, [&](const Operand& input) { return as_matrix(input, width); });
    change_op(quantize, [&](Quantize& op) {
      op.activation = gradient != nullptr ? gradient->kind : activation->kind;
      op.is_gradient = gradient != nullptr;
    });
    maker->op = nullptr;
    buffer.bytes = 0;
  }

  const Program& program_;
  PipelineRank& pp_rank_;
  std::map<int, Chunk*> chunk_of_;  ///< these two by buffer
  std::map<int, std::vector<Use>> uses_;
  std::map<std::shared_ptr<const Op>, std::shared_ptr<const Op>> ops_;
};

}  // namespace

Program quantize_products(Program program) {
  for (PipelineRank& pp_rank : program.pp_ranks) {
    if (std::ranges::any_of(pp_rank.parameters, [](const ParameterShard& shard) { return shard.parameter.is_fp8; }))
      ProductQuantizer(program, pp_rank).run();
  }
  return program;
}

}  // namespace weft
