// Finds where JSON values end without parsing them, and says in plain words why one does not parse.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/data/readers/encoding.hpp>
#include <lathe/data/readers/record.hpp>
#include <lathe/data/readers/text_stream.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail::json_text {

/// What comes along when JSON is copied from a program or a chat.
inline bool is_comment_or_fence(std::string_view text) {
  return text.starts_with('#') || text.starts_with("//") || text.starts_with("```");
}

inline constexpr const char* comment_cause = "JSON has no comments or Markdown fences";

inline bool starts_list_of_objects(std::string_view text) {
  return text.starts_with('[') && without_leading_blanks(text.substr(1)).starts_with('{');
}

struct Extent {
  std::size_t size = 0;
  std::size_t open_brackets = 0;
  bool in_string = false;
};

/// How far the value that starts `text` reaches, judged by brackets and quotes alone.
inline Extent measure(std::string_view text) {
  std::size_t size = 0, depth = 0;
  bool in_string = false;
  while (size < text.size()) {
    const char letter = text[size];
    if (depth == 0 && size > 0 &&
        (letter == '\n' || (!in_string && (letter == ',' || letter == ']' || letter == '}'))))
      break;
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
  return {size, depth, in_string};
}

/// The members of an object, as far as a text shows them.
struct Outline {
  std::vector<std::string> keys;
  std::vector<std::string_view> values;
  bool closed = false;
  std::string_view rest;  // after the closing brace, or from where no member can be made out
};

/// `text` starts inside the object, before a member.
inline Outline outline(std::string_view text) {
  Outline object;
  for (;;) {
    text = without_leading_blanks(text);
    if (text.starts_with(',')) text = without_leading_blanks(text.substr(1));
    if (!text.starts_with('"') || object.keys.size() == max_columns) break;
    std::size_t end = 1;
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    const std::string_view colon = without_leading_blanks(text.substr(std::min(end + 1, text.size())));
    const Json key = Json::parse(text.substr(0, end + 1), nullptr, /*allow_exceptions=*/false);
    if (!colon.starts_with(':') || !key.is_string()) break;
    text = without_leading_blanks(colon.substr(1));
    object.keys.push_back(key.get<std::string>());
    object.values.push_back(text.substr(0, measure(text).size));
    text.remove_prefix(object.values.back().size());
  }
  object.closed = text.starts_with('}');
  object.rest = without_leading_blanks(text.substr(object.closed ? 1 : 0));
  return object;
}

/// The parser counts lines from the record's start, and people from the file's.
inline std::string at_true_line(std::string cause, std::int64_t first_line) {
  constexpr std::string_view words = "invalid JSON at line ";
  if (!cause.starts_with(words)) return cause;
  std::int64_t line = 0;
  const char* rest = std::from_chars(cause.data() + words.size(), cause.data() + cause.size(), line).ptr;
  return cat(words, first_line + line - 1, rest);
}

/// Throws an InputError that holds the cause alone. An empty record stands for an array's missing end.
inline Json parse(const Record& record, std::string_view encoding) {
  const std::string_view text = record.text;
  if (text.empty()) throw InputError("the file ends before the array's closing bracket; is it cut off?");
  if (is_comment_or_fence(text)) throw InputError(comment_cause);
  try {
    return parse_json(text, "");
  } catch (const InputError& error) {
    std::string cause = std::string(error.what()).substr(std::string_view(": ").size());
    const auto says = [&](std::string_view words) { return cause.find(words) != std::string::npos; };
    const bool in_string = measure(without_leading_blanks(text)).in_string;
    const auto invalid = first_invalid_utf8(text);
    const bool cut_in_character = invalid && in_string && *invalid + 3 >= text.size();
    if (!cut_in_character) require_utf8(text, record.place.line, encoding);
    if (says("unexpected end of input") || says("missing closing quote") || cut_in_character)
      throw InputError(cat(record.ends_file ? "the file" : "the line", " ends inside a JSON ",
                           in_string ? "string" : "value", reach_of(record)));
    if (says("unexpected '}'; expected string") || says("unexpected ','")) cause += " (a comma too many?)";
    throw InputError(at_true_line(cause, record.place.line) + reach_of(record));
  }
}

}  // namespace lathe::detail::json_text
