#include "train/console.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"
#include "runtime/node.hpp"

namespace weft {
namespace {

std::string share_right(const Scores& scores) {
  std::string text;
  if (scores.contains("reward_margin"))
    text = fmt::format(" (margin {:.3f}, {:.1f}% preferred)", scores.at("reward_margin"),
                       100 * scores.at("reward_accuracy"));
  return text + (scores.contains("accuracy") ? fmt::format(" ({:.1f}% right)", 100 * scores.at("accuracy")) : "");
}

std::string bar(int64_t done, int64_t all) {
  constexpr int64_t kWidth = 16;
  const auto filled = static_cast<size_t>(done * kWidth / all);
  return "[" + std::string(filled, '#') + std::string(kWidth - filled, '.') + "]";
}

}  // namespace

bool reaches_terminal(int descriptor) {
  const char* terminal = std::getenv("TERM");
  if (terminal == nullptr || std::string_view(terminal) == "dumb") return false;
  const ProcessFacts proxy = process_facts(getppid()).value_or(ProcessFacts());
  const bool is_mpich = proxy.name == "hydra_pmi_proxy";
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr && !is_mpich) return isatty(descriptor) == 1;
  // A rank gets a pseudo-terminal or a pipe wherever the output goes, so look at where mpirun's own goes.
  const int launcher = is_mpich ? proxy.parent : getppid();
  std::error_code ignored;
  const std::string target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/{}", launcher, descriptor), ignored).string();
  const std::string name =
      std::filesystem::read_symlink(fmt::format("/proc/{}/exe", launcher), ignored).filename().string();
  const bool is_launcher =
      std::ranges::count(std::array{"orterun", "mpirun", "prte", "prterun", "mpiexec.hydra"}, name) > 0;
  return is_launcher && (target.starts_with("/dev/pts/") || target.starts_with("/dev/tty"));
}

void Console::progress(const StepMetrics& metrics, int64_t last_step, int64_t tokens_of_image) {
  // The first step also touches the arena's pages, so the second replaces it in the means.
  ++steps_seen_;
  const double weight = 1.0 / static_cast<double>(std::clamp<int64_t>(steps_seen_ - 1, 1, 20));
  mean_seconds_ += weight * (metrics.step_seconds - mean_seconds_);
  mean_tokens_ += weight * (static_cast<double>(metrics.tokens) - mean_tokens_);

  const bool is_milestone = steps_seen_ == 1 || metrics.step == last_step || metrics.eval;
  if (!is_milestone && !meter_.is_due()) return;

  const std::string head =
      fmt::format("{}/{}  loss {:.4f}{}", metrics.step, last_step, metrics.loss, share_right(metrics.scores));
  const double rate = mean_tokens_ / mean_seconds_;
  const std::string pace =
      fmt::format("{}  {} left",
                  tokens_of_image > 0 ? fmt::format("{:.1f} images/s", rate / static_cast<double>(tokens_of_image))
                                      : with_commas(static_cast<int64_t>(rate)) + " tokens/s",
                  format_duration(mean_seconds_ * static_cast<double>(last_step - metrics.step)));
  if (is_milestone || !meter_.is_terminal()) {
    const Evaluation eval = metrics.eval.value_or(Evaluation());
    const std::string evaluation =
        metrics.eval ? fmt::format("  eval {:.4f}{}", eval.loss, share_right(eval.scores)) : "";
    meter_.update(
        fmt::format("step {}{}  grad {:.3g}  lr {:.3g}  {}", head, evaluation, metrics.grad_norm, metrics.lr, pace),
        true);
    for (const auto& [source, loss] : eval.losses) line(fmt::format("        eval {:.4f} on {}", loss, source));
  } else {
    meter_.update(fmt::format("{} {}  {}", bar(metrics.step, last_step), head, pace));
  }
}

}  // namespace weft
