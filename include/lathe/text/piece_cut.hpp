// Where a long text can be cut, so that its pieces have the same tokens as the whole.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include <lathe/text/tokenizer/unicode.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// Whether the byte at `gap` stands between two characters whose tokens never take it in.
/// Brackets may belong to an added token, and Mistral Nemo joins a slash to the newline before it.
inline bool is_lone_gap(std::string_view text, std::size_t gap) {
  const auto is_neutral = [&](std::size_t at, std::string_view risky) {
    const Utf8Step next = read_utf8(text.substr(at));
    return next.kind == Utf8Step::character && !is_white_space(next.code) && next.code != U'▁' &&
           risky.find(text[at]) == std::string_view::npos;
  };
  return gap > 0 && gap + 1 < text.size() && is_neutral(character_start(text, gap - 1), ">]") &&
         is_neutral(gap + 1, "<[/");
}

/// The last cut before a space between two visible characters, or else after a line break between two.
/// That is second best, as a vocabulary with no pre-tokenizer may have tokens that span a line break; Llama's
/// has none. `text` may end inside a character.
inline std::optional<std::size_t> last_piece_cut(std::string_view text) {
  for (const char gap : {' ', '\n'}) {
    for (auto at = text.rfind(gap); at != std::string_view::npos && at > 0; at = text.rfind(gap, at - 1)) {
      if (is_lone_gap(text, at)) return gap == ' ' ? at : at + 1;
    }
  }
  return std::nullopt;
}

}  // namespace lathe::detail
