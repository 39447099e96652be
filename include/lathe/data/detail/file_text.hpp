// From the bytes of a data file to UTF-8 text with plain line feeds.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

inline constexpr std::string_view utf8_byte_order_mark = "\xEF\xBB\xBF";

[[noreturn]] inline void refuse_data_format(std::string_view source, std::string_view format,
                                            std::string_view fix) {
  throw InputError(cat(source, ": is ", format, ", but data must be JSON Lines or a JSON array; ", fix));
}

inline void refuse_binary_data(std::string_view bytes, std::string_view source) {
  using namespace std::string_view_literals;
  struct Format {
    std::string_view magic, name, fix;
  };
  constexpr std::string_view unpack = "unpack it first", convert = "save its rows as JSON Lines",
                             recode = "save it as UTF-8";
  constexpr std::array formats{Format{"\x1F\x8B", "compressed with gzip", unpack},
                               Format{"\x28\xB5\x2F\xFD", "compressed with zstd", unpack},
                               Format{"\xFD\x37zXZ", "compressed with xz", unpack},
                               Format{"BZh91AY", "compressed with bzip2", unpack},
                               Format{"PK\x03\x04", "a zip archive or a spreadsheet", convert},
                               Format{"PAR1", "a Parquet file", convert},
                               Format{"ARROW1", "an Arrow file", convert},
                               Format{"\xFF\xFF\xFF\xFF", "an Arrow file", convert},
                               Format{"\xFF\xFE\0\0"sv, "UTF-32 text", recode},
                               Format{"\0\0\xFE\xFF"sv, "UTF-32 text", recode}};
  for (const Format& format : formats)
    if (bytes.starts_with(format.magic)) refuse_data_format(source, format.name, format.fix);
  refuse_lfs_pointer(bytes, source);
}

/// A broken code unit becomes a byte that UTF-8 never has, so that only its own row is refused.
inline std::string utf16_to_utf8(std::string_view bytes, std::endian order) {
  constexpr char broken = '\xFF';
  const auto unit = [&, high = order == std::endian::big ? 0U : 1U](std::size_t i) -> char32_t {
    return static_cast<unsigned char>(bytes[2 * i + high]) << 8 |
           static_cast<unsigned char>(bytes[2 * i + 1 - high]);
  };
  std::string text;
  for (std::size_t i = 0, units = bytes.size() / 2; i < units; ++i) {
    const char32_t first = unit(i);
    if ((first & 0xF800) != 0xD800) {
      append_utf8(text, first);
    } else if (first < 0xDC00 && i + 1 < units && (unit(i + 1) & 0xFC00) == 0xDC00) {
      append_utf8(text, 0x10000 + ((first & 0x3FF) << 10 | (unit(++i) & 0x3FF)));
    } else {
      text += broken;
    }
  }
  if (bytes.size() % 2 != 0) text += broken;
  return text;
}

/// JSON strings hold no raw carriage return, so this never changes a value.
inline void normalize_line_ends(std::string& text) {
  std::size_t size = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r') {
      text[size++] = text[i];
    } else if (text[i + 1] != '\n') {
      text[size++] = '\n';
    }
  }
  text.resize(size);
}

/// Invalid UTF-8 stays in the result, for the row that holds it to be named.
inline std::string data_file_text(std::string bytes, std::string_view source) {
  using namespace std::string_view_literals;
  refuse_binary_data(bytes, source);
  const auto starts_with = [&](auto... starts) { return (bytes.starts_with(starts) || ...); };
  if (starts_with("\xFF\xFE"sv, "{\0"sv, "[\0"sv)) {
    bytes = utf16_to_utf8(bytes, std::endian::little);
  } else if (starts_with("\xFE\xFF"sv, "\0{"sv, "\0["sv)) {
    bytes = utf16_to_utf8(bytes, std::endian::big);
  }
  if (bytes.starts_with(utf8_byte_order_mark)) bytes.erase(0, utf8_byte_order_mark.size());
  normalize_line_ends(bytes);
  return bytes;
}

}  // namespace lathe::detail
