#include <nlohmann/json.hpp>

#include "tokenizer/template/characters.hpp"
#include "tokenizer/template/interpreter.hpp"
#include "tokenizer/template/loop.hpp"

namespace weft::jinja {

Interpreter::Interpreter(const Program& program, const Json& variables, std::chrono::year_month_day today, int& line)
    : run_(variables, today), program_(program), line_(line) {
  inputs_.slots = program.input_defaults;
  if (!variables.is_object()) return;
  for (const auto& [name, value] : variables.get_ref<const Json::object_t&>()) {
    const auto input = program.inputs.find(name);
    if (input != program.inputs.end()) inputs_.slots[input->second] = Value::of_json(value);
    if (name == "messages" && value.is_array()) messages_ = value.get_ref<const Json::array_t&>();
  }
}

Output Interpreter::render() {
  const Scope& scope = program_.scopes.front();
  Frame frame{1, &inputs_, std::vector<Value>(scope.slots)};
  const Override current(frame_, &frame);
  const Override live(live_frames_, {&frame});
  enter(scope);
  execute(program_.body);
  for (const Mark& mark : output_.marks) {
    if (mark.is_generation) generation_lines_[mark.index] = 0;
  }
  for (const int line : generation_lines_) {
    if (line == 0) continue;
    line_ = line;
    fault(
        "the text of this generation block is changed or dropped before it is written, so its place is unknown; "
        "put the block around the tag that writes the text");
  }
  return std::move(output_);
}

Interpreter::Flow Interpreter::execute(const Body& body) {
  const Level level = run_.deeper();
  for (const Statement* statement : body) {
    if (const Flow flow = execute(*statement); flow != Flow::kOn) return flow;
  }
  return Flow::kOn;
}

Interpreter::Flow Interpreter::execute(const Statement& statement) {
  line_ = statement.line;
  run_.spend(1);
  switch (statement.action) {
    case Action::kText: append(run_, output_.text, statement.text); break;
    case Action::kWrite: write(evaluate(*statement.value)); break;
    case Action::kIf:
      for (const Clause& clause : statement.clauses) {
        if (evaluate(*clause.value).truth()) return execute(clause.body);
      }
      return execute(statement.otherwise);
    case Action::kFor: return execute_loop(statement, evaluate(*statement.value), 0);
    case Action::kBreak: return Flow::kBreak;
    case Action::kContinue: return Flow::kContinue;
    case Action::kSet: assign(*statement.target, evaluate(*statement.value)); break;
    case Action::kSetBlock:
    case Action::kFilterBlock: return execute_block(statement);
    case Action::kWith: return execute_with(statement);
    case Action::kMacro: assign(*statement.target, macro_of(statement)); break;
    case Action::kCallBlock: {
      const Value caller = macro_of(statement);
      write(evaluate_call(*statement.value, &caller));
      break;
    }
    case Action::kGeneration: execute_generation(statement); break;
  }
  return Flow::kOn;
}

Interpreter::Flow Interpreter::execute_block(const Statement& statement) {
  enter(*statement.scope);
  Flow flow = Flow::kOn;
  block_text_ = captured([&] { flow = execute(statement.body); });
  if (flow != Flow::kOn) return flow;
  line_ = statement.line;
  Value value = evaluate(*statement.value);
  if (statement.action == Action::kSetBlock) {
    assign(*statement.target, std::move(value));
  } else {
    if (!value.is(Kind::kString)) value.unfit("a string");
    write(value);
  }
  return flow;
}

Interpreter::Flow Interpreter::execute_with(const Statement& statement) {
  enter(*statement.scope);
  for (const Clause& clause : statement.clauses) assign(*clause.target, evaluate(*clause.value));
  return execute(statement.body);
}

void Interpreter::execute_generation(const Statement& statement) {
  const size_t first = output_.text.size();
  enter(*statement.scope);
  execute(statement.body);
  add_mark({true, generation_lines_.size(), first, output_.text.size()});
  run_.hold(sizeof(int));
  generation_lines_.push_back(output_.text.size() > first ? statement.line : 0);
}

// `loop` may be handed to a macro, so both functions return to the loop's own frame.
void Interpreter::connect(Loop& loop, const Statement& statement, int64_t recursions) {
  loop.is_filtered = statement.condition != nullptr;
  if (loop.is_filtered) {
    loop.condition = [this, &statement, frame = frame_](const Value& item) {
      const Level level = run_.deeper();
      const Override current(frame_, frame);
      assign(*statement.condition_target, item);
      return evaluate(*statement.condition).truth();
    };
  }
  if (statement.is_recursive) {
    loop.recurse = [this, &statement, frame = frame_, recursions](const Value& source) {
      const Override current(frame_, frame);
      const size_t slots = frame->slots.size();
      run_.spend(slots);
      const HeldMemory held(run_, slots * sizeof(Value));
      const Override saved(frame->slots, frame->slots);
      return captured([&] { execute_loop(statement, source, recursions + 1); });
    };
  }
}

Interpreter::Flow Interpreter::execute_loop(const Statement& statement, const Value& source, int64_t recursions) {
  const Level level = run_.deeper();
  const Value state = Loop::start(run_, items_of(run_, source), recursions);
  Loop& loop = Loop::of(state);
  connect(loop, statement, recursions);
  bool has_finished_one = false;  // Jinja runs `else` unless some iteration reached the end of the body
  for (size_t index = 0; loop.reaches(index); ++index) {
    loop.index = index;
    variable(statement.loop->slot) = state;
    const Flow flow = iterate(statement, loop.item(index));
    if (flow == Flow::kBreak) break;
    has_finished_one |= flow == Flow::kOn;
  }
  loop.condition = nullptr;
  loop.recurse = nullptr;
  if (has_finished_one || statement.otherwise_scope == nullptr) return Flow::kOn;
  enter(*statement.otherwise_scope);
  return execute(statement.otherwise);
}

Interpreter::Flow Interpreter::iterate(const Statement& statement, const Value& item) {
  line_ = statement.line;
  enter(*statement.scope);
  assign(*statement.target, item);
  // A message is known by its address, which no operation on a list changes.
  const Json* object = item.json_object();
  const std::less<> before;
  if (is_in_message_ || object == nullptr || before(object, messages_.data()) ||
      !before(object, messages_.data() + messages_.size())) {
    return execute(statement.body);
  }
  const Override inside(is_in_message_, true);
  const size_t first = output_.text.size();
  const Flow flow = execute(statement.body);
  if (output_.text.size() > first) {
    add_mark({false, static_cast<size_t>(object - messages_.data()), first, output_.text.size()});
  }
  return flow;
}

void Interpreter::enter(const Scope& scope) {
  run_.spend(1 + scope.starts.size());
  for (const Scope::Start& start : scope.starts) {
    frame_->slots[start.index] = start.source ? variable(*start.source) : Value();
  }
}

void Interpreter::assign(const Expression& target, Value value) {
  run_.spend(1);
  if (target.form == Form::kVariable) {
    variable(target.variable->slot) = std::move(value);
  } else if (target.form == Form::kAttribute) {
    const Value object = evaluate(*target.operands[0]);
    if (!object.is(Kind::kNamespace)) object.unfit("a namespace");
    Fields& fields = object.fields();
    const size_t capacity = fields.capacity();
    put(run_, fields, Value::view(target.name), std::move(value));
    run_.hold((fields.capacity() - capacity) * sizeof(Value));
  } else {
    const Value items = items_of(run_, value);
    if (items.size() != target.operands.size()) {
      fault("{} values are unpacked into {} names; correct the chat or the template", items.size(),
            target.operands.size());
    }
    for (size_t at = 0; at < items.size(); ++at) assign(*target.operands[at], items.item(at));
  }
}

void Interpreter::write(const Value& value) {
  const size_t offset = output_.text.size();
  append_str(run_, output_.text, value);
  for (const Mark& mark : value.marks()) {
    run_.spend(1);
    if (mark.is_generation || !is_in_message_) {
      add_mark({mark.is_generation, mark.index, mark.first + offset, mark.end + offset});
    }
  }
}

void Interpreter::add_mark(const Mark& mark) {
  check_list_size(output_.marks.size() + 1);
  output_.marks.push_back(mark);
}

Value Interpreter::captured(const std::function<void()>& work) {
  const HeldMemory held(run_, output_.text.capacity() + output_.marks.capacity() * sizeof(Mark));
  const Override waiting(output_, {});
  work();
  return Value::string(run_, std::move(output_.text), std::move(output_.marks));
}

}  // namespace weft::jinja
