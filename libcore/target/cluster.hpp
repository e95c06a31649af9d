// A cluster's profile: all that predictions know of the hardware. docs/planning.md gives its file's format.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "base/tensor_type.hpp"
#include "mesh/mesh.hpp"
#include "target/target.hpp"

namespace weft {

/// A rate that depends on a size. The sizes ascend.
struct RateCurve {
  std::vector<double> sizes = {1};
  std::vector<double> rates = {1};

  /// Between two points, time is linear in 1 / size, as a fixed cost for each row makes it. Past the last the rate
  /// stays, and before the first it falls with the size.
  [[nodiscard]] double at(double size) const;
};

/// What a GPU, or one core while the others are busy too, does in one precision.
struct Rates {
  double peak = 1;               ///< FLOP/s, which MFU is a share of
  RateCurve products;            ///< FLOP/s, by the harmonic mean of m, n and k
  RateCurve attention;           ///< FLOP/s, by seq_len
  RateCurve head_width;          ///< a factor on that, by a head's channels
  double attention_dropout = 1;  ///< another, where attention has dropout
  double bandwidth = 1;          ///< the bytes a second that other ops read and write
  std::map<std::string, double, std::less<>> op_bandwidths;
};

struct NetworkLevel {
  std::string name;
  int64_t ranks = 0;  ///< the consecutive ranks that it joins; 0 for all
  Link link = {};     ///< of one rank, while all use theirs
};

/// Factors on the profile's rates.
struct Efficiency {
  double products = 1;
  double attention = 1;
  double bandwidth = 1;
  double network = 1;
  double overlap = 1;  ///< the share of chunks' and pipelines' traffic that can run beside the passes
};

struct Cluster {
  std::string name;
  std::string place;         ///< its file, for messages
  bool is_measured = false;  ///< by weft, on this very hardware

  int64_t node_ranks = 0;  ///< 0 if it is one node, which takes all ranks
  int64_t node_cores = 1;
  int64_t node_memory = 0;

  DeviceKind device = DeviceKind::kCpu;
  int64_t gpu_memory = 0;
  double capability = kHopper;  ///< a GPU's compute capability, which decides what cuDNN takes
  double launch_seconds = 0;
  /// On n threads, products and attention run n to the first power faster, and other ops n to the second.
  double product_scaling = 1;
  double bandwidth_scaling = 1;
  double offload_bandwidth = 1e9;  ///< to a GPU's host, or a CPU's disk
  double host_bandwidth = 1e10;    ///< of AdamW on a rank's share of a GPU's host
  /// What a rank waits at a collective for the slower of two, as a share of the computing before it.
  double jitter = 0;
  /// What a GPU's kernels lose for each second of traffic beside them, which takes multiprocessors and memory
  /// bandwidth.
  double interference = 0.15;

  double fp8_speedup = 1.6;  ///< of a GPU's products, over bf16's
  std::map<DType, Rates> rates = {};
  std::vector<NetworkLevel> network = {};  ///< from the innermost out
  Efficiency efficiency = {};

  [[nodiscard]] bool has_gpus() const { return device == DeviceKind::kCuda; }
  [[nodiscard]] int64_t ranks_on_node(int64_t ranks) const {
    return node_ranks == 0 ? ranks : std::min(ranks, node_ranks);
  }
  [[nodiscard]] int64_t most_ranks() const { return network.back().ranks == 0 ? kMostRanks : network.back().ranks; }
};

inline constexpr int64_t kMostProfileBytes = int64_t{1} << 20;

/// Refuses an unknown key, a missing one and a figure out of range, with its line.
Cluster parse_cluster(const std::string& text, const Path& file);
/// From a file or, where there is none of that name, the shipped profile that has it, such as h100.
Cluster read_cluster(const Path& file);
std::string to_toml(const Cluster& cluster);

}  // namespace weft
