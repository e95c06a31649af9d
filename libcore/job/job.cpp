#include "job/job.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "hf/config.hpp"
#include "hf/peft.hpp"
#include "job/keys.hpp"

namespace weft {

void Job::reject(const std::string& key, const std::string& complaint) const {
  const std::optional<std::string> value = settings_of(*this).at(key);
  const std::string fallback = file.empty() ? "command line" : file;
  refuse("{}: {}{} {}", places.contains(key) ? places.at(key) : fallback, key, value ? " = " + *value : "", complaint);
}

std::vector<std::array<int64_t, 2>> skipped_steps(const Job& job) {
  std::vector<std::array<int64_t, 2>> ranges;
  for (const std::string& item : job.data.skip_steps) {
    const std::vector<std::string> ends = split(item, "-");
    const auto [first, last] =
        ranges.emplace_back(std::array{parse_count(ends.front()).value_or(0), parse_count(ends.back()).value_or(0)});
    if (ends.size() > 2 || first < 1 || last < first)
      job.reject("data.skip_steps",
                 fmt::format("has {}, which is neither a step nor a range such as 130-140", excerpt(item)));
  }
  return ranges;
}

std::vector<double> source_weights(const Job& job) {
  std::vector<double> weights;
  for (const std::string& item : job.data.weights) {
    if (const double weight = weights.emplace_back(parse_number(item).value_or(-1)); weight < 0 || weight > 1e30)
      job.reject("data.weights", fmt::format("has {}, which is not a share such as 0.7", excerpt(item)));
  }
  if (weights.empty()) return weights;
  if (std::ranges::max(weights) == 0) job.reject("data.weights", "are all 0; give one source a share");
  if (weights.size() != job.data.train.size() && !job.data.train.empty())
    job.reject("data.weights", fmt::format("must have one share for each of data.train's {}; a quoted glob is one",
                                           counted(std::ssize(job.data.train), "path")));
  return weights;
}

std::vector<Input> inputs_of(const Job& job) {
  constexpr std::array kModelFiles{"config.json", kLayerFileName, "model.safetensors.index.json"};
  std::vector<Input> inputs{{"the job", job.file},
                            {"train.init_from", job.train.init_from},
                            {"data.chat_template", job.data.chat_template.file},
                            {"parallel.policy", job.parallel.policy.file},
                            {"parallel.schedule", job.parallel.schedule.file}};
  for (const Path& path : job.data.train) inputs.push_back({"data.train", path});
  for (const Path& path : job.data.eval) inputs.push_back({"data.eval", path});
  if (!job.lora.from.empty()) {
    for (const char* name : {kAdapterConfigName, kAdapterWeightsName})
      inputs.push_back({"lora.from", job.lora.from / name});
  }
  if (!job.output.dir.empty()) inputs.push_back({"output.dir", job.output.dir / "checkpoints"});
  // A model's folder may be the working folder, and so hold anything else too.
  for (const auto& [key, path] : {std::pair{"model.path", job.model.path}, {"model.tokenizer", job.model.tokenizer}}) {
    if (path.empty()) continue;
    inputs.push_back({key, is_folder(path) ? Path() : path});
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(
             is_folder(path) ? path : std::filesystem::absolute(path).parent_path(), absent)) {
      const std::string name = entry.path().filename().string();
      if (name.ends_with(".safetensors") ||
          std::ranges::count(kModelFiles, name) + std::ranges::count(kCompanionNames, name) > 0)
        inputs.push_back({key, entry.path()});
    }
  }
  return inputs;
}

void resolve_schedule(Job& job) {
  Job::Optimizer& optimizer = job.optimizer;
  const int64_t steps = job.train.steps - job.train.first_step;
  // A share that is a whole number of steps must not gain one by rounding.
  if (optimizer.warmup < 1) optimizer.warmup = std::ceil(optimizer.warmup * static_cast<double>(steps) * (1 - 1e-14));
  const int64_t length = optimizer.schedule == RateSchedule::kWsd ? steps / 10 : steps - std::llround(optimizer.warmup);
  optimizer.decay_steps = optimizer.decay_steps.value_or(std::max<int64_t>(1, length));
}

double learning_rate(const Job& job, int64_t step) {
  const Job::Optimizer& optimizer = job.optimizer;
  const int64_t first = job.train.first_step;
  const int64_t warm = first + std::llround(optimizer.warmup);
  if (step <= warm) return optimizer.lr * static_cast<double>(step - first) / optimizer.warmup;
  if (optimizer.schedule == RateSchedule::kConstant) return optimizer.lr;

  const int64_t length = optimizer.decay_steps.value_or(1);
  const int64_t start = optimizer.schedule == RateSchedule::kWsd ? job.train.steps - length : warm;
  const double done = std::clamp(static_cast<double>(step - start) / static_cast<double>(length), 0.0, 1.0);
  const double left =
      optimizer.schedule == RateSchedule::kCosine ? (1 + std::cos(std::numbers::pi * done)) / 2 : 1 - done;
  return optimizer.lr * left + optimizer.min_lr * (1 - left);
}

std::string data_ranks_text(const Job::Parallel& parallel) {
  return fmt::format("dp {}{}", parallel.dp.value(), parallel.cp > 1 ? fmt::format(" x cp {}", parallel.cp) : "");
}

}  // namespace weft
