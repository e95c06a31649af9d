// What a rank may use of its node.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace weft {

/// Ids of physical cores. Hardware threads of one core count once, since they share its multiply-add units.
using Cores = std::vector<int64_t>;

struct NodeLimits {
  Cores own;             ///< in this process's CPU mask
  Cores allowed;         ///< that the mask could be widened to, which a scheduler's cpuset bounds
  double cpu_quota = 0;  ///< a container's, in cores; 0 for none
  int64_t memory = 0;    ///< the node's, or its cgroup's if that is less
};

NodeLimits read_node_limits();

/// Lowers the quota and the memory to those of a process's cgroups, v1 or v2, and of all above them: Slurm's limit is
/// on the job, and a rank is in one of its steps. `memberships` is as /proc/self/cgroup, and `root` as /sys/fs/cgroup.
void apply_cgroups(const std::string& memberships, const Path& root, NodeLimits& limits);

/// One thread for each core of the mask, where a core that n ranks may use counts 1/n. At least one.
/// `masks` has those of all the node's ranks.
int fair_threads(const NodeLimits& limits, const std::vector<Cores>& masks);

/// The cores that no rank of the node may run on, though the job has them.
int idle_cores(const NodeLimits& limits, const std::vector<Cores>& masks);

/// The cores of the mask, or a container's quota if that is less.
int64_t usable_cores(const NodeLimits& limits);

/// Sets the calling thread's mask, which the threads that it starts inherit.
void keep_thread_to(const Cores& cores);

/// Those of `own` that a rank keeps to, where its GPU is beside the `near` ones: all, if too few of them are near.
Cores cores_to_keep(const Cores& own, const Cores& near);

/// Keeps the calling thread, those that it starts and the memory that they take to the NUMA node of a PCI device,
/// within what the launcher allows. Returns false if the thread may still run elsewhere.
bool move_near_device(const std::string& bus_id);

/// OMP_NUM_THREADS, if it is one number.
std::optional<int> threads_asked_of_openmp();

std::string host_name();

struct ProcessFacts {
  std::string name;
  int parent = 0;
  int64_t started = 0;  ///< in ticks since the host's start, which tells it from a later process with its id
};

/// Nothing if it has ended.
std::optional<ProcessFacts> process_facts(int process);

}  // namespace weft
