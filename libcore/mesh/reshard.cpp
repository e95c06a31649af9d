#include "mesh/reshard.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>
#include <unordered_map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "mesh/layout_moves.hpp"

namespace weft {
namespace {

/// A few seconds' work, and about a hundred times what four axes on four dimensions take.
constexpr int64_t kMostMoves = 20'000'000;

/// Dijkstra's search over layouts.
class Search {
 public:
  /// `axes` are those that it may use.
  Search(const Mesh& mesh, Axes axes, const TensorType& type)
      : axes_(std::move(axes)),
        type_(type),
        moves_(type.shape, transformed(axes_, [&](int axis) { return mesh.axes()[axis].size; })) {
    for (AxisSet set = 0; set < 1U << axes_.size(); ++set) {
      groups_.push_back({mesh.size(mesh_axes(set)), slowest_link(mesh, mesh_axes(set))});
    }
    const auto [ranks, link] = groups_.back();
    step_penalty_ = std::max(1e-300, 1e-12 * link.seconds(static_cast<double>(type.bytes()) / ranks));
  }

  Route run(const ShardSpec& from, const ShardSpec& to) {
    const Layout goal = packed(to);
    const auto arrives = [&](const Layout& layout) {
      return layout.dims == goal.dims && (layout.partial & ~goal.partial) == 0;
    };
    double best = INFINITY;
    reach({packed(from), {}, kStart, 0});
    for (int64_t tried = 0; tried < kMostMoves;) {
      const auto [cost, index] = open_.top();
      open_.pop();
      if (cost > visits_[index].cost) continue;
      const Layout layout = visits_[index].layout;
      if (arrives(layout)) return route_to(index, goal);
      moves_.for_each(layout, [&, cost = cost, index = index](const LayoutMove& move, const Layout& next) {
        ++tried;
        const double total = cost + seconds_of(move, layout) + step_penalty_;
        if (total >= best) return;
        if (arrives(next)) best = total;
        reach({next, move, index, total});
      });
    }
    refuse("resharding {} over {} mesh axes takes more than {} trial steps; merge axes or dimensions",
           to_string(type_.shape), axes_.size(), with_commas(kMostMoves));
  }

 private:
  static constexpr int kStart = -1;
  struct Visit {
    Layout layout;
    LayoutMove move;
    int previous;
    double cost;
  };

  void reach(const Visit& visit) {
    const auto [entry, is_new] = index_of_.try_emplace(visit.layout.key(), count_of(visits_));
    if (is_new) {
      visits_.push_back(visit);
    } else if (visit.cost < visits_[entry->second].cost) {
      visits_[entry->second] = visit;
    } else {
      return;
    }
    open_.emplace(visit.cost, entry->second);
  }

  [[nodiscard]] double bytes_of(const LayoutMove& move, const Layout& from) const {
    if (!move.collective) return 0;
    return bytes_received(*move.collective, groups_[move.axes].first, whole_bytes_ / groups_[from.splitting].first);
  }

  [[nodiscard]] double seconds_of(const LayoutMove& move, const Layout& from) const {
    return move.collective ? groups_[move.axes].second.seconds(bytes_of(move, from)) : 0;
  }

  [[nodiscard]] Route route_to(int index, const Layout& goal) const {
    std::vector<ReshardStep> steps;
    const Layout& last = visits_[index].layout;
    if (last.partial != goal.partial) {
      steps.push_back({std::nullopt, mesh_axes(goal.partial & ~last.partial), unpacked(last), unpacked(goal)});
    }
    while (visits_[index].previous != kStart) {
      const Visit& end = visits_[index];
      LayoutMove move = end.move;
      // Slices in a row are one.
      for (index = end.previous;
           !move.collective && visits_[index].previous != kStart && !visits_[index].move.collective;) {
        move.axes |= visits_[index].move.axes;
        index = visits_[index].previous;
      }
      const Layout& start = visits_[index].layout;
      steps.push_back({move.collective, mesh_axes(move.axes), unpacked(start), unpacked(end.layout),
                       bytes_of(move, start), seconds_of(move, start)});
    }
    return {{steps.rbegin(), steps.rend()}};
  }

  [[nodiscard]] Axes mesh_axes(AxisSet set) const {
    Axes axes;
    LayoutMoves::for_each_axis(set, [&](int axis) { axes.push_back(axes_[axis]); });
    return axes;
  }

  [[nodiscard]] Layout packed(const ShardSpec& spec) const {
    const auto own = [&](int axis) { return static_cast<int>(std::ranges::find(axes_, axis) - axes_.begin()); };
    Layout layout;
    for (int dim = 0; dim < count_of(spec.dims); ++dim) {
      for (const int axis : spec.dims[dim]) {
        if (contains(axes_, axis)) moves_.push(layout, dim, own(axis));
      }
    }
    for (const int axis : spec.partial) layout.partial |= contains(axes_, axis) ? 1U << own(axis) : 0;
    return layout;
  }

  [[nodiscard]] ShardSpec unpacked(Layout layout) const {
    ShardSpec spec{std::vector<Axes>(type_.rank()), mesh_axes(layout.partial)};
    for (int dim = 0; dim < type_.rank(); ++dim) {
      while (layout.dims[dim] != 0) spec.dims[dim].insert(spec.dims[dim].begin(), axes_[moves_.pop(layout, dim)]);
    }
    return spec;
  }

  Axes axes_;
  const TensorType& type_;
  double whole_bytes_ = static_cast<double>(type_.bytes());
  LayoutMoves moves_;
  std::vector<std::pair<int, Link>> groups_;  ///< the ranks and the link of each set of axes
  double step_penalty_ = 0;                   ///< too small to matter but in a tie
  std::vector<Visit> visits_;
  std::unordered_map<uint64_t, int> index_of_;
  std::priority_queue<std::pair<double, int>, std::vector<std::pair<double, int>>, std::greater<>> open_;
};

double total(const std::vector<ReshardStep>& steps, double ReshardStep::* part) {
  return std::accumulate(steps.begin(), steps.end(), 0.0,
                         [&](double sum, const ReshardStep& step) { return sum + step.*part; });
}

}  // namespace

std::string_view ReshardStep::name() const {
  if (collective) return to_string(*collective);
  return from.dims == to.dims ? "mask" : "slice";
}

double Route::seconds() const { return total(steps, &ReshardStep::seconds); }

double Route::bytes() const { return total(steps, &ReshardStep::bytes); }

const Route& ReshardPlanner::route(const TensorType& type, const ShardSpec& from, const ShardSpec& to) {
  const std::tuple key(type.shape, size_of(type.dtype), from, to);
  if (const auto known = routes_.find(key); known != routes_.end()) return known->second;
  for (const ShardSpec* spec : {&from, &to}) local_shape(type.shape, *spec, mesh_);
  // Stages hold different tensors, so no step may cross them.
  const Axes all = mesh_.axes_where([](const MeshAxis& axis) { return axis.size > 1; });
  const Axes crossing = without(all, mesh_.stage_axes());
  Axes axes = from.uses_any(crossing) || to.uses_any(crossing) ? all : mesh_.stage_axes();
  if (count_of(axes) > kMostReshardAxes || type.rank() > kMostReshardDims) {
    refuse("resharding takes up to {} mesh axes of size over 1, and {} dimensions, but this has {} and {}; merge some",
           kMostReshardAxes, kMostReshardDims, axes.size(), type.rank());
  }
  return routes_[key] = Search(mesh_, std::move(axes), type).run(from, to);
}

const Route& ReshardPlanner::gradient_route(const TensorType& type, const ShardSpec& from, const ShardSpec& to) {
  return route(type, {to.dims, {}}, {from.dims, {}});
}

std::vector<double> ReshardPlanner::edge_seconds(const TensorType& type, std::span<const ShardSpec> produced,
                                                 const ShardSpec& needed, bool with_backward) {
  return transformed(produced, [&](const ShardSpec& spec) {
    return route(type, spec, needed).seconds() + (with_backward ? gradient_route(type, spec, needed).seconds() : 0);
  });
}

}  // namespace weft
