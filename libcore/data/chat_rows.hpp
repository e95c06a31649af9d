// The shapes that published chats have, as OpenAI's messages.
#pragma once

#include "data/records.hpp"
#include "tokenizer/chat_encoder.hpp"

namespace weft {

/// Whether the record has messages, ShareGPT's conversations, or a prompt or a completion that is a list of turns.
bool has_turns(const Record& record);

/// Whether it has Alpaca's instruction and output.
bool is_instruction(const Record& record);

/// For either.
Chat chat_of(const Record& record);

}  // namespace weft
