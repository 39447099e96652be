// The methods of str, dict and list that leave their object unchanged.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <lathe/text/jinja/builtin.hpp>
#include <lathe/text/jinja/format.hpp>
#include <lathe/text/jinja/sequences.hpp>

namespace lathe::detail::jinja {

/// The part of a string between the `start` and `end` arguments of a search.
inline std::string_view searched_part(const Call& c) {
  return c[1].is_given() || c[2].is_given() ? slice(c.arena, c.self, c[1], c[2], {}).text() : c.text();
}

inline Value has_affix(const Call& c, Side side) {
  const std::string_view text = searched_part(c);
  // Named, or GCC 14 warns that the loop refers to a temporary.
  const Values affixes = c[0].is(Kind::tuple) ? c[0].items() : Values(c.bound).first(1);
  for (const Value affix : affixes) {
    c.arena.charge_copy(affix.text().size());
    if (side == Side::left ? text.starts_with(affix.text()) : text.ends_with(affix.text())) {
      return Value::boolean(true);
    }
  }
  return Value::boolean(false);
}

inline Value remove_affix(const Call& c, Side side) {
  const std::size_t size = has_affix(c, side).truthy() ? c[0].text().size() : 0;
  return Value::string(c.text().substr(side == Side::left ? size : 0, c.text().size() - size));
}

inline Value locate(const Call& c, Side side, bool required) {
  const std::string_view text = searched_part(c);
  const std::size_t at = (side == Side::left ? find_first : find_last)(c.arena, text, c[0].text());
  if (at == npos && required) fail({"the substring was not found"});
  if (at == npos) return Value::integer(-1);
  const auto start = static_cast<std::size_t>(text.data() - c.text().data());
  return Value::integer(length(c.arena, Value::string(c.text().substr(0, start + at))));
}

inline Value count_substrings(const Call& c) {
  const std::string_view text = searched_part(c);
  if (c[0].text().empty()) return Value::integer(length(c.arena, Value::string(text)) + 1);
  return Value::integer(length(c.arena, split(c.arena, text, c[0], -1, Side::left)) - 1);
}

inline Value partition(const Call& c, Side side) {
  const Value separator = Value::string(c[0].text()), empty = Value::string("");
  const Values parts = split(c.arena, c.text(), separator, 1, side).items();
  const bool found = parts.size() == 2;
  const Value three[] = {found || side == Side::left ? parts.front() : empty, found ? separator : empty,
                         found || side == Side::right ? parts.back() : empty};
  return c.arena.sequence(Kind::tuple, three);
}

inline Value join_strings(const Call& c) {
  TextBuilder out(c.arena);
  const Values items = iterate(c.arena, c[0]);
  for (const Value& item : items) out << (&item == items.data() ? "" : c.text()) << item.text();
  return out.value();
}

inline Value justify(const Call& c, Side padded) {
  return pad(c.arena, c.text(), c[0].integer(), c.get(1, Value::string(" ")).text(), padded);
}

inline std::span<const Builtin> string_methods() {
  using C = const Call&;
  static constexpr Builtin table[] = {
      {"startswith", "prefix! start end", [](C c) { return has_affix(c, Side::left); }},
      {"endswith", "suffix! start end", [](C c) { return has_affix(c, Side::right); }},
      {"strip", "chars", [](C c) { return strip(c.arena, c.self, c[0], Side::both); }},
      {"lstrip", "chars", [](C c) { return strip(c.arena, c.self, c[0], Side::left); }},
      {"rstrip", "chars", [](C c) { return strip(c.arena, c.self, c[0], Side::right); }},
      {"split", "sep maxsplit",
       [](C c) { return split(c.arena, c.text(), c[0], c.integer(1, -1), Side::left); }},
      {"rsplit", "sep maxsplit",
       [](C c) { return split(c.arena, c.text(), c[0], c.integer(1, -1), Side::right); }},
      {"splitlines", "keepends", [](C c) { return split_lines(c.arena, c.text(), c[0].truthy()); }},
      {"partition", "sep!", [](C c) { return partition(c, Side::left); }},
      {"rpartition", "sep!", [](C c) { return partition(c, Side::right); }},
      {"removeprefix", "prefix!", [](C c) { return remove_affix(c, Side::left); }},
      {"removesuffix", "suffix!", [](C c) { return remove_affix(c, Side::right); }},
      {"replace", "old! new! count",
       [](C c) { return replace(c.arena, c.text(), c[0].text(), c[1].text(), c.integer(2, -1)); }},
      {"find", "sub! start end", [](C c) { return locate(c, Side::left, false); }},
      {"rfind", "sub! start end", [](C c) { return locate(c, Side::right, false); }},
      {"index", "sub! start end", [](C c) { return locate(c, Side::left, true); }},
      {"rindex", "sub! start end", [](C c) { return locate(c, Side::right, true); }},
      {"count", "sub! start end", count_substrings},
      {"join", "iterable!", join_strings},
      {"format", "*",
       [](C c) { return format_braces(c.arena, c.text(), c.arguments.positional, c.arguments.keywords); }},
      {"lower", "", [](C c) { return change_case(c.arena, c.text(), Case::lower); }},
      {"upper", "", [](C c) { return change_case(c.arena, c.text(), Case::upper); }},
      {"capitalize", "", [](C c) { return change_case(c.arena, c.text(), Case::capitalize); }},
      {"title", "", [](C c) { return change_case(c.arena, c.text(), Case::title_method); }},
      {"ljust", "width! fillchar", [](C c) { return justify(c, Side::right); }},
      {"rjust", "width! fillchar", [](C c) { return justify(c, Side::left); }},
      {"center", "width! fillchar", [](C c) { return justify(c, Side::both); }},
      {"zfill", "width!", [](C c) { return zero_fill(c.arena, c.text(), c[0].integer()); }},
      {"isspace", "", [](C c) { return Value::boolean(has_only(c.arena, c.text(), is_space)); }},
      {"isdigit", "", [](C c) { return Value::boolean(has_only(c.arena, c.text(), is_digit)); }},
      {"isalpha", "", [](C c) { return Value::boolean(has_only(c.arena, c.text(), is_alphabetic)); }},
      {"isalnum", "", [](C c) { return Value::boolean(has_only(c.arena, c.text(), is_alphanumeric)); }},
      {"islower", "", [](C c) { return Value::boolean(has_only_case(c.arena, c.text(), is_lower)); }},
      {"isupper", "", [](C c) { return Value::boolean(has_only_case(c.arena, c.text(), is_upper)); }},
  };
  return table;
}

inline Value dict_get(const Call& c) {
  const Value found = lookup(c.arena, c.self.items(), c[0]);
  return found.is(Kind::absent) ? c.get(1, Value::none()) : found;
}

inline Value dict_values(const Call& c) {
  ListBuilder values(c.arena);
  for (const Value pair : pairs_of(c.arena, c.self)) values.add(pair.items()[1]);
  return values.value(Kind::dict_values);
}

inline std::span<const Builtin> dict_methods() {
  using C = const Call&;
  static constexpr Builtin table[] = {
      {"get", "key! default", dict_get},
      {"items", "", [](C c) { return Value::sequence(Kind::dict_items, pairs_of(c.arena, c.self)); }},
      {"keys", "", [](C c) { return Value::sequence(Kind::dict_keys, iterate(c.arena, c.self)); }},
      {"values", "", dict_values},
      {"copy", "", [](C c) { return c.self; }},
  };
  return table;
}

inline Value list_index(const Call& c) {
  const Values items = c.self.items();
  for (const Value& item : items) {
    if (equal(c.arena, item, c[0])) return Value::integer(&item - items.data());
  }
  fail({"the item is not in the list"});
}

inline Value list_count(const Call& c) {
  std::int64_t count = 0;
  for (const Value item : c.self.items()) count += equal(c.arena, item, c[0]) ? 1 : 0;
  return Value::integer(count);
}

inline std::span<const Builtin> list_methods() {
  static constexpr Builtin table[] = {
      {"index", "value!", list_index},
      {"count", "value!", list_count},
      {"copy", "", [](const Call& c) { return c.self; }},
  };
  return table;
}

inline const Builtin* find_method(Value self, std::string_view name) {
  if (self.is_string()) return find_builtin(string_methods(), name);
  if (self.is(Kind::dict)) return find_builtin(dict_methods(), name);
  return self.is_array() ? find_builtin(list_methods(), name) : nullptr;
}

}  // namespace lathe::detail::jinja
