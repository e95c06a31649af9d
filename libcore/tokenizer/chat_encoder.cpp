// A template may rewrite earlier turns, so a chat's start is not what the template makes of those turns alone. Targets
// are therefore found in the one text of the whole chat, from what the template wrote while it was at each message.
#include "tokenizer/chat_encoder.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

size_t shared_start(std::string_view a, std::string_view b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

/// The part of a turn that the model is given when it is asked to answer.
size_t header_length(std::string_view turn, const TurnFrame& frame) {
  if (!frame.invitation.empty() && turn.starts_with(frame.invitation)) return frame.invitation.size();
  const std::string_view opening = frame.opening;
  if (opening.empty()) return shared_start(turn, frame.invitation);
  // Failing that, it is what the invitation and an earlier turn's opening share, wherever spaces put it.
  constexpr size_t kLeastShared = 4;
  const std::string_view invitation = trimmed(frame.invitation);
  size_t usual = opening.find_last_not_of(' ') + 1;  // a space before the answer belongs to its first word
  const size_t at =
      invitation.size() < kLeastShared ? std::string_view::npos : opening.find(invitation.substr(0, kLeastShared));
  if (at != std::string_view::npos) {
    const size_t shared = at + shared_start(invitation, opening.substr(at));
    usual = std::min(usual, opening.find_first_not_of(" \n", shared));
  }
  return shared_start(turn, opening.substr(0, usual));
}

/// Where the assistant's part ends, in a template that writes the tools' results within the turn that calls them.
size_t before_results(const RenderedTemplate& whole, const Json& messages, size_t message, Stretch turn) {
  const size_t next = message + 1;
  if (next == messages.size() || messages[next]["role"] == "assistant" || !whole.by_message[next].empty())
    return turn.end;
  const Json content = messages[next].value("content", Json());
  const std::string_view said = content.is_string() ? trimmed(content.get_ref<const std::string&>()) : "";
  const size_t at = std::string_view(whole.text).substr(0, turn.end).rfind(said);
  return said.empty() || at == std::string_view::npos || at < turn.first || messages[next]["role"] != "tool" ? turn.end
                                                                                                             : at;
}

/// Those of the template's own marks that belong to a turn with a loss.
std::vector<Stretch> marked_answers(const RenderedTemplate& whole, const Json& messages,
                                    const std::vector<bool>& is_target) {
  std::vector<size_t> answers;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages[i]["role"] == "assistant") answers.push_back(i);
  }
  const bool takes_all = std::ranges::all_of(answers, [&](size_t i) { return is_target[i]; });
  std::vector<Stretch> kept;
  auto owner = answers.begin();
  for (size_t mark = 0; mark < whole.generated.size(); ++mark) {
    const Stretch& own = whole.generated[mark];
    if (own.empty()) continue;
    if (!takes_all) {
      owner = whole.generated.size() == answers.size()
                  ? answers.begin() + static_cast<int64_t>(mark)
                  : std::find_if(owner, answers.end(), [&](size_t i) {
                      return own.first >= whole.by_message[i].first && own.first < whole.by_message[i].end;
                    });
      if (owner == answers.end())
        refuse(
            "the template's generation blocks cannot be matched to the turns, of which some have no loss; give every "
            "answer one");
    }
    if (takes_all || is_target[*owner]) kept.push_back(own);
  }
  return kept;
}

/// Where each token ends in the text; nothing if the tokenizer has changed more of it than spaces.
std::optional<std::vector<size_t>> token_ends(std::string_view text, const Ids& ids, const Tokenizer& tokenizer) {
  std::vector<size_t> ends;
  ends.reserve(ids.size());
  for (size_t at = 0; const int32_t id : ids) {
    std::string_view own = tokenizer.bytes_of(id);
    if (!text.substr(at).starts_with(own)) {
      if (own.starts_with(' ')) own.remove_prefix(1);
      if (!text.substr(at).starts_with(own)) at = std::min(text.find_first_not_of(" \t\n", at), text.size());
      if (!text.substr(at).starts_with(own)) return std::nullopt;
    }
    ends.push_back(at += own.size());
  }
  return ends;
}

/// These two return whether they have changed anything.
bool empty_null_contents(Json& messages) {
  bool has_changed = false;
  for (Json& turn : messages) {
    if (!turn["content"].is_null()) continue;
    turn["content"] = "";
    has_changed = true;
  }
  return has_changed;
}

bool parse_arguments(Json& messages) {
  bool has_changed = false;
  for (Json& turn : messages) {
    if (!turn.contains("tool_calls")) continue;
    for (Json& call : turn["tool_calls"]) {
      Json& function = call.contains("function") ? call["function"] : call;
      if (!function.contains("arguments") || !function["arguments"].is_string()) continue;
      const std::string text = function["arguments"];
      if (!nlohmann::json::accept(text)) continue;
      function["arguments"] = parse_json(text, "arguments");
      has_changed = true;
    }
  }
  return has_changed;
}

int64_t count_nones(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find("None"); at != std::string_view::npos; at = text.find("None", at + 1)) ++count;
  return count;
}

}  // namespace

/// OpenAI's messages have null content beside calls, arguments as JSON text, and content in parts. Templates differ in
/// which of those they take. So each gets the other form where it fails on the row's, prints None, or loses the text.
RenderedTemplate ChatEncoder::render_in_accepted_form(Json& variables, const Chat& chat) const {
  RenderedTemplate whole;
  try {
    whole = format_.render(variables);
  } catch (const InputError&) {
    if (!empty_null_contents(variables["messages"]) && !parse_arguments(variables["messages"])) throw;
    return render_in_accepted_form(variables, chat);
  }
  const auto lacks_content = [](const Json& turn) { return turn["content"].is_null(); };
  if (const Json& given = variables["messages"];
      std::any_of(given.begin(), given.end(), lacks_content) && count_nones(whole.text) > 0) {
    Json emptied = variables;
    empty_null_contents(emptied["messages"]);
    if (RenderedTemplate other = format_.render(emptied); count_nones(other.text) < count_nones(whole.text)) {
      variables = std::move(emptied);
      whole = std::move(other);
    }
  }
  const auto is_lost = [&](const std::pair<const size_t, Json>& own) {
    return whole.text.find(trimmed(variables["messages"][own.first]["content"].get_ref<const std::string&>())) ==
           std::string::npos;
  };
  if (chat.parts.empty() || !std::ranges::all_of(chat.parts, is_lost)) return whole;
  for (const auto& [message, parts] : chat.parts) variables["messages"][message]["content"] = parts;
  return format_.render(variables);
}

Stretch ChatEncoder::answer_within(std::string_view text, Stretch turn, const TurnFrame& frame) const {
  turn.first += header_length(text.substr(turn.first, turn.end - turn.first), frame);
  const std::string_view answer = text.substr(turn.first, turn.end - turn.first);
  size_t after_stop = 0;
  size_t after_next_stop = 0;
  const size_t next = std::min(text.find_first_not_of(" \n", turn.end), text.size());
  for (const int32_t id : format_.stop_tokens()) {
    const std::string_view stop = tokenizer_.bytes_of(id);
    if (stop.empty()) continue;
    const size_t at = frame.closing.find(stop) != std::string::npos ? answer.rfind(stop) : std::string_view::npos;
    if (at != std::string_view::npos) after_stop = std::max(after_stop, at + stop.size());
    if (text.substr(next).starts_with(stop)) after_next_stop = next + stop.size();
  }
  if (after_stop > 0) return {turn.first, turn.first + after_stop};
  if (!trimmed(frame.closing).empty()) return {turn.first, turn.first + trimmed(answer, false).size()};
  // With no end of its own, the turn ends in the stop token that follows it.
  return {turn.first, std::max(turn.end, after_next_stop)};
}

/// For a template that does not loop over the messages: what changes with the turn, in a chat that keeps its shape.
Stretch ChatEncoder::turn_by_difference(Json variables, size_t message, const std::string& text,
                                        const TurnFrame& frame) const {
  constexpr std::string_view kStandIn = "\u2E3A\u0298";
  Json& turn = variables["messages"][message];
  const bool has_calls = turn.contains("tool_calls");
  turn = {{"role", "assistant"}, {"content", kStandIn}};
  const std::string other = format_.render(variables).text;
  const size_t at = other.find(kStandIn);
  if (at == std::string::npos) return {};
  size_t first = std::min(shared_start(text, other), at);
  const auto differs = std::mismatch(text.rbegin(), text.rend() - static_cast<int64_t>(first), other.rbegin(),
                                     other.rend() - static_cast<int64_t>(at + kStandIn.size()))
                           .first;
  size_t end = text.rend() - differs;
  const size_t closing = shared_start(std::string_view(text).substr(end), frame.closing);
  if (has_calls && closing == 0 && !frame.closing.empty())
    refuse(
        "the template does not loop over the messages, and a turn's tool calls cannot be told from the rest; mark the "
        "answers with {{% generation %}}");
  end += closing;
  const size_t header = frame.invitation.empty() ? std::string::npos : text.rfind(frame.invitation, first);
  const bool is_adjacent =
      header != std::string::npos && header + frame.invitation.size() + frame.opening.size() + 1 >= first;
  if (is_adjacent) first = header;
  return {first, end};
}

std::vector<Stretch> ChatEncoder::answers_in(const RenderedTemplate& whole, const Json& variables, const Chat& chat) {
  constexpr size_t kMostFrames = 64;
  const Json& messages = variables["messages"];
  if (format_.template_for(variables).marks_generation()) return marked_answers(whole, messages, chat.is_target);
  if (frames_.size() > kMostFrames) frames_.clear();
  const auto [known, is_new] = frames_.try_emplace(chat.kwargs.empty() ? "" : chat.kwargs.dump());
  if (is_new) known->second = frame_of(format_, chat.kwargs);
  if (!known->second.is_known) known->second = frame_of(format_, variables);  // with the row's tools and documents
  const TurnFrame& frame = known->second;
  if (!frame.is_known)
    refuse(
        "the template refuses a plain chat, from which weft learns where an answer starts and ends; mark the answers "
        "with {{% generation %}}");
  std::vector<Stretch> answers;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!chat.is_target[i]) continue;
    Stretch turn =
        whole.by_message[i].empty() ? turn_by_difference(variables, i, whole.text, frame) : whole.by_message[i];
    if (turn.empty()) continue;
    turn.end = before_results(whole, messages, i, turn);
    const Stretch answer = answer_within(whole.text, turn, frame);
    // A call that the template has dropped must not teach an empty answer.
    const bool is_dropped =
        !messages[i].value("tool_calls", Json()).empty() &&
        trimmed(std::string_view(whole.text).substr(answer.first, answer.end - answer.first)) == trimmed(frame.closing);
    if (!answer.empty() && !is_dropped) answers.push_back(answer);
  }
  return answers;
}

void ChatEncoder::mark_tokens(EncodedChat& chat) {
  chat.is_target.resize(chat.ids.size());
  const std::string_view text = chat.text;
  const std::optional<std::vector<size_t>> ends = token_ends(text, chat.ids, tokenizer_);
  // The tokens that lie wholly before a place, and whether the next one starts there.
  const auto tokens_before = [&](size_t place) {
    if (ends) {
      const int64_t count = std::ranges::upper_bound(*ends, place) - ends->begin();
      return std::pair(count, (count == 0 ? 0 : (*ends)[count - 1]) == place);
    }
    const Ids start = encoder_.encode(text.substr(0, place));
    const int64_t count = std::ranges::mismatch(start, chat.ids).in1 - start.begin();
    return std::pair(count, count == std::ssize(start));
  };
  for (const Stretch& target : chat.targets) {
    int64_t first = tokens_before(target.first).first;
    // A space that the tokenizer puts before a word takes no room in the text, and goes with the word.
    while (ends && first > 1 && (*ends)[first - 2] == (*ends)[first - 1] &&
           trimmed(text.substr((*ends)[first - 1], target.first - (*ends)[first - 1])).empty())
      --first;
    auto [end, is_between_tokens] = tokens_before(target.end);
    while (ends && end > 1 && (*ends)[end - 2] == target.end) --end;
    if (!is_between_tokens) end = std::min(end + 1, std::ssize(chat.ids));
    std::fill(chat.is_target.begin() + std::min(first, end), chat.is_target.begin() + end, true);
  }
}

EncodedChat ChatEncoder::encode(Chat chat, bool invites_answer) {
  Json variables = chat.kwargs;
  chat.is_target.resize(chat.messages.size());
  variables["messages"] = std::move(chat.messages);
  if (!chat.tools.is_null()) variables["tools"] = std::move(chat.tools);
  if (!chat.documents.is_null()) variables["documents"] = std::move(chat.documents);
  variables["add_generation_prompt"] = invites_answer;
  RenderedTemplate whole = render_in_accepted_form(variables, chat);
  if (whole.text.empty()) refuse("the chat template writes nothing for this chat; check its file");
  EncodedChat encoded{{},
                      invites_answer ? std::vector<Stretch>() : answers_in(whole, variables, chat),
                      encoder_.encode(whole.text),
                      {}};
  encoded.text = std::move(whole.text);
  std::ranges::sort(encoded.targets, {}, &Stretch::first);
  mark_tokens(encoded);
  return encoded;
}

}  // namespace weft
