#include "checkpoint/merging.hpp"

#include <map>
#include <memory>

#include "hf/stacks.hpp"

namespace weft {
namespace {

/// What an adapter adds to one stored matrix, as left [rows, rank] times right [rank, columns]. In a stack, each
/// expert has its own of both.
struct LowRank {
  std::string weight;
  int64_t rank = 0, experts = 1;
  std::vector<float> left = {}, right = {};
};

std::vector<float> whole_matrix(const PieceReader& read, const Storage& tensor, bool transposes) {
  std::vector<float> values(product_of(tensor.shape));
  int64_t at = 0;
  stream_tensor({tensor.name, {}, tensor, {}}, read, [&](std::span<const float> run) {
    for (const float value : run) {
      values[transposes ? at % tensor.columns() * tensor.rows() + at / tensor.columns() : at] = value;
      ++at;
    }
  });
  return values;
}

void add_to(std::span<float> values, const LowRank& update, const Storage& weight, const Region& region, float scale) {
  const int64_t width = region.elements() / region.rows.count;
#pragma omp parallel for
  for (int64_t row = 0; row < region.rows.count; ++row) {
    std::vector<float> sums(width);
    const int64_t expert = (region.rows.first + row) * update.experts / weight.rows();
    for (int64_t k = 0; k < update.rank; ++k) {
      const float factor = update.left[(region.rows.first + row) * update.rank + k];
      for (int64_t at = 0; const auto& [first, count] : region.columns) {
        const float* right = &update.right[(expert * update.rank + k) * weight.columns() + first];
        for (int64_t i = 0; i < count; ++i) sums[at + i] += factor * right[i];
        at += count;
      }
    }
    for (int64_t i = 0; i < width; ++i) values[row * width + i] += scale * sums[i];
  }
}

}  // namespace

PieceReader with_adapter_merged(PieceReader read, const std::vector<Storage>& tensors, double scale) {
  std::map<std::string, Storage> by_name;
  for (const Storage& tensor : tensors) by_name[tensor.name] = tensor;
  // A tensor's pieces are read one after another, so the last one's matrices are kept.
  return [read = std::move(read), by_name, scale, last = std::make_shared<LowRank>()](
             const Parameter& parameter, const Piece& piece, std::span<float> values) {
    read(parameter, piece, values);
    const Storage& weight = parameter.storage;
    const std::string module = weight.name.substr(0, weight.name.rfind('.'));
    if (weight.shape.size() < 2 || !by_name.contains(module + kAdapterA)) return;
    if (last->weight != weight.name) {
      const Storage& a = by_name.at(module + kAdapterA);
      const int64_t experts = std::ssize(members_of(weight.name));
      *last = {weight.name, a.rows() / experts, experts,
               whole_matrix(read, by_name.at(module + kAdapterB), weight.is_in_by_out),
               whole_matrix(read, a, weight.is_in_by_out)};
      if (weight.is_in_by_out) std::swap(last->left, last->right);
    }
    add_to(values, *last, weight, piece.region, static_cast<float>(scale));
  };
}

}  // namespace weft
