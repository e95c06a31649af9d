// A tokenizer with what its model's other files say of it.
#pragma once

#include <map>

#include "base/file.hpp"
#include "tokenizer/tokenizer.hpp"

namespace weft {

/// The files beside a model's config and weights that an export should carry, by name.
using CompanionFiles = std::map<std::string, std::string>;

inline constexpr const char* kTokenizerName = "tokenizer.json";

bool is_companion_name(std::string_view name);
/// Those that a folder has, or a tokenizer.json itself with those beside it.
CompanionFiles read_companion_files(const Path& folder_or_tokenizer);

/// generation_config.json's and config.json's eos_token_id, each one id or several.
Ids stop_tokens_in(const std::string& json);

/// For messages: `place` itself, or the file in that folder.
std::string tokenizer_file_at(const std::string& place);

struct ChatTemplateText {
  std::string source, place;
};

/// By name, from the first of chat_template.jinja, tokenizer_config.json and chat_template.json that has any.
std::map<std::string, ChatTemplateText> chat_templates_in(const CompanionFiles& files, const std::string& place);

struct ConfiguredTokenizer;

class ModelTokenizer : public Tokenizer {
 public:
  /// Refuses files without a tokenizer.json. `place` is where they are from.
  ModelTokenizer(const CompanionFiles& files, const std::string& place);

  /// A tokenizer.json with all that the other files change in it.
  [[nodiscard]] const std::string& json() const { return json_; }
  [[nodiscard]] const std::string& place() const { return place_; }
  /// What follows a document, and what an answer. They differ in a chat model. Each refuses a tokenizer that has none.
  [[nodiscard]] int32_t end_of_text() const;
  [[nodiscard]] int32_t end_of_answer() const;
  [[nodiscard]] const Ids& stop_tokens() const { return stops_; }
  [[nodiscard]] const std::map<std::string, ChatTemplateText>& chat_templates() const { return chat_templates_; }
  /// By their keys, such as bos_token.
  [[nodiscard]] const std::map<std::string, std::string>& special_tokens() const { return special_tokens_; }

  /// Whether a classifier's text that is too long loses its start.
  [[nodiscard]] bool truncates_left() const { return truncates_left_; }
  /// Makes the files of an export name the class that gives these ids.
  void describe_in(CompanionFiles& files) const;

 private:
  ModelTokenizer(ConfiguredTokenizer configured, const CompanionFiles& files, const std::string& place);

  std::string json_, config_, place_;
  std::map<std::string, std::string> special_tokens_;
  std::map<std::string, ChatTemplateText> chat_templates_;
  bool truncates_left_;
  std::optional<int32_t> end_of_text_, end_of_answer_;
  Ids stops_;
};

}  // namespace weft
