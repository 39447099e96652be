// The filters that reduce, regroup or sort a sequence.
#pragma once

#include <cstddef>
#include <string_view>

#include <lathe/text/jinja/access.hpp>
#include <lathe/text/jinja/operators.hpp>

namespace lathe::detail::jinja {

inline Value filter_join(const Call& c) {
  const std::string_view separator = to_text(c.arena, c.get(0, Value::string("")));
  const Values items = iterate(c.arena, c.self);
  TextBuilder out(c.arena);
  for (const Value& item : items) {
    out << (&item == items.data() ? "" : separator) << to_text(c.arena, follow_path(c.arena, item, c[1]));
  }
  return out.value();
}

inline Value filter_first(const Call& c) {
  const Values items = iterate(c.arena, c.self);
  if (items.empty()) return Value::undefined("first item");
  if (c.self.is(Kind::generator)) c.self.object<Generator>().rest = items.subspan(1);
  return items.front();
}

inline Value filter_last(const Call& c) {
  const Values items = iterate(c.arena, c.self);
  return items.empty() ? Value::undefined("last item") : items.back();
}

inline Value filter_reverse(const Call& c) {
  const Value sequence = c.self.is_string() ? c.self : Value::sequence(Kind::list, iterate(c.arena, c.self));
  const Value reversed = slice(c.arena, sequence, {}, {}, Value::integer(-1));
  if (c.self.is_string() || c.self.is(Kind::generator)) return reversed;
  return Value::object(Kind::generator, c.arena.make(Generator{reversed.items()}));
}

inline Value filter_items(const Call& c) {
  const Values pairs = c.self.is(Kind::undefined) ? Values() : pairs_of(c.arena, c.self);
  return Value::object(Kind::generator, c.arena.make(Generator{pairs}));
}

inline Value filter_sum(const Call& c) {
  Value sum = c.get(1, Value::integer(0));
  for (const Value item : iterate(c.arena, c.self)) {
    c.arena.charge();
    sum = compute(c.arena, Arithmetic::add, sum, follow_path(c.arena, item, c[0]));
  }
  return sum;
}

inline Value filter_batch(const Call& c) {
  if (c[0].integer() <= 0) fail({"'batch' needs a positive size"});
  const auto size = static_cast<std::size_t>(c[0].integer());
  const Values items = iterate(c.arena, c.self);
  ListBuilder batches(c.arena);
  for (std::size_t at = 0; at < items.size();) {
    ListBuilder batch(c.arena);
    for (; batch.items().size() < size && (at < items.size() || c[1].is_given()); ++at) {
      batch.add(at < items.size() ? items[at] : c[1]);
    }
    batches.add(batch.value());
  }
  return batches.generator();
}

/// What the sorting filters compare: the item or an attribute of it, in lower case unless told otherwise.
inline Value sort_key(Arena& arena, Value item, Value path, Value case_sensitive) {
  const Value key = follow_path(arena, item, path);
  return key.is_string() && !case_sensitive.truthy() ? change_case(arena, key.text(), Case::lower) : key;
}

inline Value sorted(Arena& arena, Values items, Value paths, Value case_sensitive, bool descending) {
  const Values columns = paths.is_string()
                             ? split(arena, paths.text(), Value::string(","), -1, Side::left).items()
                             : Values(&paths, 1);
  ListBuilder pairs(arena), result(arena);
  for (const Value item : items) {
    ListBuilder key(arena);
    for (const Value path : columns) key.add(sort_key(arena, item, path, case_sensitive));
    pairs.add(arena.pair(key.value(), item));
  }
  for (const Value pair : sort_pairs(arena, pairs.items(), descending)) result.add(pair.items()[1]);
  return result.value();
}

inline Value filter_dictsort(const Call& c) {
  const std::string_view by = c.get(1, Value::string("key")).text();
  if (by != "key" && by != "value") fail({"'dictsort' sorts by key or by value"});
  return sorted(c.arena, pairs_of(c.arena, c.self), Value::integer(by == "key" ? 0 : 1), c[0], c[2].truthy());
}

inline Value extreme(const Call& c, bool largest) {
  const Values items = sorted(c.arena, iterate(c.arena, c.self), c[1], c[0], largest).items();
  return items.empty() ? Value::undefined("first item") : items.front();
}

inline Value filter_unique(const Call& c) {
  ListBuilder seen(c.arena), kept(c.arena);
  for (const Value item : iterate(c.arena, c.self)) {
    const Value key = sort_key(c.arena, item, c[1], c[0]);
    if (contains(c.arena, seen.value(), key)) continue;
    seen.add(key);
    kept.add(item);
  }
  return kept.generator();
}

}  // namespace lathe::detail::jinja
