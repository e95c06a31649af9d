// Turns a job into programs. Every setting that the user left open is decided here.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compile/compile.hpp"
#include "job/job.hpp"
#include "model/model.hpp"
#include "model/policy.hpp"

namespace weft {

inline constexpr int kAsFewAsNeeded = 0;

/// What the launch provides.
struct Resources {
  int ranks = 1;    ///< or, in planning alone, kAsFewAsNeeded
  int threads = 1;  ///< a rank's fair share
  DeviceKind device = DeviceKind::kCpu;
  int64_t memory = 0;       ///< the default of memory.limit; 0 for none
  int64_t host_memory = 0;  ///< what a GPU's rank may keep on its host
};

/// memory.limit for a rank's share of a device's memory. The rest is for libraries.
inline int64_t default_limit(int64_t share) { return share / 10 * 9 >> 20 << 20; }

DType precision_of(const Job& job, DeviceKind device);
/// `auto` is the default policy until it is solved.
Policy policy_of(const Job& job);

struct PlannedJob {
  Job job;  ///< with nothing left open
  ModelSpec model;
  std::vector<Storage> tensors;
  Graph forward;
  Plan plan;
  Program training;
  std::optional<Program> evaluation;  ///< it shares the training program's arena, state and groups
  std::vector<std::string> notices;
  bool takes_snapshots = false;  ///< for saving in the background

  [[nodiscard]] int64_t parameter_count() const;
  [[nodiscard]] bool recomputes() const;
  [[nodiscard]] bool offloads() const;
  [[nodiscard]] int64_t arena_bytes(int stage) const;
  /// In host memory; 0 if it takes none.
  [[nodiscard]] int64_t snapshot_bytes() const;
  /// What memory.limit bounds: on a rank of that stage, and on the fullest.
  [[nodiscard]] int64_t held_bytes(int stage) const;
  [[nodiscard]] int64_t peak_bytes() const;
  [[nodiscard]] bool fits() const { return peak_bytes() <= job.memory.limit.bytes.value_or(INT64_MAX); }
};

/// The config of the job's model, as model.labels changes it.
Config read_model_config(const Job& job);

/// Refuses a mesh that doesn't match the ranks, and a job that doesn't suit the model. It may not fit its memory.
PlannedJob plan_job(const Job& job, const ModelSpec& model, const Resources& resources, const DumpSink& dump = {});

/// As far as the forward graph and its plan, without the programs.
PlannedJob outline_job(const Job& job, const ModelSpec& model, const Resources& resources);

/// With a forward pass that gives the loss as its `training`. It holds no optimizer state, and shards nothing over dp.
PlannedJob plan_evaluation(const Job& job, const ModelSpec& model, const Resources& resources);

/// A program for one rank that gives the logits.
Program plan_logits(const ModelSpec& model, GraphOptions options, const Target& target);

/// The plan for a graph: the policy's sharding, with one stage and one microbatch.
Plan make_plan(const Graph& graph, const Mesh& mesh, const Target& target, const Policy& policy = {},
               std::vector<std::string>* notices = nullptr);

}  // namespace weft
