// Puts text into HTML so that it stays text.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <lathe/io/json.hpp>

#include "terminal.hpp"

namespace cli::reporting {

/// Bytes that are not UTF-8, as a path may have, become U+FFFD.
inline std::string json_text(const lathe::Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, lathe::Json::error_handler_t::replace);
}

/// For an element's content. Control characters are spelled out.
inline std::string escaped(std::string_view text) {
  const auto valid = lathe::Json::parse(json_text(text)).get<std::string>();
  std::string html;
  for (const char letter : printable(valid)) {
    html += letter == '&'   ? "&amp;"
            : letter == '<' ? "&lt;"
            : letter == '>' ? "&gt;"
                            : std::string_view(&letter, 1);
  }
  return html;
}

/// For a script element, in which only `<` can end it or start a comment.
inline std::string script_json(const lathe::Json& value) {
  std::string html;
  for (const char letter : json_text(value)) html += letter == '<' ? "\\u003c" : std::string_view(&letter, 1);
  return html;
}

/// `tag` is the element's name, and then any attributes. Neither argument is escaped.
inline std::string element(const std::string& tag, const std::string& html) {
  return '<' + tag + '>' + html + "</" + tag.substr(0, tag.find(' ')) + '>';
}

/// The classes of a run's lines: each colour, then each again with another dash.
inline std::string line_style(std::size_t run) {
  constexpr std::size_t colours = 7, dashes = 3;
  return "colour" + std::to_string(run % colours) + " dash" + std::to_string(run / colours % dashes);
}

/// A run's name, after a piece of its line.
inline std::string run_label(std::size_t run, const std::string& name) {
  return element("i class='key " + line_style(run) + '\'', "") + element("bdi", escaped(name));
}

}  // namespace cli::reporting
