// Finds a table's header, and from it the separator, under whatever a spreadsheet has put above it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/data/readers/csv_cells.hpp>
#include <lathe/data/readers/shapes.hpp>
#include <lathe/data/readers/text_stream.hpp>
#include <lathe/io/detail/ascii.hpp>

namespace lathe::detail::csv {

inline constexpr std::string_view separators = ",;\t|";

/// The header ends within this much of a file, and starts within so many lines that are not blank.
inline constexpr std::size_t head_size = 256 << 10, max_header_line = 32;

/// A line that may be the header.
struct Header {
  std::size_t offset = 0;
  Scan row;
  Dialect dialect;
  std::vector<std::string> names;        // up to the last that is not blank
  const shapes::Shape* shape = nullptr;  // null if the names give none
  bool has_title = false;
  bool heads_rows = false;     // it has several cells, and most of the next rows have as many
  std::size_t rows_below = 0;  // of the few that were looked at
  bool is_markdown = false;
};

/// The separator that a first line such as `sep=;` gives Excel.
inline std::optional<char> declared_separator(std::string_view head) {
  std::string_view line = head.substr(0, first_line_size(head));
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || !is_name(line.substr(0, 4), "sep=") || line[4] == '"' || (line[4] & 0x80) != 0)
    return std::nullopt;
  if (line.find_first_not_of(",;\t|\" ", 5) != std::string_view::npos) return std::nullopt;
  return line[4];
}

inline bool has_space_after_each(std::string_view line, char separator) {
  line = line.substr(0, line.find_last_not_of(std::string{separator, ' '}) + 1);
  for (std::size_t at = line.find(separator); at != std::string_view::npos; at = line.find(separator, at + 1))
    if (line[at + 1] != ' ') return false;
  return line.find(separator) != std::string_view::npos;
}

inline Header header_at(std::string_view head, std::size_t offset, char separator, const RowShapes& shapes) {
  Header header;
  header.offset = offset;
  const std::string_view text = head.substr(offset);
  header.row = scan(text, {.separator = separator, .padded = true}, &header.names);
  header.names.resize(std::min(header.row.width, max_columns));
  for (std::string& name : header.names) name = trim_blanks(name);
  header.dialect = {.separator = header.row.cells > 1 ? separator : no_separator,
                    .padded = has_space_after_each(text.substr(0, header.row.size), separator)};
  if (header.row.fault != Fault::none) return header;
  header.shape = shapes.shape_of(header.names);

  const std::string_view below = text.substr(std::min(header.row.size + 1, text.size()));
  const std::string_view next_line = below.substr(0, first_line_size(below));
  header.is_markdown = separator == '|' && next_line.find("--") != std::string_view::npos &&
                       next_line.find_first_not_of("|-:+ ") == std::string_view::npos;
  for (const bool quoting : {true, false}) {
    if (header.names.size() < 2 || (!quoting && separator != '\t')) break;
    const Survey rows = survey(below, head.size() < head_size, {separator, quoting, header.dialect.padded},
                               header.names.size(), /*most_rows=*/8);
    header.heads_rows = header.heads_rows || 4 * rows.misfits < rows.rows;
    header.rows_below = std::max(header.rows_below, rows.rows);
  }
  return header;
}

/// The first line whose names give a row shape, else the one that looks most like a header. `head` is at most
/// `head_size` long. Nothing if it is blank.
inline std::optional<Header> find_header(std::string_view head, std::string_view candidates,
                                         const RowShapes& shapes) {
  const auto rank = [](const Header& header) {
    if (header.shape == nullptr) return header.heads_rows ? 1 : 0;
    // A title such as "Messages" is a column's name too, so one name alone is the weaker sign.
    return header.heads_rows || !header.shape->second_key.empty() ? 3 : 2;
  };
  const std::string blanks = " \t" + std::string(candidates);
  std::optional<Header> best;
  std::size_t lines = 0, widest_above = 0;
  for (std::size_t offset = 0; offset < head.size() && lines < max_header_line;
       offset += first_line_size(head.substr(offset)) + 1) {
    const std::string_view line = head.substr(offset, first_line_size(head.substr(offset)));
    if (line.find_first_not_of(blanks) == std::string_view::npos) continue;
    std::size_t widest = widest_above;
    for (const char separator : candidates) {
      Header header = header_at(head, offset, separator, shapes);
      header.has_title = lines > 0;
      const auto filled = static_cast<std::size_t>(
          std::ranges::count_if(header.names, [](const std::string& name) { return !name.empty(); }));
      widest = std::max(widest, filled);
      // Below a line that is as wide, a cell that says "text" is more likely data than a name.
      if (header.shape != nullptr && header.shape->second_key.empty() &&
          widest_above >= std::max<std::size_t>(filled, 2))
        header.shape = nullptr;
      if (!best || rank(header) > rank(*best) ||
          (rank(header) == rank(*best) && offset == best->offset && header.row.cells > best->row.cells))
        best = std::move(header);
    }
    if (rank(*best) == 3) break;
    widest_above = widest;
    ++lines;
  }
  return best;
}

}  // namespace lathe::detail::csv
