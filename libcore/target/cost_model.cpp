#include "target/cost_model.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/convolution.hpp"
#include "graph/ops/experts.hpp"
#include "graph/ops/fp8.hpp"
#include "graph/ops/grouped.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/product.hpp"
#include "target/cudnn.hpp"

namespace weft {
namespace {

const Rates& rates_in(const Cluster& cluster, DType precision) {
  if (!cluster.rates.contains(precision)) {
    refuse("{}: has no rates in {}; add that table, or change train.precision", cluster.place, to_string(precision));
  }
  return cluster.rates.at(precision);
}

double harmonic_mean(int64_t m, int64_t n, int64_t k) {
  return 3 / (1 / static_cast<double>(m) + 1 / static_cast<double>(n) + 1 / static_cast<double>(k));
}

double speed_on(double cores, double scaling) { return cores < 1 ? cores : std::pow(cores, scaling); }

}  // namespace

double product_size(const Op& op, const Types& inputs) {
  if (op.name() == HeadLoss::kName) return harmonic_mean(inputs[2].elements(), inputs[1].shape[0], inputs[1].shape[1]);
  if (const auto* grouped = dynamic_cast<const GroupedProduct*>(&op)) {
    const MatrixForm form =
        grouped->matrix_form(inputs[0].shape, inputs[1].shape, ceil_div(grouped->even_rows, inputs[2].shape[1] - 1));
    return harmonic_mean(form.m, form.n, form.k);
  }
  if (dynamic_cast<const ExpertsOp*>(&op) != nullptr) {
    const Shape& gates = inputs[ExpertsOp::kFirstMatrix].shape;
    return harmonic_mean(ceil_div(inputs[1].elements(), gates[0]), gates[1], gates[2]);
  }
  if (const auto* convolution = dynamic_cast<const Convolution*>(&op)) {
    const MatrixForm form = convolution->shapes(inputs).form();
    return harmonic_mean(form.m, form.n, form.k);
  }
  if (op.name() == Fp8Product::kName) return harmonic_mean(inputs[0].shape[0], inputs[1].shape[0], inputs[0].shape[1]);
  if (op.name() != Product::kName) return 0;
  const MatrixForm form = static_cast<const Product&>(op).matrix_form(inputs[0].shape, inputs[1].shape);
  return harmonic_mean(form.m, form.n, form.k);
}

CostModel::CostModel(const Cluster& cluster, DType precision, int ranks, int threads)
    : cluster_(cluster),
      rates_(rates_in(cluster, precision)),
      cores_(cluster.has_gpus() ? 1
                                : std::min<double>(threads, static_cast<double>(cluster.node_cores) /
                                                                static_cast<double>(cluster.ranks_on_node(ranks)))),
      crowding_(std::max(1.0, 1 / cores_)),
      product_speed_(speed_on(cores_, cluster.product_scaling)),
      memory_speed_(speed_on(cores_, cluster.bandwidth_scaling) * cluster.efficiency.bandwidth) {
  if (ranks > cluster.most_ranks()) {
    refuse("{}: its network joins {}, not {}; probe two nodes or more, or add an outer [[network]] level",
           cluster.place, counted(cluster.most_ranks(), "rank"), with_commas(ranks));
  }
}

std::string_view CostModel::cudnn_refusal(const Op& op, const Types& inputs, const Target& target) const {
  const auto* attention = dynamic_cast<const AttentionOp*>(&op);
  if (attention == nullptr || !cluster_.has_gpus() || inputs[0].dtype != DType::kBF16) return {};
  return weft::cudnn_refusal(attention->options, inputs[0], target, cluster_.capability);
}

double CostModel::op_seconds(const Op& op, const Types& inputs, const Types& outputs, const Target& target,
                             bool has_addend) const {
  if (!op.multiplies_matrices()) {
    const auto own = rates_.op_bandwidths.find(op.name());
    const double bandwidth = own != rates_.op_bandwidths.end() ? own->second : rates_.bandwidth;
    return cluster_.launch_seconds + op.traffic(inputs, outputs, has_addend) / (bandwidth * memory_speed_);
  }
  const double flops = op.flops(inputs, outputs) / product_speed_;
  if (const auto* attention = dynamic_cast<const AttentionOp*>(&op)) {
    // weft's own kernel computes in fp32, whatever it reads. The shipped profiles give it a fiftieth of cuDNN's rate.
    const bool is_declined = !cudnn_refusal(op, inputs, target).empty();
    const bool has_fp32 = cluster_.rates.contains(DType::kF32);
    const Rates& own = is_declined && has_fp32 ? cluster_.rates.at(DType::kF32) : rates_;
    const Shape& queries = inputs[0].shape;
    const double rate = own.attention.at(static_cast<double>(inputs[1].shape[1])) *
                        own.head_width.at(static_cast<double>(queries[4])) *
                        (attention->options.dropout > 0 ? own.attention_dropout : 1) * cluster_.efficiency.attention /
                        (is_declined && !has_fp32 ? 50 : 1);
    return cluster_.launch_seconds + flops / rate;
  }
  // An epilogue is taken only where it is no slower than a kernel of its own.
  const auto* product = dynamic_cast<const Product*>(&op);
  const bool is_fp8 = op.name() == Fp8Product::kName || (product != nullptr && product->is_fp8());
  if (is_fp8) {
    const double seconds = flops / (rates_.products.at(product_size(op, inputs)) * cluster_.efficiency.products);
    // A CPU first widens the operands.
    return cluster_.has_gpus()
               ? cluster_.launch_seconds + seconds / cluster_.fp8_speedup
               : seconds + memory_seconds(3.0 * static_cast<double>(inputs[0].elements() + inputs[1].elements()));
  }
  const double seconds = memory_seconds(product != nullptr ? product->epilogue_traffic(inputs, outputs) : 0) +
                         flops / (rates_.products.at(product_size(op, inputs)) * cluster_.efficiency.products);
  // On a GPU, the unfolded windows are written and then read.
  if (const auto* convolution = dynamic_cast<const Convolution*>(&op); convolution != nullptr && cluster_.has_gpus()) {
    const MatrixForm form = convolution->shapes(inputs).form();
    return seconds + memory_seconds(static_cast<double>(2 * form.m * form.k * size_of(inputs[0].dtype)));
  }
  // Experts with few rows each are bound by reading and writing their matrices.
  return op.name() == GroupedProduct::kName ? std::max(seconds, memory_seconds(op.traffic(inputs, outputs, has_addend)))
                                            : seconds;
}

double CostModel::memory_seconds(double bytes) const {
  return cluster_.launch_seconds + bytes / (rates_.bandwidth * memory_speed_);
}

double CostModel::host_seconds(double bytes) const {
  return cluster_.has_gpus() ? bytes / cluster_.host_bandwidth : memory_seconds(bytes);
}

Reach CostModel::reach_of(const std::vector<int>& ranks) const {
  Reach reach{.ranks = count_of(ranks), .is_over_nccl = cluster_.has_gpus()};
  int64_t inner = 1;  // the members within one unit of the level before, which share out what enters it
  for (const NetworkLevel& level : cluster_.network) {
    const int64_t members = std::ranges::count_if(
        ranks, [&](int rank) { return level.ranks == 0 || rank / level.ranks == ranks.front() / level.ranks; });
    if (members == inner) continue;
    const double beta = level.link.beta * crowding_ / cluster_.efficiency.network;
    reach.alpha = std::max(reach.alpha, level.link.alpha);
    reach.ring_beta = std::max(reach.ring_beta, beta / static_cast<double>(inner));
    reach.direct_beta = std::max(reach.direct_beta, beta * static_cast<double>(members - inner) / (reach.ranks - 1));
    const bool is_in_node = level.ranks > 0 && level.ranks <= cluster_.node_ranks;
    double& load = reach.loads.at(is_in_node ? 0 : 1);
    load = std::max(load, beta / static_cast<double>(inner));
    if (is_in_node) reach.inner_alpha = reach.alpha;
    if (!is_in_node && reach.nodes == 1) reach.nodes = static_cast<int>(ceil_div(reach.ranks, inner));
    inner = members;
  }
  for (double& load : reach.loads) load = load > 0 ? load / reach.ring_beta : 0;
  return reach;
}

}  // namespace weft
