#include "tokenizer/template/expression_parser.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"

namespace weft::jinja {
namespace {

Value number_of(const Token& token) {
  const std::string& text = token.text;
  const char* last = text.data() + text.size();
  if (token.kind == TokenKind::kReal) {
    double number = 0;
    const bool fits = std::from_chars(text.data(), last, number).ec == std::errc();
    return Value::real(fits ? number : std::strtod(text.c_str(), nullptr));
  }
  const int radix = text.size() > 2 ? text[1] | 0x20 : 0;
  const int base = radix == 'x' ? 16 : radix == 'o' ? 8 : radix == 'b' ? 2 : 10;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data() + (base == 10 ? 0 : 2), last, number, base);
  if (error != std::errc() || end != last || (base == 10 && text[0] == '0' && number != 0)) {
    fault("{} is no integer of 64 bits; correct it", excerpt(text));
  }
  return Value::integer(number);
}

}  // namespace

const Token& ExpressionParser::peek(size_t ahead) const {
  return program_.tokens[std::min(position_ + ahead, program_.tokens.size() - 1)];
}

const Token& ExpressionParser::advance() {
  const Token& token = peek();
  line_ = token.line;
  ++position_;
  return token;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  advance();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("'{}'", word));
}

std::string_view ExpressionParser::expect(TokenKind kind, std::string_view what) {
  if (peek().kind != kind) unexpected(what);
  return advance().text;
}

void ExpressionParser::unexpected(std::string_view wanted) {
  fault("'{}' stands where {} should; correct the tag", excerpt(advance().text), wanted);
}

Expression& ExpressionParser::make(Form form, std::vector<const Expression*> operands) {
  Expression& expression = program_.expressions.emplace_back();
  expression.form = form;
  expression.line = line_;
  expression.operands = std::move(operands);
  return expression;
}

const Expression* ExpressionParser::constant(Value value) {
  Expression& expression = make(Form::kConstant);
  expression.constant = std::move(value);
  return &expression;
}

Expression& ExpressionParser::read_variable(std::string_view name) {
  if (name == "caller" || name == "varargs" || name == "kwargs") {
    for (const auto& [macro, scope] : open_macros_) {
      const auto [found, is_new] = scope->names.try_emplace(name);
      if (!is_new) continue;
      found->second.is_parameter = true;
      (name == "caller" ? macro->caller : name == "varargs" ? macro->varargs : macro->kwargs) = &found->second;
    }
  }
  Expression& expression = make(Form::kVariable);
  expression.name = name;
  expression.variable = &scope_->names[name];
  return expression;
}

const Expression* ExpressionParser::parse_tuple(bool takes_conditional) {
  const Rule item = takes_conditional ? &ExpressionParser::parse_expression : &ExpressionParser::parse_or;
  const Expression* first = (this->*item)();
  if (!sees(",")) return first;
  Expression& tuple = make(Form::kTuple, {first});
  while (accept(",") && peek().kind != TokenKind::kTagEnd && !sees(")")) tuple.operands.push_back((this->*item)());
  return &tuple;
}

const Expression* ExpressionParser::parse_expression() {
  const Level level = nested();
  const size_t unknown_before = unknown_.size();
  const Expression* value = parse_or();
  while (accept("if")) {
    Expression& conditional = make(Form::kConditional, {parse_or(), value});
    if (accept("else")) conditional.operands.push_back(parse_expression());
    value = &conditional;
    unknown_.resize(unknown_before);
  }
  return value;
}

std::optional<Operator> ExpressionParser::accept_operator(Symbols symbols) {
  for (const auto& [symbol, operation] : symbols) {
    if (accept(symbol)) return operation;
  }
  return std::nullopt;
}

const Expression* ExpressionParser::parse_chain(Form form, Symbols symbols, Rule operand) {
  const Expression* left = (this->*operand)();
  while (const auto operation = accept_operator(symbols)) {
    Expression& pair = make(form, {left});
    pair.operation = *operation;
    pair.operands.push_back((this->*operand)());
    left = &pair;
  }
  return left;
}

const Expression* ExpressionParser::parse_or() {
  return parse_chain(Form::kOr, {{"or", {}}}, &ExpressionParser::parse_and);
}

const Expression* ExpressionParser::parse_and() {
  return parse_chain(Form::kAnd, {{"and", {}}}, &ExpressionParser::parse_not);
}

const Expression* ExpressionParser::parse_not() {
  if (!accept("not")) return parse_comparison();
  const Level level = nested();
  return &make(Form::kNot, {parse_not()});
}

const Expression* ExpressionParser::parse_comparison() {
  using enum Operator;
  const Expression* first = parse_sum();
  for (Expression* chain = nullptr;;) {
    const bool is_negated = sees("in", 1) && accept("not");
    const auto comparison = accept_operator({{"==", kEqual},
                                             {"!=", kUnequal},
                                             {"<", kLess},
                                             {"<=", kAtMost},
                                             {">", kGreater},
                                             {">=", kAtLeast},
                                             {"in", is_negated ? kNotIn : kIn}});
    if (!comparison) return chain != nullptr ? chain : first;
    if (chain == nullptr) chain = &make(Form::kComparison, {first});
    chain->comparisons.push_back(*comparison);
    chain->operands.push_back(parse_sum());
  }
}

const Expression* ExpressionParser::parse_sum() {
  return parse_chain(Form::kArithmetic, {{"+", Operator::kAdd}, {"-", Operator::kSubtract}},
                     &ExpressionParser::parse_concatenation);
}

const Expression* ExpressionParser::parse_concatenation() {
  return parse_chain(Form::kArithmetic, {{"~", Operator::kConcatenate}}, &ExpressionParser::parse_product);
}

const Expression* ExpressionParser::parse_product() {
  using enum Operator;
  return parse_chain(Form::kArithmetic, {{"*", kMultiply}, {"/", kDivide}, {"//", kFloorDivide}, {"%", kModulo}},
                     &ExpressionParser::parse_power);
}

const Expression* ExpressionParser::parse_power() {
  return parse_chain(Form::kArithmetic, {{"**", Operator::kPower}}, &ExpressionParser::parse_filtered);
}

const Expression* ExpressionParser::parse_filtered() {
  for (const Expression* subject = parse_signed();;) {
    if (accept("|")) {
      subject = parse_filter(subject);
    } else if (accept("is")) {
      subject = parse_test(subject);
    } else if (accept("(")) {
      subject = parse_arguments(make(Form::kCall, {subject}));
    } else {
      return subject;
    }
  }
}

const Expression* ExpressionParser::parse_signed() {
  const auto sign = accept_operator({{"+", Operator::kAdd}, {"-", Operator::kSubtract}});
  if (!sign) return parse_postfix(parse_primary());
  const Level level = nested();
  Expression& expression = make(Form::kSign, {parse_signed()});
  expression.operation = *sign;
  return &expression;
}

const Expression* ExpressionParser::parse_postfix(const Expression* subject) {
  for (;;) {
    if (accept("[")) {
      subject = parse_subscript(subject);
      expect("]");
    } else if (accept("(")) {
      subject = parse_arguments(make(Form::kCall, {subject}));
    } else if (!accept(".")) {
      return subject;
    } else if (peek().kind == TokenKind::kInteger) {
      subject = &make(Form::kSubscript, {subject, constant(number_of(advance()))});
    } else {
      Expression& attribute = make(Form::kAttribute, {subject});
      attribute.name = expect(TokenKind::kName, "the name of an attribute");
      attribute.methods = Methods(attribute.name);
      subject = &attribute;
    }
  }
}

const Expression* ExpressionParser::parse_subscript(const Expression* subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? constant(Value::none()) : parse_expression(); };
  const Expression* first = sees(":") ? bound() : parse_expression();
  if (accept(":")) {
    const Expression* stop = bound();
    return &make(Form::kSlice, {subject, first, stop, accept(":") ? bound() : constant(Value::none())});
  }
  if (first->constant.is(Kind::kString)) {
    // Where no method has the name, a subscript and an attribute mean the same, and an attribute is faster.
    const Methods methods(first->constant.as_text());
    if (methods.of_dict == nullptr && !methods.changes_dict) {
      Expression& attribute = make(Form::kAttribute, {subject});
      attribute.name = first->constant.as_text();
      attribute.methods = methods;
      return &attribute;
    }
  }
  return &make(Form::kSubscript, {subject, first});
}

const Expression* ExpressionParser::parse_primary() {
  if (accept("true") || accept("True")) return constant(Value::boolean(true));
  if (accept("false") || accept("False")) return constant(Value::boolean(false));
  if (accept("none") || accept("None")) return constant(Value::none());
  if (accept("[")) return parse_collection(Form::kList, "]");
  if (accept("{")) return parse_collection(Form::kDict, "}");
  if (accept("(")) {
    const Expression* inner = sees(")") ? &make(Form::kTuple) : parse_tuple();
    expect(")");
    return inner;
  }
  const TokenKind kind = peek().kind;
  if (kind == TokenKind::kInteger || kind == TokenKind::kReal) return constant(number_of(advance()));
  if (kind != TokenKind::kString) return &read_variable(expect(TokenKind::kName, "a value"));
  std::string& text = program_.tokens[position_].text;
  for (advance(); peek().kind == TokenKind::kString;) text += advance().text;
  return constant(Value::view(text));
}

const Expression* ExpressionParser::parse_collection(Form form, std::string_view closer) {
  Expression& collection = make(form);
  while (!accept(closer)) {
    collection.operands.push_back(parse_expression());
    if (form == Form::kDict) {
      expect(":");
      collection.operands.push_back(parse_expression());
    }
    if (!sees(closer) && !accept(",")) unexpected(fmt::format("',' or '{}'", closer));
  }
  return &collection;
}

Expression& ExpressionParser::parse_builtin(Form form, const Expression* subject) {
  Expression& call = make(form, {subject});
  call.name = expect(TokenKind::kName, "the name of a filter or a test");
  call.builtin = form == Form::kTest ? test_named(call.name) : filter_named(call.name);
  if (call.builtin == nullptr) unknown_.push_back(&call);
  return call;
}

const Expression* ExpressionParser::parse_filter(const Expression* subject) {
  Expression& filter = parse_builtin(Form::kFilter, subject);
  return accept("(") ? parse_arguments(filter) : &filter;
}

const Expression* ExpressionParser::parse_test(const Expression* subject) {
  const bool is_negated = accept("not");
  Expression& test = parse_builtin(Form::kTest, subject);
  const bool is_word = peek().kind >= TokenKind::kName && peek().kind <= TokenKind::kReal;
  if (accept("(")) {
    parse_arguments(test);
  } else if ((is_word || sees("[") || sees("{")) && !sees("else") && !sees("or") && !sees("and")) {
    if (sees("is")) unexpected("the end of the test");
    test.operands.push_back(parse_postfix(parse_primary()));
  }
  return is_negated ? &make(Form::kNot, {&test}) : &test;
}

const Expression* ExpressionParser::parse_arguments(Expression& call) {
  while (!accept(")")) {
    if (call.spread_named != nullptr) unexpected("')'");
    if (accept("**")) {
      call.spread_named = parse_expression();
    } else if (call.spread == nullptr && accept("*")) {
      call.spread = parse_expression();
    } else {
      if (peek().kind == TokenKind::kName && sees("=", 1)) {
        call.keywords.push_back(advance().text);
        advance();
      } else if (!call.keywords.empty() || call.spread != nullptr) {
        unexpected("an argument with a name");
      }
      call.operands.push_back(parse_expression());
    }
    if (!sees(")") && !accept(",")) unexpected("',' or ')'");
  }
  return &call;
}

}  // namespace weft::jinja
