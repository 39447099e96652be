// Reading and checking UTF-8.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace lathe::detail {

/// U+FFFD, which stands for bytes that are not a character.
inline constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

inline bool is_continuation_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

/// What a text starts with: a character, the start of one that the text's end cuts off, or neither.
struct Utf8Step {
  enum Kind { character, unfinished, invalid };
  Kind kind;
  std::size_t size;  ///< in bytes, at least 1
  char32_t code;     ///< of a character
};

/// Reads the start of `text`, which is not empty. Overlong forms and surrogates are invalid.
inline Utf8Step read_utf8(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {Utf8Step::character, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Step::invalid, 1, 0};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> size);
  for (std::size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {Utf8Step::unfinished, i, 0};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {Utf8Step::invalid, i, 0};
    code = (code << 6) | (byte & 0x3FU);
    low = 0x80;
    high = 0xBF;
  }
  return {Utf8Step::character, size, code};
}

/// Where the run of ASCII that starts at `from` ends.
inline std::size_t skip_ascii(std::string_view text, std::size_t from) {
  for (std::uint64_t eight = 0; from + sizeof eight <= text.size(); from += sizeof eight) {
    std::memcpy(&eight, text.data() + from, sizeof eight);
    if ((eight & 0x8080808080808080) != 0) break;
  }
  while (from < text.size() && static_cast<unsigned char>(text[from]) < 0x80) ++from;
  return from;
}

/// The offset of the first byte that does not start a whole character, if there is one.
inline std::optional<std::size_t> first_invalid_utf8(std::string_view text) {
  for (std::size_t at = 0; (at = skip_ascii(text, at)) < text.size();) {
    const Utf8Step step = read_utf8(text.substr(at));
    if (step.kind != Utf8Step::character) return at;
    at += step.size;
  }
  return std::nullopt;
}

/// Where the character that holds the byte at `offset` starts.
inline std::size_t character_start(std::string_view text, std::size_t offset) {
  while (offset > 0 && is_continuation_byte(text[offset])) --offset;
  return offset;
}

inline void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int tail = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>((0xFF80U >> tail) | (code >> (6 * tail))));
  for (int i = tail - 1; i >= 0; --i) text.push_back(static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F)));
}

}  // namespace lathe::detail
