// Decides what a job recomputes, offloads and pools, by compiling it and measuring the result.
#pragma once

#include "compile/compile.hpp"
#include "plan/resolved_job.hpp"

namespace weft {

/// What a rank holds in its device's memory. On a CPU that includes a store in host memory.
int64_t held_bytes(const PipelineRank& pp_rank, const Plan& plan);

enum class Automatic : uint8_t { kOff, kOn };

struct Fitted {
  MemoryChoices choices;
  Compilation compiled;  ///< with those, and verified
};

/// With `automatic` on, the job's `auto` settings do the least that brings each pipeline rank within memory.limit, or
/// else the most they can.
Fitted fit_memory(const ResolvedJob& job, const Graph& forward, const Plan& plan, Automatic automatic);

/// The choices that the job's keys make by themselves.
MemoryChoices stated_choices(const ResolvedJob& job);

}  // namespace weft
