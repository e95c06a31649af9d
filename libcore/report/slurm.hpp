// The batch script of weft-plan slurm.
#pragma once

#include "report/reports.hpp"
#include "simulate/forecast.hpp"

namespace weft {

/// What differs from site to site.
struct SlurmSite {
  std::string name, account, partition;
  std::optional<double> most_seconds;
  std::vector<std::string> options;  ///< further ones for sbatch, each as --name or --name=value
  Path setup_file;
  bool uses_mpirun = false;
  bool chains = false;  ///< it submits a next job, where requeueing is forbidden
};

/// The script runs the `weft-train` in `programs`, from `folder`, with `words` and the flags that make it repeat the
/// plan. Every string of a user's is quoted; one with a line break, which sbatch cannot read, is refused.
Report slurm_report(const PlannedJob& planned, const Cluster& cluster, const SlurmSite& site, const Path& programs,
                    const Path& folder, std::vector<std::string> words);

}  // namespace weft
