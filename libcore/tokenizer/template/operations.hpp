// What Python and Jinja's sandbox do with values.
#pragma once

#include <compare>
#include <functional>
#include <optional>

#include "tokenizer/template/value.hpp"

namespace weft::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kUnequal,
  kLess,
  kAtMost,
  kGreater,
  kAtLeast,
  kIn,
  kNotIn
};

// arithmetic.cpp
Value calculate(Run& run, Operator operation, const Value& left, const Value& right);
/// Towards zero.
int64_t truncated(double number);

// comparison.cpp
bool equal(Run& run, const Value& left, const Value& right);
std::partial_ordering order(Run& run, const Value& left, const Value& right);
bool holds(Run& run, Operator comparison, const Value& left, const Value& right);
/// The position of the key in the dict, or its size.
size_t find_key(Run& run, const Value& dict, const Value& key);
/// Sets a key among keys and values in turn.
void put(Run& run, std::vector<Value>& entries, const Value& key, Value value);
void check_hashable(Run& run, const Value& key);

// access.cpp
/// What iteration gives, as a value that has items by position. It uses a generator up.
Value items_of(Run& run, const Value& value);
std::vector<Value> vector_of(Run& run, const Value& value);
/// kKeys, kValues or kItems.
Value view_of_dict(Run& run, const Value& dict, Kind kind);
size_t length_of(Run& run, const Value& value);
struct Methods;
/// `object.name` without the fall-back on a dict's keys. `methods` are those of that name.
Value own_attribute(Run& run, const Value& object, std::string_view name, const Methods& methods);
Value attribute_of(Run& run, const Value& object, std::string_view name, const Methods& methods);
Value subscript(Run& run, const Value& object, const Value& key);
Value slice_of(Run& run, const Value& object, const Value& start, const Value& stop, const Value& step);

// printing.cpp
void append_str(Run& run, std::string& text, const Value& value);
void append_repr(Run& run, std::string& text, const Value& value);
/// Python's str(), which leaves a string as it is.
Value str_of(Run& run, const Value& value);
/// For HTML. Markup stays as it is.
Value escaped(Run& run, const Value& value);
std::string repr_of_real(double number);

// formatting.cpp
Value percent_formatted(Run& run, const Value& format, const Value& arguments);

}  // namespace weft::jinja
