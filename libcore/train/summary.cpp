#include "train/summary.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "data/marked_text.hpp"
#include "memory/usage.hpp"
#include "report/memory_reports.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

std::string describe_rows(const Dataset& rows) {
  return fmt::format("{} from {}", counted(rows.rows(), "row"), counted(rows.files(), "file"));
}

std::string describe_objective(const Setup& setup) {
  const Task& task = setup.planned.model.task;
  const std::string objective = fmt::format("objective {}", task.facts().name);
  if (task.labels == 0 || task.facts().regresses) return fmt::format("{}: {}", objective, task.facts().summary);
  const std::vector<std::string> names = Config(setup.config, "").label_names();
  const std::vector<int64_t>& counts = (setup.train_rows ? *setup.train_rows : setup.eval_rows.value()).class_counts();
  std::vector<std::string> classes;
  classes.reserve(task.labels);
  constexpr int64_t kMostNamed = 24;
  for (int64_t label = 0; label < std::min(task.labels, kMostNamed); ++label) {
    classes.push_back(fmt::format("{} ({})", label < std::ssize(names) ? excerpt(names[label]) : std::to_string(label),
                                  with_commas(counts.at(label))));
  }
  if (task.labels > kMostNamed) classes.push_back(fmt::format("and {} more", with_commas(task.labels - kMostNamed)));
  return fmt::format("{}: {} classes: {}{}", objective, with_commas(task.labels), join(classes, ", "),
                     counts.back() > 0 ? fmt::format("; {} without a label", counted(counts.back(), "row")) : "");
}

std::string describe_memory(const PlannedJob& planned) {
  const ResolvedJob& job = planned.job;
  const int group = planned.plan.zero_group;
  std::string text = group > 1 ? fmt::format("ZeRO {} over {} ranks; ", job.zero, group) : "";
  if (const auto ops = std::ranges::count(planned.plan.recomputed, true); ops > 0)
    text += fmt::format("recomputes {}; ", counted(ops, "op"));
  return text + fmt::format("limit {} a rank", format_bytes(job.memory.limit.bytes.value_or(0)));
}

}  // namespace

std::string summary(const Setup& setup, const std::string& device, const Transport* transport) {
  const PlannedJob& planned = setup.planned;
  const Program& program = planned.training;
  const ResolvedJob& job = planned.job;
  std::string text = fmt::format("model   {}, {}, {}\n", planned.model.family, planned.parameters_text(),
                                 to_string(job.train.precision));
  if (job.lora.rank > 0) {
    text += fmt::format(
        "adapter rank {}, alpha {}, on {}: {} parameters are trained\n", job.lora.rank, job.lora.alpha,
        counted(std::ranges::count_if(planned.tensors, is_adapter_tensor, &Storage::name) / 2, "linear layer"),
        with_commas(planned.stored_count()));
  }
  if (const Mixture& mixture = planned.model.mixture; mixture.experts > 0) {
    text += fmt::format("experts balance {}", to_string(job.moe.balance));
    if (job.moe.balance != Balance::kNone)
      text += fmt::format(" {}", job.moe.balance == Balance::kLoss ? job.moe.balance_weight : job.moe.bias_rate);
    if (job.parallel.ep > 1)
      text += fmt::format("; over {} ranks, by {}", job.parallel.ep,
                          to_string(resolved(job.parallel.dispatch, job.parallel.ep, mixture.picks)));
    text += "\n";
  }
  text += "task    " + describe_objective(setup) + "\n";
  if (setup.train_rows) text += "data    " + describe_rows(*setup.train_rows);
  if (setup.eval_rows) text += "; held out, " + describe_rows(*setup.eval_rows);
  text += fmt::format("\ndevice  {}\nmesh    {} on {}{}\n", device,
                      to_string(job.parallel.ep > 1 ? job.mesh : program.mesh), counted(program.mesh.ranks(), "rank"),
                      transport != nullptr ? ", over " + transport->description() : "");
  text += fmt::format("step    {}; each replica takes {} of {}", planned.rows_text(),
                      counted(program.microbatches, "microbatch"), counted(program.micro_batch, "row"));
  if (program.rank_of_stage.size() > 1) text += ", by " + job.parallel.schedule.text();
  text += "\nmemory  " + describe_memory(planned);
  if (planned.recomputes()) text += "\n        recomputed: " + recomputed_text(recomputed_ops(planned));
  for (int index = 0; index < count_of(program.pp_ranks); ++index) {
    const PipelineRank& pp_rank = program.pp_ranks[index];
    const MemoryUse use = memory_use(pp_rank);
    std::vector<std::string> spans;
    int64_t layers = 0;
    for (const Stage& own : pp_rank.stages) {
      spans.push_back(own.layers_text());
      layers += std::ssize(own.layers);
    }
    text += fmt::format("\nstage {} {} ({}): {} a rank ({} weights and optimizer, {} activations)", index,
                        join(spans, " and "), counted(layers, "layer"), format_bytes(planned.arena_bytes(index)),
                        format_bytes(use.state()), format_bytes(planned.arena_bytes(index) - use.state()));
    if (planned.takes_snapshots) text += fmt::format(", a snapshot of {}", format_bytes(planned.snapshot_bytes()));
    if (use.offloaded > 0) text += fmt::format(", and {} offloaded", format_bytes(use.offloaded));
  }
  return text;
}

std::string first_row(const Setup& setup, bool in_colour) {
  constexpr size_t kMostBytes = 600;
  const Dataset& rows = setup.train_rows.value();
  const Tokenizer* tokenizer = setup.coding->tokenizer_if_read();
  if (tokenizer == nullptr || !setup.planned.model.task.facts().writes_text || rows.longest_example() == 0) return "";
  const Row row = setup.planned.job.compares_pairs() ? sequences_of(rows.row(0)).front() : rows.row(0);
  // A target lies at the token before its own.
  std::vector<bool> is_target(row.tokens.size());
  for (size_t at = 1; at < row.tokens.size(); ++at) is_target[at] = row.targets[at - 1] != kNoTarget;
  const std::string text = for_display(decode_marked(row.tokens, is_target, tokenizer), in_colour, kMostBytes);
  return "row 1   " + join(split(trimmed(text, false), "\n"), "\n        ");
}

}  // namespace weft
