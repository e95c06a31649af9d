// The fields that other trainers' rows have, and that change what a row means. Each is honoured or refused.
#pragma once

#include <array>

#include "data/records.hpp"

namespace weft {

/// With a flag for each token, which is 0 where it is no target.
inline constexpr std::array kTargetMaskKeys{"completion_mask", "assistant_masks", "assistant_mask",
                                            "assistant_tokens_mask", "loss_mask"};

void check_has_no_media(const Record& record);
/// Refuses those that weft cannot honour on a row of this kind.
void check_id_fields(const Record& record);
void check_text_fields(const Record& record);
/// For a chat, or a prompt and its completion.
void check_dialogue_fields(const Record& record);

/// Also, for a prompt and a completion that are texts.
void check_completion_fields(const Record& record);

/// False for a row of ids or a dialogue with a weight of 0.
bool row_has_weight(const Record& record);
/// Whether the loss is on a turn of a chat.
bool turn_is_target(const Record& turn, const std::string& role);

}  // namespace weft
