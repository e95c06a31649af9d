// The modelled time of an op, a collective or a copy on a cluster.
#pragma once

#include "graph/op.hpp"
#include "target/cluster.hpp"
#include "target/reach.hpp"

namespace weft {

/// The size that a product's rate goes by: the harmonic mean of its m, n and k. 0 for an op that is none.
double product_size(const Op& op, const Types& inputs);

class CostModel {
 public:
  /// For a launch of `ranks` with `threads` each. Refuses a profile that lacks the precision, or joins fewer ranks.
  CostModel(const Cluster& cluster, DType precision, int ranks, int threads);

  /// At local shapes.
  [[nodiscard]] double op_seconds(const Op& op, const Types& inputs, const Types& outputs, const Target& target,
                                  bool has_addend = false) const;
  /// Why the op is attention in bf16 that a GPU would run on weft's own kernel; empty if it is not.
  [[nodiscard]] std::string_view cudnn_refusal(const Op& op, const Types& inputs, const Target& target) const;
  /// Of reading and writing that many bytes in all.
  [[nodiscard]] double memory_seconds(double bytes) const;
  [[nodiscard]] double host_seconds(double bytes) const;
  /// Of a copy to or from a GPU's host, or a CPU's disk.
  [[nodiscard]] double offload_seconds(double bytes) const { return bytes / cluster_.offload_bandwidth; }
  /// `ranks` are those of the launch.
  [[nodiscard]] Reach reach_of(const std::vector<int>& ranks) const;

  [[nodiscard]] const Cluster& cluster() const { return cluster_; }
  /// One rank's FLOP/s.
  [[nodiscard]] double peak() const { return rates_.peak * cores_; }

 private:
  const Cluster& cluster_;
  const Rates& rates_;
  double cores_;     ///< that a rank gets; 1 on a GPU
  double crowding_;  ///< ranks for each core, if that is over 1
  double product_speed_;
  double memory_speed_;
};

}  // namespace weft
