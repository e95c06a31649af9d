#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/lists.hpp"

namespace weft {

inline constexpr std::string_view kPipelineAxis = "pp";
inline constexpr std::string_view kDataAxis = "dp";
inline constexpr std::string_view kContextAxis = "cp";
inline constexpr std::string_view kTensorAxis = "tp";

/// Indices of a mesh's axes.
using Axes = std::vector<int>;

inline constexpr int kMostRanks = 1 << 20;

/// What a collective along an axis costs.
struct Link {
  double alpha = 0;  ///< seconds a step
  double beta = 1;   ///< seconds a byte that a rank receives

  [[nodiscard]] double seconds(double bytes) const { return alpha + beta * bytes; }
};

// Round figures, which only have to rank reshards: 100 GB/s for the axes that stay inside a node, and 10 GB/s.
inline constexpr Link kWithinNode{5e-6, 1e-11};
inline constexpr Link kAcrossNodes{2e-5, 1e-10};

struct MeshAxis {
  std::string name;
  int size = 1;
  Link link = {};
  // Its roles. Passes ask for the axes that have one, and never for an axis by name.
  bool splits_batch = false;
  bool shares_state = false;  ///< ZeRO may divide a parameter's state over it
  bool spreads_experts = false;
  bool splits_context = false;  ///< its ranks share each row along the sequence, in attention too

  /// Its name or, for a part such as tp.1, that of the axis that was split.
  [[nodiscard]] std::string whole_name() const { return name.substr(0, name.find('.')); }
};

/// Ranks laid out over named axes in row-major order.
class Mesh {
 public:
  Mesh() = default;
  explicit Mesh(std::vector<MeshAxis> axes);
  /// pp, dp, cp if it is over 1, any further axes, and tp innermost, so that its ranks are neighbours on one node.
  static Mesh for_training(int dp, int tp, int pp, const std::vector<MeshAxis>& further = {}, int cp = 1);
  /// The same ranks, with one axis as two, such as tp.0 of size `outer` and tp.1. Its name then stands for both.
  [[nodiscard]] Mesh with_axis_split(std::string_view name, int outer) const;

  /// The same ranks, with experts spread over that many: neighbours along cp, and for the rest along dp.
  [[nodiscard]] Mesh with_experts_over(int ranks) const;

  [[nodiscard]] const std::vector<MeshAxis>& axes() const { return axes_; }
  [[nodiscard]] int axis(std::string_view name) const;
  template <class Test>
  [[nodiscard]] Axes axes_where(const Test& test) const {
    Axes found;
    for (int i = 0; i < count_of(axes_); ++i) {
      if (std::invoke(test, axes_[i])) found.push_back(i);
    }
    return found;
  }
  /// The axis, its parts, or nothing.
  [[nodiscard]] Axes axes_named(std::string_view name) const;
  /// Whether its axes have only their numbers for names.
  [[nodiscard]] bool is_numbered() const { return !axes_.empty() && axes_.front().name == "0"; }
  [[nodiscard]] int ranks() const;
  [[nodiscard]] int size(std::string_view name) const { return size(axes_named(name)); }
  [[nodiscard]] int size(const Axes& axes) const;

  [[nodiscard]] int coordinate(int rank, int axis) const;
  [[nodiscard]] int coordinate(int rank, std::string_view name) const { return coordinate(rank, axis(name)); }
  /// The rank's place among those that differ from it only along `axes`, the first of which is the slowest.
  [[nodiscard]] int coordinate(int rank, const Axes& axes) const;
  /// The rank with `rank`'s coordinates, but for `coordinate` along `axis`.
  [[nodiscard]] int moved(int rank, int axis, int coordinate) const;

  /// The same along several axes, the first of which is the slowest.
  [[nodiscard]] int moved(int rank, const Axes& axes, int coordinate) const;

  [[nodiscard]] Axes batch_axes() const { return axes_where(&MeshAxis::splits_batch); }
  [[nodiscard]] Axes context_axes() const { return axes_where(&MeshAxis::splits_context); }
  /// Those whose ranks have tokens of their own. The expert axes come last, so that experts' replicas lie ep apart.
  [[nodiscard]] Axes zero_axes() const;
  [[nodiscard]] Axes expert_axes() const { return axes_where(&MeshAxis::spreads_experts); }
  /// How many groups of ranks take rows of their own, and which of them a rank is in.
  [[nodiscard]] int replicas() const { return size(batch_axes()); }
  /// How many ranks share each row.
  [[nodiscard]] int context_ranks() const { return size(context_axes()); }
  [[nodiscard]] int replica_of(int rank) const { return coordinate(rank, batch_axes()); }

  /// The axes that divide one stage's work: all but pp and those of size 1.
  [[nodiscard]] Axes stage_axes() const;
  [[nodiscard]] std::string names(const Axes& axes) const;

 private:
  [[nodiscard]] int stride(int axis) const;

  std::vector<MeshAxis> axes_;
};

std::string to_string(const Mesh& mesh);

bool contains(const Axes& axes, int axis);
bool contains_any(const Axes& axes, const Axes& wanted);
Axes without(Axes axes, const Axes& removed);

}  // namespace weft
