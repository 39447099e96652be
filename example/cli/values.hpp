// From the words of a flag or a config to values. `label` says in messages where a word stood.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>

#include <lathe/core/error.hpp>
#include <lathe/core/real_of.hpp>

#include "terminal.hpp"

namespace cli {

inline std::string trimmed(std::string text) {
  text.erase(0, text.find_first_not_of(" \t"));
  return text.erase(text.find_last_not_of(" \t") + 1);
}

/// The one spelling of a setting's name or of a choice: lower case, with underscores.
inline std::string canonical(std::string_view name) {
  std::string plain;
  for (const unsigned char letter : name)
    plain += letter == '-' ? '_' : static_cast<char>(std::tolower(letter));
  return plain;
}

inline std::string flag_of(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

template <class Names>
std::size_t index_among(const Names& names, const std::string& label, const std::string& word) {
  const auto found = std::ranges::find(names, canonical(word));
  if (found == names.end())
    throw lathe::InputError(label + " must be one of " + joined(names) + "; got " + in_quotes(word));
  return found - names.begin();
}

inline std::optional<bool> truth_of(const std::string& word) {
  constexpr std::array words{"false", "true", "no", "yes", "off", "on", "0", "1"};
  const auto* const found = std::ranges::find(words, canonical(word));
  return found == words.end() ? std::nullopt : std::optional((found - words.begin()) % 2 == 1);
}

/// Always decimal. As in YAML and Python, 2_000 is 2000; and a whole number may be written 2e3.
template <class Number>
std::optional<Number> number_of(const std::string& word) {
  const auto is_digit = [&](std::size_t i) { return i < word.size() && word[i] >= '0' && word[i] <= '9'; };
  std::string plain;
  for (std::size_t i = 0; i < word.size(); ++i) {
    const bool is_ornament = is_digit(i + 1) && (i == 0 ? word[i] == '+' : word[i] == '_' && is_digit(i - 1));
    if (!is_ornament) plain += word[i];
  }
  const auto read = [&]<class Value>(Value& value) {
    if constexpr (std::is_floating_point_v<Value>) {
      const std::optional<Value> number = lathe::real_of<Value>(plain);
      if (number) value = *number;
      return number.has_value();
    } else {
      const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
      return error == std::errc{} && end == plain.data() + plain.size();
    }
  };
  Number value{};
  if (read(value)) return value;
  const std::size_t point = plain.find('.');
  if (point != std::string::npos && plain.substr(point) == ".000") return std::nullopt;  // 2, or 2000?
  double real = 0;
  if (!read(real) || real != std::trunc(real) || std::abs(real) >= 0x1p53) return std::nullopt;
  plain = std::to_string(static_cast<std::int64_t>(real));
  return read(value) ? std::optional(value) : std::nullopt;
}

template <class Value>
void parse_into(Value& value, const std::string& label, const std::string& word) {
  if constexpr (requires { value.has_value(); }) {
    parse_into(value.emplace(), label, word);
  } else if constexpr (std::is_same_v<Value, bool>) {
    const std::optional<bool> truth = truth_of(word);
    if (!truth) throw lathe::InputError(label + " takes true or false, got " + in_quotes(word));
    value = *truth;
  } else if constexpr (std::is_enum_v<Value>) {
    value = static_cast<Value>(index_among(value_names(value), label, word));
  } else if constexpr (std::is_arithmetic_v<Value>) {
    const std::optional<Value> number = number_of<Value>(word);
    const char* kind = std::is_floating_point_v<Value> ? "a number"
                       : std::is_signed_v<Value>       ? "a whole number"
                                                       : "a whole number from 0";
    if (!number) throw lathe::InputError(label + " takes " + kind + ", got " + in_quotes(word));
    value = *number;
  } else {
    if (word.empty()) throw lathe::InputError(label + " must not be empty");
    value = word;
  }
}

/// 6GiB, 1.5G, 500MB or a number of bytes. A letter alone is a power of 1024, as it is for Docker and Slurm.
/// Below 1 MiB, the unit was forgotten.
inline std::int64_t parse_size(const std::string& label, const std::string& word) {
  const std::size_t digits = word.find_last_of("0123456789") + 1;
  const double count = number_of<double>(word.substr(0, digits)).value_or(0);
  std::string unit = canonical(trimmed(word.substr(digits)));
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit.front()) + 1;
  if (power > 0) unit.erase(0, 1);
  const double bytes = count * std::pow(unit == "b" ? 1000.0 : 1024.0, static_cast<double>(power));
  const bool has_unit = unit.empty() || unit == "b" || (power > 0 && unit == "ib");
  if (has_unit && bytes >= 0x1p20 && bytes < 0x1p62) return static_cast<std::int64_t>(bytes);
  const std::string least = has_unit && bytes > 0 && bytes < 0x1p20 ? ", and at least 1MiB" : "";
  throw lathe::InputError(label + " takes a size such as 6GiB or 500MB" + least + ", got " + in_quotes(word));
}

/// A shell leaves the tilde of --output-dir=~/out alone, and nobody wants a folder named "~".
inline std::string with_home(const std::string& word) {
  const char* home = std::getenv("HOME");
  return home != nullptr && (word == "~" || word.starts_with("~/")) ? home + word.substr(1) : word;
}

template <class Value>
std::string type_name(const Value& value) {
  if constexpr (requires { value.has_value(); }) {
    return type_name(typename Value::value_type{});
  } else if constexpr (std::is_enum_v<Value>) {
    return joined(value_names(value), "|");
  } else {
    return std::is_integral_v<Value> ? "N" : std::is_floating_point_v<Value> ? "X" : "TEXT";
  }
}

template <class Value>
std::string default_note(const Value& value) {
  std::ostringstream text;
  if constexpr (std::is_enum_v<Value>) {
    text << value_names(value).at(static_cast<std::size_t>(value));
  } else if constexpr (std::is_same_v<Value, bool>) {
    if (value) text << "on";
  } else if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
    text << value;
  }
  return text.str().empty() ? "" : " (default: " + text.str() + ")";
}

}  // namespace cli
