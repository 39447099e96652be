// Text for people: safe to print, and with units.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iomanip>
#include <sstream>
#include <string>
#include <string_view>

#include <unistd.h>

namespace cli {

inline bool is_terminal(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

inline bool wants_colour(int descriptor) {
  const char* refusal = std::getenv("NO_COLOR");
  return is_terminal(descriptor) && (refusal == nullptr || *refusal == '\0');
}

/// Spells out control characters, so that text from a file or a model cannot steer the terminal.
inline std::string printable(std::string_view text) {
  std::ostringstream out;
  const auto byte = [&](std::size_t i) -> unsigned {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
  };
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_c0 = (byte(i) < 0x20 && text[i] != '\n' && text[i] != '\t') || byte(i) == 0x7F;
    const bool is_c1 = byte(i) == 0xC2 && byte(i + 1) >= 0x80 && byte(i + 1) < 0xA0;
    if (is_c1) ++i;
    if (is_c0 || is_c1) {
      out << "\\x" << std::hex << std::setfill('0') << std::setw(2) << byte(i);
    } else {
      out << text[i];
    }
  }
  return out.str();
}

/// For a message: on one line, and cut short if it is long.
inline std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::size_t size = std::min({text.size(), text.find('\n'), longest});
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;  // inside a character
  return '\'' + std::string(text.substr(0, size)) + (size < text.size() ? "...'" : "'");
}

template <class Range>
std::string joined(const Range& items, std::string_view separator = ", ") {
  std::string text;
  for (const auto& item : items) (text += text.empty() ? "" : separator) += item;
  return text;
}

inline std::string indented(std::string_view margin, std::string_view text) {
  std::string lines(margin);
  for (const char letter : text) (lines += letter) += letter == '\n' ? margin : "";
  return lines;
}

/// 1 row, 2 rows.
inline std::string counted(long long count, const std::string& noun) {
  return std::to_string(count) + ' ' + noun + (count == 1 ? "" : "s");
}

inline std::string fixed(double value, int decimals) {
  std::ostringstream out;
  out << std::fixed << std::setprecision(decimals) << value;
  return out.str();
}

/// 4:07, or 1:04:07.
inline std::string clock_time(double seconds) {
  const auto whole = static_cast<long long>(seconds);
  std::ostringstream out;
  out << std::setfill('0');
  if (whole >= 3600) out << whole / 3600 << ':' << std::setw(2);
  out << whole / 60 % 60 << ':' << std::setw(2) << whole % 60;
  return out.str();
}

}  // namespace cli
