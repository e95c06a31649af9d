#include "report/reports.hpp"

#include <cmath>

#include "base/text.hpp"
#include "program/print.hpp"
#include "report/table.hpp"

namespace weft {
namespace {

/// An all-reduce's share need not be whole bytes.
Json number_of(double bytes) {
  return bytes == std::floor(bytes) && bytes < 1e18 ? Json(static_cast<int64_t>(bytes)) : Json(bytes);
}

void add_parameters(const Program& program, Report& report) {
  Table table{{"parameter", "stage", "dimensions", "spec", "local shape"}};
  for (int index = 0; index < count_of(program.pp_ranks); ++index) {
    for (const ParameterShard& shard : program.pp_ranks[index].parameters) {
      const std::string spec = to_string(shard.weight.spec, program.mesh);
      table.push_back({shard.parameter.name, std::to_string(index), shard.parameter.dimensions_text(), spec,
                       to_string(shard.weight.type.shape)});
      report.json["parameters"].push_back({{"name", shard.parameter.name},
                                           {"stage", index},
                                           {"dimensions", transformed(shard.parameter.dims, &NamedSize::name)},
                                           {"shape", shard.parameter.shape()},
                                           {"spec", spec},
                                           {"local_shape", shard.weight.type.shape}});
    }
  }
  report.text += "\n" + aligned(table);
}

void add_collectives(const Program& program, Report& report) {
  Table table{{"stage", "pass", "layer", "collective", "over", "local input", "received", "for"}};
  report.json["collectives"] = Json::array();
  for (int index = 0; index < count_of(program.pp_ranks); ++index) {
    const PipelineRank& pp_rank = program.pp_ranks[index];
    const std::vector<const InstructionList*> lists = pp_rank.lists();
    for (size_t i = 0; i < lists.size(); ++i) {
      const size_t kind = i < 3 * pp_rank.stages.size() ? i % 3 : i + 5 - lists.size();
      const char* pass = std::array{"forward", "backward", "weights", "update", "chunks"}.at(kind);
      for (const Instruction& instruction : *lists[i]) {
        const auto* collective = std::get_if<Collective>(&instruction);
        if (collective == nullptr || collective->timing == Timing::kFinish) continue;
        const std::string over = to_string(program.groups[collective->group], program.mesh);
        const double bytes = bytes_received(collective->kind, program.group_size(collective->group),
                                            static_cast<double>(collective->bytes()));
        table.push_back({std::to_string(index), pass, collective->layer, std::string(to_string(collective->kind)), over,
                         to_string(collective->input.type), format_bytes(std::llround(bytes)), collective->purpose});
        report.json["collectives"].push_back({{"stage", index},
                                              {"pass", pass},
                                              {"layer", collective->layer},
                                              {"kind", to_string(collective->kind)},
                                              {"over", over},
                                              {"local_shape", collective->input.type.shape},
                                              {"bytes", number_of(bytes)},
                                              {"for", collective->purpose}});
      }
    }
  }
  report.text += table.size() == 1 ? "\nThere are no collectives.\n"
                                   : "\nThe passes run once for each microbatch, and the update once a step. weft-plan "
                                     "chunks sums a step's traffic in chunks.\n" +
                                         aligned(table);
}

}  // namespace

Report reshard_report(const Mesh& mesh, const TensorType& type, const Route& forward, const Route* backward) {
  Table table{{"pass", "step", "over", "from", "to", "local shape", "bytes", "seconds"}};
  Json steps = Json::array();
  double seconds = 0;
  double bytes = 0;
  for (const auto& [pass, route] : {std::pair{"forward", &forward}, {"backward", backward}}) {
    if (route == nullptr) continue;
    seconds += route->seconds();
    bytes += route->bytes();
    for (const ReshardStep& step : route->steps) {
      const Shape local = local_shape(type.shape, step.to, mesh);
      table.push_back({pass, std::string(step.name()), mesh.names(step.axes), to_string(step.from, mesh),
                       to_string(step.to, mesh), to_string(local), fmt::format("{:.15g}", step.bytes),
                       fmt::format("{:.6g}", step.seconds)});
      steps.push_back({{"pass", pass},
                       {"kind", step.name()},
                       {"axes", step.axes},
                       {"from", to_string(step.from, mesh)},
                       {"to", to_string(step.to, mesh)},
                       {"local_shape", local},
                       {"bytes", number_of(step.bytes)},
                       {"seconds", step.seconds}});
    }
  }
  return {(steps.empty() ? "" : aligned(table)) + fmt::format("{}: {:.15g} bytes received, {:.6g} seconds\n",
                                                              counted(std::ssize(steps), "step"), bytes, seconds),
          {{"steps", steps}, {"seconds", seconds}, {"bytes", number_of(bytes)}}};
}

Report shard_report(const PlannedJob& planned) {
  const Program& program = planned.training;
  Report report{fmt::format("mesh {} on {}; each replica takes {} of {}\n", to_string(program.mesh),
                            counted(program.mesh.ranks(), "rank"), counted(program.microbatches, "microbatch"),
                            counted(program.micro_batch, "row")),
                {{"microbatches", program.microbatches}, {"notices", planned.notices}}};
  for (const MeshAxis& axis : program.mesh.axes()) {
    report.json["mesh"].push_back(
        {{"name", axis.name}, {"size", axis.size}, {"alpha", axis.link.alpha}, {"beta", axis.link.beta}});
  }
  for (const std::string& notice : planned.notices) report.text += "note: " + notice + "\n";
  add_parameters(program, report);
  add_collectives(program, report);
  return report;
}

}  // namespace weft
