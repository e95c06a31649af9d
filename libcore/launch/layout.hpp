// What a launch decides by modelled time: the layout under --auto, and the policy under parallel.policy = auto.
// The root decides once, and the run's folder keeps the decision, so that a resume repeats it to the bit.
#pragma once

#include "launch/hardware.hpp"

namespace weft {

struct LayoutRequest {
  bool searches = false;
  Path cluster_file = {};  ///< empty to measure the launch's own hardware
};

struct DecidedLayout {
  Job job;
  std::string record = {};  ///< for keep_layout; empty if nothing was left to decide
  std::vector<std::string> notices = {};
};

/// All ranks call it together.
DecidedLayout decide_layout(const World& world, const Hardware& hardware, const Job& job, const LayerTypes& types,
                            const LayoutRequest& request);

/// Writes the decision into the run's folder, and has the job name its solved policy's file there.
void keep_layout(const std::string& record, Job& job);

/// Asks the guard about the files that keep_layout would write.
void check_layout_files(const Job& job, const LayoutRequest& request, OutputGuard& guard);

}  // namespace weft
