#include "tests/ops/op_runner.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "base/half.hpp"
#include "base/random.hpp"
#include "compile/passes/passes.hpp"
#include "graph/autodiff.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "plan/planner.hpp"
#include "runtime/executor.hpp"
#include "runtime/gpu.hpp"
#include "target/workspace.hpp"

namespace weft::test {
namespace {

constexpr float kLossWeight = 2;
constexpr StepScalars kScalars{kSeed, kStep};

/// Input i is value i, and the random ones are parameters, so that they get gradients.
Graph graph_of(const OpCase& row, DType precision) {
  Graph graph;
  graph.layers = {row.name};
  Values inputs;
  for (const OpInput& input : row.inputs) {
    if (!input.fixed.empty()) {
      inputs.push_back(row.is_compiled ? graph.add_input(input.batch, input.shape)
                                       : graph.add_value({{input.fixed_dtype, input.shape}, Source::kBatch, 0}));
      continue;
    }
    inputs.push_back(graph.add_value({{precision, input.shape}, Source::kParameter, count_of(graph.parameters)}));
    Parameter& parameter = graph.parameters.emplace_back();
    parameter.name = std::to_string(inputs.back());
    for (const int64_t size : input.shape) parameter.dims.push_back({"", size});
  }
  const GraphOptions options;
  SharedValues shared;
  LayerBuilder builder(graph, options, shared);
  graph.result = row.emit(builder, inputs);
  // With a weight, which the head's gradients must follow.
  if (row.is_compiled) builder.add_total({kLossName, graph.result, kLossWeight});
  return graph;
}

Types types_of(const std::vector<Tensor>& tensors) {
  Types types;
  for (const Tensor& tensor : tensors) types.push_back(tensor.type);
  return types;
}

void check_addend(Tensors& tensors, KernelCall call, int output) {
  const TensorType type = call.outputs[output].type;
  const Numbers plain = tensors.read(call.outputs[output]);
  Numbers added(plain.size());
  for (size_t i = 0; i < added.size(); ++i) added[i] = static_cast<double>(i % 7);
  for (const bool in_place : {false, true}) {
    for (Tensor& tensor : call.outputs) tensor = tensors.make(tensor.type);
    call.addends[output] = tensors.make(type, added);
    if (in_place) call.outputs[output] = call.addends[output];
    tensors.launch(call);
    const Numbers sums = tensors.read(call.outputs[output]);
    for (size_t i = 0; i < sums.size(); ++i) {
      ASSERT_NEAR(sums[i], plain[i] + added[i], (type.dtype == DType::kBF16 ? 1e-2 : 1e-5) * (7 + std::abs(plain[i])))
          << call.op->name() << " with an addend to output " << output;
    }
  }
  // A step's first microbatch leaves out the addend that the kernel was prepared with.
  const Kernel kernel = tensors.prepare(call);
  call.addends[output].address = {};
  kernel(call);
  const Numbers written = tensors.read(call.outputs[output]);
  for (size_t i = 0; i < written.size(); ++i)
    ASSERT_NEAR(written[i], plain[i], 1e-2 * (1 + std::abs(plain[i]))) << call.op->name() << " without its addend";
}

OpResult interpret(Device& device, const Target& target, Graph graph, const std::vector<Numbers>& inputs,
                   const Numbers& incoming) {
  Tensors tensors(device, target);
  std::map<ValueId, Tensor> held;
  for (int i = 0; i < count_of(inputs); ++i) held[i] = tensors.make(graph.values[i].type, inputs[i]);
  const ValueId seed = graph.add_value({graph.values[graph.result].type, Source::kBatch, 0});
  held[seed] = tensors.make(graph.values[seed].type, incoming);
  Plan one_stage;
  one_stage.stage_of_unit.resize(graph.layer_of_unit.size());
  if (!incoming.empty()) graph = fuse_rotations(differentiate(std::move(graph), seed), one_stage);
  verify(graph);

  OpResult result{{}, std::vector<Numbers>(inputs.size()), {}};
  for (const Node& node : graph.nodes) {
    KernelCall call{node.op, {}, {}, std::vector<Tensor>(node.outputs.size()), {}, kScalars};
    for (const ValueId id : node.inputs) call.inputs.push_back(held.at(id));
    for (const ValueId id : node.outputs) call.outputs.push_back(held[id] = tensors.make(graph.values[id].type));
    tensors.launch(call);
    result.kernels.insert(node.op->name());
    check_layouts(tensors, call);
    for (int output = 0; output < count_of(node.outputs); ++output) {
      if (node.op->takes_addend(output)) check_addend(tensors, call, output);
    }
  }
  result.output = tensors.read(held.at(graph.result));
  for (const GradientTerm& term : graph.gradients) {
    const Numbers values = tensors.read(held.at(term.value));
    Numbers& sums = result.gradients[std::stoi(graph.parameters[term.parameter].name)];
    sums.resize(values.size());
    std::ranges::transform(values, sums, sums.begin(), std::plus());
  }
  return result;
}

OpResult compile_and_run(Device& device, const Target& target, const OpCase& row, const Graph& graph,
                         const std::vector<Numbers>& inputs, double incoming) {
  Plan plan = make_plan(graph, Mesh::for_training(1, 1, 1), target);
  plan.most_logits_bytes = 1;  // the shortest runs, so that there are several and the last is partial
  Program program = compile(graph, plan, Passes::kForwardAndBackward);
  PipelineRank& pp_rank = program.pp_ranks.front();
  pp_rank.update.clear();
  Arena arena(device, pp_rank.arena_bytes);
  Executor executor(program, 0, arena, nullptr);
  for (const ParameterShard& shard : pp_rank.parameters) {
    const Numbers& values = inputs[std::stoi(shard.parameter.name)];
    arena.write({pp_rank.offset_of(shard.weight)}, shard.weight.type.dtype, 0,
                std::vector<float>(values.begin(), values.end()));
  }
  for (const OpInput& input : row.inputs) {
    if (!input.fixed.empty()) std::ranges::copy(input.fixed, executor.input(input.batch, 0).begin());
  }
  OpResult result{{executor.run({kSeed, kStep, static_cast<float>(incoming) / kLossWeight}).sums.at(kLossName)},
                  std::vector<Numbers>(inputs.size()),
                  {}};
  for (const ParameterShard& shard : pp_rank.parameters) {
    std::vector<float> gradient(shard.gradient.type.elements());
    arena.read({pp_rank.offset_of(shard.gradient)}, DType::kF32, 0, gradient);
    result.gradients[std::stoi(shard.parameter.name)].assign(gradient.begin(), gradient.end());
  }
  for (const InstructionList* list : {&pp_rank.stages[0].forward, &pp_rank.stages[0].backward}) {
    for (const Instruction& instruction : *list) {
      if (const auto* compute = std::get_if<Compute>(&instruction)) result.kernels.insert(compute->op->name());
    }
  }
  return result;
}

}  // namespace

Target tested_target() {
  const char* device = std::getenv("WEFT_TEST_DEVICE");
  return {kTestThreads, device != nullptr && std::string_view(device) == "cuda" ? DeviceKind::kCuda : DeviceKind::kCpu};
}

std::unique_ptr<Device> make_tested_device() {
  return tested_target().is_gpu() ? open_gpu(0)->make_device(tested_target()) : make_cpu_device(kTestThreads);
}

Numbers random_numbers(uint64_t key, int64_t count) {
  std::vector<float> draws(count);
  draw_normals(key, 0, count, draws.data());
  Numbers values;
  for (const float draw : draws) {
    BFloat16 rounded{};
    narrow(draw, rounded);
    values.push_back(widen(rounded));
  }
  return values;
}

Tensor Tensors::make(const TensorType& type, const Numbers& values) {
  std::vector<std::byte> bytes(type.bytes(), std::byte{0xff});
  if (type.dtype == DType::kI32) {
    const std::vector<int32_t> integers(values.begin(), values.end());
    std::ranges::copy(std::as_bytes(std::span(integers)), bytes.begin());
  } else {
    from_floats(type.dtype, std::vector<float>(values.begin(), values.end()).data(), std::ssize(values), bytes.data());
  }
  const DeviceAddress address{memory_.emplace_back(device_.allocate(type.bytes())).get()};
  device_.upload(Stream::kCompute, address, bytes);
  device_.synchronize(Stream::kCompute);
  return {address, type, Shape(type.rank())};
}

Tensor Tensors::make_columns(const TensorType& type, const Numbers& values, int64_t width, int64_t others) {
  const int64_t stride = width + others;
  Numbers all(type.elements() / width * stride, NAN);
  for (int64_t i = 0; i < std::ssize(values); ++i) all[i / width * stride + others + i % width] = values[i];
  const DeviceAddress first = make({type.dtype, {std::ssize(all)}}, all).address + others * size_of(type.dtype);
  return {first, type, Shape(type.rank()), {width, stride}};
}

Numbers Tensors::read(const Tensor& tensor) const {
  const int64_t count = tensor.pitch.extent(tensor.type.elements());
  std::vector<std::byte> bytes(count * size_of(tensor.type.dtype));
  device_.download(Stream::kCompute, bytes, tensor.address);
  device_.synchronize(Stream::kCompute);
  const auto* integers = reinterpret_cast<const int32_t*>(bytes.data());
  if (tensor.type.dtype == DType::kI32) return {integers, integers + count};
  std::vector<float> values(count);
  to_floats(tensor.type.dtype, bytes.data(), count, values.data());
  Numbers own;
  int64_t overwritten = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!tensor.pitch.is_strided() || i % tensor.pitch.stride < tensor.pitch.width) {
      own.push_back(values[i]);
    } else if (!std::isnan(values[i])) {
      ++overwritten;
    }
  }
  EXPECT_EQ(overwritten, 0) << "elements of other columns were written";
  return own;
}

Kernel Tensors::prepare(KernelCall& call) {
  call.addends.resize(call.outputs.size());
  call.workspace = make({DType::kF32, {ceil_div(workspace_bytes(*call.op, types_of(call.inputs), target_), 4)}});
  return device_.prepare(call);
}

void Tensors::launch(KernelCall call) { prepare(call)(call); }

void check_layouts(Tensors& tensors, const KernelCall& launched) {
  KernelCall call = launched;
  const Types inputs = types_of(call.inputs);
  bool differs = false;
  for (int operand = 0; operand < count_of(inputs) + count_of(call.outputs); ++operand) {
    const int output = operand - count_of(inputs);
    Tensor& tensor = output < 0 ? call.inputs[operand] : call.outputs[output];
    const Numbers values = output < 0 && tensor.type.dtype != DType::kI32 ? tensors.read(tensor) : Numbers{};
    if (output >= 0) tensor = tensors.make(tensor.type);
    for (const int64_t width : {token_width(tensor.type), tensor.type.rank() > 0 ? tensor.size(-1) : 0}) {
      if (width == 0 || tensor.pitch.is_strided() || !call.op->takes_pitch(inputs, operand, width)) continue;
      tensor = tensors.make_columns(tensor.type, values, width, int64_t{8} * (1 + operand % 3));
      differs = true;
    }
    const int spent = output >= 0 ? call.op->overwrites(output) : kNone;
    if (spent >= 0) tensor = call.inputs[spent];
  }
  if (!differs) return;
  tensors.launch(call);
  for (size_t output = 0; output < call.outputs.size(); ++output) {
    const Numbers expected = tensors.read(launched.outputs[output]);
    const Numbers found = tensors.read(call.outputs[output]);
    const double tolerance = inputs[0].dtype == DType::kBF16 ? 2e-2 : 1e-4;  // a library may take another kernel
    for (size_t i = 0; i < found.size(); ++i) {
      ASSERT_NEAR(found[i], expected[i], tolerance * (1 + std::abs(expected[i])))
          << call.op->name() << " on columns, output " << output << ", element " << i;
    }
  }
}

OpResult run_case(Device& device, const Target& target, const OpCase& row, DType precision,
                  const std::vector<Numbers>& inputs, const Numbers& incoming) {
  const Graph graph = graph_of(row, precision);
  return row.is_compiled ? compile_and_run(device, target, row, graph, inputs, incoming.at(0))
                         : interpret(device, target, graph, inputs, row.has_gradient ? incoming : Numbers{});
}

}  // namespace weft::test
