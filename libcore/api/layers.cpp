// The installed header, in the library's own terms.
#include "cli/programs.hpp"
#include "include/weft/weft.hpp"
#include "model/compose.hpp"

namespace weft::layers {

struct Layer::State {
  LayerBuilder& builder;
  const LayerCall& call;

  [[nodiscard]] std::string named(const std::string& name) const { return call.name + "." + name; }
};

namespace {

Dims dims_of(const std::vector<Dimension>& dimensions) {
  Dims dims;
  for (const auto& [name, size] : dimensions) {
    if (size < 1) refuse("has a dimension {} of size {}; sizes start at 1", name, size);
    dims.push_back({name, size});
  }
  return dims;
}

Values ids_of(const std::vector<Tensor>& tensors) {
  Values ids;
  for (const Tensor tensor : tensors) ids.push_back(tensor.id);
  return ids;
}

LayerTypes with_built_in(const Types& types) {
  LayerTypes all;
  for (const auto& [name, build] : types) {
    all.add(name, [own = build](LayerBuilder& builder, const LayerCall& call) {
      Layer::State state{builder, call};
      Layer layer(state);
      return own(layer).id;
    });
  }
  return all;
}

}  // namespace

std::vector<Tensor> Layer::inputs() const {
  std::vector<Tensor> all;
  for (const ValueId id : state_->call.inputs) all.push_back({id});
  return all;
}

Tensor Layer::input() const { return {state_->call.tokens(state_->builder)}; }
std::vector<int64_t> Layer::shape(Tensor x) const { return state_->builder.type(x.id).shape; }
double Layer::deviation() const { return state_->call.model.deviation; }

int64_t Layer::size(const std::string& key, std::optional<int64_t> fallback) {
  return state_->call.arguments.size(key, fallback);
}
double Layer::number(const std::string& key, std::optional<double> fallback) {
  return state_->call.arguments.number(key, fallback);
}
bool Layer::flag(const std::string& key, bool fallback) { return state_->call.arguments.flag(key, fallback); }
std::string Layer::text(const std::string& key, std::optional<std::string> fallback) {
  return state_->call.arguments.text(key, std::move(fallback));
}

Tensor Layer::weight(const std::string& name, const std::vector<Dimension>& dimensions, double mean, double deviation) {
  return {compose::weight(state_->builder, state_->named(name), dims_of(dimensions),
                          {static_cast<float>(mean), static_cast<float>(deviation)})};
}

Tensor Layer::einsum(const std::string& equation, const std::vector<Tensor>& operands) {
  return {compose::einsum(state_->builder, equation, ids_of(operands))};
}
Tensor Layer::add(Tensor x, Tensor y) { return {compose::add(state_->builder, x.id, y.id)}; }
Tensor Layer::subtract(Tensor x, Tensor y) { return {compose::subtract(state_->builder, x.id, y.id)}; }
Tensor Layer::multiply(Tensor x, Tensor y) { return {compose::multiply(state_->builder, x.id, y.id)}; }
Tensor Layer::divide(Tensor x, Tensor y) { return {compose::divide(state_->builder, x.id, y.id)}; }
Tensor Layer::scale(Tensor x, double factor, double offset) {
  return {compose::scale(state_->builder, x.id, factor, offset)};
}

Tensor Layer::apply(Function function, Tensor x) {
  constexpr std::array kActivations{ActivationKind::kGeluErf, ActivationKind::kGeluTanh, ActivationKind::kRelu,
                                    ActivationKind::kSilu, ActivationKind::kTanh};
  constexpr std::array kOthers{FunctionKind::kSigmoid, FunctionKind::kExp, FunctionKind::kLog, FunctionKind::kSqrt,
                               FunctionKind::kReciprocal};
  const auto index = static_cast<size_t>(function);
  return {index < kActivations.size() ? compose::apply(state_->builder, kActivations.at(index), x.id)
                                      : compose::apply(state_->builder, kOthers.at(index - kActivations.size()), x.id)};
}

Tensor Layer::sum(Tensor x, int dimension) { return {compose::sum(state_->builder, x.id, dimension)}; }
Tensor Layer::mean(Tensor x, int dimension) { return {compose::mean(state_->builder, x.id, dimension)}; }
Tensor Layer::softmax(Tensor x, int dimension) { return {compose::softmax(state_->builder, x.id, dimension)}; }
Tensor Layer::slice(Tensor x, int dimension, int64_t first, int64_t end) {
  return {compose::slice(state_->builder, x.id, dimension, first, end)};
}
Tensor Layer::concat(const std::vector<Tensor>& parts, int dimension) {
  return {compose::concat(state_->builder, ids_of(parts), dimension)};
}

Tensor Layer::linear(const std::string& name, Tensor x, const std::vector<Dimension>& in,
                     const std::vector<Dimension>& out, bool has_bias) {
  return {state_->builder.linear(
      x.id, {state_->named(name), dims_of(in), dims_of(out), state_->call.model.deviation, has_bias})};
}

Tensor Layer::norm(const std::string& name, Tensor x, Norm kind, double epsilon) {
  return {state_->builder.norm(x.id, state_->named(name), kind == Norm::kLayer ? NormKind::kLayer : NormKind::kRms,
                               epsilon)};
}

Tensor Layer::attention(Tensor queries, Tensor keys, Tensor values, double scale, bool is_causal) {
  return {state_->builder.attention(queries.id, keys.id, values.id,
                                    {.scale = static_cast<float>(scale), .mask = {is_causal}})};
}

Tensor Layer::dropout(const std::string& name, Tensor x, double probability) {
  return {state_->builder.dropout(x.id, probability, name)};
}

int train(int argc, const char* const* argv, const Types& types) {
  return train_main(argc, argv, with_built_in(types));
}
int sample(int argc, const char* const* argv, const Types& types) {
  return sample_main(argc, argv, with_built_in(types));
}

}  // namespace weft::layers
