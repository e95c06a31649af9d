#include <nlohmann/json.hpp>

#include "base/atomic_file.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "cli/programs.hpp"
#include "job/command_line.hpp"
#include "job/read.hpp"
#include "launch/cluster_probe.hpp"
#include "probe/machine.hpp"

namespace weft {
namespace {

constexpr const char* kProfileHeading = "# Measured by weft-probe";

Usage probe_usage() {
  return {
      "weft-probe",
      "Usage: [mpirun -np N] weft-probe [--output FILE.toml] [--device KIND]\n\n"
      "Measures the devices and the network into a profile for weft-plan --cluster, in under a minute. Launch it as\n"
      "you would a job: a rank for each GPU, and on two nodes or more if the job will span several.",
      "  srun --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 weft-probe --output cluster.toml\n"
      "  mpirun -np 2 --bind-to none weft-probe\n",
      {{"output", "FILE", "Where to write the profile [on one node, where weft-plan looks without --cluster]"},
       {"device", "KIND", "auto, cpu or cuda [auto]"},
       {"quick", "", "Take seconds, and measure only the device's usual precision"}}};
}

void run(const World& world, std::span<const std::string> words) {
  Job job;
  std::optional<Arguments> arguments;
  world.together([&] {
    arguments.emplace(probe_usage(), words);
    if (!arguments->positional().empty())
      refuse("command line: {} is not a flag; see weft-probe --help", excerpt(arguments->positional().front()));
    apply_flags(job, {{"train.device", {arguments->text("device", "auto")}}}, "command line");
  });
  Path output = arguments->text("output");
  const bool is_quick = arguments->has("quick");
  const Hardware hardware(world, job, probe_usage().program);
  world.on_root([&] {
    const bool is_cached = output.empty() && hardware.is_one_node();  // the cache is weft's own, so it needs no --force
    if (is_cached) {
      output = cached_profile(hardware.node(), hardware.resources().device);
      if (!output.empty()) make_output_folder(output.parent_path(), "the cache");
    }
    if (output.empty()) refuse("command line: --output is missing; name the profile's file");
    OutputGuard({}, is_cached || arguments->has("force")).check(output, "--output", marked_by({kProfileHeading}));
    for (const std::string& notice : hardware.notices()) fmt::print(stderr, "note: {}\n", notice);
  });
  std::vector<DType> precisions{precision_of(job, hardware.resources().device)};
  if (!is_quick) precisions.push_back(precisions.front() == DType::kF32 ? DType::kBF16 : DType::kF32);
  const Cluster cluster = probe_cluster(world, hardware, precisions, is_quick ? kQuickSteps : kThoroughSteps);
  world.on_root([&] {
    const std::string text =
        fmt::format("{} {} on {}.\n", kProfileHeading, version(), counted(world.size(), "rank")) + to_toml(cluster);
    write_atomically(output, text);
    fmt::print("{}\n", arguments->has("json") ? dump_json({{"output", output.string()}, {"profile", text}})
                                              : text + "\n# It is in " + output.string());
  });
}

}  // namespace

int probe_main(int argc, const char* const* argv) {
  return run_program(probe_usage, argc, argv, [](std::span<const std::string> words) {
    const World world;
    return world.run(probe_usage().program, [&] { run(world, words); });
  });
}

}  // namespace weft
