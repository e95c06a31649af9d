#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor_type.hpp"

namespace weft {

class Gradient;

/// An op's shapes and sharding rule, as in einsum: each dimension is a letter, called a factor.
///
/// In "bsh,fh->bsf", splitting b, s or f splits the output, and splitting h, which the output lacks, makes the output
/// a partial sum. A factor in `whole` cannot be split.
struct Signature {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<DType> dtypes;  ///< of the outputs
  std::string whole = {};
  std::map<char, int64_t> sizes = {};  ///< of the factors that no input has
  /// The factor that counts experts. It takes the expert axis though the batch has that too, since the op's expansion
  /// moves tokens between those ranks.
  char experts = 0;
  int copy = -1;  ///< an output that is no sum: ranks that differ in a factor which it lacks hold equal values
  /// A factor of `whole` that the context axes split all the same, since the op's expansion gathers what it needs.
  char context = 0;
};

/// Where a tensor lies that is some columns of a wider one: in rows of `width` elements, which start `stride` apart.
/// Both are 0 for a contiguous tensor.
struct Pitch {
  int64_t width = 0;
  int64_t stride = 0;

  [[nodiscard]] bool is_strided() const { return stride != 0; }
  /// The elements from the first of a tensor's `elements` to its last.
  [[nodiscard]] int64_t extent(int64_t elements) const {
    return is_strided() ? (elements / width - 1) * stride + width : elements;
  }
  bool operator==(const Pitch&) const = default;
};

/// The elements that a [batch, seq, ...] tensor has for each token.
inline int64_t token_width(const TensorType& type) {
  return type.rank() > 2 ? type.elements() / (type.shape[0] * type.shape[1]) : 0;
}

/// `rank` distinct factors, for an op that treats all dimensions alike. None is 'y' or 'z'.
std::string any_factors(int rank);
/// For an op with that many inputs and outputs, which are all like the first input.
Signature elementwise_signature(const Types& types, size_t inputs = 1, size_t outputs = 1);

/// One operation, written for a single device. It is immutable, so nodes and instructions share it.
class Op {
 public:
  Op() = default;
  Op(const Op&) = default;
  Op(Op&&) = default;
  Op& operator=(const Op&) = delete;
  Op& operator=(Op&&) = delete;
  virtual ~Op() = default;

  /// Devices look their kernels up by this.
  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual std::string attributes() const { return {}; }
  [[nodiscard]] virtual Signature signature(const Types& inputs) const = 0;

  /// Whether running it on partial sums of all inputs gives a partial sum of the output.
  [[nodiscard]] virtual bool is_linear() const { return false; }
  /// Whether its kernels can add another tensor to this output as they write it. That tensor may be the output itself.
  [[nodiscard]] virtual bool takes_addend(int /*output*/) const { return false; }
  /// Whether its kernels take this operand with a Pitch of that width. The outputs are counted on after the inputs.
  /// An addend has its output's pitch.
  [[nodiscard]] virtual bool takes_pitch(const Types& /*inputs*/, int /*operand*/, int64_t /*width*/) const {
    return false;
  }
  /// The input that its kernels can write this output over; negative for none.
  [[nodiscard]] virtual int overwrites(int /*output*/) const { return -1; }

  /// Adds the nodes that compute the inputs' gradients. They must use this op's factors, whose axes they inherit.
  virtual void differentiate(Gradient& gradient) const;

  /// The time of such an op goes by its FLOPs, and that of any other by its traffic.
  [[nodiscard]] virtual bool multiplies_matrices() const { return false; }
  /// Of its matrix products.
  [[nodiscard]] virtual double flops(const Types& /*inputs*/, const Types& /*outputs*/) const { return 0; }
  /// The bytes that it reads and writes: by default each operand once, and its first output again if it adds to that.
  [[nodiscard]] virtual double traffic(const Types& inputs, const Types& outputs, bool has_addend) const;
};

/// An op whose name is its class's kName.
template <class Concrete>
class NamedOp : public Op {
 public:
  [[nodiscard]] std::string_view name() const final { return Concrete::kName; }

 private:
  NamedOp() = default;
  friend Concrete;
};

/// The size of every factor. Refuses inputs that don't fit the signature.
std::map<char, int64_t> factor_sizes(const Op& op, const Types& inputs);
Types output_types(const Op& op, const Types& inputs);

std::string to_string(const Op& op);

}  // namespace weft
