// The filters that work on one string or number.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/text/jinja/builtin.hpp>
#include <lathe/text/jinja/json.hpp>
#include <lathe/text/jinja/operators.hpp>

namespace lathe::detail::jinja {

inline Value filter_default(const Call& c) {
  const bool missing = c.self.is(Kind::undefined) || (c[1].truthy() && !c.self.truthy());
  return missing ? c.get(0, Value::string("")) : c.self;
}

/// An indent is given as its text or as a number of spaces.
inline std::string_view indent_text(Arena& arena, Value width) {
  return (width.is_string() ? width : repeat(arena, Value::string(" "), width.integer())).text();
}

inline Value filter_tojson(const Call& c) {
  JsonStyle style{.ensure_ascii = c[0].truthy(), .sort_keys = c[3].truthy(), .multiline = c[1].is_given()};
  if (style.multiline) {
    style.indent = indent_text(c.arena, c[1]);
    style.item_separator = ",";
  }
  if (c[2].is_given()) {
    const Values separators = iterate(c.arena, c[2]);
    if (separators.size() != 2) fail({"'tojson' needs two separators"});
    style.item_separator = separators[0].text();
    style.key_separator = separators[1].text();
  }
  TextBuilder out(c.arena);
  write_json(out, c.self, style);
  return out.value();
}

inline Value filter_indent(const Call& c) {
  const std::string_view indent = indent_text(c.arena, c.get(0, Value::integer(4)));
  const Values lines = split_lines(c.arena, c.arena.concatenate(c.self.text(), "\n").text(), false).items();
  TextBuilder out(c.arena);
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    const bool indented = first ? c[1].truthy() : line.truthy() || c[2].truthy();
    out << (first ? "" : "\n") << (indented ? indent : "") << line.text();
  }
  return out.value();
}

inline Value filter_replace(const Call& c) {
  return replace(c.arena, c.text(), to_text(c.arena, c[0]), to_text(c.arena, c[1]), c.integer(2, -1));
}

inline Value filter_format(const Call& c) {
  const auto& [positional, keywords] = c.arguments;
  if (keywords.empty()) return format_percent(c.arena, c.text(), Value::sequence(Kind::tuple, positional));
  if (!positional.empty()) fail({"'format' takes positional or keyword arguments, not both"});
  return format_percent(c.arena, c.text(), Value::sequence(Kind::dict, keywords));
}

inline Value filter_truncate(const Call& c) {
  const Value end = c.get(2, Value::string("..."));
  const std::int64_t limit = c.integer(0, 255), leeway = c.integer(3, 5);
  if (limit < length(c.arena, end) || leeway < 0) fail({"'truncate' got too short a length or leeway"});
  if (length(c.arena, c.self) - limit <= leeway) return c.self;
  const std::string_view kept =
      slice(c.arena, c.self, {}, Value::integer(limit - length(c.arena, end)), {}).text();
  return c.arena.concatenate(c[1].truthy() ? kept : kept.substr(0, kept.rfind(' ')), end.text());
}

inline Value filter_wordcount(const Call& c) {
  std::int64_t words = 0;
  bool in_word = false;
  for (const Value letter : iterate(c.arena, to_string(c.arena, c.self))) {
    const bool was_in_word =
        std::exchange(in_word, letter.text() == "_" || is_alphanumeric(code_point(letter.text())));
    words += in_word && !was_in_word ? 1 : 0;
  }
  return Value::integer(words);
}

/// float(self), or an absent value where Python could not convert.
inline Value to_real(const Call& c) {
  c.self.require_defined();
  if (c.self.is_number()) return Value::real(c.self.real());
  if (!c.self.is_string()) return {};
  c.arena.charge(conversion_steps + c.text().size());
  const auto number = parse_real(strip_left(strip_right(c.text())));
  return number ? Value::real(*number) : Value();
}

inline Value filter_float(const Call& c) {
  const Value number = to_real(c);
  return number.is_given() ? number : c.get(0, Value::real(0));
}

inline Value filter_int(const Call& c) {
  if (c.self.is_integer()) return c.self.as(Kind::integer);
  const Value number = to_real(c);
  if (c.self.is_string()) {
    if (const auto whole = parse_integer(strip_left(strip_right(c.text())), c.integer(1, 10))) {
      return Value::integer(*whole);
    }
  }
  return number.is_given() ? Value::integer(truncate_real(number.real())) : c.get(0, Value::integer(0));
}

inline Value filter_round(const Call& c) {
  const std::int64_t places = c.integer(0, 0);
  const std::string_view method = c.get(1, Value::string("common")).text();
  if (places < 0) fail({"'round' with a negative precision is not supported"});
  if (method == "common") {
    if (c.self.is_integer()) return c.self.as(Kind::integer);
    // Through decimal digits, which is exact: 2.675 is a little less than it looks.
    const std::string digits = format_fixed(c.self.real(), places);
    c.arena.charge(2 * conversion_steps + digits.size());
    return Value::real(parse_real(digits).value_or(c.self.real()));
  }
  if (method != "ceil" && method != "floor") fail({"'round' needs the method common, ceil or floor"});
  const double scale = std::pow(10.0, static_cast<double>(places)), scaled = c.self.real() * scale;
  return Value::real(
      static_cast<double>(truncate_real(method == "ceil" ? std::ceil(scaled) : std::floor(scaled))) / scale);
}

inline Value filter_abs(const Call& c) {
  if (std::signbit(c.self.real())) return negate(c.arena, c.self);
  return c.self.is_integer() ? c.self.as(Kind::integer) : c.self;
}

}  // namespace lathe::detail::jinja
