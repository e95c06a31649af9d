#include "tokenizer/classes.hpp"

namespace weft {
namespace {

using JsonTree = nlohmann::json;

/// Leaves what already means the same, so that most files keep their bytes.
void set_rule(JsonTree& tokenizer, const char* name, const JsonTree& wanted) {
  const JsonTree own = tokenizer.value(name, JsonTree());
  if (own == wanted) return;
  if (!own.is_object() || !wanted.is_object() || own.value("type", JsonTree()) != wanted.at("type")) {
    tokenizer[name] = wanted;
    return;
  }
  for (const auto& [key, value] : wanted.items()) {
    if (key != "trim_offsets" && (key != "use_regex" || own.contains(key))) tokenizer[name][key] = value;
  }
}

void set_bpe_options(JsonTree& tokenizer, bool falls_back_to_bytes) {
  JsonTree& model = tokenizer["model"];
  for (const char* key : {"byte_fallback", "fuse_unk"}) {
    if (model.value(key, JsonTree(false)) != falls_back_to_bytes) model[key] = falls_back_to_bytes;
  }
  if (model.contains("ignore_merges")) model["ignore_merges"] = false;
  for (const char* key : {"dropout", "unk_token"}) {
    if (model.contains(key) && (!falls_back_to_bytes || key == std::string_view("dropout"))) model[key] = nullptr;
  }
}

JsonTree byte_level_rule(const Part& settings, bool splits) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", settings.flag("add_prefix_space", false)},
          {"trim_offsets", splits},
          {"use_regex", splits}};
}

/// [its text, its id].
JsonTree special_token(const JsonTree& tokenizer, const Part& settings, const char* key) {
  const std::string content = settings.text(key, "");
  for (const JsonTree& token : tokenizer.value("added_tokens", JsonTree::array())) {
    if (token.at("content") == content) return JsonTree::array({content, token.at("id")});
  }
  refuse("its class needs a {}, but the vocabulary has none; name one", key);
}

void rebuild_as_gpt2(JsonTree& tokenizer, const Part& settings) {
  set_bpe_options(tokenizer, false);
  set_rule(tokenizer, "normalizer", nullptr);
  set_rule(tokenizer, "pre_tokenizer", byte_level_rule(settings, true));
}

void rebuild_as_neox(JsonTree& tokenizer, const Part& settings) {
  rebuild_as_gpt2(tokenizer, settings);
  set_rule(tokenizer, "normalizer", {{"type", "NFC"}});
  set_rule(tokenizer, "post_processor", nullptr);
}

void rebuild_as_roberta(JsonTree& tokenizer, const Part& settings) {
  rebuild_as_gpt2(tokenizer, settings);
  set_rule(tokenizer, "post_processor",
           {{"type", "RobertaProcessing"},
            {"sep", special_token(tokenizer, settings, "sep_token")},
            {"cls", special_token(tokenizer, settings, "cls_token")},
            {"trim_offsets", true},
            {"add_prefix_space", settings.flag("add_prefix_space", false)}});
}

void rebuild_as_qwen2(JsonTree& tokenizer, const Part& settings) {
  constexpr const char* kWords =
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const JsonTree words{
      {"type", "Split"}, {"pattern", {{"Regex", kWords}}}, {"behavior", "Isolated"}, {"invert", false}};
  set_bpe_options(tokenizer, false);
  set_rule(tokenizer, "normalizer", {{"type", "NFC"}});
  set_rule(tokenizer, "pre_tokenizer",
           {{"type", "Sequence"}, {"pretokenizers", JsonTree::array({words, byte_level_rule(settings, false)})}});
}

/// A legacy tokenizer marks a space after every special token too.
template <bool kHasLegacy>
void rebuild_as_llama(JsonTree& tokenizer, const Part& settings) {
  const char* scheme = kHasLegacy && settings.flag("legacy", false) ? "always" : "first";
  set_bpe_options(tokenizer, true);
  set_rule(tokenizer, "normalizer", nullptr);
  tokenizer["pre_tokenizer"] = {{"type", "Metaspace"},
                                {"replacement", "▁"},
                                {"prepend_scheme", settings.flag("add_prefix_space", true) ? scheme : "never"},
                                {"split", false}};
}

void rebuild_as_gemma(JsonTree& tokenizer, const Part& /*settings*/) {
  const JsonTree space{{"String", " "}};
  set_bpe_options(tokenizer, true);
  set_rule(tokenizer, "normalizer", {{"type", "Replace"}, {"pattern", space}, {"content", "▁"}});
  // The class also splits at spaces, but the normalizer has left none.
  const JsonTree own = tokenizer.value("pre_tokenizer", JsonTree());
  if (!own.is_object() || own.value("pattern", JsonTree()) != space) set_rule(tokenizer, "pre_tokenizer", nullptr);
}

void rebuild_as_cohere(JsonTree& tokenizer, const Part& settings) {
  const JsonTree digits{{"type", "Digits"}, {"individual_digits", true}};
  set_bpe_options(tokenizer, false);
  set_rule(tokenizer, "normalizer", {{"type", "NFC"}});
  set_rule(tokenizer, "pre_tokenizer",
           {{"type", "Sequence"}, {"pretokenizers", JsonTree::array({digits, byte_level_rule(settings, true)})}});
}

/// Each place is a special token or "A" or "B". In a pair, the places from `second_type` on have the type 1.
JsonTree frame_of(const std::vector<JsonTree>& single, const std::vector<JsonTree>& pair,
                  size_t second_type = SIZE_MAX) {
  JsonTree frame{{"type", "TemplateProcessing"}};
  const auto add = [&](const char* key, const JsonTree& place, int type) {
    const JsonTree& name = place.is_string() ? place : place[0];
    frame[key].push_back({{place.is_string() ? "Sequence" : "SpecialToken", {{"id", name}, {"type_id", type}}}});
    if (place.is_string()) return;
    frame["special_tokens"][name.get<std::string>()] = {
        {"id", name}, {"ids", JsonTree::array({place[1]})}, {"tokens", JsonTree::array({name})}};
  };
  for (const JsonTree& place : single) add("single", place, 0);
  for (size_t i = 0; i < pair.size(); ++i) add("pair", pair[i], i >= second_type ? 1 : 0);
  return frame;
}

void rebuild_as_bert(JsonTree& tokenizer, const Part& settings) {
  tokenizer["model"].update(JsonTree{{"unk_token", special_token(tokenizer, settings, "unk_token")[0]},
                                     {"continuing_subword_prefix", "##"},
                                     {"max_input_chars_per_word", 100}});
  set_rule(
      tokenizer, "normalizer",
      {{"type", "BertNormalizer"},
       {"clean_text", true},
       {"handle_chinese_chars", settings.flag("tokenize_chinese_chars", true)},
       {"strip_accents", settings.has("strip_accents") ? JsonTree(settings.flag("strip_accents", false)) : JsonTree()},
       {"lowercase", settings.flag("do_lower_case", true)}});
  set_rule(tokenizer, "pre_tokenizer", {{"type", "BertPreTokenizer"}});
  const JsonTree opening = special_token(tokenizer, settings, "cls_token");
  const JsonTree separator = special_token(tokenizer, settings, "sep_token");
  tokenizer["post_processor"] = frame_of({opening, "A", separator}, {opening, "A", separator, "B", separator}, 3);
}

/// Of the file's normalizers, only the first Precompiled is kept.
void set_unigram_rules(JsonTree& tokenizer, int unknown_id, bool marks_words) {
  JsonTree& model = tokenizer["model"];
  if (model.contains("byte_fallback")) model["byte_fallback"] = false;
  model["unk_id"] = unknown_id;
  const Part root{&tokenizer, ""};
  JsonTree kept;
  for (const Part& step : root.has("normalizer") ? root.at("normalizer").steps("normalizers") : std::vector<Part>()) {
    if (kept.is_null() && step.type() == "Precompiled") kept = *step.json;
  }
  tokenizer["normalizer"] = std::move(kept);
  const JsonTree spaces{{"type", "WhitespaceSplit"}};
  const JsonTree marks{{"type", "Metaspace"},
                       {"replacement", "▁"},
                       {"prepend_scheme", marks_words ? "always" : "never"},
                       {"split", true}};
  tokenizer["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", JsonTree::array({spaces, marks})}};
}

void rebuild_as_t5(JsonTree& tokenizer, const Part& settings) {
  set_unigram_rules(tokenizer, 2, true);
  const JsonTree end = special_token(tokenizer, settings, "eos_token");
  tokenizer["post_processor"] = frame_of({"A", end}, {"A", end, "B", end});
}

void rebuild_as_xlm_roberta(JsonTree& tokenizer, const Part& settings) {
  set_unigram_rules(tokenizer, 3, settings.flag("add_prefix_space", true));
  const JsonTree start = special_token(tokenizer, settings, "bos_token");
  const JsonTree end = special_token(tokenizer, settings, "eos_token");
  tokenizer["post_processor"] = frame_of({start, "A", end}, {start, "A", end, end, "B", end});
}

}  // namespace

VocabularyKind vocabulary_kind(const nlohmann::json& tokenizer) {
  const JsonTree& model = tokenizer.at("model");
  if (model.at("vocab").is_array()) return VocabularyKind::kUnigram;
  if (!model.contains("merges"))
    return model.value("type", JsonTree()) == "WordPiece" || model.contains("continuing_subword_prefix")
               ? VocabularyKind::kWordPiece
               : VocabularyKind::kOther;
  if (tokenizer.value("pre_tokenizer", JsonTree()).dump().find("\"ByteLevel\"") != std::string::npos)
    return VocabularyKind::kByteLevel;
  return model.at("vocab").contains("▁") ? VocabularyKind::kSpaceMarks : VocabularyKind::kOther;
}

const std::vector<TokenizerClass>& tokenizer_classes() {
  using enum VocabularyKind;
  using Names = std::map<std::string, std::string>;
  const auto with = [](Names names, const Names& more) {
    names.insert(more.begin(), more.end());
    return names;
  };
  static const Names kOfBytes{{"eos_token", "<|endoftext|>"}, {"unk_token", "<|endoftext|>"}};
  static const Names kOfGpt2 = with(kOfBytes, {{"bos_token", "<|endoftext|>"}});
  static const Names kOfInfilling{{"prefix_token", "▁<PRE>"},
                                  {"middle_token", "▁<MID>"},
                                  {"suffix_token", "▁<SUF>"},
                                  {"eot_token", "▁<EOT>"},
                                  {"fill_token", "<FILL_ME>"}};
  static const Names kOfLlama{{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  static const Names kOfBert{{"unk_token", "[UNK]"},
                             {"sep_token", "[SEP]"},
                             {"pad_token", "[PAD]"},
                             {"cls_token", "[CLS]"},
                             {"mask_token", "[MASK]"}};
  static const Names kOfRoberta{{"bos_token", "<s>"},    {"eos_token", "</s>"},  {"unk_token", "<unk>"},
                                {"sep_token", "</s>"},   {"pad_token", "<pad>"}, {"cls_token", "<s>"},
                                {"mask_token", "<mask>"}};
  static const Names kOfT5{{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}};
  static const Names kOfGemma{{"bos_token", "<bos>"},
                              {"eos_token", "<eos>"},
                              {"unk_token", "<unk>"},
                              {"pad_token", "<pad>"},
                              {"mask_token", "<mask>"}};
  static const Names kOfCohere{{"bos_token", "<BOS_TOKEN>"},  {"eos_token", "<|END_OF_TURN_TOKEN|>"},
                               {"unk_token", "<UNK>"},        {"pad_token", "<PAD>"},
                               {"cls_token", "<CLS>"},        {"sep_token", "<SEP>"},
                               {"mask_token", "<MASK_TOKEN>"}};
  static const std::vector<TokenizerClass> kClasses{
      {{"GemmaTokenizer"}, kSpaceMarks, kOfGemma, rebuild_as_gemma},
      {{"CohereTokenizer"}, kByteLevel, kOfCohere, rebuild_as_cohere},
      {{"BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer"},
       kWordPiece,
       kOfBert,
       rebuild_as_bert},
      {{"GPT2Tokenizer"}, kByteLevel, kOfGpt2, rebuild_as_gpt2},
      {{"GPTNeoXTokenizer"}, kByteLevel, with(kOfGpt2, {{"pad_token", "<|padding|>"}}), rebuild_as_neox},
      {{"RobertaTokenizer", "BartTokenizer"}, kByteLevel, kOfRoberta, rebuild_as_roberta},
      {{"Qwen2Tokenizer"}, kByteLevel, with(kOfBytes, {{"pad_token", "<|endoftext|>"}}), rebuild_as_qwen2},
      {{"LlamaTokenizer"}, kSpaceMarks, kOfLlama, rebuild_as_llama<true>},
      {{"CodeLlamaTokenizer"}, kSpaceMarks, with(kOfLlama, kOfInfilling), rebuild_as_llama<false>},
      {{"T5Tokenizer"}, kUnigram, kOfT5, rebuild_as_t5, true},
      {{"XLMRobertaTokenizer"}, kUnigram, kOfRoberta, rebuild_as_xlm_roberta}};
  return kClasses;
}

}  // namespace weft
