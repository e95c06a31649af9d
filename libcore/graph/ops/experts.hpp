#pragma once

#include <array>

#include "base/words.hpp"
#include "graph/ops/activation.hpp"

// A layer's experts. The graph holds them as one op, which the compiler expands into the ops of dispatch.hpp and
// grouped.hpp, and the collectives between those.
namespace weft {

enum class Dispatch : uint8_t { kAuto, kGather, kAllToAll };
inline Words words_of(Dispatch /*any*/) { return {"auto", "gather", "all-to-all"}; }

/// A gather moves a token to every rank, and an all-to-all moves it once for each pick.
inline Dispatch resolved(Dispatch asked, int64_t ranks, int64_t picks) {
  return asked != Dispatch::kAuto ? asked : (ranks <= picks ? Dispatch::kGather : Dispatch::kAllToAll);
}

struct ExpertOptions {
  ActivationKind activation = ActivationKind::kSilu;
  int ranks = 1;  ///< that the experts are spread over
  Dispatch dispatch = Dispatch::kGather;
  int64_t room = 1;                     ///< the rows of one round, for each token of a rank's own
  std::array<bool, 3> is_adapted = {};  ///< by projection
  float adapter_scale = 1;
};

/// Somewhat more than an even load, unless the rank can never be sent that much.
int64_t room_for_each_token(int64_t experts, int64_t picks, int64_t ranks);

/// What the op and its gradient share. Both start with these inputs: x, the picks, their weights, the gate, up and down
/// matrices of all experts, and then A and B for each of the three that has an adapter.
struct ExpertsOp : Op {
  static constexpr int kFirstMatrix = 3;
  ExpertOptions options;

  explicit ExpertsOp(const ExpertOptions& own) : options(own) {}
  [[nodiscard]] bool gathers() const { return options.ranks > 1 && options.dispatch == Dispatch::kGather; }
  [[nodiscard]] bool deals() const { return options.ranks > 1 && options.dispatch == Dispatch::kAllToAll; }
  [[nodiscard]] int matrices() const;
  [[nodiscard]] std::string attributes() const override;
  [[nodiscard]] bool multiplies_matrices() const override { return true; }
  /// At an even load.
  [[nodiscard]] double flops(const Types& inputs, const Types& outputs) const override;

 protected:
  [[nodiscard]] Signature shared_signature(const Types& inputs) const;
};

/// -> (for each token the weighted sum of its picks' gated MLPs, the number of extra rounds, and for the gradient: the
/// first round's gate and up[, the rows that came from other ranks]).
struct Experts final : ExpertsOp {
  static constexpr std::string_view kName = "experts";

  using ExpertsOp::ExpertsOp;
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] Signature signature(const Types& inputs) const override;
  [[nodiscard]] bool takes_addend(int output) const override { return output == 1 || (output == 0 && !gathers()); }
  void differentiate(Gradient& gradient) const override;
};

/// (..., what Experts kept, incoming) -> the gradients of x, the picks' weights and each matrix.
struct ExpertsGrad final : ExpertsOp {
  static constexpr std::string_view kName = "experts_grad";

  using ExpertsOp::ExpertsOp;
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] Signature signature(const Types& inputs) const override;
  [[nodiscard]] bool takes_addend(int output) const override { return output >= 2 || (output == 0 && !gathers()); }
};

}  // namespace weft
