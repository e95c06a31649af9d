#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

int pieces_in(FlagValues flags, DeviceKind device = DeviceKind::kCuda) {
  flags.insert({{"parallel.tp", {"8"}}, {"parallel.sequence", {"true"}}});
  const ModelSpec wide = describe_model(Config(R"({"model_type": "llama", "hidden_size": 8192, "num_hidden_layers": 1,
      "num_attention_heads": 64})",
                                               "config.json"));
  return static_cast<int>(
             std::ranges::count(Toy(8, flags, wide, device).after("cut_pieces", "piece.* = product"), '\n')) -
         1;
}

TEST(CutPieces, PipelinesAnMlpsProductsWithTheirCollectives) {
  Toy toy(2, {{"parallel.tp", {"2"}}, {"parallel.sequence", {"true"}}, {"parallel.overlap_pieces", {"2"}}},
          one_block_model(), DeviceKind::kCuda);
  const std::string all = toy.after("cut_pieces", "piece|= norm<");
  EXPECT_EQ(all.substr(all.rfind("\npiece = all_gather", all.rfind("\npiece = all_gather") - 1)), R"(
piece = all_gather<tp>(%30)
piece = all_gather<tp>(%30+16)
piece = product(piece, weights.3)
%33 = rearrange(piece)
piece = product(piece, weights.3)
%33 = rearrange(piece)
piece = rearrange(%36)
piece = product(piece, weights.3+512)
%94 = reduce_scatter<tp>(piece)
piece = rearrange(%36)
piece = product(piece, weights.3+512)
%94+16 = reduce_scatter<tp>(piece)
%41, %42, %39 = norm<rms, eps 1e-06>(%28, weights.4, %94)
)");
}

TEST(CutPieces, LeavesWholeWhatWouldNotGain) {
  EXPECT_GE(pieces_in({{"data.seq_len", {"8192"}}}), 8);
  EXPECT_EQ(pieces_in({{"data.seq_len", {"512"}}}), 0);
  EXPECT_EQ(pieces_in({{"data.seq_len", {"8192"}}, {"parallel.overlap", {"false"}}}), 0);
  EXPECT_EQ(pieces_in({{"data.seq_len", {"8192"}}}, DeviceKind::kCpu), 0);
}

}  // namespace
}  // namespace weft::test
