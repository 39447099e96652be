// `object.name` and `object[key]`. Each falls back on the other, so the order matters only where both
// exist: on a JSON schema, `schema.items` is the method and `schema['items']` the entry.
#pragma once

#include <string_view>

#include <lathe/text/jinja/methods.hpp>

namespace lathe::detail::jinja {

/// A method, or an attribute of a namespace; absent if there is none.
inline Value own_attribute(Arena& arena, Value object, Value name) {
  if (!name.is_string()) return {};
  if (object.is(Kind::attributes)) return lookup(arena, object.object<ListBuilder>().items(), name);
  const Builtin* method = find_method(object, name.text());
  return method != nullptr ? Value::object(Kind::function, arena.make(Function{method, object})) : Value();
}

inline Value own_item(Arena& arena, Value object, Value key) {
  if (object.is(Kind::dict)) return lookup(arena, object.items(), key);
  const bool indexed = key.is_integer() && (object.is_array() || object.is_string());
  return indexed ? item_at(arena, object, key.integer()) : Value();
}

inline Value or_undefined(Value found, Value key) {
  return found.is(Kind::absent) ? Value::undefined(key.is_string() ? key.text() : "item") : found;
}

inline Value get_attribute(Arena& arena, Value object, Value name) {
  object.require_defined();
  const Value found = own_attribute(arena, object, name);
  return or_undefined(found.is(Kind::absent) ? own_item(arena, object, name) : found, name);
}

inline Value get_item(Arena& arena, Value object, Value key) {
  object.require_defined();
  const Value found = own_item(arena, object, key);
  return or_undefined(found.is(Kind::absent) ? own_attribute(arena, object, key) : found, key);
}

/// Follows a filter's `attribute` argument, such as "function.name" or "0". Without one, gives `object`.
inline Value follow_path(Arena& arena, Value object, Value path, Value fallback = {}) {
  if (!path.is_given()) return object;
  const Values keys = path.is_string() ? split(arena, path.text(), Value::string("."), -1, Side::left).items()
                                       : Values(&path, 1);
  for (Value key : keys) {
    if (key.is_string() && has_only(arena, key.text(), is_digit)) {
      key = Value::integer(parse_integer(key.text(), 10).value_or(0));
    }
    object = get_item(arena, object, key);
    if (object.is(Kind::undefined) && fallback.is_given()) object = fallback;
  }
  return object;
}

}  // namespace lathe::detail::jinja
