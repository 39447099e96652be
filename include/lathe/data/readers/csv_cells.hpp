// Cuts one row of CSV or TSV into cells, by RFC 4180.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/data/readers/record.hpp>

namespace lathe::detail::csv {

/// In a table of one column, a comma is text.
inline constexpr char no_separator = '\n';

struct Dialect {
  char separator = ',';
  bool quoting = true;  // a quote at a cell's start opens it
  bool padded = false;  // spaces after a separator are not part of the cell
};

enum class Fault { none, open_quote, text_after_quote };

struct Scan {
  std::size_t size = 0;  // without the line feed that ends the row
  std::size_t cells = 0;
  std::size_t width = 0;  // the cells up to the last one that is not blank
  Fault fault = Fault::none;
  std::size_t faulty_cell = 0;  // from 1
  // What tells a writer that quotes cells from one that does not.
  bool has_quoted_cell = false, has_doubled_quote = false, has_bare_quote = false;
};

/// Scans the row that starts `text`. Its first `max_columns` cells go to `cells`, unless that is null.
inline Scan scan(std::string_view text, const Dialect& dialect, std::vector<std::string>* cells = nullptr) {
  Scan row;
  std::size_t at = 0;
  for (bool more = true; more; ++at) {
    std::string* cell = cells != nullptr && row.cells < max_columns ? &cells->emplace_back() : nullptr;
    ++row.cells;
    const auto blame = [&](Fault fault) {
      if (row.fault != Fault::none) return;
      row.fault = fault;
      row.faulty_cell = row.cells;
    };
    while (dialect.padded && row.cells > 1 && at < text.size() && text[at] == ' ') ++at;

    const bool is_quoted = dialect.quoting && at < text.size() && text[at] == '"';
    if (is_quoted) {
      row.has_quoted_cell = true;
      const std::size_t begin = ++at;
      for (; at < text.size(); ++at) {
        if (text[at] == '"') {
          if (at + 1 == text.size() || text[at + 1] != '"') break;
          row.has_doubled_quote = true;
          ++at;
        }
        if (cell != nullptr) cell->push_back(text[at]);
      }
      if (at > begin) row.width = row.cells;
      if (at == text.size()) {
        blame(Fault::open_quote);
      } else {
        ++at;
      }
    }

    const std::size_t begin = at;
    bool is_blank = true;
    for (; at < text.size() && text[at] != '\n' && text[at] != dialect.separator; ++at) {
      is_blank = is_blank && text[at] == ' ';
      row.has_bare_quote = row.has_bare_quote || text[at] == '"';
    }
    if (!is_blank) row.width = row.cells;
    if (is_quoted && !is_blank) blame(Fault::text_after_quote);
    if (!is_quoted && cell != nullptr) cell->assign(text.substr(begin, at - begin));
    row.size = at;
    more = at < text.size() && text[at] != '\n';
  }
  return row;
}

/// Whether the row has a cell for each column, and only blank ones beyond.
inline bool fits(const Scan& row, std::size_t columns) {
  return row.fault == Fault::none && row.cells >= columns && row.width <= columns;
}

/// What the first rows of a text have in common.
struct Survey {
  std::size_t rows = 0, misfits = 0;
  bool has_doubled_quote = false, has_bare_quote = false;
};

/// If `text` is only the start of a file, its last row may be cut and does not count.
inline Survey survey(std::string_view text, bool is_whole, const Dialect& dialect, std::size_t columns,
                     std::size_t most_rows) {
  Survey all;
  while (!text.empty() && all.rows < most_rows) {
    const Scan row = scan(text, dialect);
    if (row.size == text.size() && !is_whole && (all.rows > 0 || row.fault == Fault::none)) break;
    text.remove_prefix(std::min(row.size + 1, text.size()));
    if (row.width == 0) continue;
    ++all.rows;
    all.misfits += fits(row, columns) ? 0 : 1;
    all.has_doubled_quote = all.has_doubled_quote || row.has_doubled_quote;
    all.has_bare_quote = all.has_bare_quote || row.has_bare_quote;
  }
  return all;
}

}  // namespace lathe::detail::csv
