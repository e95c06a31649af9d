#include <map>
#include <nlohmann/json.hpp>

#include "base/encoding.hpp"
#include "tests/support.hpp"
#include "tokenizer/configuration.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft::test {
namespace {

using Scores = std::vector<std::pair<std::string, double>>;

/// Its ids are 0 for <unk>, 1 for the mark of a space, and from 2 on those given.
nlohmann::json unigram_of(Scores scores, const std::string& changes = "{}") {
  scores.insert(scores.begin(), {{"<unk>", 0}, {"▁", -1}});
  nlohmann::json json{{"model", {{"type", "Unigram"}, {"unk_id", 0}, {"vocab", nlohmann::json::array()}}}};
  for (const auto& [token, score] : scores) json["model"]["vocab"].push_back(nlohmann::json::array({token, score}));
  json.merge_patch(nlohmann::json::parse(changes));
  return json;
}

Tokenizer loaded(const nlohmann::json& json) { return {json.dump(), "tokenizer.json"}; }
Ids ids_by(const nlohmann::json& json, std::string_view text) { return Encoder(loaded(json)).encode(text); }

/// Each node of the trie has a block of 256 cells for its value and its children.
std::string charsmap_of(const std::map<std::string, std::string>& rules) {
  std::vector<uint32_t> cells(512);
  cells[0] = 256U << 10U;
  std::string replacements;
  for (const auto& [key, replacement] : rules) {
    uint32_t node = 0;
    for (const unsigned char byte : key) {
      node ^= (cells[node] >> 10U) ^ byte;
      if (cells[node] != 0) continue;
      cells[node] = ((node ^ static_cast<uint32_t>(cells.size())) << 10U) | byte;
      cells.resize(cells.size() + 256);
    }
    cells[node] |= 0x100U;
    cells[node ^ (cells[node] >> 10U)] = (1U << 31U) | static_cast<uint32_t>(replacements.size());
    replacements += replacement + '\0';
  }
  cells.insert(cells.begin(), static_cast<uint32_t>(4 * cells.size()));
  return std::string(reinterpret_cast<const char*>(cells.data()), 4 * cells.size()) + replacements;
}

nlohmann::json precompiled(const std::string& charsmap) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t bit = 0; bit < 8 * charsmap.size(); bit += 6) {
    const uint32_t two = static_cast<uint8_t>(charsmap[bit / 8]) * 256U + static_cast<uint8_t>(charsmap[bit / 8 + 1]);
    text += kDigits[(two >> (10 - bit % 8)) % 64];
  }
  return {{"type", "Precompiled"}, {"precompiled_charsmap", text + std::string(-text.size() % 4, '=')}};
}

std::string normalized_by(const nlohmann::json& normalizer, std::string text) {
  normalize_with(read_normalizers({&normalizer, "normalizer"}), text, false);
  return text;
}

TEST(Unigram, TakesTheBestSumAndNotTheLongestToken) {
  EXPECT_THAT(ids_by(unigram_of({{"ab", -1}, {"c", -5}, {"a", -2}, {"bc", -2}}), "abc"), ElementsAre(4, 5));
}

TEST(Unigram, GivesATieToTheLongestLastTokenAndATwinToItsLaterId) {
  EXPECT_THAT(ids_by(unigram_of({{"a", -2}, {"aa", -3}}), "aaa"), ElementsAre(2, 3));
  const Tokenizer twins = loaded(unigram_of({{"a", -2}, {"a", -3}}));
  EXPECT_THAT(Encoder(twins).encode("a"), ElementsAre(3));
  EXPECT_EQ(twins.bytes_of(2), "a");
}

TEST(Unigram, FusesUnknownCharacters) {
  EXPECT_THAT(ids_by(unigram_of({{"a", -2}}), "é語a?<unk>?"), ElementsAre(0, 2, 0));
  EXPECT_THAT(message_of([] { ids_by(unigram_of({{"a", -2}}, R"({"model": {"unk_id": null}})"), "a語"); }),
              HasSubstr("\"語\", for which the tokenizer has no token"));
}

TEST(Unigram, FallsBackToBytesIfAWholeRunHasThem) {
  const Tokenizer tokenizer =
      loaded(unigram_of({{"a", -2}, {"<0xC3>", 0}, {"<0xA9>", 0}}, R"({"model": {"byte_fallback": true}})"));
  const Ids ids = Encoder(tokenizer).encode("▁aéa▁é?");
  EXPECT_THAT(ids, ElementsAre(1, 2, 3, 4, 2, 1, 0));
  EXPECT_EQ(tokenizer.decode(ids), "aéa <unk>");
}

TEST(Unigram, ASeamChangesNoIds) {
  const char* unsplit = R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false}})";
  const char* words = R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"}]}})";
  const Scores exact{{"a", -2.5}, {"aa", -3.25}};
  const Scores rounded{{"a", -2.1}, {"aa", -3.3}};
  for (const auto& [scores, rules, gap, has_seam] :
       {std::tuple(exact, unsplit, " ", true), std::tuple(rounded, unsplit, " ", false),
        std::tuple(rounded, words, " ", true), std::tuple(rounded, words, "\n", true)}) {
    std::string text;
    for (int i = 0; i < 3000; ++i) text += std::string(1 + i % 7, 'a') + gap;
    Encoder encoder(loaded(unigram_of(scores, rules)));
    const size_t seam = encoder.last_seam(text);
    EXPECT_EQ(seam > 0, has_seam) << rules;
    Ids halves = encoder.encode(text.substr(0, seam));
    encoder.append(text.substr(seam), halves, seam > 0);
    EXPECT_TRUE(halves == ids_by(unigram_of(scores, rules), text)) << rules;
  }
}

TEST(Unigram, AMalformedModelIsRefused) {
  for (const auto& [model, fault] : std::map<std::string, std::string>{
           {R"({"vocab": []})", "list of tokens"},
           {R"({"vocab": {"a": 0}})", "list of tokens"},
           {R"({"vocab": [["a", 0], ["b"]]})", "model.vocab[1] must be a token and its score"},
           {R"({"vocab": [["a", null]]})", "model.vocab[0]"},
           {R"({"vocab": [[")" + std::string(2000, 'a') + R"(", 0]]})", "over 1024 bytes"},
           {R"({"unk_id": 2})", "unk_id is in its vocabulary"},
           {R"({"type": "BPE", "merges": []})", "tokens with their ids"}}) {
    const CompanionFiles files{{kTokenizerName, unigram_of({}, R"({"model": )" + model + "}").dump()}};
    EXPECT_THAT(message_of([&] { ModelTokenizer(files, "folder"); }),
                ::testing::AllOf(::testing::StartsWith("folder/tokenizer.json: "), HasSubstr(fault)));
  }
  const CompanionFiles files{{kTokenizerName, unigram_of({}, R"({"added_tokens": [{"content": "a"}]})").dump()},
                             {"tokenizer_config.json", R"({"tokenizer_class": "T5Tokenizer"})"}};
  EXPECT_THAT(message_of([&] { ModelTokenizer(files, "folder"); }),
              HasSubstr("tokenizer.json: added_tokens has no id"));
}

TEST(Unigram, TheClassesOfT5AndXlmRobertaPutInTheirOwnRules) {
  nlohmann::json json = unigram_of({{"</s>", 0}, {"<s>", 0}, {"a", -2}});
  json["normalizer"] = {{"type", "Sequence"},
                        {"normalizers", {{{"type", "Lowercase"}}, precompiled(charsmap_of({{"b", "a"}}))}}};
  const auto files = [&](const char* config) {
    return CompanionFiles{{kTokenizerName, json.dump()}, {"tokenizer_config.json", config}};
  };
  const CompanionFiles of_t5 = files(R"({"tokenizer_class": "T5Tokenizer", "extra_ids": 2, "pad_token": null})");
  const ModelTokenizer t5(of_t5, "folder");
  const Ids second{4};
  EXPECT_THAT(t5.framed(Encoder(t5).encode("b \t a<extra_id_1>"), &second).ids, ElementsAre(1, 4, 1, 4, 6, 2, 4, 2));
  EXPECT_THAT(configure_tokenizer(of_t5, "folder").special_tokens,
              ElementsAre(std::pair("eos_token", "</s>"), std::pair("unk_token", "<unk>")));
  const ModelTokenizer xlm(files(R"({"tokenizer_class": "XLMRobertaTokenizer", "add_prefix_space": false})"), "folder");
  EXPECT_THAT(xlm.framed(Encoder(xlm).encode("b Aa"), &second).ids, ElementsAre(3, 4, 3, 4, 2, 2, 4, 2));
}

TEST(Precompiled, ReplacesAShortGraphemeWholeAndALongOneByItsCharacters) {
  const nlohmann::json rules =
      precompiled(charsmap_of({{"ﬁ", "fi"}, {"e\u0301", "é"}, {"\a", ""}, {"\r", " "}, {"²", "2"}, {"\u0323", "."}}));
  EXPECT_EQ(normalized_by(rules, "\aﬁne cafe\u0301\r\nx"), "fine café x");
  EXPECT_EQ(normalized_by(rules, "²\u0301"), "2");
  EXPECT_EQ(normalized_by(rules, "²\u0301\u0323"), "2\u0301.");
  EXPECT_EQ(normalized_by(rules, "\a"), "");
}

TEST(Precompiled, ADamagedCharsmapIsRefused) {
  const std::string good = charsmap_of({{"a", "é"}});
  const auto with = [&](size_t at, char byte) { return precompiled(std::string(good).replace(at, 1, 1, byte)); };
  const std::vector<std::pair<nlohmann::json, const char*>> cases{
      {{{"type", "Precompiled"}}, "is missing"},
      {{{"type", "Precompiled"}, {"precompiled_charsmap", "a b"}}, "base 64"},
      {precompiled(good.substr(0, 100)), "cut short"},
      {precompiled(std::string(4, '\0')), "no whole trie"},
      {with(7, 0x7F), "outside itself"},
      {with(4 + 4 * 512, 1), "without a replacement"},
      {with(4 + 4 * 512, 9), "without a replacement"},
      {with(good.size() - 2, 'x'), "not UTF-8"},
      {with(good.size() - 1, 'x'), "no end"},
      {precompiled(charsmap_of({{"a", std::string(65, 'b')}})), "too long"}};
  for (const auto& [rules, fault] : cases)
    EXPECT_THAT(message_of([&] { normalized_by(rules, "b"); }), HasSubstr(fault));
  const nlohmann::json grows = precompiled(charsmap_of({{"a", std::string(60, 'a')}}));
  EXPECT_THAT(message_of([&] { normalized_by({{"type", "Sequence"}, {"normalizers", {grows, grows, grows}}}, "a"); }),
              HasSubstr("times longer"));
}

TEST(Precompiled, AnyChangedBitGivesARefusalOrValidText) {
  const std::string good = charsmap_of({{"a", "é"}, {"é", "語"}});
  for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
    if (good.substr(bit / 32 * 4, 4) == std::string(4, '\0')) continue;
    std::string changed = good;
    changed[bit / 8] = static_cast<char>(changed[bit / 8] ^ (1 << (bit % 8)));
    std::string text;
    message_of([&] { text = normalized_by(precompiled(changed), "aéb語"); });
    EXPECT_EQ(replace_invalid_utf8(text), text) << bit;
  }
}

}  // namespace
}  // namespace weft::test
