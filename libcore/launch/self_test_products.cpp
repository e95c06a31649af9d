#include "graph/ops/fp8.hpp"
#include "graph/ops/grouped.hpp"
#include "graph/ops/product.hpp"
#include "launch/self_test_bench.hpp"

namespace weft {
namespace self_test {
namespace {

struct ProductKind {
  int64_t m, n, k;
  bool lhs_transposed, rhs_transposed, has_bias, has_addend;
  DType in, out;
  Epilogue epilogue;

  auto operator<=>(const ProductKind&) const = default;
};

/// A small size with the same alignment, which is what libraries choose kernels by.
int64_t shrunk(int64_t size) { return size < 128 ? size : 64 + size % 64; }

Floats multiply(Bench bench, const ProductKind& kind) {
  auto draw = [&, key = 0](DType dtype, const Shape& shape) mutable {
    Tensor tensor = bench.make({dtype, shape});
    bench.draw(tensor, 0, tensor.type.elements(), ++key);
    return tensor;
  };
  KernelCall call{};
  call.op = std::make_shared<Product>(MatrixForm{kind.m, kind.n, kind.k, kind.lhs_transposed, kind.rhs_transposed},
                                      kind.epilogue);
  call.inputs.push_back(draw(kind.in, kind.lhs_transposed ? Shape{kind.k, kind.m} : Shape{kind.m, kind.k}));
  call.inputs.push_back(draw(kind.in, kind.rhs_transposed ? Shape{kind.n, kind.k} : Shape{kind.k, kind.n}));
  if (kind.has_bias) call.inputs.push_back(draw(kind.in, {kind.n}));
  call.outputs = {draw(kind.out, {kind.m, kind.n})};
  if (kind.epilogue == Epilogue::kGeluGradient) call.inputs.push_back(draw(kind.in, {kind.m, kind.n}));
  if (kind.epilogue == Epilogue::kGelu) call.outputs.push_back(draw(kind.out, {kind.m, kind.n}));
  if (kind.epilogue == Epilogue::kLhsSums) call.outputs.push_back(draw(DType::kF32, {kind.m}));
  if (kind.epilogue == Epilogue::kRhsSums) call.outputs.push_back(draw(DType::kF32, {kind.n}));
  if (kind.has_addend) call.addends = call.outputs;
  bench.run({call});
  Floats values;
  for (const Tensor& output : call.outputs) bench.append(output, 0, output.type.elements(), values);
  return values;
}

/// Each operand is rounded from a matrix of more than one tile, whose tiles and rows differ in size, so that a scale
/// which is read from the wrong place shows. A weight's gradient takes both transposed.
Floats multiply_in_fp8(Bench bench, const Fp8Product& op, bool has_bias) {
  constexpr int64_t kRows = 132, kColumns = 136, kDepth = 160;
  const bool transposes = op.rhs_scales == Fp8Scales::kRuns;
  std::vector<KernelCall> calls;
  const auto round = [&](int64_t rows, Fp8Scales scales) {
    const Tensor matrix = bench.make({DType::kBF16, transposes ? Shape{kDepth, rows} : Shape{rows, kDepth}});
    Floats values(rows * kDepth);
    draw_normals(rows, 0, rows * kDepth, values.data());
    for (int64_t at = 0; at < rows * kDepth; ++at) {
      const int64_t row = at / matrix.size(1);
      const int64_t size = 1 + row % 3 + 3 * (row / kFp8Run) + 6 * (at % matrix.size(1) / kFp8Run);
      values[at] *= static_cast<float>(size);
    }
    std::vector<BFloat16> narrowed(values.size());
    from_floats(DType::kBF16, values.data(), std::ssize(values), narrowed.data());
    bench.put(matrix, 0, std::as_bytes(std::span(narrowed)));
    const auto [own, own_scales] = Quantize::rounded_types(rows, kDepth);
    calls.push_back({std::make_shared<Quantize>(scales, !transposes, transposes),
                     {matrix},
                     {bench.make(own), bench.make(own_scales)},
                     {},
                     {},
                     {}});
    return calls.back().outputs;
  };
  const std::vector<Tensor> lhs = round(kRows, Fp8Scales::kRuns), rhs = round(kColumns, op.rhs_scales);
  const Tensor out = bench.make({op.dtype, {kRows, kColumns}}), bias = bench.make({DType::kBF16, {kColumns}});
  bench.draw(out, 0, kRows * kColumns, 1);
  bench.draw(bias, 0, kColumns, 2);
  calls.push_back({std::make_shared<Fp8Product>(op), {lhs[0], rhs[0], lhs[1], rhs[1]}, {out}, {out}, {}, {}});
  if (has_bias) calls.back().inputs.insert(calls.back().inputs.begin() + 2, bias);
  bench.run(calls);
  Floats values;
  bench.append(out, 0, kRows * kColumns, values);
  return values;
}

std::optional<std::string> compare_fp8(const PipelineRank& pp_rank, const Target& target, Device& device, Device& cpu) {
  std::set<std::tuple<Fp8Scales, DType, bool>> kinds;
  for_each_use<Fp8Product>(pp_rank, [&](const Fp8Product& op, const Compute& use) {
    kinds.insert({op.rhs_scales, op.dtype, Fp8Product::has_bias(use.inputs.size())});
  });
  for (const auto& [scales, dtype, has_bias] : kinds) {
    const Floats expected = multiply_in_fp8({cpu, {target.threads}}, {scales, dtype}, has_bias);
    const Floats found = multiply_in_fp8({device, target}, {scales, dtype}, has_bias);
    // Hopper sums each run with fewer bits than fp32 has.
    if (auto fault = disagreement("a product in fp8", found, expected, DType::kBF16)) return fault;
  }
  return std::nullopt;
}

struct GroupedKind {
  GroupedForm form;
  int64_t lhs_width, other_width;
  DType dtype;
  auto operator<=>(const GroupedKind&) const = default;
};

/// Five experts of a later round, of which the first and the last are idle, and one has more rows than a tile.
Floats multiply(Bench bench, const GroupedKind& kind, bool adds) {
  constexpr std::array<int32_t, 6> kBounds{7, 7, 10, 141, 150, 150};
  constexpr int64_t kExperts = kBounds.size() - 1, kRows = kBounds.back() - kBounds.front();
  auto draw = [&, key = 0](DType dtype, const Shape& shape) mutable {
    Tensor tensor = bench.make({dtype, shape});
    bench.draw(tensor, 0, tensor.type.elements(), ++key);
    return tensor;
  };
  const Shape matrices = kind.form == GroupedForm::kForward ? Shape{kExperts, kind.other_width, kind.lhs_width}
                                                            : Shape{kExperts, kind.lhs_width, kind.other_width};
  const Shape rows{kRows, kind.other_width};
  const bool sums_rows = kind.form == GroupedForm::kWeights;
  KernelCall call{};
  call.op = std::make_shared<GroupedProduct>(kind.form, kRows, 0.5F);
  call.inputs = {draw(kind.dtype, {kRows, kind.lhs_width}), draw(kind.dtype, sums_rows ? rows : matrices),
                 bench.make({DType::kI32, {1, kExperts + 1}})};
  bench.put(call.inputs[2], 0, std::as_bytes(std::span(kBounds)));
  call.outputs = {sums_rows ? draw(DType::kF32, matrices) : draw(kind.dtype, rows)};
  if (adds) call.addends = call.outputs;
  bench.run({call});
  Floats values;
  bench.append(call.outputs[0], 0, call.outputs[0].type.elements(), values);
  return values;
}

std::optional<std::string> compare_grouped(const PipelineRank& pp_rank, const Target& target, Device& device,
                                           Device& cpu) {
  std::set<GroupedKind> kinds;
  for_each_use<GroupedProduct>(pp_rank, [&](const GroupedProduct& op, const Compute& use) {
    kinds.insert({op.form, shrunk(use.inputs[0].type.shape[1]), shrunk(use.outputs[0].type.shape.back()),
                  use.inputs[0].type.dtype});
  });
  for (const GroupedKind& kind : kinds) {
    for (const bool adds : {false, true}) {
      const std::string what = fmt::format("an experts' product in {}", to_string(kind.dtype));
      const Floats expected = multiply({cpu, {target.threads}}, kind, adds);
      if (auto fault = disagreement(what, multiply({device, target}, kind, adds), expected, kind.dtype)) return fault;
    }
  }
  return std::nullopt;
}

}  // namespace
}  // namespace self_test

std::optional<std::string> compare_products(const PipelineRank& pp_rank, const Target& target, Device& device,
                                            Device& cpu) {
  using namespace self_test;
  std::set<ProductKind> kinds;
  for_each_use<Product>(pp_rank, [&](const Product& op, const Compute& use) {
    const MatrixForm form = op.matrix_form(use.inputs[0].type.shape, use.inputs[1].type.shape);
    kinds.insert({shrunk(form.m), shrunk(form.n), shrunk(form.k), form.lhs_transposed, form.rhs_transposed,
                  op.has_bias(use.inputs.size()), !use.addends.empty() && use.addends[0].present(),
                  use.inputs[0].type.dtype, use.outputs[0].type.dtype, op.epilogue()});
  });
  for (const ProductKind& kind : kinds) {
    const std::string what = fmt::format("a {} x {} x {} product in {}", kind.m, kind.n, kind.k, to_string(kind.in));
    const Floats expected = multiply({cpu, {target.threads}}, kind);
    if (auto fault = disagreement(what, multiply({device, target}, kind), expected, kind.out)) return fault;
  }
  if (auto fault = compare_fp8(pp_rank, target, device, cpu)) return fault;
  return compare_grouped(pp_rank, target, device, cpu);
}

}  // namespace weft
