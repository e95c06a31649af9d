#include "tokenizer/tokenizer.hpp"

#include <algorithm>
#include <utility>

#include "base/encoding.hpp"
#include "base/json.hpp"
#include "base/random.hpp"
#include "tokenizer/normalizers.hpp"
#include "tokenizer/splitters.hpp"
#include "tokenizer/word_models.hpp"

namespace weft {
namespace {

/// The text on each side of a place on which a cut there is tried.
constexpr size_t kSeamReach = 256;

/// Tokens that are found in the text before it is cut into words: the leftmost, and there the longest.
class AddedTokens {
 public:
  struct Token {
    int32_t id;
    bool is_whole_word, takes_left, takes_right;  ///< the last two, of the spaces beside it
  };

  void add(const std::string& content, const Token& token) {
    if (content.empty()) return;
    tokens_.try_emplace(content, token);
    std::vector<size_t>& own = lengths_.at(static_cast<unsigned char>(content.front()));
    if (std::ranges::count(own, content.size()) == 0)
      own.insert(std::ranges::upper_bound(own, content.size(), std::greater()), content.size());
  }

  /// Appends the tokens' ids, and calls between(stretch, whether it starts the text) for the text among them.
  template <class Between>
  void split(std::string_view text, Ids& ids, const Between& between) const {
    size_t done = 0;
    for (size_t at = 0; at < text.size() && !tokens_.empty(); ++at) {
      for (const size_t length : lengths_.at(static_cast<unsigned char>(text[at]))) {
        const auto found = tokens_.find(text.substr(at, length));
        if (found == tokens_.end()) continue;
        const Token& token = found->second;
        const size_t end = at + found->first.size();
        size_t before = at;
        size_t after = end;
        if (!token.is_whole_word || !((at > 0 && is_word_character(previous_character(text, before))) ||
                                      (end < text.size() && is_word_character(next_character(text, after))))) {
          const std::string_view stretch = trimmed(text.substr(done, at - done), false, token.takes_left);
          if (!stretch.empty()) between(stretch, done == 0);
          ids.push_back(token.id);
          done = text.size() - trimmed(text.substr(end), token.takes_right, false).size();
        }
        at = std::max(end, done) - 1;
        break;
      }
    }
    if (done < text.size()) between(text.substr(done), done == 0);
  }

 private:
  std::unordered_map<std::string, Token, TextHash, std::equal_to<>> tokens_;
  std::array<std::vector<size_t>, 256> lengths_;  ///< by first byte, descending
};

/// A place in the frame round one text or two.
struct Slot {
  int text;  ///< 0 or 1, or -1 for special tokens
  int32_t type;
  Ids ids = {};
};

std::vector<Slot> read_frame(const Part& processor, const char* key) {
  std::vector<Slot> slots;
  for (const Part& item : processor.at(key).items()) {
    const Part own = item.at(item.has("Sequence") ? "Sequence" : "SpecialToken");
    const std::string name = own.at("id").text();
    Slot& slot = slots.emplace_back(
        Slot{item.has("Sequence") ? (name == "B" ? 1 : 0) : -1, own.has("type_id") ? own.at("type_id").id() : 0});
    if (slot.text >= 0) continue;
    for (const Part& id : processor.at("special_tokens").at(name.c_str()).at("ids").items())
      slot.ids.push_back(id.id());
  }
  return slots;
}

}  // namespace

struct Tokenizer::Rules {
  explicit Rules(const Part& root) {
    const Part model_part = root.at("model");
    const std::vector<std::pair<std::string_view, int32_t>> tokens = tokens_with_ids(model_part.at("vocab"));
    vocabulary.reserve(tokens.size());
    for (const auto& [token, id] : tokens) vocabulary[std::string(token)] = id;
    if (root.has("normalizer")) normalizers = read_normalizers(root.at("normalizer"));
    if (root.has("pre_tokenizer")) splitting = read_splitting(root.at("pre_tokenizer"));
    model = read_word_model(model_part, vocabulary, splitting.is_byte_level);
    for (const auto& [token, id] : tokens) name(id, model->bytes_of(std::string(token)));
    for (const Part& token : root.has("added_tokens") ? root.at("added_tokens").items() : std::vector<Part>{})
      add_token(token);
    for (const Part& step :
         root.has("post_processor") ? root.at("post_processor").steps("processors") : std::vector<Part>{})
      read_frames(step);
    for (bool is_after = false; const Slot& slot : frames[0]) {
      is_after = is_after || slot.text >= 0;
      (is_after ? closing : opening).insert((is_after ? closing : opening).end(), slot.ids.begin(), slot.ids.end());
      for (const int32_t id : slot.ids) root.expect(id < std::ssize(bytes), "a tokenizer that has its special tokens");
    }
  }

  void name(int32_t id, std::string text) {
    if (id >= std::ssize(bytes)) bytes.resize(id + 1);
    bytes[id] = std::move(text);
  }

  void add_token(const Part& part) {
    std::string content = part.at("content").text();
    const AddedTokens::Token token{part.at("id").id(), part.flag("single_word", false), part.flag("lstrip", false),
                                   part.flag("rstrip", false)};
    added_ids[content] = token.id;
    name(token.id, content);
    const bool is_normalized = part.flag("normalized", !part.flag("special", false));
    if (is_normalized) normalize_with(normalizers, content, false);
    (is_normalized ? after_normalizing : before_normalizing).add(content, token);
  }

  void read_frames(const Part& part) {
    const std::string type = part.type();
    if (type == "ByteLevel") return;
    if (type == "TemplateProcessing") {
      frames = {read_frame(part, "single"), read_frame(part, "pair")};
      return;
    }
    if (type != "BertProcessing" && type != "RobertaProcessing") part.unsupported(type);
    const auto id_of = [&](const char* key) {
      const std::vector<Part> pair = part.at(key).items();
      part.expect(pair.size() == 2, "given each token and its id");
      return pair[1].id();
    };
    const int32_t separator = id_of("sep");
    frames[0] = frames[1] = {{-1, 0, {id_of("cls")}}, {0, 0}, {-1, 0, {separator}}};
    const int32_t second = type == "BertProcessing" ? 1 : 0;
    if (second == 0) frames[1].push_back({-1, 0, {separator}});
    frames[1].insert(frames[1].end(), {{1, second}, {-1, second, {separator}}});
  }

  Vocabulary vocabulary, added_ids;
  std::vector<std::string> bytes;  ///< by id
  AddedTokens before_normalizing, after_normalizing;
  std::vector<Normalizer> normalizers;
  Splitting splitting;
  std::unique_ptr<WordModel> model;
  std::array<std::vector<Slot>, 2> frames{std::vector<Slot>{{0, 0}}, std::vector<Slot>{{0, 0}, {1, 1}}};
  Ids opening, closing;
};

Tokenizer::Tokenizer(const std::string& json, const std::string& file) {
  const auto root = parse_json<nlohmann::json>(json, file);
  try {
    rules_ = std::make_shared<const Rules>(Part{&root, ""});
  } catch (const InputError& error) {
    refuse("{}: {}", file, error.what());
  }
}

int64_t Tokenizer::size() const { return std::ssize(rules_->bytes); }
const Ids& Tokenizer::opening() const { return rules_->opening; }
const Ids& Tokenizer::closing() const { return rules_->closing; }

std::optional<int32_t> Tokenizer::id_of(std::string_view token) const {
  for (const Vocabulary* ids : {&rules_->added_ids, &rules_->vocabulary}) {
    if (const auto found = ids->find(token); found != ids->end()) return found->second;
  }
  return std::nullopt;
}

uint64_t Tokenizer::fingerprint() const {
  uint64_t sum = 0;
  for (const auto& [token, id] : rules_->vocabulary)
    sum += rules_->added_ids.contains(token) ? 0 : fold(hash_name(token), id);
  return sum;
}

std::string_view Tokenizer::bytes_of(int32_t id) const {
  return id >= 0 && id < size() ? std::string_view(rules_->bytes[id]) : "";
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) text += bytes_of(id);
  return replace_invalid_utf8(
      std::string_view(text).substr(!rules_->splitting.is_byte_level && text.starts_with(' ') ? 1 : 0));
}

Framed Tokenizer::framed(const Ids& first, const Ids* second) const {
  Framed whole;
  for (const Slot& slot : rules_->frames.at(second != nullptr ? 1 : 0)) {
    const Ids& own = slot.text < 0 ? slot.ids : (slot.text == 1 && second != nullptr ? *second : first);
    whole.ids.insert(whole.ids.end(), own.begin(), own.end());
    whole.types.resize(whole.ids.size(), slot.type);
  }
  return whole;
}

Ids Tokenizer::unframed(Ids ids) const {
  if (std::ranges::mismatch(opening(), ids).in1 == opening().end())
    ids.erase(ids.begin(), ids.begin() + std::ssize(opening()));
  if (ids.size() >= closing().size() && std::ranges::equal(closing(), std::span(ids).last(closing().size())))
    ids.resize(ids.size() - closing().size());
  return ids;
}

Encoder::Encoder(const Tokenizer& tokenizer) : rules_(tokenizer.rules_), remembered_(1 << 15) {}

void Encoder::append_word(std::string_view word, Ids& ids) {
  ++words_;
  if (std::ssize(word) > kLongestWord)
    refuse("has a word of over {}, which the tokenizer cannot cut; put spaces in it", format_bytes(kLongestWord));
  if (word.size() > Remembered().word.size()) return rules_->model->append(word, ids);
  Remembered& own = remembered_[TextHash()(word) % remembered_.size()];
  if (std::string_view(own.word.data(), own.bytes) == word) {
    ids.insert(ids.end(), own.ids.begin(), own.ids.begin() + own.count);
    return;
  }
  const size_t first = ids.size();
  rules_->model->append(word, ids);
  if (ids.size() - first > own.ids.size()) return;
  own.bytes = static_cast<uint8_t>(word.size());
  own.count = static_cast<uint8_t>(ids.size() - first);
  std::ranges::copy(word, own.word.begin());
  std::ranges::copy(std::span(ids).subspan(first), own.ids.begin());
}

void Encoder::append(std::string_view text, Ids& ids, bool continues) {
  const std::vector<Splitter>& steps = rules_->splitting.steps;
  std::vector<PieceSink> sinks(steps.size() + 1);
  sinks.back() = [&](std::string_view word, PieceStart /*start*/) {
    while (!word.empty()) {
      const size_t seam = rules_->model->first_seam(word);
      append_word(word.substr(0, seam), ids);
      word.remove_prefix(seam);
    }
  };
  for (size_t i = 0; i < steps.size(); ++i)
    sinks[i] = [&, i](std::string_view piece, PieceStart start) { steps[i](piece, start, sinks[i + 1]); };

  rules_->before_normalizing.split(text, ids, [&](std::string_view stretch, bool starts) {
    std::string normalized;
    if (!rules_->normalizers.empty()) {
      normalized = stretch;
      normalize_with(rules_->normalizers, normalized, starts && continues);
      stretch = normalized;
    }
    rules_->after_normalizing.split(stretch, ids, [&](std::string_view piece, bool starts_too) {
      sinks.front()(piece, {starts && starts_too && !continues, starts && starts_too && continues});
    });
  });
}

Ids Encoder::encode(std::string_view text) {
  Ids ids;
  append(text, ids);
  return ids;
}

bool Encoder::is_seam(std::string_view text, size_t at) {
  size_t first = at - kSeamReach + 1;
  size_t end = at + kSeamReach;
  previous_character(text, first);
  previous_character(text, end);
  words_ = 0;
  try {
    Ids halves = encode(text.substr(first, at - first));
    append(text.substr(at, end - at), halves, true);
    const size_t words_of_halves = std::exchange(words_, 0);
    return halves == encode(text.substr(first, end - first)) &&
           (words_ == words_of_halves || !rules_->model->weighs_whole_words());
  } catch (const InputError&) {
    return false;  // whoever encodes the whole text knows the place
  }
}

/// A likely place, before a lone space or beside a lone line break, is tried on the text round it.
size_t Encoder::last_seam(std::string_view text) {
  constexpr int kMostTries = 64;
  const auto is_solid = [&](size_t at) { return static_cast<unsigned char>(text[at]) > ' '; };
  const auto is_lone = [&](size_t at, char gap) { return text[at] == gap && is_solid(at - 1) && is_solid(at + 1); };
  int tries = 0;
  for (size_t at = text.size() - std::min(text.size(), kSeamReach); at > kSeamReach && tries < kMostTries; --at) {
    if (!is_lone(at, ' ') && !is_lone(at, '\n') && !is_lone(at - 1, '\n')) continue;
    ++tries;
    if (is_seam(text, at)) return at;
  }
  return 0;
}

}  // namespace weft
