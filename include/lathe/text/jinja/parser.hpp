// Parses a template's tags.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/text/jinja/expression_parser.hpp>

namespace lathe::detail::jinja {

struct Program {
  const Node* root = nullptr;
  bool marks_generation = false;
};

class Parser : ExpressionParser {
 public:
  /// The program lives in `arena`. `line` follows the work, so that it says where an error arose.
  static Program parse(std::string_view source, Arena& arena, int& line) {
    if (source.size() > max_source_bytes) fail_limit(max_source_bytes, "bytes of source");
    Parser parser(source, arena, line);
    const Node* root = parser.statements({});
    if (const Node* unknown = parser.unknown_) {
      line = unknown->line;
      fail_unknown(unknown->is(Op::filter) ? "filter" : "test", unknown->name);
    }
    return {root, parser.marks_generation_};
  }

 private:
  Parser(std::string_view source, Arena& arena, int& line) : ExpressionParser(source, arena, line) {}

  /// Statements up to the name of one of the tags in `ends`, which is left to be taken.
  Node* statements(std::initializer_list<std::string_view> ends) {
    const Descent descent(nesting_, max_nesting);
    Node* block = node(Op::block);
    while (!at(TokenType::end)) {
      const Token& token = take();
      if (token.type == TokenType::text) {
        block->add(named(Op::text, token.text));
      } else if (token.type == TokenType::open_print) {
        block->add(node(Op::print, {expressions()}));
        expect(TokenType::close_print, "'}}'");
      } else {
        for (const std::string_view end : ends) {
          if (at(end)) return block;
        }
        block->add(tag(ends));
        expect(TokenType::close_tag, "'%}'");
      }
    }
    line_ = block->line;
    if (!std::empty(ends)) fail({"this block is never closed with '", *std::rbegin(ends), "'"});
    return block;
  }

  /// Closes the opening tag, and parses what it encloses.
  Node* body(std::initializer_list<std::string_view> ends) {
    const int opened = line_;
    accept(":");
    expect(TokenType::close_tag, "'%}'");
    line_ = opened;
    return statements(ends);
  }

  /// A body with one possible end, which `break` and `continue` cannot leave.
  Node* sealed_body(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node* block = body({end});
    in_loop_ = was_in_loop;
    take();
    return block;
  }

  Node* tag(std::initializer_list<std::string_view> ends) {
    if (accept("if")) return branch();
    if (accept("for")) return loop();
    if (accept("set")) return assignment();
    if (accept("with")) return with();
    if (accept("macro")) return macro_definition();
    if (accept("call")) return call_block();
    if (accept("filter")) return node(Op::print, {filtered_body(true, "endfilter")});
    if (accept("generation")) {
      marks_generation_ = true;
      return node(Op::generation, {sealed_body("endgeneration")});
    }
    const std::string_view name = expect(TokenType::name, "the name of a tag");
    if (name == "break" || name == "continue") {
      if (!in_loop_) fail({"'", name, "' must be directly inside a loop"});
      return node(name == "break" ? Op::break_loop : Op::continue_loop);
    }
    if (!name.starts_with("end") && name != "else" && name != "elif") fail_unknown("tag", name);
    if (std::empty(ends)) fail({"unexpected '", name, "': no block is open"});
    fail({"unexpected '", name, "': the open block ends with '", *std::rbegin(ends), "'"});
  }

  Node* branch() {
    const Node* const unknown_before = unknown_;
    Node* result = node(Op::branch);
    do {
      result->add(expressions(false));
      result->add(body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) result->add(body({"endif"}));
    take();
    unknown_ = unknown_before;
    return result;
  }

  Node* loop() {
    Node* result = node(Op::loop, {targets(false)});
    expect("in");
    result->add(expressions(false));
    result->add(accept("if") ? expression() : node(Op::omitted));
    if (at("recursive")) fail({"recursive loops are not supported"});
    const bool was_in_loop = std::exchange(in_loop_, true);
    result->add(body({"else", "endfor"}));
    in_loop_ = was_in_loop;
    result->add(accept("else") ? body({"endfor"}) : node(Op::omitted));
    take();
    return result;
  }

  Node* target(bool allow_attribute) {
    const Descent descent(nesting_, max_nesting);
    if (accept("(")) {
      Node* inner = targets(false);
      expect(")");
      return inner;
    }
    Node* variable = named(Op::variable, expect_name());
    return allow_attribute && accept(".") ? named(Op::attribute, expect_name(), {variable}) : variable;
  }

  Node* targets(bool allow_attribute) {
    Node* first = target(allow_attribute);
    if (!at(",")) return first;
    Node* tuple = node(Op::tuple, {first});
    while (accept(",") && !at(")")) tuple->add(target(allow_attribute));
    return tuple;
  }

  Node* assignment() {
    Node* result = node(Op::assign, {targets(true)});
    return result->add(accept("=") ? expressions() : filtered_body(accept("|"), "endset"));
  }

  /// The output of a body, passed through the filters that its opening tag names.
  Node* filtered_body(bool has_filter, std::string_view end) {
    Node* capture = node(Op::capture);
    Node* result = capture;
    for (; has_filter; has_filter = accept("|")) result = filter(result);
    capture->add(sealed_body(end));
    return result;
  }

  Node* with() {
    Node* result = node(Op::with);
    while (!at(TokenType::close_tag)) {
      if (result->first != nullptr) expect(",");
      Node* assign = node(Op::assign, {target(false)});
      expect("=");
      result->add(assign->add(expression()));
    }
    result->add(body({"endwith"}));
    take();
    return result;
  }

  /// A macro with its parameters, and an empty block for `macro_body` to fill.
  Node* macro_head(std::string_view name, bool has_parameters) {
    Node* macro = named(Op::macro, name, {node(Op::block)});
    if (!has_parameters) return macro;
    expect("(");
    while (!accept(")")) {
      if (macro->first != macro->last) expect(",");
      const std::string_view parameter = expect_name();
      macro->add(named(Op::keyword, parameter, {accept("=") ? expression() : node(Op::omitted)}));
    }
    return macro;
  }

  Node* macro_body(Node* macro, std::string_view end) {
    const bool outer_varargs = std::exchange(reads_varargs_, false);
    const bool outer_kwargs = std::exchange(reads_kwargs_, false);
    macro->first->add(sealed_body(end));
    macro->takes_varargs = std::exchange(reads_varargs_, outer_varargs);
    macro->takes_kwargs = std::exchange(reads_kwargs_, outer_kwargs);
    return macro;
  }

  Node* macro_definition() {
    const std::string_view name = expect_name();
    return node(Op::assign, {named(Op::variable, name), macro_body(macro_head(name, true), "endmacro")});
  }

  /// {% call f() %}...{% endcall %} prints f(caller=a macro made of the body).
  Node* call_block() {
    Node* caller = macro_head("caller", at("("));
    Node* call = expression();
    if (!call->is(Op::call)) fail({"'call' needs a call to a macro"});
    return node(Op::print, {call->add(named(Op::keyword, "caller", {macro_body(caller, "endcall")}))});
  }

  bool in_loop_ = false;
  bool marks_generation_ = false;
};

}  // namespace lathe::detail::jinja
