#pragma once

#include <array>
#include <map>
#include <set>

#include "kernels/cuda/matmul.hpp"

namespace weft::cuda {

/// Chooses how each kind of matrix product runs, once: by which of cuBLASLt's algorithms, and whether its epilogue is
/// a kernel of its own. It must outlive the kernels that it prepares.
class Products {
 public:
  /// `device` times the choices, on the call's own operands.
  Products(Device& device, const Queue& queue, const Target& target, int multiprocessors);

  Kernel prepare(const KernelCall& call);
  /// What cuBLASLt has declined.
  [[nodiscard]] const std::set<std::string>& notices() const { return notices_; }

 private:
  /// For that many multiprocessors; 0 for all.
  Kernel kernel_for(const KernelCall& call, int multiprocessors);
  Kernel choose(const KernelCall& call, int multiprocessors);
  /// The product without its epilogue or else without its bias, and then that.
  Kernel in_two_kernels(const KernelCall& call, int multiprocessors);
  Kernel fastest(const std::vector<Kernel>& kernels, const KernelCall& call);

  Device& device_;
  Queue queue_;
  bool may_time_;
  int multiprocessors_;
  CublasLt handle_;
  std::map<std::array<int64_t, 16>, Kernel> kernels_;
  std::set<std::string> notices_;
};

}  // namespace weft::cuda
