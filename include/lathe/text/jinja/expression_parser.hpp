// Parses expressions by recursive descent, with Jinja's precedence.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <string_view>
#include <vector>

#include <lathe/text/jinja/filters.hpp>
#include <lathe/text/jinja/lexer.hpp>
#include <lathe/text/jinja/syntax.hpp>

namespace lathe::detail::jinja {

class ExpressionParser {
 protected:
  ExpressionParser(std::string_view source, Arena& arena, int& line)
      : arena_(arena), line_(line), tokens_(Lexer(source, arena, line).run()), token_(tokens_.data()) {}

  static bool spells(const Token& token, std::string_view word) {
    return (token.type == TokenType::name || token.type == TokenType::symbol) && token.text == word;
  }
  bool at(std::string_view word) const { return spells(*token_, word); }
  bool at(TokenType type) const { return token_->type == type; }

  const Token& take() {
    line_ = token_->line;
    return *token_++;
  }

  bool accept(std::string_view word) {
    if (!at(word)) return false;
    take();
    return true;
  }

  [[noreturn]] void fail_expecting(std::string_view wanted, std::string_view quote = "") {
    line_ = token_->line;
    const std::string_view mark = at(TokenType::end) ? "" : "'";
    fail({"expected ", quote, wanted, quote, ", got ", mark, token_->text, mark});
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail_expecting(word, "'");
  }

  std::string_view expect(TokenType type, std::string_view description) {
    if (!at(type)) fail_expecting(description);
    return take().text;
  }

  std::string_view expect_name() { return expect(TokenType::name, "a name"); }

  Node* node(Op op, std::initializer_list<Node*> children = {}) {
    Node* made = arena_.make(Node{op, line_});
    for (Node* child : children) made->add(child);
    return made;
  }

  Node* named(Op op, std::string_view name, std::initializer_list<Node*> children = {}) {
    Node* made = node(op, children);
    made->name = name;
    return made;
  }

  /// An expression, or several separated by commas, which make a tuple.
  Node* expressions(bool allow_conditional = true) {
    Node* first = allow_conditional ? expression() : disjunction();
    if (!at(",")) return first;
    Node* tuple = node(Op::tuple, {first});
    while (accept(",") && !at(")") && !at(TokenType::close_tag) && !at(TokenType::close_print)) {
      tuple->add(allow_conditional ? expression() : disjunction());
    }
    return tuple;
  }

  Node* expression() {
    const Descent descent(nesting_, max_nesting);
    const Node* const unknown_before = unknown_;
    Node* result = disjunction();
    while (accept("if")) {
      Node* condition = disjunction();
      result = node(Op::conditional, {condition, result, accept("else") ? expression() : node(Op::omitted)});
      unknown_ = unknown_before;
    }
    return result;
  }

  /// `name` or `name(arguments)`, applied to `subject`.
  Node* filter(Node* subject) {
    Node* result = builtin(Op::filter, subject);
    return at("(") ? arguments(result) : result;
  }

  Arena& arena_;
  int& line_;
  int nesting_ = 0;
  // The first unknown filter or test. As in Jinja, one under a condition is an error only if it is reached.
  const Node* unknown_ = nullptr;
  bool reads_varargs_ = false;
  bool reads_kwargs_ = false;

 private:
  Node* disjunction() {
    Node* left = conjunction();
    while (accept("or")) left = node(Op::logical_or, {left, conjunction()});
    return left;
  }

  Node* conjunction() {
    Node* left = negation();
    while (accept("and")) left = node(Op::logical_and, {left, negation()});
    return left;
  }

  Node* negation() {
    if (!accept("not")) return comparison();
    const Descent descent(nesting_, max_nesting);
    return node(Op::logical_not, {negation()});
  }

  Node* comparison() {
    Node* first = sum();
    Node* chain = nullptr;
    for (;;) {
      std::size_t index = 0;  // past the table is Relation::not_in
      while (index < std::size(relation_symbols) && !at(relation_symbols[index])) ++index;
      if (index == std::size(relation_symbols)) {
        if (!at("not") || !spells(token_[1], "in")) return chain != nullptr ? chain : first;
        take();
      }
      take();
      if (chain == nullptr) chain = node(Op::compare, {first});
      chain->add(node(Op::relation, {sum()}))->last->relation = static_cast<Relation>(index);
    }
  }

  /// Operands joined, left to right, by the operators from `first` to `last`.
  Node* binary(Arithmetic first, Arithmetic last, Node* (ExpressionParser::*operand)()) {
    for (Node* left = (this->*operand)();;) {
      auto index = static_cast<std::size_t>(first);
      while (index <= static_cast<std::size_t>(last) && !accept(arithmetic_symbols[index])) ++index;
      if (index > static_cast<std::size_t>(last)) return left;
      left = node(Op::arithmetic, {left});
      left->add((this->*operand)())->arithmetic = static_cast<Arithmetic>(index);
    }
  }

  Node* sum() { return binary(Arithmetic::add, Arithmetic::subtract, &ExpressionParser::concatenation); }

  Node* concatenation() {
    Node* first = product();
    if (!at("~")) return first;
    Node* parts = node(Op::concatenate, {first});
    while (accept("~")) parts->add(product());
    return parts;
  }

  Node* product() { return binary(Arithmetic::multiply, Arithmetic::modulo, &ExpressionParser::power); }
  Node* power() { return binary(Arithmetic::power, Arithmetic::power, &ExpressionParser::filtered); }

  Node* filtered() {
    for (Node* result = unary();;) {
      if (accept("|")) {
        result = filter(result);
      } else if (accept("is")) {
        result = accept("not") ? node(Op::logical_not, {test(result)}) : test(result);
      } else {
        return result;
      }
    }
  }

  Node* unary() {
    const bool negative = accept("-");
    if (!negative && !accept("+")) return postfix(primary());
    const Descent descent(nesting_, max_nesting);
    return node(negative ? Op::negative : Op::positive, {unary()});
  }

  Node* builtin(Op op, Node* subject) {
    Node* result = named(op, expect_name(), {subject});
    result->builtin = op == Op::filter ? find_filter(result->name) : find_test(result->name);
    if (result->builtin == nullptr && unknown_ == nullptr) unknown_ = result;
    return result;
  }

  Node* test(Node* subject) {
    Node* result = builtin(Op::test, subject);
    if (at("(")) return arguments(result);
    const bool operand_follows = at(TokenType::name) || at(TokenType::literal) || at("[") || at("{");
    return operand_follows && !at("else") && !at("or") && !at("and") ? result->add(postfix(primary()))
                                                                     : result;
  }

  /// Steps through a list separated by commas: true while an item comes before `closer`.
  bool next_item(std::string_view closer, bool first) {
    if (!first && !at(closer) && !accept(",")) fail_expecting(closer, "'");
    return !accept(closer);
  }

  Node* arguments(Node* call) {
    expect("(");
    for (bool first = true; next_item(")", first); first = false) {
      if (at("*") || at("**")) {
        const std::string_view stars = take().text;
        call->add(named(Op::unpack, stars, {expression()}));
      } else if (at(TokenType::name) && spells(token_[1], "=")) {
        const std::string_view name = take().text;
        take();
        call->add(named(Op::keyword, name, {expression()}));
      } else if (call->last->is(Op::keyword)) {
        fail({"a positional argument follows a keyword argument"});
      } else {
        call->add(expression());
      }
    }
    return call;
  }

  Node* postfix(Node* object) {
    for (;;) {
      if (accept(".")) {
        const bool indexed = token_->value.is(Kind::integer);
        object =
            indexed ? node(Op::item, {object, primary()}) : named(Op::attribute, expect_name(), {object});
      } else if (accept("[")) {
        object = subscript(object);
      } else if (at("(")) {
        object = arguments(node(Op::call, {object}));
      } else {
        return object;
      }
    }
  }

  Node* subscript(Node* object) {
    Node* result = node(Op::item, {object, at(":") ? node(Op::omitted) : expression()});
    if (at(":")) {
      result->op = Op::slice;
      for (int i = 0; i < 2; ++i)
        result->add(accept(":") && !at(":") && !at("]") ? expression() : node(Op::omitted));
    }
    expect("]");
    return result;
  }

  Node* literal(Value value) {
    Node* result = node(Op::literal);
    result->literal = value;
    return result;
  }

  Node* primary() {
    if (at(TokenType::literal)) {
      Value value = take().value;
      while (value.is_string() && token_->value.is_string()) {
        value = arena_.concatenate(value.text(), take().value.text());
      }
      return literal(value);
    }
    if (accept("(")) {
      Node* inner = at(")") ? node(Op::tuple) : expressions();
      expect(")");
      return inner;
    }
    if (at("[") || at("{")) {
      const bool keyed = take().text == "{";
      Node* items = node(keyed ? Op::dict : Op::list);
      while (next_item(keyed ? "}" : "]", items->first == nullptr)) {
        items->add(expression());
        if (!keyed) continue;
        expect(":");
        items->add(expression());
      }
      return items;
    }
    if (accept("true") || accept("True")) return literal(Value::boolean(true));
    if (accept("false") || accept("False")) return literal(Value::boolean(false));
    if (accept("none") || accept("None")) return literal(Value::none());
    reads_varargs_ = reads_varargs_ || at("varargs");
    reads_kwargs_ = reads_kwargs_ || at("kwargs");
    return named(Op::variable, expect(TokenType::name, "an expression"));
  }

  std::vector<Token> tokens_;  // the last is TokenType::end, which nothing takes
  const Token* token_;
};

}  // namespace lathe::detail::jinja
