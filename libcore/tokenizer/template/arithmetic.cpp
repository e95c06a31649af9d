#include <cmath>

#include "tokenizer/template/characters.hpp"
#include "tokenizer/template/operations.hpp"

namespace weft::jinja {
namespace {

[[noreturn]] void overflow() { fault("an integer does not fit 64 bits; use smaller numbers"); }

int64_t product(int64_t left, int64_t right) {
  int64_t result = 0;
  if (__builtin_mul_overflow(left, right, &result)) overflow();
  return result;
}

int64_t with_integers(Operator operation, int64_t left, int64_t right) {
  int64_t result = 1;
  switch (operation) {
    case Operator::kAdd:
      if (__builtin_add_overflow(left, right, &result)) overflow();
      return result;
    case Operator::kSubtract:
      if (__builtin_sub_overflow(left, right, &result)) overflow();
      return result;
    case Operator::kMultiply: return product(left, right);
    case Operator::kPower:
      for (; right > 0; right /= 2) {
        if (right % 2 == 1) result = product(result, left);
        if (right > 1) left = product(left, left);
      }
      return result;
    default: break;
  }
  if (right == -1) return operation == Operator::kModulo ? 0 : product(left, -1);
  const bool rounds_down = left % right != 0 && (left < 0) != (right < 0);
  if (operation == Operator::kModulo) return left % right + (rounds_down ? right : 0);
  return left / right - (rounds_down ? 1 : 0);
}

double with_reals(Operator operation, double left, double right) {
  switch (operation) {
    case Operator::kAdd: return left + right;
    case Operator::kSubtract: return left - right;
    case Operator::kMultiply: return left * right;
    case Operator::kDivide: return left / right;
    case Operator::kPower: {
      const double power = std::pow(left, right);
      if (!std::isfinite(power) && std::isfinite(left) && std::isfinite(right)) {
        fault("{} to the power {} is no finite real number; use other numbers", left, right);
      }
      return power;
    }
    default: break;
  }
  const double rest = std::fmod(left, right);
  const bool rounds_down = rest != 0 && (rest < 0) != (right < 0);
  if (operation == Operator::kModulo) return rest == 0 ? std::copysign(0.0, right) : rest + (rounds_down ? right : 0);
  const double quotient = std::round((left - rest) / right) - (rounds_down ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, left / right) : quotient;
}

Value with_numbers(Operator operation, const Value& left, const Value& right) {
  const bool divides =
      operation == Operator::kDivide || operation == Operator::kFloorDivide || operation == Operator::kModulo;
  if (divides && !right.truth()) fault("a number is divided by 0; test the divisor first");
  if (left.is_whole() && right.is_whole() && operation != Operator::kDivide &&
      (operation != Operator::kPower || right.as_integer() >= 0)) {
    return Value::integer(with_integers(operation, left.as_integer(), right.as_integer()));
  }
  return Value::real(with_reals(operation, left.as_real(), right.as_real()));
}

Value repeated(Run& run, const Value& sequence, int64_t times) {
  if (sequence.is(Kind::kString)) {
    std::string text;
    append_repeated(run, text, sequence.as_text(), times);
    return Value::string(run, std::move(text)).with_markup(sequence.is_markup());
  }
  const size_t count = times <= 0 ? 0 : product(times, static_cast<int64_t>(sequence.size()));
  check_list_size(count);
  std::vector<Value> items;
  items.reserve(count);
  for (size_t at = 0; at < count; ++at) items.push_back(sequence.item(at % sequence.size()));
  return Value::of_items(run, sequence.kind(), std::move(items));
}

}  // namespace

Value calculate(Run& run, Operator operation, const Value& left, const Value& right) {
  if (operation == Operator::kConcatenate) return Value::joined(run, str_of(run, left), str_of(run, right));
  if (left.is_number() && right.is_number()) return with_numbers(operation, left, right);
  const auto is_sequence = [](const Value& value) { return value.is(Kind::kString) || value.is_list_or_tuple(); };
  if (operation == Operator::kAdd && is_sequence(left)) {
    if (left.kind() != right.kind()) right.unfit(fmt::format("after '+', a {}", left.type_name()));
    if (!left.is_markup() && !right.is_markup()) return Value::joined(run, left, right);
    return Value::joined(run, escaped(run, left), escaped(run, right)).with_markup(true);
  }
  if (operation == Operator::kMultiply && is_sequence(left)) return repeated(run, left, right.as_integer());
  if (operation == Operator::kMultiply && is_sequence(right)) return repeated(run, right, left.as_integer());
  if (operation == Operator::kModulo && left.is(Kind::kString)) return percent_formatted(run, left, right);
  if (operation == Operator::kAdd && is_sequence(right)) left.unfit(fmt::format("before '+', a {}", right.type_name()));
  (left.is_number() ? right : left).unfit("a number");
}

int64_t truncated(double number) {
  if (std::isnan(number) || number < -0x1p63 || number >= 0x1p63) overflow();
  return static_cast<int64_t>(number);
}

}  // namespace weft::jinja
