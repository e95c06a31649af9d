#include <algorithm>

#include "base/text.hpp"
#include "tokenizer/template/expression_parser.hpp"

namespace weft::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  StatementParser(Program& program, int& line) : ExpressionParser(program, line) {}

  void parse() {
    open_scope(true);
    while (peek().kind != TokenKind::kEnd) program_.body.push_back(parse_statement());
    if (unknown_.empty()) return;
    line_ = unknown_.front()->line;
    throw Fault(unknown_builtin(unknown_.front()->form == Form::kTest, unknown_.front()->name));
  }

 private:
  Scope* open_scope(bool is_frame = false) {
    Scope& scope = program_.scopes.emplace_back();
    scope.outer = scope_;
    scope.frame = is_frame ? &scope : scope_->frame;
    if (scope_ != nullptr) scope.level = scope_->level + (is_frame ? 1 : 0);
    return scope_ = &scope;
  }
  void close_scope() { scope_ = scope_->outer; }
  void end_tag() { expect(TokenKind::kTagEnd, "the end of the tag"); }

  /// Stops after the start of a tag that begins with one of `enders`, of which the first closes the block.
  Body parse_body(const Statement& owner, std::initializer_list<std::string_view> enders) {
    const Level level = nested();
    accept(":");
    end_tag();
    Body body;
    while (peek().kind != TokenKind::kBlockStart ||
           std::ranges::none_of(enders, [&](std::string_view word) { return sees(word, 1); })) {
      if (peek().kind == TokenKind::kEnd) {
        line_ = owner.line;
        fault("this block is not closed; add {{% {} %}}", *enders.begin());
      }
      body.push_back(parse_statement());
    }
    advance();
    return body;
  }

  /// Closes the statement's scope too.
  void parse_last_body(Statement& statement, std::string_view ender) {
    statement.body = parse_body(statement, {ender});
    advance();
    close_scope();
  }

  const Statement* parse_statement() {
    const Token& token = advance();
    Statement& statement = program_.statements.emplace_back();
    statement.line = token.line;
    statement.text = token.text;
    if (token.kind == TokenKind::kText) return &statement;
    if (token.kind == TokenKind::kOutputStart || accept("print")) {
      statement.action = Action::kWrite;
      statement.value = parse_tuple();
    } else {
      parse_tag(statement, expect(TokenKind::kName, "the name of a tag"));
    }
    end_tag();
    return &statement;
  }

  void parse_tag(Statement& statement, std::string_view tag) {
    if (tag == "if") return parse_if(statement);
    if (tag == "for") return parse_for(statement);
    if (tag == "set") return parse_set(statement);
    if (tag == "with") return parse_with(statement);
    if (tag == "macro") return parse_macro(statement);
    if (tag == "call") return parse_call_block(statement);
    if (tag == "filter") return parse_filter_block(statement);
    if (tag == "generation") return parse_generation(statement);
    if (tag == "break" || tag == "continue") {
      if (!is_in_loop_) fault("'{}' is not directly in a loop; move it out of any macro or generation block", tag);
      statement.action = tag == "break" ? Action::kBreak : Action::kContinue;
      return;
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      fault("'{}' does not belong to the innermost open block; close that first", excerpt(tag));
    }
    fault("weft does not run the tag '{}'; write the template without it", excerpt(tag));
  }

  Expression& parse_new_name() {
    for (const std::string_view word : {"true", "True", "false", "False", "none", "None"}) {
      if (sees(word)) unexpected("a name");
    }
    Expression& name = make(Form::kVariable);
    name.name = expect(TokenKind::kName, "a name");
    return name;
  }

  /// Adds the variables to `names`, for the caller to declare.
  const Expression* parse_target(std::vector<Expression*>& names, bool takes_attribute = false) {
    const Level level = nested();
    const auto parse_item = [&]() -> const Expression* {
      if (accept("(")) {
        const Expression* inner = parse_target(names);
        expect(")");
        return inner;
      }
      if (!takes_attribute || !sees(".", 1)) return names.emplace_back(&parse_new_name());
      Expression& attribute = make(Form::kAttribute, {&read_variable(expect(TokenKind::kName, "a name"))});
      advance();
      attribute.name = expect(TokenKind::kName, "the name of an attribute");
      return &attribute;
    };
    const Expression* first = parse_item();
    if (!sees(",")) return first;
    Expression& tuple = make(Form::kTuple, {first});
    while (accept(",") && !sees(")")) tuple.operands.push_back(parse_item());
    return &tuple;
  }

  void declare(const std::vector<Expression*>& names, bool as_parameters) {
    for (Expression* name : names) {
      if (name->name == "loop" && open_loops_ > 0) fault("'loop' is assigned in a loop; choose another name");
      const auto [found, is_new] = scope_->names.try_emplace(name->name);
      Scope::Name& use = found->second;
      if (is_new) use.starts_undefined = scope_->open_branches == 0;
      (as_parameters ? use.is_parameter : use.is_assigned) = true;
      name->variable = &use;
    }
  }

  const Expression* parse_parameters() {
    std::vector<Expression*> names;
    const Expression* target = parse_target(names);
    declare(names, true);
    return target;
  }

  void parse_if(Statement& statement) {
    statement.action = Action::kIf;
    const size_t unknown_before = unknown_.size();
    ++scope_->open_branches;
    do {
      const Expression* test = parse_tuple(false);
      statement.clauses.push_back({nullptr, test, parse_body(statement, {"endif", "elif", "else"})});
    } while (accept("elif"));
    if (accept("else")) statement.otherwise = parse_body(statement, {"endif"});
    advance();
    --scope_->open_branches;
    unknown_.resize(unknown_before);
  }

  void parse_for(Statement& statement) {
    statement.action = Action::kFor;
    ++open_loops_;
    const size_t target_position = position_;
    std::vector<Expression*> names;
    statement.target = parse_target(names);
    expect("in");
    statement.value = parse_tuple(false);
    if (accept("if")) {
      statement.condition_scope = open_scope();
      const size_t condition_position = std::exchange(position_, target_position);
      statement.condition_target = parse_parameters();
      position_ = condition_position;
      statement.condition = parse_expression();
      close_scope();
    }
    statement.is_recursive = accept("recursive");

    statement.scope = open_scope();
    declare(names, true);
    Scope::Name& loop = scope_->names["loop"];
    loop.is_parameter = true;
    statement.loop = &loop;
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    statement.body = parse_body(statement, {"endfor", "else"});
    close_scope();
    if (accept("else")) {
      is_in_loop_ = was_in_loop && !statement.is_recursive;
      statement.otherwise_scope = open_scope();
      statement.otherwise = parse_body(statement, {"endfor"});
      close_scope();
    }
    advance();
    is_in_loop_ = was_in_loop;
    --open_loops_;
  }

  void parse_set(Statement& statement) {
    std::vector<Expression*> names;
    statement.target = parse_target(names, true);
    if (accept("=")) {
      statement.action = Action::kSet;
      statement.value = parse_tuple();
    } else {
      statement.action = Action::kSetBlock;
      statement.scope = open_scope();
      statement.value = &make(Form::kBlockText);
      while (accept("|")) statement.value = parse_filter(statement.value);
      parse_last_body(statement, "endset");
    }
    declare(names, false);
  }

  void parse_filter_block(Statement& statement) {
    statement.action = Action::kFilterBlock;
    statement.scope = open_scope();
    statement.value = &make(Form::kBlockText);
    do statement.value = parse_filter(statement.value);
    while (accept("|"));
    parse_last_body(statement, "endfilter");
  }

  void parse_with(Statement& statement) {
    statement.action = Action::kWith;
    std::vector<Expression*> names;
    while (peek().kind != TokenKind::kTagEnd) {
      if (!statement.clauses.empty()) expect(",");
      const Expression* target = parse_target(names);
      expect("=");
      statement.clauses.push_back({target, parse_expression()});
    }
    statement.scope = open_scope();
    declare(names, true);
    parse_last_body(statement, "endwith");
  }

  /// After the opening bracket.
  void parse_signature(Statement& macro) {
    while (!accept(")")) {
      if (!macro.clauses.empty()) expect(",");
      Expression& name = parse_new_name();
      if (scope_->names[name.name].is_parameter) fault("'{}' is a parameter twice; rename one", excerpt(name.name));
      declare({&name}, true);
      if (!sees("=") && !macro.clauses.empty() && macro.clauses.back().value != nullptr) unexpected("a default");
      macro.clauses.push_back({&name, accept("=") ? parse_expression() : nullptr});
    }
  }

  void parse_macro_body(Statement& macro, std::string_view ender) {
    open_macros_.emplace_back(&macro, scope_);
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    parse_last_body(macro, ender);
    is_in_loop_ = was_in_loop;
    open_macros_.pop_back();
  }

  void parse_macro(Statement& statement) {
    statement.action = Action::kMacro;
    Expression& name = parse_new_name();
    declare({&name}, false);
    statement.target = &name;
    statement.text = name.name;
    statement.scope = open_scope(true);
    expect("(");
    parse_signature(statement);
    parse_macro_body(statement, "endmacro");
  }

  void parse_call_block(Statement& statement) {
    statement.action = Action::kCallBlock;
    statement.text = "caller";
    Scope* scope = open_scope(true);
    statement.scope = scope;
    if (accept("(")) parse_signature(statement);
    close_scope();
    statement.value = parse_expression();
    if (statement.value->form != Form::kCall) fault("a call block calls nothing; name a macro and its arguments");
    scope_ = scope;
    parse_macro_body(statement, "endcall");
  }

  void parse_generation(Statement& statement) {
    statement.action = Action::kGeneration;
    program_.marks_generation = true;
    statement.scope = open_scope();
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    parse_last_body(statement, "endgeneration");
    is_in_loop_ = was_in_loop;
  }

  bool is_in_loop_ = false;  ///< so that `break` can leave it
  int open_loops_ = 0;
};

}  // namespace

void parse_program(std::string_view source, Program& program, int& line) {
  program.tokens = tokens_of(source, line);
  StatementParser(program, line).parse();
  assign_slots(program);
}

}  // namespace weft::jinja
