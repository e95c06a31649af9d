#pragma once

#include <boost/core/noncopyable.hpp>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "program/program.hpp"

namespace weft {

/// The settings that stay the same for a whole run. The learning rate is one of a step's scalars.
struct OptimizerOptions {
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double momentum = 0.95;
  double weight_decay = 0.1;
  double clip = 1;
};

/// A rank's part of a chunk's state. All but the last are flat, and equally long.
struct UpdateOperands {
  Operand master, gradient;
  std::vector<Operand> slots;
  Operand rounded;            ///< the bf16 weights, which a step writes too; absent in fp32
  Operand squared_gradients;  ///< of the whole model. If that is not finite, a step must change no state
  bool decays;
};

/// How one kind of parameter is stepped. Chunks, ZeRO, offload, the planner and checkpoints take all their sizes and
/// names from it. Its ops are elementwise, so that they can run on any part of a chunk, on a device or on its host.
class UpdateRule : boost::noncopyable {
 public:
  virtual ~UpdateRule() = default;

  /// The fp32 tensors that it keeps for a parameter, by their names in a checkpoint.
  [[nodiscard]] virtual std::vector<std::string> slots() const = 0;
  [[nodiscard]] virtual Compute step(const UpdateOperands& operands) const = 0;
};

/// A rule that needs each matrix whole. The compiler runs `prepare`, brings each matrix to one rank for `transform`,
/// puts the result back in the place of the gradient, and runs `step`.
class MatrixRule : public UpdateRule {
 public:
  /// Turns the gradient, in place, into what is transformed.
  [[nodiscard]] virtual Compute prepare(const UpdateOperands& operands) const = 0;
  /// In place, on an fp32 matrix whose rows and columns may be in any order. It may add scratch buffers to `pp_rank`.
  [[nodiscard]] virtual InstructionList transform(const Operand& matrix, DType precision,
                                                  PipelineRank& pp_rank) const = 0;
};

inline const MatrixRule* as_matrix_rule(const UpdateRule& rule) { return dynamic_cast<const MatrixRule*>(&rule); }

/// A rule for the blocks' matrices, and one for all other parameters.
struct Optimizer {
  std::shared_ptr<const UpdateRule> of_block_matrices, of_others;

  [[nodiscard]] const UpdateRule& rule_for(const Parameter& parameter) const {
    return parameter.is_block_matrix ? *of_block_matrices : *of_others;
  }
};

/// A value of optimizer.name.
struct OptimizerKind {
  std::string_view name;
  Optimizer (*make)(const OptimizerOptions&);
  std::string_view own_key = {};  ///< of the job, which no other optimizer reads
};
/// The first is the default.
std::span<const OptimizerKind> optimizer_kinds();

/// The bytes that a step reads and writes for each element: the gradient twice, and the master and each slot both ways.
inline double update_bytes(double slots) { return 8 * (2 + slots); }

}  // namespace weft
