#pragma once

#include <optional>

#include "model/layer_builder.hpp"

namespace weft {

/// down(activation(up(x))) or, with a gate, down(activation(gate(x)) * up(x)).
struct MlpBlock {
  std::string gate = {}, up, down;  ///< the projections' names
  int64_t inner;
  ActivationKind activation;
  float deviation;
  std::optional<float> output_deviation = std::nullopt;
  bool bias = false;
  bool stored_in_by_out = false;

  ValueId build(LayerBuilder& b, ValueId x) const {
    const Dims width{{"hidden", b.type(x).shape.back()}};
    const Dims wide{{"mlp", inner}};
    Values inside;
    for (const std::string* name : {&gate, &up}) {
      if (!name->empty()) inside.push_back(b.linear(x, {*name, width, wide, deviation, bias, stored_in_by_out}));
    }
    return b.linear(b.emit(Activation(activation), inside),
                    {down, wide, width, output_deviation.value_or(deviation), bias, stored_in_by_out});
  }
};

}  // namespace weft
