#include "runtime/node.hpp"

#include <linux/mempolicy.h>
#include <omp.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "base/error.hpp"
#include "base/numbers.hpp"

namespace weft {
namespace {

using CpuMask = std::array<cpu_set_t, 8>;  // 8,192 hardware threads

CpuMask current_mask() {
  CpuMask mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) fail("cannot read the CPU mask: {}", last_system_error());
  return mask;
}

/// With OMP_PROC_BIND or OMP_PLACES, OpenMP has already narrowed this thread's mask to one of its places.
CpuMask process_mask() {
  CpuMask mask = current_mask();
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cpus(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cpus.data());
    for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  }
  return mask;
}

/// The kernel cuts a mask down to the cpuset, so asking for every CPU shows which are allowed.
CpuMask widest_mask() {
  const CpuMask before = current_mask();
  CpuMask every{};
  for (size_t cpu = 0; cpu < 8 * sizeof every; ++cpu) CPU_SET_S(cpu, sizeof every, every.data());
  if (sched_setaffinity(0, sizeof every, every.data()) != 0) return before;
  const CpuMask widest = current_mask();
  if (sched_setaffinity(0, sizeof before, before.data()) != 0)
    fail("cannot restore the CPU mask: {}", last_system_error());
  return widest;
}

/// The numbers that a kernel file starts with: none if it is absent or says "max".
std::vector<int64_t> leading_numbers(const std::string& path) {
  std::ifstream file(path);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; file >> number;) numbers.push_back(number);
  return numbers;
}

Cores cores_of(const CpuMask& mask) {
  std::set<int64_t> cores;
  for (size_t cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data()) == 0) continue;
    const auto siblings =
        leading_numbers(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? static_cast<int64_t>(cpu) : siblings.front());
  }
  return {cores.begin(), cores.end()};
}

/// From a kernel file such as "0-23,48-71".
CpuMask listed_cpus(const Path& path) {
  CpuMask mask{};
  std::ifstream file(path);
  for (size_t first = 0; file >> first; file.ignore()) {
    size_t last = first;
    if (file.peek() == '-') file.ignore() >> last;
    for (size_t cpu = first; cpu <= last && cpu < 8 * sizeof mask; ++cpu) CPU_SET_S(cpu, sizeof mask, mask.data());
  }
  return mask;
}

/// A preference, so that a full node spills over. It leaves a policy that numactl has set. Where a container forbids
/// these calls, memory lies beside the thread that first touches it.
void prefer_memory_of(int64_t numa_node) {
  constexpr int64_t kWordBits = 64;
  std::array<uint64_t, 16> nodes{};
  int policy = MPOL_DEFAULT;
  if (numa_node < 0 || numa_node >= std::ssize(nodes) * kWordBits) return;
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 || policy != MPOL_DEFAULT) return;
  nodes.at(numa_node / kWordBits) = uint64_t{1} << (numa_node % kWordBits);
  // A cpuset may lack that node's memory.
  if (syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), nodes.size() * kWordBits + 1) != 0 && errno != EINVAL &&
      errno != EPERM)
    fail("cannot set the memory policy: {}", last_system_error());
}

std::map<int64_t, int> ranks_by_core(const std::vector<Cores>& masks) {
  std::map<int64_t, int> ranks;
  for (const Cores& mask : masks) {
    for (const int64_t core : mask) ++ranks[core];
  }
  return ranks;
}

}  // namespace

NodeLimits read_node_limits() {
  NodeLimits limits{cores_of(process_mask()), cores_of(widest_mask()), 0,
                    sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  std::ifstream memberships("/proc/self/cgroup");
  apply_cgroups({std::istreambuf_iterator<char>(memberships), {}}, "/sys/fs/cgroup", limits);
  return limits;
}

void apply_cgroups(const std::string& memberships, const Path& root, NodeLimits& limits) {
  const auto apply = [&](const Path& folder) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      for (const int64_t bytes : leading_numbers(folder / name)) limits.memory = std::min(limits.memory, bytes);
    }
    std::vector<int64_t> quota;
    for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"})
      std::ranges::copy(leading_numbers(folder / name), std::back_inserter(quota));
    if (quota.size() != 2 || quota[0] <= 0) return;
    const double cores = static_cast<double>(quota[0]) / static_cast<double>(quota[1]);
    if (limits.cpu_quota == 0 || cores < limits.cpu_quota) limits.cpu_quota = cores;
  };
  std::istringstream lines(memberships);
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    // A container may see only the last of these folders, as the first.
    Path folder = root / controllers;
    apply(folder);
    for (const Path& name : Path(path).relative_path()) apply(folder /= name);
  }
}

int fair_threads(const NodeLimits& limits, const std::vector<Cores>& masks) {
  std::map<int64_t, int> ranks = ranks_by_core(masks);
  double share = 0;
  for (const int64_t core : limits.own) share += 1.0 / std::max(1, ranks[core]);
  if (limits.cpu_quota > 0) share = std::min(share, limits.cpu_quota / static_cast<double>(masks.size()));
  return std::max(1, static_cast<int>(share + 1e-6));
}

int idle_cores(const NodeLimits& limits, const std::vector<Cores>& masks) {
  auto usable = static_cast<double>(limits.allowed.size());
  if (limits.cpu_quota > 0) usable = std::min(usable, limits.cpu_quota);
  return std::max(0, static_cast<int>(usable) - static_cast<int>(ranks_by_core(masks).size()));
}

int64_t usable_cores(const NodeLimits& limits) { return fair_threads(limits, {limits.own}); }

void keep_thread_to(const Cores& cores) {
  CpuMask mask{};
  for (const int64_t core : cores) CPU_SET_S(core, sizeof mask, mask.data());
  // A core goes by its first hardware thread, which a cpuset may lack. The thread then stays where it is.
  if (sched_setaffinity(0, sizeof mask, mask.data()) != 0 && errno != EINVAL)
    fail("cannot set the CPU mask: {}", last_system_error());
}

Cores cores_to_keep(const Cores& own, const Cores& near) {
  constexpr size_t kEnoughCores = 4;  // to launch, read rows, save and run NCCL's proxy
  Cores kept;
  std::ranges::set_intersection(own, near, std::back_inserter(kept));
  return kept.size() >= kEnoughCores || 2 * kept.size() >= own.size() ? kept : own;
}

bool move_near_device(const std::string& bus_id) {
  const Path device = Path("/sys/bus/pci/devices") / bus_id;
  for (const int64_t numa_node : leading_numbers(device / "numa_node")) prefer_memory_of(numa_node);
  CpuMask mask = listed_cpus(device / "local_cpulist");
  const CpuMask before = process_mask();
  const Cores near = cores_of(mask);
  const Cores own = cores_of(before);
  if (near.empty() || std::ranges::includes(near, own)) return true;
  if (omp_get_num_places() > 0 || cores_to_keep(own, near) == own) return false;
  CPU_AND_S(sizeof mask, mask.data(), mask.data(), before.data());
  return sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

std::optional<int> threads_asked_of_openmp() {
  const char* variable = std::getenv("OMP_NUM_THREADS");
  const int64_t asked = variable != nullptr ? parse_count(variable).value_or(0) : 0;
  return asked > 0 ? std::optional(static_cast<int>(std::min<int64_t>(asked, INT32_MAX))) : std::nullopt;
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unnamed";
}

std::optional<ProcessFacts> process_facts(int process) {
  constexpr int kFieldsBetween = 17;
  std::ifstream file(fmt::format("/proc/{}/stat", process));
  std::string line;
  if (!std::getline(file, line) || line.rfind(')') == std::string::npos) return std::nullopt;
  ProcessFacts facts{line.substr(line.find('(') + 1, line.rfind(')') - line.find('(') - 1)};
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  char state = 0;
  fields >> state >> facts.parent;
  for (int skipped = 0; skipped < kFieldsBetween; ++skipped) fields >> line;
  return fields >> facts.started && state != 'Z' && state != 'X' ? std::optional(facts) : std::nullopt;
}

}  // namespace weft
