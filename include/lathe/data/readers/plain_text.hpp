// Reads plain text: whole, in pieces that are tokenised one by one, or a row for each line.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/data/readers/encoding.hpp>
#include <lathe/data/readers/record.hpp>
#include <lathe/data/readers/text_stream.hpp>
#include <lathe/text/piece_cut.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

class WholeTextReader final : public RecordReader {
 public:
  static constexpr std::size_t piece_size = 256 << 10;

  explicit WholeTextReader(TextStream text) : text_(std::move(text)) {}

  std::optional<Record> next() override {
    const std::string_view text = text_.head(piece_size + longest_character);
    const bool is_last = text.size() < piece_size + longest_character;
    if (text.empty() || (!started_ && is_last && without_leading_blanks(text).empty())) return std::nullopt;
    Record record = text_.take(is_last ? text : text.substr(0, find_cut(text)));
    record.starts_file = !std::exchange(started_, true);
    record.ends_file = is_last;
    return record;
  }

  std::vector<RowContent> rows_of(const Record& record) const override {
    try {
      require_utf8(record.text, record.place.line, text_.encoding());
    } catch (const InputError& error) {
      throw InputError(error.what() + reach_of(record));
    }
    std::vector<RowContent> rows;
    rows.emplace_back(TextPiece{record.text, record.starts_file, record.ends_file});
    return rows;
  }

 private:
  static constexpr std::size_t longest_character = 4;

  /// Where a cut changes no token, or failing that between two characters.
  static std::size_t find_cut(std::string_view text) {
    constexpr std::size_t least = piece_size / 2;
    if (const auto cut = last_piece_cut(text.substr(least))) return least + *cut;
    for (std::size_t at = piece_size; at > piece_size - longest_character; --at)
      if (!is_continuation_byte(text[at])) return at;
    return piece_size;  // in invalid UTF-8
  }

  TextStream text_;
  bool started_ = false;
};

class LineReader final : public RecordReader {
 public:
  explicit LineReader(TextStream text) : text_(std::move(text)) {}

  std::optional<Record> next() override {
    text_.skip_blank_lines();
    if (text_.at_end()) return std::nullopt;
    return text_.take(text_.measured(first_line_size, "read the text whole, without --line-by-line"));
  }

  std::vector<RowContent> rows_of(const Record& record) const override {
    require_utf8(record.text, record.place.line, text_.encoding());
    std::vector<RowContent> rows;
    rows.emplace_back(TextRow{"", record.text});
    return rows;
  }

 private:
  TextStream text_;
};

}  // namespace lathe::detail
