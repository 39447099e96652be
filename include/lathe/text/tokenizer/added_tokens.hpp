// Tokens that are found in the text as they are, before it is split into words.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <lathe/core/token.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/span.hpp>
#include <lathe/text/tokenizer/fields.hpp>
#include <lathe/text/tokenizer/piece.hpp>
#include <lathe/text/tokenizer/unicode.hpp>
#include <lathe/text/tokenizer/vocabulary.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// Bounds the work of finding added tokens, for each byte of text.
inline constexpr std::size_t max_added_token_bytes = 1024;

/// For a token that the user asks for.
inline void require_fit_to_add(const std::string& token) {
  if (token.empty() || token.size() > max_added_token_bytes || first_invalid_utf8(token))
    throw InputError(cat("the token ", describe_json(token), " cannot be added: it must be 1 to ",
                         max_added_token_bytes, " bytes of UTF-8"));
}

/// Where the white space that starts at `from` ends.
inline std::size_t skip_spaces(std::string_view text, std::size_t from) {
  while (from < text.size()) {
    const Utf8Step next = read_utf8(text.substr(from));
    if (!is_white_space(next.code)) break;
    from += next.size;
  }
  return from;
}

/// Where the white space that ends at `end` starts, looking no further back than `floor`.
inline std::size_t skip_spaces_back(std::string_view text, std::size_t end, std::size_t floor) {
  while (end > floor) {
    const std::size_t start = character_start(text, end - 1);
    if (!is_white_space(read_utf8(text.substr(start)).code)) break;
    end = start;
  }
  return end;
}

struct AddedToken {
  TokenId id;
  bool special;
  bool single_word;  ///< matches only between characters that are not of a word
  bool lstrip;       ///< takes in the white space before it
  bool rstrip;       ///< and after it
};

/// Finds the leftmost token of a set, and the longest of those that start there.
class TokenFinder {
 public:
  /// Of two tokens with one text, a special one wins, and else the first.
  void add(std::string_view text, const AddedToken& token) {
    if (text.empty()) return;
    starts_token_[static_cast<unsigned char>(text[0])] = true;
    std::size_t node = 0;
    for (const char byte : text) {
      node = edges_.try_emplace(edge(node, byte), nodes_.size()).first->second;
      if (node == nodes_.size()) nodes_.emplace_back();
    }
    if (!nodes_[node] || (token.special && !nodes_[node]->special)) nodes_[node] = token;
  }

  /// Hands on tokens and the text between them. `accept(token, its piece)` can leave a token as text.
  template <class Accept, class OnText, class OnToken>
  void split(Piece piece, const Accept& accept, const OnText& on_text, const OnToken& on_token) const {
    const std::string_view text = piece.text;
    std::size_t done = 0;
    std::size_t spaces_end = 0;  // so that a run of white space is scanned once, whatever matches in it
    for (std::size_t at = 0; (at = next_start(text, at)) < text.size();) {
      const auto [token, size] = longest_at(text.substr(at));
      ByteSpan span{at, at + size};
      at += std::max<std::size_t>(size, 1);
      if (token == nullptr || !accept(*token, piece.slice(span.begin, span.end))) continue;
      if (token->single_word && touches_word(text, span)) continue;
      if (token->lstrip) span.begin = std::max(skip_spaces_back(text, span.begin, done), done);
      if (token->rstrip) span.end = spaces_end = skip_spaces(text, std::max(span.end, spaces_end));
      if (span.begin >= span.end) continue;  // the last token took all of it in
      if (done < span.begin) on_text(piece.slice(done, span.begin));
      on_token(*token, piece.origin(span.begin, span.end));
      done = span.end;
    }
    if (done < text.size()) on_text(piece.slice(done, text.size()));
  }

 private:
  static std::uint64_t edge(std::uint64_t node, char byte) {
    return node << 8 | static_cast<unsigned char>(byte);
  }

  static bool touches_word(std::string_view text, ByteSpan span) {
    const auto is_word_at = [&](std::size_t at) {
      return is_word_character(read_utf8(text.substr(character_start(text, at))).code);
    };
    return (span.begin > 0 && is_word_at(span.begin - 1)) || (span.end < text.size() && is_word_at(span.end));
  }

  /// The first byte from `at` on with which some token starts.
  std::size_t next_start(std::string_view text, std::size_t at) const {
    if (edges_.empty()) return text.size();
    while (at < text.size() && !starts_token_[static_cast<unsigned char>(text[at])]) ++at;
    return at;
  }

  std::pair<const AddedToken*, std::size_t> longest_at(std::string_view text) const {
    std::pair<const AddedToken*, std::size_t> longest{nullptr, 0};
    for (std::size_t node = 0, size = 0; size < text.size();) {
      const auto next = edges_.find(edge(node, text[size++]));
      if (next == edges_.end()) break;
      node = next->second;
      if (nodes_[node]) longest = {&*nodes_[node], size};
    }
    return longest;
  }

  // A trie, whose root is node 0.
  std::vector<std::optional<AddedToken>> nodes_{std::nullopt};
  std::unordered_map<std::uint64_t, std::size_t> edges_;
  std::array<bool, 256> starts_token_{};
};

struct AddedTokens {
  Vocabulary vocabulary;
  std::unordered_set<TokenId> special_ids;
  TokenFinder in_input;
  TokenFinder in_normalized_text;

  /// As in `tokenizers`, a token that the model lacks takes the next free id, whatever id the file states.
  AddedTokens(const JsonFields& file, const Vocabulary& model, std::span<const Step> normalizer) {
    TokenId next_id = model.count();
    for (const JsonFields& entry : read_objects(file, "added_tokens")) {
      const auto content = entry.get<std::string>("content");
      if (content.size() > max_added_token_bytes)
        entry.refuse("content", cat("is longer than ", max_added_token_bytes, " bytes"));
      if (content.empty() || vocabulary.find(content)) continue;
      const std::optional<TokenId> known = model.find(content);
      const AddedToken token{.id = known ? *known : next_id++,
                             .special = entry.get("special", false),
                             .single_word = entry.get("single_word", false),
                             .lstrip = entry.get("lstrip", false),
                             .rstrip = entry.get("rstrip", false)};
      vocabulary.add(content, token.id);
      if (token.special) special_ids.insert(token.id);
      if (entry.get("normalized", !token.special)) {
        add_normalized(entry, content, token, normalizer);
      } else {
        in_input.add(content, token);
      }
    }
  }

 private:
  void add_normalized(const JsonFields& entry, std::string_view content, const AddedToken& token,
                      std::span<const Step> normalizer) {
    try {
      run_steps(normalizer, {content}, [&](Piece piece) { in_normalized_text.add(piece.text, token); });
    } catch (const InputError& error) {
      entry.refuse("content", cat("fails in the normalizer: ", error.what()));
    }
  }
};

}  // namespace lathe::detail
