#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/tensor_type.hpp"

namespace weft {

/// A dimension with a meaning, such as "kv_heads", by which a policy shards it.
struct NamedSize {
  std::string name;
  int64_t size = 1;
};

inline constexpr const char* kExpertsDimension = "experts";
inline constexpr size_t kMostStoredDims = 4;  ///< a convolution's

/// Where a parameter lies in a tensor of a Hugging Face checkpoint.
///
/// The stored tensor counts as a matrix whose rows are its first dimension. The parameter's first `row_dims` dimensions
/// flatten to its rows and the others to its columns. GPT-2's key projection [hidden, heads, head_dim], for example,
/// has row_dims 1 and starts at column `hidden` of c_attn.weight [hidden, 3 * hidden]. Rows past the stored tensor's
/// last are padding.
struct Storage {
  std::string name;
  Shape shape;
  int row_dims = 1;
  int64_t first_row = 0;
  int64_t first_column = 0;
  std::vector<std::string> slots = {};  ///< of a whole tensor: the names of its optimizer's state
  bool is_in_by_out = false;            ///< of a linear layer's weight, as GPT-2 stores them
  /// How far apart the rows of its first dimension's entries start, where others' lie between them; otherwise 0.
  int64_t row_stride = 0;

  [[nodiscard]] int64_t rows() const { return shape.front(); }
  [[nodiscard]] int64_t columns() const { return product_of(std::span(shape).subspan(1)); }
};

/// The distribution that random weights are drawn from.
struct Initial {
  float mean = 0;
  float deviation = 0;
  int64_t zero_row = -1;    ///< a padding token's row, which starts at zero
  bool is_uniform = false;  ///< then `deviation` is half of its range; otherwise it is normal
};

class Op;

/// How a step changes state: by an op on that state, one of the step's totals, and its squared gradients.
struct StateUpdate {
  std::shared_ptr<const Op> op = {};  ///< null if it stays as it is
  std::string total = {};
};

struct Parameter {
  std::string name;
  std::vector<NamedSize> dims;
  Storage storage;
  Initial initial;
  bool is_frozen = false;        ///< then it has no gradient and no optimizer state
  bool is_block_matrix = false;  ///< a matrix between the embeddings and the head
  bool is_fp8 = false;           ///< whether products read it rounded to fp8
  /// The base is what an adapter adapts, and what DPO compares with. It is frozen, has no master, and is stored once
  /// for a whole run.
  bool is_of_base = false;
  /// State, such as a router's bias, follows a step's statistics. It is frozen, in fp32, and whole on every rank.
  bool is_state = false;
  StateUpdate update = {};

  [[nodiscard]] Shape shape() const { return transformed(dims, &NamedSize::size); }
  /// "[mlp 64, hidden 32]".
  [[nodiscard]] std::string dimensions_text() const {
    std::string text;
    for (const NamedSize& dim : dims) text += (text.empty() ? "[" : ", ") + dim.name + " " + std::to_string(dim.size);
    return text + "]";
  }
  /// Whether it holds one matrix for each expert.
  [[nodiscard]] bool is_stack() const { return dims.size() == 3 && dims[0].name == kExpertsDimension; }
  /// Biases and norm weights don't.
  [[nodiscard]] bool decays() const { return storage.shape.size() > 1; }
};

/// An fp32 table that is not trained. It is computed only on the ranks that run it.
struct Constant {
  std::string name;
  Shape shape;
  std::function<std::vector<float>()> compute;
};

}  // namespace weft
