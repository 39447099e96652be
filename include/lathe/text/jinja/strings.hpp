// Python's string algorithms, each charged for the work it does.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <lathe/text/jinja/arena.hpp>
#include <lathe/text/jinja/unicode.hpp>

namespace lathe::detail::jinja {

/// Like string_view::find, but pays for each false start, since a search can be quadratic.
inline std::size_t find_first(Arena& arena, std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  for (std::size_t from = 0;;) {
    const std::size_t at = text.find(part[0], from);
    arena.charge_copy(std::min(at, text.size()) - from + part.size());
    if (at == npos || text.substr(at).starts_with(part)) return at;
    from = at + 1;
  }
}

inline std::size_t find_last(Arena& arena, std::string_view text, std::string_view part) {
  if (part.empty()) return text.size();
  for (std::size_t end = text.size();;) {
    const std::size_t at = text.substr(0, end).rfind(part[0]);
    arena.charge_scan(end - (at == npos ? 0 : at) + part.size());
    if (at == npos || text.substr(at).starts_with(part)) return at;
    end = at;
  }
}

enum class Side { left, right, both };

/// Strips white space, or any of `letters` if they are given.
inline Value strip(Arena& arena, Value string, Value letters, Side side) {
  const auto unwanted = [&](std::string_view letter) {
    arena.charge();
    if (letter.empty()) return false;
    return letters.is_given() ? find_first(arena, letters.text(), letter) != npos
                              : is_space(code_point(letter));
  };
  std::string_view text = string.text();
  while (side != Side::right && unwanted(first_letter(text))) take_letter(text);
  while (side != Side::left && unwanted(last_letter(text))) text.remove_suffix(last_letter(text).size());
  return Value::string(text).as(string.kind());
}

/// Removes from `side` of `text` the letters that are white space, or those that are not.
inline std::string_view take_run(std::string_view& text, Side side, bool spaces) {
  const std::string_view whole = text;
  while (!text.empty()) {
    const std::string_view letter = side == Side::left ? first_letter(text) : last_letter(text);
    if (is_space(code_point(letter)) != spaces) break;
    side == Side::left ? text.remove_prefix(letter.size()) : text.remove_suffix(letter.size());
  }
  return side == Side::left ? whole.substr(0, whole.size() - text.size()) : whole.substr(text.size());
}

/// Cuts at most `cuts` times (any number if negative), starting from `side`.
inline Value split(Arena& arena, std::string_view text, Value separator, std::int64_t cuts, Side side) {
  ListBuilder parts(arena);
  if (separator.is_given()) {
    const std::string_view mark = separator.text();
    if (mark.empty()) fail({"cannot split at an empty separator"});
    for (; cuts != 0; cuts -= cuts > 0 ? 1 : 0) {
      const std::size_t at =
          side == Side::left ? find_first(arena, text, mark) : find_last(arena, text, mark);
      if (at == npos) break;
      const std::string_view before = text.substr(0, at), after = text.substr(at + mark.size());
      parts.add(Value::string(side == Side::left ? before : after));
      text = side == Side::left ? after : before;
    }
  } else {
    arena.charge_letters(text.size());
    for (take_run(text, side, true); cuts != 0 && !text.empty(); cuts -= cuts > 0 ? 1 : 0) {
      parts.add(Value::string(take_run(text, side, false)));
      take_run(text, side, true);
    }
  }
  if (separator.is_given() || !text.empty()) parts.add(Value::string(text));
  if (side == Side::right) std::ranges::reverse(parts.items());
  return parts.value();
}

inline Value split_lines(Arena& arena, std::string_view text, bool keep_ends) {
  arena.charge_letters(text.size());
  ListBuilder lines(arena);
  const char* line = text.data();
  while (!text.empty()) {
    const std::string_view letter = take_letter(text);
    const bool ends_line = is_line_break(code_point(letter));
    if (!ends_line && !text.empty()) continue;
    if (letter == "\r" && text.starts_with('\n')) text.remove_prefix(1);
    lines.add(Value::string({line, ends_line && !keep_ends ? letter.data() : text.data()}));
    line = text.data();
  }
  return lines.value();
}

inline Value replace(Arena& arena, std::string_view text, std::string_view from, std::string_view to,
                     std::int64_t count) {
  TextBuilder out(arena);
  for (; count != 0; count -= count > 0 ? 1 : 0) {
    const std::size_t at = find_first(arena, text, from);
    if (at == npos) break;
    out << text.substr(0, at) << to;
    text.remove_prefix(at + from.size());
    if (from.empty() && text.empty()) break;
    if (from.empty()) out << take_letter(text);
  }
  return (out << text).value();
}

// str.title() starts a word after anything without case; the filter, after a space, hyphen or bracket.
enum class Case { lower, upper, capitalize, title_method, title_filter };

inline Value change_case(Arena& arena, std::string_view text, Case style) {
  constexpr std::int32_t sharp_s = 0xDF, dotted_capital_i = 0x130, capital_sigma = 0x3A3;
  TextBuilder out(arena);
  arena.charge_letters(text.size());
  bool raise = style != Case::lower;
  bool after_cased = false;
  while (!text.empty()) {
    const std::string_view letter = take_letter(text);
    const std::int32_t code = code_point(letter);
    const bool titled = style == Case::capitalize || style == Case::title_method;
    if (code < 0) {
      out << letter;
    } else if (raise && code == sharp_s) {
      out << (titled ? "Ss" : "SS");
    } else if (raise) {
      out << to_utf8(titled ? utf8proc_totitle(code) : utf8proc_toupper(code));
    } else if (code == dotted_capital_i) {
      out << "i\u0307";
    } else if (code == capital_sigma && after_cased && !is_cased(code_point(first_letter(text)))) {
      out << "\u03C2";
    } else {
      out << to_utf8(utf8proc_tolower(code));
    }
    after_cased = is_cased(code);
    raise = style == Case::upper || (style == Case::title_method && !after_cased) ||
            (style == Case::title_filter && (is_space(code) || letter.find_first_of("-({[<") != npos));
  }
  return out.value();
}

/// Whether there are letters of the `wanted` case, and none of another.
inline bool has_only_case(Arena& arena, std::string_view text, bool (*wanted)(std::int32_t)) {
  arena.charge_letters(text.size());
  bool found = false;
  while (!text.empty()) {
    const std::int32_t code = code_point(take_letter(text));
    if (is_cased(code) && !wanted(code)) return false;
    found = found || wanted(code);
  }
  return found;
}

inline bool has_only(Arena& arena, std::string_view text, bool (*wanted)(std::int32_t)) {
  bool all = !text.empty();
  for (; all && !text.empty(); arena.charge()) all = wanted(code_point(take_letter(text)));
  return all;
}

/// Pads to `width` letters with `fill`, on `side`.
inline Value pad(Arena& arena, std::string_view text, std::int64_t width, std::string_view fill, Side side) {
  arena.charge_scan(text.size());
  const std::int64_t length = count_letters(text), room = std::max(width, length) - length;
  const std::int64_t centred = room / 2 + (room & width & 1);
  const std::int64_t left = side == Side::left ? room : side == Side::right ? 0 : centred;
  TextBuilder out(arena);
  return (out.repeat(fill, left) << text).repeat(fill, room - left).value();
}

inline Value escape_html(Arena& arena, Value string) {
  if (string.is(Kind::markup)) return string;
  static constexpr const char* entities[][2] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  for (const auto& entity : entities) string = replace(arena, string.text(), entity[0], entity[1], -1);
  return string.as(Kind::markup);
}

}  // namespace lathe::detail::jinja
