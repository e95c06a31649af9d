#include "tokenizer/tokenizer.hpp"

#include <nlohmann/json.hpp>

#include "tests/support.hpp"

namespace weft::test {
namespace {

/// A seed of the fuzzer's, with the parts that `changes` has replaced.
Tokenizer seed(const std::string& kind, const std::string& changes = "{}") {
  auto json =
      nlohmann::json::parse(read_text_file(source_path("tests/fuzz/inputs/tokenizer/seed-" + kind), "it", 1 << 20));
  json.merge_patch(nlohmann::json::parse(changes));
  return {json.dump(), "tokenizer.json"};
}

TEST(Tokenizer, BytePairsMergeByRankWithinWords) {
  const Tokenizer tokenizer = seed("bytes");
  const Ids ids = Encoder(tokenizer).encode("abb ab<|end|>é");
  EXPECT_THAT(ids, ElementsAre(0, 5, 7, 8, 3, 4));
  EXPECT_EQ(tokenizer.decode(ids), "abb ab<|end|>é");
  EXPECT_EQ(Encoder(tokenizer).encode("e\u0301"), Encoder(tokenizer).encode("é"));
}

TEST(Tokenizer, UnknownCharactersFallBackToBytes) {
  const Tokenizer tokenizer = seed("metaspace");
  const Ids ids = Encoder(tokenizer).encode("a é??");
  EXPECT_THAT(tokenizer.framed(ids).ids, ElementsAre(1, 6, 4, 2, 3, 0));
  EXPECT_EQ(tokenizer.decode(ids), "a é<unk>");
}

TEST(Tokenizer, WordPiecesAreTheLongestOrTheWordIsUnknown) {
  const Tokenizer tokenizer = seed("pieces");
  const Ids first = Encoder(tokenizer).encode("ÀBb,\u00a0abx");
  const Ids second{3};
  EXPECT_THAT(tokenizer.framed(first, &second).ids, ElementsAre(1, 4, 5, 6, 0, 2, 3, 2));
  EXPECT_THAT(tokenizer.framed(first, &second).types, ElementsAre(0, 0, 0, 0, 0, 0, 1, 1));
}

TEST(Tokenizer, AnUnsupportedPartIsRefusedByName) {
  EXPECT_THAT(message_of([] { seed("bytes", R"({"model": {"type": "WordLevel"}})"); }), HasSubstr("WordLevel"));
  EXPECT_THAT(message_of([] { seed("bytes", R"({"pre_tokenizer": {"type": "UnicodeScripts"}})"); }),
              HasSubstr("UnicodeScripts"));
  EXPECT_THAT(message_of([] { seed("bytes", R"({"model": {"dropout": 0.1}})"); }), HasSubstr("dropout"));
}

}  // namespace
}  // namespace weft::test
