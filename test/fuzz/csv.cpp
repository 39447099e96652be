// The CSV reader, and with it the choice of format, the decoders and the other readers of text.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <lathe/data/readers/open.hpp>

#include "fuzz/property.hpp"

namespace lathe::fuzz {
namespace {

constexpr const char* file_name = "the-input";

struct Outcome {
  std::vector<detail::RowContent> rows;
  std::vector<std::int64_t> lines;  // of every record
  std::size_t faults = 0;

  bool operator==(const Outcome&) const = default;
};

/// Nothing if the whole file is refused.
std::optional<Outcome> read(std::string_view bytes, std::optional<DataFormat> format,
                            std::size_t step = detail::ByteSource::block_size) {
  return unless_refused(file_name, [&] {
    Outcome outcome;
    const auto reader = detail::open_records(std::make_unique<detail::MemoryBytes>(bytes, step), file_name,
                                             {.data_format = format}, log_nothing);
    while (const auto record = reader->next()) {
      outcome.lines.push_back(record->place.line);
      auto rows = unless_refused("", [&] { return reader->rows_of(*record); });
      require(!rows || !rows->empty(), "a record gives a row or a cause");
      if (!rows) ++outcome.faults;
      if (rows) outcome.rows.insert(outcome.rows.end(), rows->begin(), rows->end());
    }
    require(std::ranges::is_sorted(outcome.lines), "records come in the order of their lines");
    for (const auto& row : outcome.rows)
      if (const auto* text = std::get_if<detail::TextRow>(&row))
        require(!detail::first_invalid_utf8(text->prompt) && !detail::first_invalid_utf8(text->completion),
                "rows hold valid UTF-8");
    return outcome;
  });
}

std::string replaced(std::string_view text, char letter, std::string_view by) {
  std::string result;
  for (const char next : text) result += next == letter ? by : std::string_view(&next, 1);
  return result;
}

/// Cuts `text` into cells at each unit separator, and writes them as Python's csv module would.
void check_round_trip(std::string_view text, char separator) {
  std::string table = std::string("id") + separator + "prompt" + separator + "completion\n";
  const auto take_cell = [&] {
    const std::string cell(text.substr(0, text.find('\x1F')));
    text.remove_prefix(std::min(cell.size() + 1, text.size()));
    const bool is_plain = cell.find_first_of(std::string{separator, '"', '\n'}) == std::string::npos;
    table += separator + (is_plain ? cell : '"' + replaced(cell, '"', "\"\"") + '"');
    return cell;
  };
  std::vector<detail::RowContent> rows;
  while (!text.empty()) {
    table += '1';
    rows.emplace_back(detail::TextRow{take_cell(), take_cell()});  // braces keep the order
    table += '\n';
  }
  const auto outcome = read(table, DataFormat::csv);
  require(outcome.has_value(), "a table that is written properly is not refused");
  const auto is_chat = [](const auto& row) { return std::holds_alternative<detail::ChatRow>(row); };
  const bool may_spell_turns = table.find("[{\"\"") != std::string::npos;
  require(outcome->rows == rows ||
              (may_spell_turns && (outcome->faults > 0 || std::ranges::any_of(outcome->rows, is_chat))),
          "cells come back as they were written");
}

void check(std::string_view bytes) {
  const auto as_csv = read(bytes, DataFormat::csv);
  require(read(bytes, DataFormat::csv, 1 + bytes.size() % 7) == as_csv, "a pipe's blocks change nothing");
  read(bytes, DataFormat::tsv);
  read(bytes, std::nullopt);
  if (detail::first_invalid_utf8(bytes) ||
      bytes.find_first_of(std::string_view("\r\0", 2)) != std::string_view::npos)
    return;
  if (as_csv)
    require(read(replaced(bytes, '\n', "\r\n"), DataFormat::csv) == as_csv, "line ends change nothing");
  check_round_trip(bytes, detail::csv::separators[bytes.size() % detail::csv::separators.size()]);
}

}  // namespace
}  // namespace lathe::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  lathe::fuzz::check(lathe::fuzz::as_text(data, size));
  return 0;
}
