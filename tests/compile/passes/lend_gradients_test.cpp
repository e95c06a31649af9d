#include "memory/usage.hpp"
#include "program/verify.hpp"
#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

Toy one_step(const char* batch) { return Toy(1, {{"train.batch", {batch}}}, one_block_model()); }

TEST(LendGradients, SavedValuesLieInTheGradientsThatAreWrittenAfterThem) {
  // The values that die last come first, until half of all have a place.
  EXPECT_EQ(one_step("1").after("allocate", "^  (state|saved).*slots|^   (gradients.[0-2]|%(2|7|13|33)) "), R"(
state: slots of 41472 bytes at 0
gradients.0 at 0, 2048 bytes
gradients.1 at 4096, 2048 bytes
gradients.2 at 2048, 2048 bytes
%2 at 0, 128 bytes
%7 at 768, 384 bytes
%13 at 1792, 128 bytes
saved of stage 0: slots of 2560 bytes at 151808
%33 at 1024, 512 bytes
)");
}

TEST(LendGradients, OneMicrobatchSavesAtLeastHalfAsMuchMemoryAsEachOfTwo) {
  const auto activations = [](const char* batch) {
    return memory_use(one_step(batch).compilation.finish({}).program.pp_ranks[0]).activations;
  };
  EXPECT_LT(activations("1"), activations("2"));
  EXPECT_GE(2 * activations("1"), activations("2"));
}

TEST(LendGradients, TheVerifierRefusesAValueInAGradientThatIsWrittenTooSoon) {
  Program program = one_step("1").compilation.finish({}).program;
  std::vector<Buffer>& buffers = program.pp_ranks[0].buffers;
  const auto first_written = std::ranges::find(buffers, -1, &Buffer::order);
  const auto last_read = std::ranges::find_if(buffers, [](const Buffer& own) { return own.lies_in_gradients; });
  last_read->offset = first_written->offset;
  EXPECT_THAT([&] { verify_memory(program); },
              ::testing::ThrowsMessage<std::exception>(::testing::HasSubstr("overwritten")));
}

}  // namespace
}  // namespace weft::test
