// Jinja's tests, as in `x is defined`.
#include "tokenizer/template/builtins.hpp"

namespace weft::jinja {
namespace {

template <Kind... kKinds>
Value is_of_kind(Run& /*run*/, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean((self.is(kKinds) || ...));
}

Value is_defined(Run& /*run*/, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(!self.is(Kind::kUndefined));
}

template <bool kTruth>
Value is_constant(Run& /*run*/, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(self.is(Kind::kBoolean) && self.truth() == kTruth);
}

Value is_iterable(Run& run, const Value& self, const Arguments& arguments) {
  if (self.has_items()) return Value::boolean(true);
  return is_of_kind<Kind::kUndefined, Kind::kString, Kind::kDict, Kind::kLoop>(run, self, arguments);
}

Value leaves_rest(Run& run, const Value& number, const Value& divisor, int64_t rest) {
  return Value::boolean(equal(run, calculate(run, Operator::kModulo, number, divisor), Value::integer(rest)));
}

template <int kRest>
Value has_parity(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return leaves_rest(run, self, Value::integer(2), kRest);
}

Value is_divisible(Run& run, const Value& self, const Arguments& arguments) {
  return leaves_rest(run, self, arguments.only("num"), 0);
}

template <Operator kComparison>
Value compares(Run& run, const Value& self, const Arguments& arguments) {
  return Value::boolean(holds(run, kComparison, self, arguments.only(kComparison == Operator::kIn ? "seq" : "")));
}

Value is_same(Run& run, const Value& self, const Arguments& arguments) {
  const Value& other = arguments.only("other");
  if (self.kind() != other.kind() || self.is(Kind::kUndefined)) return Value::boolean(false);
  if (self.kind() <= Kind::kString) return Value::boolean(equal(run, self, other));
  return Value::boolean(self.target<void>() == other.target<void>() && self.owner() == other.owner() &&
                        self.size() == other.size());
}

template <bool kUpper>
Value is_in_case(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(is_all_in_case(run, str_of(run, self).as_text(), kUpper));
}

Value is_escaped(Run& /*run*/, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(self.is_markup());
}

template <const Builtin* (*kNamed)(std::string_view)>
Value names_builtin(Run& /*run*/, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(self.is(Kind::kString) && kNamed(self.as_text()) != nullptr);
}

}  // namespace

const Builtin* test_named(std::string_view name) {
  using enum Kind;
  using enum Operator;
  static constexpr auto kTests = std::to_array<Builtin>({
      {"defined", is_defined},
      {"undefined", is_of_kind<kUndefined>},
      {"none", is_of_kind<kNone>},
      {"boolean", is_of_kind<kBoolean>},
      {"true", is_constant<true>},
      {"false", is_constant<false>},
      {"integer", is_of_kind<kInteger>},
      {"float", is_of_kind<kReal>},
      {"number", is_of_kind<kBoolean, kInteger, kReal>},
      {"string", is_of_kind<kString>},
      {"mapping", is_of_kind<kDict>},
      {"sequence", is_of_kind<kUndefined, kString, kList, kTuple, kRange, kDict>},
      {"iterable", is_iterable},
      {"callable", is_of_kind<kUndefined, kLoop, kMacro, kFunction>},
      {"odd", has_parity<1>},
      {"even", has_parity<0>},
      {"divisibleby", is_divisible},
      {"sameas", is_same},
      {"lower", is_in_case<false>},
      {"upper", is_in_case<true>},
      {"escaped", is_escaped},
      {"filter", names_builtin<filter_named>},
      {"test", names_builtin<test_named>},
      {"in", compares<kIn>},
      {"equalto", compares<kEqual>},
      {"eq", compares<kEqual>},
      {"==", compares<kEqual>},
      {"ne", compares<kUnequal>},
      {"!=", compares<kUnequal>},
      {"lessthan", compares<kLess>},
      {"lt", compares<kLess>},
      {"<", compares<kLess>},
      {"le", compares<kAtMost>},
      {"<=", compares<kAtMost>},
      {"greaterthan", compares<kGreater>},
      {"gt", compares<kGreater>},
      {">", compares<kGreater>},
      {"ge", compares<kAtLeast>},
      {">=", compares<kAtLeast>},
  });
  return find_builtin(kTests, name);
}

}  // namespace weft::jinja
