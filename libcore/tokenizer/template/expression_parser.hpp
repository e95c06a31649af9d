// Reads tokens and expressions, and notes the names that each scope mentions.
#pragma once

#include <initializer_list>

#include "tokenizer/template/syntax.hpp"

namespace weft::jinja {

class ExpressionParser {
 protected:
  ExpressionParser(Program& program, int& line) : program_(program), line_(line) {}

  [[nodiscard]] const Token& peek(size_t ahead = 0) const;
  const Token& advance();
  /// Whether that name or symbol comes next.
  [[nodiscard]] bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string_view expect(TokenKind kind, std::string_view what);
  [[noreturn]] void unexpected(std::string_view wanted);

  Expression& make(Form form, std::vector<const Expression*> operands = {});
  Expression& read_variable(std::string_view name);
  [[nodiscard]] Level nested() { return {depth_, kDeepestSyntax, "blocks and brackets"}; }

  const Expression* parse_expression();
  /// An expression, or several with commas.
  const Expression* parse_tuple(bool takes_conditional = true);
  /// After the bar.
  const Expression* parse_filter(const Expression* subject);

  Program& program_;
  int& line_;
  Scope* scope_ = nullptr;
  size_t position_ = 0;
  /// The macros and call blocks around this point, with their scopes.
  std::vector<std::pair<Statement*, Scope*>> open_macros_;
  /// Filters and tests that weft lacks. Those in a branch are taken out again.
  std::vector<const Expression*> unknown_;

 private:
  using Rule = const Expression* (ExpressionParser::*)();
  using Symbols = std::initializer_list<std::pair<std::string_view, Operator>>;

  std::optional<Operator> accept_operator(Symbols symbols);
  const Expression* parse_chain(Form form, Symbols symbols, Rule operand);
  const Expression* parse_or();
  const Expression* parse_and();
  const Expression* parse_not();
  const Expression* parse_comparison();
  const Expression* parse_sum();
  const Expression* parse_concatenation();
  const Expression* parse_product();
  const Expression* parse_power();
  const Expression* parse_filtered();
  const Expression* parse_signed();
  const Expression* parse_postfix(const Expression* subject);
  const Expression* parse_subscript(const Expression* subject);
  const Expression* parse_primary();
  const Expression* parse_collection(Form form, std::string_view closer);
  const Expression* parse_test(const Expression* subject);
  Expression& parse_builtin(Form form, const Expression* subject);
  /// After the opening bracket.
  const Expression* parse_arguments(Expression& call);
  const Expression* constant(Value value);

  int depth_ = 0;
};

}  // namespace weft::jinja
