#include "memory/usage.hpp"
#include "optimizer/muon.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

PlannedJob with_muon(int ranks, FlagValues flags = {}) {
  flags["optimizer.name"] = {"muon"};
  return planned(kTinyLlama, ranks, flags);
}

/// How many matrices a rank of the first pipeline rank orthogonalises in a step.
int64_t orthogonalised(const PlannedJob& job) {
  return std::ranges::count_if(job.training.pp_ranks[0].update, [](const Instruction& instruction) {
    const auto* compute = std::get_if<Compute>(&instruction);
    return compute != nullptr && compute->op->name() == MuonNormalize::kName;
  });
}

TEST(Muon, KeepsOneSlotForTheBlocksMatricesAndTwoForTheRest) {
  const PlannedJob job = with_muon(1);
  int64_t matrix_elements = 0;
  for (const Storage& tensor : job.tensors) {
    if (tensor.name.ends_with("_proj.weight")) {
      EXPECT_THAT(tensor.slots, ElementsAre("momentum_buffer")) << tensor.name;
      matrix_elements += product_of(tensor.shape);
    } else {
      EXPECT_THAT(tensor.slots, ElementsAre("exp_avg", "exp_avg_sq")) << tensor.name;
    }
  }
  const PlannedJob adamw = planned(kTinyLlama, 1);
  EXPECT_EQ(adamw.saved_elements() - job.saved_elements(), matrix_elements);
  EXPECT_EQ(memory_use(adamw.training.pp_ranks[0]).optimizer - memory_use(job.training.pp_ranks[0]).optimizer,
            4 * matrix_elements);
}

TEST(Muon, RanksShareTheMatricesOutUnderAnyAxis) {
  constexpr int kMatrices = 4 * 7;
  EXPECT_EQ(orthogonalised(with_muon(1)), kMatrices);
  EXPECT_EQ(orthogonalised(with_muon(2, layout(2, 1))), kMatrices / 2);
  EXPECT_EQ(orthogonalised(with_muon(4, layout(2, 1))), kMatrices / 4);
  for (const char* zero : {"0", "1", "3"})
    EXPECT_EQ(orthogonalised(with_muon(4, {{"parallel.zero", {zero}}})), kMatrices / 4) << "ZeRO " << zero;
}

TEST(Muon, ItsMomentumIsRefusedWithAnotherOptimizer) {
  EXPECT_THAT(message_of([] { planned(kTinyLlama, 1, {{"optimizer.momentum", {"0.9"}}}); }),
              HasSubstr("optimizer.momentum = 0.9 is for optimizer.name = muon"));
}

}  // namespace
}  // namespace weft::test
