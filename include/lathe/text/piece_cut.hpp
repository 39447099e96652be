// Where a long text can be cut, so that its pieces have the same tokens as the whole.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include <lathe/text/tokenizer/unicode.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// Whether the white space in [begin, end) stands between two characters whose tokens never take it in.
/// Brackets may belong to an added token, and Mistral Nemo joins a slash to the newline before it.
inline bool is_lone_gap(std::string_view text, std::size_t begin, std::size_t end) {
  const auto is_neutral = [&](std::size_t at, std::string_view risky) {
    const Utf8Step next = read_utf8(text.substr(at));
    return next.kind == Utf8Step::character && !is_white_space(next.code) && next.code != U'▁' &&
           risky.find(text[at]) == std::string_view::npos;
  };
  return begin > 0 && end < text.size() && is_neutral(character_start(text, begin - 1), ">]") &&
         is_neutral(end, "<[/");
}

/// The last cut after a line break between two visible characters, or else before a space between two.
/// `text` may end inside a character.
inline std::optional<std::size_t> last_piece_cut(std::string_view text) {
  constexpr std::size_t none = std::string_view::npos;
  for (std::size_t at = text.rfind('\n'); at != none && at > 0; at = text.rfind('\n', at - 1)) {
    if (is_lone_gap(text, at, at + 1)) return at + 1;
  }
  for (std::size_t at = text.rfind(' '); at != none && at > 0; at = text.rfind(' ', at - 1)) {
    if (is_lone_gap(text, at, at + 1)) return at;
  }
  return std::nullopt;
}

}  // namespace lathe::detail
