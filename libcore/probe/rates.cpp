#include "probe/rates.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.hpp"
#include "base/text.hpp"
#include "plan/planner.hpp"
#include "runtime/executor.hpp"
#include "target/cost_model.hpp"

namespace weft {
namespace {

constexpr int64_t kNarrowest = 64;
constexpr int64_t kWidest = 4096;
constexpr int64_t kUsualHead = 64;
constexpr double kSlowStep = 0.12;
constexpr double kTooSlowToRepeat = 2;

/// A model of one block, on two rows as long as it is wide.
struct Trial {
  int64_t width;
  int64_t head = kUsualHead;
  bool has_dropout = false;  ///< then it is a GPT-2, and otherwise a Llama

  [[nodiscard]] std::string config() const {
    return fmt::format(R"({{"model_type": "{}", "vocab_size": {}, "hidden_size": {}, "intermediate_size": {},
        "num_hidden_layers": 1, "num_attention_heads": {}, "max_position_embeddings": {}}})",
                       has_dropout ? "gpt2" : "llama", 4 * width, width, 3 * width, width / head, width);
  }
};

/// FLOPs or bytes, and the seconds that they took.
struct Tally {
  double amount = 0, seconds = 0;
  double calls = 0;

  void add(double more, double taken) { *this = {amount + more, seconds + taken, calls + 1}; }
  void add(const Tally& other) { *this = {amount + other.amount, seconds + other.seconds, calls + other.calls}; }
  [[nodiscard]] double rate(double launch) const { return amount / std::max(seconds - calls * launch, seconds / 4); }
};

struct Timings {
  Tally products, attention;
  double flops_over_size = 0;
  std::map<std::string, Tally> others;
  double shortest = 1;
  double step = 0;
  double spread = 0;  ///< half of how far an instruction differs from one step to the next, summed

  void add(const Compute& compute, double seconds) {
    const Types inputs = compute.input_types();
    const Types outputs = compute.output_types();
    const Op& op = *compute.op;
    shortest = std::min(shortest, seconds);
    step += seconds;
    if (!op.multiplies_matrices()) {
      const bool has_addend = std::ranges::any_of(compute.addends, &Operand::present);
      return others[std::string(op.name())].add(op.traffic(inputs, outputs, has_addend), seconds);
    }
    const double size = product_size(op, inputs);
    (size > 0 ? products : attention).add(op.flops(inputs, outputs), seconds);
    if (size > 0) flops_over_size += op.flops(inputs, outputs) / size;
  }
};

/// Zeros would draw less power than real weights do, and flatter a GPU.
void fill_weights(const PipelineRank& pp_rank, Arena& arena) {
  std::vector<float> values(1 << 18);
  draw_normals(1, 0, std::ssize(values), values.data());
  for (float& value : values) value *= 0.02F;
  for (const Chunk& chunk : pp_rank.chunks) {
    for (const Operand& weights : {chunk.weight, chunk.master}) {
      for (int64_t first = 0; first < weights.type.elements(); first += std::ssize(values)) {
        arena.write({pp_rank.offset_of(weights)}, weights.type.dtype, first,
                    std::span(values).first(std::min(std::ssize(values), weights.type.elements() - first)));
      }
    }
  }
}

void fill_rows(Executor& executor, const Trial& trial, int64_t step) {
  for (const BatchInput& input : {batch::kTokens, batch::kTargets, batch::kPositions, batch::kSegments}) {
    for (int64_t at = 0; int32_t& value : executor.input(input, 0)) {
      const uint64_t drawn = fold(fold(step, hash_name(input.name)), at) % (4 * trial.width);
      value =
          input == batch::kSegments ? 1 : static_cast<int32_t>(input == batch::kPositions ? at % trial.width : drawn);
      ++at;
    }
  }
}

Timings time_trial(const Trial& trial, Device& device, const Target& target, DType precision, int steps) {
  const Mesh mesh = Mesh::for_training(1, 1, 1);
  const Graph graph = build_graph(describe_model(Config(trial.config(), "the probe's model")),
                                  {Purpose::kTraining, 2, trial.width, precision, Policy().vocabulary_multiple(mesh)});
  Plan plan = make_plan(graph, mesh, target);
  plan.micro_batch = 2;
  const Program program = compile(graph, plan, Passes::kForwardAndBackward);
  Arena arena(device, program.pp_ranks[0].arena_bytes);
  fill_weights(program.pp_ranks[0], arena);
  Executor executor(program, 0, arena, nullptr);
  executor.set_timed(true);

  // The first step touches the pages, so it counts only if it is too slow to repeat. Of the others, each instruction's
  // mean counts, without its slowest.
  std::vector<std::vector<double>> seconds;
  for (int64_t step = 1; step <= steps + 1; ++step) {
    fill_rows(executor, trial, step);
    executor.run({1, step, 0.5F / static_cast<float>(trial.width), 1e-4});
    const std::span<const TimedWork> work = executor.timed_work();
    if (step <= 2) seconds.assign(work.size(), {});
    double all = 0;
    for (size_t i = 0; i < work.size(); ++i) all += seconds[i].emplace_back(work[i].seconds);
    if (all > kTooSlowToRepeat) break;
  }
  steps = count_of(seconds.front());
  Timings timings;
  for (size_t i = 0; i < seconds.size(); ++i) {
    for (int step = 1; step < steps; ++step)
      timings.spread += std::abs(seconds[i][step] - seconds[i][step - 1]) / 2 / (steps - 1);
    std::ranges::sort(seconds[i]);
    const int counted = steps > 2 ? steps - 1 : steps;
    if (const auto* compute = std::get_if<Compute>(executor.timed_work()[i].instruction))
      timings.add(*compute,
                  std::max(1e-9, std::accumulate(seconds[i].begin(), seconds[i].begin() + counted, 0.0) / counted));
  }
  return timings;
}

}  // namespace

MeasuredRates measure_rates(Device& device, const Target& target, DType precision, int steps, int64_t widest) {
  const auto time = [&](const Trial& trial) { return time_trial(trial, device, target, precision, steps); };
  MeasuredRates measured;
  Rates& rates = measured.rates;
  rates.products = rates.attention = {{}, {}};
  std::vector<Timings> by_width;
  for (int64_t width = kNarrowest; width <= (widest > 0 ? widest : kWidest); width *= 2) {
    const Timings& own = by_width.emplace_back(time({measured.widest = width}));
    if (width == kNarrowest) measured.launch_seconds = own.shortest;
    rates.products.sizes.push_back(own.products.amount / own.flops_over_size);
    rates.products.rates.push_back(own.products.rate(measured.launch_seconds));
    rates.attention.sizes.push_back(static_cast<double>(width));
    rates.attention.rates.push_back(own.attention.rate(measured.launch_seconds));
    if (widest == 0 && own.step > kSlowStep) break;
  }
  measured.jitter = std::min(1.0, by_width.back().spread / by_width.back().step);
  rates.peak = std::ranges::max(rates.products.rates);

  if (by_width.front().step < kTooSlowToRepeat) {
    const int64_t width = std::max(kNarrowest, measured.widest / 2);
    const double usual = rates.attention.at(static_cast<double>(width));
    const auto factor_of = [&](const Timings& own) { return own.attention.rate(measured.launch_seconds) / usual; };
    rates.head_width = {{kUsualHead / 2.0, kUsualHead}, {factor_of(time({width, kUsualHead / 2})), 1}};
    if (width > kUsualHead) {
      rates.head_width.sizes.push_back(2 * kUsualHead);
      rates.head_width.rates.push_back(factor_of(time({width, 2 * kUsualHead})));
    }
    Timings gpt2 = time({width, kUsualHead, true});
    rates.attention_dropout = std::clamp(factor_of(gpt2), 1e-3, 1.0);

    // The largest model has the first say, since the others' tensors stay in the caches.
    by_width.back().others.merge(gpt2.others);
  }
  Tally all;
  for (const auto& [op, total] : by_width.back().others) {
    rates.op_bandwidths[op] = total.rate(measured.launch_seconds);
    all.add(total);
  }
  rates.bandwidth = all.rate(measured.launch_seconds);
  return measured;
}

}  // namespace weft
