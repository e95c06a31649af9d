#pragma once

#include <optional>

#include "model/compose.hpp"
#include "model/layer_builder.hpp"

namespace weft {

/// down(activation(up(x))) or, with a gate, down(activation(gate(x)) * up(x)).
struct MlpBlock {
  std::string gate = {}, up, down;  ///< the projections' names
  std::string fused_name = {};      ///< of one stored tensor that holds the first two, end to end
  int64_t inner;
  ActivationKind activation;
  float deviation;
  std::optional<float> output_deviation = std::nullopt;
  bool bias = false;
  bool stored_in_by_out = false;
  ValueId factor = kNone;  ///< [batch, seq, 1], which multiplies what goes into `down`
  double dropout = 0;      ///< of that

  ValueId build(LayerBuilder& b, ValueId x) const {
    const Dims width{{"hidden", b.type(x).shape.back()}};
    const Dims wide{{"mlp", inner}};
    Values inside;
    for (const std::string* name : {&gate, &up}) {
      Linear linear{*name, width, wide, deviation, bias, stored_in_by_out};
      if (!fused_name.empty()) linear.fused = {fused_name, 2 * inner, name == &up ? inner : 0};
      if (!name->empty()) inside.push_back(b.linear(x, linear));
    }
    const ValueId activated = b.dropout(b.emit(Activation(activation), inside), dropout, "inner");
    return b.linear(factor == kNone ? activated : compose::multiply(b, activated, factor),
                    {down, wide, width, output_deviation.value_or(deviation), bias, stored_in_by_out});
  }
};

}  // namespace weft
