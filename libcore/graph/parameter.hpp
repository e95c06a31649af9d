#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/tensor_type.hpp"

namespace weft {

/// A dimension with a meaning, such as "kv_heads", by which a policy shards it.
struct NamedSize {
  std::string name;
  int64_t size = 1;
};

/// Where a parameter lies in a tensor of a Hugging Face checkpoint.
///
/// The stored tensor is a matrix, or a vector seen as one column. The parameter's first `row_dims` dimensions flatten
/// to its rows and the others to its columns. GPT-2's key projection [hidden, heads, head_dim], for example, has
/// row_dims 1 and starts at column `hidden` of c_attn.weight [hidden, 3 * hidden]. Rows past the stored tensor's
/// last are padding.
struct Storage {
  std::string name;
  Shape shape;
  int row_dims = 1;
  int64_t first_row = 0;
  int64_t first_column = 0;
  std::vector<std::string> slots = {};  ///< of a whole tensor: the names of its optimizer's state

  [[nodiscard]] int64_t rows() const { return shape.front(); }
  [[nodiscard]] int64_t columns() const { return shape.size() > 1 ? shape.back() : 1; }
};

/// The normal distribution that random weights are drawn from.
struct Initial {
  float mean = 0;
  float deviation = 0;
  int64_t zero_row = -1;  ///< a padding token's row, which starts at zero
};

struct Parameter {
  std::string name;
  std::vector<NamedSize> dims;
  Storage storage;
  Initial initial;
  bool is_frozen = false;        ///< then it has no gradient and no optimizer state
  bool is_block_matrix = false;  ///< a matrix between the embeddings and the head

  [[nodiscard]] Shape shape() const { return transformed(dims, &NamedSize::size); }
  /// "[mlp 64, hidden 32]".
  [[nodiscard]] std::string dimensions_text() const {
    std::string text;
    for (const NamedSize& dim : dims) text += (text.empty() ? "[" : ", ") + dim.name + " " + std::to_string(dim.size);
    return text + "]";
  }
  /// Biases and norm weights don't.
  [[nodiscard]] bool decays() const { return storage.shape.size() > 1; }
};

/// An fp32 table that never changes. It is computed only on the ranks that run it.
struct Constant {
  std::string name;
  Shape shape;
  std::function<std::vector<float>()> compute;
};

}  // namespace weft
