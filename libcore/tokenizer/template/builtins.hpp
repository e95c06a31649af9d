// Filters, tests, methods and global functions, which all have one form.
#pragma once

#include <array>

#include "tokenizer/template/operations.hpp"

namespace weft::jinja {

struct Arguments {
  std::span<const Value> values;
  std::span<const std::string_view> names;  ///< of the last values

  [[nodiscard]] std::span<const Value> positional() const { return values.first(values.size() - names.size()); }
  [[nodiscard]] std::span<const Value> named() const { return values.last(names.size()); }

  /// The value of each parameter, or null. The first `required` are never null.
  template <class... Names>
  [[nodiscard]] std::array<const Value*, sizeof...(Names)> bind(size_t required, Names... parameters) const {
    std::array<const Value*, sizeof...(Names)> bound{};
    if (required > 0 || !values.empty()) {
      bind_into(bound, std::array<std::string_view, sizeof...(Names)>{parameters...}, required);
    }
    return bound;
  }
  void expect_none() const { bind_into({}, {}, 0); }
  [[nodiscard]] const Value& only(std::string_view parameter) const { return *bind(1, parameter)[0]; }

 private:
  void bind_into(std::span<const Value*> bound, std::span<const std::string_view> parameters, size_t required) const;
};

inline bool is_given(const Value* argument) { return argument != nullptr && !argument->is(Kind::kNone); }
inline bool is_true(const Value* argument) { return argument != nullptr && argument->truth(); }

/// `self` is what is filtered or tested, or a method's object.
using Function = Value (*)(Run& run, const Value& self, const Arguments& arguments);

struct Builtin {
  std::string_view name;
  Function function;
};

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
/// These give null for an unknown name.
const Builtin* filter_named(std::string_view name);
const Builtin* test_named(std::string_view name);
const Builtin* global_named(std::string_view name);
std::string unknown_builtin(bool is_test, std::string_view name);

std::span<const Builtin> scalar_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> string_methods();
std::span<const Builtin> loop_methods();

/// The methods of one name, for each type that has one.
struct Methods {
  const Builtin *of_string = nullptr, *of_list = nullptr, *of_dict = nullptr, *of_loop = nullptr;
  bool changes_list = false, changes_dict = false;

  Methods() = default;
  explicit Methods(std::string_view name);
  [[nodiscard]] const Builtin* of(const Value& object) const;
  /// The sandbox hides such a method.
  [[nodiscard]] bool would_change(const Value& object) const {
    return object.is(Kind::kDict) ? changes_dict : changes_list && object.is(Kind::kList);
  }
};

/// A function that gets `self` when it is called.
Value bound_function(Run& run, const Builtin& builtin, const Value& self);
/// The keys and values in turn that dict() makes of these arguments.
std::vector<Value> entries_from(Run& run, const Arguments& arguments);

Value to_json(Run& run, const Value& self, const Arguments& arguments);
Value brace_formatted(Run& run, const Value& self, const Arguments& arguments);
Value stripped(Run& run, const Value& text, const Value* characters, bool at_start, bool at_end);
Value replaced(Run& run, const Value& text, std::string_view old, std::string_view fresh, int64_t most);
std::vector<Value> lines_of(Run& run, const Value& text, bool keeps_ends);
/// `side` is '<', '>' or '^', as str.ljust, rjust and center.
Value padded(Run& run, std::string_view text, int64_t width, std::string_view fill, char side);
bool is_all_in_case(Run& run, std::string_view text, bool upper);

}  // namespace weft::jinja
