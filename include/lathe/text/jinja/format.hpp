// The everyday parts of Python's `%` formatting and str.format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <lathe/text/jinja/compare.hpp>
#include <lathe/text/jinja/print.hpp>
#include <lathe/text/jinja/strings.hpp>

namespace lathe::detail::jinja {

/// Removes the leading run of `letters` from `text` and returns it.
inline std::string_view take_any(std::string_view& text, std::string_view letters) {
  const std::string_view run = text.substr(0, text.find_first_not_of(letters));
  text.remove_prefix(run.size());
  return run;
}

inline std::int64_t take_number(std::string_view& text) {
  return parse_integer(take_any(text, "0123456789"), 10).value_or(0);
}

/// Pads a number with zeros after its sign.
inline Value zero_fill(Arena& arena, std::string_view text, std::int64_t width) {
  const int sign = width > 0 && (text.starts_with('-') || text.starts_with('+')) ? 1 : 0;
  return arena.concatenate(text.substr(0, sign),
                           pad(arena, text.substr(sign), width - sign, "0", Side::left).text());
}

/// Writes `value` as the conversion at the front of `rest` asks, such as "-8s" or "05.2f", and removes it.
inline void write_conversion(TextBuilder& out, std::string_view& rest, Value value) {
  Arena& arena = out.arena();
  const std::string_view whole = rest, flags = take_any(rest, "-0");
  const std::int64_t width = take_number(rest);
  const std::int64_t precision = take_any(rest, ".").empty() ? -1 : take_number(rest);
  const std::string_view type = take_letter(rest);
  TextBuilder field(arena);
  if (type == "f") {
    field << format_fixed(value.real(), precision < 0 ? 6 : precision);
    arena.charge(conversion_steps + field.size());
  } else if (precision < 0 && (type == "d" || type == "i")) {
    field << format_number(value.is(Kind::real) ? Value::integer(truncate_real(value.real())) : value);
  } else if (precision < 0 && type == "s") {
    field << to_text(arena, value);
  } else if (precision < 0 && type == "r") {
    write_repr(field, value);
  } else {
    fail({"the format '", whole.substr(0, whole.size() - rest.size()), "' is not supported"});
  }
  const std::string_view text = field.value().text();
  const bool left_aligned = flags.find('-') != npos;
  const bool zeros = !left_aligned && !flags.empty() && type != "s" && type != "r";
  out << (zeros ? zero_fill(arena, text, width)
                : pad(arena, text, width, " ", left_aligned ? Side::right : Side::left))
             .text();
}

/// pattern % arguments
inline Value format_percent(Arena& arena, std::string_view pattern, Value arguments) {
  arena.charge_scan(pattern.size());
  Values rest = arguments.is(Kind::tuple) ? arguments.items() : Values(&arguments, 1);
  TextBuilder out(arena);
  for (std::size_t at = 0; (at = pattern.find('%')) != npos;) {
    out << pattern.substr(0, at);
    pattern.remove_prefix(at + 1);
    if (pattern.starts_with('%')) {
      out << take_letter(pattern);
    } else if (pattern.starts_with('(') && arguments.is(Kind::dict) && pattern.find(')') != npos) {
      const std::string_view key = pattern.substr(1, pattern.find(')') - 1);
      const Value value = lookup(arena, arguments.items(), Value::string(key));
      if (value.is(Kind::absent)) fail({"the format string needs a value for '", key, "'"});
      pattern.remove_prefix(key.size() + 2);
      write_conversion(out, pattern, value);
    } else {
      if (rest.empty()) fail({"too few values for the format string"});
      write_conversion(out, pattern, rest.front());
      rest = rest.subspan(1);
    }
  }
  if (!rest.empty() && !arguments.is(Kind::dict)) fail({"too many values for the format string"});
  return (out << pattern).value();
}

/// pattern.format(*positional, **keywords)
inline Value format_braces(Arena& arena, std::string_view pattern, Values positional, Values keywords) {
  arena.charge_letters(pattern.size());
  TextBuilder out(arena);
  std::int64_t next = 0;
  for (std::size_t at = 0; (at = pattern.find_first_of("{}")) != npos;) {
    out << pattern.substr(0, at);
    pattern.remove_prefix(at);
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      out << pattern.substr(0, 1);
      pattern.remove_prefix(2);
      continue;
    }
    const std::size_t close = pattern.find('}');
    if (close == 0 || close == npos) fail({"the format string has an unmatched brace"});
    const std::string_view field = pattern.substr(1, close - 1), name = field.substr(0, field.find(':'));
    pattern.remove_prefix(close + 1);

    const std::int64_t index = name.empty() ? next++ : parse_integer(name, 10).value_or(-1);
    const bool by_position = index >= 0 && index < std::ssize(positional);
    const Value value = by_position ? positional[index] : lookup(arena, keywords, Value::string(name));
    if (value.is(Kind::absent)) fail({"the format field '{", field, "}' has no value or is not supported"});
    if (name.size() == field.size()) {
      out << to_text(arena, value);
      continue;
    }
    std::string_view spec = field.substr(name.size() + 1);
    const bool numeric = (spec.ends_with('d') || spec.ends_with('f')) && !spec.starts_with('-');
    if (numeric) write_conversion(out, spec, value);
    if (!spec.empty() || !numeric) fail({"the format field '{", field, "}' is not supported"});
  }
  return (out << pattern).value();
}

}  // namespace lathe::detail::jinja
