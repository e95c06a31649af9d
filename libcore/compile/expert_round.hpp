#pragma once

#include "graph/ops/experts.hpp"
#include "graph/ops/grouped.hpp"
#include "program/program.hpp"

namespace weft {

/// Picks as SortPicks leaves them, with the bounds of one round.
struct SortedPicks {
  Operand order, slots, bounds;
};

/// Writes what a rank's own experts do with one round of rows, however those came to it.
class ExpertRound {
 public:
  /// `whole` is an Experts or an ExpertsGrad. An output of that which is absent is not computed.
  ExpertRound(const Compute& whole, SortedPicks sorted, Operand weights, bool is_first, PipelineRank& pp_rank,
              InstructionList& list);

  /// The rows of that, which is [batch, seq, width]; in `rows` if that is present.
  Operand spread(const Operand& tokens, const Operand& rows = {});
  /// The first round has the buffers that are kept for the gradient. So has every round of the gradient's.
  void compute_gate_and_up(const Operand& rows);
  /// The experts' weighted outputs, over `spent`.
  Operand compute_outputs(const Operand& spent);
  /// Adds to the matrices' gradients, and writes those of the picks' weights. Returns that of the rows, over
  /// `incoming`.
  Operand compute_gradients(const Operand& rows, const Operand& incoming, const Operand& of_weights);

 private:
  Operand scratch(const char* name, int64_t width);
  void multiply(GroupedForm form, const Operand& lhs, const Operand& rhs, const Operand& out,
                const Operand& addend = {}, float scale = 1);
  /// The place of the projection's A among the matrices; B follows it.
  [[nodiscard]] int adapter_of(int projection) const;
  [[nodiscard]] const Operand& matrix(int index) const { return whole_.inputs[ExpertsOp::kFirstMatrix + index]; }
  Operand narrowed(int projection, const Operand& in);
  void project(int projection, const Operand& in, const Operand& out);
  /// Returns the gradient of what A gives, if the projection has an adapter.
  Operand project_back(int projection, const Operand& incoming, const Operand& out, bool adds);
  void add_matrix_gradients(int projection, const Operand& incoming, const Operand& of_narrowed, const Operand& in);

  const Compute& whole_;
  const ExpertsOp& op_;
  SortedPicks sorted_;
  Operand weights_;
  bool is_first_;
  PipelineRank& pp_rank_;
  InstructionList& list_;
  int64_t room_;
  Operand gate_, up_;
};

/// The rows that one round of that instruction has room for.
int64_t room_of_round(const Compute& whole);

}  // namespace weft
