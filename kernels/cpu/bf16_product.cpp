#include "kernels/cpu/bf16_product.hpp"

#include <bit>
#include <cstring>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "base/error.hpp"
#include "kernels/products.hpp"

namespace weft::cpu {
namespace {

dnnl::memory::desc matrix(int64_t rows, int64_t columns, DType dtype, int64_t stride, bool transposed = false) {
  using Memory = dnnl::memory;
  return {{rows, columns},
          dtype == DType::kF32 ? Memory::data_type::f32 : Memory::data_type::bf16,
          transposed ? Memory::dims{1, stride} : Memory::dims{stride, 1}};
}

}  // namespace

class Bf16Products::Primitive {
 public:
  Primitive(const KernelCall& call, const MatrixForm& form)
      : engine_(dnnl::engine::kind::cpu, 0), stream_(engine_), form_(form), strides_(strides_of(call, form)) {
    const auto lhs = operand(DNNL_ARG_SRC, matrix(form.m, form.k, DType::kBF16, strides_.lhs, form.lhs_transposed));
    const auto rhs = operand(DNNL_ARG_WEIGHTS, matrix(form.k, form.n, DType::kBF16, strides_.rhs, form.rhs_transposed));
    const auto out = operand(DNNL_ARG_DST, matrix(form.m, form.n, call.outputs[0].type.dtype, strides_.out));
    const auto bias =
        call.inputs.size() > 2 ? operand(DNNL_ARG_BIAS, matrix(1, form.n, DType::kBF16, form.n)) : dnnl::memory::desc();
    dnnl::post_ops after;
    dnnl::primitive_attr attributes;
    const float scale = call.op_as<Product>().scale();
#if DNNL_VERSION_MAJOR < 3
    if (scale != 1) attributes.set_output_scales(0, {scale});
    if (call.addends[0].address.raw != nullptr) after.append_sum();
    attributes.set_post_ops(after);
    matmul_ = dnnl::matmul(dnnl::matmul::primitive_desc(dnnl::matmul::desc(lhs, rhs, bias, out), attributes, engine_));
#else
    if (scale != 1) after.append_eltwise(dnnl::algorithm::eltwise_linear, scale, 0);
    if (call.addends[0].address.raw != nullptr) after.append_sum();
    attributes.set_post_ops(after);
    matmul_ = dnnl::matmul(dnnl::matmul::primitive_desc(engine_, lhs, rhs, bias, out, attributes));
#endif
  }

  void operator()(const KernelCall& call) {
    const Tensor& out = call.outputs[0];
    const DeviceAddress addend = call.addends[0].address;
    const int64_t bytes = size_of(out.type.dtype);
    for (int64_t row = 0; addend.raw != nullptr && addend != out.address && row < form_.m; ++row) {
      const int64_t start = row * strides_.out * bytes;
      std::memcpy((out.address + start).raw, (addend + start).raw, form_.n * bytes);
    }
    operands_.at(DNNL_ARG_SRC).set_data_handle(call.inputs[0].address.raw);
    operands_.at(DNNL_ARG_WEIGHTS).set_data_handle(call.inputs[1].address.raw);
    operands_.at(DNNL_ARG_DST).set_data_handle(out.address.raw);
    if (call.inputs.size() > 2) operands_.at(DNNL_ARG_BIAS).set_data_handle(call.inputs[2].address.raw);
    matmul_.execute(stream_, operands_);
    stream_.wait();
  }

 private:
  dnnl::memory::desc operand(int role, const dnnl::memory::desc& layout) {
    operands_.emplace(role, dnnl::memory(layout, engine_, DNNL_MEMORY_NONE));
    return layout;
  }

  dnnl::engine engine_;
  dnnl::stream stream_;
  MatrixForm form_;
  MatrixStrides strides_;
  dnnl::matmul matmul_;
  std::unordered_map<int, dnnl::memory> operands_;
};

bool has_bf16_products() {
  const auto needed = static_cast<unsigned>(dnnl_cpu_isa_avx512_core_bf16);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & needed) == needed;
}

bool has_fast_bf16_pairs() {
#ifdef __x86_64__
  return has_bf16_products() && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

void Bf16Products::multiply(const KernelCall& call) {
  const MatrixForm form = form_of(call);
  const MatrixStrides strides = strides_of(call, form);
  std::shared_ptr<Primitive>& primitive =
      primitives_[{form.m, form.n, form.k, form.lhs_transposed, form.rhs_transposed, strides.lhs, strides.rhs,
                   strides.out, size_of(call.outputs[0].type.dtype), std::ssize(call.inputs),
                   call.addends[0].address.raw != nullptr, std::bit_cast<int32_t>(call.op_as<Product>().scale())}];
  try {
    if (!primitive) primitive = std::make_shared<Primitive>(call, form);
    (*primitive)(call);
  } catch (const dnnl::error& error) {
    fail("oneDNN failed on a {} x {} x {} product in bf16: {}", form.m, form.n, form.k, error.what());
  }
}

}  // namespace weft::cpu
