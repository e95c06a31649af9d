#include "base/error.hpp"
#include "data/source.hpp"
#include "hf/config.hpp"
#include "io/file_identity.hpp"

namespace weft {

TextCoding::TextCoding(CompanionFiles files, std::string place, std::string chat_style)
    : files_(std::move(files)), place_(std::move(place)), chat_style_(std::move(chat_style)) {
  identity_ = hash_name(chat_style_);
  for (const auto& [name, content] : files_) identity_ = fold(fold(identity_, hash_name(name)), checksum_of(content));
  // Its model_type may choose the tokenizer's class.
  if (const Path config = model_folder(place_) / "config.json"; !files_.empty() && is_present(config))
    identity_ = fold(identity_, checksum_of(read_text_file(config, "the model's config", kMostConfigBytes)));
}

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
  identity_ = fold(fold(identity_, hash_name(kTokenizerName)), checksum_of(json));
  files_[kTokenizerName] = std::move(json);
  place_ = place;
}

}  // namespace weft
