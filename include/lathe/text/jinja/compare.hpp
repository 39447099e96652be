// Python's equality and order, and the dictionaries and sorting that rest on them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include <lathe/text/jinja/arena.hpp>

namespace lathe::detail::jinja {

inline bool equal(Arena& arena, Value left, Value right);

/// Where `key` is in alternating keys and values; their size if it is missing.
inline std::size_t find_key(Arena& arena, Values entries, Value key) {
  std::size_t at = 0;
  while (at < entries.size() && !equal(arena, entries[at], key)) at += 2;
  return at;
}

/// The value under `key`, or an absent one.
inline Value lookup(Arena& arena, Values entries, Value key) {
  const std::size_t at = find_key(arena, entries, key);
  return at < entries.size() ? entries[at + 1] : Value();
}

inline void store(Arena& arena, ListBuilder& entries, Value key, Value value) {
  if (key.is(Kind::list) || key.is(Kind::dict)) key.fail_type("a key that can be hashed");
  if (const std::size_t at = find_key(arena, entries.items(), key); at < entries.items().size()) {
    entries.items()[at + 1] = value;
  } else {
    entries.add(key);
    entries.add(value);
  }
}

/// A dictionary's (key, value) tuples.
inline std::span<Value> pairs_of(Arena& arena, Value dict) {
  if (!dict.is(Kind::dict)) dict.fail_type("a dict");
  const std::span<Value> pairs = arena.values(dict.items().size() / 2);
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    pairs[i] = Value::sequence(Kind::tuple, dict.items().subspan(2 * i, 2));
  }
  return pairs;
}

inline bool equal(Arena& arena, Value left, Value right) {
  if (left.is_string() && right.is_string()) {
    arena.charge_copy(left.text().size() == right.text().size() ? left.text().size() : 0);
    return left.text() == right.text();
  }
  const Descent descent = arena.descend();
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.kind() != right.kind()) return false;
  if (left.kind() <= Kind::none) return true;
  if (!left.has_items()) return &left.object<char>() == &right.object<char>();

  const Values ours = left.items(), theirs = right.items();
  if (ours.size() != theirs.size()) return false;
  const bool keyed = left.is(Kind::dict);
  for (std::size_t i = keyed ? 1 : 0; i < ours.size(); i += keyed ? 2 : 1) {
    if (!equal(arena, ours[i], keyed ? lookup(arena, theirs, ours[i - 1]) : theirs[i])) return false;
  }
  return true;
}

[[noreturn]] inline void fail_operands(std::string_view symbol, Value left, Value right) {
  left.require_defined();
  right.require_defined();
  fail({"cannot apply '", symbol, "' to ", left.type_name(), " and ", right.type_name()});
}

inline bool less(Arena& arena, Value left, Value right) {
  const Descent descent = arena.descend();
  if (left.is_integer() && right.is_integer()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.real() < right.real();
  if (left.is_string() && right.is_string()) {
    arena.charge_copy(std::min(left.text().size(), right.text().size()));
    return left.text() < right.text();  // UTF-8 sorts as its code points do
  }
  if (!left.is_array() || left.kind() != right.kind()) fail_operands("<", left, right);
  const Values ours = left.items(), theirs = right.items();
  for (std::size_t i = 0; i < ours.size() && i < theirs.size(); ++i) {
    if (!equal(arena, ours[i], theirs[i])) return less(arena, ours[i], theirs[i]);
  }
  return ours.size() < theirs.size();
}

/// Sorts (key, item) tuples by key, stably. A plain merge sort: the standard ones may run out of bounds
/// when the order is inconsistent, as it is with NaN.
inline Values sort_pairs(Arena& arena, std::span<Value> from, bool descending) {
  std::span<Value> to = arena.values(from.size());
  for (std::size_t run = 1; run < from.size(); run *= 2, std::swap(from, to)) {
    for (std::size_t out = 0; out < from.size();) {
      const std::size_t middle = std::min(out + run, from.size()), end = std::min(middle + run, from.size());
      for (std::size_t i = out, j = middle; out < end; ++out) {
        const bool take_right = i == middle || (j < end && less(arena, from[descending ? i : j].items()[0],
                                                                from[descending ? j : i].items()[0]));
        to[out] = from[take_right ? j++ : i++];
      }
    }
  }
  return from;
}

}  // namespace lathe::detail::jinja
