#include "checkpoint/initial_weights.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

constexpr const char* kHeadName = "lm_head.weight";

/// Masks and tables that older checkpoints store, but that are not weights.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with(".inv_freq") ||
         name.ends_with(".position_ids");
}

/// Published weights may lack the base model's prefix, or call a norm's weight and bias gamma and beta.
SafeTensors::iterator find_stored(SafeTensors& stored, const std::string& name, const ModelSpec& model) {
  std::vector<std::string> spellings{name};
  if (name.ends_with("LayerNorm.weight")) spellings.push_back(name.substr(0, name.rfind('.')) + ".gamma");
  if (name.ends_with("LayerNorm.bias")) spellings.push_back(name.substr(0, name.rfind('.')) + ".beta");
  for (const std::string& spelling : spellings) {
    auto found = stored.find(spelling);
    if (found == stored.end() && name.starts_with(model.base_prefix))
      found = stored.find(spelling.substr(model.base_prefix.size()));
    if (found != stored.end()) return found;
  }
  return stored.end();
}

std::string first_few(std::span<const std::string> names) {
  constexpr size_t kMost = 8;
  return names.size() <= kMost ? join(names, ", ")
                               : fmt::format("{} and {} more", join(names.first(kMost), ", "), names.size() - kMost);
}

/// The tensors of each head of which the weights have none that fits.
std::set<std::string> new_heads(SafeTensors& stored, const ModelSpec& model, const std::vector<Storage>& tensors) {
  std::set<std::string> names;
  for (const std::string& prefix : model.head_prefixes) {
    std::set<std::string> own;
    bool has_any = false;
    for (const Storage& wanted : tensors) {
      if (!wanted.name.starts_with(prefix)) continue;
      own.insert(wanted.name);
      const auto found = find_stored(stored, wanted.name, model);
      has_any = has_any || (found != stored.end() && found->second.shape == wanted.shape);
    }
    if (!has_any) names.merge(own);
  }
  return names;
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
    for (float& value : values) value = initial.mean + initial.deviation * value;
    const Interval& rows = piece.region.rows;
    if (initial.zero_row >= rows.first && initial.zero_row < rows.first + rows.count) {
      const int64_t width = std::ssize(values) / rows.count;
      std::ranges::fill(values.subspan((initial.zero_row - rows.first) * width, width), 0.0F);
    }
  };
}

PieceReader pretrained_weights(SafeTensors stored, const Path& folder, const ModelSpec& model,
                               const std::vector<Storage>& tensors, uint64_t seed, std::vector<std::string>& notices) {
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
    if (found == stored.end()) {
      missing.push_back(wanted.name);
      continue;
    }
    const SafeTensor& tensor = found->second;
    if (tensor.shape != wanted.shape) {
      refuse("{}: {} has shape {}, but the model has {}; use the config or layer file that it was saved with",
             tensor.file->path().string(), wanted.name, excerpt(to_string(tensor.shape)), to_string(wanted.shape));
    }
    if (!tensor.dtype) {
      refuse("{}: {} is {}; use weights in F32, BF16 or F16", tensor.file->path().string(), wanted.name,
             excerpt(tensor.dtype_name));
    }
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
  return [matched = std::move(matched), random = random_weights(seed)](const Parameter& parameter, const Piece& piece,
                                                                       std::span<float> values) {
    if (!matched.contains(parameter.storage.name)) return random(parameter, piece, values);
    const SafeTensor& tensor = matched.at(parameter.storage.name);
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

}  // namespace weft
