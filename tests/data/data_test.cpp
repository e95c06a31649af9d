#include <fcntl.h>

#include "data/dataset.hpp"
#include "data/masking.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

class Data : public ::testing::Test {
 protected:
  Dataset read(const std::string& name, const std::string& content, int64_t vocabulary = 256) {
    return {{scratch.write(name, content)}, "data.train", {4, vocabulary, task}, notices};
  }
  std::string refusal(const std::string& line) {
    return message_of([&] { read("rows.jsonl", "{\"input_ids\": [1, 2]}\n\n" + line, 10); });
  }

  Task task;
  Scratch scratch;
  std::vector<std::string> notices;
};

TEST_F(Data, TextPredictsEveryByteButTheFirstOnce) {
  const Dataset rows = read("book.txt", "abcdeé");
  ASSERT_EQ(rows.rows(), 2);
  EXPECT_THAT(rows.row(0).tokens, ElementsAre('a', 'b', 'c', 'd'));
  EXPECT_THAT(rows.row(0).targets, ElementsAre('b', 'c', 'd', 'e'));
  EXPECT_THAT(rows.row(1).targets, ElementsAre(0xC3, 0xA9));
  EXPECT_THAT(message_of([&] { read("book.txt", "a\né", 128); }), HasSubstr("book.txt:2: byte 195 is outside"));
  EXPECT_THAT(message_of([&] { read("book.txt", ""); }), HasSubstr("nothing to predict"));
}

TEST_F(Data, LabelsShiftAndMaskedTokensVanish) {
  const Dataset rows = read("rows.jsonl",
                            "\xEF\xBB\xBF"
                            R"({"input_ids": [1, 2, 3], "labels": [7, -100, 9]})"
                            "\r\n \r\n"
                            R"({"input_ids": [0, 5, 6.0, 0], "attention_mask": [0, 1, 1, 0], "text": "x"})");
  ASSERT_EQ(rows.rows(), 2);
  EXPECT_THAT(rows.row(0).targets, ElementsAre(-100, 9, -100));
  EXPECT_THAT(rows.row(1).tokens, ElementsAre(5, 6));
  EXPECT_THAT(rows.row(1).targets, ElementsAre(6, -100));
}

TEST_F(Data, LongRowsAreCutAndCounted) {
  const Dataset rows = read("rows.txt", R"({"input_ids": [1, 2, 3, 4, 5, 6]})");
  EXPECT_THAT(rows.row(0).targets, ElementsAre(2, 3, 4, -100));
  EXPECT_THAT(notices, ElementsAre(HasSubstr("longer than data.seq_len = 4")));
}

TEST_F(Data, ABadRowIsRefusedWithItsLine) {
  EXPECT_THAT(refusal(R"({"input_ids": [1, 10]})"), HasSubstr("rows.jsonl:3: input_ids[1] = 10 is outside"));
  EXPECT_THAT(refusal(R"({"input_ids": [4294967297]})"), HasSubstr("= 4294967297 is outside"));
  EXPECT_THAT(refusal(R"({"input_ids": [1], "labels": [-1]})"), HasSubstr("labels[0] = -1 is outside"));
  EXPECT_THAT(refusal(R"({"input_ids": [1], "labels": [1, 2]})"), HasSubstr("labels has 2 values"));
  EXPECT_THAT(refusal(R"({"input_ids": [1.5]})"), HasSubstr("must be a whole number"));
  EXPECT_THAT(refusal(R"({"input_ids": [1], "token_type_ids": [1]})"), HasSubstr("no token types"));
  EXPECT_THAT(refusal(R"({"input_ids": [1, 2)"), HasSubstr("rows.jsonl:3: the JSON ends before"));
  EXPECT_THAT(refusal(R"({"words": "hello"})"), HasSubstr("has no text, but only words; give input_ids"));
  EXPECT_THAT(refusal("[1, 2]"), HasSubstr("one line"));
}

TEST_F(Data, AnEncodersLabelsDoNotShift) {
  task = {&objective_named("masked"), 2};
  const Dataset rows =
      read("rows.jsonl", R"({"input_ids": [1, 2, 3], "labels": [7, -100, 9], "token_type_ids": [0, 1, 1]}
                                             {"input_ids": [5]})");
  EXPECT_THAT(rows.row(0).targets, ElementsAre(7, -100, 9));
  EXPECT_THAT(rows.row(0).token_types, ElementsAre(0, 1, 1));
  EXPECT_FALSE(rows.row(0).awaits_masking);
  EXPECT_TRUE(rows.row(1).awaits_masking);
  EXPECT_THAT(refusal(R"({"input_ids": [1], "token_type_ids": [2]})"), HasSubstr("token_type_ids[0] = 2 is not one"));
  task = {&objective_named("classify"), 2, 3};
  EXPECT_THAT(read("rows.jsonl", R"({"input_ids": [1, 2], "label": 2})").row(0).targets, ElementsAre(2, -100));
  EXPECT_THAT(message_of([&] { read("rows.jsonl", R"({"input_ids": [1], "label": 3})"); }), HasSubstr("from 0 to 2"));
  EXPECT_THAT(message_of([&] { read("rows.jsonl", R"({"input_ids": [1]})"); }), HasSubstr("has no label"));
  EXPECT_THAT(message_of([&] { read("book.txt", "text"); }), HasSubstr("a classifier needs labels"));
}

TEST_F(Data, MaskingHasBertsRatesAndSparesSpecialTokens) {
  scratch.write("tokenizer.json", R"({"added_tokens": [{"id": 2, "content": "[CLS]", "special": true},
                                                       {"id": 4, "content": "[MASK]", "special": true}]})");
  const Masking masking =
      read_masking(read_companion_files(scratch.path()), scratch.path(), 30000, std::nullopt, 0.15, notices);
  Row row{std::vector(100000, 9), std::vector(100000, kNoTarget), {}, true};
  std::fill_n(row.tokens.begin(), 100, 2);
  mask_row(row, masking, 1);
  const auto targets = static_cast<double>(std::ranges::count(row.targets, 9));
  EXPECT_EQ(std::ranges::count(row.targets, 2), 0);
  EXPECT_NEAR(targets, 15000, 400);
  EXPECT_NEAR(static_cast<double>(std::ranges::count(row.tokens, 4)) / targets, 0.8, 0.01);
  EXPECT_NEAR(static_cast<double>(99900 - std::ranges::count(row.tokens, 9)) / targets, 0.9, 0.01);
}

TEST_F(Data, GlobsGiveFilesInOrderOfName) {
  scratch.write("b.txt", "bb");
  scratch.write("a.txt", "aaaaaaa");
  scratch.write("ab.txt", "");
  const Dataset rows({scratch.path() / "*.txt"}, "data.train", {4, 256}, notices);
  ASSERT_EQ(rows.rows(), 3);
  EXPECT_THAT(rows.row(2).tokens, ElementsAre('b'));
  EXPECT_THAT(message_of([&] { Dataset({scratch.path() / "*.md"}, "data.eval", {4, 256}, notices); }),
              HasSubstr("no file matches"));
}

TEST_F(Data, SourcesMixByWeightEachWithItsOwnEpochs) {
  Dataset rows({scratch.write("a.txt", std::string(13, 'a')), scratch.write("b.txt", std::string(401, 'b'))},
               "data.train", {4, 256}, notices);
  std::vector<int> seen(rows.rows());
  RowOrder order(place_after(rows.paths(), {3, 1}, int64_t{1200} << 32), 1, true);
  for (int i = 0; i < 400; ++i) ++seen.at(order.next());
  EXPECT_THAT(std::vector(seen.begin(), seen.begin() + 3), ElementsAre(100, 100, 100));
  EXPECT_EQ(std::ranges::count(seen, 1), 100);
}

TEST_F(Data, AFileThatIsNotWhatWasScannedFailsWhenFirstRead) {
  for (const std::string ending : {"\n", "\r\n"}) {
    const Dataset rows = read("book.txt", "abcdefgh" + ending);
    scratch.write("book.txt", "abcdEfgh" + ending);
    EXPECT_THROW(static_cast<void>(rows.row(0)), HostError);
  }
}

TEST_F(Data, SamplesReachALargeFilesFirstAndLastBytes) {
  const auto sum = [&](size_t changed) {
    std::string bytes(1001, 'a');
    bytes.at(changed) = 'b';
    return sampled_checksum(File::open_input(scratch.write("large", bytes), ""), 1001, 3, 10);
  };
  EXPECT_EQ(sum(100), sum(900));
  for (const size_t changed : {0, 500, 1000}) EXPECT_NE(sum(changed), sum(100)) << changed;
}

TEST_F(Data, ATokenFileMayPassFourBillionTokens) {
  constexpr int64_t kTokens = (int64_t{1} << 32) + 9;
  std::string header = fmt::format("{{'descr': '|u1', 'fortran_order': False, 'shape': ({},), }}", kTokens);
  header.resize(118, ' ');
  const Path path = scratch.write("tokens.npy", std::string("\x93NUMPY\1\0\x76\0", 10) + header);
  File::open(path, O_WRONLY).write_at(128 + kTokens - 3, 3, "\7\10\11");  // the rest is a hole
  const Dataset rows({path}, "data.train", {4, 256}, notices);
  ASSERT_EQ(rows.rows(), (int64_t{1} << 30) + 2);
  EXPECT_THAT(rows.row(rows.rows() - 1).targets, ElementsAre(0, 7, 8, 9));
  EXPECT_THAT(message_of([&] { return Dataset({path}, "data.train", {4, 9}, notices).row(rows.rows() - 1); }),
              HasSubstr("token 4,294,967,304 is 9"));
}

TEST(RowOrder, EachEpochAndSeedHasItsOwnPermutation) {
  const auto epoch = [](int64_t number, uint64_t seed, bool shuffle) {
    std::vector<int64_t> order(50);
    for (int64_t i = 0; i < 50; ++i) order[i] = row_in_order(50 * number + i, 50, seed, shuffle);
    return order;
  };
  EXPECT_TRUE(std::ranges::is_sorted(epoch(3, 1, false)));
  EXPECT_TRUE(std::ranges::is_permutation(epoch(3, 1, true), epoch(0, 1, false)));
  EXPECT_NE(epoch(0, 1, true), epoch(1, 1, true));
  EXPECT_NE(epoch(0, 1, true), epoch(0, 2, true));
}

}  // namespace
}  // namespace weft::test
