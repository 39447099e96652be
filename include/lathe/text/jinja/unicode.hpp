// Python strings are sequences of code points; ours are UTF-8. Stray bytes pass through unchanged.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <utf8proc.h>

namespace lathe::detail::jinja {

inline constexpr std::size_t npos = std::string_view::npos;

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// The bytes of the first code point; empty only if `text` is.
inline std::string_view first_letter(std::string_view text) {
  std::size_t size = 1;
  while (size < text.size() && size < 4 && is_continuation(text[size])) ++size;
  return text.substr(0, size);
}

inline std::string_view last_letter(std::string_view text) {
  std::size_t size = text.empty() ? 0 : 1;
  while (size < text.size() && size < 4 && is_continuation(text[text.size() - size])) ++size;
  return text.substr(text.size() - size);
}

/// Removes the first code point from `text` and returns it.
inline std::string_view take_letter(std::string_view& text) {
  const std::string_view letter = first_letter(text);
  text.remove_prefix(letter.size());
  return letter;
}

inline std::int64_t count_letters(std::string_view text) {
  std::int64_t count = 0;
  for (; !text.empty(); ++count) take_letter(text);
  return count;
}

inline std::string_view drop_letters(std::string_view text, std::int64_t count) {
  for (; count > 0 && !text.empty(); --count) take_letter(text);
  return text;
}

/// Negative if `letter` is not one whole UTF-8 sequence.
inline std::int32_t code_point(std::string_view letter) {
  if (letter.size() == 1 && (letter[0] & 0x80) == 0) return letter[0];
  const auto size = static_cast<utf8proc_ssize_t>(letter.size());
  std::int32_t code = -1;
  return utf8proc_iterate(reinterpret_cast<const std::uint8_t*>(letter.data()), size, &code) == size ? code
                                                                                                     : -1;
}

inline std::string to_utf8(std::int32_t code) {
  std::uint8_t bytes[4];
  const auto size = static_cast<std::size_t>(utf8proc_encode_char(code, bytes));
  return {reinterpret_cast<const char*>(bytes), size};
}

inline bool is_line_break(std::int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

inline bool is_space(std::int32_t code) {
  return code == ' ' || code == '\t' || code == 0x1F || is_line_break(code) ||
         (code >= 0x80 && utf8proc_category(code) == UTF8PROC_CATEGORY_ZS);
}

inline bool is_digit(std::int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
inline bool is_upper(std::int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }
inline bool is_lower(std::int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
inline bool is_cased(std::int32_t code) {
  return is_upper(code) || is_lower(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

inline bool is_alphabetic(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

inline bool is_alphanumeric(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return is_alphabetic(code) || (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
}

/// Whether repr() shows the code point as itself.
inline bool is_printable(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

inline std::string_view strip_left(std::string_view text) {
  while (!text.empty() && is_space(code_point(first_letter(text)))) take_letter(text);
  return text;
}

inline std::string_view strip_right(std::string_view text) {
  while (!text.empty() && is_space(code_point(last_letter(text))))
    text.remove_suffix(last_letter(text).size());
  return text;
}

}  // namespace lathe::detail::jinja
