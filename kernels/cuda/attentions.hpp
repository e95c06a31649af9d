#pragma once

#include <list>
#include <map>
#include <set>

#include "kernels/cuda/cudnn_graphs.hpp"

namespace weft::cuda {

/// Gives attention and its gradient to cuDNN where it takes them, and to weft's own kernels elsewhere. It must outlive
/// the kernels that it prepares.
class Attentions {
 public:
  Attentions(const Queue& queue, const Target& target, double capability)
      : queue_(queue), target_(target), capability_(capability) {}

  Kernel prepare(const KernelCall& call);
  /// As Device has it.
  bool make_room_for_documents(int64_t documents);
  /// Why attention in bf16 did not go to cuDNN.
  [[nodiscard]] const std::set<std::string>& notices() const { return notices_; }

 private:
  /// One prepared instruction.
  struct Use {
    KernelCall call;
    CudnnProblem problem = {};
    const CudnnPass* pass = nullptr;
  };

  void build(Use& use);
  void run(const Use& use, const KernelCall& launch) const;

  Queue queue_;
  Target target_;
  double capability_;
  int64_t documents_ = 0;
  CudnnBuilder builder_;
  std::list<Use> uses_;
  std::map<CudnnProblem, CudnnPass> passes_;
  /// The kinds of attention of which cuDNN has declined a pass. Both passes leave it, since their dropout must agree.
  std::set<std::string> declined_;
  std::set<std::string> notices_;
};

}  // namespace weft::cuda
