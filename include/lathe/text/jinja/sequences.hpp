// Iteration, length, membership, indexing and slicing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include <lathe/text/jinja/compare.hpp>
#include <lathe/text/jinja/strings.hpp>

namespace lathe::detail::jinja {

inline bool is_iterable(Value value) {
  return value.is_string() || value.has_items() || value.is(Kind::generator) || value.is(Kind::undefined);
}

/// What a for loop over `value` visits. Uses up a generator.
inline Values iterate(Arena& arena, Value value) {
  if (!is_iterable(value)) value.fail_type("something to iterate over");
  if (value.is(Kind::generator)) return std::exchange(value.object<Generator>().rest, {});
  ListBuilder items(arena);
  if (value.is_string()) {
    for (std::string_view text = value.text(); !text.empty();) items.add(Value::string(take_letter(text)));
  } else if (value.is(Kind::dict)) {
    for (std::size_t i = 0; i < value.items().size(); i += 2) items.add(value.items()[i]);
  } else if (value.has_items()) {
    return value.items();
  }
  return items.items();
}

inline std::int64_t length(Arena& arena, Value value) {
  if (value.is(Kind::undefined)) return 0;
  if (value.has_items()) return std::ssize(value.items()) / (value.is(Kind::dict) ? 2 : 1);
  if (!value.is_string()) value.fail_type("something with a length");
  arena.charge_scan(value.text().size());
  return count_letters(value.text());
}

inline bool contains(Arena& arena, Value container, Value wanted) {
  if (container.is_string()) return find_first(arena, container.text(), wanted.text()) != npos;
  if (container.is(Kind::dict)) return !lookup(arena, container.items(), wanted).is(Kind::absent);
  for (const Value item : iterate(arena, container)) {
    if (equal(arena, item, wanted)) return true;
  }
  return false;
}

/// An item of a string, list or tuple, counted from the end if negative; absent if out of range.
inline Value item_at(Arena& arena, Value sequence, std::int64_t index) {
  const std::int64_t size = length(arena, sequence);
  if (index < -size || index >= size) return {};
  if (index < 0) index += size;
  if (sequence.is_array()) return sequence.items()[index];
  return Value::string(first_letter(drop_letters(sequence.text(), index)));
}

/// sequence[start:stop:step]
inline Value slice(Arena& arena, Value sequence, Value start, Value stop, Value step) {
  if (!sequence.is_string() && !sequence.is_array()) sequence.fail_type("a string or list to slice");
  const std::int64_t size = length(arena, sequence);
  const std::int64_t stride = step.is_given() ? std::clamp(step.integer(), -size - 1, size + 1) : 1;
  if (stride == 0) fail({"the step of a slice cannot be zero"});
  const std::int64_t low = stride > 0 ? 0 : -1, high = size + low;
  const auto bound = [&](Value index, std::int64_t fallback) {
    if (!index.is_given()) return fallback;
    return std::clamp(index.integer() + (index.integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t first = bound(start, stride > 0 ? low : high),
                     end = bound(stop, stride > 0 ? high : low);

  if (stride == 1) {
    const std::int64_t count = std::max(first, end) - first;
    if (sequence.is_array()) return Value::sequence(sequence.kind(), sequence.items().subspan(first, count));
    const std::string_view rest = drop_letters(sequence.text(), first);
    return Value::string(rest.substr(0, rest.size() - drop_letters(rest, count).size()));
  }
  const Values items = iterate(arena, sequence);
  ListBuilder picked(arena);
  for (std::int64_t i = first; stride > 0 ? i < end : i > end; i += stride) picked.add(items[i]);
  if (sequence.is_array()) return picked.value(sequence.kind());
  TextBuilder out(arena);
  for (const Value letter : picked.items()) out << letter.text();
  return out.value();
}

}  // namespace lathe::detail::jinja
