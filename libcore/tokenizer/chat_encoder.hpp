// Turns a conversation into ids, and finds those that the assistant wrote.
#pragma once

#include "tokenizer/chat.hpp"

namespace weft {

struct Chat {
  Json messages = Json::array();
  std::vector<bool> is_target = {};  ///< by message
  Json tools = {}, documents = {};
  Json kwargs = Json::object();       ///< more variables for the template
  std::map<size_t, Json> parts = {};  ///< by message: the content parts that were joined into its text
};

struct EncodedChat {
  std::string text;
  std::vector<Stretch> targets;  ///< in the text, in order
  Ids ids;
  std::vector<bool> is_target;  ///< by id: whether any of it lies in one of those
};

/// One thread's. What it is given must outlive it.
class ChatEncoder {
 public:
  ChatEncoder(const ChatFormat& format, const Tokenizer& tokenizer, Encoder& encoder)
      : format_(format), tokenizer_(tokenizer), encoder_(encoder) {}

  /// With `invites_answer`, it ends in the template's generation prompt. The caller adds the place to a refusal.
  EncodedChat encode(Chat chat, bool invites_answer = false);

 private:
  [[nodiscard]] RenderedTemplate render_in_accepted_form(Json& variables, const Chat& chat) const;
  [[nodiscard]] Stretch answer_within(std::string_view text, Stretch turn, const TurnFrame& frame) const;
  [[nodiscard]] Stretch turn_by_difference(Json variables, size_t message, const std::string& text,
                                           const TurnFrame& frame) const;
  [[nodiscard]] std::vector<Stretch> answers_in(const RenderedTemplate& whole, const Json& variables, const Chat& chat);
  void mark_tokens(EncodedChat& chat);

  const ChatFormat& format_;
  const Tokenizer& tokenizer_;
  Encoder& encoder_;
  std::map<std::string, TurnFrame> frames_;  ///< by the kwargs
};

}  // namespace weft
