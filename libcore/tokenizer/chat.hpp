// Conversations in the ChatML and Llama 3 templates.
#pragma once

#include "tokenizer/model_tokenizer.hpp"

namespace weft {

struct ChatMessage {
  std::string role, content;
  bool is_target = true;  ///< if it is the assistant's
};

struct Conversation {
  Ids ids;
  std::vector<bool> is_answer;  ///< for each id: whether the assistant wrote it, its end token included
};

/// weft runs no Jinja. It knows a model's template by its special tokens, and reads its default system message from it.
class ChatFormat {
 public:
  /// `style` is auto, chatml or llama3. With auto, it refuses a template that it does not know.
  ChatFormat(const ModelTokenizer& tokenizer, const std::string& style);

  /// With `invites_answer`, it ends in the header of the assistant's turn.
  [[nodiscard]] Conversation encode(Encoder& encoder, std::vector<ChatMessage> messages,
                                    bool invites_answer = false) const;
  /// Makes the files of an export say this template and its stop token.
  void describe_in(CompanionFiles& files) const;
  [[nodiscard]] int32_t stop_token() const { return stop_; }

 private:
  [[nodiscard]] std::string header(const std::string& role) const;

  bool is_llama_ = false;
  bool is_models_own_ = false;
  std::string default_system_;   ///< for a conversation that has none
  std::string system_preamble_;  ///< before every system message
  int32_t stop_ = 0;
};

}  // namespace weft
