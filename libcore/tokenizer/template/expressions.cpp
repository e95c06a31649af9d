#include "tokenizer/template/interpreter.hpp"

namespace weft::jinja {

Value Interpreter::evaluate(const Expression& expression) {
  run_.spend(1);
  if (expression.form == Form::kConstant) return expression.constant;
  if (expression.form != Form::kVariable) return evaluate_compound(expression);
  const Value& value = variable(expression.variable->slot);
  return value.is(Kind::kUndefined) && value.size() == 0 ? Value::undefined(expression.name) : value;
}

Value Interpreter::evaluate_compound(const Expression& expression) {
  const Level level = run_.deeper();
  const auto& operands = expression.operands;
  switch (expression.form) {
    case Form::kList:
    case Form::kTuple:
    case Form::kDict: return evaluate_collection(expression);
    case Form::kAttribute:
    case Form::kSubscript:
    case Form::kSlice: return evaluate_access(expression);
    case Form::kCall: return evaluate_call(expression);
    case Form::kFilter:
    case Form::kTest: return evaluate_builtin(expression);
    case Form::kSign:
    case Form::kArithmetic: return evaluate_arithmetic(expression);
    case Form::kComparison: return Value::boolean(evaluate_comparison(expression));
    case Form::kNot: return Value::boolean(!evaluate(*operands[0]).truth());
    case Form::kAnd:
    case Form::kOr: {
      Value left = evaluate(*operands[0]);
      if (left.truth() == (expression.form == Form::kOr)) return left;
      return evaluate(*operands[1]);
    }
    case Form::kConditional:
      if (evaluate(*operands[0]).truth()) return evaluate(*operands[1]);
      return operands.size() > 2 ? evaluate(*operands[2]) : Value();
    default: return std::exchange(block_text_, {});
  }
}

Value Interpreter::evaluate_collection(const Expression& expression) {
  const auto& operands = expression.operands;
  const HeldMemory held(run_, operands.size() * sizeof(Value));
  std::vector<Value> items;
  items.reserve(operands.size());
  for (size_t at = 0; at < operands.size(); ++at) {
    Value item = evaluate(*operands[at]);
    if (expression.form == Form::kDict) {
      put(run_, items, item, evaluate(*operands[++at]));
    } else {
      items.push_back(std::move(item));
    }
  }
  const Form form = expression.form;
  return Value::of_items(run_,
                         form == Form::kList    ? Kind::kList
                         : form == Form::kTuple ? Kind::kTuple
                                                : Kind::kDict,
                         std::move(items));
}

Value Interpreter::evaluate_access(const Expression& expression) {
  const auto& operands = expression.operands;
  const Value object = evaluate(*operands[0]);
  line_ = expression.line;
  if (expression.form == Form::kAttribute) {
    Value value = attribute_of(run_, object, expression.name, expression.methods);
    if (value.is(Kind::kUndefined) && value.size() == 0) value = Value::undefined(expression.name);
    return value;
  }
  const Value first = evaluate(*operands[1]);
  if (expression.form == Form::kSubscript) return subscript(run_, object, first);
  const Value stop = evaluate(*operands[2]);
  return slice_of(run_, object, first, stop, evaluate(*operands[3]));
}

Value Interpreter::evaluate_arithmetic(const Expression& expression) {
  const Value left = evaluate(*expression.operands[0]);
  const bool is_sign = expression.form == Form::kSign;
  const Value right =
      is_sign ? Value::integer(expression.operation == Operator::kAdd ? 1 : -1) : evaluate(*expression.operands[1]);
  line_ = expression.line;
  if (is_sign && !left.is_number()) left.unfit("a number");
  return calculate(run_, is_sign ? Operator::kMultiply : expression.operation, left, right);
}

bool Interpreter::evaluate_comparison(const Expression& expression) {
  Value left = evaluate(*expression.operands[0]);
  for (size_t at = 0; at < expression.comparisons.size(); ++at) {
    Value right = evaluate(*expression.operands[at + 1]);
    line_ = expression.line;
    if (!holds(run_, expression.comparisons[at], left, right)) return false;
    left = std::move(right);
  }
  return true;
}

}  // namespace weft::jinja
