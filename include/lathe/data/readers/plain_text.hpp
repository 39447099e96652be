// Reads plain text: whole, in pieces that are tokenised one by one, or a row for each line.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/data/readers/encoding.hpp>
#include <lathe/data/readers/record.hpp>
#include <lathe/data/readers/text_stream.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

class WholeTextReader final : public RecordReader {
 public:
  static constexpr std::size_t piece_size = 256 << 10;

  explicit WholeTextReader(TextStream text) : text_(std::move(text)) {}

  std::optional<Record> next() override {
    const std::string_view text = text_.head(piece_size + 2 * longest_character);
    const bool is_last = text.size() < piece_size + 2 * longest_character;
    if (text.empty() || (!started_ && is_last && without_leading_blanks(text).empty())) return std::nullopt;
    Record record = text_.take(is_last ? text : text.substr(0, find_cut(text)));
    record.starts_file = !std::exchange(started_, true);
    record.ends_file = is_last;
    return record;
  }

  std::vector<RowContent> rows_of(const Record& record) const override {
    require_utf8(record.text, record.place.line, text_.encoding());
    std::vector<RowContent> rows;
    rows.emplace_back(TextPiece{record.text, record.starts_file, record.ends_file});
    return rows;
  }

 private:
  static constexpr std::size_t longest_character = 4;

  /// Gives up in invalid UTF-8, where continuation bytes may run on.
  static std::size_t start_of_character(std::string_view text, std::size_t at) {
    for (std::size_t back = 0; back < longest_character; ++back)
      if (!is_continuation_byte(text[at - back])) return at - back;
    return at;
  }

  /// Whether the character that holds this byte is Unicode's white space, or a control character.
  static bool is_space_at(std::string_view text, std::size_t at) {
    const char32_t code = read_utf8(text.substr(start_of_character(text, at))).code;
    return code <= ' ' || code == 0x85 || code == 0xA0 || code == 0x1680 ||
           (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 || code == 0x202F ||
           code == 0x205F || code == 0x3000;
  }

  /// Pre-tokenisers split after a lone line feed and before a lone space, so a cut there changes no token.
  static std::size_t find_cut(std::string_view text) {
    for (const char gap : {'\n', ' '}) {
      for (std::size_t at = piece_size; at > piece_size / 2; --at)
        if (text[at] == gap && !is_space_at(text, at - 1) && !is_space_at(text, at + 1))
          return gap == '\n' ? at + 1 : at;
    }
    return start_of_character(text, piece_size);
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
