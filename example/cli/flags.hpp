// Binds settings to flags, and reads the words of a command line strictly.
#pragma once

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <CLI/CLI.hpp>

#include <lathe/core/error.hpp>
#include <lathe/core/suggest.hpp>

namespace cli {

inline std::string with_dashes(std::string_view name) {
  std::string dashed(name);
  std::ranges::replace(dashed, '_', '-');
  return dashed;
}

template <class Names>
std::size_t index_among(const Names& names, const std::string& flag, const std::string& word) {
  const auto found = std::ranges::find(names, with_dashes(word), with_dashes);
  if (found == names.end())
    throw lathe::InputError(flag + " must be one of " + CLI::detail::join(names, ", ") + "; got '" + word +
                            "'");
  return found - names.begin();
}

/// CLI11 would read 010 as eight, and -1 as a huge unsigned number.
template <class Value>
void parse_into(Value& value, const std::string& flag, const std::string& word) {
  if constexpr (requires { value.has_value(); }) {
    parse_into(value.emplace(), flag, word);
  } else if constexpr (std::is_enum_v<Value>) {
    value = static_cast<Value>(index_among(value_names(value), flag, word));
  } else if constexpr (std::is_arithmetic_v<Value>) {
    const char* end = word.data() + word.size();
    if (const auto read = std::from_chars(word.data(), end, value);
        read.ec != std::errc{} || read.ptr != end) {
      const char* kind = std::is_floating_point_v<Value> ? "a number"
                         : std::is_signed_v<Value>       ? "a whole number"
                                                         : "a whole number from 0";
      throw lathe::InputError(flag + " takes " + kind + ", got '" + word + "'");
    }
  } else {
    if (word.empty()) throw lathe::InputError(flag + " must not be empty");
    value = word;
  }
}

template <class Value>
std::string type_name(const Value& value) {
  if constexpr (requires { value.has_value(); }) {
    return type_name(typename Value::value_type{});
  } else if constexpr (std::is_enum_v<Value>) {
    return CLI::detail::join(value_names(value), "|");
  } else {
    return std::is_integral_v<Value> ? "N" : std::is_floating_point_v<Value> ? "X" : "TEXT";
  }
}

template <class Value>
std::string default_note(const Value& value) {
  std::ostringstream text;
  if constexpr (std::is_enum_v<Value>) {
    text << value_names(value).at(static_cast<std::size_t>(value));
  } else if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
    text << value;
  }
  return text.str().empty() ? "" : " (default: " + text.str() + ")";
}

template <class Value>
CLI::Option* add_setting(CLI::App& app, std::string_view name, Value& value, std::string_view description) {
  const std::string flag = "--" + with_dashes(name);
  const std::string help(description);
  if constexpr (std::is_same_v<Value, bool>) {
    return app.add_flag(value ? flag + ",!--no-" + with_dashes(name) : flag, value,
                        help + (value ? " (default)" : ""));
  } else if constexpr (std::is_same_v<Value, std::vector<std::string>>) {
    return app.add_option(flag, value, help)->delimiter(',')->type_name("NAME");
  } else {
    return app
        .add_option_function<std::string>(
            flag, [&value, flag](const std::string& word) { parse_into(value, flag, word); },
            help + default_note(value))
        ->type_name(type_name(value))
        ->take_last();
  }
}

/// Spells each flag of `command` with dashes, and refuses an unknown one with the nearest known name.
inline void normalise_flags(const CLI::App& command, std::vector<std::string>& words) {
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (!words[i].starts_with("--")) continue;
    const std::size_t length = std::min(words[i].find('='), words[i].size());
    const std::string flag = with_dashes(words[i].substr(0, length));
    const CLI::Option* option = command.get_option_no_throw(flag);
    if (option == nullptr) {
      throw lathe::InputError("unknown option " + words[i].substr(0, length) + " for '" + command.get_name() +
                              "'; did you mean " + lathe::nearest_name(flag, known) + "?");
    }
    const bool value_follows = length == words[i].size() && option->get_items_expected_min() > 0;
    words[i].replace(0, length, flag);
    if (!value_follows) continue;
    if (++i == words.size() || std::ranges::count(known, with_dashes(words[i])) > 0)
      throw lathe::InputError(flag + " needs a value");
  }
}

}  // namespace cli
