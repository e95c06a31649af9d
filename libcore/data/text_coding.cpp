#include "base/error.hpp"
#include "data/source.hpp"

namespace weft {

const ModelTokenizer* TextCoding::tokenizer() {
  const bool has_any = files_.contains(kTokenizerName) || files_.contains("vocab.json") ||
                       files_.contains("vocab.txt") || files_.contains("tokenizer.model");
  if (!tokenizer_ && has_any) tokenizer_.emplace(files_, place_).describe_in(files_);
  return tokenizer_ ? &*tokenizer_ : nullptr;
}

const ChatFormat& TextCoding::chat() {
  if (chat_) return *chat_;
  if (tokenizer() == nullptr) refuse("{}: has no tokenizer, which chat needs; name one in model.tokenizer", place_);
  chat_.emplace(*tokenizer_, chat_style_).describe_in(files_);
  return *chat_;
}

void TextCoding::adopt(std::string json, const std::string& place) {
  files_[kTokenizerName] = std::move(json);
  place_ = place;
}

}  // namespace weft
