// SentencePiece's normalizer: a table of replacements, which tokenizer.json holds in base 64.
#pragma once

#include "tokenizer/normalizers.hpp"

namespace weft {

/// Refuses a table that is damaged anywhere, whether a text would reach that place or not.
Normalizer read_precompiled(const Part& part);

}  // namespace weft
