#include "target/reach.hpp"

#include <algorithm>
#include <cmath>

namespace weft {
namespace {

/// NCCL's three ways to pass data from hop to hop, with the figures of its own model (src/graph/tuning.cc). A hop's
/// latency is a share of the level's alpha, which is that of the last protocol.
struct Protocol {
  double start_seconds, inner_hop, outer_hop, bandwidth;
};
constexpr std::array<Protocol, 3> kProtocols{
    {{6.6e-6, 0.6 / 3.4, 2.7 / 14, 0.5}, {14e-6, 1.9 / 3.4, 4.0 / 14, 0.92}, {8.4e-6, 1, 1, 1}}};
/// An all-reduce may also go up and down a tree of nodes, which is slower for each byte.
constexpr double kTreeBandwidth = 0.8;

/// MPI's libraries halve the group at each step.
double steps_over_mpi(CollectiveKind kind, int ranks) {
  if (kind == CollectiveKind::kPermute) return 1;
  return std::ceil(std::log2(ranks)) * (kind == CollectiveKind::kAllReduce ? 2 : 1);
}

}  // namespace

double Reach::seconds(CollectiveKind kind, double bytes) const {
  const bool is_direct = kind == CollectiveKind::kAllToAll || kind == CollectiveKind::kPermute;
  const double passing = (is_direct ? direct_beta : ring_beta) * bytes_received(kind, ranks, bytes);
  if (!is_over_nccl || is_direct || ranks == 1) return alpha * steps_over_mpi(kind, ranks) + passing;
  // NCCL takes whatever its model says is fastest.
  double least = INFINITY;
  for (const Protocol& own : kProtocols) {
    const double inner = own.inner_hop * inner_alpha;
    const double outer = own.outer_hop * alpha;
    const double ring = (ranks - nodes) * inner + (nodes - 1) * outer;
    const bool sums = kind == CollectiveKind::kAllReduce;
    least = std::min(least, own.start_seconds + (sums ? 2 : 1) * ring + passing / own.bandwidth);
    const double tree = (static_cast<double>(ranks) / nodes - 1) * inner + std::log2(nodes) * outer;
    if (sums) least = std::min(least, own.start_seconds + 2 * tree + passing / own.bandwidth / kTreeBandwidth);
  }
  return least;
}

double Reach::contention_with(const Reach& other) const {
  return std::max({0.0, loads[0] + other.loads[0] - 1, loads[1] + other.loads[1] - 1});
}

double alpha_from(double seconds, int ranks, bool is_over_nccl) {
  if (!is_over_nccl) return seconds / steps_over_mpi(CollectiveKind::kAllReduce, ranks);
  const Protocol& lightest = kProtocols.front();
  return std::max(seconds / 2 - lightest.start_seconds, seconds / 10) / ((ranks - 1) * lightest.inner_hop);
}

}  // namespace weft
