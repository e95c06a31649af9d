// The check that a device gets before it is trusted with a job.
#pragma once

#include <optional>
#include <string>

#include "program/program.hpp"
#include "runtime/device.hpp"

namespace weft {

/// Runs each kind of product that the pipeline rank has, shrunk, on both devices. Returns the first disagreement, in
/// words.
std::optional<std::string> compare_products(const PipelineRank& pp_rank, const Target& target, Device& device,
                                            Device& cpu);

/// The same for attention and its gradient. The device runs the job's own shapes, and so the very kernels that the job
/// will use, on rows that are mostly padding; the CPU runs the rest alone.
std::optional<std::string> compare_attention(const PipelineRank& pp_rank, const Target& target, Device& device,
                                             Device& cpu);

}  // namespace weft
