// Reads JSON Lines, arrays, indented objects, and an object that wraps the list of rows.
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
#include <lathe/data/readers/json_text.hpp>
#include <lathe/data/readers/record.hpp>
#include <lathe/data/readers/shapes.hpp>
#include <lathe/data/readers/text_stream.hpp>

namespace lathe::detail {

class JsonReader final : public RecordReader {
 public:
  /// The layout is told from this much of the text.
  static constexpr std::size_t head_size = 4 << 20;

  JsonReader(TextStream text, RowShapes shapes, const Log& log)
      : text_(std::move(text)), shapes_(std::move(shapes)) {
    text_.skip_blank_lines();
    const std::string_view head = text_.head(head_size), start = without_leading_blanks(head);
    if (start.empty()) return;
    const std::string_view after_line = start.substr(first_line_size(start));
    if (!start.starts_with('{') && !start.starts_with('[') && start.find("\n{\"") == std::string_view::npos) {
      if (json_text::is_comment_or_fence(start) &&
          (after_line.starts_with("\n[") || after_line.starts_with("\n{")))
        text_.refuse(cat(json_text::comment_cause, "; remove the line before the data"));
      text_.refuse(
          "is not JSON Lines or a JSON array; if it is CSV or plain text, pass --data-format csv or text");
    }
    if (start.starts_with('{') && enter_wrapped_list(head, log)) {
      by_lines_ = false;
    } else {
      // A first object that is open at its line's end is either indented JSON or a broken line of JSON Lines.
      const std::string_view first =
          start.starts_with('{') ? start.substr(0, json_text::measure(start).size) : "";
      const bool is_indented =
          first.size() > first_line_size(start) && first.find("\n{\"") == std::string_view::npos;
      by_lines_ = !start.starts_with('[') && !is_indented;
    }
    if (!by_lines_) skip_to_value();
  }

  std::optional<Record> next() override { return by_lines_ ? next_line() : next_value(); }

  std::vector<RowContent> rows_of(const Record& record) const override {
    return shapes_.read(json_text::parse(record, text_.encoding()));
  }

 private:
  std::optional<Record> next_line() {
    if (text_.at_end()) return std::nullopt;
    Record record =
        text_.take(without_trailing_blanks(text_.measured(first_line_size, "does it lack line ends?")));
    text_.skip_blank_lines();
    record.ends_file = text_.at_end();
    return record;
  }

  std::optional<Record> next_value() {
    if (text_.at_end()) {
      if (!std::exchange(in_array_, false)) return std::nullopt;
      return Record{.text = {}, .place = {.line = last_line_}};
    }
    json_text::Extent extent;
    const auto measure = [&](std::string_view text) { return (extent = json_text::measure(text)).size; };
    Record record =
        text_.take(without_trailing_blanks(text_.measured(measure, "is a bracket or a quote left open?")));
    last_line_ = text_.line();
    if (extent.open_brackets > 0) in_array_ = false;  // it has swallowed the rest, and takes the blame alone
    skip_to_value();
    record.ends_file = text_.at_end();

    ++count_;
    const std::int64_t line = record.place.line;
    const bool shares_line =
        std::exchange(first_line_, line) == line || (text_.line() == line && !record.ends_file);
    if (shares_line) record.place.row = count_;
    return record;
  }

  /// Passes blanks, commas, and the brackets of arrays of rows.
  void skip_to_value() {
    for (;;) {
      const std::string_view text = text_.head(64);
      std::size_t size = 0;
      bool bracket = false;
      for (; size < text.size() && !(bracket && wrapped_list_); ++size) {
        if (text[size] == (in_array_ ? ']' : '[')) {
          in_array_ = !in_array_;
          bracket = true;
        } else if (!is_blank_byte(text[size]) && text[size] != ',') {
          break;
        }
      }
      if (size == 0 && text.starts_with(utf8_mark)) size = utf8_mark.size();
      if (size == 0) return;
      if (bracket) last_line_ = text_.line() + line_ends_in(without_trailing_blanks(text.substr(0, size)));
      text_.skip_filler(size);
      if (bracket && wrapped_list_) return leave_wrapper();
    }
  }

  static bool is_list_of_rows(std::string_view value) {
    if (!json_text::starts_list_of_objects(value)) return false;
    const auto names_speaker = [](const std::string& key) {
      return is_name(key, "role") || is_name(key, "from");
    };
    return std::ranges::none_of(json_text::outline(value.substr(value.find('{') + 1)).keys, names_speaker);
  }

  /// Moves into the list of {"data": [...]}, if the file's one object is no row itself.
  bool enter_wrapped_list(std::string_view head, const Log& log) {
    const json_text::Outline object = json_text::outline(head.substr(head.find('{') + 1));
    if (!object.rest.empty() || shapes_.shape_of(object.keys) != nullptr) return false;
    std::size_t offset = 0;
    for (std::size_t i = 0; i < object.keys.size(); ++i) {
      if (!is_list_of_rows(object.values[i])) continue;
      if (wrapped_list_) refuse_second_list(object.keys[i]);
      wrapped_list_ = describe_column(object.keys[i]);
      offset = static_cast<std::size_t>(object.values[i].data() - head.data());
    }
    if (!wrapped_list_) return false;
    log(cat("the rows are taken from the list ", *wrapped_list_));
    text_.skip(offset + 1);
    in_array_ = true;
    return true;
  }

  /// What follows a long list could not be seen from its start.
  void leave_wrapper() {
    const std::string_view tail = text_.head(head_size);
    const json_text::Outline object = json_text::outline(tail);
    for (std::size_t i = 0; i < object.keys.size(); ++i)
      if (is_list_of_rows(object.values[i])) refuse_second_list(object.keys[i]);
    if (!object.closed || !object.rest.empty() || tail.size() == head_size)
      text_.refuse(cat("line ", text_.line(), ": after the list ", *wrapped_list_,
                       ", the object that holds it must end, and the file with it"));
    text_.skip(tail.size());
  }

  [[noreturn]] void refuse_second_list(std::string_view key) const {
    text_.refuse(cat("holds two lists that could be its rows, ", *wrapped_list_, " and ",
                     describe_column(key), "; save the one that you want as a file of its own"));
  }

  TextStream text_;
  RowShapes shapes_;
  bool by_lines_ = true, in_array_ = false;
  std::optional<std::string> wrapped_list_;  // its key, as messages show it
  std::int64_t count_ = 0;
  std::int64_t first_line_ = 0, last_line_ = 1;  // where the last record starts, and where text was last seen
};

}  // namespace lathe::detail
