// The methods of dicts and lists, and which type has a method of some name.
#include <algorithm>

#include "tokenizer/template/builtins.hpp"

namespace weft::jinja {
namespace {

Value get_entry(Run& run, const Value& self, const Arguments& arguments) {
  const auto [key, otherwise] = arguments.bind(1, "", "");
  const size_t at = find_key(run, self, *key);
  return at < self.size() ? self.entry(at) : otherwise != nullptr ? *otherwise : Value::none();
}

template <Kind kKind>
Value view_method(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return view_of_dict(run, self, kKind);
}

/// Nothing can change a list or a dict, so a copy may be the original.
Value copy_method(Run& /*run*/, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self;
}

Value count_items(Run& run, const Value& self, const Arguments& arguments) {
  const Value& sought = arguments.only("");
  int64_t count = 0;
  for (size_t at = 0; at < self.size(); ++at) count += equal(run, self.item(at), sought) ? 1 : 0;
  return Value::integer(count);
}

Value index_of_item(Run& run, const Value& self, const Arguments& arguments) {
  const auto [sought, start, stop] = arguments.bind(1, "", "", "");
  const auto size = static_cast<int64_t>(self.size());
  const auto bound = [&](const Value* given, int64_t otherwise) {
    const int64_t index = given != nullptr ? given->as_integer() : otherwise;
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  for (int64_t at = bound(start, 0); at < bound(stop, size); ++at) {
    if (equal(run, self.item(at), *sought)) return Value::integer(at);
  }
  fault("the list lacks what `index` seeks; test it with `in` first");
}

constexpr auto kDictMethods = std::to_array<Builtin>({{"get", get_entry},
                                                      {"keys", view_method<Kind::kKeys>},
                                                      {"values", view_method<Kind::kValues>},
                                                      {"items", view_method<Kind::kItems>},
                                                      {"copy", copy_method}});
constexpr auto kListMethods =
    std::to_array<Builtin>({{"count", count_items}, {"index", index_of_item}, {"copy", copy_method}});
constexpr auto kListChanges =
    std::to_array<std::string_view>({"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});
constexpr auto kDictChanges = std::to_array<std::string_view>({"clear", "pop", "popitem", "setdefault", "update"});

}  // namespace

Methods::Methods(std::string_view name)
    : of_string(find_builtin(string_methods(), name)),
      of_list(find_builtin(kListMethods, name)),
      of_dict(find_builtin(kDictMethods, name)),
      of_loop(find_builtin(loop_methods(), name)),
      changes_list(std::ranges::count(kListChanges, name) > 0),
      changes_dict(std::ranges::count(kDictChanges, name) > 0) {}

const Builtin* Methods::of(const Value& object) const {
  switch (object.kind()) {
    case Kind::kString: return of_string;
    case Kind::kList: return of_list;
    case Kind::kTuple:
    case Kind::kRange: return of_list != nullptr && of_list->function != copy_method ? of_list : nullptr;
    case Kind::kDict: return of_dict;
    case Kind::kLoop: return of_loop;
    default: return nullptr;
  }
}

}  // namespace weft::jinja
