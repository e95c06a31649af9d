#include "tokenizer/template/value.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace weft::jinja {
namespace {

struct Text : Object {
  using Object::Object;
  std::string bytes;        ///< never moves, as values point into it
  std::vector<Mark> marks;  ///< each string that starts at the first byte has those that end within it
};

const Json::object_t::value_type& json_entry(const Json& object, size_t index) {
  return object.get_ref<const Json::object_t&>().data()[index];
}

int depth_around(const Value& value) {
  const int depth = 1 + (value.owner() != nullptr ? value.owner()->depth : 0);
  if (depth > kDeepestValue) fault("values nest deeper than {} levels; flatten them", kDeepestValue);
  return depth;
}

void add_marks(std::vector<Mark>& marks, std::span<const Mark> more, size_t offset) {
  for (const Mark& mark : more)
    marks.push_back({mark.is_generation, mark.index, mark.first + offset, mark.end + offset});
}

}  // namespace

void Value::let_go() noexcept {
  if (--owner_->references == 0) delete owner_;
}

Value Value::boolean(bool truth) {
  Value value = integer(truth ? 1 : 0);
  value.plain_.kind = Kind::kBoolean;
  return value;
}

Value Value::integer(int64_t number) {
  Value value;
  value.plain_.kind = Kind::kInteger;
  value.plain_.integer = number;
  return value;
}

Value Value::real(double number) {
  Value value;
  value.plain_.kind = Kind::kReal;
  value.plain_.real = number;
  return value;
}

Value Value::string(Run& run, std::string text, std::vector<Mark> marks) {
  check_string_size(text.size());
  run.spend_on_bytes(sizeof(Text) + text.size());
  auto* owner = new Text(run);
  owner->bytes = std::move(text);
  owner->marks = std::move(marks);
  Value value(Kind::kString, owner->bytes.data(), owner->bytes.size(), owner);
  owner->hold(sizeof(Text) + owner->bytes.capacity() + owner->marks.size() * sizeof(Mark));
  return value;
}

Value Value::of_items(Run& run, Kind kind, std::vector<Value> items) {
  check_list_size(items.size());
  run.spend(4 + items.size());
  auto* owner = new Items(run);
  owner->values = std::move(items);
  Value value(kind, owner->values.data(), owner->values.size() / (kind == Kind::kDict ? 2 : 1), owner);
  for (const Value& item : owner->values) owner->depth = std::max(owner->depth, depth_around(item));
  owner->hold(sizeof(Items) + owner->values.capacity() * sizeof(Value));
  return value;
}

Value Value::range(Run& run, int64_t start, int64_t stop, int64_t step) {
  if (step == 0) fault("the step of a range is 0; give another");
  const auto low = static_cast<uint64_t>(std::min(start, stop)), high = static_cast<uint64_t>(std::max(start, stop));
  const uint64_t stride = step > 0 ? static_cast<uint64_t>(step) : -static_cast<uint64_t>(step);
  const uint64_t count = (step > 0 ? start < stop : start > stop) ? (high - low - 1) / stride + 1 : 0;
  if (count > kLongestRange) fault("a range passes {} items; use a shorter one", with_commas(kLongestRange));
  auto* owner = new Range(run);
  owner->start = start;
  owner->stop = stop;
  owner->step = step;
  Value value(Kind::kRange, owner, count, owner);
  owner->hold(sizeof(Range));
  return value;
}

Value Value::of_json(const Json& json) {
  Value value = none();
  if (json.is_string()) {
    const auto& text = json.get_ref<const std::string&>();
    check_string_size(text.size());
    return view(text);
  }
  if (json.is_structured()) {
    value = json.is_object() ? Value(Kind::kDict, &json, json.size())
                             : Value(Kind::kList, json.get_ref<const Json::array_t&>().data(), json.size());
    value.plain_.is_json = true;
  } else if (json.is_boolean()) {
    value = boolean(json.get<bool>());
  } else if (json.is_number_float()) {
    value = real(json.get<double>());
  } else if (json.is_number()) {
    value = integer(json.get<int64_t>());
    value.plain_.is_huge = json.is_number_unsigned() && value.plain_.integer < 0;
  }
  return value;
}

Value Value::joined_strings(Run& run, const Value& left, const Value& right) {
  const std::string_view head = left.as_text(), tail = right.as_text();
  const std::span<const Mark> tail_marks = right.marks();
  check_string_size(head.size() + tail.size());
  auto* owner = static_cast<Text*>(left.owner_);
  // A mark that ends at the joint would pass for one of `left`.
  if (owner != nullptr && owner != right.owner_ && head.data() == owner->bytes.data() &&
      head.size() == owner->bytes.size() && head.size() + tail.size() <= owner->bytes.capacity() &&
      (tail_marks.empty() || tail_marks.front().end > 0)) {
    run.spend_on_bytes(tail.size() + tail_marks.size_bytes());
    owner->hold(tail_marks.size_bytes());
    owner->bytes += tail;
    add_marks(owner->marks, tail_marks, head.size());
    return {Kind::kString, owner->bytes.data(), owner->bytes.size(), owner};
  }
  constexpr size_t kSpareBytes = 64;
  std::string text;
  text.reserve(head.size() + head.size() / 2 + tail.size() + kSpareBytes);
  text.append(head).append(tail);
  std::vector<Mark> marks;
  check_list_size(left.marks().size() + tail_marks.size());
  add_marks(marks, left.marks(), 0);
  add_marks(marks, tail_marks, head.size());
  run.spend(marks.size());
  return string(run, std::move(text), std::move(marks));
}

Value Value::joined(Run& run, const Value& left, const Value& right) {
  if (left.is(Kind::kString)) return joined_strings(run, left, right);
  const size_t count = left.size() + right.size();
  check_list_size(count);
  auto* owner = static_cast<Items*>(left.owner_);
  // Items that are shallower than the owner cannot hold it, and leave the depth of whatever holds it true.
  bool fits = owner != nullptr && left.target<Value>() == owner->values.data() && left.size() == owner->values.size() &&
              count <= owner->values.capacity();
  for (size_t at = 0; fits && at < right.size(); ++at) fits = depth_around(right.item(at)) <= owner->depth;
  run.spend(right.size());
  if (fits) {
    for (size_t at = 0; at < right.size(); ++at) owner->values.push_back(right.item(at));
    return {left.kind(), owner->values.data(), count, owner};
  }
  std::vector<Value> items;
  items.reserve(count + left.size() / 2);
  for (const Value* side : {&left, &right}) {
    for (size_t at = 0; at < side->size(); ++at) items.push_back(side->item(at));
  }
  return of_items(run, left.kind(), std::move(items));
}

Value Value::with_markup(bool is_markup) const {
  Value value = *this;
  value.plain_.is_markup = is_markup;
  return value;
}

bool Value::truth() const {
  if (is_whole()) return plain_.integer != 0;
  if (is(Kind::kReal)) return plain_.real != 0;
  if (kind() <= Kind::kNone) return false;
  return is(Kind::kGenerator) || kind() > Kind::kDict || size() > 0;
}

int64_t Value::as_integer() const {
  if (!is_whole()) unfit("an integer");
  if (is_huge()) fault("an integer does not fit 64 bits; use a smaller one");
  return plain_.integer;
}

long double Value::as_exact() const {
  if (is(Kind::kReal)) return plain_.real;
  if (!is_whole()) unfit("a number");
  if (is_huge()) return static_cast<long double>(static_cast<uint64_t>(plain_.integer));
  return static_cast<long double>(plain_.integer);
}

void Value::unfit(std::string_view wanted) const {
  if (is(Kind::kUndefined)) {
    fault("{} is undefined; give it in the chat, or test it with `is defined`",
          size() == 0 ? "a value" : "'" + excerpt({target<char>(), size()}) + "'");
  }
  fault("{} is needed, not a value of type {}; correct the chat or the template", wanted, type_name());
}

std::string_view Value::type_name() const {
  static constexpr std::array<std::string_view, 18> kNames{
      "Undefined", "NoneType",    "bool",       "int",       "float", "str",       "list",        "tuple", "range",
      "dict_keys", "dict_values", "dict_items", "generator", "dict",  "Namespace", "LoopContext", "Macro", "function"};
  return kNames.at(static_cast<size_t>(kind()));
}

Value Value::item(size_t index) const {
  if (plain_.is_json) return of_json(target<Json>()[index]);
  if (!is(Kind::kRange)) return target<Value>()[index];
  const Range& range = *target<Range>();
  return integer(static_cast<int64_t>(static_cast<uint64_t>(range.start) + index * static_cast<uint64_t>(range.step)));
}

Value Value::key(size_t index) const {
  return plain_.is_json ? view(json_entry(*target<Json>(), index).first) : target<Value>()[2 * index];
}

Value Value::entry(size_t index) const {
  return plain_.is_json ? of_json(json_entry(*target<Json>(), index).second) : target<Value>()[2 * index + 1];
}

Value Value::part(size_t first, size_t count) const {
  Value value = *this;
  const size_t stride = is(Kind::kString) ? 1 : plain_.is_json ? sizeof(Json) : sizeof(Value);
  value.plain_.target = target<char>() + first * stride;
  value.plain_.size = static_cast<uint32_t>(count);
  return value;
}

Value Value::take(size_t most) const {
  size_t& taken = static_cast<Items*>(owner_)->taken;
  Value value = part(taken, std::min(most, size() - taken));
  value.plain_.kind = Kind::kList;
  taken += value.size();
  return value;
}

std::span<const Mark> Value::marks() const {
  const auto* text = is(Kind::kString) ? static_cast<const Text*>(owner_) : nullptr;
  if (text == nullptr || text->marks.empty() || target<char>() != text->bytes.data()) return {};
  return {text->marks.begin(), std::ranges::upper_bound(text->marks, size(), {}, &Mark::end)};
}

size_t Value::find_text(Run& run, std::string_view name) const {
  size_t at = 0;
  if (plain_.is_json) {
    while (at < size() && json_entry(*target<Json>(), at).first != name) ++at;
  } else {
    const auto* items = target<Value>();
    while (at < size() && !(items[2 * at].is(Kind::kString) && items[2 * at].as_text() == name)) ++at;
  }
  run.spend((at + 1) * (1 + name.size() / kBytesPerStep));
  return at;
}

}  // namespace weft::jinja
