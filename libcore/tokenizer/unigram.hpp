// SentencePiece's Unigram model, which spells a word with the tokens whose scores have the highest sum.
#pragma once

#include "tokenizer/word_models.hpp"

namespace weft {

/// The tokens of a vocabulary that is a list of [token, score], by id. They point into the JSON.
std::vector<std::string_view> scored_tokens(const Part& vocabulary);

/// The vocabulary must outlive it.
std::unique_ptr<WordModel> read_unigram(const Part& part, const Vocabulary& vocabulary);

}  // namespace weft
