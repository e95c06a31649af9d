// Filters of lists and dicts. Those that give a generator in Jinja do so here, but compute its items at once.
#include <algorithm>
#include <charconv>
#include <list>

#include "tokenizer/template/builtins.hpp"
#include "tokenizer/template/characters.hpp"

namespace weft::jinja {
namespace {

/// Follows a path such as "function.name" or "parts.0".
Value follow_path(Run& run, Value item, const Value* path, const Value* otherwise = nullptr) {
  const auto follow = [&](const Value& key) {
    item = subscript(run, item, key);
    if (item.is(Kind::kUndefined) && is_given(otherwise)) item = *otherwise;
  };
  if (!is_given(path)) return item;
  if (!path->is(Kind::kString)) {
    follow(*path);
    return item;
  }
  const std::string_view text = path->as_text();
  run.spend_on_bytes(text.size());
  for (size_t first = 0, end = 0; first <= text.size(); first = end + 1) {
    end = std::min(text.find('.', first), text.size());
    uint32_t index = 0;
    const auto read = std::from_chars(text.data() + first, text.data() + end, index);
    const bool is_index = read.ec == std::errc() && read.ptr == text.data() + end;
    follow(is_index ? Value::integer(index) : path->part(first, end - first));
  }
  return item;
}

Value key_for_order(Run& run, const Value& item, const Value* path, const Value* heeds_case) {
  Value key = follow_path(run, item, path);
  if (is_true(heeds_case) || !key.is(Kind::kString)) return key;
  return Value::string(run, in_case(run, key.as_text(), Case::kLower));
}

template <class KeyOf>
Value sorted_by(Run& run, const Value& source, bool is_reversed, const KeyOf& key_of) {
  std::vector<Value> items = vector_of(run, source);
  std::list<std::pair<Value, Value>> keyed;  // its sort is stable, and safe with NaN among the keys
  for (const Value& item : items) keyed.emplace_back(key_of(item), item);
  keyed.sort([&](const auto& left, const auto& right) {
    return holds(run, is_reversed ? Operator::kGreater : Operator::kLess, left.first, right.first);
  });
  std::ranges::transform(keyed, items.begin(), &std::pair<Value, Value>::second);
  return Value::of_items(run, Kind::kList, std::move(items));
}

Value sort_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto bound = arguments.bind(0, "reverse", "case_sensitive", "attribute");
  std::vector<Value> paths{bound[2] != nullptr ? *bound[2] : Value::none()};
  if (paths[0].is(Kind::kString)) {
    const Value comma = Value::view(",");
    paths = vector_of(run, Methods("split").of_string->function(run, paths[0], {{&comma, 1}, {}}));
  }
  return sorted_by(run, self, is_true(bound[0]), [&](const Value& item) {
    std::vector<Value> keys;
    keys.reserve(paths.size());
    for (const Value& path : paths) keys.push_back(key_for_order(run, item, &path, bound[1]));
    return Value::of_items(run, Kind::kList, std::move(keys));
  });
}

Value dictsort_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto bound = arguments.bind(0, "case_sensitive", "by", "reverse");
  const std::string_view by = bound[1] != nullptr ? bound[1]->as_text() : "key";
  if (by != "key" && by != "value") fault("`dictsort` has no such order; give 'key' or 'value'");
  return sorted_by(run, view_of_dict(run, self, Kind::kItems), is_true(bound[2]), [&](const Value& pair) {
    return key_for_order(run, pair.item(by == "key" ? 0 : 1), nullptr, bound[0]);
  });
}

Value unique_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [heeds_case, path] = arguments.bind(0, "case_sensitive", "attribute");
  std::vector<Value> seen, kept;
  for (const Value& item : vector_of(run, self)) {
    put(run, seen, key_for_order(run, item, path, heeds_case), {});
    if (seen.size() > 2 * kept.size()) kept.push_back(item);
  }
  return Value::of_items(run, Kind::kGenerator, std::move(kept));
}

template <Operator kBetter>
Value extreme_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [heeds_case, path] = arguments.bind(0, "case_sensitive", "attribute");
  const std::vector<Value> items = vector_of(run, self);
  Value best, best_key;
  for (const Value& item : items) {
    const Value key = key_for_order(run, item, path, heeds_case);
    if (&item != items.data() && !holds(run, kBetter, key, best_key)) continue;
    best = item;
    best_key = key;
  }
  return best;
}

Value sum_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [path, start] = arguments.bind(0, "attribute", "start");
  Value sum = start != nullptr ? *start : Value::integer(0);
  if (sum.is(Kind::kString)) sum.unfit("a number or a list");
  for (const Value& item : vector_of(run, self))
    sum = calculate(run, Operator::kAdd, sum, follow_path(run, item, path));
  return sum;
}

Value length_filter(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::integer(static_cast<int64_t>(length_of(run, self)));
}

Value list_filter(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self.is(Kind::kList) ? self : Value::of_items(run, Kind::kList, vector_of(run, self));
}

template <bool kLast>
Value end_filter(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (self.is(Kind::kString)) return subscript(run, self, Value::integer(kLast ? -1 : 0));
  if (kLast && self.is(Kind::kGenerator)) self.unfit("a list");
  const Value items = self.is(Kind::kGenerator) ? self.take(1) : items_of(run, self);
  return items.size() == 0 ? Value() : items.item(kLast ? items.size() - 1 : 0);
}

Value reverse_filter(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (self.is(Kind::kString)) return slice_of(run, self, Value::none(), Value::none(), Value::integer(-1));
  std::vector<Value> items = vector_of(run, self);
  std::reverse(items.begin(), items.end());
  return Value::of_items(run, self.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator, std::move(items));
}

Value items_filter(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::of_items(run, Kind::kGenerator,
                         vector_of(run, self.is(Kind::kUndefined) ? self : view_of_dict(run, self, Kind::kItems)));
}

Value join_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind(0, "d", "attribute");
  const Value items = items_of(run, self);
  std::string text;
  for (size_t at = 0; at < items.size(); ++at) {
    run.spend(1);
    if (at > 0 && separator != nullptr) append_str(run, text, *separator);
    append_str(run, text, follow_path(run, items.item(at), path));
  }
  return Value::string(run, std::move(text));
}

/// The filter or test that the argument at `position` names, with the arguments after it.
struct NamedCall {
  NamedCall(const Arguments& all, size_t position, bool is_a_test)
      : is_test(is_a_test),
        name(all.values[position].as_text()),
        arguments{all.values.subspan(position + 1), all.names} {
    builtin = is_test ? test_named(name) : filter_named(name);
  }
  Value operator()(Run& run, const Value& item) const {
    if (builtin == nullptr) throw Fault(unknown_builtin(is_test, name));
    const Level level = run.inside_value();
    run.spend(2);
    return builtin->function(run, item, arguments);
  }

  bool is_test;
  std::string_view name;
  Arguments arguments;
  const Builtin* builtin = nullptr;
};

template <bool kKeeps, bool kByAttribute>
Value select_filter(Run& run, const Value& self, const Arguments& arguments) {
  std::vector<Value> kept;
  if (self.truth()) {
    constexpr size_t kTestAt = kByAttribute ? 1 : 0;
    if (kByAttribute && arguments.positional().empty()) fault("the name of the attribute is missing; give it");
    std::optional<NamedCall> test;
    if (arguments.positional().size() > kTestAt) test.emplace(arguments, kTestAt, true);
    for (const Value& item : vector_of(run, self)) {
      const Value tested = follow_path(run, item, kByAttribute ? arguments.values.data() : nullptr);
      if ((test ? (*test)(run, tested) : tested).truth() == kKeeps) kept.push_back(item);
    }
  }
  return Value::of_items(run, Kind::kGenerator, std::move(kept));
}

Value map_filter(Run& run, const Value& self, const Arguments& arguments) {
  if (!self.truth()) return Value::of_items(run, Kind::kGenerator, {});
  std::vector<Value> items = vector_of(run, self);
  if (arguments.positional().empty()) {
    const auto [path, otherwise] = arguments.bind(1, "attribute", "default");
    for (Value& item : items) item = follow_path(run, item, path, otherwise);
  } else {
    const NamedCall filter(arguments, 0, false);
    for (Value& item : items) item = filter(run, item);
  }
  return Value::of_items(run, Kind::kGenerator, std::move(items));
}

Value batch_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [count, filler] = arguments.bind(1, "linecount", "fill_with");
  if (count->as_integer() < 1) fault("`batch` has a size below 1; give a greater one");
  const auto size = static_cast<size_t>(count->as_integer());
  std::vector<Value> batches, batch;
  for (const Value& item : vector_of(run, self)) {
    if (batch.size() == size) batches.push_back(Value::of_items(run, Kind::kList, std::exchange(batch, {})));
    batch.push_back(item);
  }
  if (!batch.empty()) {
    if (is_given(filler)) {
      check_list_size(size);
      batch.resize(size, *filler);
    }
    batches.push_back(Value::of_items(run, Kind::kList, std::move(batch)));
  }
  return Value::of_items(run, Kind::kGenerator, std::move(batches));
}

}  // namespace

std::span<const Builtin> sequence_filters() {
  static constexpr auto kFilters = std::to_array<Builtin>({
      {"length", length_filter},
      {"count", length_filter},
      {"list", list_filter},
      {"first", end_filter<false>},
      {"last", end_filter<true>},
      {"reverse", reverse_filter},
      {"items", items_filter},
      {"join", join_filter},
      {"select", select_filter<true, false>},
      {"reject", select_filter<false, false>},
      {"selectattr", select_filter<true, true>},
      {"rejectattr", select_filter<false, true>},
      {"map", map_filter},
      {"sort", sort_filter},
      {"dictsort", dictsort_filter},
      {"unique", unique_filter},
      {"min", extreme_filter<Operator::kLess>},
      {"max", extreme_filter<Operator::kGreater>},
      {"sum", sum_filter},
      {"batch", batch_filter},
  });
  return kFilters;
}

}  // namespace weft::jinja
