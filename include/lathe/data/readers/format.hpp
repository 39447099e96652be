// Tells a file's format from its name and its first bytes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/data/read_options.hpp>
#include <lathe/data/readers/csv_header.hpp>
#include <lathe/data/readers/json_text.hpp>
#include <lathe/data/readers/shapes.hpp>
#include <lathe/data/readers/text_stream.hpp>
#include <lathe/io/detail/ascii.hpp>
#include <lathe/io/json.hpp>

namespace lathe::detail {

/// By the extension, before any `.gz`.
inline std::optional<DataFormat> format_by_name(const fs::path& file) {
  using enum DataFormat;
  using Known = std::pair<std::string_view, DataFormat>;
  constexpr std::array known{Known{".json", json},      Known{".jsonl", json}, Known{".ndjson", json},
                             Known{".csv", csv},        Known{".tsv", tsv},    Known{".tab", tsv},
                             Known{".txt", text},       Known{".text", text},  Known{".md", text},
                             Known{".parquet", parquet}};
  fs::path name = ascii_lower_case(file.filename().string());
  if (name.extension() == ".gz") name = name.stem();
  for (const auto& [extension, format] : known)
    if (name.extension() == extension) return format;
  return std::nullopt;
}

/// Refuses what is known by its first bytes and cannot be read.
inline void refuse_foreign_format(std::string_view bytes, const std::string& name) {
  struct Foreign {
    std::string_view magic, format, fix;
    std::size_t offset = 0;
  };
  using namespace std::string_view_literals;
  constexpr std::string_view unpack = "unpack it first, or into a pipe",
                             convert = "save its rows as JSON Lines or CSV";
  constexpr std::array foreign{
      Foreign{"\x1F\x8B", "compressed with gzip twice", unpack},
      Foreign{"\x28\xB5\x2F\xFD", "compressed with zstd", unpack},
      Foreign{"\xFD\x37zXZ", "compressed with xz", unpack},
      Foreign{"1AY&SY", "compressed with bzip2", unpack, 4},
      Foreign{"ustar\0"sv, "a tar archive", "unpack it into a folder", 257},
      Foreign{"ustar  \0"sv, "a tar archive", "unpack it into a folder", 257},
      Foreign{"PK\x03\x04", "a zip archive or a spreadsheet", "unpack it, or save it as CSV"},
      Foreign{"\xD0\xCF\x11\xE0", "an Excel or Word file", convert},
      Foreign{"%PDF-", "a PDF file", "save its text as plain text"},
      Foreign{"{\\rtf", "rich text", "save it as plain text"},
      Foreign{"ARROW1", "an Arrow file", convert},
      Foreign{"\xFF\xFF\xFF\xFF", "an Arrow file", convert}};
  for (const auto& [magic, format, fix, offset] : foreign)
    if (bytes.substr(std::min(offset, bytes.size())).starts_with(magic))
      throw InputError(cat(name, ": is ", format, "; ", fix));
  refuse_lfs_pointer(bytes, name);
}

/// Without its mark, UTF-16 in a Latin script is valid UTF-8, and would be trained on.
inline void refuse_binary(TextStream& text) {
  const std::string_view head = text.head(1024);
  if (static_cast<std::size_t>(std::ranges::count(head, '\0')) > 1 + head.size() / 8)
    text.refuse("is full of NUL bytes, so it is not UTF-8 text; if it is UTF-16, pass --encoding utf-16le");
}

inline bool looks_like_json(std::string_view head) {
  const auto starts_object = [](std::string_view text) {
    return text.starts_with('{') && without_leading_blanks(text.substr(1)).starts_with('"');
  };
  head = without_leading_blanks(head);
  if (json_text::is_comment_or_fence(head) && !head.starts_with('#'))
    head = without_leading_blanks(head.substr(first_line_size(head)));
  if (starts_object(head) || json_text::starts_list_of_objects(head) || without_trailing_blanks(head) == "[]")
    return true;
  int lines = 0, objects = 0;  // JSON Lines may have a bad first line
  for (; lines < 8 && !head.empty();
       ++lines, head = without_leading_blanks(head.substr(first_line_size(head))))
    objects += starts_object(head) ? 1 : 0;
  return 2 * objects > lines;
}

/// For a file whose format the user has not chosen. Says so where the content overrules or replaces a name.
inline DataFormat detect_format(std::optional<DataFormat> named, std::string_view head,
                                const RowShapes& shapes, const ReadOptions& options, const Log& log) {
  if (named == DataFormat::json) return *named;
  if (looks_like_json(head)) {
    if (named) log("holds JSON, and is read as that in spite of its name; --data-format overrules this");
    return DataFormat::json;
  }
  if (named == DataFormat::csv || named == DataFormat::tsv) return *named;

  const auto header = csv::find_header(head, csv::separators, shapes);
  const bool has_rows = header && header->heads_rows && !header->is_markdown;
  // Prose, too, may have "text" between two commas.
  const bool has_header =
      header && header->shape != nullptr && !header->is_markdown &&
      (header->shape->second_key.empty() ? has_rows && !header->has_title : has_rows || !header->has_title);
  if (has_header || csv::declared_separator(head) || (!named && !options.columns.empty())) {
    if (named) log("holds a table, and is read as that in spite of its name; --data-format overrules this");
    return DataFormat::csv;
  }
  if (has_rows && !header->has_title && header->rows_below > 1) {
    log("is read as plain text, though it looks like a table; for that, pass --data-format csv and "
        "--columns");
  } else if (!named && header && !options.line_by_line) {
    log("is read as plain text, as it is neither JSON nor a table with known columns");
  }
  return DataFormat::text;
}

}  // namespace lathe::detail
