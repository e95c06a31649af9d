#include "runtime/profile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

namespace weft {

std::string_view TimedWork::name() const {
  if (instruction == nullptr && action->kind == ActionKind::kWait) return "wait";
  if (instruction == nullptr) return action->kind == ActionKind::kHandOver ? "hand_over" : "chunk_traffic";
  if (std::holds_alternative<Copy>(*instruction)) return "clear";
  if (std::holds_alternative<ExtraRounds>(*instruction)) return "extra_rounds";
  const auto* compute = std::get_if<Compute>(instruction);
  return compute != nullptr ? compute->op->name() : to_string(std::get<Collective>(*instruction).kind);
}

void Profile::add_step(std::span<const TimedWork> work) {
  for (const TimedWork& one : work) add(one);
  ++steps_;
}

void Profile::add(const TimedWork& work) {
  const std::string name(work.name());
  OpTime& op = ops_.try_emplace(name, OpTime{name}).first->second;
  ++op.calls;
  op.seconds += work.seconds;
  if (const auto* collective = std::get_if<Collective>(work.instruction);
      collective != nullptr && collective->timing != Timing::kFinish)
    op.bytes += work.share * static_cast<double>(collective->bytes());
  if (const auto* clear = std::get_if<Copy>(work.instruction)) op.bytes += static_cast<double>(clear->to.type.bytes());
  const auto* compute = std::get_if<Compute>(work.instruction);
  if (compute == nullptr) return;
  const Types inputs = compute->input_types();
  const Types outputs = compute->output_types();
  op.bytes +=
      work.share * compute->op->traffic(inputs, outputs, std::ranges::any_of(compute->addends, &Operand::present));
  if (compute->op->multiplies_matrices()) op.flops += work.share * compute->op->flops(inputs, outputs);
}

std::vector<OpTime> Profile::per_step() const {
  std::vector<OpTime> means;
  means.reserve(ops_.size());
  const auto steps = static_cast<double>(steps_);
  for (const auto& [name, op] : ops_) {
    means.push_back({name, op.calls / steps_, op.seconds / steps, op.flops / steps, op.bytes / steps});
  }
  std::ranges::sort(means, std::greater(), &OpTime::seconds);
  return means;
}

std::string Profile::table() const {
  const std::vector<OpTime> ops = per_step();
  double total = 0;
  for (const OpTime& op : ops) total += op.seconds;
  std::string text = fmt::format("{:26}{:>7}{:>12}{:>8}{:>12}", "op", "calls", "ms a step", "share", "rate");
  for (const OpTime& op : ops) {
    text += fmt::format("\n{:26}{:7}{:12.3f}{:7.1f}%{:12.1f} {}", op.name, op.calls, 1e3 * op.seconds,
                        100 * op.seconds / total, (op.flops > 0 ? op.flops : op.bytes) / op.seconds / 1e9,
                        op.flops > 0 ? "GFLOP/s" : "GB/s");
  }
  return text + fmt::format("\n{:33}{:12.3f}", "all", 1e3 * total);
}

}  // namespace weft
