#include "graph/ops/convolution.hpp"

#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/cpu/bf16_product.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

Layout layout_of(const Shape& shape, DType dtype, Tag tag) {
  const auto type = dtype == DType::kF32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  return {tag == Tag::nhwc ? dnnl::memory::dims{shape[0], shape[3], shape[1], shape[2]} : shape, type, tag};
}

/// oneDNN 3 has the engine first, and 2 has it after a description of the rest.
template <class Primitive, class... Rest>
auto describe(const dnnl::engine& engine, const dnnl::convolution_forward::primitive_desc& forward,
              const Rest&... rest) {
#if DNNL_VERSION_MAJOR < 3
  return typename Primitive::primitive_desc(typename Primitive::desc(rest...), engine, forward);
#else
  return typename Primitive::primitive_desc(engine, rest..., forward);
#endif
}

/// One pass in oneDNN. An operand that it wants in another order or precision goes through the workspace.
class Convolver {
 public:
  explicit Convolver(const KernelCall& call) : engine_(dnnl::engine::kind::cpu, 0), stream_(engine_) {
    const auto& op = call.op_as<Convolution>();
    const DType stored = call.inputs[0].type.dtype;
    const DType computed = has_bf16_products() ? stored : DType::kF32;
    const ConvolutionShapes shapes = op.shapes({call.inputs[0].type, call.inputs[1].type});
    const Layout x = layout_of(shapes.x, computed, Tag::nhwc);
    const Layout y = layout_of(shapes.y, computed, Tag::nhwc);
    const Layout weight = layout_of(shapes.weight, computed, Tag::any);
    const dnnl::memory::dims strides(2, op.window.stride);
    const dnnl::memory::dims padding(2, op.window.padding());
    const auto direct = dnnl::algorithm::convolution_direct;
#if DNNL_VERSION_MAJOR < 3
    const dnnl::convolution_forward::primitive_desc forward(
        {dnnl::prop_kind::forward_training, direct, x, weight, y, strides, padding, padding}, engine_);
#else
    const dnnl::convolution_forward::primitive_desc forward(engine_, dnnl::prop_kind::forward_training, direct, x,
                                                            weight, y, strides, padding, padding);
#endif
    const Layout own_x = layout_of(shapes.x, stored, Tag::nhwc);
    const Layout own_y = layout_of(shapes.y, stored, Tag::nhwc);
    const Layout own_weight = layout_of(shapes.weight, stored, Tag::oihw);
    if (op.pass == ConvolutionPass::kForward) {
      primitive_ = dnnl::convolution_forward(forward);
      operands_ = {
          {DNNL_ARG_SRC, own_x, x}, {DNNL_ARG_WEIGHTS, own_weight, forward.weights_desc()}, {DNNL_ARG_DST, own_y, y}};
    } else if (op.pass == ConvolutionPass::kInput) {
      const auto backward =
          describe<dnnl::convolution_backward_data>(engine_, forward, direct, x, weight, y, strides, padding, padding);
      primitive_ = dnnl::convolution_backward_data(backward);
      operands_ = {{DNNL_ARG_DIFF_DST, own_y, y},
                   {DNNL_ARG_WEIGHTS, own_weight, backward.weights_desc()},
                   {DNNL_ARG_DIFF_SRC, own_x, x}};
    } else {
      const auto backward = describe<dnnl::convolution_backward_weights>(
          engine_, forward, direct, x, layout_of(shapes.weight, DType::kF32, Tag::any), y, strides, padding, padding);
      primitive_ = dnnl::convolution_backward_weights(backward);
      operands_ = {
          {DNNL_ARG_DIFF_DST, own_y, y},
          {DNNL_ARG_SRC, own_x, x},
          {DNNL_ARG_DIFF_WEIGHTS, layout_of(shapes.weight, DType::kF32, Tag::oihw), backward.diff_weights_desc()}};
    }
  }

  void run(const KernelCall& call) {
    int64_t used = 0;
    const auto take = [&](const Layout& layout) {
      const int64_t start = std::exchange(used, used + round_up(static_cast<int64_t>(layout.get_size()), 256));
      return dnnl::memory(layout, engine_, workspace_of<std::byte>(call, used) + start);
    };
    const float* addend = call.addends[0].data<float>();
    std::unordered_map<int, dnnl::memory> arguments;
    dnnl::memory own;
    for (size_t i = 0; i < operands_.size(); ++i) {
      const auto& [role, stored, wanted] = operands_[i];
      const bool is_input = i < call.inputs.size();
      own = !is_input && addend != nullptr
                ? take(stored)
                : dnnl::memory(stored, engine_, (is_input ? call.inputs[i] : call.outputs[0]).address.raw);
      arguments[role] = stored == wanted ? own : take(wanted);
      if (is_input) convert(own, arguments[role]);
    }
    primitive_.execute(stream_, arguments);
    convert(arguments[operands_.back().role], own);
    stream_.wait();
    if (addend == nullptr) return;
    const auto* term = static_cast<const float*>(own.get_data_handle());
    parallel_runs(call.outputs[0].type.elements(), [&](int64_t first, int64_t count) {
      std::transform(term + first, term + first + count, addend + first, call.outputs[0].data<float>() + first,
                     std::plus());
    });
  }

 private:
  struct Operand {
    int role;
    Layout stored, wanted;
  };

  void convert(dnnl::memory& from, dnnl::memory& to) {
    if (from != to) dnnl::reorder(from, to).execute(stream_, from, to);
  }

  dnnl::engine engine_;
  dnnl::stream stream_;
  dnnl::primitive primitive_;
  std::vector<Operand> operands_;  ///< the two inputs, and the output
};

Kernel prepare_convolution(const KernelCall& call, Bf16Products& /*products*/) {
  const auto checked = [op = to_string(*call.op), type = to_string(call.inputs[0].type)](const auto& work) {
    try {
      return work();
    } catch (const dnnl::error& error) {
      fail("oneDNN failed on a {} of {}: {}", op, type, error.what());
    }
  };
  return [checked, convolver = checked([&] { return std::make_shared<Convolver>(call); })](const KernelCall& launch) {
    checked([&] { convolver->run(launch); });
  };
}

}  // namespace

KernelList convolution_kernels() { return {{Convolution::kName, nullptr, prepare_convolution}}; }

}  // namespace weft::cpu
