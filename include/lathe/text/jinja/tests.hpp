// What may follow `is`.
#pragma once

#include <string_view>

#include <lathe/text/jinja/builtin.hpp>
#include <lathe/text/jinja/operators.hpp>

namespace lathe::detail::jinja {

template <Kind... Kinds>
Value test_kind(const Call& c) {
  return Value::boolean((c.self.is(Kinds) || ...));
}

template <Relation Wanted>
Value test_relation(const Call& c) {
  return Value::boolean(holds(c.arena, Wanted, c.self, c[0]));
}

inline Value leaves_remainder(const Call& c, Value divisor, int remainder) {
  const Value found = compute(c.arena, Arithmetic::modulo, c.self, divisor);
  return Value::boolean(equal(c.arena, found, Value::integer(remainder)));
}

inline const Builtin* find_test(std::string_view name) {
  using C = const Call&;
  using K = Kind;
  static constexpr Builtin table[] = {
      {"defined", "", [](C c) { return Value::boolean(!c.self.is(K::undefined)); }},
      {"undefined", "", test_kind<K::undefined>},
      {"none", "", test_kind<K::none>},
      {"boolean", "", test_kind<K::boolean>},
      {"true", "", [](C c) { return Value::boolean(c.self.is(K::boolean) && c.self.truthy()); }},
      {"false", "", [](C c) { return Value::boolean(c.self.is(K::boolean) && !c.self.truthy()); }},
      {"integer", "", test_kind<K::integer, K::huge_integer>},
      {"float", "", test_kind<K::real>},
      {"number", "", [](C c) { return Value::boolean(c.self.is_number()); }},
      {"string", "", test_kind<K::string, K::markup>},
      {"escaped", "", test_kind<K::markup>},
      {"mapping", "", test_kind<K::dict>},
      {"iterable", "", [](C c) { return Value::boolean(is_iterable(c.self)); }},
      // Jinja's Undefined defines the methods that these two look for.
      {"sequence", "", test_kind<K::string, K::markup, K::list, K::tuple, K::dict, K::undefined>},
      {"callable", "", test_kind<K::function, K::macro, K::loop, K::undefined>},
      {"odd", "", [](C c) { return leaves_remainder(c, Value::integer(2), 1); }},
      {"even", "", [](C c) { return leaves_remainder(c, Value::integer(2), 0); }},
      {"divisibleby", "num!", [](C c) { return leaves_remainder(c, c[0], 0); }},
      {"lower", "", [](C c) { return Value::boolean(has_only_case(c.arena, c.text(), is_lower)); }},
      {"upper", "", [](C c) { return Value::boolean(has_only_case(c.arena, c.text(), is_upper)); }},
      {"sameas", "other!",
       [](C c) { return Value::boolean(c.self.is(c[0].kind()) && equal(c.arena, c.self, c[0])); }},
      {"in", "seq!", test_relation<Relation::in>},
      {"==", "other!", test_relation<Relation::equal>},
      {"eq", "other!", test_relation<Relation::equal>},
      {"equalto", "other!", test_relation<Relation::equal>},
      {"!=", "other!", test_relation<Relation::unequal>},
      {"ne", "other!", test_relation<Relation::unequal>},
      {"<", "other!", test_relation<Relation::less>},
      {"lt", "other!", test_relation<Relation::less>},
      {"lessthan", "other!", test_relation<Relation::less>},
      {"<=", "other!", test_relation<Relation::at_most>},
      {"le", "other!", test_relation<Relation::at_most>},
      {">", "other!", test_relation<Relation::greater>},
      {"gt", "other!", test_relation<Relation::greater>},
      {"greaterthan", "other!", test_relation<Relation::greater>},
      {">=", "other!", test_relation<Relation::at_least>},
      {"ge", "other!", test_relation<Relation::at_least>},
  };
  return find_builtin(table, name);
}

}  // namespace lathe::detail::jinja
