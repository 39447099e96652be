// Which pairs of tokens merge, into what, and in which order.
#pragma once

#include <bit>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer/vocabulary.hpp>

namespace lathe::detail {

struct Merge {
  std::uint32_t rank;
  TokenId merged;
};

/// What merges.txt starts with, and some files have among their merges.
inline bool is_version_line(const Json& merge) {
  return merge.is_string() && merge.get_ref<const std::string&>().starts_with("#version");
}

/// A merge is written "a b" or ["a", "b"].
inline std::optional<std::pair<std::string, std::string>> read_merge(const Json& merge) {
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string())
    return std::pair(merge[0].get<std::string>(), merge[1].get<std::string>());
  if (!merge.is_string()) return std::nullopt;
  const auto& text = merge.get_ref<const std::string&>();
  const std::size_t space = text.find(' ');
  if (space == text.npos || space != text.rfind(' ')) return std::nullopt;
  return std::pair(text.substr(0, space), text.substr(space + 1));
}

class MergeTable {
 public:
  MergeTable() = default;

  MergeTable(const JsonFields& model, const Vocabulary& vocabulary) : ends_(vocabulary.end_id()) {
    for (TokenId id = 0; id < vocabulary.end_id(); ++id) {
      if (const std::string* token = vocabulary.token(id); token != nullptr && !token->empty())
        ends_[id] = {static_cast<unsigned char>(token->front()), static_cast<unsigned char>(token->back())};
    }
    const Json& merges = model.json().at("merges");
    if (!merges.is_array()) model.refuse("merges", "must be a list");
    slots_.resize(std::bit_ceil(2 * merges.size() + 2));
    for (std::uint32_t rank = 0; rank < merges.size(); ++rank) {
      const Json& merge = merges[rank];
      if (is_version_line(merge)) continue;
      const auto pair = read_merge(merge);
      if (!pair) model.refuse(cat("merges[", rank, ']'), "must be two tokens");
      const auto id_of = [&](const std::string& token) {
        const auto id = vocabulary.find(token);
        if (!id)
          model.refuse(cat("merges[", rank, ']'),
                       cat("needs ", describe_json(token), ", which is not in vocab"));
        return *id;
      };
      add({id_of(pair->first), id_of(pair->second)}, {rank, id_of(pair->first + pair->second)});
    }
  }

  const Merge* find(TokenId left, TokenId right) const {
    const Slot& slot = slots_[slot_of(pair_key(left, right))];
    return slot.key != Slot::unused ? &slot.merge : nullptr;
  }

  /// False if no merge can ever cross from `left` to `right`, whatever each first becomes part of.
  bool may_join(TokenId left, TokenId right) const { return seams_[seam(left, right)]; }

 private:
  struct Ends {
    unsigned char first = 0;
    unsigned char last = 0;
  };

  struct Slot {
    static constexpr std::uint64_t unused = ~std::uint64_t{0};
    std::uint64_t key = unused;
    Merge merge{};
  };

  /// The slot that holds `key`, or the unused one where it would go.
  std::size_t slot_of(std::uint64_t key) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t at = (key * 0x9E3779B97F4A7C15 >> 32) & mask;
    while (slots_[at].key != key && slots_[at].key != Slot::unused) at = (at + 1) & mask;
    return at;
  }

  static std::uint64_t pair_key(TokenId left, TokenId right) {
    return static_cast<std::uint64_t>(left) * max_vocabulary_size + static_cast<std::uint64_t>(right);
  }

  std::size_t seam(TokenId left, TokenId right) const { return ends_[left].last * 256U + ends_[right].first; }

  void add(std::pair<TokenId, TokenId> pair, Merge merge) {
    const auto [left, right] = pair;
    slots_[slot_of(pair_key(left, right))] = {pair_key(left, right), merge};
    seams_.set(seam(left, right));
    // Tokens that share an id, or an empty one, can change a symbol's ends. Then no seam is safe.
    if (ends_[merge.merged].first != ends_[left].first || ends_[merge.merged].last != ends_[right].last)
      seams_.set();
  }

  std::vector<Slot> slots_;       // a hash table, at most half full
  std::vector<Ends> ends_;        // by id: the token's first and last byte
  std::bitset<256 * 256> seams_;  // the two bytes that meet in some merge
};

}  // namespace lathe::detail
