#pragma once

#include <string>
#include <vector>

#include "base/tensor_type.hpp"
#include "mesh/mesh.hpp"

namespace weft {

/// How a tensor lies on a mesh. It is replicated over every axis that the spec doesn't mention.
struct ShardSpec {
  std::vector<Axes> dims;  ///< for each dimension, the axes that split it evenly, outermost first
  Axes partial;            ///< ascending; the tensor is the sum of what the ranks along these axes hold

  static ShardSpec whole(int rank) { return {std::vector<Axes>(rank), {}}; }
  [[nodiscard]] Axes splitting_axes() const;
  [[nodiscard]] bool uses(int axis) const { return contains(splitting_axes(), axis) || contains(partial, axis); }
  [[nodiscard]] bool uses_any(const Axes& axes) const {
    return contains_any(splitting_axes(), axes) || contains_any(partial, axes);
  }
  auto operator<=>(const ShardSpec&) const = default;
};

/// Refuses a spec with the wrong rank, a repeated axis or a dimension that doesn't divide.
Shape local_shape(const Shape& global, const ShardSpec& spec, const Mesh& mesh);

/// The global coordinates of the first element of `rank`'s shard.
Shape shard_origin(const Shape& local, const ShardSpec& spec, const Mesh& mesh, int rank);

/// Such as "dp,R,tp" or "dp,R,R+P(tp)"; where the axes have no names, "S01,R+P2".
std::string to_string(const ShardSpec& spec, const Mesh& mesh);

}  // namespace weft
