#pragma once

#include "base/error.hpp"
#include "data/source.hpp"
#include "job/command_line.hpp"
#include "tokenizer/model_tokenizer.hpp"

namespace weft {

void tokenize_command(const Arguments& arguments);
void train_tokenizer_command(const Arguments& arguments);
void render_command(const Arguments& arguments);
void encode_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);

/// The files that the words of a command line stand for, without token files. It says which it leaves out.
std::vector<Path> texts_named_by(const std::vector<Path>& given);

/// The one that --tokenizer names.
ModelTokenizer given_tokenizer(const Arguments& arguments);

/// For rows of any length, with that tokenizer read, and as --chat-template, --chat-date and --column say.
RowLimits given_row_limits(const Arguments& arguments);

}  // namespace weft
