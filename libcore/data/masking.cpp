#include "data/masking.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/json.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "tokenizer/configuration.hpp"

namespace weft {
namespace {

using Specials = std::map<std::string, int64_t>;

Specials specials_in_tokenizer(const std::string& text, const Path& file) {
  const auto tokenizer = parse_json<nlohmann::json>(text, file.string());
  Specials specials;
  if (!tokenizer.is_object() || !tokenizer.contains("added_tokens")) return specials;
  for (const nlohmann::json& token : tokenizer["added_tokens"]) {
    const bool is_whole = token.is_object() && token.contains("id") && whole_number(token["id"]) &&
                          token.contains("content") && token["content"].is_string();
    if (!is_whole) refuse("{}: an entry of added_tokens lacks its id or content; copy the file again", file.string());
    if (token.contains("special") && token["special"] == true) specials[token["content"]] = *whole_number(token["id"]);
  }
  return specials;
}

Specials specials_in_vocabulary(const std::string& text, const Path& file) {
  const std::vector<std::string> words = split(normalize_text(text, file.string()).value_or(text), "\n");
  Specials specials;
  for (const char* word : {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}) {
    if (const auto found = std::ranges::find(words, word); found != words.end()) specials[word] = found - words.begin();
  }
  return specials;
}

}  // namespace

Masking read_masking(const CompanionFiles& files, const Path& model, int64_t vocabulary,
                     std::optional<int64_t> mask_token, double rate, std::vector<std::string>& notices) {
  Specials specials;
  ConfiguredTokenizer tokenizer;
  if (files.contains(kTokenizerName)) {
    tokenizer = configure_tokenizer(files, model.string());
    specials = specials_in_tokenizer(tokenizer.json, tokenizer_file_at(model.string()));
  }
  if (specials.empty() && files.contains("vocab.txt"))
    specials = specials_in_vocabulary(files.at("vocab.txt"), model / "vocab.txt");
  std::erase_if(specials, [&](const auto& special) { return special.second < 0 || special.second >= vocabulary; });
  for (const char* name : {tokenizer.mask_token.c_str(), "[MASK]", "<mask>"}) {
    if (!mask_token && specials.contains(name)) mask_token = specials.at(name);
  }
  if (!mask_token) {
    notices.push_back(
        fmt::format("{} has no tokenizer with a [MASK], so hidden tokens become the last id, {}; "
                    "data.mask_token names another",
                    model.string(), vocabulary - 1));
  }
  Masking masking{static_cast<int32_t>(mask_token.value_or(vocabulary - 1)), {}, vocabulary, rate};
  masking.special_tokens.push_back(masking.mask_token);
  for (const auto& [name, id] : specials) masking.special_tokens.push_back(static_cast<int32_t>(id));
  return masking;
}

void mask_row(Row& row, const Masking& masking, uint64_t key) {
  if (!row.awaits_masking) return;
  for (size_t at = 0; at < row.tokens.size(); ++at) {
    const uint64_t own = fold(key, at);
    int32_t& token = row.tokens[at];
    if (std::exchange(row.targets[at], kNoTarget) == kNeverMasked) continue;
    if (draw_uniform(own, 0) >= masking.rate || std::ranges::count(masking.special_tokens, token) > 0) continue;
    row.targets[at] = token;
    const double fate = draw_uniform(own, 1);
    if (fate < 0.8) {
      token = masking.mask_token;
    } else if (fate < 0.9) {
      token = static_cast<int32_t>(fold(own, 2) % masking.vocabulary);
    }
  }
  row.awaits_masking = false;
}

}  // namespace weft
