#include "search/solver.hpp"

#include <random>

#include "job/read.hpp"
#include "tests/clusters.hpp"

namespace weft::test {
namespace {

/// Infinite if no choices are within the limits.
double quickest_by_brute_force(const ChoiceProblem& problem) {
  double quickest = INFINITY;
  std::vector<int> choices(problem.variables.size());
  for (size_t carried = 0; carried < choices.size();) {
    bool fits = true;
    for (size_t limit = 0; limit < problem.limits.size(); ++limit)
      fits = fits && problem.bytes_of(choices, limit) <= problem.limits[limit];
    if (fits) quickest = std::min(quickest, problem.seconds_of(choices));
    for (carried = 0; carried < choices.size() && ++choices[carried] == count_of(problem.variables[carried].seconds);)
      choices[carried++] = 0;
  }
  return quickest;
}

void expect_brute_force(const ChoiceProblem& problem) {
  const double quickest = quickest_by_brute_force(problem);
  const std::optional<Choices> found = solve(problem, 60);
  ASSERT_EQ(found.has_value(), std::isfinite(quickest));
  if (!found) return;
  EXPECT_TRUE(found->is_proven);
  EXPECT_NEAR(problem.seconds_of(found->taken), quickest, 1e-6 * quickest);
}

TEST(Choices, AreThoseOfBruteForce) {
  std::mt19937 random(1);
  const auto draws = [&](size_t count) {
    std::vector<double> values(count);
    for (double& value : values) value = static_cast<double>(1 + random() % 50);
    return values;
  };
  for (int turn = 0; turn < 100; ++turn) {
    ChoiceProblem problem;
    for (size_t left = 2 + random() % 5; left > 0; --left) {
      const size_t count = 1 + random() % 4;
      problem.variables.push_back({draws(count), {draws(count), draws(count)}});
    }
    for (int a = 0; a < count_of(problem.variables); ++a) {
      for (int b = 0; b < a; ++b) {
        if (random() % 2 == 0) continue;
        for (size_t row = 0; row < problem.variables[a].seconds.size(); ++row)
          problem.pairs[{a, b}].push_back(draws(problem.variables[b].seconds.size()));
      }
    }
    problem.limits.assign(2, static_cast<double>(problem.variables.size() * (20 + random() % 15)) + 0.5);
    SCOPED_TRACE(turn);
    expect_brute_force(problem);
  }
}

Cluster with_network(double efficiency) {
  Cluster cluster = shipped("cpu");
  cluster.efficiency.network = efficiency;
  return cluster;
}

Strategies strategies_of(const ModelSpec& model, const Cluster& cluster, double room) {
  const PlannedJob planned = plan_job(job_with({{"parallel.tp", {"2"}}}), model, {2});
  return price_strategies(planned.forward, planned.plan, costs_for(planned, cluster), {{16}, {1}, {room}, 1e-9});
}

TEST(Solver, EqualsBruteForceOnATinyGraphUnderAnyLimit) {
  Scratch folder;
  const ModelSpec model = describe_model(Config::read(folder.write("model.toml", R"(vocabulary = 256
context = 16
layer = [{ name = "words", type = "embedding", width = 32 }, { name = "mix", type = "linear", width = 32, residual = true },
         { name = "head", type = "head" }])")));
  for (const double network : {1e-2, 1.0, 1e2}) {
    for (const double room : {1e9, 2.4e5, 1.8e5, 1e3})
      expect_brute_force(strategies_of(model, with_network(network), room).problem);
  }
}

TEST(Solver, SharesVariablesBetweenRepeatedBlocks) {
  const auto variables = [](int blocks) {
    const std::string config =
        fmt::format(R"({{"model_type": "gpt2", "n_embd": 32, "n_head": 4, "n_layer": {}}})", blocks);
    return strategies_of(model_of(config.c_str()), with_network(1), 1e12).problem.variables.size();
  };
  EXPECT_EQ(variables(2), variables(24));
}

PlannedJob solved(const char* config, FlagValues flags, const Cluster& cluster, const char* policy = "auto") {
  flags.insert({{"parallel.policy", {policy}}, {"parallel.tp", {"2"}}, {"train.threads", {"1"}}});
  const Job job = job_with(flags);
  return plan_with_solver(job, model_of(config), resources_on(cluster, job, 4), cluster);
}

TEST(Solver, IsNeverModelledSlowerThanTheDefaultAndOftenFaster) {
  int faster = 0;
  for (const char* config : {kTinyGpt2, kTinyLlama}) {
    for (const double network : {1e-3, 1.0, 1e3}) {
      for (const FlagValues& flags : std::vector<FlagValues>{
               {}, {{"parallel.tp", {"4"}}}, {{"parallel.pp", {"2"}}, {"parallel.sequence", {"true"}}}}) {
        const Cluster cluster = with_network(network);
        const double own = forecast(solved(config, flags, cluster), cluster).step_seconds();
        const double usual = forecast(solved(config, flags, cluster, "default"), cluster).step_seconds();
        EXPECT_LE(own, usual);
        faster += own < 0.98 * usual ? 1 : 0;
      }
    }
  }
  EXPECT_GE(faster, 6);
}

TEST(Solver, TradesTimeForMemoryUnderTheLimit) {
  constexpr const char* kWide =
      R"({"model_type": "llama", "vocab_size": 512, "hidden_size": 512, "intermediate_size": 2048,
    "num_hidden_layers": 2, "num_attention_heads": 8})";
  const Cluster cluster = with_network(0.05);
  FlagValues flags{{"train.batch", {"256"}}, {"train.micro_batch", {"2"}}, {"data.seq_len", {"64"}}};
  const PlannedJob free = solved(kWide, flags, cluster);
  const PlannedJob usual = solved(kWide, flags, cluster, "default");
  ASSERT_GT(free.peak_bytes(), usual.peak_bytes());
  flags["memory.limit"] = {std::to_string((free.peak_bytes() + usual.peak_bytes()) / 2)};
  const PlannedJob bound = solved(kWide, flags, cluster);
  EXPECT_TRUE(bound.fits());
  EXPECT_LT(forecast(bound, cluster).step_seconds(), forecast(usual, cluster).step_seconds());
}

TEST(Solver, OutOfTimeKeepsTheBestSoFar) {
  const PlannedJob planned = solved(kTinyLlama, {{"parallel.solver_seconds", {"0"}}}, with_network(1));
  EXPECT_THAT(planned.notices, ElementsAre(HasSubstr("ran out of time")));
  EXPECT_EQ(planned.peak_bytes(), solved(kTinyLlama, {}, with_network(1), "default").peak_bytes());
}

TEST(PolicyOps, AreRefusedWithThePlaceAndTheFactorsThatWouldDo) {
  Scratch folder;
  for (const auto& [line, part] : std::map<std::string, std::string>{
           {"'block.9.mlp:0' = {}", "p.toml:2: the pattern \"block.9.mlp:0\" matches no op"},
           {"'block.*.mlp:0' = { z = 'tp' }", "block.0.mlp:0 (norm): it has no factor z that can be split; use a or b"},
           {"'block.*.mlp:0' = { b = 'dp' }", "already splits the batch"},
           {"'block.*.mlp:0' = { a = 'tp', b = 'tp' }", "twice"},
           {"'block.*.mlp:0' = 'tp'", "must give the axes"}}) {
    const std::string file = folder.write("p.toml", "[ops]\n" + line).string();
    EXPECT_THAT(message_of([&] { solved(kTinyLlama, {}, with_network(1), file.c_str()); }), HasSubstr(part));
  }
}

}  // namespace
}  // namespace weft::test
