// Kernels that only the compiler makes, against the ops that they stand for.
#include <cmath>

#include "graph/ops/attention.hpp"
#include "graph/ops/embedding.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/rope.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "kernels/products.hpp"
#include "runtime/gpu.hpp"
#include "tests/ops/op_runner.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

using Results = std::vector<Numbers>;

/// Launches the op on these inputs, and checks its other layouts too.
Results results_of(Tensors& tensors, const std::shared_ptr<const Op>& op, const std::vector<Tensor>& inputs,
                   const StepScalars& scalars = {}) {
  KernelCall call{op, inputs, {}, {}, {}, scalars};
  Types types;
  for (const Tensor& input : inputs) types.push_back(input.type);
  for (const TensorType& type : output_types(*op, types)) call.outputs.push_back(tensors.make(type));
  tensors.launch(call);
  check_layouts(tensors, call);
  Results results;
  for (const Tensor& output : call.outputs) results.push_back(tensors.read(output));
  return results;
}

Tensor drawn(Tensors& tensors, const TensorType& type, uint64_t key) {
  return tensors.make(type, random_numbers(key, type.elements()));
}

void expect_close(const Results& found, const Results& expected, double tolerance) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t output = 0; output < found.size(); ++output) {
    ASSERT_EQ(found[output].size(), expected[output].size());
    for (size_t i = 0; i < found[output].size(); ++i) {
      ASSERT_NEAR(found[output][i], expected[output][i], tolerance * (1 + std::abs(expected[output][i])))
          << "output " << output << ", element " << i;
    }
  }
}

TEST(FusedKernels, OneRopeRotatesQueriesAndKeysOfUnequalHeads) {
  const auto device = make_tested_device();
  for (const auto& [dtype, width] : {std::pair{DType::kF32, 6}, {DType::kBF16, 32}}) {
    Tensors tensors(*device);
    const Tensor queries = drawn(tensors, {dtype, {2, 3, 2, 3, width}}, 1);
    const Tensor keys = drawn(tensors, {dtype, {2, 3, 2, width}}, 2);
    const Tensor table = drawn(tensors, {DType::kF32, {4, width}}, 3);
    const Tensor positions = tensors.make({DType::kI32, {2, 3}}, {0, 1, 2, 3, 0, 1});
    const auto rope = std::make_shared<Rope>();
    EXPECT_THAT(results_of(tensors, rope, {queries, table, positions, keys}),
                ElementsAre(results_of(tensors, rope, {queries, table, positions})[0],
                            results_of(tensors, rope, {keys, table, positions})[0]));
  }
}

TEST(FusedKernels, ALossOverShardsEqualsTheOneKernel) {
  const auto device = make_tested_device();
  constexpr int64_t kShard = 1032;
  constexpr int64_t kClasses = 2 * kShard - 5;
  const StepScalars scalars{.loss_scale = 50};
  Tensors tensors(*device);
  const Numbers logits = random_numbers(1, 6 * kShard);
  const Tensor targets = tensors.make({DType::kI32, {3}}, {kClasses - 1, kNoTarget, 4});
  const auto loss = std::make_shared<LogitLoss>(kClasses, 1.0F);
  const Results whole =
      results_of(tensors, loss, {tensors.make({DType::kF32, {3, 2 * kShard}}, logits), targets}, scalars);

  const auto shard_of = [](const Numbers& all, int64_t shard) {
    return tabulate(3 * kShard, [&](int64_t i) { return all[(i / kShard * 2 + shard) * kShard + i % kShard]; });
  };
  std::vector<Tensor> shards;
  Numbers statistics;
  for (const int64_t shard : {0, 1}) {
    shards.emplace_back(tensors.make({DType::kF32, {3, kShard}}, shard_of(logits, shard))).origin[1] = shard * kShard;
    const Numbers own = results_of(tensors, std::make_shared<LogitStats>(kClasses), {shards.back(), targets})[0];
    statistics.insert(statistics.end(), own.begin(), own.end());
  }
  double total = 0;
  for (const int64_t shard : {0, 1}) {
    const Results own =
        results_of(tensors, loss, {shards[shard], targets, tensors.make({DType::kF32, {2, 3}}, statistics)}, scalars);
    expect_close({own[1]}, {shard_of(whole[1], shard)}, 1e-5);
    total += own[0][0];
  }
  EXPECT_NEAR(total, whole[0][0], 1e-4);
}

TEST(FusedKernels, AnEmbeddingsGradientSumsRareAndFrequentIdsOfItsShard) {
  const auto device = make_tested_device();
  for (const int64_t tokens : {1, 16, 17, 700}) {
    Tensors tensors(*device);
    const Numbers ids = tabulate(tokens, [](int64_t i) { return i % 2 == 0 ? 150 : i * 37 % 400; });
    const Numbers incoming = tabulate(tokens * 8, [](int64_t i) { return i % 5; });
    Tensor gradient = tensors.make({DType::kF32, {200, 8}});
    gradient.origin[0] = 100;
    tensors.launch(
        {std::make_shared<EmbeddingGrad>(400, 111),
         {tensors.make({DType::kI32, {1, tokens}}, ids), tensors.make({DType::kBF16, {1, tokens, 8}}, incoming)},
         {gradient},
         {},
         {},
         {}});
    EXPECT_EQ(tensors.read(gradient),
              tabulate(1600,
                       [&](int64_t at) {
                         const int64_t id = 100 + at / 8;
                         return sum(tokens, [&](int64_t i) {
                           return static_cast<int64_t>(ids[i]) == id && id != 111 ? incoming[i * 8 + at % 8] : 0;
                         });
                       }))
        << tokens << " tokens";
  }
}

KernelCall product_call(Tensors& tensors, const MatrixForm& form, Epilogue epilogue) {
  const auto matrix = [&](int64_t elements, int index) {
    return drawn(tensors, {DType::kBF16, {elements / form.row_width(index), form.row_width(index)}}, index);
  };
  KernelCall call{std::make_shared<Product>(form, epilogue),
                  {matrix(form.m * form.k, 0), matrix(form.k * form.n, 1)},
                  {},
                  {},
                  {},
                  {}};
  const bool has_sums = epilogue == Epilogue::kLhsSums || epilogue == Epilogue::kRhsSums;
  call.outputs = {drawn(tensors, {has_sums ? DType::kF32 : DType::kBF16, {form.m, form.n}}, 3)};
  if (epilogue == Epilogue::kGeluGradient) call.inputs.push_back(matrix(form.m * form.n, 2));
  if (epilogue == Epilogue::kGelu) {
    call.inputs.push_back(drawn(tensors, {DType::kBF16, {form.n}}, 4));
    call.outputs.push_back(tensors.make(call.outputs[0].type));
  }
  if (has_sums) {
    call.outputs.push_back(drawn(tensors, {DType::kF32, {epilogue == Epilogue::kLhsSums ? form.m : form.n}}, 5));
    call.addends = call.outputs;
  }
  call.addends.resize(call.outputs.size());
  return call;
}

TEST(FusedKernels, AProductsEpilogueEqualsTheOpThatItTookIn) {
  const auto device = make_tested_device();
  for (const Epilogue epilogue : {Epilogue::kGelu, Epilogue::kGeluGradient, Epilogue::kLhsSums, Epilogue::kRhsSums}) {
    for (const auto& [width, adds] : {std::pair{24, true}, {24, false}, {7, true}}) {
      const MatrixForm form{40, width, 16, epilogue >= Epilogue::kLhsSums, epilogue == Epilogue::kGelu};
      Tensors tensors(*device);
      std::array<Results, 2> results;
      for (const int apart : {0, 1}) {
        KernelCall call = product_call(tensors, form, epilogue);
        if (!adds) call.addends.assign(call.outputs.size(), {});
        if (apart == 0) tensors.launch(call);
        for (int half = 0; half < 2 * apart; ++half) tensors.launch(split_epilogue(call).at(half));
        for (const Tensor& output : call.outputs) results.at(apart).push_back(tensors.read(output));
      }
      SCOPED_TRACE(fmt::format("epilogue {}, width {}", static_cast<int>(epilogue), width));
      expect_close(results[0], results[1], 2e-2);
    }
  }
}

/// The output and the three gradients, on rows of documents of 1 to `longest` tokens with some padding between them.
Results attend_to_documents(Device& device, const Target& target, int64_t longest) {
  constexpr int64_t kLength = 300;
  Numbers segments;
  int64_t documents = 0;
  while (std::ssize(segments) < 2 * kLength) {
    const int64_t room = kLength - std::ssize(segments) % kLength;
    ++documents;
    segments.insert(segments.end(), std::min(room, 1 + documents * 7 % longest), static_cast<double>(documents % 5));
  }
  Tensors tensors(device, target);
  const TensorType queries{DType::kBF16, {2, kLength, 1, 2, 16}};
  const TensorType keys{DType::kBF16, {2, kLength, 1, 16}};
  const AttentionOptions options{.scale = 0.25F, .packed = true};
  KernelCall forward{std::make_shared<Attention>(options),
                     {drawn(tensors, queries, 1), drawn(tensors, keys, 2), drawn(tensors, keys, 3),
                      tensors.make({DType::kI32, {2, kLength}}, segments), tensors.make({DType::kI32, {2}}, {0, 1})},
                     {tensors.make(queries), tensors.make({DType::kF32, {2, 1, 2, kLength}})},
                     {},
                     {},
                     {}};
  KernelCall backward{std::make_shared<AttentionGrad>(options),
                      forward.inputs,
                      {tensors.make(queries), tensors.make(keys), tensors.make(keys)},
                      {},
                      {},
                      {}};
  backward.inputs.insert(backward.inputs.end(), {forward.outputs[0], forward.outputs[1], drawn(tensors, queries, 4)});
  const Kernel there = tensors.prepare(forward);
  const Kernel back = tensors.prepare(backward);
  EXPECT_EQ(device.make_room_for_documents(documents), target.is_gpu() && device.notices().empty());
  EXPECT_FALSE(device.make_room_for_documents(documents));
  there(forward);
  back(backward);
  return {tensors.read(forward.outputs[0]), tensors.read(backward.outputs[0]), tensors.read(backward.outputs[1]),
          tensors.read(backward.outputs[2])};
}

TEST(FusedKernels, PackedAttentionOnAGpuMakesRoomForManyDocuments) {
  if (!tested_target().is_gpu()) GTEST_SKIP() << "it compares a GPU with the CPU";
  for (const int64_t longest : {1, 40}) {
    expect_close(attend_to_documents(*make_tested_device(), tested_target(), longest),
                 attend_to_documents(*make_cpu_device(kTestThreads), {kTestThreads}, longest), 6e-2);
  }
}

/// In the emulation, whose stand-in for cuBLASLt says in tests/cuda/cublas_lt.cpp how many hours each choice takes.
class TimedProducts : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* words = std::getenv("WEFT_EMULATION");
    if (words == nullptr || std::string_view(words) != "timed") GTEST_SKIP() << "it needs the emulation's clock";
  }

  static double hours(const Target& target, const MatrixForm& form, Epilogue epilogue,
                      bool is_beside_collectives = false) {
    const auto device = open_gpu(0)->make_device(target);
    Tensors tensors(*device, target);
    KernelCall call = product_call(tensors, form, epilogue);
    call.is_beside_collectives = true;
    const Kernel kernel = tensors.prepare(call);
    call.is_beside_collectives = is_beside_collectives;
    const std::array marks{device->create_event(true), device->create_event(true)};
    device->record(marks[0], Stream::kCompute);
    kernel(call);
    device->record(marks[1], Stream::kCompute);
    device->synchronize(Stream::kCompute);
    return std::round(device->seconds_between(marks[0], marks[1]) / 3600);
  }

  static constexpr MatrixForm kLarge{128, 128, 4096, true, false};
  static constexpr Target kFree{1, DeviceKind::kCuda};
};

TEST_F(TimedProducts, ALargeOneTakesTheFastestChoiceUnlessItsBitsMustRepeat) {
  EXPECT_EQ(hours(kFree, kLarge, Epilogue::kNone), 2);
  EXPECT_EQ(hours(kFree, {128, 128, 64}, Epilogue::kNone), 4);
  EXPECT_EQ(hours({.device = DeviceKind::kCuda, .deterministic = true}, kLarge, Epilogue::kNone), 4);
  EXPECT_EQ(hours({.device = DeviceKind::kCuda, .repeats_products = true}, kLarge, Epilogue::kNone), 4);
}

TEST_F(TimedProducts, AnEpilogueIsTakenOnlyWhereItWins) {
  EXPECT_EQ(hours(kFree, kLarge, Epilogue::kGelu), 1);
  EXPECT_EQ(hours(kFree, kLarge, Epilogue::kLhsSums), 2);
}

TEST_F(TimedProducts, BesideACollectiveOneCountsOnFewerMultiprocessors) {
  EXPECT_EQ(hours(kFree, {128, 128, 64}, Epilogue::kNone, true), 8);
}

}  // namespace
}  // namespace weft::test
