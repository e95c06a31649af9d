#include "checkpoint/initial_weights.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <set>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "model/stored_names.hpp"

namespace weft {
namespace {

constexpr const char* kHeadName = "lm_head.weight";

/// Masks and tables that older checkpoints store, but that are not weights; and what a T5 stores twice or never uses.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with(".inv_freq") ||
         name.ends_with(".position_ids") || name.ends_with(kBatchCounter) ||
         name.ends_with("coder.embed_tokens.weight") ||
         name.ends_with("EncDecAttention.relative_attention_bias.weight");
}

std::string first_few(std::span<const std::string> names) {
  constexpr size_t kMost = 8;
  return names.size() <= kMost ? join(names, ", ")
                               : fmt::format("{} and {} more", join(names.first(kMost), ", "), names.size() - kMost);
}

}  // namespace

PieceReader random_weights(uint64_t seed) {
  return [seed](const Parameter& parameter, const Piece& piece, std::span<float> values) {
    const Initial& initial = parameter.initial;
    const uint64_t key = fold(seed, hash_name(parameter.storage.name));
    for_each_run(parameter.storage, piece.region, [&](int64_t position, int64_t at, int64_t count) {
      constexpr int64_t kRun = 1 << 14;
#pragma omp parallel for if (count > kRun)
      for (int64_t done = 0; done < count; done += kRun)
        draw_normals(key, position + done, std::min(kRun, count - done), &values[at + done]);
    });
    for (float& value : values)
      value = initial.mean +
              initial.deviation * (initial.is_uniform ? std::erf(value / std::numbers::sqrt2_v<float>) : value);
    const Interval& rows = piece.region.rows;
    if (initial.zero_row >= rows.first && initial.zero_row < rows.first + rows.count) {
      const int64_t width = std::ssize(values) / rows.count;
      std::ranges::fill(values.subspan((initial.zero_row - rows.first) * width, width), 0.0F);
    }
  };
}

PieceReader pretrained_weights(SafeTensors stored, const Path& folder, const ModelSpec& model,
                               const std::vector<Storage>& tensors, uint64_t seed, std::vector<std::string>& notices) {
  stack_experts(stored, tensors, model);
  const std::set<std::string> fresh = new_heads(stored, model, tensors);
  if (!fresh.empty()) {
    notices.push_back(fmt::format("{}: the weights have no such head, so these start from random values: {}",
                                  folder.string(), join(fresh, ", ")));
  }
  SafeTensors matched;
  std::vector<std::string> missing;
  for (const Storage& wanted : tensors) {
    if (fresh.contains(wanted.name)) continue;
    auto found = find_stored(stored, wanted.name, model);
    // Some savers keep a tied embedding under the head's name alone.
    const bool is_tied_embedding =
        &wanted == &tensors.front() && std::ranges::count(tensors, kHeadName, &Storage::name) == 0;
    if (found == stored.end() && is_tied_embedding) found = stored.find(kHeadName);
    if (found == stored.end() && wanted.name == "shared.weight") found = stored.find("encoder.embed_tokens.weight");
    if (found == stored.end()) {
      missing.push_back(wanted.name);
      continue;
    }
    const SafeTensor& tensor = found->second;
    check_stored(tensor, wanted, "use the config or layer file that it was saved with");
    matched[wanted.name] = tensor;
    stored.erase(found);
  }
  if (!missing.empty())
    refuse("{}: the weights lack {}, which the model has; use the config or layer file that they were saved with",
           folder.string(), first_few(missing));
  std::erase_if(stored, [](const auto& entry) { return is_buffer(entry.first); });
  if (!stored.empty()) {
    std::vector<std::string> unused;
    for (const auto& [name, tensor] : stored) unused.push_back(excerpt(name));
    notices.push_back(fmt::format("{}: the model does not use {} of the weights: {}", folder.string(),
                                  counted(std::ssize(stored), "tensor"), first_few(unused)));
  }
  return weights_among(std::move(matched), random_weights(seed));
}

PieceReader weights_among(SafeTensors tensors, PieceReader others) {
  return [tensors = std::move(tensors), others = std::move(others)](const Parameter& parameter, const Piece& piece,
                                                                    std::span<float> values) {
    if (!tensors.contains(parameter.storage.name)) return others(parameter, piece, values);
    const SafeTensor& tensor = tensors.at(parameter.storage.name);
    for_each_run(parameter.storage, piece.region,
                 [&](int64_t position, int64_t at, int64_t count) { tensor.read(position, count, &values[at]); });
  };
}

uint64_t weights_checksum(const SafeTensors& stored) {
  constexpr int64_t kMostReadWhole = int64_t{1} << 24;
  constexpr int64_t kRun = 1 << 12;
  constexpr int64_t kSamples = 4;
  int64_t elements = 0;
  for (const auto& [name, tensor] : stored) elements += product_of(tensor.shape);
  std::vector<float> values;
  uint64_t sum = 0;
  for (const auto& [name, tensor] : stored) {
    const int64_t count = tensor.dtype ? product_of(tensor.shape) : 0;
    const int64_t stride = elements <= kMostReadWhole ? kRun : std::max(kRun, (count - kRun) / (kSamples - 1));
    for (int64_t first = 0; first < count; first += stride) {
      values.resize(std::min(kRun, count - first));
      tensor.read(first, std::ssize(values), values.data());
      for (const float value : values) sum = fold(sum, std::bit_cast<uint32_t>(value));
    }
  }
  return sum | 1;
}

uint64_t starting_weights_checksum(const Path& model, Unreadable unreadable) {
  try {
    const std::optional<SafeTensors> stored = is_present(model) ? open_model_weights(model) : std::nullopt;
    return stored ? weights_checksum(*stored) : 0;
  } catch (const InputError&) {
    if (unreadable == Unreadable::kIsRefused) throw;
    return 0;
  }
}

}  // namespace weft
