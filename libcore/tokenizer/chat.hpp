// A model's chat template, and what it makes of a conversation.
#pragma once

#include <nlohmann/json.hpp>

#include "job/job.hpp"
#include "tokenizer/model_tokenizer.hpp"
#include "tokenizer/template/template.hpp"

namespace weft {

/// data.chat_template, with its file read, and data.chat_date.
struct ChatSettings {
  ChatSettings() = default;
  /// An empty date is today's. Refuses a file that cannot be read.
  ChatSettings(const ChoiceOrFile<ChatStyle>& chosen, std::string day);

  ChatStyle style = ChatStyle::kAuto;
  std::string source, place;  ///< of a file
  std::string date;
};

/// Whether the template that these settings choose may print the date. It parses nothing.
bool may_print_date(const CompanionFiles& files, const ChatSettings& settings);

/// Threads may share one.
class ChatFormat {
 public:
  /// Refuses a model without a template, unless it has the special tokens of ChatML or Llama 3.
  ChatFormat(const ModelTokenizer& tokenizer, const ChatSettings& settings);

  /// `variables` has messages, add_generation_prompt, and any others. It gets the special tokens that it lacks.
  [[nodiscard]] RenderedTemplate render(Json& variables) const;
  /// As Transformers chooses, where a model has one of its own for tools.
  [[nodiscard]] const Template& template_for(const Json& variables) const;

  /// Whether it is one of weft's, which know only roles and texts.
  [[nodiscard]] bool is_plain() const { return is_plain_; }
  /// The tokens at which the model stops writing. The first ends the template's turns, if it has such a token.
  [[nodiscard]] const Ids& stop_tokens() const { return stops_; }
  /// Of the templates' texts.
  [[nodiscard]] uint64_t checksum() const;

  /// Makes the files of an export say this template and its stop token.
  void describe_in(CompanionFiles& files) const;
  /// The files that give this format to a tokenizer.json that has no others.
  [[nodiscard]] CompanionFiles files_alone() const;

 private:
  void write_templates(CompanionFiles& files) const;

  std::map<std::string, Template> templates_;  ///< by name
  std::map<std::string, std::string> special_tokens_;
  std::chrono::year_month_day today_;
  Ids stops_;
  bool is_plain_ = false, is_models_own_ = false, has_end_token_ = false;
};

/// How a template frames the assistant's turns, as short made-up chats show it.
struct TurnFrame {
  bool is_known = false;        ///< false if the template refuses such chats
  std::string invitation = {};  ///< what add_generation_prompt adds
  std::string opening = {};     ///< before the text of an earlier turn
  std::string closing = {};     ///< after the text of the last
  std::string sequel = {};      ///< after that turn, to the end of the chat
};

/// `kwargs` are the template's other variables, which may change it.
TurnFrame frame_of(const ChatFormat& format, const Json& kwargs);

}  // namespace weft
