#pragma once

#include "job/read.hpp"
#include "plan/planner.hpp"

namespace weft::test {

/// Plans a job with rows of 16 tokens for a model's config.
inline PlannedJob planned(const std::string& config, int ranks, FlagValues flags = {},
                          DeviceKind device = DeviceKind::kCpu) {
  flags.insert(
      {{"model.path", {"model"}}, {"data.train", {"rows"}}, {"output.dir", {"run"}}, {"data.seq_len", {"16"}}});
  return plan_job(parse_job("", "job.toml", flags), describe_model(Config(config, "config.json")), {ranks, 1, device});
}

inline FlagValues layout(int tp, int pp, int batch = 8, int micro_batch = 1) {
  return {{"parallel.tp", {std::to_string(tp)}},
          {"parallel.pp", {std::to_string(pp)}},
          {"train.batch", {std::to_string(batch)}},
          {"train.micro_batch", {std::to_string(micro_batch)}}};
}

}  // namespace weft::test
