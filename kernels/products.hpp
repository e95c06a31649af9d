#pragma once

#include <array>

#include "graph/ops/activation.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/fp8.hpp"
#include "graph/ops/product.hpp"
#include "runtime/device.hpp"

// How both devices' kernels see a product.

namespace weft {

inline bool is_fp8_product(const KernelCall& call) { return call.inputs[0].type.dtype == DType::kFP8; }

/// The call's op or, for an Fp8Product, what that computes.
inline const Product& product_in(const KernelCall& call) {
  return is_fp8_product(call) ? call.op_as<Fp8Product>().plain : call.op_as<Product>();
}

inline bool has_bias(const KernelCall& call) {
  return is_fp8_product(call) ? Fp8Product::has_bias(call.inputs.size())
                              : product_in(call).has_bias(call.inputs.size());
}

inline MatrixForm form_of(const KernelCall& call) {
  return product_in(call).matrix_form(call.inputs[0].type.shape, call.inputs[1].type.shape);
}

inline MatrixStrides strides_of(const KernelCall& call, const MatrixForm& form) {
  return {call.inputs[0].stride(form.row_width(0)), call.inputs[1].stride(form.row_width(1)),
          call.outputs[0].stride(form.n)};
}

/// A product with an epilogue, as the two calls that it stands for. They take turns in its workspace.
inline std::array<KernelCall, 2> split_epilogue(const KernelCall& call) {
  const auto& op = call.op_as<Product>();
  KernelCall product = call;
  KernelCall rest = call;
  product.op = std::make_shared<Product>(op, Epilogue::kNone);
  product.outputs.resize(1);
  product.addends.resize(1);
  rest.outputs = {call.outputs.back()};
  rest.addends = {call.addends.back()};
  if (op.epilogue() == Epilogue::kGelu) {
    rest.op = std::make_shared<Activation>(ActivationKind::kGeluTanh);
    rest.inputs = product.outputs;
  } else if (op.epilogue() == Epilogue::kGeluGradient) {
    rest.op = std::make_shared<ActivationGrad>(ActivationKind::kGeluTanh);
    rest.inputs = {call.inputs[2], call.outputs[0]};
    product.inputs.pop_back();
  } else {
    rest.op = std::make_shared<BiasGrad>(call.outputs[1].type.rank());
    rest.inputs = {call.inputs[op.epilogue() == Epilogue::kLhsSums ? 0 : 1]};
  }
  return {product, rest};
}

/// Runs those two, from the kernel of each.
inline Kernel one_after_the_other(Kernel product, Kernel rest) {
  return [product = std::move(product), rest = std::move(rest)](const KernelCall& launch) {
    const auto calls = split_epilogue(launch);
    product(calls[0]);
    rest(calls[1]);
  };
}

}  // namespace weft
