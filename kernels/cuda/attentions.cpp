#include "kernels/cuda/attentions.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.hpp"
#include "target/cudnn.hpp"

namespace weft::cuda {
namespace {

/// A call as cuDNN gets it, and the parts of its workspace.
struct CudnnCall {
  CudnnCall(KernelCall wanted, int64_t documents) : call(std::move(wanted)), next_(call.workspace.address) {
    const int64_t rows = call.inputs[0].size(0);
    const int64_t length = call.inputs[0].size(1);
    const int64_t biased = call.op_as<AttentionOp>().options.shaping.has_table ? call.inputs[0].size(2) * length : 0;
    operands = {take<int64_t>(1),
                take<int64_t>(1),
                take<int32_t>(std::max(rows, documents)),
                take<int32_t>(std::max(rows, documents)),
                take<int32_t>(2 * rows),
                take<int64_t>(documents > 0 ? kCudnnTensors * (documents + 1) : 0),
                take<int32_t>(documents > 0 ? rows : 0),
                take<BFloat16>(biased * length),
                take<BFloat16>(biased * length),
                take<float>(2 * biased),
                nullptr};
    const bool is_forward = call.op->name() == Attention::kName;
    if (documents > 0) replace(is_forward ? call.outputs[1] : call.inputs[6]);
    // For packed rows cuDNN keeps each query head's term of these two at their stride, which must therefore be short.
    for (const int output : {1, 2}) {
      if (documents > 0 && !is_forward && call.inputs[0].size(3) > 1 && call.outputs[output].pitch.is_strided())
        replace(call.outputs[output]);
    }
    operands.workspace = next_.raw;
  }

  [[nodiscard]] int64_t bytes_left() const {
    return call.workspace.type.bytes() - (static_cast<std::byte*>(next_.raw) - call.workspace.data<std::byte>());
  }

  KernelCall call;
  CudnnOperands operands{};

 private:
  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(std::exchange(next_, next_ + round_up(count * int64_t{sizeof(T)}, 256)).raw);
  }

  void replace(Tensor& tensor) { tensor = {{take<std::byte>(tensor.type.bytes())}, tensor.type, tensor.origin}; }

  DeviceAddress next_;
};

std::string kind_of(const KernelCall& call) {
  return fmt::format("{} {} {}", to_string(call.inputs[0].type), call.op->attributes(),
                     call.op_as<AttentionOp>().options.packed);
}

std::string notice_for(std::string_view reason) {
  return fmt::format("attention runs on weft's own kernel, which is slower, since {}", reason);
}

Kernel own_kernel(const Queue& queue, const KernelCall& call) {
  return std::bind_front(call.op->name() == Attention::kName ? tiled_attention : tiled_attention_grad, queue);
}

}  // namespace

#ifndef WEFT_WITH_CUDNN
CudnnBuilder start_cudnn(const Queue& /*queue*/) { fail("this weft was built without cuDNN"); }
#endif

void Attentions::build(Use& use) {
  constexpr int64_t kUsualDocument = 256;  // tokens
  const AttentionOptions& options = use.call.op_as<AttentionOp>().options;
  const Tensor& queries = use.call.inputs[0];
  const int64_t tokens = queries.size(0) * queries.size(1);
  const int64_t documents =
      options.packed ? std::min(tokens, std::max({documents_, 2 * queries.size(0), tokens / kUsualDocument})) : 0;
  const CudnnCall own(use.call, documents);
  use.problem = {queries.size(0),
                 queries.size(1),
                 use.call.inputs[1].size(1),
                 queries.size(2),
                 queries.size(3),
                 queries.size(4),
                 options.mask,
                 options.dropout,
                 options.shaping.alibi_heads > 0,
                 options.shaping.has_table,
                 target_.deterministic,
                 use.call.op->name() != Attention::kName,
                 documents,
                 {},
                 own.bytes_left()};
  use.pass = nullptr;
  if (declined_.contains(kind_of(use.call))) return;
  try {
    for (int index = 0; const Tensor& tensor : cudnn_tensors(own.call)) {
      if ((reinterpret_cast<uintptr_t>(tensor.address.raw) | tensor.pitch.stride * size_of(DType::kBF16)) % 16 != 0)
        fail("cuDNN takes only heads that start on 16 bytes, and another layer's columns lie beside these");
      use.problem.strides.at(index) =
          tensor.stride(tensor.type.elements() / (is_of_keys(index) ? queries.size(0) * use.problem.keys : tokens));
      ++index;
    }
    if (!builder_) builder_ = start_cudnn(queue_);
    if (!passes_.contains(use.problem)) passes_.emplace(use.problem, builder_(use.problem));
    use.pass = &passes_.at(use.problem);
  } catch (const std::exception& reason) {
    notices_.insert(notice_for(reason.what()));
    declined_.insert(kind_of(use.call));
    for (Use& other : uses_) {
      if (kind_of(other.call) == kind_of(use.call)) other.pass = nullptr;
    }
  }
}

bool Attentions::make_room_for_documents(int64_t documents) {
  const auto is_short = [&](const Use& use) {
    return use.pass != nullptr && use.problem.documents > 0 &&
           use.problem.documents < std::min(documents, use.problem.rows * use.problem.length);
  };
  const bool grows = std::ranges::any_of(uses_, is_short);
  // Room that stays empty costs little, and a new graph takes seconds.
  if (grows)
    documents_ =
        std::max<int64_t>(documents_, static_cast<int64_t>(std::bit_ceil<uint64_t>(documents + documents / 2)));
  for (Use& use : uses_) {
    if (is_short(use)) build(use);
  }
  return grows;
}

void Attentions::run(const Use& use, const KernelCall& launch) const {
  if (use.pass == nullptr) return own_kernel(queue_, launch)(launch);
  const CudnnCall own(launch, use.problem.documents);
  describe_rows(queue_, launch, use.problem, own.operands);
  if (use.problem.is_backward && use.problem.documents > 0)
    order_by_token(queue_, launch.inputs[6], own.call.inputs[6]);
  if (use.problem.has_biases) write_biases(queue_, launch, use.problem, own.operands);
  (*use.pass)(own.call, own.operands);
  if (use.problem.has_biases && use.problem.is_backward) sum_bias_gradients(queue_, launch, own.operands);
  finish_outputs(queue_, launch, own.call.outputs, own.operands);
}

Kernel Attentions::prepare(const KernelCall& call) {
  const TensorType& queries = call.inputs[0].type;
  const std::string_view refusal = cudnn_refusal(call.op_as<AttentionOp>().options, queries, target_, capability_);
  if (!refusal.empty()) {
    if (target_.cudnn && queries.dtype == DType::kBF16) notices_.insert(notice_for(refusal));
    return own_kernel(queue_, call);
  }
  Use& use = uses_.emplace_back(Use{call});
  build(use);
  return [this, &use](const KernelCall& launch) { run(use, launch); };
}

}  // namespace weft::cuda
