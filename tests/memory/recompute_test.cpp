#include "memory/recompute.hpp"

#include <rapidcheck.h>

#include <cmath>
#include <set>

#include "target/unit_costs.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

std::vector<Price> unbeaten_among(const std::vector<Price>& all) {
  std::set<Price> kept;
  for (const Price& own : all) {
    const auto beats = [&](const Price& other) {
      return other != own && other.time <= own.time && other.bytes <= own.bytes;
    };
    if (std::ranges::none_of(all, beats)) kept.insert(own);
  }
  return {kept.begin(), kept.end()};
}

TEST(Tradeoffs, AreThoseOfBruteForce) {
  EXPECT_TRUE(rc::check([] {
    std::vector<std::vector<Price>> lists(*rc::gen::inRange(1, 6));
    std::vector<Price> sums(1);
    for (std::vector<Price>& list : lists) {
      list.resize(*rc::gen::inRange(1, 5));
      for (Price& price : list) price = {*rc::gen::inRange(0, 30), *rc::gen::inRange(0, 30)};
      for (const Price& before : std::exchange(sums, {})) {
        for (const Price& price : list) sums.push_back({before.time + price.time, before.bytes + price.bytes});
      }
    }
    const Tradeoffs tradeoffs(lists, *rc::gen::element(2, 1024));
    const std::vector<Price> best = unbeaten_among(sums);
    RC_ASSERT(std::ranges::includes(best, tradeoffs.ways()));
    RC_ASSERT(!tradeoffs.is_exact() || tradeoffs.ways() == best);
    RC_ASSERT(tradeoffs.ways().front() == best.front() && tradeoffs.ways().back() == best.back());
    for (int way = 0; way < count_of(tradeoffs.ways()); ++way) {
      Price sum;
      for (size_t list = 0; const int choice : tradeoffs.choices(way)) {
        sum.time += lists[list][choice].time;
        sum.bytes += lists[list++][choice].bytes;
      }
      RC_ASSERT(sum == tradeoffs.ways()[way]);
    }
  }));
}

/// From the rewritten graph alone: the backward pass's time, and the bytes that it takes from the forward pass.
Price price_of(const Graph& graph, const Target& target) {
  const std::vector<int> producers = graph.producers();
  std::set<ValueId> saved;
  Price price;
  for (const Node& node : graph.nodes) {
    if (node.phase == Phase::kForward) continue;
    price.time += std::max<int64_t>(
        1, std::llround(1e12 * op_seconds(*node.op, graph.types(node.inputs), graph.types(node.outputs), target)));
    for (const ValueId id : node.inputs) {
      if (producers[id] != kNone && graph.nodes[producers[id]].phase == Phase::kForward && saved.insert(id).second)
        price.bytes += graph.values[id].type.bytes();
    }
  }
  return price;
}

TEST(RecomputeChoices, AreThoseOfTryingEverySetOfALayersOps) {
  for (const char* config : {kTinyGpt2, kTinyLlama}) {
    PlannedJob job = planned(config, 1);
    const Graph graph = shard_graph(job.forward, job.plan);
    const std::vector<Segment> segments = recompute_choices(graph, job.plan, Recomputable::kAll);
    for (const int layer : {3, 4}) {  // an attention and an MLP
      std::vector<int> nodes;
      for (int index = 0; index < count_of(graph.nodes); ++index) {
        const Node& node = graph.nodes[index];
        if (node.phase == Phase::kForward && graph.layer_of_unit[node.unit] == layer) nodes.push_back(index);
      }
      std::set<Price> all;
      for (int set = 0; set < 1 << nodes.size(); ++set) {
        job.plan.recomputed.assign(graph.nodes.size(), false);
        for (size_t i = 0; i < nodes.size(); ++i) job.plan.recomputed[nodes[i]] = (set >> i & 1) != 0;
        all.insert(price_of(recompute(graph, job.plan), job.plan.target));
      }
      const std::vector<Price> best = unbeaten_among({all.begin(), all.end()});
      std::vector<Price> expected;
      expected.reserve(best.size());
      for (const Price& own : best) expected.push_back({own.time - best.front().time, own.bytes - best.back().bytes});
      EXPECT_GT(expected.size(), 3);
      EXPECT_EQ(segments.at(layer).prices, expected) << graph.layers[layer];
    }
  }
}

}  // namespace
}  // namespace weft::test
