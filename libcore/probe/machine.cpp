#include "probe/machine.hpp"

#include <cmath>
#include <fstream>
#include <future>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "job/command_line.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "plan/planner.hpp"
#include "probe/rates.hpp"

namespace weft {
namespace {

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (const size_t colon = line.find(": "); line.starts_with("model name") && colon != std::string::npos)
      return line.substr(colon + 2);
  }
  return "CPU";
}

/// The first of `ranks` that measure at once.
MeasuredRates measure_together(const Cores& cores, int ranks, int threads, DType precision, int steps, int64_t widest) {
  std::vector<std::future<MeasuredRates>> all;
  all.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    all.push_back(std::async(std::launch::async, [&] {
      keep_thread_to(cores);
      return measure_rates(*make_cpu_device(threads), {threads}, precision, steps, widest);
    }));
  }
  return all.front().get();
}

std::optional<Cluster> read_if_whole(const Path& file) {
  try {
    return file.empty() || !is_present(file) ? std::nullopt : std::optional(read_cluster(file));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void keep(const Cluster& cluster, const Path& file) {
  try {
    if (file.empty()) fail("neither XDG_CACHE_HOME nor HOME is set");
    make_output_folder(file.parent_path(), "the cache");
    write_atomically(file, to_toml(cluster));
  } catch (const std::exception& error) {
    fmt::print(stderr, "note: the measurement is not kept: {}\n", error.what());
  }
}

}  // namespace

Cluster measure_cpus(const NodeLimits& limits, const std::vector<DType>& precisions, int steps, int most_cores) {
  constexpr int kMostThreads = 16;
  // Over Open MPI, a byte that arrives takes about as long as this many that an op reads or writes.
  constexpr double kTrafficOfAByte = 7;
  Cluster cluster{processor_name(), "this machine's profile", true, 0, usable_cores(limits), limits.memory};
  cluster.efficiency.overlap = 0;
  const auto cores =
      static_cast<int>(std::max<int64_t>(1, std::min({cluster.node_cores, int64_t{most_cores}, limits.memory >> 30})));
  const int threads = std::min(cores, kMostThreads);
  for (const DType precision : precisions) {
    const MeasuredRates one = measure_together(limits.own, cores, 1, precision, steps, 0);
    cluster.rates[precision] = one.rates;
    if (precision != precisions.front()) continue;
    cluster.launch_seconds = one.launch_seconds;
    cluster.jitter = one.jitter;
    cluster.network = {{"shared memory", 0, {1e-6, kTrafficOfAByte / one.rates.bandwidth}}};
    if (threads == 1) continue;
    const Rates many = measure_together(limits.own, cores / threads, threads, precision, steps, one.widest).rates;
    const auto power = [&](double gain) { return std::clamp(std::log(gain) / std::log(threads), 0.0, 1.0); };
    cluster.product_scaling = power(many.products.rates.back() / one.rates.products.rates.back());
    cluster.bandwidth_scaling = power(many.bandwidth / one.rates.bandwidth);
  }
  return cluster;
}

Path cached_profile(const NodeLimits& limits, DeviceKind device) {
  const auto variable = [](const char* name) { return Path(std::getenv(name) != nullptr ? std::getenv(name) : ""); };
  Path folder = variable("XDG_CACHE_HOME");
  if (!folder.is_absolute()) folder = variable("HOME") / ".cache";
  if (!folder.is_absolute()) return {};
  // A home folder is shared by unlike nodes, and kernels change with the version.
  const std::string identity =
      fmt::format("{} {} {} {}", host_name(), processor_name(), usable_cores(limits), version());
  return folder / "weft" /
         fmt::format("{}-{:016x}.toml", device == DeviceKind::kCuda ? "cuda" : "cpu", hash_name(identity));
}

Cluster this_machine(const Job& job, const NodeLimits& limits) {
  constexpr int kMostCoresBorrowed = 8;
  if (job.train.device != DeviceChoice::kCpu) {
    if (const std::optional<Cluster> gpus = read_if_whole(cached_profile(limits, DeviceKind::kCuda))) return *gpus;
    if (job.train.device == DeviceChoice::kCuda)
      job.reject("train.device",
                 "needs a profile of the GPUs; add --cluster with a shipped one, such as h100, or with weft-probe's");
  }
  const Path file = cached_profile(limits, DeviceKind::kCpu);
  const DType precision = precision_of(job, DeviceKind::kCpu);
  std::optional<Cluster> cluster = read_if_whole(file);
  if (!cluster || !cluster->rates.contains(precision)) {
    fmt::print(stderr, "note: measuring this machine for a few seconds, once; weft-probe does so more closely\n");
    const Cluster measured = measure_cpus(limits, {precision}, kQuickSteps, kMostCoresBorrowed);
    if (!cluster) cluster = measured;
    cluster->rates[precision] = measured.rates.at(precision);
    keep(*cluster, file);
    cluster = parse_cluster(to_toml(*cluster), file);  // rounded as later calls will find it
  }
  cluster->place = "this machine's profile";
  cluster->node_memory = limits.memory;
  return *cluster;
}

}  // namespace weft
