#include "base/half.hpp"
#include "base/random.hpp"
#include "compile/lower_reshard.hpp"
#include "compile/passes/passes.hpp"
#include "mesh/notation.hpp"
#include "program/verify.hpp"
#include "runtime/executor.hpp"
#include "tests/all_specs.hpp"
#include "tests/sharding/ranks.hpp"

namespace weft::test {
namespace {

/// Each element's place in the whole tensor.
std::vector<int64_t> positions_of(const Shape& whole, const ShardSpec& spec, const Mesh& mesh) {
  const Shape local = local_shape(whole, spec, mesh);
  const Shape origin = shard_origin(local, spec, mesh, world().rank());
  std::vector<int64_t> positions{0};
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    for (const int64_t outer : std::exchange(positions, {})) {
      for (int64_t i = 0; i < local[dim]; ++i) positions.push_back(outer * whole[dim] + origin[dim] + i);
    }
  }
  return positions;
}

/// Small enough that bf16 sums the terms exactly, where the tensor is in bf16.
float term_at(int64_t position, int term, DType dtype) {
  return static_cast<float>(mix64(position * 8 + term) % (dtype == DType::kBF16 ? 32 : 1 << 20));
}

/// Runs the routes from one spec to all of them as one program, and counts those that leave any wrong element.
int wrong_routes(Machine& machine, const Mesh& mesh, const TensorType& type, const ShardSpec& from,
                 const std::vector<ShardSpec>& targets) {
  Program program{mesh, {1, hardware().resources().device}};
  PipelineRank& pp_rank = program.pp_ranks.emplace_back();
  pp_rank.stages.push_back({0, {"routes"}, {}, {}, {}});
  pp_rank.timeline = {{ActionKind::kForward}};
  pp_rank.totals = pp_rank.add_buffer("totals", Pool::kState, {DType::kF64, {3}});
  const auto buffer = [&](const ShardSpec& spec, Pool pool) {
    return pp_rank.add_buffer("value", pool, {type.dtype, local_shape(type.shape, spec, mesh)}, spec);
  };
  const Operand input = buffer(from, Pool::kState);
  ReshardPlanner planner(mesh);
  std::vector<Operand> outputs;
  for (const ShardSpec& to : targets) {
    Operand& value = outputs.emplace_back(input);
    for (const ReshardStep& step : planner.route(type, from, to).steps) {
      const Operand next = buffer(step.to, step.to == to ? Pool::kState : Pool::kScratch);
      std::ranges::copy(lower_reshard(step, std::exchange(value, next), next, program, pp_rank),
                        std::back_inserter(pp_rank.stages[0].forward));
    }
  }
  program = allocate(std::move(program));
  verify_instructions(program);
  verify_memory(program);

  const PipelineRank& placed = program.pp_ranks[0];
  Arena arena(*machine.device, placed.arena_bytes);
  std::vector<float> values;
  for (const int64_t position : positions_of(type.shape, from, mesh)) {
    values.push_back(term_at(position, mesh.coordinate(world().rank(), from.partial), type.dtype));
  }
  arena.write({placed.offset_of(input)}, type.dtype, 0, values);
  Executor(program, world().rank(), arena, machine.transport.get()).run({});

  // What each group of ranks holds of a partial sum is added up here, apart from the transport.
  std::vector<uint64_t> sums;
  std::vector<std::pair<size_t, uint64_t>> expected;
  std::vector<size_t> ends;
  for (size_t i = 0; i < targets.size(); ++i) {
    const std::vector<int64_t> positions = positions_of(type.shape, targets[i], mesh);
    values.resize(positions.size());
    arena.read({placed.offset_of(outputs[i])}, type.dtype, 0, values);
    const size_t first = sums.size() + positions.size() * mesh.coordinate(world().rank(), without(mesh.stage_axes(),
                                                                                                  targets[i].partial));
    sums.resize(sums.size() + positions.size() * mesh.ranks() / mesh.size(targets[i].partial));
    for (size_t at = 0; at < positions.size(); ++at) {
      sums[first + at] = values[at] >= 0 ? static_cast<uint64_t>(values[at]) : 1U << 30;
      float whole = 0;
      for (int term = 0; term < mesh.size(from.partial); ++term) whole += term_at(positions[at], term, type.dtype);
      expected.emplace_back(first + at, static_cast<uint64_t>(whole));
    }
    ends.push_back(expected.size());
  }
  world().sum(sums);
  int wrong = 0;
  for (size_t i = 0; i < targets.size(); ++i) {
    const bool is_right = std::all_of(&expected[i == 0 ? 0 : ends[i - 1]], expected.data() + ends[i],
                                      [&](const auto& pair) { return sums[pair.first] == pair.second; });
    EXPECT_TRUE(is_right) << to_string(from, mesh) << " to " << to_string(targets[i], mesh) << " on rank "
                          << world().rank();
    wrong += is_right ? 0 : 1;
  }
  return wrong;
}

Mesh test_mesh() {
  const std::map<int, const char*> meshes{{4, "pp=1,a=2,b=2"}, {6, "pp=1,a=2,b=3"}, {8, "pp=1,a=2,b=2,c=2"}};
  return parse_mesh(meshes.at(world().size()));
}

TEST(Routes, EveryPairOfSpecsLeavesTheRightElementsOnEveryRank) {
  const int64_t ranks = world().size();
  Shape shape{ranks, 2 * ranks, ranks};
  shape.resize(setting("WEFT_TEST_DIMENSIONS", 2));
  // Equal axes favour steps over several at once, and unequal ones with a latency favour other routes.
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    std::vector<MeshAxis> axes = test_mesh().axes();
    if (dtype == DType::kBF16) axes[1].link = {30, 4};
    const Mesh mesh(axes);
    Machine machine({});
    const std::vector<ShardSpec> specs = all_specs(mesh.stage_axes(), count_of(shape));
    int64_t wrong = 0;
    for (size_t i = 0; i < specs.size() && wrong == 0; ++i)
      wrong = world().sum(wrong_routes(machine, mesh, {dtype, shape}, specs[i], specs));
  }
}

TEST(Routes, TensorsLargerThanATransportsPiecesArriveWhole) {
  const Mesh mesh = test_mesh();
  Machine machine({});
  const std::vector targets{parse_spec("R,R", mesh), parse_spec("R,b", mesh), parse_spec("b,R+P(a)", mesh)};
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    EXPECT_EQ(wrong_routes(machine, mesh, {dtype, {1002, 798}}, parse_spec("R,R+P(a*b)", mesh), targets), 0);
  }
}

}  // namespace
}  // namespace weft::test
