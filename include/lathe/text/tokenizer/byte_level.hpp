// The two ways in which vocabularies spell bytes: GPT-2's alphabet, and SentencePiece's <0xAB>.
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// Visible Latin-1 characters stand for their own byte. The other 68 bytes take U+0100 upward.
inline constexpr std::array<char32_t, 256> byte_letters = [] {
  std::array<char32_t, 256> letters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = is_visible ? byte : spare++;
  }
  return letters;
}();

inline std::string to_byte_letters(std::string_view bytes) {
  std::string letters;
  for (const char byte : bytes) append_utf8(letters, byte_letters[static_cast<unsigned char>(byte)]);
  return letters;
}

/// The bytes that a token spells, unless it has a character from outside the alphabet.
inline std::optional<std::string> from_byte_letters(std::string_view token) {
  static constexpr auto byte_of_letter = [] {
    std::array<std::int16_t, 0x100 + 68> table{};
    table.fill(-1);
    for (std::int16_t byte = 0; byte < 256; ++byte) table[byte_letters[byte]] = byte;
    return table;
  }();
  std::string bytes;
  while (!token.empty()) {
    const Utf8Step next = read_utf8(token);
    if (next.code >= byte_of_letter.size() || byte_of_letter[next.code] < 0) return std::nullopt;
    bytes.push_back(static_cast<char>(byte_of_letter[next.code]));
    token.remove_prefix(next.size);
  }
  return bytes;
}

inline std::string to_fallback_token(unsigned char byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'<', '0', 'x', digits[byte >> 4], digits[byte & 15], '>'};
}

inline std::optional<char> from_fallback_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace lathe::detail
