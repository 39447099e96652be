// What may follow `|`.
#pragma once

#include <span>
#include <string_view>

#include <lathe/text/jinja/list_filters.hpp>
#include <lathe/text/jinja/scalar_filters.hpp>
#include <lathe/text/jinja/tests.hpp>

namespace lathe::detail::jinja {

inline std::span<const Builtin> filters();

inline const Builtin* find_filter(std::string_view name) { return find_builtin(filters(), name); }

[[noreturn]] inline void fail_unknown(std::string_view what, std::string_view name) {
  fail({"the ", what, " '", name, "' is unknown or not supported"});
}

/// Applies to `item` the filter or test that the first argument names, with the arguments after it.
inline Value apply_named(Arena& arena, bool filter, Value item, Arguments arguments) {
  const Descent descent = arena.descend();
  const std::string_view name = arguments.positional.front().text();
  const Builtin* builtin = filter ? find_filter(name) : find_test(name);
  if (builtin == nullptr) fail_unknown(filter ? "filter" : "test", name);
  return invoke(arena, *builtin, item, {arguments.positional.subspan(1), arguments.keywords});
}

inline Value filter_map(const Call& c) {
  const Descent descent = c.arena.descend();  // `map` may name `map`
  const bool by_path = c.arguments.positional.empty();
  const Value path = lookup(c.arena, c.arguments.keywords, Value::string("attribute"));
  const Value fallback = lookup(c.arena, c.arguments.keywords, Value::string("default"));
  if (by_path && !path.is_given()) fail({"'map' needs a filter or an attribute"});
  ListBuilder results(c.arena);
  for (const Value item : c.self.truthy() ? iterate(c.arena, c.self) : Values()) {
    results.add(by_path ? follow_path(c.arena, item, path, fallback)
                        : apply_named(c.arena, true, item, c.arguments));
  }
  return results.generator();
}

inline Value select_items(const Call& c, bool wanted, bool by_path) {
  Arguments test = c.arguments;
  if (by_path && test.positional.empty()) fail({"'selectattr' and 'rejectattr' need an attribute"});
  const Value path = by_path ? test.positional.front() : Value();
  test.positional = test.positional.subspan(by_path ? 1 : 0);
  ListBuilder kept(c.arena);
  for (const Value item : c.self.truthy() ? iterate(c.arena, c.self) : Values()) {
    c.arena.charge();
    const Value subject = follow_path(c.arena, item, path);
    const Value verdict = test.positional.empty() ? subject : apply_named(c.arena, false, subject, test);
    if (verdict.truthy() == wanted) kept.add(item);
  }
  return kept.generator();
}

inline std::span<const Builtin> filters() {
  using C = const Call&;
  constexpr auto count = [](C c) { return Value::integer(length(c.arena, c.self)); };
  constexpr auto escape = [](C c) { return escape_html(c.arena, to_string(c.arena, c.self)); };
  static constexpr Builtin table[] = {
      {"abs", "", filter_abs},
      {"attr", "name!", [](C c) { return or_undefined(own_attribute(c.arena, c.self, c[0]), c[0]); }},
      {"batch", "linecount! fill_with", filter_batch},
      {"capitalize", "", [](C c) { return change_case(c.arena, c.text(), Case::capitalize); }},
      {"center", "width", [](C c) { return pad(c.arena, c.text(), c.integer(0, 80), " ", Side::both); }},
      {"count", "", count},
      {"d", "default_value boolean", filter_default},
      {"default", "default_value boolean", filter_default},
      {"dictsort", "case_sensitive by reverse", filter_dictsort},
      {"e", "", escape},
      {"escape", "", escape},
      {"first", "", filter_first},
      {"float", "default", filter_float},
      {"format", "*", filter_format},
      {"indent", "width first blank", filter_indent},
      {"int", "default base", filter_int},
      {"items", "", filter_items},
      {"join", "d attribute", filter_join},
      {"last", "", filter_last},
      {"length", "", count},
      {"list", "", [](C c) { return Value::sequence(Kind::list, iterate(c.arena, c.self)); }},
      {"lower", "", [](C c) { return change_case(c.arena, c.text(), Case::lower); }},
      {"map", "*", filter_map},
      {"max", "case_sensitive attribute", [](C c) { return extreme(c, true); }},
      {"min", "case_sensitive attribute", [](C c) { return extreme(c, false); }},
      {"reject", "*", [](C c) { return select_items(c, false, false); }},
      {"rejectattr", "*", [](C c) { return select_items(c, false, true); }},
      {"replace", "old! new! count", filter_replace},
      {"reverse", "", filter_reverse},
      {"round", "precision method", filter_round},
      {"safe", "", [](C c) { return to_string(c.arena, c.self).as(Kind::markup); }},
      {"select", "*", [](C c) { return select_items(c, true, false); }},
      {"selectattr", "*", [](C c) { return select_items(c, true, true); }},
      {"sort", "reverse case_sensitive attribute",
       [](C c) { return sorted(c.arena, iterate(c.arena, c.self), c[2], c[1], c[0].truthy()); }},
      {"string", "", [](C c) { return to_string(c.arena, c.self); }},
      {"sum", "attribute start", filter_sum},
      {"title", "", [](C c) { return change_case(c.arena, c.text(), Case::title_filter); }},
      {"tojson", "ensure_ascii indent separators sort_keys", filter_tojson},
      {"trim", "chars", [](C c) { return strip(c.arena, to_string(c.arena, c.self), c[0], Side::both); }},
      {"truncate", "length killwords end leeway", filter_truncate},
      {"unique", "case_sensitive attribute", filter_unique},
      {"upper", "", [](C c) { return change_case(c.arena, c.text(), Case::upper); }},
      {"wordcount", "", filter_wordcount},
  };
  return table;
}

}  // namespace lathe::detail::jinja
