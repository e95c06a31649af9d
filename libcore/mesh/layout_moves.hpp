#pragma once

#include <array>
#include <bit>
#include <optional>

#include "mesh/collective.hpp"
#include "mesh/shard_spec.hpp"

// The graph that the reshard search walks. Its nodes are packed specs, since it visits a few hundred thousand edges.

namespace weft {

inline constexpr int kMostReshardAxes = 7;
inline constexpr int kMostReshardDims = 8;

/// A set of the search's axes, which are the mesh's of size over 1, as bits.
using AxisSet = unsigned;

struct Layout {
  std::array<uint32_t, kMostReshardDims> dims{};  ///< four bits for each axis, plus one; the innermost is lowest
  std::array<int32_t, kMostReshardDims> parts{1, 1, 1, 1, 1, 1, 1, 1};
  AxisSet splitting = 0;
  AxisSet partial = 0;

  /// Equal for equal layouts only: the dimensions' axes in order, with a mark after each dimension but the last.
  [[nodiscard]] uint64_t key() const {
    uint64_t bits = 0;
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      if (dim > 0) bits = bits << 4 | 15;
      bits = bits << (std::bit_width(dims[dim]) + 3) / 4 * 4 | dims[dim];
    }
    return bits << kMostReshardAxes | partial;
  }
};

/// One step. Without a collective it is a slice.
struct LayoutMove {
  std::optional<CollectiveKind> collective;
  AxisSet axes = 0;
};

/// Lists every step from a layout. A step may span any number of axes and dimensions.
class LayoutMoves {
 public:
  LayoutMoves(Shape shape, std::vector<int> axis_sizes) : shape_(std::move(shape)), sizes_(std::move(axis_sizes)) {}

  void push(Layout& layout, int dim, int axis) const {
    layout.dims[dim] = layout.dims[dim] << 4 | (axis + 1);
    layout.parts[dim] *= sizes_[axis];
    layout.splitting |= 1U << axis;
  }

  int pop(Layout& layout, int dim) const {
    const int axis = static_cast<int>(layout.dims[dim] & 15) - 1;
    layout.dims[dim] >>= 4;
    layout.parts[dim] /= sizes_[axis];
    layout.splitting &= ~(1U << axis);
    return axis;
  }

  /// Calls visit(move, the layout after it).
  template <class Visit>
  void for_each(const Layout& from, const Visit& visit) const {
    const AxisSet all = (1U << sizes_.size()) - 1;
    for_each_axis(all & ~from.splitting & ~from.partial, [&](int axis) {
      for_each_placing(from, 1U << axis, 0, 0,
                       [&](const Layout& to) { visit(LayoutMove{std::nullopt, 1U << axis}, to); });
    });
    for (AxisSet axes = from.partial; axes != 0; axes = (axes - 1) & from.partial) {
      Layout reduced = from;
      reduced.partial &= ~axes;
      visit(LayoutMove{CollectiveKind::kAllReduce, axes}, reduced);
      for_each_placing(reduced, axes, 0, 0,
                       [&](const Layout& to) { visit(LayoutMove{CollectiveKind::kReduceScatter, axes}, to); });
    }
    for_each_gathering(from, 0, 0, [&](const Layout& gathered, unsigned gathered_dims) {
      const AxisSet axes = from.splitting & ~gathered.splitting;
      if (axes == 0) return;
      visit(LayoutMove{CollectiveKind::kAllGather, axes}, gathered);
      for_each_placing(gathered, axes, gathered_dims, 0,
                       [&](const Layout& to) { visit(LayoutMove{CollectiveKind::kAllToAll, axes}, to); });
    });
    Layout whole;
    whole.partial = from.partial;
    for_each_like(from, whole, all & ~from.partial, 0, [&](const Layout& to) {
      if (const AxisSet axes = moved_axes(from, to); axes != 0) visit(LayoutMove{CollectiveKind::kPermute, axes}, to);
    });
  }

  template <class Visit>
  static void for_each_axis(AxisSet axes, const Visit& visit) {
    for (; axes != 0; axes &= axes - 1) visit(std::countr_zero(axes));
  }

 private:
  /// Every way to put all of `axes` innermost on dimensions from `dim` on, but for the closed ones.
  template <class Visit>
  void for_each_placing(const Layout& layout, AxisSet axes, unsigned closed_dims, int dim, const Visit& visit) const {
    if (axes == 0) return visit(layout);
    for (; dim < count_of(shape_); ++dim) {
      if ((closed_dims >> dim & 1) != 0) continue;
      for_each_axis(axes, [&](int axis) {
        Layout next = layout;
        push(next, dim, axis);
        if (shape_[dim] % next.parts[dim] == 0) for_each_placing(next, axes & ~(1U << axis), closed_dims, dim, visit);
      });
    }
  }

  /// Every way to take innermost axes off the dimensions from `dim` on.
  template <class Visit>
  void for_each_gathering(Layout layout, int dim, unsigned gathered_dims, const Visit& visit) const {
    if (dim == count_of(shape_)) return visit(layout, gathered_dims);
    for_each_gathering(layout, dim + 1, gathered_dims, visit);
    while (layout.dims[dim] != 0) {
      pop(layout, dim);
      for_each_gathering(layout, dim + 1, gathered_dims | 1U << dim, visit);
    }
  }

  /// Every layout with the local shape of `model`.
  template <class Visit>
  void for_each_like(const Layout& model, const Layout& layout, AxisSet unused, int dim, const Visit& visit) const {
    while (dim < count_of(shape_) && layout.parts[dim] == model.parts[dim]) ++dim;
    if (dim == count_of(shape_)) return visit(layout);
    for_each_axis(unused, [&](int axis) {
      Layout next = layout;
      push(next, dim, axis);
      if (model.parts[dim] % next.parts[dim] == 0) for_each_like(model, next, unused & ~(1U << axis), dim, visit);
    });
  }

  /// The axes that split another dimension, or at another stride, in the one layout than in the other.
  [[nodiscard]] AxisSet moved_axes(const Layout& from, const Layout& to) const {
    const auto roles = [&](const Layout& layout) {
      std::array<int64_t, kMostReshardAxes> role{};
      for (int dim = 0; dim < count_of(shape_); ++dim) {
        int64_t stride = 1;
        for (uint32_t rest = layout.dims[dim]; rest != 0; rest >>= 4) {
          role[(rest & 15) - 1] = stride * kMostReshardDims + dim;
          stride *= sizes_[(rest & 15) - 1];
        }
      }
      return role;
    };
    const auto before = roles(from);
    const auto after = roles(to);
    AxisSet moved = 0;
    for (size_t axis = 0; axis < sizes_.size(); ++axis) moved |= before[axis] != after[axis] ? 1U << axis : 0;
    return moved;
  }

  Shape shape_;
  std::vector<int> sizes_;
};

}  // namespace weft
