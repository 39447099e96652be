// Cuts a JSON file into the text of each row, so that a bad row is named by its line and spoils no other.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ios>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/data/detail/file_text.hpp>
#include <lathe/data/detail/report.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

struct JsonRecord {
  std::string_view text;  // empty in place of an array's missing end
  RowPlace place;
  bool ends_file = false;
};

inline constexpr std::string_view json_blanks = " \t\n";

inline std::int64_t count_line_ends(std::string_view text) {
  return std::count(text.begin(), text.end(), '\n');
}

/// What comes along when JSON is copied from a program or a chat.
inline bool is_comment_or_fence(std::string_view text) {
  return text.starts_with('#') || text.starts_with("//") || text.starts_with("```");
}

inline constexpr const char* comment_cause = "JSON has no comments or Markdown fences";

struct JsonExtent {
  std::size_t size = 0;
  std::size_t open_brackets = 0;
  bool in_string = false;
};

/// How far the value that starts `text` reaches, judged by brackets and quotes alone.
inline JsonExtent measure_json_value(std::string_view text) {
  JsonExtent extent;
  auto& [size, depth, in_string] = extent;
  while (size < text.size()) {
    const char letter = text[size];
    if (depth == 0 && size > 0 && (letter == '\n' || (!in_string && (letter == ',' || letter == ']')))) break;
    ++size;
    if (in_string) {
      if (letter == '\\' && size < text.size()) ++size;
      in_string = letter != '"' && letter != '\n';  // a stray quote reaches no further than its line
    } else if (letter == '"') {
      in_string = true;
    } else if (letter == '{' || letter == '[') {
      ++depth;
    } else if ((letter == '}' || letter == ']') && depth > 0) {
      if (--depth == 0) break;
    }
  }
  return extent;
}

inline std::vector<JsonRecord> split_json_lines(std::string_view text) {
  std::vector<JsonRecord> records;
  for (std::int64_t number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.starts_with(utf8_byte_order_mark))
      line.remove_prefix(utf8_byte_order_mark.size());  // joined files
    line = line.substr(0, line.find_last_not_of(json_blanks) + 1);
    if (!line.empty()) records.push_back({line, {.line = number}});
  }
  return records;
}

/// The items of an array, or objects that follow each other over many lines, as jq prints them.
inline std::vector<JsonRecord> split_json_values(std::string_view text) {
  std::vector<JsonRecord> records;
  std::int64_t line = 1;
  bool in_array = false, swallowed_end = false;
  while (!text.empty()) {
    const char letter = text.front();
    std::size_t size = 1;
    if (letter == (in_array ? ']' : '[')) {
      in_array = !in_array;
    } else if (letter != ',' && json_blanks.find(letter) == std::string_view::npos) {
      size = measure_json_value(text).size;
      swallowed_end = size == text.size() && letter == '{' && measure_json_value(text).open_brackets > 0;
      records.push_back({text.substr(0, size), {.line = line}});
    }
    line += count_line_ends(text.substr(0, size));
    text.remove_prefix(size);
  }
  for (std::size_t i = 1; i < records.size(); ++i) {
    if (records[i].place.line != records[i - 1].place.line) continue;
    records[i - 1].place.row = static_cast<std::int64_t>(i);
    records[i].place.row = static_cast<std::int64_t>(i + 1);
  }
  if (in_array && !swallowed_end) records.push_back({{}, {.line = line}});
  return records;
}

/// Tells the layout from the content, since a pipe has no name. The records point into `text`.
inline std::vector<JsonRecord> split_json_records(std::string_view text, std::string_view source) {
  text = text.substr(0, text.find_last_not_of(json_blanks) + 1);
  if (text.empty()) return {};
  const std::string_view start = text.substr(text.find_first_not_of(json_blanks));
  const std::string_view first_line = start.substr(0, start.find('\n'));
  const bool has_json_lines = start.starts_with('{') || text.find("\n{\"") != std::string_view::npos;
  if (!has_json_lines && is_comment_or_fence(start) && start.substr(first_line.size()).starts_with("\n["))
    throw InputError(cat(source, ": ", comment_cause, "; remove the line before the array"));
  if (!has_json_lines && !start.starts_with('['))
    refuse_data_format(source, "not JSON (CSV or plain text?)",
                       R"(write one object on each line, such as {"prompt": "...", "completion": "..."})");

  // A first object that is open at its line's end is either indented JSON or a broken line of JSON Lines.
  const std::size_t first_size = measure_json_value(start).size;
  const bool spans_lines = start.starts_with('{') && first_size > first_line.size() &&
                           start.substr(0, first_size).find("\n{\"") == std::string_view::npos;
  auto records = start.starts_with('[') || spans_lines ? split_json_values(text) : split_json_lines(text);
  if (!records.empty()) records.back().ends_file = true;
  return records;
}

/// Throws an InputError that holds the cause alone. To name the line of a fault deep inside a row takes time
/// in proportion to the file, so that is done only if `exact`.
inline Json parse_json_record(const JsonRecord& record, bool exact) {
  const auto& [text, place, ends_file] = record;
  if (text.empty()) throw InputError("the file ends before the array's closing bracket; is it cut off?");
  if (is_comment_or_fence(text)) throw InputError(comment_cause);
  const std::int64_t last_line = place.line + count_line_ends(text);
  const std::string reach = last_line > place.line ? cat(" (the row runs to line ", last_line, ")") : "";
  try {
    return parse_json(text, "");
  } catch (const InputError& error) {
    const JsonExtent extent = measure_json_value(text.substr(text.find_first_not_of(json_blanks)));
    const auto invalid = first_invalid_utf8(text);
    const bool cut_in_character = invalid && extent.in_string && *invalid + 3 >= text.size();
    if (invalid && !cut_in_character) {
      const std::int64_t line = place.line + count_line_ends(text.substr(0, *invalid));
      throw InputError(cat(
          "invalid UTF-8: byte 0x", std::hex, std::uppercase, +static_cast<unsigned char>(text[*invalid]),
          std::dec, line != place.line ? cat(" on line ", line) : "", "; the file must be saved as UTF-8"));
    }
    std::string cause = error.what();
    if (cause.find("unexpected end of input") != std::string::npos ||
        cause.find("missing closing quote") != std::string::npos || cut_in_character)
      throw InputError(cat(ends_file ? "the file" : "the line", " ends inside a JSON ",
                           extent.in_string ? "string" : "value", reach));
    if (exact && last_line > place.line) {
      try {
        parse_json(std::string(static_cast<std::size_t>(place.line - 1), '\n').append(text), "");
      } catch (const InputError& at_true_line) {
        cause = at_true_line.what();
      }
    }
    if (cause.find("unexpected '}'; expected string") != std::string::npos ||
        cause.find("unexpected ','") != std::string::npos)
      cause += " (a comma too many?)";
    throw InputError(cause.substr(std::string_view(": ").size()) + reach);
  }
}

}  // namespace lathe::detail
