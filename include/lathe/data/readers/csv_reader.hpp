// Reads CSV and TSV. Every cell is text, exactly as it is written.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/data/read_options.hpp>
#include <lathe/data/readers/csv_cells.hpp>
#include <lathe/data/readers/csv_header.hpp>
#include <lathe/data/readers/encoding.hpp>
#include <lathe/data/readers/record.hpp>
#include <lathe/data/readers/shapes.hpp>
#include <lathe/data/readers/text_stream.hpp>
#include <lathe/io/json.hpp>

namespace lathe::detail {

class CsvReader final : public RecordReader {
 public:
  /// `format` is csv or tsv. If the user has `chosen` it, csv always has quoting and tsv always has tabs.
  CsvReader(TextStream text, RowShapes shapes, Log log, DataFormat format, bool chosen)
      : text_(std::move(text)),
        shapes_(std::move(shapes)),
        log_(std::move(log)),
        tsv_is_chosen_(chosen && format == DataFormat::tsv) {
    text_.skip_blank_lines();
    if (text_.head(3) == "```")
      text_.refuse("starts with a Markdown fence; remove it, and the one at the end");
    std::string candidates(tsv_is_chosen_ ? "\t" : csv::separators);
    if (const auto declared = csv::declared_separator(text_.head(csv::head_size))) {
      candidates.assign(1, *declared);
      text_.skip(first_line_size(text_.head(csv::head_size)));
    }
    const std::string_view head = text_.head(csv::head_size);
    const auto header = csv::find_header(head, candidates, shapes_);
    if (!header) {
      if (head.size() == csv::head_size)
        text_.refuse(cat("has no header in its first ", csv::head_size >> 10, " KiB"));
      text_.skip(head.size());
      return;
    }
    take_header(*header, head);
    const bool has_tabs =
        dialect_.separator == '\t' || (dialect_.separator == csv::no_separator && format == DataFormat::tsv);
    knows_quoting_ = !has_tabs || header->row.has_quoted_cell || (chosen && format == DataFormat::csv);
  }

  std::optional<Record> next() override {
    for (;;) {
      text_.skip_blank_lines(dialect_.separator);
      if (text_.at_end()) return std::nullopt;
      if (!knows_quoting_) learn_quoting();
      csv::Scan row;
      const auto measure = [&](std::string_view text) { return (row = csv::scan(text, dialect_)).size; };
      const std::string_view text = text_.measured(measure, "is a quote left open?");
      const bool repeats_header = text == header_text_ && names_.size() > 1;
      if (repeats_header && !std::exchange(has_repeated_header_, true))
        log_(cat("line ", text_.line(), " repeats the header, and such lines are not taken as rows"));
      const bool is_blank = row.width == 0 && row.cells > 1 && row.fault == csv::Fault::none;
      if (!repeats_header && !is_blank) return text_.take(text);
      text_.skip_filler(text.size());
    }
  }

  std::vector<RowContent> rows_of(const Record& record) const override {
    require_utf8(record.text, record.place.line, text_.encoding());
    std::vector<std::string> cells;
    const csv::Scan scan = csv::scan(record.text, dialect_, &cells);
    if (!csv::fits(scan, names_.size())) throw InputError(why_unfit(scan) + reach_of(record));
    Json row = Json::object();
    for (std::size_t i = 0; i < names_.size(); ++i)
      if (!names_[i].empty()) row[std::string(names_[i])] = std::move(cells[i]);
    return shapes_.read_standard(row);
  }

 private:
  void take_header(const csv::Header& header, std::string_view head) {
    const std::string_view above = head.substr(0, header.offset);
    const std::int64_t line = text_.line() + line_ends_in(above);
    header_text_ = head.substr(header.offset, header.row.size);
    try {
      if (header.offset + header.row.size == csv::head_size)
        throw InputError(cat("the header does not end within the limit of ", csv::head_size >> 10, " KiB"));
      if (header.row.width > max_columns)
        throw InputError(
            cat("the header has ", header.row.width, " columns, and the limit is ", max_columns));
      if (header.row.fault != csv::Fault::none) throw InputError(why_unfit(header.row));
      if (header.is_markdown) throw InputError("this is a Markdown table; save it as CSV");
      require_utf8(header_text_, line, text_.encoding());
      names_ = shapes_.table_names(header.names);
    } catch (const InputError& error) {
      text_.refuse(cat("line ", line, ": ", error.what()));
    }
    if (header.has_title) {
      const std::string blanks = std::string(" \t\n") + header.dialect.separator;
      const auto line_at = [&](std::size_t at) { return text_.line() + line_ends_in(above.substr(0, at)); };
      const auto first = line_at(above.find_first_not_of(blanks)),
                 last = line_at(above.find_last_not_of(blanks));
      log_(cat(first == last ? cat("line ", first, " is") : cat("lines ", first, " to ", last, " are"),
               " taken as a title, and line ", line, " as the header"));
    }
    dialect_ = header.dialect;
    text_.skip(header.offset + header.row.size);
  }

  /// Spreadsheets and Python quote the cells of TSV as in CSV, and other programs write quotes as they come.
  /// Both read alike up to the first cell that starts with a quote. The rows from there on show which it is.
  void learn_quoting() {
    const std::string_view line = text_.measured(first_line_size, "does it lack line ends?");
    if (line.find('"') == std::string_view::npos) return;
    if (!csv::scan(line, dialect_).has_quoted_cell) {
      has_bare_quote_ = true;
      return;
    }
    const std::size_t sample_size = line.size() + csv::head_size;
    const std::string_view sample = text_.head(sample_size);
    const auto survey = [&](bool quoting) {
      return csv::survey(sample, sample.size() < sample_size, {dialect_.separator, quoting, dialect_.padded},
                         names_.size(), sample_size);
    };
    const csv::Survey quoted = survey(true), literal = survey(false);
    knows_quoting_ = true;
    if (quoted.misfits != literal.misfits) {
      dialect_.quoting = quoted.misfits < literal.misfits;
    } else if (quoted.has_doubled_quote != (has_bare_quote_ || quoted.has_bare_quote)) {
      dialect_.quoting = quoted.has_doubled_quote;
    } else {
      dialect_.quoting = !tsv_is_chosen_;
      log_(cat("line ", text_.line(), ": the quotes round a cell are taken as ",
               dialect_.quoting ? "quoting, and removed; --data-format tsv keeps them"
                                : "text; --data-format csv removes them"));
    }
  }

  std::string why_unfit(const csv::Scan& row) const {
    if (row.fault == csv::Fault::open_quote)
      return cat("the quote that opens cell ", row.faulty_cell, " is never closed");
    if (row.fault == csv::Fault::text_after_quote)
      return cat("cell ", row.faulty_cell,
                 " goes on after its closing quote; in a quoted cell, write each quote twice");
    const bool is_short = row.cells < names_.size();
    const std::size_t cells = is_short ? row.cells : row.width;
    return cat("the row has ", cells, cells == 1 ? " cell" : " cells", " and the header has ", names_.size(),
               "; a cell that holds ", is_short ? "a line break" : "the separator", " must be in quotes");
  }

  TextStream text_;
  RowShapes shapes_;
  Log log_;
  bool tsv_is_chosen_;
  csv::Dialect dialect_;
  std::string header_text_;
  std::vector<std::string_view> names_;  // standard ones; empty for a column that is ignored
  bool knows_quoting_ = true, has_bare_quote_ = false, has_repeated_header_ = false;
};

}  // namespace lathe::detail
