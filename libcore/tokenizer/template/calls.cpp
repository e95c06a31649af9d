// Calls of filters, tests, methods, functions and macros.
#include <algorithm>

#include "base/text.hpp"
#include "tokenizer/template/interpreter.hpp"
#include "tokenizer/template/loop.hpp"

namespace weft::jinja {

/// The usual call, with few arguments and no * or **, allocates nothing.
class Interpreter::ArgumentList {
 public:
  ArgumentList(Interpreter& interpreter, const Expression& call, const Value* caller) {
    const auto operands = std::span(call.operands).subspan(1);
    if (operands.size() <= few_.size() && caller == nullptr && call.spread == nullptr && call.spread_named == nullptr) {
      for (size_t at = 0; at < operands.size(); ++at) few_[at] = interpreter.evaluate(*operands[at]);
      arguments = {std::span(few_).first(operands.size()), call.keywords};
    } else {
      const HeldMemory held(interpreter.run_, operands.size() * sizeof(Value));
      for (const Expression* operand : operands) many_.push_back(interpreter.evaluate(*operand));
      add_others(interpreter, call, caller);
    }
    interpreter.line_ = call.line;
  }

  Arguments arguments;

 private:
  void add_others(Interpreter& interpreter, const Expression& call, const Value* caller) {
    Run& run = interpreter.run_;
    names_ = call.keywords;
    if (call.spread != nullptr) {
      const std::vector<Value> items = vector_of(run, interpreter.evaluate(*call.spread));
      many_.insert(many_.end() - std::ssize(names_), items.begin(), items.end());
    }
    if (call.spread_named != nullptr) {
      const HeldMemory held(run, many_.size() * sizeof(Value));
      const Value dict = interpreter.evaluate(*call.spread_named);
      const Value& keys = few_[0] = view_of_dict(run, dict, Kind::kKeys);  // keeps the names alive
      for (size_t at = 0; at < dict.size(); ++at) {
        names_.push_back(keys.item(at).as_text());
        many_.push_back(dict.entry(at));
      }
    }
    if (caller != nullptr) {
      names_.emplace_back("caller");
      many_.push_back(*caller);
    }
    // As a value they count against the limit on memory.
    few_[1] = Value::of_items(run, Kind::kTuple, std::move(many_));
    arguments = {{few_[1].target<Value>(), few_[1].size()}, names_};
  }

  std::array<Value, 3> few_;
  std::vector<Value> many_;
  std::vector<std::string_view> names_;
};

Value Interpreter::evaluate_builtin(const Expression& expression) {
  const Value subject = evaluate(*expression.operands[0]);
  const ArgumentList list(*this, expression, nullptr);
  if (expression.builtin == nullptr) throw Fault(unknown_builtin(expression.form == Form::kTest, expression.name));
  return expression.builtin->function(run_, subject, list.arguments);
}

Value Interpreter::evaluate_call(const Expression& expression, const Value* caller) {
  const Expression& callee = *expression.operands[0];
  if (callee.form != Form::kAttribute) {
    const Value function = evaluate(callee);
    return call(function, ArgumentList(*this, expression, caller).arguments);
  }
  const Value object = evaluate(*callee.operands[0]);
  const ArgumentList list(*this, expression, caller);
  if (const Builtin* method = callee.methods.of(object)) return method->function(run_, object, list.arguments);
  if (callee.methods.would_change(object)) {
    fault("'{}' would change a {}, which Transformers forbids; build a new one and keep it in a namespace", callee.name,
          object.type_name());
  }
  const Value function = attribute_of(run_, object, callee.name, callee.methods);
  if (function.is(Kind::kUndefined)) {
    fault("a value of type {} has no method '{}'; correct the chat or the template", object.type_name(),
          excerpt(callee.name));
  }
  return call(function, list.arguments);
}

Value Interpreter::call(const Value& function, const Arguments& arguments) {
  const Level level = run_.deeper();
  if (function.is(Kind::kMacro)) return call_macro(function, arguments);
  if (function.is(Kind::kLoop)) {
    const Loop& loop = Loop::of(function);
    if (!loop.recurse) fault("`loop` is called outside a recursive loop; add `recursive` to its tag");
    return loop.recurse(arguments.only("iterable"));
  }
  if (!function.is(Kind::kFunction)) function.unfit("a macro or a function");
  const auto* bound = static_cast<const Items*>(function.owner());
  return function.target<Builtin>()->function(run_, bound != nullptr ? bound->values[0] : Value(), arguments);
}

Value Interpreter::call_macro(const Value& macro, const Arguments& arguments) {
  const Statement& definition = *macro.target<Statement>();
  const auto outer = std::ranges::lower_bound(live_frames_, macro.size(), {}, &Frame::serial);
  if (outer == live_frames_.end() || (*outer)->serial != macro.size()) {
    fault("'{}' is called after the macro that defined it has ended; define it outside", excerpt(definition.text));
  }
  const size_t slots = definition.scope->slots;
  run_.spend(8 + slots);
  const HeldMemory held(run_, slots * sizeof(Value));
  Frame frame{definition.scope->level, *outer, std::vector<Value>(slots), ++frames_made_};
  const Override current(frame_, &frame);
  const int calling_line = line_;
  live_frames_.push_back(&frame);
  enter(*definition.scope);
  bind_parameters(definition, arguments);
  Value text = captured([&] { execute(definition.body); });
  live_frames_.pop_back();
  line_ = calling_line;
  return text;
}

void Interpreter::bind_parameters(const Statement& macro, const Arguments& arguments) {
  const std::span<const Value> positional = arguments.positional();
  const std::span<const Clause> parameters = macro.clauses;
  const size_t by_position = std::min(positional.size(), parameters.size());
  const std::span<const Clause> others = parameters.subspan(by_position);
  for (size_t at = 0; at < by_position; ++at) assign(*parameters[at].target, positional[at]);
  if (macro.varargs != nullptr) {
    variable(macro.varargs->slot) = Value::of_items(
        run_, Kind::kTuple, {positional.begin() + static_cast<ptrdiff_t>(by_position), positional.end()});
  } else if (positional.size() > by_position) {
    fault("'{}' takes at most {}; give fewer", excerpt(macro.text), counted(std::ssize(parameters), "argument"));
  }

  std::vector<Value> unclaimed;
  for (size_t at = 0; at < arguments.names.size(); ++at) {
    const std::string_view name = arguments.names[at];
    const Value& value = arguments.named()[at];
    run_.spend(2 * others.size());
    const auto found = std::ranges::find(others, name, [](const Clause& clause) { return clause.target->name; });
    if (found != others.end()) {
      assign(*found->target, value);
    } else if (name == "caller" && macro.caller != nullptr) {
      variable(macro.caller->slot) = value;
    } else if (macro.kwargs != nullptr) {
      put(run_, unclaimed, Value::string(run_, std::string(name)), value);
    } else {
      fault("'{}' takes no further argument '{}'; remove it", excerpt(macro.text), excerpt(name));
    }
  }
  if (macro.kwargs != nullptr) variable(macro.kwargs->slot) = Value::of_items(run_, Kind::kDict, std::move(unclaimed));

  for (const Clause& parameter : others) {
    if (parameter.value != nullptr && std::ranges::count(arguments.names, parameter.target->name) == 0) {
      assign(*parameter.target, evaluate(*parameter.value));
    }
  }
}

}  // namespace weft::jinja
