#include <map>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "checkpoint/base.hpp"
#include "checkpoint/export.hpp"
#include "checkpoint/inspect.hpp"
#include "checkpoint/run_folder.hpp"
#include "job/command_line.hpp"

namespace weft {
namespace {

Usage usage() {
  return {"weft-ckpt",
          "Usage: weft-ckpt list RUN\n"
          "       weft-ckpt inspect RUN_OR_CHECKPOINT\n"
          "       weft-ckpt verify RUN_OR_CHECKPOINT\n"
          "       weft-ckpt diff RUN_OR_CHECKPOINT RUN_OR_CHECKPOINT\n"
          "       weft-ckpt export RUN_OR_CHECKPOINT OUT_DIR [--best] [--adapter]\n\n"
          "list shows a run's checkpoints, and inspect one's tensors and job. verify checks every checksum, of all a "
          "run's\n"
          "checkpoints, and exits 1 if one fails. diff shows what differs, and exits 1 if a tensor or the step does. "
          "export\n"
          "writes a Hugging Face folder. Elsewhere a run stands for its newest checkpoint. None needs mpirun.",
          "  weft-ckpt diff runs/first runs/second/checkpoints/step-00000100.h5\n"
          "  weft-ckpt export runs/quickstart my-model --dtype bf16\n"
          "  weft-ckpt verify runs/quickstart/checkpoints/step-00000100.h5\n",
          {{"dtype", "TYPE", "For export: fp32, bf16 or fp16 [fp32]"},
           {"adapter", "", "For export: write only the LoRA adapter, for PEFT [merge it into the weights]"},
           {"best", "", "For export: take the run's checkpoint with the lowest held-out loss"},
           {"shard-bytes", "N", "For export: start another file past this many bytes [5e9]"}}};
}

Path best_checkpoint(const Path& run) {
  if (!is_folder(run))
    refuse("{}: is one checkpoint, and --best chooses among a run's; name the run's folder", run.string());
  const int64_t step = Checkpoint(checkpoints_at(run).back()).record().best.step;
  if (step == 0) refuse("{}: has no held-out loss to go by; train with data.eval, or remove --best", run.string());
  return checkpoint_path(run, step);
}

int export_command(const Arguments& arguments) {
  const std::map<std::string, DType> dtypes{{"fp32", DType::kF32}, {"bf16", DType::kBF16}, {"fp16", DType::kF16}};
  const std::string dtype = arguments.text("dtype", "fp32");
  if (!dtypes.contains(dtype))
    refuse("command line: --dtype {} is not available; use fp32, bf16 or fp16", excerpt(dtype));
  const int64_t shard_bytes = arguments.count("shard-bytes", kExportShardBytes, 1, INT64_MAX);
  if (arguments.has("adapter") && arguments.has("shard-bytes"))
    refuse("command line: PEFT reads an adapter from one file; remove --shard-bytes");
  const Path folder = arguments.positional()[2];
  try {
    const auto checkpoint =
        std::make_shared<const Checkpoint>(arguments.has("best") ? best_checkpoint(arguments.positional()[1])
                                                                 : checkpoints_at(arguments.positional()[1]).back());
    const std::vector<std::string> names = export_model(
        checkpoint, folder, {dtypes.at(dtype), shard_bytes, arguments.has("force"), arguments.has("adapter")});
    if (arguments.has("json")) {
      fmt::print("{}\n",
                 dump_json({{"step", checkpoint->record().step}, {"folder", folder.string()}, {"files", names}}));
    } else {
      fmt::print("exported step {} to {}: {}\n", checkpoint->record().step, folder.string(), join(names, ", "));
    }
  } catch (const DamagedCheckpoint& damage) {
    damage.refuse_with_remedy();
  }
  return 0;
}

/// Empty if it is whole. A run's checkpoints share one base, so `known` keeps what was found for each list of
/// checksums.
std::string fault_of_base(const std::shared_ptr<const Checkpoint>& checkpoint,
                          std::map<std::vector<uint64_t>, std::string>& known) {
  const auto [fault, is_new] = known.try_emplace(transformed(checkpoint->record().base, &BaseTensor::checksum));
  try {
    if (is_new) RunWeights(checkpoint).verify_base();
  } catch (const InputError& error) {
    fault->second = error.what();
  }
  return fault->second;
}

int verify_command(const Arguments& arguments) {
  std::map<std::vector<uint64_t>, std::string> faults_of_bases;
  Json results = Json::array();
  bool all_whole = true;
  for (const Path& path : checkpoints_at(arguments.positional()[1])) {
    std::string problem;
    try {
      const auto checkpoint = std::make_shared<const Checkpoint>(path);
      checkpoint->verify(Contents::kAllState);
      problem = fault_of_base(checkpoint, faults_of_bases);
      all_whole = all_whole && problem.empty();
    } catch (const DamagedCheckpoint& damage) {
      problem = damage.what();
      all_whole = false;
    }
    results.push_back({{"path", path.string()}, {"ok", problem.empty()}, {"problem", problem}});
    if (!arguments.has("json"))
      fmt::print("{}\n", problem.empty() ? path.string() + ": every checksum holds" : problem);
  }
  if (arguments.has("json")) fmt::print("{}\n", dump_json({{"ok", all_whole}, {"checkpoints", results}}));
  return all_whole ? 0 : kExitFailure;
}

int show_command(const Arguments& arguments) {
  const std::vector<std::string>& given = arguments.positional();
  const auto newest = [&](size_t word) { return Checkpoint(checkpoints_at(given[word]).back()); };
  try {
    const Report report = given[0] == "list"
                              ? list_report(checkpoints_at(given[1]))
                              : (given[0] == "inspect" ? inspect_report(newest(1)) : diff_report(newest(1), newest(2)));
    fmt::print("{}", arguments.has("json") ? dump_json(report.json) + "\n" : report.text);
    return report.json.value("same", true) ? 0 : kExitFailure;
  } catch (const DamagedCheckpoint& damage) {
    damage.refuse_with_remedy();
  }
}

int run(std::span<const std::string> words) {
  const Arguments arguments(usage(), words);
  const std::vector<std::string>& given = arguments.positional();
  if (given.size() == 3 && given[0] == "export") return export_command(arguments);
  for (const char* flag : {"dtype", "shard-bytes", "best", "adapter", "force"}) {
    if (arguments.has(flag)) refuse("command line: --{} is for export; remove it", flag);
  }
  if ((given.size() == 2 && (given[0] == "list" || given[0] == "inspect")) || (given.size() == 3 && given[0] == "diff"))
    return show_command(arguments);
  if (given.size() == 2 && given[0] == "verify") return verify_command(arguments);
  refuse(
      "command line: expected list, inspect or verify with one path, or diff or export with two; see weft-ckpt --help");
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) { return weft::run_program(weft::usage, argc, argv, weft::run); }
