#include "compile/expert_round.hpp"

#include <algorithm>

#include "graph/ops/dispatch.hpp"

namespace weft {
namespace {

constexpr int kGate = 0, kUp = 1, kDown = 2;

}  // namespace

int64_t room_of_round(const Compute& whole) {
  const Shape& picks = whole.inputs[1].type.shape;
  return picks[0] * picks[1] * static_cast<const ExpertsOp&>(*whole.op).options.room;
}

ExpertRound::ExpertRound(const Compute& whole, SortedPicks sorted, Operand weights, bool is_first,
                         PipelineRank& pp_rank, InstructionList& list)
    : whole_(whole),
      op_(static_cast<const ExpertsOp&>(*whole.op)),
      sorted_(std::move(sorted)),
      weights_(std::move(weights)),
      is_first_(is_first),
      pp_rank_(pp_rank),
      list_(list),
      room_(room_of_round(whole)) {
  const bool is_forward = op_.name() == Experts::kName;
  const int64_t width = matrix(kGate).type.shape[1];
  const Operand* kept = is_forward ? &whole.outputs[2] : &whole.inputs[ExpertsOp::kFirstMatrix + op_.matrices()];
  gate_ = is_forward && !is_first ? scratch("gate", width) : kept[0].view(0, {room_, width});
  up_ = is_forward && !is_first ? scratch("up", width) : kept[1].view(0, {room_, width});
}

Operand ExpertRound::scratch(const char* name, int64_t width) {
  return pp_rank_.add_buffer(name, Pool::kScratch, {whole_.inputs[0].type.dtype, {room_, width}});
}

Operand ExpertRound::spread(const Operand& tokens, const Operand& rows) {
  Operand out = rows.present() ? rows : scratch("rows", tokens.type.shape[2]);
  list_.emplace_back(Compute{std::make_shared<SpreadRows>(room_), {tokens, sorted_.order, sorted_.bounds}, {out}});
  return out;
}

void ExpertRound::multiply(GroupedForm form, const Operand& lhs, const Operand& rhs, const Operand& out,
                           const Operand& addend, float scale) {
  list_.emplace_back(Compute{std::make_shared<GroupedProduct>(form, whole_.inputs[1].type.elements(), scale),
                             {lhs, rhs, sorted_.bounds},
                             {out},
                             {addend}});
}

int ExpertRound::adapter_of(int projection) const {
  const auto& is_adapted = op_.options.is_adapted;
  return 3 + 2 * static_cast<int>(std::count(is_adapted.begin(), is_adapted.begin() + projection, true));
}

Operand ExpertRound::narrowed(int projection, const Operand& in) {
  const Operand& a = matrix(adapter_of(projection));
  Operand out = scratch("narrowed", a.type.shape[1]);
  multiply(GroupedForm::kForward, in, a, out);
  return out;
}

void ExpertRound::project(int projection, const Operand& in, const Operand& out) {
  multiply(GroupedForm::kForward, in, matrix(projection), out);
  if (!op_.options.is_adapted.at(projection)) return;
  multiply(GroupedForm::kForward, narrowed(projection, in), matrix(adapter_of(projection) + 1), out, out,
           op_.options.adapter_scale);
}

void ExpertRound::compute_gate_and_up(const Operand& rows) {
  project(kGate, rows, gate_);
  project(kUp, rows, up_);
}

Operand ExpertRound::compute_outputs(const Operand& spent) {
  const Operand inside = is_first_ ? scratch("inside", gate_.type.shape[1]) : gate_;
  list_.emplace_back(Compute{std::make_shared<WeightedActivation>(op_.options.activation),
                             {gate_, up_, weights_, sorted_.order, sorted_.bounds},
                             {inside}});
  project(kDown, inside, spent);
  return spent;
}

Operand ExpertRound::project_back(int projection, const Operand& incoming, const Operand& out, bool adds) {
  if (out.present()) multiply(GroupedForm::kInputs, incoming, matrix(projection), out, adds ? out : Operand{});
  if (!op_.options.is_adapted.at(projection)) return {};
  const Operand& a = matrix(adapter_of(projection));
  Operand of_narrowed = scratch("narrowed", a.type.shape[1]);
  multiply(GroupedForm::kInputs, incoming, matrix(adapter_of(projection) + 1), of_narrowed, {},
           op_.options.adapter_scale);
  if (out.present()) multiply(GroupedForm::kInputs, of_narrowed, a, out, out);
  return of_narrowed;
}

void ExpertRound::add_matrix_gradients(int projection, const Operand& incoming, const Operand& of_narrowed,
                                       const Operand& in) {
  const auto is_wanted = [&](int index) { return whole_.outputs[2 + index].present(); };
  const auto add = [&](int index, const Operand& lhs, const Operand& rhs, float scale) {
    const Operand& sum = whole_.outputs[2 + index];
    multiply(GroupedForm::kWeights, lhs, rhs, sum, is_first_ ? whole_.addends[2 + index] : sum, scale);
  };
  if (is_wanted(projection)) add(projection, incoming, in, 1);
  if (!op_.options.is_adapted.at(projection)) return;
  const int a = adapter_of(projection);
  if (is_wanted(a)) add(a, of_narrowed, in, 1);
  if (is_wanted(a + 1)) add(a + 1, incoming, narrowed(projection, in), op_.options.adapter_scale);
}

Operand ExpertRound::compute_gradients(const Operand& rows, const Operand& incoming, const Operand& of_weights) {
  const Operand inside = scratch("inside", gate_.type.shape[1]);
  const Operand of_narrowed = project_back(kDown, incoming, inside, false);
  list_.emplace_back(Compute{std::make_shared<WeightedActivationGrad>(op_.options.activation),
                             {gate_, up_, weights_, sorted_.order, sorted_.bounds, inside},
                             {gate_, up_, inside, of_weights}});
  add_matrix_gradients(kDown, incoming, of_narrowed, inside);
  Operand of_rows = whole_.outputs[0].present() ? incoming : Operand{};
  add_matrix_gradients(kUp, up_, project_back(kUp, up_, of_rows, false), rows);
  add_matrix_gradients(kGate, gate_, project_back(kGate, gate_, of_rows, true), rows);
  return of_rows;
}

}  // namespace weft
