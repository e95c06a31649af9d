#pragma once

#include <set>

#include "runtime/device.hpp"
#include "tests/ops/op_table.hpp"

namespace weft::test {

inline constexpr int kTestThreads = 2;

/// The CPU, or with WEFT_TEST_DEVICE=cuda, a GPU.
Target tested_target();
std::unique_ptr<Device> make_tested_device();

struct OpResult {
  Numbers output;
  std::vector<Numbers> gradients;  ///< for each input; empty for a fixed one
  std::set<std::string_view> kernels;
};

/// Runs a case and its gradient on a device, with `incoming` as the output's gradient.
/// It also checks each output that takes an addend, with one in another buffer and with one in place; and each op that
/// takes operands as columns of wider ones, or writes over its inputs.
OpResult run_case(Device& device, const Target& target, const OpCase& row, DType precision,
                  const std::vector<Numbers>& inputs, const Numbers& incoming);

/// Normal draws that bf16 holds exactly, so that both precisions get the same inputs.
Numbers random_numbers(uint64_t key, int64_t count);

/// Tensors on a device, each in its own allocation.
class Tensors {
 public:
  explicit Tensors(Device& device, const Target& target = tested_target()) : device_(device), target_(target) {}

  /// Without values it is filled with NaNs, so that a kernel that reads what it has not written shows.
  Tensor make(const TensorType& type, const Numbers& values = {});
  /// The same as some columns of a wider tensor, whose others are NaNs. read() checks that they still are.
  Tensor make_columns(const TensorType& type, const Numbers& values, int64_t width, int64_t others);
  [[nodiscard]] Numbers read(const Tensor& tensor) const;
  /// Gives the call its workspace.
  Kernel prepare(KernelCall& call);
  void launch(KernelCall call);

 private:
  Device& device_;
  Target target_;
  std::vector<Memory> memory_;
};

/// Launches a call that has been launched again: with every operand that can be so as columns of a wider tensor, and
/// every output that can over its input. The results must be the same.
void check_layouts(Tensors& tensors, const KernelCall& launched);

}  // namespace weft::test
