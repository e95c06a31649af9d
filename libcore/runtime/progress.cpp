#include "runtime/progress.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace weft {

void Progress::Awaiting::count(int change) const {
  if (progress_ == nullptr) return;
  const std::lock_guard lock(progress_->mutex_);
  ++progress_->beats_;
  progress_->awaiting_ += change;
}

void Progress::begin(const char* text, bool awaits_ranks) {
  const std::lock_guard lock(mutex_);
  beats_ += 1 + actions_done();
  timeline_ = nullptr;
  actions_done_ = nullptr;
  text_ = text;
  awaits_ranks_ = awaits_ranks;
  program_ = nullptr;
}

void Progress::begin(const Program& program, const Action& action, const Instruction* instruction) {
  const std::lock_guard lock(mutex_);
  ++beats_;
  program_ = &program;
  action_ = &action;
  instruction_ = instruction;
}

void Progress::follow(const Timeline& timeline, const int32_t* actions_done) {
  const std::lock_guard lock(mutex_);
  timeline_ = &timeline;
  actions_done_ = actions_done;
}

void Progress::beat() {
  const std::lock_guard lock(mutex_);
  ++beats_;
}

uint64_t Progress::beats() const {
  const std::lock_guard lock(mutex_);
  return beats_ + actions_done();
}

/// Starting a message holds nothing up.
const Action& Progress::running_action() const {
  if (timeline_ == nullptr) return *action_;
  return *std::find_if(timeline_->begin() + actions_done(), timeline_->end(), [](const Action& action) {
    return action.kind != ActionKind::kSend && action.kind != ActionKind::kReceive;
  });
}

Progress::Report Progress::report(int rank) const {
  const std::lock_guard lock(mutex_);
  const uint64_t beats = beats_ + actions_done();
  if (program_ == nullptr && awaiting_ > 0 && !awaits_ranks_)
    return {beats, fmt::format("waiting for the others while {}", text_), true};
  if (program_ == nullptr) return {beats, text_, awaits_ranks_};
  const Mesh& mesh = program_->mesh;
  const Action& action = running_action();
  const std::string pass = action.kind == ActionKind::kUpdate
                               ? "the update"
                               : (action.runs_instructions() ? "pass " : "") + to_string(action);
  const bool is_gpu = program_->target.is_gpu();
  if (action.kind == ActionKind::kWait && (is_gpu || instruction_ == nullptr)) {
    const bool receives = action.pool == Pool::kForwardIn || action.pool == Pool::kBackwardIn;
    const bool is_forward = action.pool == Pool::kForwardIn || action.pool == Pool::kForwardOut;
    return {beats,
            fmt::format("waiting to {} microbatch {}'s {}, in stage {}", receives ? "receive" : "send",
                        action.microbatch, is_forward ? "activations" : "gradients", action.stage),
            true,
            {mesh.moved(rank, mesh.axis(kPipelineAxis), program_->rank_of_stage[action.other_stage()])}};
  }
  // The host's instruction is only the last that it has queued.
  if (is_gpu) return {beats, "waiting for the GPU, which is in " + pass, true};
  if (const auto* collective = std::get_if<Collective>(instruction_)) {
    const std::string& subject = collective->layer.empty() ? collective->purpose : collective->layer;
    return {beats, fmt::format("waiting in the {} of {}, in {}", to_string(collective->kind), excerpt(subject), pass),
            true, program_->groups[collective->group].ranks_with(mesh, rank)};
  }
  const auto* compute = std::get_if<Compute>(instruction_);
  return {beats, fmt::format("{}, in {}",
                             compute != nullptr ? "computing " + std::string(compute->op->name()) : "copying", pass)};
}

}  // namespace weft
