// The tree of a parsed template. Nodes live in an Arena, so no depth of tree makes freeing it recurse.
#pragma once

#include <cstddef>
#include <string_view>

#include <lathe/text/jinja/builtin.hpp>
#include <lathe/text/jinja/operators.hpp>

namespace lathe::detail::jinja {

/// Each comment lists the node's children. [x] may be an `omitted` node.
enum class Op {
  omitted,
  // Expressions
  literal,
  variable,
  list,         // item...
  tuple,        // item...
  dict,         // (key, value)...
  attribute,    // object
  item,         // object, key
  slice,        // object, [start], [stop], [step]
  call,         // function, argument...
  filter,       // subject, argument...
  test,         // subject, argument...
  keyword,      // value: a named argument, or a macro's parameter with its [default]
  unpack,       // value: an argument after * or **, which is the node's name
  arithmetic,   // left, right
  concatenate,  // part...
  compare,      // first, relation...
  relation,     // right
  negative,     // number
  positive,     // number
  logical_not,  // operand
  logical_and,  // left, right
  logical_or,   // left, right
  conditional,  // condition, then, [otherwise]
  capture,      // block, whose output is the value
  macro,        // block, keyword...
  // Statements
  block,  // statement...
  text,
  print,       // expression
  branch,      // (condition, block)..., and a last block for else
  loop,        // target, sequence, [condition], block, [else block]
  assign,      // target, value
  with,        // assign..., block
  generation,  // block
  break_loop,
  continue_loop,
};

struct Node {
  Op op;
  int line;
  std::string_view name{};  // of a variable, attribute, filter, test, keyword or macro; a text's bytes
  Value literal{};
  Arithmetic arithmetic{};
  Relation relation{};
  const Builtin* builtin = nullptr;  // a filter or test; null if unknown
  bool takes_varargs = false;        // whether a macro's body reads `varargs`
  bool takes_kwargs = false;         // or `kwargs`
  Node* first = nullptr;             // children are a linked list
  Node* last = nullptr;
  Node* next = nullptr;

  Node* add(Node* child) {
    (last != nullptr ? last->next : first) = child;
    last = child;
    return this;
  }

  const Node& operator[](std::size_t index) const {
    const Node* child = first;
    for (; index > 0; --index) child = child->next;
    return *child;
  }

  bool is(Op wanted) const { return op == wanted; }
};

}  // namespace lathe::detail::jinja
