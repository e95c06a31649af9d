#include "launch/cluster_probe.hpp"

#include <algorithm>
#include <cmath>

#include "base/clock.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "optimizer/adamw.hpp"
#include "probe/machine.hpp"
#include "probe/rates.hpp"
#include "target/cost_model.hpp"

namespace weft {
namespace {

constexpr int64_t kSmallBytes = 1 << 10;

/// The mean of `turns` calls that follow one untimed.
double seconds_of(Device& device, int turns, const std::function<void()>& queue) {
  Clock::time_point start;
  for (int turn = 0; turn <= turns; ++turn) {
    queue();
    if (turn == 0 || turn == turns) device.synchronize(Stream::kCompute);
    if (turn == 0) start = Clock::now();
  }
  return seconds_since(start) / turns;
}

/// From a reduce-scatter and an all-gather in every group at once, of a small size and of a large one.
Link measure_link(const World& world, Device& device, Transport& transport, const std::vector<int>& ranks,
                  bool is_over_nccl) {
  constexpr double kLongEnough = 0.05;
  const int64_t most_bytes = int64_t{is_over_nccl ? 256 : 16} << 20;
  const int group = transport.open_group(ranks);
  const int size = count_of(ranks);
  const Memory memory = device.allocate(2 * most_bytes);
  const DeviceAddress whole{memory.get()};
  const auto time = [&](int64_t bytes, int turns) {
    const int64_t part = std::max<int64_t>(1, bytes / 4 / size);
    const double own = seconds_of(device, turns, [&] {
      transport.collective(
          {CollectiveKind::kReduceScatter, group, {DType::kF32, {part * size}}, whole, whole + most_bytes});
      transport.collective({CollectiveKind::kAllGather, group, {DType::kF32, {part}}, whole + most_bytes, whole});
    });
    return static_cast<double>(-world.least(-std::llround(own * 1e9))) / 1e9;
  };
  const double small = time(kSmallBytes, 50);
  int64_t bytes = 1 << 20;
  while (bytes < most_bytes && time(bytes, 1) < kLongEnough) bytes *= 4;
  const double large = std::min({time(bytes, 3), time(bytes, 3), time(bytes, 3)});
  return {alpha_from(small, size, is_over_nccl),
          std::max(large - small, large / 10) /
              bytes_received(CollectiveKind::kAllReduce, size, static_cast<double>(bytes))};
}

Cluster measure_gpus(const World& world, const Hardware& hardware, const std::vector<DType>& precisions, int steps) {
  constexpr int64_t kCopiedBytes = 64 << 20;
  const Target target{hardware.resources().threads, DeviceKind::kCuda};
  const NodeLimits& node = hardware.node();
  Cluster cluster{hardware.gpu()->name, "the launch's profile", true, 0, usable_cores(node), node.memory};
  cluster.device = DeviceKind::kCuda;
  cluster.gpu_memory = hardware.gpu()->total_bytes;
  cluster.capability = hardware.gpu()->capability;
  const std::unique_ptr<Device> device = hardware.make_device(target);
  world.together([&] {
    for (const DType precision : precisions) {
      const MeasuredRates measured = measure_rates(*device, target, precision, steps);
      cluster.rates[precision] = measured.rates;
      cluster.launch_seconds = measured.launch_seconds;
      cluster.jitter = measured.jitter;
    }
    const Memory on_device = device->allocate(kCopiedBytes);
    const Memory on_host = device->allocate_host(kCopiedBytes);
    const std::span bytes(static_cast<const std::byte*>(on_host.get()), kCopiedBytes);
    const auto upload = [&] { device->upload(Stream::kCompute, {on_device.get()}, bytes); };
    cluster.offload_bandwidth = kCopiedBytes / seconds_of(*device, 4, upload);
    const Rates host = measure_rates(*make_cpu_device(target.threads), {target.threads}, DType::kF32, 1).rates;
    cluster.host_bandwidth = host.op_bandwidths.at(std::string(AdamW::kName));
  });
  return cluster;
}

/// The ranks of each node. Refuses nodes whose ranks are not consecutive and equally many.
int ranks_of_a_node(const World& world) {
  const std::vector<std::vector<int64_t>> neighbours = world.gather_on_node({world.rank()});
  const int count = count_of(neighbours);
  const int64_t fewest = world.least(count);
  world.together([&] {
    if (count != fewest || neighbours.back().at(0) - neighbours.front().at(0) != count - 1)
      refuse(
          "the nodes must have equally many ranks, in blocks; launch with mpirun --map-by ppr:N:node, or srun "
          "--ntasks-per-node N");
  });
  return count;
}

}  // namespace

Cluster probe_cluster(const World& world, const Hardware& hardware, const std::vector<DType>& precisions, int steps) {
  const int neighbours = ranks_of_a_node(world);
  const int nodes = world.size() / neighbours;
  Cluster cluster;
  if (hardware.gpu() != nullptr) {
    cluster = measure_gpus(world, hardware, precisions, steps);
  } else {
    world.on_root_quietly([&] { cluster = measure_cpus(hardware.node(), precisions, steps, kMostRanks); });
  }
  const bool is_one_pool = nodes == 1 && hardware.gpu() == nullptr;
  cluster.node_ranks = is_one_pool ? 0 : neighbours;
  if (world.size() == 1) {
    if (!is_one_pool) cluster.network = {{"one GPU", 1, {0, 0}}};
    return cluster;
  }

  const std::unique_ptr<Device> device =
      hardware.make_device({hardware.resources().threads, hardware.resources().device});
  const std::unique_ptr<Transport> transport = hardware.make_transport(*device);
  const auto link_over = [&](int count, int stride) {
    std::vector<int> ranks(count);
    for (int i = 0; i < count; ++i) ranks[i] = world.rank() + (i - world.rank() / stride % count) * stride;
    return measure_link(world, *device, *transport, ranks, hardware.gpu() != nullptr);
  };
  cluster.network.clear();
  if (neighbours > 1) cluster.network.push_back({"within a node", cluster.node_ranks, link_over(neighbours, 1)});
  if (nodes > 1) cluster.network.push_back({"between nodes", 0, link_over(nodes, neighbours)});
  return cluster;
}

}  // namespace weft
