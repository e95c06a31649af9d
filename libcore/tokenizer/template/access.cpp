// Iteration, attributes, subscripts and slices.
#include <algorithm>

#include "tokenizer/template/characters.hpp"
#include "tokenizer/template/loop.hpp"

namespace weft::jinja {
namespace {

/// Where a slice starts, where it stops, and how many items it has.
struct Stride {
  int64_t first = 0, stop = 0, count = 0;
};

Stride stride_of(size_t length, const Value& start, const Value& stop, int64_t step) {
  const auto size = static_cast<int64_t>(length);
  const int64_t low = step < 0 ? -1 : 0, high = size + low;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is(Kind::kNone)) return otherwise;
    const int64_t index = given.as_integer();
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  const int64_t first = bound(start, step < 0 ? high : low), end = bound(stop, step < 0 ? low : high);
  const int64_t distance = step < 0 ? first - end : end - first;
  return {first, end, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

Value slice_of_string(Run& run, const Value& object, const Value& start, const Value& stop, int64_t step) {
  const std::string_view text = object.as_text();
  if (step == 1) {
    const size_t first = start.is(Kind::kNone) ? 0 : offset_of_character(run, text, start.as_integer());
    const size_t end = stop.is(Kind::kNone) ? text.size() : offset_of_character(run, text, stop.as_integer());
    return object.part(first, std::max(first, end) - first);
  }
  run.spend(text.size());
  const Stride stride = stride_of(count_characters(text), start, stop, step);
  std::string result;
  size_t at = offset_of_character(run, text, stride.first);
  for (int64_t taken = 0; taken < stride.count; ++taken) {
    for (int64_t moved = 0; taken > 0 && moved < std::abs(step); ++moved) {
      at = step > 0 ? next_character(text, at) : previous_character(text, at);
    }
    result += text.substr(at, next_character(text, at) - at);
  }
  return Value::string(run, std::move(result)).with_markup(object.is_markup());
}

Value character_at(Run& run, const Value& object, int64_t index) {
  const std::string_view text = object.as_text();
  const size_t at = offset_of_character(run, text, index);
  if (at == text.size() || (index < 0 && offset_of_character(run, text, index + 1) == 0 && index != -1)) return {};
  return object.part(at, next_character(text, at) - at);
}

}  // namespace

Value items_of(Run& run, const Value& value) {
  if (value.is(Kind::kGenerator)) return value.take(value.size());
  if (value.has_items()) return value;
  if (value.is(Kind::kDict)) return view_of_dict(run, value, Kind::kKeys);
  std::vector<Value> characters;
  if (!value.is(Kind::kUndefined)) {
    if (!value.is(Kind::kString)) value.unfit("a list, a dict or a string");
    const std::string_view text = value.as_text();
    const size_t count = length_of(run, value);
    check_list_size(count);
    characters.reserve(count);
    for (size_t at = 0, next = 0; at < text.size(); at = next) {
      next = next_character(text, at);
      characters.push_back(value.part(at, next - at).with_markup(false));
    }
  }
  return Value::of_items(run, Kind::kList, std::move(characters));
}

std::vector<Value> vector_of(Run& run, const Value& value) {
  const Value items = items_of(run, value);
  run.spend(items.size());
  std::vector<Value> result;
  result.reserve(items.size());
  for (size_t at = 0; at < items.size(); ++at) result.push_back(items.item(at));
  return result;
}

Value view_of_dict(Run& run, const Value& dict, Kind kind) {
  if (!dict.is(Kind::kDict)) dict.unfit("a dict");
  std::vector<Value> items;
  items.reserve(dict.size());
  for (size_t at = 0; at < dict.size(); ++at) {
    items.push_back(kind == Kind::kKeys     ? dict.key(at)
                    : kind == Kind::kValues ? dict.entry(at)
                                            : Value::of_items(run, Kind::kTuple, {dict.key(at), dict.entry(at)}));
  }
  return Value::of_items(run, kind, std::move(items));
}

size_t length_of(Run& run, const Value& value) {
  if (value.is(Kind::kUndefined)) return 0;
  if (value.is(Kind::kLoop)) return Loop::of(value).length();
  if (value.is(Kind::kString)) {
    run.spend_on_bytes(value.size());
    return count_characters(value.as_text());
  }
  if (value.is(Kind::kGenerator) || !(value.has_items() || value.is(Kind::kDict))) value.unfit("a value with a length");
  return value.size();
}

Value own_attribute(Run& run, const Value& object, std::string_view name, const Methods& methods) {
  if (object.is(Kind::kUndefined)) object.unfit("a value");
  if (const Builtin* method = methods.of(object)) return bound_function(run, *method, object);
  if (object.is(Kind::kLoop)) return Loop::of(object).attribute(name);
  if (object.is(Kind::kNamespace) && !name.starts_with('_')) {
    const Fields& fields = object.fields();
    for (size_t at = 0; at < fields.size(); at += 2) {
      if (equal(run, fields[at], Value::view(name))) return fields[at + 1];
    }
  }
  return {};
}

Value attribute_of(Run& run, const Value& object, std::string_view name, const Methods& methods) {
  if (object.is(Kind::kDict) && methods.of_dict == nullptr && !methods.changes_dict) {
    const size_t at = object.find_text(run, name);
    return at < object.size() ? object.entry(at) : Value();
  }
  return own_attribute(run, object, name, methods);
}

Value subscript(Run& run, const Value& object, const Value& key) {
  if (object.is(Kind::kUndefined)) object.unfit("a value");
  if (object.is(Kind::kDict)) {
    if (key.is(Kind::kList) || key.is(Kind::kDict)) return {};
    if (const size_t at = find_key(run, object, key); at < object.size()) return object.entry(at);
  } else if (key.is_whole()) {
    const int64_t index = key.as_integer(), size = static_cast<int64_t>(object.size());
    if (object.is(Kind::kString)) return character_at(run, object, index);
    if ((object.is_list_or_tuple() || object.is(Kind::kRange)) && index >= -size && index < size) {
      return object.item(index < 0 ? index + size : index);
    }
  }
  if (!key.is(Kind::kString)) return {};
  run.spend(4);
  return own_attribute(run, object, key.as_text(), Methods(key.as_text()));
}

Value slice_of(Run& run, const Value& object, const Value& start, const Value& stop, const Value& step) {
  // No sequence is this long, so a longer step takes the same items.
  constexpr int64_t kLongestStep = int64_t{1} << 40;
  const int64_t by = step.is(Kind::kNone) ? 1 : std::clamp(step.as_integer(), -kLongestStep, kLongestStep);
  if (by == 0) fault("the step of a slice is 0; give another");
  if (object.is(Kind::kString)) return slice_of_string(run, object, start, stop, by);
  if (!object.is_list_or_tuple() && !object.is(Kind::kRange)) object.unfit("a list or a string");
  const Stride stride = stride_of(object.size(), start, stop, by);
  if (object.is(Kind::kRange)) {
    const Range& range = *object.target<Range>();
    const auto scaled = [&](int64_t index, int64_t base) {
      const Value offset = calculate(run, Operator::kMultiply, Value::integer(index), Value::integer(range.step));
      return calculate(run, Operator::kAdd, offset, Value::integer(base)).as_integer();
    };
    return Value::range(run, scaled(stride.first, range.start), scaled(stride.stop, range.start), scaled(by, 0));
  }
  if (by == 1) return object.part(stride.first, stride.count);
  std::vector<Value> items;
  items.reserve(stride.count);
  for (int64_t at = 0; at < stride.count; ++at) items.push_back(object.item(stride.first + at * by));
  return Value::of_items(run, object.kind(), std::move(items));
}

}  // namespace weft::jinja
