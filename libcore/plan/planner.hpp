// Turns a job into programs.
#pragma once

#include <string>
#include <vector>

#include "model/policy.hpp"
#include "plan/planned_job.hpp"

namespace weft {

/// Refuses a mesh that doesn't match the ranks, and a job that doesn't suit the model. It may not fit its memory.
PlannedJob plan_job(const Job& job, const ModelSpec& model, const Resources& resources, const DumpSink& dump = {});

/// What plan_job has found by trying, as text. With it, replan_job gives the same programs in one compilation.
std::string decisions_of(const PlannedJob& planned);
PlannedJob replan_job(const Job& job, const ModelSpec& model, const Resources& resources, const std::string& decisions);

/// As far as the forward graph and its plan, without the programs.
PlannedJob outline_job(const Job& job, const ModelSpec& model, const Resources& resources);

/// With a forward pass that gives the loss as its `training`. It holds no optimizer state, and shards nothing over dp.
PlannedJob plan_evaluation(const Job& job, const ModelSpec& model, const Resources& resources);

/// A program for one rank that gives the logits.
Program plan_logits(const ModelSpec& model, GraphOptions options, const Target& target);

/// The plan for a graph: the policy's sharding, with one stage and one microbatch.
Plan make_plan(const Graph& graph, const Mesh& mesh, const Target& target, const Policy& policy = {},
               std::vector<std::string>* notices = nullptr, int expert_ranks = 1);

}  // namespace weft
