// Character classes and normal forms, as the `tokenizers` library has them.
//
// Its parts follow different versions of Unicode, and none follows that of PCRE2 or utf8proc.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <utf8proc.h>

#include <lathe/text/tokenizer/piece.hpp>
#include <lathe/text/tokenizer/unicode_tables.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

inline const CodeRange* find_range(std::span<const CodeRange> ranges, char32_t code) {
  if (code < ranges.front().first) return nullptr;
  const auto range = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
  return range != ranges.end() && range->first <= code ? &*range : nullptr;
}

/// `code`, or if its category depends on the version of Unicode, a character whose category does not.
inline char32_t stand_in(char32_t code) {
  const CodeRange* range = find_range(reclassified_characters, code);
  return range != nullptr ? range->stand_in : code;
}

inline const utf8proc_property_t& properties(char32_t code) {
  return *utf8proc_get_property(static_cast<utf8proc_int32_t>(code));
}

inline bool has_category(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const int category = properties(stand_in(code)).category;
  return category >= first && category <= last;
}

inline bool is_numeric(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  return has_category(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO) ||
         find_range(newer_digits, code) != nullptr;
}

inline bool is_white_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

/// `\w` of Unicode's standard for regular expressions.
inline bool is_word_character(char32_t code) {
  static constexpr CodeRange joiners_and_enclosed_letters[] = {
      {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
  return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) ||
         find_range(joiners_and_enclosed_letters, code) != nullptr;
}

/// The step that brings text to NFC, NFD, NFKC or NFKD.
///
/// It works a cluster at a time (a character and what may attach to it), to keep origins exact.
class NormalForm {
 public:
  NormalForm(bool compose, bool compatible) : compose_(compose), compatible_(compatible) {}

  void operator()(Piece piece, const PieceSink& sink) const {
    const std::string_view text = piece.text;
    Rewriter rewriter(piece);
    std::vector<utf8proc_int32_t> cluster;
    std::size_t cluster_begin = 0;
    const auto close_cluster = [&](std::size_t end) {
      if (cluster.empty()) return;
      const std::string normal = normalize(cluster);
      if (normal != text.substr(cluster_begin, end - cluster_begin))
        rewriter.replace({cluster_begin, end}, normal);
      cluster.clear();
    };
    for (std::size_t at = 0; at < text.size();) {
      if (const std::size_t end = skip_ascii(text, at); end > at + 1) {  // only the last may take a mark
        close_cluster(at);
        at = end - 1;
      }
      const Utf8Step next = read_utf8(text.substr(at));
      if (is_left_alone(next.code, text.substr(at + next.size))) {
        close_cluster(at);
      } else {
        Parts parts;
        const auto decomposed = decompose(next.code, parts);
        if (!may_attach(decomposed.front())) close_cluster(at);
        if (cluster.empty()) cluster_begin = at;
        cluster.insert(cluster.end(), decomposed.begin(), decomposed.end());
      }
      at += next.size;
    }
    close_cluster(text.size());
    sink(rewriter.finish());
  }

 private:
  using Parts = std::array<utf8proc_int32_t, 18>;  // U+FDFA has the longest decomposition

  static bool is_left_alone(char32_t code, std::string_view after) {
    if (code < 0x80) return after.empty() || static_cast<unsigned char>(after[0]) < 0x80;
    return find_range(never_normalized, code) != nullptr || stand_in(code) != code;
  }

  static bool may_attach(char32_t code) {
    const bool is_hangul_vowel_or_tail =
        (code >= 0x1161 && code <= 0x1175) || (code >= 0x11A8 && code <= 0x11C2);
    return is_hangul_vowel_or_tail || has_category(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
  }

  std::span<const utf8proc_int32_t> decompose(char32_t code, Parts& parts) const {
    const auto options =
        static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible_ ? UTF8PROC_COMPAT : 0));
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                               std::ssize(parts), options, nullptr);
    return std::span(parts).first(std::min<std::size_t>(count, parts.size()));
  }

  static int combining_class(char32_t code) { return properties(code).combining_class; }

  // utf8proc's ordering takes quadratic time, and libstdc++ 12's stable_sort makes Clang warn.
  static void sort_marks(std::span<utf8proc_int32_t> marks) {
    std::multimap<int, utf8proc_int32_t> sorted;
    for (const utf8proc_int32_t mark : marks) sorted.emplace(combining_class(mark), mark);
    std::ranges::transform(sorted, marks.begin(), [](const auto& entry) { return entry.second; });
  }

  std::string normalize(std::span<utf8proc_int32_t> cluster) const {
    for (auto marks = cluster.begin(); marks != cluster.end();) {
      const auto starter = std::ranges::find(marks, cluster.end(), 0, combining_class);
      if (starter - marks > 1) sort_marks({marks, starter});
      marks = starter == cluster.end() ? starter : starter + 1;
    }
    if (compose_) {
      const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
      cluster = cluster.first(utf8proc_normalize_utf32(cluster.data(), std::ssize(cluster), options));
    }
    std::string text;
    for (const utf8proc_int32_t code : cluster) append_utf8(text, code);
    return text;
  }

  bool compose_;
  bool compatible_;
};

}  // namespace lathe::detail
