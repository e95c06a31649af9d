// A parsed template. Nodes point to each other and are owned side by side, so no destructor recurses.
#pragma once

#include <deque>
#include <map>

#include "tokenizer/template/builtins.hpp"
#include "tokenizer/template/lexer.hpp"

namespace weft::jinja {

/// Where a variable is. The inputs are level 0, the template is level 1, and a macro is one level inside its
/// definition.
struct Slot {
  int level = 0;
  size_t index = 0;
};

/// As in Jinja, the template, a macro, an iteration and every block but `if` have variables of their own.
struct Scope {
  struct Name {
    bool is_parameter = false, is_assigned = false;
    bool starts_undefined = false;  ///< its first mention assigns it, outside any `if`
    Slot slot;
  };
  /// A variable that the scope assigns, and the outer one whose value it starts with.
  struct Start {
    size_t index = 0;
    std::optional<Slot> source;
  };

  Scope* outer = nullptr;
  Scope* frame = nullptr;  ///< the outermost scope of its level
  int level = 1;
  int open_branches = 0;  ///< while it is parsed
  size_t slots = 0;       ///< of the whole level, if this is its frame
  std::map<std::string_view, Name> names;
  std::vector<Start> starts;
};

enum class Form : uint8_t {
  kConstant,
  kVariable,
  kList,
  kTuple,
  kDict,
  kAttribute,
  kSubscript,
  kSlice,
  kCall,
  kFilter,
  kTest,
  kNot,
  kSign,
  kAnd,
  kOr,
  kArithmetic,
  kComparison,
  kConditional,
  kBlockText  ///< what a block wrote, for its filters
};

struct Expression {
  Form form = Form::kConstant;
  Operator operation = Operator::kAdd;
  int line = 0;
  /// What is called, filtered or tested comes before the arguments. A conditional has test, value and maybe else.
  std::vector<const Expression*> operands;
  std::string_view name;
  Value constant;  ///< owns nothing, so threads may copy it
  const Scope::Name* variable = nullptr;
  const Builtin* builtin = nullptr;
  Methods methods;
  std::vector<Operator> comparisons;
  std::vector<std::string_view> keywords;                       ///< of the last operands
  const Expression *spread = nullptr, *spread_named = nullptr;  ///< after * and **
};

enum class Action : uint8_t {
  kText,
  kWrite,
  kIf,
  kFor,
  kBreak,
  kContinue,
  kSet,
  kSetBlock,
  kFilterBlock,
  kWith,
  kMacro,
  kCallBlock,
  kGeneration
};

struct Statement;
using Body = std::vector<const Statement*>;

/// A test of an `if`, a parameter and its default, or a variable of a `with` and its value.
struct Clause {
  const Expression *target = nullptr, *value = nullptr;
  Body body = {};
};

struct Statement {
  Action action = Action::kText;
  int line = 0;
  std::string_view text;  ///< or a macro's name
  const Expression *target = nullptr, *value = nullptr;
  std::vector<Clause> clauses;
  Body body, otherwise;
  const Scope* scope = nullptr;  ///< of the body

  // Of a loop. Its condition has its own copy of the target, as it may look ahead of the body.
  const Expression *condition = nullptr, *condition_target = nullptr;
  const Scope *condition_scope = nullptr, *otherwise_scope = nullptr;
  const Scope::Name* loop = nullptr;
  bool is_recursive = false;

  // Of a macro or a call block, if its body reads them.
  const Scope::Name *caller = nullptr, *varargs = nullptr, *kwargs = nullptr;
};

struct Program {
  std::vector<Token> tokens;  ///< hold every name and text
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::deque<Scope> scopes;  ///< each after those around it
  Body body;
  /// The slot of each variable that may come from the caller.
  std::map<std::string_view, size_t> inputs;
  std::vector<Value> input_defaults;
  bool marks_generation = false;
};

/// On a fault, `line` says where.
void parse_program(std::string_view source, Program& program, int& line);
/// Gives every name its slot. A block sees what is assigned after it too, so this waits for the end of the source.
void assign_slots(Program& program);

}  // namespace weft::jinja
