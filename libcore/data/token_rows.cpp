#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "data/examples.hpp"
#include "data/fields.hpp"
#include "data/labels.hpp"

namespace weft {
namespace {

/// One line's object, and its place for messages.
class Line {
 public:
  explicit Line(const Record& record)
      : record_(record), place_(record.place()), object_(record.object), length_(list("input_ids").size()) {}

  /// The whole row, without the tokens that attention_mask hides. Its targets line up with its tokens.
  [[nodiscard]] Row row(const RowLimits& limits) const {
    const Objective::Facts& objective = limits.task.facts();
    if (!limits.columns.label.empty() && has("label") && !objective.labels_rows) {
      refuse("{}: label is for classification, but this model predicts tokens; {}", place_,
             objective.writes_text || objective.has_source ? "use labels, or remove it"
                                                           : "set model.labels to the number of labels");
    }
    check_id_fields(record_);
    if (objective.has_source) return row_with_source(limits);
    const bool has_token_labels = !objective.labels_rows && has("labels");
    const std::vector<bool> is_kept = flags("attention_mask", true);
    const std::vector<bool> may_be_target = possible_targets(objective);
    const bool has_types = has("token_type_ids");
    Row row;
    Annotations given;
    for (size_t i = 0; i < length_; ++i) {
      if (!is_kept[i]) continue;
      const int64_t label = has_token_labels ? number("labels", i) : kNoTarget;
      row.tokens.push_back(checked_id("input_ids", i, number("input_ids", i), limits.vocabulary));
      if (label != kNoTarget) checked_id("labels", i, label, limits.vocabulary);
      if (has_token_labels) given.token_labels.push_back(static_cast<int32_t>(label));
      row.token_types.push_back(has_types ? checked_type(i, limits.task.token_types) : 0);
      given.may_be_target.push_back(may_be_target[i]);
    }
    row.segments = segments(is_kept);
    if (objective.labels_rows) {
      if (row.tokens.empty()) refuse("{}: the row has no tokens to classify; remove it", place_);
      if (!row.segments.empty()) refuse("{}: the row packs several, but has one label; give each its own line", place_);
      given.label = label_of(record_, limits);
    }
    limits.task.objective->set_targets(row, given);
    return row;
  }

 private:
  /// input_ids and their mask are the source, and labels, of any length, are the target.
  [[nodiscard]] Row row_with_source(const RowLimits& limits) const {
    if (!has("labels")) refuse("{}: the row has no labels, which are an encoder-decoder's target; give them", place_);
    for (const char* key : {"position_ids", "seq_lengths", "token_type_ids", "loss_mask", "completion_mask"}) {
      if (has(key)) refuse("{}: {} is not for an encoder-decoder; remove it", place_, key);
    }
    const std::vector<bool> is_kept = flags("attention_mask", true);
    Ids source, targets;
    for (size_t i = 0; i < length_; ++i) {
      if (is_kept[i]) source.push_back(checked_id("input_ids", i, number("input_ids", i), limits.vocabulary));
    }
    if (source.empty()) refuse("{}: the row's source has no tokens; remove the row", place_);
    for (const nlohmann::json& item : list("labels")) {
      const std::optional<int64_t> label = whole_number(item);
      if (!label) refuse("{}: labels[{}] = {} must be a whole number", place_, targets.size(), excerpt(item.dump()));
      targets.push_back(label == kNoTarget ? kNoTarget
                                           : checked_id("labels", targets.size(), *label, limits.vocabulary));
    }
    return limits.task.row_of_source(std::move(source), row_has_weight(record_) ? std::move(targets) : Ids());
  }

  [[nodiscard]] bool has(const char* key) const { return record_.has(key); }

  [[nodiscard]] const nlohmann::json& list(const char* key) const {
    if (!object_[key].is_array()) refuse("{}: {} must be a list of whole numbers, such as [1, 2, 3]", place_, key);
    return object_[key];
  }

  [[nodiscard]] const nlohmann::json& for_each_token(const char* key) const {
    const nlohmann::json& values = list(key);
    if (values.size() != length_)
      refuse("{}: {} has {} values, but input_ids has {}; give one for each token", place_, key, values.size(),
             length_);
    return values;
  }

  [[nodiscard]] int64_t number(const char* key, size_t index) const {
    const nlohmann::json& item = for_each_token(key)[index];
    const std::optional<int64_t> value = whole_number(item);
    if (!value) refuse("{}: {}[{}] = {} must be a whole number", place_, key, index, excerpt(item.dump()));
    return *value;
  }

  [[nodiscard]] std::vector<bool> flags(const char* key, bool fallback) const {
    std::vector<bool> values(length_, fallback);
    if (!has(key)) return values;
    for (size_t i = 0; const nlohmann::json& item : for_each_token(key)) {
      const int64_t value = item.is_boolean() ? int64_t{item.get<bool>()} : whole_number(item).value_or(-1);
      if (value != 0 && value != 1) refuse("{}: {}[{}] = {} must be 0 or 1", place_, key, i, excerpt(item.dump()));
      values[i++] = value == 1;
    }
    return values;
  }

  /// Those that every mask allows.
  [[nodiscard]] std::vector<bool> possible_targets(const Objective::Facts& objective) const {
    std::vector<bool> allowed(length_, row_has_weight(record_));
    const auto narrow = [&](const char* key, bool wanted) {
      if (!has(key)) return;
      if (objective.labels_rows)
        refuse("{}: {} chooses tokens to predict, which a classifier does not; remove it", place_, key);
      const std::vector<bool> own = flags(key, wanted);
      for (size_t i = 0; i < length_; ++i) allowed[i] = allowed[i] && own[i] == wanted;
    };
    for (const char* key : kTargetMaskKeys) narrow(key, true);
    if (objective.hides_tokens && !has("labels")) narrow("special_tokens_mask", false);
    return allowed;
  }

  /// Where seq_lengths has each part start.
  [[nodiscard]] std::vector<bool> listed_starts() const {
    std::vector<bool> starts(length_);
    size_t done = 0;
    for (const nlohmann::json& item : list("seq_lengths")) {
      const int64_t count = whole_number(item).value_or(0);
      if (count < 1 || done >= length_) {
        done = SIZE_MAX;
        break;
      }
      starts[std::exchange(done, done + count)] = true;
    }
    if (done != length_) refuse("{}: seq_lengths must be counts that add up to the {} of input_ids", place_, length_);
    return starts;
  }

  /// Empty unless the row packs several.
  [[nodiscard]] std::vector<int32_t> segments(const std::vector<bool>& is_kept) const {
    const bool has_positions = has("position_ids");
    if (!has_positions && !has("seq_lengths")) return {};
    const std::vector<bool> starts = has("seq_lengths") ? listed_starts() : std::vector<bool>(length_);
    std::vector<int32_t> parts;
    int32_t part = 0;
    int64_t next = 0;
    for (size_t i = 0; i < length_; ++i) {
      if (starts[i]) next = 0;
      if (!is_kept[i]) continue;
      const int64_t position = has_positions ? number("position_ids", i) : next;
      if (position != 0 && position != next)
        refuse("{}: position_ids[{}] = {} is not supported; each part of a row must count 0, 1, 2 and so on", place_, i,
               position);
      parts.push_back(position == 0 ? ++part : part);
      next = position + 1;
    }
    return part > 1 ? parts : std::vector<int32_t>();
  }

  [[nodiscard]] int32_t checked_type(size_t index, int64_t types) const {
    const int64_t type = number("token_type_ids", index);
    if (type == 0 || (type > 0 && type < types)) return static_cast<int32_t>(type);
    if (types == 0)
      refuse("{}: token_type_ids holds {}, but this model has no token types; remove the key", place_, type);
    refuse("{}: token_type_ids[{}] = {} is not one of the model's types; use 0 to {}, or raise type_vocab_size", place_,
           index, type, types - 1);
  }

  int32_t checked_id(const char* key, size_t index, int64_t id, int64_t vocabulary) const {
    if (id >= 0 && id < vocabulary) return static_cast<int32_t>(id);
    refuse("{}: {}[{}] = {} is outside the model's vocabulary, 0 to {}; tokenize with this model's tokenizer", place_,
           key, index, id, vocabulary - 1);
  }

  const Record& record_;
  std::string place_;
  const nlohmann::json& object_;
  size_t length_;
};

}  // namespace

Row row_of_ids(const Record& record, const RowLimits& limits) { return Line(record).row(limits); }

}  // namespace weft
