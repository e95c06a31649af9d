#include "kernels/cpu/bf16_product.hpp"

#include <bit>
#include <cstring>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "base/error.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/products.hpp"

namespace weft::cpu {
namespace {

dnnl::memory::desc matrix(int64_t rows, int64_t columns, DType dtype, int64_t stride, bool transposed = false) {
  using Memory = dnnl::memory;
  return {{rows, columns},
          dtype == DType::kF32 ? Memory::data_type::f32 : Memory::data_type::bf16,
          transposed ? Memory::dims{1, stride} : Memory::dims{stride, 1}};
}

/// On AMD's chips, a weight's gradient takes up to a quarter longer when oneDNN shares it among threads than when each
/// has some of its rows as a product of its own. 1 leaves the sharing to oneDNN.
int parts_of(const MatrixForm& form) {
  constexpr int64_t kLeastRows = 128;
  const int threads = omp_get_max_threads();
  return form.lhs_transposed && form.m >= kLeastRows * threads && has_fast_bf16_pairs() ? threads : 1;
}

/// oneDNN makes a kernel for as many threads as OpenMP allows at the time.
class ThreadLimit : boost::noncopyable {
 public:
  explicit ThreadLimit(int threads) { omp_set_num_threads(threads); }
  ~ThreadLimit() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

}  // namespace

/// Computes the rows from `first` to `end` of a product's output.
class Bf16Products::Primitive {
 public:
  Primitive(const KernelCall& call, const MatrixForm& whole, int64_t first, int64_t end)
      : engine_(dnnl::engine::kind::cpu, 0),
        stream_(engine_),
        first_(first),
        form_(whole),
        strides_(strides_of(call, whole)) {
    form_.m = end - first;
    const MatrixForm& form = form_;
    const auto lhs = operand(DNNL_ARG_SRC, matrix(form.m, form.k, DType::kBF16, strides_.lhs, form.lhs_transposed));
    const auto rhs = operand(DNNL_ARG_WEIGHTS, matrix(form.k, form.n, DType::kBF16, strides_.rhs, form.rhs_transposed));
    const auto out = operand(DNNL_ARG_DST, matrix(form.m, form.n, call.outputs[0].type.dtype, strides_.out));
    const auto bias =
        call.inputs.size() > 2 ? operand(DNNL_ARG_BIAS, matrix(1, form.n, DType::kBF16, form.n)) : dnnl::memory::desc();
    dnnl::post_ops after;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const float scale = call.op_as<Product>().scale();
#if DNNL_VERSION_MAJOR < 3
    if (scale != 1) attributes.set_output_scales(0, {scale});
    if (call.addends[0].address.raw != nullptr) after.append_sum();
    attributes.set_post_ops(after);
    const dnnl::matmul::primitive_desc chosen(dnnl::matmul::desc(lhs, rhs, bias, out), attributes, engine_);
#else
    if (scale != 1) after.append_eltwise(dnnl::algorithm::eltwise_linear, scale, 0);
    if (call.addends[0].address.raw != nullptr) after.append_sum();
    attributes.set_post_ops(after);
    const dnnl::matmul::primitive_desc chosen(engine_, lhs, rhs, bias, out, attributes);
#endif
    matmul_ = dnnl::matmul(chosen);
    scratch_bytes_ = operand(DNNL_ARG_SCRATCHPAD, chosen.scratchpad_desc()).get_size();
  }

  void operator()(const KernelCall& call, std::vector<std::byte>& scratch) {
    const int64_t bytes = size_of(call.outputs[0].type.dtype);
    const DeviceAddress out = call.outputs[0].address;
    const DeviceAddress addend = call.addends[0].address;
    for (int64_t row = first_; addend.raw != nullptr && addend != out && row < first_ + form_.m; ++row) {
      const int64_t start = row * strides_.out * bytes;
      std::memcpy((out + start).raw, (addend + start).raw, form_.n * bytes);
    }
    scratch.resize(std::max(scratch.size(), scratch_bytes_));
    if (scratch_bytes_ > 0) operands_.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch.data());
    operands_.at(DNNL_ARG_SRC)
        .set_data_handle(call.inputs[0].data<BFloat16>() + first_ * (form_.lhs_transposed ? 1 : strides_.lhs));
    operands_.at(DNNL_ARG_WEIGHTS).set_data_handle(call.inputs[1].address.raw);
    operands_.at(DNNL_ARG_DST).set_data_handle((out + first_ * strides_.out * bytes).raw);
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
  int64_t first_;
  MatrixForm form_;
  MatrixStrides strides_;
  dnnl::matmul matmul_;
  size_t scratch_bytes_ = 0;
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
  std::vector<std::shared_ptr<Primitive>>& parts =
      primitives_[{form.m, form.n, form.k, form.lhs_transposed, form.rhs_transposed, strides.lhs, strides.rhs,
                   strides.out, size_of(call.outputs[0].type.dtype), std::ssize(call.inputs),
                   call.addends[0].address.raw != nullptr, std::bit_cast<int32_t>(call.op_as<Product>().scale())}];
  try {
    if (parts.empty()) {
      const int count = parts_of(form);
      const ThreadLimit limit(omp_get_max_threads() / count);
      for (int part = 0; part < count; ++part)
        parts.push_back(std::make_shared<Primitive>(call, form, form.m * part / count, form.m * (part + 1) / count));
    }
    scratches_.resize(std::max(scratches_.size(), parts.size()));
    std::vector<std::exception_ptr> errors(parts.size());
    parallel_parts(count_of(parts), count_of(parts), [&](int64_t /*first*/, int64_t /*end*/, int part) {
      try {
        (*parts[part])(call, scratches_[part]);
      } catch (...) {
        errors[part] = std::current_exception();
      }
    });
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  } catch (const dnnl::error& error) {
    fail("oneDNN failed on a {} x {} x {} product in bf16: {}", form.m, form.n, form.k, error.what());
  }
}

}  // namespace weft::cpu
