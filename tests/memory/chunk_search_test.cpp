#include "memory/chunk_search.hpp"

#include <rapidcheck.h>

#include <fstream>
#include <numeric>
#include <set>

#include "report/memory_reports.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

TEST(SimpleSearch, GivesElixirsResultsButForItsDefects) {
  const Json cases = Json::parse(std::ifstream(source_path("tests/memory/colossalai_cases.json")));
  for (const Json& known : cases.at("simple_chunk_search")) {
    if (known["split_number"] == 0) continue;  // Elixir drops the parameters, and weft refuses the number
    const double factor = known["allocate_factor"];
    const Json found = chunks_report(known["param_sizes"], known["shared"], known["group_size"],
                                     {ChunkMethod::kSimple, known["split_number"], factor})
                           .json;
    EXPECT_EQ(found["groups"], known["public_groups"]);
    EXPECT_EQ(found["block_size"], known["block_size"]);
    // Elixir has a pool of no blocks at 0, and rounds 25 * 0.28 up to 8.
    EXPECT_EQ(found["block_number"], factor == 0 ? Json(1) : (factor == 0.28 ? Json(7) : known["block_number"]));
    ASSERT_EQ(found["private"].size(), known["private"].size());
    for (size_t i = 0; i < found["private"].size(); ++i)
      EXPECT_EQ(found["private"][i]["chunk_size"], known["private"][i]["chunk_size"]);
  }
}

ChunkProblem drawn_chain() {
  return chain_of(*rc::gen::container<std::vector<int64_t>>(*rc::gen::inRange(1, 9), rc::gen::inRange<int64_t>(1, 30)),
                  *rc::gen::inRange(1, 5));
}

TEST(ChunkSearch, PacksEachItemOnceAndInOrder) {
  EXPECT_TRUE(rc::check([] {
    const ChunkProblem problem = drawn_chain();
    const Packing packing =
        search_chunks(problem, {static_cast<ChunkMethod>(*rc::gen::inRange(0, 3)), *rc::gen::inRange(1, 9)});
    int next = 0;
    for (size_t chunk = 0; chunk < packing.groups.size(); ++chunk) {
      int64_t size = 0;
      for (const int item : packing.groups[chunk]) {
        RC_ASSERT(item == next++);
        size += problem.items[item].size;
      }
      RC_ASSERT(packing.sizes[chunk] == round_up(size, problem.multiple));
      RC_ASSERT(packing.sizes[chunk] <= packing.block_size);
    }
    RC_ASSERT(next == count_of(problem.items));
    RC_ASSERT(std::ranges::min(packing.blocks) >= 1);
  }));
}

TEST(MinWasteSearch, FindsAPackingThatWastesNothing) {
  const Packing packing = search_chunks(chain_of({7, 5, 3, 9, 6, 6}, 4), {ChunkMethod::kMinWaste});
  EXPECT_THAT(packing.sizes, ElementsAre(12, 12, 12));
}

/// Next-fit at one capacity.
Packing packed(const ChunkProblem& problem, int64_t capacity) {
  Packing packing;
  for (int item = 0; item < count_of(problem.items); ++item) {
    if (item == 0 || packing.sizes.back() + problem.items[item].size > capacity) {
      packing.groups.emplace_back();
      packing.sizes.push_back(0);
    }
    packing.groups.back().push_back(item);
    packing.sizes.back() += problem.items[item].size;
  }
  for (int64_t& size : packing.sizes) size = round_up(size, problem.multiple);
  packing.block_size = std::ranges::max(packing.sizes);
  return packing;
}

TEST(OptimalSearch, MovesAsFewBytesAsAnyCapacityAndBlocksWithinTheLimit) {
  EXPECT_TRUE(rc::check([] {
    const ChunkProblem problem = drawn_chain();
    const int64_t limit = *rc::gen::inRange(256, 1500);
    const auto moved = [&](const Packing& own) {
      return bytes_moved(problem, own, kWeightPool) + bytes_moved(problem, own, kGradientPool);
    };
    const auto fits = [&](const Packing& own) { return 4 * own.block_size * (own.blocks[0] + own.blocks[1]) <= limit; };
    int64_t best = INT64_MAX;
    for (int64_t capacity = std::ranges::max(problem.items, {}, &ChunkItem::size).size; capacity < 240; ++capacity) {
      Packing packing = packed(problem, capacity);
      for (int blocks = 0; blocks < 64; ++blocks) {
        packing.blocks = {1 + blocks / 8, 1 + blocks % 8};
        if (fits(packing)) best = std::min(best, moved(packing));
      }
    }
    const Packing found = search_chunks(problem, {ChunkMethod::kOptimal, 1, 1, limit});
    RC_ASSERT(fits(found));
    RC_ASSERT(moved(found) == best);
  }));
}

/// Tries every set of chunks that could have the blocks at each use.
int fewest_fetches(const ChunkUses& uses, int blocks, int chunks) {
  std::map<unsigned, int> fetches{{0, 0}};
  for (const std::vector<int>& use : uses) {
    unsigned needed = 0;
    for (const int chunk : use) needed |= 1U << chunk;
    std::map<unsigned, int> next;
    for (unsigned held = 0; held < 1U << chunks; ++held) {
      if ((held & needed) != needed || std::popcount(held) > blocks) continue;
      int& least = next[held] = INT32_MAX;
      for (const auto& [before, so_far] : fetches) least = std::min(least, so_far + std::popcount(held & ~before));
    }
    fetches = std::move(next);
  }
  return std::ranges::min_element(fetches, {}, [](const auto& entry) { return entry.second; })->second;
}

TEST(Eviction, FetchesAsSeldomAsBruteForce) {
  EXPECT_TRUE(rc::check([] {
    constexpr int kChunks = 6;
    ChunkUses uses(*rc::gen::inRange(1, 20));
    for (std::vector<int>& use : uses) {
      const std::set own{*rc::gen::resize(100, rc::gen::inRange(0, kChunks)),
                         *rc::gen::resize(100, rc::gen::inRange(0, kChunks))};
      use.assign(own.begin(), *rc::gen::arbitrary<bool>() ? own.end() : std::next(own.begin()));
    }
    const int blocks = fewest_blocks(uses) + *rc::gen::inRange(0, 4);
    const int spare = *rc::gen::inRange(0, 2);
    const std::vector<Residency> residencies = plan_residencies(uses, blocks + spare, spare);
    RC_ASSERT(count_of(residencies) == fewest_fetches(uses, blocks, kChunks));
    for (int time = 0; time < count_of(uses); ++time) {
      std::set<int> taken;
      std::set<int> present;
      for (const Residency& residency : residencies) {
        if (residency.first > time || residency.last < time) continue;
        RC_ASSERT(residency.block < blocks + spare && taken.insert(residency.block).second);
        present.insert(residency.chunk);
      }
      RC_ASSERT(std::ranges::includes(present, uses[time]));
    }
  }));
}

}  // namespace
}  // namespace weft::test
