// From the caller's JSON to values, and from values to the text of Python's json.dumps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include <lathe/io/json.hpp>
#include <lathe/text/jinja/compare.hpp>
#include <lathe/text/jinja/print.hpp>

namespace lathe::detail::jinja {

inline Value borrow_string(const std::string& text) {
  if (text.size() > max_text_bytes) fail_limit(max_text_bytes, "bytes of text");
  return Value::string(text);
}

/// The result points at the strings of `json`, which must outlive it.
inline Value from_json(Arena& arena, const Json& json) {
  const Descent descent = arena.descend();
  if (const auto* text = json.get_ptr<const Json::string_t*>()) return borrow_string(*text);
  if (const auto* truth = json.get_ptr<const Json::boolean_t*>()) return Value::boolean(*truth);
  if (const auto* number = json.get_ptr<const Json::number_float_t*>()) return Value::real(*number);
  if (const auto* number = json.get_ptr<const Json::number_unsigned_t*>()) {
    const bool fits = *number <= std::numeric_limits<std::int64_t>::max();
    return fits ? Value::integer(static_cast<std::int64_t>(*number)) : Value::huge_integer(*number);
  }
  if (const auto* number = json.get_ptr<const Json::number_integer_t*>()) return Value::integer(*number);
  ListBuilder items(arena);
  if (const auto* array = json.get_ptr<const Json::array_t*>()) {
    for (const Json& item : *array) items.add(from_json(arena, item));
    return items.value();
  }
  if (const auto* object = json.get_ptr<const Json::object_t*>()) {
    for (const auto& [key, item] : *object) {
      items.add(borrow_string(key));
      items.add(from_json(arena, item));
    }
    return items.value(Kind::dict);
  }
  return Value::none();
}

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  bool multiline = false;
  std::string_view indent{};
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

inline void write_json_escape(TextBuilder& out, std::int32_t code) {
  constexpr std::string_view special = "\"\\\n\r\t\b\f", escapes = "\"\\nrtbf";
  if (const std::size_t at = code < 0x80 ? special.find(static_cast<char>(code)) : npos; at != npos) {
    out << "\\" << escapes.substr(at, 1);
  } else if (code < 0x10000) {
    out << "\\u" << format_hex(code, 4);
  } else {  // a UTF-16 surrogate pair
    out << "\\u" << format_hex(0xD7C0 + (code >> 10), 4) << "\\u" << format_hex(0xDC00 + (code & 0x3FF), 4);
  }
}

inline void write_json_string(TextBuilder& out, std::string_view text, bool ensure_ascii) {
  out.arena().charge_scan(text.size());
  out << "\"";
  for (std::size_t at = 0; at < text.size();) {
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte >= ' ' && byte != '"' && byte != '\\' && (byte < 0x7F || !ensure_ascii)) {
      ++at;
      continue;
    }
    out << text.substr(0, at);
    const std::string_view letter = byte < 0x80 ? text.substr(at, 1) : first_letter(text.substr(at));
    const std::int32_t code = code_point(letter);
    write_json_escape(out, code < 0 ? 0xFFFD : code);
    text.remove_prefix(at + letter.size());
    at = 0;
  }
  out << text << "\"";
}

inline void write_json_scalar(TextBuilder& out, Value value) {
  if (value.is(Kind::none) || value.is(Kind::boolean)) {
    out << (value.is(Kind::none) ? "null" : value.truthy() ? "true" : "false");
  } else if (!value.is_number()) {
    value.fail_type("something that JSON can hold");
  } else if (const double number = value.real(); !std::isfinite(number)) {
    out << (std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
  } else {
    out.arena().charge(value.is(Kind::real) ? conversion_steps : 1);
    out << format_number(value);
  }
}

inline void write_json(TextBuilder& out, Value value, const JsonStyle& style, int level = 0) {
  if (value.is_string()) return write_json_string(out, value.text(), style.ensure_ascii);
  const bool keyed = value.is(Kind::dict);
  if (!keyed && !value.is_array()) return write_json_scalar(out, value);

  Arena& arena = out.arena();
  const Descent descent = arena.descend();
  Values items = value.items();
  if (keyed)
    items = style.sort_keys ? sort_pairs(arena, pairs_of(arena, value), false) : pairs_of(arena, value);
  out << (keyed ? "{" : "[");
  for (const Value& item : items) {
    if (&item != items.data()) out << style.item_separator;
    if (style.multiline) (out << "\n").repeat(style.indent, level + 1);
    if (keyed) {
      if (const Value key = item.items()[0]; key.is_string()) {
        write_json_string(out, key.text(), style.ensure_ascii);
      } else {
        write_json_scalar(out << "\"", key);
        out << "\"";
      }
      out << style.key_separator;
    }
    write_json(out, keyed ? item.items()[1] : item, style, level + 1);
  }
  if (style.multiline && !items.empty()) (out << "\n").repeat(style.indent, level);
  out << (keyed ? "}" : "]");
}

}  // namespace lathe::detail::jinja
