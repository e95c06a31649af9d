#include "model/rotary.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace weft {
namespace {

enum class Scaling : uint8_t { kDefault, kLinear, kLlama3 };

/// Llama 3 slows the long waves by `factor`, keeps the short ones, and blends those between.
void scale_as_llama3(std::vector<double>& frequencies, const Config& rope, const Config& config) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high <= low) rope.reject("high_freq_factor", "must be greater than low_freq_factor");
  const std::string key = "original_max_position_embeddings";
  const int64_t context = config.size(key, rope.size(key, config.size("max_position_embeddings", 2048)));
  for (double& frequency : frequencies) {
    const double turns = static_cast<double>(context) * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency *= kept + (1 - kept) / factor;
  }
}

}  // namespace

std::vector<float> rotary_frequencies(const Config& config, int64_t head_dim) {
  // Transformers lets the older spelling win where a config has both.
  std::optional<Config> rope = config.object("rope_scaling");
  if (!rope) rope = config.object("rope_parameters");
  double theta = config.positive("rope_theta", 10000);
  if (rope) theta = rope->positive("rope_theta", theta);

  std::vector<double> frequencies(head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = std::pow(theta, -static_cast<double>(2 * i) / static_cast<double>(head_dim));
  }
  if (rope) {
    rope->allow_only("full_attention");
    const std::string type_key = rope->has("rope_type") ? "rope_type" : "type";
    const auto scaling = static_cast<Scaling>(rope->choice(type_key, {"default", "linear", "llama3"}));
    if (scaling != Scaling::kDefault) {  // the default type rotates whole heads, whatever this says
      config.allow_only("partial_rotary_factor", {"1"});
      rope->allow_only("partial_rotary_factor", {"1"});
    }
    if (scaling == Scaling::kLinear) {
      for (double& frequency : frequencies) frequency /= rope->positive("factor");
    }
    if (scaling == Scaling::kLlama3) scale_as_llama3(frequencies, *rope, config);
  }
  return {frequencies.begin(), frequencies.end()};
}

Constant rotary_table(const std::vector<float>& frequencies, int64_t positions) {
  const auto pairs = static_cast<int64_t>(frequencies.size());
  const auto compute = [=] {
    std::vector<float> table(positions * 2 * pairs);
    for (int64_t position = 0; position < positions; ++position) {
      for (int64_t i = 0; i < pairs; ++i) {
        const float angle = static_cast<float>(position) * frequencies[i];  // fp32, as published models were trained
        table[2 * position * pairs + i] = std::cos(angle);
        table[(2 * position + 1) * pairs + i] = std::sin(angle);
      }
    }
    return table;
  };
  return {"rotary_table", {positions, 2 * pairs}, compute};
}

}  // namespace weft
