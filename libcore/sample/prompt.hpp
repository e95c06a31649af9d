#pragma once

#include <optional>
#include <span>
#include <string>

#include "sample/trained_model.hpp"
#include "tokenizer/chat_encoder.hpp"

namespace weft {

/// What to continue, and how that ends and is shown.
struct Prompt {
  Ids ids;
  int64_t choices = 0;  ///< the tokens below this may be drawn
  Ids stop_tokens = {};
  /// What is shown before the model's own text: the prompt's or, in a chat, none. Absent if the output is only ids.
  std::optional<std::string> opening = {};

  [[nodiscard]] bool stops_at(int32_t token) const { return std::ranges::count(stop_tokens, token) > 0; }
};

/// Turns ids, texts and chats into one model's prompts, and its tokens back into text. It reads the tokenizer only
/// for texts and chats. Refusals begin with `place`.
class PromptCoder : boost::noncopyable {
 public:
  explicit PromptCoder(TrainedModel& model) : model_(model) {}

  [[nodiscard]] Prompt of_ids(std::span<const int64_t> ids, const std::string& place) const;
  /// For valid UTF-8, unless the model's tokens are bytes. An empty text is the start of a document.
  Prompt of_text(const std::string& text, const std::string& place);
  /// It ends in the template's generation prompt.
  Prompt of_chat(Chat chat, const std::string& place);

  /// Of tokens that were drawn for a text or a chat. A stop token has none.
  [[nodiscard]] std::string bytes_of(const Prompt& prompt, std::span<const int32_t> drawn) const;
  /// The start of a text. That of an encoder-decoder's answer has a space, which only marks a word.
  [[nodiscard]] std::string shown(std::string start) const;
  /// prompt_ids, ids and, unless the prompt was ids, text.
  [[nodiscard]] Json result(const Prompt& prompt, const Ids& drawn) const;

 private:
  Encoder& encoder();
  [[nodiscard]] Prompt for_text(const Ids& ids, std::string opening, const std::string& place) const;

  TrainedModel& model_;
  std::optional<Encoder> encoder_;
  std::optional<ChatEncoder> chats_;
};

}  // namespace weft
