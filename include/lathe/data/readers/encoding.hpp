// From text in any encoding, with any line ends, to UTF-8 with line feeds.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <ios>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <iconv.h>

#include <lathe/core/byte_order_mark.hpp>
#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/data/readers/bytes.hpp>
#include <lathe/io/detail/ascii.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// What does not decode becomes a byte that UTF-8 never has, so that only its own row is refused.
class DecodedBytes final : public ByteSource {
 public:
  DecodedBytes(Lookahead encoded, const std::string& encoding)
      : encoded_(std::move(encoded)),
        unit_(encoding.find("32") == 4   ? 4
              : encoding.find("16") == 4 ? 2
                                         : 1),  // as in UTF-16LE
        converter_(iconv_open("UTF-8", encoding.c_str())) {
    if (reinterpret_cast<std::intptr_t>(converter_) == -1)
      throw InputError(cat("--encoding ", encoding, ": unknown encoding; `iconv -l` lists the names, ",
                           "such as windows-1252, iso-8859-1, shift_jis and gb18030"));
  }

  ~DecodedBytes() override { iconv_close(converter_); }

  std::size_t read(std::span<char> out) override {
    constexpr std::size_t longest_character = 16;
    char* to = out.data();
    std::size_t room = out.size() - 1;
    while (to == out.data()) {
      const std::string_view input = encoded_.peek(longest_character);
      if (input.empty()) {
        iconv(converter_, nullptr, nullptr, &to, &room);  // some decoders hold a letter back for its accent
        break;
      }
      char* from = const_cast<char*>(input.data());
      std::size_t left = input.size();
      const bool stopped = iconv(converter_, &from, &left, &to, &room) == static_cast<std::size_t>(-1);
      // A character that is cut off may go on in the next block, unless it is all that is left.
      if (stopped && (errno == EILSEQ || (errno == EINVAL && left == input.size()))) {
        *to++ = '\xFF';
        left -= std::min(left, unit_);
      }
      encoded_.skip(input.size() - left);
    }
    return static_cast<std::size_t>(to - out.data());
  }

 private:
  Lookahead encoded_;
  std::size_t unit_;
  iconv_t converter_;
};

/// Turns CR LF and CR into LF.
class LineFeedBytes final : public ByteSource {
 public:
  explicit LineFeedBytes(Lookahead text) : text_(std::move(text)) {}

  std::size_t read(std::span<char> out) override {
    if (after_return_ && text_.peek(1).starts_with('\n')) text_.skip(1);
    const std::string_view input = text_.peek(1).substr(0, out.size());
    text_.skip(input.size());
    after_return_ = input.ends_with('\r');
    if (input.find('\r') == std::string_view::npos) return input.copy(out.data(), input.size());
    std::size_t size = 0;
    char before = 0;
    for (const char letter : input) {
      if (letter != '\n' || before != '\r') out[size++] = letter == '\r' ? '\n' : letter;
      before = letter;
    }
    return size;
  }

 private:
  Lookahead text_;
  bool after_return_ = false;
};

/// The encoding that a byte order mark names, else `chosen`. Empty for UTF-8. Consumes the mark.
inline std::string take_encoding(Lookahead& bytes, const std::string& chosen, const Log& log) {
  using namespace std::string_view_literals;
  using Sign = std::pair<std::string_view, std::string_view>;
  constexpr std::array marks{Sign{utf8_mark, ""}, Sign{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                             Sign{"\0\0\xFE\xFF"sv, "UTF-32BE"}, Sign{"\xFF\xFE", "UTF-16LE"},
                             Sign{"\xFE\xFF", "UTF-16BE"}};
  constexpr std::array json_starts{Sign{"{\0"sv, "UTF-16LE"}, Sign{"[\0"sv, "UTF-16LE"},
                                   Sign{"\0{"sv, "UTF-16BE"}, Sign{"\0["sv, "UTF-16BE"}};
  if (chosen.find('/') != std::string::npos)  // iconv's //IGNORE would drop text in silence
    throw InputError(cat("--encoding ", chosen, ": give the encoding's name alone"));
  const std::string name = ascii_lower_case(chosen);
  const bool is_legacy = !name.empty() && !name.starts_with("utf");
  const std::string_view head = bytes.head(ByteSource::block_size);
  for (const auto& [mark, encoding] : marks) {
    if (!head.starts_with(mark)) continue;
    if (is_legacy) log(cat("has a byte order mark, so --encoding ", chosen, " is not used"));
    bytes.skip(mark.size());
    return std::string(encoding);
  }
  if (name.empty()) {
    for (const auto& [start, encoding] : json_starts)
      if (head.starts_with(start)) return std::string(encoding);
  }
  const std::string_view lines =
      head.substr(0, head.size() < ByteSource::block_size ? head.size() : head.rfind('\n'));
  if (is_legacy && !first_invalid_utf8(lines) && std::ranges::any_of(lines, is_continuation_byte))
    log(cat("looks like UTF-8, but is read as ", chosen, " (--encoding)"));
  return name == "utf8" || name.starts_with("utf-8") ? "" : chosen;
}

/// Throws an InputError that holds the cause alone. `text` starts on `first_line`, and was decoded from
/// `encoding`, which is empty for UTF-8.
inline void require_utf8(std::string_view text, std::int64_t first_line, std::string_view encoding) {
  const auto invalid = first_invalid_utf8(text);
  if (!invalid) return;
  const auto lines_before = std::ranges::count(text.substr(0, *invalid), '\n');
  const std::string place = lines_before > 0 ? cat(" on line ", first_line + lines_before) : "";
  if (!encoding.empty()) throw InputError(cat("invalid ", encoding, place, "; is that the file's encoding?"));
  throw InputError(
      cat("invalid UTF-8: byte 0x", std::hex, std::uppercase, +static_cast<unsigned char>(text[*invalid]),
          place, "; the file must be saved as UTF-8, or its encoding named, as in --encoding windows-1252"));
}

}  // namespace lathe::detail
