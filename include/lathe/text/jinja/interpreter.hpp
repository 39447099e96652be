// Walks a template's tree once, for one set of variables.
#pragma once

#include <cstddef>
#include <ctime>
#include <string_view>

#include <lathe/text/jinja/filters.hpp>
#include <lathe/text/jinja/globals.hpp>
#include <lathe/text/jinja/loop.hpp>
#include <lathe/text/jinja/output.hpp>

namespace lathe::detail::jinja {

class Interpreter {
 public:
  /// `line` follows the work, so that it says where an error arose.
  Interpreter(Arena& arena, Value variables, const std::tm& now, int& line)
      : arena_(arena), variables_(variables.items()), now_(now), line_(line) {}

  void render(const Node& root, Output& output) {
    execute(root, inside(nullptr), output);
    captured_.require_all_printed(line_);
  }

 private:
  enum class Flow { onward, break_loop, continue_loop };

  struct Macro {
    const Node& node;
    const Scope& scope;
  };

  Scope& inside(const Scope* parent) { return Scope::open(arena_, parent); }

  Flow execute(const Node& node, Scope& scope, Output& output) {
    line_ = node.line;
    const Descent descent = arena_.descend();
    switch (node.op) {
      case Op::block:
        for (const Node* child = node.first; child != nullptr; child = child->next) {
          if (const Flow flow = execute(*child, scope, output); flow != Flow::onward) return flow;
        }
        break;
      case Op::text:
        output.text << node.name;
        break;
      case Op::print:
        captured_.print(output, to_text(arena_, evaluate(node[0], scope)));
        break;
      case Op::assign:
        assign(node[0], evaluate(node[1], scope), scope);
        break;
      case Op::branch:
        for (const Node* child = node.first; child != nullptr; child = child->next->next) {
          if (child->next == nullptr) return execute(*child, scope, output);
          if (evaluate(*child, scope).truthy()) return execute(*child->next, scope, output);
        }
        break;
      case Op::loop:
        return run_loop(node, scope, output);
      case Op::with: {
        Scope& inner = inside(&scope);
        for (const Node* child = node.first; child != node.last; child = child->next) {
          assign((*child)[0], evaluate((*child)[1], scope), inner);
        }
        return execute(*node.last, inner, output);
      }
      case Op::generation: {
        const std::size_t begin = output.text.size();
        execute(node[0], inside(&scope), output);
        output.mark({begin, output.text.size()});
        break;
      }
      case Op::break_loop:
        return Flow::break_loop;
      case Op::continue_loop:
        return Flow::continue_loop;
      default:
        break;
    }
    return Flow::onward;
  }

  void assign(const Node& target, Value value, Scope& scope) {
    const Descent descent = arena_.descend();
    if (target.is(Op::variable)) return scope.set(arena_, target.name, value);
    if (target.is(Op::attribute)) {
      const Value object = evaluate(target[0], scope);
      if (!object.is(Kind::attributes)) object.fail_type("a namespace() to assign to");
      return store(arena_, object.object<ListBuilder>(), Value::string(target.name), value);
    }
    const Node* part = target.first;
    for (const Value item : iterate(arena_, value)) {
      if (part == nullptr) fail({"too many values to unpack"});
      assign(*part, item, scope);
      part = part->next;
    }
    if (part != nullptr) fail({"too few values to unpack"});
  }

  Flow run_loop(const Node& node, Scope& scope, Output& output) {
    const Values source = iterate(arena_, evaluate(node[1], scope));
    Loop& loop = *arena_.make(Loop{node, inside(&scope), {}, ListBuilder(arena_)});
    (node[2].is(Op::omitted) ? loop.items : loop.untested) = source;
    Scope& inner = inside(&scope);
    bool finished_a_pass = false;  // in Jinja, `else` runs unless some pass reached the end of the body
    for (std::size_t index = 0; look_ahead(loop, index + 1); ++index) {
      loop.index = index;
      line_ = node.line;
      inner.clear(arena_);
      inner.set(arena_, "loop", Value::object(Kind::loop, &loop));
      assign(node[0], loop.items[index], inner);
      const Flow flow = execute(node[3], inner, output);
      if (flow == Flow::break_loop) break;
      finished_a_pass = finished_a_pass || flow == Flow::onward;
    }
    return finished_a_pass ? Flow::onward : execute(node[4], inside(&scope), output);
  }

  /// Tests items until `count` have passed; false if there are not that many.
  bool look_ahead(Loop& loop, std::size_t count) {
    while (loop.items.size() < count && !loop.untested.empty()) {
      const Value item = loop.untested.front();
      loop.untested = loop.untested.subspan(1);
      assign(loop.node[0], item, loop.condition_scope);
      if (evaluate(loop.node[2], loop.condition_scope).truthy()) loop.passed.add(item);
      loop.items = loop.passed.items();
    }
    return loop.items.size() >= count;
  }

  Value evaluate(const Node& node, Scope& scope) {
    const Descent descent = arena_.descend();
    line_ = node.line;
    switch (node.op) {
      case Op::literal:
        return node.literal;
      case Op::variable:
        return variable(node.name, scope);
      case Op::list:
      case Op::tuple:
      case Op::dict:
        return container(node, scope);
      case Op::concatenate:
        return concatenate(node, scope);
      case Op::capture:
        return capture(node[0], inside(&scope));
      case Op::macro:
        return Value::object(Kind::macro, arena_.make(Macro{node, scope}));
      case Op::omitted:
        return {};
      default:
        return apply(node, evaluate(node[0], scope), scope);
    }
  }

  /// The rest of an expression whose first child has given `first`.
  Value apply(const Node& node, Value first, Scope& scope) {
    line_ = node.line;
    switch (node.op) {
      case Op::attribute:
      case Op::item: {
        const Value key = node.is(Op::item) ? evaluate(node[1], scope) : Value::string(node.name);
        if (!first.is(Kind::loop)) return (node.is(Op::item) ? get_item : get_attribute)(arena_, first, key);
        look_ahead(first.object<Loop>(), first.object<Loop>().needs(key.text()));
        return loop_attribute(arena_, first, key.text());
      }
      case Op::slice: {
        const Value start = evaluate(node[1], scope), stop = evaluate(node[2], scope);
        return slice(arena_, first, start, stop, evaluate(node[3], scope));
      }
      case Op::call:
      case Op::filter:
      case Op::test:
        return call(node, first, scope);
      case Op::arithmetic:
        return compute(arena_, node.arithmetic, first, evaluate(node[1], scope));
      case Op::compare:
        for (const Node* link = node.first->next; link != nullptr; link = link->next) {
          const Value right = evaluate((*link)[0], scope);
          if (!holds(arena_, link->relation, first, right)) return Value::boolean(false);
          first = right;
        }
        return Value::boolean(true);
      case Op::negative:
        return negate(arena_, first);
      case Op::positive:
        return negate(arena_, negate(arena_, first));
      case Op::logical_not:
        return Value::boolean(!first.truthy());
      case Op::logical_and:
        return first.truthy() ? evaluate(node[1], scope) : first;
      case Op::logical_or:
        return first.truthy() ? first : evaluate(node[1], scope);
      case Op::conditional:
        return or_undefined(evaluate(node[first.truthy() ? 1 : 2], scope), Value::string("else"));
      default:
        return first;
    }
  }

  Value variable(std::string_view name, const Scope& scope) {
    Value found = scope.get(arena_, name);
    if (found.is(Kind::absent)) found = lookup(arena_, variables_, Value::string(name));
    if (!found.is(Kind::absent)) return found;
    const Builtin* global = find_global(name);
    if (global == nullptr) return Value::undefined(name);
    return Value::object(Kind::function, arena_.make(Function{global, Value::object(Kind::function, &now_)}));
  }

  Value container(const Node& node, Scope& scope) {
    ListBuilder items(arena_);
    for (const Node* child = node.first; child != nullptr; child = child->next) {
      const Value item = evaluate(*child, scope);
      if (node.is(Op::dict)) {
        child = child->next;
        store(arena_, items, item, evaluate(*child, scope));
      } else {
        items.add(item);
      }
    }
    return items.value(node.is(Op::dict) ? Kind::dict : node.is(Op::list) ? Kind::list : Kind::tuple);
  }

  Value concatenate(const Node& node, Scope& scope) {
    std::string_view text = to_text(arena_, evaluate(node[0], scope));
    for (const Node* part = node.first->next; part != nullptr; part = part->next) {
      text = arena_.concatenate(text, to_text(arena_, evaluate(*part, scope))).text();
    }
    return Value::string(text);
  }

  Value capture(const Node& block, Scope& scope) {
    Output output(arena_);
    execute(block, scope, output);
    return captured_.capture(output, block.line);
  }

  Arguments evaluate_arguments(const Node* argument, Scope& scope) {
    ListBuilder positional(arena_), keywords(arena_);
    const auto add_keyword = [&](Value name, Value value) {
      if (!lookup(arena_, keywords.items(), Value::string(name.text())).is(Kind::absent)) {
        fail({"the argument '", name.text(), "' is given twice"});
      }
      keywords.add(name);
      keywords.add(value);
    };
    for (; argument != nullptr; argument = argument->next) {
      const Value value = evaluate(*argument, scope);
      if (argument->is(Op::keyword)) {
        add_keyword(Value::string(argument->name), value);
      } else if (!argument->is(Op::unpack)) {
        positional.add(value);
      } else if (argument->name == "*") {
        for (const Value item : iterate(arena_, value)) positional.add(item);
      } else {
        for (const Value pair : pairs_of(arena_, value)) add_keyword(pair.items()[0], pair.items()[1]);
      }
    }
    return {positional.items(), keywords.items()};
  }

  Value call(const Node& node, Value first, Scope& scope) {
    const Arguments arguments = evaluate_arguments(node.first->next, scope);
    line_ = node.line;
    if (!node.is(Op::call)) {
      if (node.builtin == nullptr) fail_unknown(node.is(Op::filter) ? "filter" : "test", node.name);
      return invoke(arena_, *node.builtin, first, arguments);
    }
    if (first.is(Kind::macro)) return call_macro(first.object<Macro>(), arguments);
    if (first.is(Kind::undefined) && node[0].is(Op::attribute)) fail_unknown("method", node[0].name);
    if (!first.is(Kind::function)) first.fail_type("something to call");
    return invoke(arena_, *first.object<Function>().builtin, first.object<Function>().self, arguments);
  }

  Value call_macro(const Macro& macro, Arguments arguments) {
    const Descent descent = arena_.descend();
    Scope& scope = inside(&macro.scope);
    const Node* parameter = macro.node.first->next;
    Values extra = arguments.positional;
    for (; parameter != nullptr && !extra.empty(); parameter = parameter->next, extra = extra.subspan(1)) {
      scope.set(arena_, parameter->name, extra.front());
    }
    if (macro.node.takes_varargs) {
      scope.set(arena_, "varargs", Value::sequence(Kind::tuple, extra));
    } else if (!extra.empty()) {
      fail({"the macro '", macro.node.name, "' got too many arguments"});
    }
    bind_keywords(macro.node, parameter, arguments.keywords, scope);
    return capture(macro.node[0], scope);
  }

  /// Fills the parameters from `open` on, which no positional argument reached.
  void bind_keywords(const Node& macro, const Node* open, Values keywords, Scope& scope) {
    ListBuilder extra(arena_);
    for (std::size_t i = 0; i < keywords.size(); i += 2) {
      const std::string_view name = keywords[i].text();
      const Node* parameter = open;
      for (; parameter != nullptr && parameter->name != name; parameter = parameter->next) arena_.charge();
      if (parameter != nullptr || name == "caller") {
        scope.set(arena_, name, keywords[i + 1]);
      } else if (macro.takes_kwargs) {
        store(arena_, extra, keywords[i], keywords[i + 1]);
      } else {
        fail({"the macro '", macro.name, "' takes no keyword argument '", name, "'"});
      }
    }
    if (macro.takes_kwargs) scope.set(arena_, "kwargs", extra.value(Kind::dict));
    for (; open != nullptr; open = open->next) {
      const Value name = Value::string(open->name);
      if (!lookup(arena_, keywords, name).is(Kind::absent)) continue;
      scope.set(arena_, open->name, or_undefined(evaluate((*open)[0], scope), name));
    }
  }

  Arena& arena_;
  Values variables_;
  std::tm now_;
  int& line_;
  CapturedSpans captured_;
};

}  // namespace lathe::detail::jinja
