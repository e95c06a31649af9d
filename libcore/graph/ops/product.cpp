#include "graph/ops/product.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace weft {
namespace {

bool has(const std::string& factors, char factor) { return factors.find(factor) != std::string::npos; }

std::string shared_factors(const std::string& ordered, const std::string& other) {
  std::string shared;
  std::ranges::copy_if(ordered, std::back_inserter(shared), [&](char factor) { return has(other, factor); });
  return shared;
}

int64_t size_along(const std::string& wanted, const std::string& factors, const Shape& shape) {
  int64_t size = 1;
  for (const char factor : wanted) size *= shape.at(factors.find(factor));
  return size;
}

struct Factored {
  ValueId value;
  std::string factors;
};

/// Takes the operands in whichever order gives `out` without a transposition.
ValueId emit_product(Builder& builder, Factored first, Factored second, const std::string& out, const Product& like) {
  if (!has(first.factors, out.front())) std::swap(first, second);
  return builder.emit(Product(first.factors, second.factors, out).scaled(like.scale()).in_fp8(like.is_fp8()),
                      {first.value, second.value});
}

}  // namespace

Product::Product(std::string lhs, std::string rhs, std::string out, Epilogue epilogue)
    : lhs_(std::move(lhs)),
      rhs_(std::move(rhs)),
      out_(std::move(out)),
      rows_(shared_factors(out_, lhs_)),
      columns_(shared_factors(out_, rhs_)),
      summed_(shared_factors(lhs_, rhs_)),
      epilogue_(epilogue) {
  if (!takes(lhs_, rhs_, out_)) {
    refuse(
        "{},{}->{} is not one matrix product: the summed factors must stand together at one end of each operand, "
        "and the output must list the left operand's other factors and then the right one's",
        lhs_, rhs_, out_);
  }
}

Product Product::scaled(float scale) const {
  Product copy = *this;
  copy.scale_ = scale;
  return copy;
}

Product Product::widened() const {
  Product copy = *this;
  copy.is_wide_ = true;
  return copy;
}

Product Product::in_fp8(bool is_fp8) const {
  Product copy = *this;
  copy.is_fp8_ = is_fp8;
  return copy;
}

bool Product::takes(const std::string& lhs, const std::string& rhs, const std::string& out) {
  const std::string rows = shared_factors(out, lhs);
  const std::string columns = shared_factors(out, rhs);
  const std::string summed = shared_factors(lhs, rhs);
  const auto is_matrix = [&](const std::string& operand, const std::string& kept) {
    return !kept.empty() && (operand == kept + summed || operand == summed + kept);
  };
  return !summed.empty() && out == rows + columns && is_matrix(lhs, rows) && is_matrix(rhs, columns);
}

std::string Product::attributes() const {
  constexpr std::array kEpilogues{"", ", gelu", ", gelu's gradient", ", sums of lhs", ", sums of rhs"};
  return lhs_ + "," + rhs_ + "->" + out_ + kEpilogues.at(static_cast<size_t>(epilogue_)) +
         (scale_ != 1 ? fmt::format(" * {}", scale_) : "") + (is_fp8_ ? ", fp8" : "");
}

Signature Product::signature(const Types& inputs) const {
  Signature signature{{lhs_, rhs_}, {out_}, {is_wide_ ? DType::kF32 : inputs.at(0).dtype}};
  if (has_bias(inputs.size())) {
    signature.inputs.push_back(columns_);
    signature.whole = summed_;  // or each rank's partial sum would hold the bias
  }
  if (epilogue_ == Epilogue::kGeluGradient) {
    signature.inputs.push_back(out_);
  } else if (epilogue_ != Epilogue::kNone) {
    const bool is_gelu = epilogue_ == Epilogue::kGelu;
    signature.outputs.push_back(is_gelu ? out_ : (epilogue_ == Epilogue::kLhsSums ? rows_ : columns_));
    signature.dtypes.push_back(is_gelu ? inputs[0].dtype : DType::kF32);
  }
  return signature;
}

bool Product::takes_pitch(const Types& inputs, int operand, int64_t width) const {
  if (operand >= 2 && operand != count_of(inputs)) return false;
  return width == matrix_form(inputs[0].shape, inputs[1].shape).row_width(std::min(operand, 2));
}

double Product::epilogue_traffic(const Types& inputs, const Types& outputs) const {
  const std::array<int64_t, 5> bytes{0, 2 * outputs[0].bytes(), 3 * outputs[0].bytes(), inputs[0].bytes(),
                                     inputs[1].bytes()};
  return static_cast<double>(bytes.at(static_cast<size_t>(epilogue_)));
}

void Product::differentiate(Gradient& gradient) const {
  const Factored incoming{gradient.incoming(), out_};
  gradient.give(0, emit_product(gradient, incoming, {gradient.input(1), rhs_}, lhs_, *this));
  gradient.give(1, emit_product(gradient, incoming, {gradient.input(0), lhs_}, rhs_, *this));
}

MatrixForm Product::matrix_form(const Shape& lhs, const Shape& rhs) const {
  return {size_along(rows_, lhs_, lhs), size_along(columns_, rhs_, rhs), size_along(summed_, lhs_, lhs),
          lhs_.starts_with(summed_), rhs_.ends_with(summed_)};
}

double Product::flops(const Types& inputs, const Types& outputs) const {
  return 2 * static_cast<double>(outputs[0].elements()) *
         static_cast<double>(size_along(summed_, lhs_, inputs[0].shape));
}

}  // namespace weft
