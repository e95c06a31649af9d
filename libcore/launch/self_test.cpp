#include "launch/self_test.hpp"

#include <cmath>
#include <numeric>
#include <set>

#include "base/error.hpp"
#include "base/half.hpp"
#include "base/random.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/product.hpp"
#include "target/workspace.hpp"

namespace weft {
namespace {

using Floats = std::vector<float>;

/// Zeroed tensors on one device, each in its own allocation.
class Bench {
 public:
  Bench(Device& device, const Target& target) : device_(device), target_(target) {}

  Tensor make(const TensorType& type, const Pitch& pitch = {}) {
    const int64_t bytes = pitch.extent(type.elements()) * size_of(type.dtype);
    return {{memory_.emplace_back(device_.allocate(bytes)).get()}, type, Shape(type.rank()), pitch};
  }

  void put(const Tensor& tensor, int64_t first, std::span<const std::byte> bytes) {
    device_.upload(Stream::kCompute, tensor.address + first * size_of(tensor.type.dtype), bytes);
    device_.synchronize(Stream::kCompute);
  }

  /// Normal draws that depend on the key alone. Here and below, a tensor with a pitch goes by whole rows.
  void draw(const Tensor& tensor, int64_t first, int64_t count, uint64_t key) {
    const int64_t width = tensor.pitch.is_strided() ? tensor.pitch.width : count;
    Floats values(count);
    draw_normals(key, 0, count, values.data());
    std::vector<std::byte> bytes(tensor.pitch.extent(count) * size_of(tensor.type.dtype));
    for (int64_t row = 0; row < count / width; ++row)
      from_floats(tensor.type.dtype, &values[row * width], width,
                  &bytes[row * tensor.stride(width) * size_of(tensor.type.dtype)]);
    put(tensor, place_of(tensor, first), bytes);
  }

  void append(const Tensor& tensor, int64_t first, int64_t count, Floats& values) {
    const int64_t width = tensor.pitch.is_strided() ? tensor.pitch.width : count;
    std::vector<std::byte> bytes(tensor.pitch.extent(count) * size_of(tensor.type.dtype));
    device_.download(Stream::kCompute, bytes, tensor.address + place_of(tensor, first) * size_of(tensor.type.dtype));
    device_.synchronize(Stream::kCompute);
    for (int64_t row = 0; row < count / width; ++row) {
      values.resize(values.size() + width);
      to_floats(tensor.type.dtype, &bytes[row * tensor.stride(width) * size_of(tensor.type.dtype)], width,
                &values[values.size() - width]);
    }
  }

  /// All are prepared before any runs, as in a job.
  void run(std::vector<KernelCall> calls) {
    std::vector<Kernel> kernels;
    for (KernelCall& call : calls) {
      Types types;
      for (const Tensor& input : call.inputs) types.push_back(input.type);
      call.addends.resize(call.outputs.size());
      call.workspace = make({DType::kF32, {ceil_div(workspace_bytes(*call.op, types, target_), 4)}});
      kernels.push_back(device_.prepare(call));
    }
    for (size_t i = 0; i < calls.size(); ++i) kernels[i](calls[i]);
  }

 private:
  static int64_t place_of(const Tensor& tensor, int64_t element) {
    return tensor.pitch.is_strided() ? element / tensor.pitch.width * tensor.pitch.stride : element;
  }

  Device& device_;
  Target target_;
  std::vector<Memory> memory_;
};

double dot(const Floats& a, const Floats& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::multiplies<double>());
}

/// fp32's is tight enough to catch TF32, which errs by about 1e-3.
double tolerance_of(DType dtype) { return dtype == DType::kBF16 ? 6e-2 : 1e-4; }

std::optional<std::string> disagreement(const std::string& what, const Floats& found, const Floats& expected,
                                        DType dtype) {
  const double typical = std::max(0.1, std::sqrt(dot(expected, expected) / static_cast<double>(expected.size())));
  for (size_t i = 0; i < found.size(); ++i) {
    if (std::abs(found[i] - expected[i]) <= tolerance_of(dtype) * (typical + std::abs(expected[i]))) continue;
    return fmt::format("{} has {:.6g} at element {}, where the CPU has {:.6g}", what, found[i], i, expected[i]);
  }
  return std::nullopt;
}

template <class ConcreteOp, class Visit>
void for_each_use(const PipelineRank& pp_rank, const Visit& visit) {
  for (const InstructionList* list : pp_rank.lists()) {
    for (const Instruction& instruction : *list) {
      const auto* compute = std::get_if<Compute>(&instruction);
      const auto* op = compute != nullptr ? dynamic_cast<const ConcreteOp*>(compute->op.get()) : nullptr;
      if (op != nullptr) visit(*op, *compute);
    }
  }
}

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

/// The first row reaches into a second tile of 128 tokens, and the second ends inside the first. Packed, the first
/// has two documents.
constexpr std::array<int64_t, 2> kLiveTokens{150, 37};

/// The live tokens of the output, the three gradients, the values and the output's gradient.
/// The queries, keys and values, and their gradients, have the `pitches` that they have in the job.
std::array<Floats, 6> attend(Bench bench, const AttentionOptions& options, const TensorType& queries,
                             const std::array<Pitch, 3>& pitches = {}) {
  const int64_t length = queries.shape[1];
  const auto for_each_row = [&](const Tensor& tensor, const auto& visit) {
    const int64_t width = tensor.type.elements() / tensor.size(0) / length;
    for (int64_t row = 0; row < std::min<int64_t>(tensor.size(0), kLiveTokens.size()); ++row) {
      visit(row * length * width, std::min(length, kLiveTokens.at(row)) * width, row);
    }
  };
  const auto drawn = [&](const TensorType& type, uint64_t key, const Pitch& pitch) {
    Tensor tensor = bench.make(type, pitch);
    for_each_row(tensor,
                 [&](int64_t first, int64_t count, int64_t row) { bench.draw(tensor, first, count, key + row); });
    return tensor;
  };
  const TensorType keys{queries.dtype, {queries.shape[0], length, queries.shape[2], queries.shape[4]}};
  const Tensor segments = bench.make({DType::kI32, {queries.shape[0], length}});
  for_each_row(segments, [&](int64_t first, int64_t count, int64_t row) {
    std::vector<int32_t> ids(count, 1);
    if (options.packed && row == 0) std::fill(ids.begin() + count / 8, ids.end(), 2);
    bench.put(segments, first, std::as_bytes(std::span(ids)));
  });

  KernelCall forward{};
  forward.op = std::make_shared<Attention>(options);
  forward.inputs = {drawn(queries, 10, pitches[0]), drawn(keys, 20, pitches[1]), drawn(keys, 30, pitches[2]), segments,
                    bench.make({DType::kI32, {queries.shape[0]}})};
  forward.outputs = {bench.make(queries),
                     bench.make({DType::kF32, {queries.shape[0], queries.shape[2], queries.shape[3], length}})};
  KernelCall backward = forward;
  backward.op = std::make_shared<AttentionGrad>(options);
  backward.inputs.insert(backward.inputs.end(), {forward.outputs[0], forward.outputs[1], drawn(queries, 40, {})});
  backward.outputs = {bench.make(queries, pitches[0]), bench.make(keys, pitches[1]), bench.make(keys, pitches[2])};
  bench.run({forward, backward});

  const std::array tensors{forward.outputs[0],  backward.outputs[0], backward.outputs[1],
                           backward.outputs[2], forward.inputs[2],   backward.inputs.back()};
  std::array<Floats, 6> live;
  for (size_t i = 0; i < live.size(); ++i) {
    for_each_row(tensors.at(i), [&](int64_t first, int64_t count, int64_t /*row*/) {
      bench.append(tensors.at(i), first, count, live.at(i));
    });
  }
  return live;
}

/// cuDNN draws its own dropout, which the CPU cannot repeat. But the output is linear in the values, so
/// output . its gradient = values . their gradient if, and only if, both passes drew the same mask.
std::optional<std::string> masks_differ(const std::array<Floats, 6>& live, DType dtype) {
  const double forward = dot(live[0], live[5]);
  const double backward = dot(live[4], live[3]);
  if (std::abs(forward - backward) <= tolerance_of(dtype) * std::sqrt(dot(live[0], live[0]))) return std::nullopt;
  return "attention's two passes draw different dropout masks";
}

}  // namespace

std::optional<std::string> compare_products(const PipelineRank& pp_rank, const Target& target, Device& device,
                                            Device& cpu) {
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
  return std::nullopt;
}

std::optional<std::string> compare_attention(const PipelineRank& pp_rank, const Target& target, Device& device,
                                             Device& cpu) {
  std::optional<std::string> fault;
  std::set<std::string> seen;
  for_each_use<Attention>(pp_rank, [&](const Attention& op, const Compute& use) {
    const TensorType& queries = use.inputs[0].type;
    AttentionOptions options = op.options;
    options.scale = std::min(options.scale, 1 / std::sqrt(static_cast<float>(queries.shape[4])));
    if (fault || !seen.insert(to_string(queries) + Attention(options).attributes()).second) return;
    const std::array pitches{use.inputs[0].pitch, use.inputs[1].pitch, use.inputs[2].pitch};
    if (options.dropout > 0) fault = masks_differ(attend({device, target}, options, queries, pitches), queries.dtype);

    options.dropout = 0;
    TensorType cropped = queries;
    cropped.shape[0] = std::min<int64_t>(queries.shape[0], kLiveTokens.size());
    cropped.shape[1] = std::min(queries.shape[1], kLiveTokens[0]);
    const auto expected = attend({cpu, {target.threads}}, options, cropped);
    const auto found = attend({device, target}, options, queries, pitches);
    constexpr std::array kNames{"output", "gradient of the queries", "gradient of the keys", "gradient of the values"};
    for (size_t i = 0; i < kNames.size() && !fault; ++i) {
      fault = disagreement(fmt::format("attention's {}", kNames.at(i)), found.at(i), expected.at(i), queries.dtype);
    }
  });
  return fault;
}

}  // namespace weft
