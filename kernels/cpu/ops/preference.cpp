#include "graph/ops/preference.hpp"

#include "kernels/cpu/kernels.hpp"

namespace weft::cpu {

void preference_loss(const KernelCall& call) {
  const auto& op = call.op_as<PreferenceLoss>();
  const int64_t tokens = call.inputs[0].type.elements();
  const int32_t* segments = call.inputs[0].data<int32_t>();
  std::array<double, PreferenceLoss::kSums> sums{};
  for (int64_t first = 0, end = 0; first < tokens; first = end) {
    double margin = 0;
    for (; end < tokens && (end == first || !starts_pair(segments, end)); ++end)
      margin += op.beta * side_of(segments[end]) *
                (double{call.inputs[2].data<float>()[end]} - call.inputs[1].data<float>()[end]);
    if (starts_pair(segments, first))
      sums = {sums[0] + preference_loss_at(margin), sums[1] + margin, sums[2] + (margin > 0 ? 1 : 0)};
    const auto slope = static_cast<float>(op.gradient_weight * op.beta / (1 + std::exp(margin)));
    for (int64_t token = first; token < end && op.gradient_weight != 0; ++token)
      call.outputs.back().data<float>()[token] = slope * static_cast<float>(side_of(segments[token]));
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    const double* before = call.addends[i].data<double>();
    *call.outputs[i].data<double>() = sums.at(i) + (before != nullptr ? *before : 0);
  }
}

KernelList preference_kernels() { return {{PreferenceLoss::kName, preference_loss}}; }

}  // namespace weft::cpu
