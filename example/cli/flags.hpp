// Binds settings to flags, and reads the words of a command line strictly.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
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

/// A setting that stays unset when the word is "auto".
template <class Value>
void add_automatic(CLI::App& app, std::string_view name, std::optional<Value>& value,
                   std::string_view description) {
  const std::string flag = "--" + with_dashes(name);
  const auto parse = [&value, flag](const std::string& word) {
    value.reset();
    if (word != "auto") parse_into(value, flag + ", unless it is auto,", word);
  };
  app.add_option_function<std::string>(flag, parse, std::string(description))
      ->type_name("auto|" + type_name(value))
      ->take_last();
}

/// 6GiB, 1.5G, 500MB or a number of bytes. A letter alone is a power of 1024, as it is for Docker and Slurm.
/// Below 1 MiB, the unit was forgotten.
inline std::int64_t parse_size(const std::string& flag, const std::string& word) {
  double count = 0;
  const auto read = std::from_chars(word.data(), word.data() + word.size(), count);
  std::string unit = CLI::detail::to_lower(CLI::detail::trim_copy(read.ptr));
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit.front()) + 1;
  if (power > 0) unit.erase(0, 1);
  const double bytes = count * std::pow(unit == "b" ? 1000.0 : 1024.0, static_cast<double>(power));
  const bool has_unit = unit.empty() || unit == "b" || (power > 0 && unit == "ib");
  if (read.ec == std::errc{} && has_unit && bytes >= 0x1p20 && bytes < 0x1p62)
    return static_cast<std::int64_t>(bytes);
  throw lathe::InputError(flag + " takes a size such as 6GiB or 500MB, got '" + word + "'");
}

inline void add_size(CLI::App& app, std::string_view name, std::optional<std::int64_t>& bytes,
                     std::string_view description) {
  const std::string flag = "--" + with_dashes(name);
  const auto parse = [&bytes, flag](const std::string& word) {
    bytes.reset();
    if (word != "auto") bytes = parse_size(flag, word);
  };
  app.add_option_function<std::string>(flag, parse, std::string(description))
      ->type_name("auto|SIZE")
      ->take_last();
}

/// The flag that was probably meant: by other trainers' name for it, as part of a longer one, or misspelt.
inline std::string nearest_flag(const std::string& wrong, std::vector<std::string> known) {
  static const std::map<std::string, std::string> elsewhere{
      {"--lr", "--learning-rate"},         {"--bf16", "--precision"},
      {"--fp16", "--precision"},           {"--max-seq-length", "--max-length"},
      {"--cutoff-len", "--max-length"},    {"--train-file", "--data"},
      {"--use-peft", "--method"},          {"--gradient-checkpointing", "--recompute"},
      {"--load-in-4bit", "--quantization"}};
  std::erase(known, "--help");
  if (const auto hint = elsewhere.find(wrong);
      hint != elsewhere.end() && std::ranges::count(known, hint->second) > 0) {
    return hint->second;
  }
  const auto related = std::ranges::find_if(known, [&](const std::string& flag) {
    return wrong.size() > 4 && (flag.find(wrong.substr(2)) != std::string::npos || wrong.starts_with(flag));
  });
  return related != known.end() ? *related : lathe::nearest_name(wrong, known);
}

/// A shell leaves the tilde of --output-dir=~/out alone, and nobody wants a folder named "~".
inline std::string with_home(const std::string& word) {
  const char* home = std::getenv("HOME");
  return home != nullptr && (word == "~" || word.starts_with("~/")) ? home + word.substr(1) : word;
}

/// The words as CLI11 takes them: with flags spelt in dashes. An unknown flag is refused.
inline std::vector<std::string> normalised(const CLI::App& command, const std::vector<std::string>& words) {
  std::vector<std::string> known, result;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->starts_with("--")) {
      result.push_back(*word);
      continue;
    }
    const std::size_t equals = word->find('=');
    const std::string flag = with_dashes(word->substr(0, equals));
    const CLI::Option* option = command.get_option_no_throw(flag);
    if (option == nullptr) {
      throw lathe::InputError(command.get_name() + " has no option " + word->substr(0, equals) +
                              "; the nearest is " + nearest_flag(flag, known) +
                              ", and --help lists them all");
    }

    const bool needs_value = option->get_items_expected_min() > 0;
    const bool has_next = word + 1 != words.end() && std::ranges::count(known, with_dashes(word[1])) == 0;
    const auto is_truth = [](const std::string& text) {
      return std::ranges::count(std::array{"true", "false"}, CLI::detail::to_lower(text)) > 0;
    };
    std::optional<std::string> value;
    if (equals != std::string::npos) {
      value = word->substr(equals + 1);
    } else if (has_next && (needs_value || is_truth(word[1]))) {  // transformers writes --use_rslora False
      value = *++word;
    } else if (needs_value) {
      throw lathe::InputError(flag + " needs a value");
    }

    if (needs_value) {
      result.insert(result.end(),
                    {flag, flag == "--prompt" || flag == "--system" ? *value : with_home(*value)});
    } else {
      result.push_back(value ? flag + '=' + *value : flag);
    }
  }
  return result;
}

}  // namespace cli
