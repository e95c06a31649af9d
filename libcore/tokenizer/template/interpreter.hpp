// Runs a parsed template once.
#pragma once

#include "tokenizer/template/syntax.hpp"

namespace weft::jinja {

class Loop;

struct Output {
  std::string text;
  std::vector<Mark> marks;
};

class Interpreter {
 public:
  /// On a fault, `line` says where.
  Interpreter(const Program& program, const Json& variables, std::chrono::year_month_day today, int& line);

  /// Refuses a generation block whose text has lost its mark.
  Output render();
  [[nodiscard]] size_t message_count() const { return messages_.size(); }

 private:
  /// The variables of the inputs, of the template, or of one call of a macro.
  struct Frame {
    int level = 0;
    Frame* outer = nullptr;  ///< where the macro was defined
    std::vector<Value> slots;
    uint32_t serial = 0;  ///< by which a macro finds it, or finds that it has ended
  };
  enum class Flow : uint8_t { kOn, kBreak, kContinue };

  /// Gives a variable a value for as long as it lives.
  template <class Type>
  class Override {
   public:
    Override(Type& variable, Type value) : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
    Override(const Override&) = delete;
    Override& operator=(const Override&) = delete;
    ~Override() { variable_ = std::move(before_); }

   private:
    Type& variable_;
    Type before_;
  };

  Value& variable(Slot slot) {
    Frame* frame = slot.level == 0 ? &inputs_ : frame_;
    while (frame->level != slot.level) frame = frame->outer;
    return frame->slots[slot.index];
  }

  // expressions.cpp
  Value evaluate(const Expression& expression);
  Value evaluate_compound(const Expression& expression);
  Value evaluate_collection(const Expression& expression);
  Value evaluate_access(const Expression& expression);
  Value evaluate_arithmetic(const Expression& expression);
  bool evaluate_comparison(const Expression& expression);

  // calls.cpp
  class ArgumentList;
  Value evaluate_builtin(const Expression& expression);
  Value evaluate_call(const Expression& expression, const Value* caller = nullptr);
  Value call(const Value& function, const Arguments& arguments);
  Value call_macro(const Value& macro, const Arguments& arguments);
  void bind_parameters(const Statement& macro, const Arguments& arguments);
  [[nodiscard]] Value macro_of(const Statement& statement) const {
    return Value::handle(Kind::kMacro, &statement, frame_->serial);
  }

  // statements.cpp
  Flow execute(const Body& body);
  Flow execute(const Statement& statement);
  Flow execute_block(const Statement& statement);
  Flow execute_with(const Statement& statement);
  void execute_generation(const Statement& statement);
  Flow execute_loop(const Statement& statement, const Value& source, int64_t recursions);
  void connect(Loop& loop, const Statement& statement, int64_t recursions);
  Flow iterate(const Statement& statement, const Value& item);
  void enter(const Scope& scope);
  void assign(const Expression& target, Value value);
  void write(const Value& value);
  void add_mark(const Mark& mark);
  /// What `work` writes.
  Value captured(const std::function<void()>& work);

  Run run_;  ///< first, as it must outlive every value
  const Program& program_;
  int& line_;
  std::span<const Json> messages_;
  Frame inputs_;
  Frame* frame_ = nullptr;
  std::vector<Frame*> live_frames_;
  uint32_t frames_made_ = 0;
  Output output_;
  Value block_text_;
  bool is_in_message_ = false;
  std::vector<int> generation_lines_;  ///< of each block that has run, or 0 if it wrote nothing
};

}  // namespace weft::jinja
