#include "graph/ops/attention.hpp"
#include "launch/self_test_bench.hpp"

namespace weft {
namespace self_test {
namespace {

/// The first row reaches into a second tile of 128 tokens, and the second ends inside the first. Packed, the first
/// has two documents.
constexpr std::array<int64_t, 2> kLiveTokens{150, 37};

/// Where a piece's queries start, so that some of them are live, and see keys before the piece.
constexpr int64_t kFirstOfPiece = 40;

/// Each distance up to a reach has a bucket of its own.
void add_table(Bench& bench, KernelCall& call) {
  constexpr int64_t kDistances = 41;
  const Tensor table = bench.make({call.inputs[0].type.dtype, {kDistances, call.inputs[0].size(2)}});
  bench.draw(table, 0, table.type.elements(), 50);
  Floats own(kDistances);
  std::iota(own.begin(), own.end(), 0.0F);
  const Tensor buckets = bench.make({DType::kF32, {kDistances}});
  bench.put(buckets, 0, std::as_bytes(std::span(own)));
  call.inputs.insert(call.inputs.end(), {table, buckets});
}

/// The live tokens of the output, the three gradients, the values and the output's gradient; and the
/// gradient of a table, if it has one.
/// The queries, keys and values, and their gradients, have the `pitches` that they have in the job.
std::array<Floats, 7> attend(Bench bench, const AttentionOptions& options, const TensorType& queries, int64_t key_count,
                             int64_t first_query, const std::array<Pitch, 3>& pitches = {}) {
  const int64_t length = queries.shape[1];
  const auto for_each_row = [&](const Tensor& tensor, const auto& visit) {
    const int64_t width = tensor.type.elements() / tensor.size(0) / tensor.size(1);
    const int64_t skipped = tensor.type.rank() == queries.rank() ? first_query : 0;
    for (int64_t row = 0; row < std::min<int64_t>(tensor.size(0), kLiveTokens.size()); ++row) {
      visit(row * tensor.size(1) * width, std::min(tensor.size(1), kLiveTokens.at(row) - skipped) * width, row);
    }
  };
  const auto drawn = [&](const TensorType& type, uint64_t key, const Pitch& pitch) {
    Tensor tensor = bench.make(type, pitch);
    for_each_row(tensor,
                 [&](int64_t first, int64_t count, int64_t row) { bench.draw(tensor, first, count, key + row); });
    return tensor;
  };
  const TensorType keys{queries.dtype, {queries.shape[0], key_count, queries.shape[2], queries.shape[4]}};
  const Tensor segments = bench.make({DType::kI32, {queries.shape[0], key_count}});
  for_each_row(segments, [&](int64_t first, int64_t count, int64_t row) {
    std::vector<int32_t> ids(count, 1);
    if (options.packed && row == 0) std::fill(ids.begin() + count / 8, ids.end(), 2);
    bench.put(segments, first, std::as_bytes(std::span(ids)));
  });

  KernelCall forward{};
  forward.op = std::make_shared<Attention>(options);
  forward.inputs = {drawn(queries, 10, pitches[0]), drawn(keys, 20, pitches[1]), drawn(keys, 30, pitches[2]), segments,
                    bench.make({DType::kI32, {queries.shape[0]}})};
  forward.inputs[0].origin[1] = first_query;
  forward.outputs = {bench.make(queries),
                     bench.make({DType::kF32, {queries.shape[0], queries.shape[2], queries.shape[3], length}})};
  if (options.shaping.has_table) add_table(bench, forward);
  KernelCall backward = forward;
  backward.op = std::make_shared<AttentionGrad>(options);
  backward.inputs.insert(backward.inputs.begin() + 5, {forward.outputs[0], forward.outputs[1], drawn(queries, 40, {})});
  backward.outputs = {bench.make(queries, pitches[0]), bench.make(keys, pitches[1]), bench.make(keys, pitches[2])};
  if (options.shaping.has_table) backward.outputs.push_back(bench.make({DType::kF32, forward.inputs[5].type.shape}));
  bench.run({forward, backward});

  const std::array tensors{forward.outputs[0],  backward.outputs[0], backward.outputs[1],
                           backward.outputs[2], forward.inputs[2],   backward.inputs[7]};
  std::array<Floats, 7> live;
  if (options.shaping.has_table) bench.append(backward.outputs[3], 0, backward.outputs[3].type.elements(), live.back());
  for (size_t i = 0; i < tensors.size(); ++i) {
    for_each_row(tensors.at(i), [&](int64_t first, int64_t count, int64_t /*row*/) {
      bench.append(tensors.at(i), first, count, live.at(i));
    });
  }
  return live;
}

/// cuDNN draws its own dropout, which the CPU cannot repeat. But the output is linear in the values, so
/// output . its gradient = values . their gradient if, and only if, both passes drew the same mask.
std::optional<std::string> masks_differ(const std::array<Floats, 7>& live, DType dtype) {
  const double forward = dot(live[0], live[5]);
  const double backward = dot(live[4], live[3]);
  if (std::abs(forward - backward) <= tolerance_of(dtype) * std::sqrt(dot(live[0], live[0]))) return std::nullopt;
  return "attention's two passes draw different dropout masks";
}

}  // namespace
}  // namespace self_test

std::optional<std::string> compare_attention(const PipelineRank& pp_rank, const Target& target, Device& device,
                                             Device& cpu) {
  using namespace self_test;
  std::optional<std::string> fault;
  std::set<std::string> seen;
  for_each_use<Attention>(pp_rank, [&](const Attention& op, const Compute& use) {
    const TensorType& queries = use.inputs[0].type;
    AttentionOptions options = op.options;
    options.scale = std::min(options.scale, 1 / std::sqrt(static_cast<float>(queries.shape[4])));
    if (options.queries == Queries::kLate) options.queries = Queries::kEarly;
    const int64_t keys = use.inputs[1].type.shape[1];
    const int64_t first = options.queries == Queries::kOther ? 0 : std::min(kFirstOfPiece, keys - queries.shape[1]);
    if (fault || !seen.insert(to_string(queries) + Attention(options).attributes()).second) return;
    const std::array pitches{use.inputs[0].pitch, use.inputs[1].pitch, use.inputs[2].pitch};
    if (options.dropout > 0)
      fault = masks_differ(attend({device, target}, options, queries, keys, first, pitches), queries.dtype);

    options.dropout = 0;
    TensorType cropped = queries;
    cropped.shape[0] = std::min<int64_t>(queries.shape[0], kLiveTokens.size());
    cropped.shape[1] = std::min(queries.shape[1], kLiveTokens[0] - first);
    const auto expected = attend({cpu, {target.threads}}, options, cropped, std::min(keys, kLiveTokens[0]), first);
    const auto found = attend({device, target}, options, queries, keys, first, pitches);
    constexpr std::array kNames{"output", "gradient of the queries", "gradient of the keys", "gradient of the values"};
    for (size_t i = 0; i < kNames.size() && !fault; ++i) {
      fault = disagreement(fmt::format("attention's {}", kNames.at(i)), found.at(i), expected.at(i), queries.dtype);
    }
    if (!fault)
      fault = disagreement("attention's gradient of the biases", found.back(), expected.back(), queries.dtype);
  });
  return fault;
}

}  // namespace weft
