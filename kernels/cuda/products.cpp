#include "kernels/cuda/products.hpp"

#include <limits>

#include "kernels/products.hpp"

namespace weft::cuda {
namespace {

constexpr int kTimedChoices = 6;
/// A product with fewer multiply-adds than this for each multiprocessor takes about as long as its launch.
constexpr double kLeastTimedWork = 1 << 21;

}  // namespace

Products::Products(Device& device, const Queue& queue, const Target& target, int multiprocessors)
    : device_(device),
      queue_(queue),
      may_time_(!target.deterministic && !target.repeats_products),
      multiprocessors_(multiprocessors),
      handle_(start_cublas_lt()) {}

Kernel Products::fastest(const std::vector<Kernel>& kernels, const KernelCall& call) {
  constexpr int kRounds = 3;           // the first also loads each kernel
  constexpr double kLeastGain = 0.02;  // less may be noise, and cuBLASLt's order then stands
  std::vector<Event> marks;
  while (marks.size() <= kernels.size()) marks.push_back(device_.create_event(true));
  std::vector<double> seconds(kernels.size(), std::numeric_limits<double>::max());
  // They take turns, so that a clock that rises or falls meanwhile favours none.
  for (int round = 0; round < kRounds; ++round) {
    kernels.front()(call);  // the host gets ahead of the card
    device_.record(marks[0], Stream::kCompute);
    for (size_t i = 0; i < kernels.size(); ++i) {
      kernels[i](call);
      device_.record(marks[i + 1], Stream::kCompute);
    }
    device_.synchronize(Stream::kCompute);
    for (size_t i = 0; i < kernels.size(); ++i)
      seconds[i] = std::min(seconds[i], device_.seconds_between(marks[i], marks[i + 1]));
  }
  size_t best = 0;
  for (size_t i = 1; i < kernels.size(); ++i) {
    if (seconds[i] < (1 - kLeastGain) * seconds[best]) best = i;
  }
  return kernels[best];
}

Kernel Products::in_two_kernels(const KernelCall& call, int multiprocessors) {
  if (const Epilogue epilogue = product_in(call).epilogue(); epilogue != Epilogue::kNone) {
    const auto rest =
        epilogue == Epilogue::kGelu ? activation : (epilogue == Epilogue::kGeluGradient ? activation_grad : bias_grad);
    return one_after_the_other(kernel_for(split_epilogue(call)[0], multiprocessors), std::bind_front(rest, queue_));
  }
  if (!has_bias(call)) {
    const MatrixForm form = form_of(call);
    fail("cuBLASLt has no algorithm for a {} x {} x {} product in {}; make the model's widths multiples of 8", form.m,
         form.n, form.k, to_string(call.inputs[0].type.dtype));
  }
  KernelCall plain = call;
  plain.inputs.erase(plain.inputs.begin() + 2);
  return [product = kernel_for(plain, multiprocessors), queue = queue_](const KernelCall& launch) {
    product(launch);
    add(queue, {launch.op, {launch.outputs[0], launch.inputs[2]}, launch.outputs, {}, {}, {}});
  };
}

/// An epilogue saves a small product a launch. For a large one it may be the slower, so it is taken only if timed.
Kernel Products::choose(const KernelCall& call, int multiprocessors) {
  const MatrixForm form = form_of(call);
  const bool has_epilogue = product_in(call).epilogue() != Epilogue::kNone;
  const bool is_large =
      static_cast<double>(form.m * form.n) * static_cast<double>(form.k) >= kLeastTimedWork * multiprocessors_;
  if (is_large && has_epilogue && !may_time_) return in_two_kernels(call, multiprocessors);
  const bool is_timed = is_large && may_time_;
  std::vector<Kernel> kernels =
      matmul_kernels(handle_.get(), queue_, call, is_timed ? kTimedChoices : 1, multiprocessors);
  if (kernels.empty()) {
    notices_.insert(fmt::format("cuBLASLt declines {} for some products, so it runs as a separate kernel",
                                has_epilogue ? "the GELU or the bias's gradient" : "the bias"));
  }
  if (kernels.empty() || (is_timed && has_epilogue)) kernels.push_back(in_two_kernels(call, multiprocessors));
  return kernels.size() > 1 ? fastest(kernels, call) : kernels.front();
}

Kernel Products::kernel_for(const KernelCall& call, int multiprocessors) {
  const MatrixForm form = form_of(call);
  const MatrixStrides strides = strides_of(call, form);
  const std::array<int64_t, 16> kind{form.m,
                                     form.n,
                                     form.k,
                                     form.lhs_transposed,
                                     form.rhs_transposed,
                                     strides.lhs,
                                     strides.rhs,
                                     strides.out,
                                     size_of(call.inputs[0].type.dtype),
                                     size_of(call.outputs[0].type.dtype),
                                     std::ssize(call.inputs),
                                     static_cast<int64_t>(product_in(call).epilogue()),
                                     is_fp8_product(call) && call.op_as<Fp8Product>().rhs_scales == Fp8Scales::kBlocks,
                                     alignment_of(call),
                                     call.workspace.type.bytes(),
                                     multiprocessors};
  if (!kernels_.contains(kind)) kernels_.emplace(kind, choose(call, multiprocessors));
  return kernels_.at(kind);
}

Kernel Products::prepare(const KernelCall& call) {
  Kernel alone = kernel_for(call, 0);
  if (!call.is_beside_collectives || multiprocessors_ < 2 * kBackgroundMultiprocessors) return alone;
  // A kernel that counts on every multiprocessor would need a second wave for those that a collective holds.
  Kernel beside = kernel_for(call, multiprocessors_ - kBackgroundMultiprocessors);
  return [alone = std::move(alone), beside = std::move(beside)](const KernelCall& launch) {
    (launch.is_beside_collectives ? beside : alone)(launch);
  };
}

}  // namespace weft::cuda
