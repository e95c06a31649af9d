// Linear layers that read one input each have three products: y = x W, dx += dy W and dW += dy x. Where their weights
// lie together in a chunk, and their ys or dys can be columns of one buffer, each kind becomes one product.
#include <algorithm>
#include <map>

#include "compile/passes/passes.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/product.hpp"

namespace weft {
namespace {

/// The size of the matrix product that grows when layers are merged.
enum class Along : uint8_t { kM, kN, kK };

/// One layer's product. Its operands are counted as lhs, rhs and output.
struct Term {
  int at;  ///< its place in the list
  MatrixForm form;
  Along along;
  int parameter;  ///< W or dW
  int own;        ///< y or dy
  int shared;     ///< x or dx

  [[nodiscard]] int64_t width() const { return along == Along::kM ? form.m : (along == Along::kN ? form.n : form.k); }
  /// Whether merging makes the parameter's rows longer, and not more.
  [[nodiscard]] bool widens_parameter() const {
    return parameter == 2 ? along == Along::kN : (along == Along::kK) == form.rhs_transposed;
  }
};
using Terms = std::vector<Term>;

bool is_parameter_pool(Pool pool) { return pool == Pool::kState || holds_blocks(pool); }

bool are_same(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.type == b.type && a.pitch == b.pitch;
}

/// Whether `second` goes on where `first` ends or, `by_columns`, where each of its rows does.
bool adjoin(const Operand& first, const Operand& second, bool by_columns) {
  if (first.buffer != second.buffer || first.pitch.stride != second.pitch.stride) return false;
  const int64_t elements = by_columns ? first.pitch.width : first.type.elements();
  return first.pitch.is_strided() == by_columns && second.offset == first.offset + elements * size_of(first.type.dtype);
}

/// The matrix that starts where `first` does.
Operand matrix_at(const Operand& first, int64_t rows, int64_t columns) {
  Operand matrix = first.view(0, {rows, columns});
  if (first.pitch.is_strided() && first.pitch.stride != columns) matrix.pitch = {columns, first.pitch.stride};
  return matrix;
}

Operand addend_of(const Compute& compute) { return compute.addends.empty() ? Operand{} : compute.addends[0]; }

const Product& product_op(const Compute& product) { return static_cast<const Product&>(*product.op); }

class ProductMerger {
 public:
  explicit ProductMerger(PipelineRank& pp_rank)
      : pp_rank_(pp_rank), uses_(pp_rank.buffers.size()), is_placed_(pp_rank.buffers.size(), false) {
    for (InstructionList* list : pp_rank.lists()) {
      for (Instruction& instruction : *list) {
        for (const Operand& operand : operands_of(instruction)) {
          std::vector<Instruction*>& users = uses_[operand.buffer];
          if (users.empty() || users.back() != &instruction) users.push_back(&instruction);
        }
      }
    }
  }

  /// Runs are found while each value still has a buffer of its own, which tells what depends on what.
  void run() {
    std::vector<std::pair<InstructionList*, Terms>> runs;
    for (InstructionList* list : pp_rank_.lists()) {
      for (Terms& terms : runs_in(*list)) runs.emplace_back(list, std::move(terms));
    }
    for (const auto& [list, terms] : runs) place_side_by_side(*list, terms);
    std::map<InstructionList*, std::vector<int>> absorbed;
    for (const auto& [list, terms] : runs) merge(*list, terms, absorbed[list]);
    for (auto& [list, places] : absorbed) {
      merge_bias_gradients(*list, places);
      std::ranges::sort(places);
      for (int at = 0; Instruction & instruction : std::exchange(*list, {})) {
        if (!std::ranges::binary_search(places, at++)) list->push_back(std::move(instruction));
      }
    }
  }

 private:
  static const Compute& compute_at(const InstructionList& list, int at) { return std::get<Compute>(list[at]); }

  static const Operand& operand_of(const InstructionList& list, const Term& term, int Term::* role) {
    const Compute& compute = compute_at(list, term.at);
    return term.*role < 2 ? compute.inputs[term.*role] : compute.outputs[0];
  }

  /// The ways in which the instruction could be one of a layer's three products.
  [[nodiscard]] Terms terms_of(const InstructionList& list, int at) const {
    const auto* compute = std::get_if<Compute>(&list[at]);
    if (compute == nullptr || compute->op->name() != Product::kName) return {};
    const auto& product = static_cast<const Product&>(*compute->op);
    const MatrixForm form = product.matrix_form(compute->inputs[0].type.shape, compute->inputs[1].type.shape);
    if (is_parameter_pool(pp_rank_.pool_of(compute->outputs[0]))) {
      if (!form.lhs_transposed || form.rhs_transposed) return {};
      return {{at, form, Along::kM, 2, 0, 1}, {at, form, Along::kN, 2, 1, 0}};
    }
    if (form.lhs_transposed || !is_parameter_pool(pp_rank_.pool_of(compute->inputs[1]))) return {};
    Terms terms;
    if (!addend_of(*compute).present()) terms.push_back({at, form, Along::kN, 1, 2, 0});
    if (compute->inputs.size() == 2) terms.push_back({at, form, Along::kK, 1, 0, 2});
    return terms;
  }

  /// Whether every instruction that has the buffer takes it as columns of that width.
  [[nodiscard]] bool can_be_columns(const Operand& own, int64_t width) const {
    const Buffer& buffer = pp_rank_.buffers[own.buffer];
    if (buffer.pool < Pool::kScratch || holds_messages(buffer.pool) || own.buffer == pp_rank_.logits.buffer)
      return false;
    return std::ranges::all_of(uses_[own.buffer], [&](const Instruction* instruction) {
      const auto* compute = std::get_if<Compute>(instruction);
      if (compute == nullptr) return false;
      // An addend has its output's pitch, so only a sum in place will do, such as an adapter's.
      for (size_t i = 0; i < compute->addends.size(); ++i) {
        const Operand& addend = compute->addends[i];
        if (addend.present() && (addend.buffer == own.buffer) != (compute->outputs[i].buffer == own.buffer))
          return false;
      }
      const Types inputs = compute->input_types();
      for (int i = 0; i < count_of(inputs) + count_of(compute->outputs); ++i) {
        const int output = i - count_of(inputs);
        const Operand& operand = output < 0 ? compute->inputs[i] : compute->outputs[output];
        if (operand.buffer != own.buffer) continue;
        if (operand.type.bytes() != buffer.bytes || !compute->op->takes_pitch(inputs, i, width)) return false;
      }
      return true;
    });
  }

  /// Values of different pools stay apart, or the shorter-lived would be kept as long as the other.
  [[nodiscard]] bool can_follow(const InstructionList& list, const Term& first, const Term& second) const {
    const Compute& a = compute_at(list, first.at);
    const Compute& b = compute_at(list, second.at);
    const Operand& one = operand_of(list, first, &Term::own);
    const Operand& other = operand_of(list, second, &Term::own);
    return first.form.rhs_transposed == second.form.rhs_transposed && a.inputs.size() == b.inputs.size() &&
           product_op(a).scale() == product_op(b).scale() && product_op(a).is_fp8() == product_op(b).is_fp8() &&
           adjoin(operand_of(list, first, &Term::parameter), operand_of(list, second, &Term::parameter),
                  first.widens_parameter()) &&
           (a.inputs.size() == 2 || adjoin(a.inputs[2], b.inputs[2], false)) &&
           are_same(operand_of(list, first, &Term::shared), operand_of(list, second, &Term::shared)) &&
           one.type.elements() / first.width() == other.type.elements() / second.width() &&
           one.buffer != other.buffer && one.type.dtype == other.type.dtype &&
           pp_rank_.buffers[one.buffer].pool_index() == pp_rank_.buffers[other.buffer].pool_index() &&
           can_be_columns(one, first.width()) && can_be_columns(other, second.width());
  }

  /// The merged product runs where the first layer's does if it writes the columns, and the last one's if it reads
  /// them.
  static int place_of(const Terms& terms) {
    return (terms[0].own == 2 ? std::ranges::min(terms, {}, &Term::at) : std::ranges::max(terms, {}, &Term::at)).at;
  }

  /// Whether each product can pass the instructions between it and that place.
  [[nodiscard]] bool can_gather(const InstructionList& list, const Terms& terms) const {
    const int place = place_of(terms);
    const int earliest = std::ranges::min(terms, {}, &Term::at).at;
    const auto clash = [&](const OperandRefs& writes, const OperandRefs& others) {
      return std::ranges::any_of(writes, [&](const Operand& written) {
        return !is_parameter_pool(pp_rank_.pool_of(written)) &&
               std::ranges::any_of(others, [&](const Operand& other) { return other.buffer == written.buffer; });
      });
    };
    for (const Term& term : terms) {
      const Compute& own = compute_at(list, term.at);
      if (term.along == Along::kK && term.at != earliest && !are_same(addend_of(own), own.outputs[0])) return false;
      for (int at = std::min(place, term.at) + 1; at < std::max(place, term.at); ++at) {
        if (std::ranges::count(terms, at, &Term::at) > 0) continue;
        if (clash(writes_of(list[at]), operands_of(list[term.at])) ||
            clash(writes_of(list[term.at]), reads_of(list[at])))
          return false;
      }
    }
    return true;
  }

  /// Each in the order of its parameters.
  [[nodiscard]] std::vector<Terms> runs_in(const InstructionList& list) const {
    std::map<std::tuple<int, int, Along, int>, Terms> sharers;
    for (int at = 0; at < count_of(list); ++at) {
      for (const Term& term : terms_of(list, at)) {
        const int chunk = operand_of(list, term, &Term::parameter).buffer;
        sharers[{operand_of(list, term, &Term::shared).buffer, term.shared, term.along, chunk}].push_back(term);
      }
    }
    std::vector<Terms> runs;
    for (auto& [key, terms] : sharers) {
      std::ranges::stable_sort(terms, {},
                               [&](const Term& term) { return operand_of(list, term, &Term::parameter).offset; });
      for (auto first = terms.begin(); first != terms.end();) {
        auto end = first + 1;
        while (end != terms.end() && can_follow(list, end[-1], *end)) ++end;
        if (const Terms run(first, end); run.size() > 1 && can_gather(list, run)) runs.push_back(run);
        first = end;
      }
    }
    return runs;
  }

  /// The first value's buffer grows to hold them all.
  void place_side_by_side(const InstructionList& list, const Terms& terms) {
    std::vector<int> buffers;
    int64_t stride = 0;
    for (const Term& term : terms) {
      const int buffer = operand_of(list, term, &Term::own).buffer;
      if (is_placed_[buffer] || std::ranges::count(buffers, buffer) > 0) return;
      buffers.push_back(buffer);
      stride += term.width();
    }
    int64_t column = 0;
    for (size_t i = 0; i < terms.size(); ++i) {
      for (Instruction* instruction : uses_[buffers[i]]) {
        auto& compute = std::get<Compute>(*instruction);
        for (std::vector<Operand>* operands : {&compute.inputs, &compute.outputs, &compute.addends}) {
          for (Operand& operand : *operands) {
            if (operand.buffer != buffers[i]) continue;
            operand.buffer = buffers[0];
            operand.offset = column * size_of(operand.type.dtype);
            operand.pitch = {terms[i].width(), stride};
          }
        }
      }
      if (i > 0) pp_rank_.buffers[buffers[0]].bytes += std::exchange(pp_rank_.buffers[buffers[i]].bytes, 0);
      column += terms[i].width();
    }
    is_placed_[buffers[0]] = true;
  }

  void merge(InstructionList& list, const Terms& terms, std::vector<int>& absorbed) {
    MatrixForm form = terms[0].form;
    int64_t& width = terms[0].along == Along::kM ? form.m : (terms[0].along == Along::kN ? form.n : form.k);
    for (size_t i = 1; i < terms.size(); ++i) {
      if (!adjoin(operand_of(list, terms[i - 1], &Term::own), operand_of(list, terms[i], &Term::own), true)) return;
      width += terms[i].width();
    }
    const Compute& first = compute_at(list, terms[0].at);
    const auto matrix = [&](const Operand& operand, int index, int64_t elements) {
      return matrix_at(operand, elements / form.row_width(index), form.row_width(index));
    };
    // A recomputed product goes on sharing its op with the original.
    const auto [op, is_new] = merged_ops_.try_emplace(first.op);
    if (is_new)
      op->second =
          std::make_shared<Product>(Product(form).scaled(product_op(first).scale()).in_fp8(product_op(first).is_fp8()));
    Compute merged{op->second,
                   {matrix(first.inputs[0], 0, form.m * form.k), matrix(first.inputs[1], 1, form.k * form.n)},
                   {matrix(first.outputs[0], 2, form.m * form.n)}};
    if (first.tokens.rows != 0)
      merged.tokens = {.rows = form.lhs_transposed ? 'k' : 'm', .is_of_source = first.tokens.is_of_source};
    if (first.inputs.size() > 2) merged.inputs.push_back(first.inputs[2].view(0, {form.n}));
    const Operand addend = addend_of(compute_at(list, std::ranges::min(terms, {}, &Term::at).at));
    if (addend.present())
      merged.addends = {terms[0].parameter == 2 ? merged.outputs[0] : matrix(addend, 2, form.m * form.n)};
    const int place = place_of(terms);
    list[place] = std::move(merged);
    for (const Term& term : terms) {
      if (term.at != place) absorbed.push_back(term.at);
    }
  }

  /// The backward pass comes to the last columns first, and nothing writes a column after its sum is taken.
  void merge_bias_gradients(InstructionList& list, std::vector<int>& absorbed) const {
    int later_columns = kNone;
    for (int at = 0; at < count_of(list); ++at) {
      auto* sums = std::get_if<Compute>(&list[at]);
      if (sums == nullptr || sums->op->name() != BiasGrad::kName || !sums->inputs[0].pitch.is_strided()) continue;
      const int other = std::exchange(later_columns, at);
      if (other == kNone || !is_parameter_pool(pp_rank_.pool_of(sums->outputs[0]))) continue;
      const Compute& next = compute_at(list, other);
      if (!adjoin(sums->inputs[0], next.inputs[0], true) || !adjoin(sums->outputs[0], next.outputs[0], false)) continue;
      const Operand& columns = sums->inputs[0];
      const Operand total = sums->outputs[0].view(0, {columns.pitch.width + next.inputs[0].pitch.width});
      const Operand all = matrix_at(columns, columns.type.elements() / columns.pitch.width, total.type.elements());
      *sums = {std::make_shared<BiasGrad>(1), {all}, {total}, {total}, {}, {sums->tokens.rows != 0 ? 'a' : '\0'}};
      absorbed.push_back(other);
    }
  }

  PipelineRank& pp_rank_;
  std::vector<std::vector<Instruction*>> uses_;  ///< by buffer
  std::vector<bool> is_placed_;
  std::map<std::shared_ptr<const Op>, std::shared_ptr<const Op>> merged_ops_;
};

}  // namespace

Program merge_products(Program program) {
  for (PipelineRank& pp_rank : program.pp_ranks) ProductMerger(pp_rank).run();
  return program;
}

}  // namespace weft
