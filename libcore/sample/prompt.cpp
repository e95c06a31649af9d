#include "sample/prompt.hpp"

#include <nlohmann/json.hpp>

#include "base/encoding.hpp"
#include "base/error.hpp"

namespace weft {
namespace {

constexpr int64_t kByteValues = 256;

template <class Encode>
Ids encoded_at(const std::string& place, const Encode& encode) {
  try {
    return encode();
  } catch (const InputError& error) {
    refuse("{}: {}", place, error.what());
  }
}

}  // namespace

Prompt PromptCoder::of_ids(std::span<const int64_t> ids, const std::string& place) const {
  const int64_t vocabulary = model_.spec.vocabulary;
  if (ids.empty()) refuse("{}: the prompt has no tokens; give at least one", place);
  for (const int64_t id : ids) {
    if (id < 0 || id >= vocabulary)
      refuse("{}: the prompt has token {}, outside the model's vocabulary; use 0 to {}", place, id, vocabulary - 1);
  }
  // An encoder-decoder's answer has nothing after its end.
  return {{ids.begin(), ids.end()}, vocabulary, model_.spec.task.facts().has_source ? model_.stop_tokens : Ids()};
}

Prompt PromptCoder::of_text(const std::string& text, const std::string& place) {
  const ModelTokenizer* tokenizer = model_.coding.tokenizer();
  if (tokenizer == nullptr) {
    if (!model_.tokens_are_bytes) {
      refuse("{}: the model has no tokenizer, and its tokens are not bytes; use --prompt-ids, or rows with prompt_ids",
             place);
    }
    const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
    return for_text(text.empty() ? Ids{'\n'} : Ids(bytes, bytes + text.size()),
                    model_.spec.task.facts().has_source ? "" : text, place);
  }
  if (model_.spec.task.facts().has_source) {
    const Ids source = encoded_at(place, [&] { return tokenizer->unframed(encoder().encode(text)); });
    return for_text(tokenizer->framed(source, nullptr).ids, "", place);
  }
  const Ids ids = encoded_at(place, [&] {
    Ids all = tokenizer->opening();
    encoder().append(text, all);
    return all;
  });
  return for_text(ids.empty() ? Ids{tokenizer->end_of_text()} : ids, text, place);
}

Prompt PromptCoder::of_chat(Chat chat, const std::string& place) {
  const ChatFormat& format = model_.coding.chat();
  if (!chats_) chats_.emplace(format, *model_.coding.tokenizer(), encoder());
  Prompt prompt = for_text(encoded_at(place, [&] { return chats_->encode(std::move(chat), true).ids; }), "", place);
  std::ranges::copy(format.stop_tokens(), std::back_inserter(prompt.stop_tokens));
  return prompt;
}

Encoder& PromptCoder::encoder() { return encoder_ ? *encoder_ : encoder_.emplace(*model_.coding.tokenizer()); }

Prompt PromptCoder::for_text(const Ids& ids, std::string opening, const std::string& place) const {
  Prompt prompt = of_ids(std::vector<int64_t>(ids.begin(), ids.end()), place);
  const ModelTokenizer* tokenizer = model_.coding.tokenizer_if_read();
  prompt.choices = std::min(prompt.choices, tokenizer != nullptr ? tokenizer->size() : kByteValues);
  prompt.opening = std::move(opening);
  if (tokenizer == nullptr) return prompt;
  prompt.stop_tokens = tokenizer->stop_tokens();
  std::ranges::copy(model_.stop_tokens, std::back_inserter(prompt.stop_tokens));
  return prompt;
}

std::string PromptCoder::bytes_of(const Prompt& prompt, std::span<const int32_t> drawn) const {
  const ModelTokenizer* tokenizer = model_.coding.tokenizer_if_read();
  std::string bytes;
  for (const int32_t token : drawn) {
    if (prompt.stops_at(token)) continue;
    bytes += tokenizer != nullptr ? std::string(tokenizer->bytes_of(token)) : std::string(1, static_cast<char>(token));
  }
  return bytes;
}

std::string PromptCoder::shown(std::string start) const {
  return model_.spec.task.facts().has_source && start.starts_with(' ') ? start.substr(1) : std::move(start);
}

Json PromptCoder::result(const Prompt& prompt, const Ids& drawn) const {
  Json json{{"prompt_ids", prompt.ids}, {"ids", drawn}};
  if (prompt.opening) json["text"] = replace_invalid_utf8(shown(*prompt.opening + bytes_of(prompt, drawn)));
  return json;
}

}  // namespace weft
