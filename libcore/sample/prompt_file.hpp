#pragma once

#include <nlohmann/json.hpp>

#include "sample/prompt.hpp"

namespace weft {

struct PromptFile {
  std::vector<Prompt> prompts;
  std::vector<Json> names;  ///< for each prompt, its row's `id`, or null
};

/// Reads and checks every row of JSON, CSV or a table, or every line of text that is not blank. With `opening`, a text
/// is a user's message, and every chat takes from it the system message and the template's variables that it lacks.
PromptFile read_prompt_file(const Path& path, PromptCoder& coder, const std::optional<Chat>& opening);

}  // namespace weft
