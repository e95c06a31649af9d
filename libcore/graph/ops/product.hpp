#pragma once

#include "graph/autodiff.hpp"

namespace weft {

/// out[m, n] = lhs[m, k] * rhs[k, n], on row-major operands that may each be stored transposed.
struct MatrixForm {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  bool lhs_transposed = false;
  bool rhs_transposed = false;

  /// The length of the rows that the two inputs, and then the output, are stored in.
  [[nodiscard]] int64_t row_width(int matrix) const {
    return matrix == 0 ? (lhs_transposed ? m : k) : (matrix == 1 && rhs_transposed ? k : n);
  }
};

/// How far apart the stored rows of a product's matrices start.
struct MatrixStrides {
  int64_t lhs, rhs, out;

  auto operator<=>(const MatrixStrides&) const = default;
};

/// An op that a product has taken in, so that cuBLASLt can do both in one kernel.
enum class Epilogue : uint8_t {
  kNone,
  kGelu,          ///< a second output, the tanh GELU of the first
  kGeluGradient,  ///< the output is multiplied by that GELU's slope at a third input
  kLhsSums,       ///< a second output, in fp32: the sums of lhs over k, which are a bias's gradient
  kRhsSums,
};

/// (lhs, rhs[, bias]) -> an einsum that is one matrix product, such as "bsh,kdh->bskd".
/// The bias, which only fusion adds, has the output's factors that come from rhs.
class Product final : public NamedOp<Product> {
 public:
  static constexpr std::string_view kName = "product";

  /// Refuses factors that are not one matrix product.
  Product(std::string lhs, std::string rhs, std::string out, Epilogue epilogue = Epilogue::kNone);
  /// For operands that are plain matrices.
  explicit Product(const MatrixForm& form, Epilogue epilogue = Epilogue::kNone)
      : Product(form.lhs_transposed ? "km" : "mk", form.rhs_transposed ? "nk" : "kn", "mn", epilogue) {}
  Product(const Product& plain, Epilogue epilogue) : Product(plain.lhs_, plain.rhs_, plain.out_, epilogue) {}
  /// The same, with its sums multiplied by a number before any addend joins them. It takes no bias and no epilogue.
  [[nodiscard]] Product scaled(float scale) const;

  /// The same, with an output in fp32 whatever the inputs' precision. Its gradient comes in theirs.
  [[nodiscard]] Product widened() const;
  /// The same, to be computed from operands that are rounded to fp8, as are its gradients; or not.
  [[nodiscard]] Product in_fp8(bool is_fp8) const;
  [[nodiscard]] static bool takes(const std::string& lhs, const std::string& rhs, const std::string& out);

  [[nodiscard]] std::string attributes() const override;
  [[nodiscard]] Signature signature(const Types& inputs) const override;
  [[nodiscard]] bool takes_addend(int /*output*/) const override {
    return epilogue_ != Epilogue::kGelu && epilogue_ != Epilogue::kGeluGradient;
  }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override;
  void differentiate(Gradient& gradient) const override;
  [[nodiscard]] bool multiplies_matrices() const override { return true; }
  [[nodiscard]] double flops(const Types& inputs, const Types& outputs) const override;

  [[nodiscard]] MatrixForm matrix_form(const Shape& lhs, const Shape& rhs) const;
  [[nodiscard]] int bias_rank() const { return count_of(columns_); }
  [[nodiscard]] bool has_bias(size_t inputs) const { return inputs > 2 && epilogue_ != Epilogue::kGeluGradient; }
  [[nodiscard]] Epilogue epilogue() const { return epilogue_; }
  [[nodiscard]] bool is_wide() const { return is_wide_; }
  [[nodiscard]] bool is_fp8() const { return is_fp8_; }
  [[nodiscard]] float scale() const { return scale_; }
  /// The bytes that the epilogue would read and write as a kernel of its own.
  [[nodiscard]] double epilogue_traffic(const Types& inputs, const Types& outputs) const;

 private:
  std::string lhs_, rhs_, out_;
  std::string rows_, columns_, summed_;
  Epilogue epilogue_;
  float scale_ = 1;
  bool is_wide_ = false;
  bool is_fp8_ = false;
};

}  // namespace weft
