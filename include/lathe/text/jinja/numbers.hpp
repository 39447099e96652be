// Numbers to and from text as Python writes them, whatever the locale.
#pragma once

#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <limits>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include <lathe/text/jinja/limits.hpp>

namespace lathe::detail::jinja {

inline constexpr int max_decimals = 100;

/// The price, in steps, of taking one number or date to or from text.
inline constexpr std::size_t conversion_steps = 16;

[[noreturn]] inline void fail_overflow() { fail({"integers beyond 64 bits are not supported"}); }

/// repr(float): the shortest digits that read back exactly.
inline std::string format_real(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  char digits[40];
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits, std::to_chars(digits, std::end(digits), number, format).ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

inline std::string format_fixed(double number, std::int64_t decimals) {
  if (decimals > max_decimals) fail_limit(max_decimals, "decimal places");
  char digits[std::numeric_limits<double>::max_exponent10 + max_decimals + 8];
  return {digits, std::to_chars(digits, std::end(digits), number, std::chars_format::fixed,
                                static_cast<int>(decimals))
                      .ptr};
}

/// At least `width` lower-case hexadecimal digits.
inline std::string format_hex(std::uint32_t number, int width) {
  std::string digits;
  for (; width > 0 || number != 0; --width, number /= 16)
    digits.insert(0, 1, "0123456789abcdef"[number % 16]);
  return digits;
}

/// Drops a leading plus and the underscores that group digits.
inline std::string bare_digits(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string bare;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool groups = text[i] == '_' && i > 0 && i + 1 < text.size() && text[i - 1] != '_';
    if (!groups) bare += text[i];
  }
  return bare;
}

/// The base that a prefix such as 0x announces, or 10.
inline int announced_base(std::string_view text) {
  if (text.size() < 2 || text[0] != '0') return 10;
  const char letter = static_cast<char>(text[1] | 0x20);
  return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
}

inline std::optional<std::int64_t> parse_integer(std::string_view text, std::int64_t base) {
  if (base < 2 || base > 36) return std::nullopt;
  if (base != 10 && announced_base(text) == base) text.remove_prefix(2);
  const std::string bare = bare_digits(text);
  const char* end = bare.data() + bare.size();
  std::int64_t number = 0;
  const auto [stop, error] = std::from_chars(bare.data(), end, number, static_cast<int>(base));
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc{}) fail_overflow();
  return number;
}

inline std::optional<double> parse_real(std::string_view text) {
  std::istringstream stream(bare_digits(text));  // from_chars for double is missing from Apple's library
  stream.imbue(std::locale::classic());
  double number = 0;
  if (!(stream >> number) || !stream.eof()) return std::nullopt;
  return number;
}

inline std::int64_t truncate_real(double number) {
  if (!(std::abs(number) < 0x1p63)) fail_overflow();
  return static_cast<std::int64_t>(number);
}

}  // namespace lathe::detail::jinja
