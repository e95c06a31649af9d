#include "base/error.hpp"
#include "data/source.hpp"
#include "hf/config.hpp"
#include "io/file_identity.hpp"

namespace weft {

TextCoding::TextCoding(CompanionFiles files, std::string place, ChatSettings chat)
    : files_(std::move(files)), place_(std::move(place)), chat_settings_(std::move(chat)) {
  identity_ = index_key("chat", chat_settings_.style, chat_settings_.source,
                        may_print_date(files_, chat_settings_) ? chat_settings_.date : "");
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
  const std::lock_guard lock(*chat_mutex_);
  if (chat_) return *chat_;
  if (tokenizer() == nullptr) refuse("{}: has no tokenizer, which chat needs; name one in model.tokenizer", place_);
  chat_.emplace(*tokenizer_, chat_settings_).describe_in(files_);
  return *chat_;
}

void TextCoding::adopt(const CompanionFiles& files, const std::string& place) {
  for (const auto& [name, content] : files) {
    identity_ = fold(fold(identity_, hash_name(name)), checksum_of(content));
    files_[name] = content;
  }
  place_ = place;
}

}  // namespace weft
