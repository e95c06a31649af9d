#include "model/rotary.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/text.hpp"

namespace weft {
namespace {

enum class Scaling : uint8_t { kDefault, kLinear, kLlama3, kYarn, kDynamic, kLongRope };

int64_t original_context(const Config& rope, const Config& config) {
  const std::string key = "original_max_position_embeddings";
  return config.size(key, rope.size(key, config.size("max_position_embeddings", 2048)));
}

/// What YaRN lengthens vectors by, for a context that is `factor` times as long.
double yarn_magnitude(double factor, double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); }

/// YaRN keeps the waves that turn beta_fast times in the original context, slows those that turn beta_slow times by
/// `factor`, and blends the pairs between. Returns the magnitude.
double scale_as_yarn(std::vector<double>& frequencies, double theta, const Config& rope, const Config& config) {
  const auto context = static_cast<double>(original_context(rope, config));
  const auto longest = static_cast<double>(config.size("max_position_embeddings", 2048));
  const double factor = rope.is_null("factor") ? longest / context : rope.positive("factor");
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(context / (2 * std::numbers::pi * turns)) / std::log(theta);
  };
  const bool truncates = rope.flag("truncate", true);
  const double fast = pair_that_turns(rope.positive("beta_fast", 32));
  const double slow = pair_that_turns(rope.positive("beta_slow", 1));
  const double first = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncates ? std::ceil(slow) : slow, 2 * pairs - 1);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed =
        std::clamp((static_cast<double>(i) - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
    frequencies[i] *= 1 - slowed + slowed / factor;
  }
  const double own = rope.number("mscale", 0, 0, 100);
  const double of_all = rope.number("mscale_all_dim", 0, 0, 100);
  return rope.positive("attention_factor", own > 0 && of_all > 0
                                               ? yarn_magnitude(factor, own) / yarn_magnitude(factor, of_all)
                                               : yarn_magnitude(factor, 1));
}

/// Llama 3 slows the long waves by `factor`, keeps the short ones, and blends those between.
void scale_as_llama3(std::vector<double>& frequencies, const Config& rope, const Config& config) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high <= low) rope.reject("high_freq_factor", "must be greater than low_freq_factor");
  const int64_t context = original_context(rope, config);
  for (double& frequency : frequencies) {
    const double turns = static_cast<double>(context) * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency *= kept + (1 - kept) / factor;
  }
}

std::vector<float> frequencies_for(double theta, int64_t pairs, const std::vector<double>& divisors = {}) {
  std::vector<float> frequencies(pairs);
  for (int64_t i = 0; i < pairs; ++i) {
    const double own = std::pow(theta, -static_cast<double>(i) / static_cast<double>(pairs));
    frequencies[i] = static_cast<float>(divisors.empty() ? own : own / divisors[i]);
  }
  return frequencies;
}

/// Dynamic NTK raises the base with the length, once that is past the config's positions.
Rotary::Frequencies dynamic_frequencies(double theta, int64_t pairs, const Config& rope, const Config& config) {
  const double factor = rope.positive("factor");
  const auto context = static_cast<double>(config.size("max_position_embeddings", original_context(rope, config)));
  if (pairs < 2) rope.reject("factor", "needs heads of 4 channels or more");
  return [=](int64_t length) {
    const double growth = factor * std::max(1.0, static_cast<double>(length) / context) - (factor - 1);
    return frequencies_for(theta * std::pow(growth, static_cast<double>(pairs) / static_cast<double>(pairs - 1)),
                           pairs);
  };
}

/// LongRoPE slows each pair by a factor of its own: from one list within the original context, and another past it.
void scale_as_longrope(Rotary& rotary, double theta, int64_t pairs, const Config& rope, const Config& config) {
  const int64_t context = original_context(rope, config);
  const std::vector<double> within = rope.positives("short_factor", pairs);
  const std::vector<double> past = rope.positives("long_factor", pairs);
  rotary.frequencies = [=](int64_t length) { return frequencies_for(theta, pairs, length > context ? past : within); };
  const auto longest = static_cast<double>(config.size("max_position_embeddings", context));
  const double factor = rope.positive("factor", longest / static_cast<double>(context));
  const double magnitude = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(std::max<int64_t>(2, context)));
  rotary.magnitude = static_cast<float>(rope.positive("attention_factor", magnitude));
}

}  // namespace

Rotary read_rotary(const Config& config, int64_t whole_head, const RotaryKeys& keys) {
  Rotary rotary;
  double theta = config.positive(keys.theta_key, keys.theta);
  std::optional<Config> rope = config.object("rope_parameters");
  if (rope && keys.layer_type != nullptr) {
    rope = rope->object(keys.layer_type);
    if (rope) theta = rope->positive("rope_theta", theta);
  }
  // Transformers lets the older spelling win where a config has both. It is not for windowed layers.
  const bool is_windowed = keys.layer_type != nullptr && keys.layer_type != std::string_view("full_attention");
  if (config.has("rope_scaling") && !is_windowed) rope = config.object("rope_scaling");
  if (rope) theta = rope->positive("rope_theta", theta);

  double share = keys.share_key != nullptr ? config.number(keys.share_key, keys.share, 0, 1) : 1;
  if (rope && keys.share_key != nullptr) share = rope->number("partial_rotary_factor", share, 0, 1);
  const auto head_dim = static_cast<int64_t>(static_cast<double>(whole_head) * share);
  if (keys.share_key != nullptr && (head_dim == 0 || head_dim % 2 != 0))
    config.reject(keys.share_key, fmt::format("rotates {} of a head's {} channels; make that an even number above 0",
                                              head_dim, whole_head));
  std::vector<double> frequencies(head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = std::pow(theta, -static_cast<double>(2 * i) / static_cast<double>(head_dim));
  }
  if (rope) {
    rope->allow_only("full_attention");
    const std::string type_key = rope->has("rope_type") ? "rope_type" : "type";
    const auto scaling = keys.knows_only_longrope
                             ? (rope->choice(type_key, {"default", "longrope", "su", "yarn"}) > 0 ? Scaling::kLongRope
                                                                                                  : Scaling::kDefault)
                             : static_cast<Scaling>(rope->choice(
                                   type_key, {"default", "linear", "llama3", "yarn", "dynamic", "longrope"}));
    if (scaling != Scaling::kDefault &&
        keys.share_key == nullptr) {  // the default type rotates whole heads, whatever this says
      config.allow_only("partial_rotary_factor", {"1"});
      rope->allow_only("partial_rotary_factor", {"1"});
      rotary.score_factor =
          std::pow(yarn_magnitude(rope->positive("factor", 1), rope->number("mscale_all_dim", 0, 0, 100)), 2);
    }
    if (scaling == Scaling::kLinear) {
      for (double& frequency : frequencies) frequency /= rope->positive("factor");
    }
    if (scaling == Scaling::kLlama3) scale_as_llama3(frequencies, *rope, config);
    if (scaling == Scaling::kYarn)
      rotary.magnitude = static_cast<float>(scale_as_yarn(frequencies, theta, *rope, config));
    if (scaling == Scaling::kDynamic) rotary.frequencies = dynamic_frequencies(theta, head_dim / 2, *rope, config);
    if (scaling == Scaling::kLongRope) scale_as_longrope(rotary, theta, head_dim / 2, *rope, config);
  }
  if (!rotary.frequencies)
    rotary.frequencies = [=](int64_t /*length*/) { return std::vector<float>(frequencies.begin(), frequencies.end()); };
  return rotary;
}

Constant rotary_table(const Rotary& rotary, int64_t positions, int64_t length) {
  const std::vector<float> frequencies = rotary.frequencies(length);
  const int64_t pairs = std::ssize(frequencies);
  const auto compute = [=] {
    std::vector<float> table(positions * 2 * pairs);
    for (int64_t position = 0; position < positions; ++position) {
      for (int64_t i = 0; i < pairs; ++i) {
        const float angle = static_cast<float>(position) * frequencies[i];  // fp32, as published models were trained
        table[2 * position * pairs + i] = rotary.magnitude * std::cos(angle);
        table[(2 * position + 1) * pairs + i] = rotary.magnitude * std::sin(angle);
      }
    }
    return table;
  };
  return {"rotary_table", {positions, 2 * pairs}, compute};
}

}  // namespace weft
