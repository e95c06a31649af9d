#include "tests/sharding/rank_run.hpp"

#include "kernels/cpu/cpu_device.hpp"

namespace weft::test {

bool expect_the_gradients_of(const PlannedJob& on_one_rank, const PlannedJob& job) {
  const auto cpu = make_cpu_device(1);
  RankRun alone(on_one_rank, 0, *cpu, nullptr);
  const StepTotals expected = alone.step(1);
  std::map<std::string, std::vector<float>> whole;
  alone.for_each_piece("exp_avg", [&](const Parameter& parameter, const Piece& piece, const auto& values) {
    std::vector<float>& tensor = whole[parameter.storage.name];
    tensor.resize(product_of(parameter.storage.shape));
    for_each_run(parameter.storage, piece.region, [&](int64_t position, int64_t at, int64_t count) {
      std::copy_n(&values[at], count, &tensor[position]);
    });
  });

  Machine machine(job.training.target);
  RankRun sharded(job, world().rank(), *machine.device, machine.transport.get());
  const StepTotals found = sharded.step(1);
  std::map<std::string, std::string> wrong;
  sharded.for_each_piece("exp_avg", [&](const Parameter& parameter, const Piece& piece, const auto& values) {
    // A small element may be the difference of terms as large as the largest, and has their rounding.
    const std::vector<float>& tensor = whole.at(parameter.storage.name);
    const double rounding = 1e-5 * std::max(1.0F, std::ranges::max(tensor));
    for_each_run(parameter.storage, piece.region, [&](int64_t position, int64_t at, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const float value = values[at + i];
        const float right = tensor[position + i];
        if (!(std::abs(value - right) <= rounding + 1e-4 * std::abs(right)))
          wrong.try_emplace(parameter.name, fmt::format("{} for {}", value, right));
      }
    });
  });
  EXPECT_THAT(wrong, ElementsAre());
  for (const auto& [name, sum] : expected.sums) EXPECT_NEAR(found.sums.at(name), sum, 1e-5 * sum) << name;
  EXPECT_NEAR(found.squared_gradient, expected.squared_gradient, 1e-4 * expected.squared_gradient);
  return world().sum(::testing::Test::HasFailure() ? 1 : 0) == 0;
}

}  // namespace weft::test
