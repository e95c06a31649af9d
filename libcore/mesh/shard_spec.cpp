#include "mesh/shard_spec.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {

Axes ShardSpec::splitting_axes() const {
  Axes axes;
  for (const Axes& dim : dims) axes.insert(axes.end(), dim.begin(), dim.end());
  std::ranges::sort(axes);
  return axes;
}

Shape local_shape(const Shape& global, const ShardSpec& spec, const Mesh& mesh) {
  if (spec.dims.size() != global.size()) {
    refuse("spec {} has {}, but shape {} has {}; give one entry for each", to_string(spec, mesh),
           counted(count_of(spec.dims), "dimension"), to_string(global), global.size());
  }
  Axes used = spec.splitting_axes();
  used.insert(used.end(), spec.partial.begin(), spec.partial.end());
  std::ranges::sort(used);
  if (const auto twice = std::ranges::adjacent_find(used); twice != used.end()) {
    refuse("spec {} uses axis {} twice; each may appear once", to_string(spec, mesh), mesh.names({*twice}));
  }
  Shape local = global;
  for (size_t dim = 0; dim < local.size(); ++dim) {
    const int parts = mesh.size(spec.dims[dim]);
    if (local[dim] % parts != 0) {
      refuse(
          "spec {} splits dimension {} of {} into {} parts, which does not divide {}; split another dimension, or use "
          "a smaller axis",
          to_string(spec, mesh), dim, to_string(global), parts, local[dim]);
    }
    local[dim] /= parts;
  }
  return local;
}

Shape shard_origin(const Shape& local, const ShardSpec& spec, const Mesh& mesh, int rank) {
  Shape origin(local.size());
  for (size_t dim = 0; dim < spec.dims.size(); ++dim) origin[dim] = local[dim] * mesh.coordinate(rank, spec.dims[dim]);
  return origin;
}

std::string to_string(const ShardSpec& spec, const Mesh& mesh) {
  const std::vector<std::string> dims = transformed(spec.dims, [&](const Axes& axes) {
    return axes.empty() ? "R" : (mesh.is_numbered() ? "S" + join(axes, "") : mesh.names(axes));
  });
  if (spec.partial.empty()) return join(dims, ",");
  return join(dims, ",") + "+P" + (mesh.is_numbered() ? join(spec.partial, "") : "(" + mesh.names(spec.partial) + ")");
}

}  // namespace weft
