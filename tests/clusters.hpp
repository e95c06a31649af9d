#pragma once

#include "job/read.hpp"
#include "simulate/forecast.hpp"
#include "tests/support.hpp"

namespace weft::test {

inline Cluster shipped(const std::string& name) { return read_cluster(source_path("jobs/clusters/" + name + ".toml")); }

/// Nodes of four one-core ranks, on which only products and attention take time, at 1 GFLOP/s.
inline Cluster ideal_cluster(double beta = 0, double overlap = 1) {
  Cluster cluster{"ideal", "ideal.toml", false, 4, 4, int64_t{1} << 40};
  cluster.rates[DType::kF32] = {1e9, {{1}, {1e9}}, {{1}, {1e9}}, {}, 1, 1e24, {}};
  cluster.network = {{"inner", 4, {0, beta}}, {"outer", 0, {0, 10 * beta}}};
  cluster.efficiency.overlap = overlap;
  return cluster;
}

inline Job job_with(FlagValues flags) {
  flags.insert({{"model.path", {"model"}}, {"data.seq_len", {"16"}}});
  return parse_job("", "job.toml", flags, JobUse::kPlanning);
}

inline ModelSpec model_of(const char* config) { return describe_model(Config(config, "config.json")); }

}  // namespace weft::test
