#pragma once

#include "checkpoint/checkpoint.hpp"
#include "job/job.hpp"

namespace weft {

/// PEFT's adapter_config.json, for a checkpoint that has an adapter, and the job that saved it.
std::string adapter_config_of(const Checkpoint& checkpoint, const Job& job);

}  // namespace weft
