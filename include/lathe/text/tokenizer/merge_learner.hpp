// Finds the most frequent pair of tokens in a set of words, and merges it, again and again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <queue>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>

namespace lathe::detail {

/// A merge visits only the places where its pair stands, so long words cost no more than short ones.
class MergeLearner {
 public:
  struct Pair {
    TokenId left, right;
    std::int64_t count;

    /// The most frequent pair is the greatest. As in `tokenizers`, the lowest ids win a tie.
    bool operator<(const Pair& other) const {
      return count != other.count ? count < other.count
                                  : std::pair(left, right) > std::pair(other.left, other.right);
    }
  };

  /// A word that occurs `count` times.
  void add_word(std::span<const TokenId> ids, std::int64_t count) {
    if (symbols_.size() + ids.size() >= none)
      throw InputError("the text has more than 4 GiB of distinct words; train the tokenizer on a part of it");
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const auto at = static_cast<Place>(symbols_.size());
      symbols_.push_back({count, ids[i], i > 0 ? at - 1 : none, i + 1 < ids.size() ? at + 1 : none});
      if (i > 0) count_pair(at - 1);
    }
  }

  /// Nothing once every word is one token.
  std::optional<Pair> most_frequent() {
    for (const Key key : std::exchange(risen_, {})) {
      Tally& tally = tallies_[key];
      tally.has_risen = false;
      if (tally.count > 0)
        queue_.push({static_cast<TokenId>(key >> 32), static_cast<TokenId>(key), tally.count});
    }
    while (!queue_.empty()) {
      Pair top = queue_.top();
      const std::int64_t count = tallies_[key_of(top.left, top.right)].count;
      if (count == top.count) return top;
      queue_.pop();
      top.count = count;
      if (count > 0) queue_.push(top);
    }
    return std::nullopt;
  }

  void merge(const Pair& pair, TokenId merged) {
    std::vector<Place> places = std::exchange(tallies_[key_of(pair.left, pair.right)].places, {});
    std::ranges::sort(places);  // in "aaa", the first two merge
    for (const Place at : places) {
      Symbol& left = symbols_[at];
      if (left.id != pair.left || left.next == none || symbols_[left.next].id != pair.right) continue;
      Symbol& right = symbols_[left.next];
      for (const Place start : {left.previous, at, left.next}) discount_pair(start);
      left.id = merged;
      left.next = right.next;
      right.id = absorbed;
      if (left.next != none) symbols_[left.next].previous = at;
      for (const Place start : {left.previous, at}) count_pair(start);
    }
  }

 private:
  using Place = std::uint32_t;  // in symbols_
  using Key = std::uint64_t;
  static constexpr Place none = std::numeric_limits<Place>::max();
  static constexpr TokenId absorbed = -1;

  struct Symbol {
    std::int64_t word_count;
    TokenId id;
    Place previous, next;
  };

  struct Tally {
    std::int64_t count = 0;
    std::vector<Place> places{};  // some may hold another pair by now
    bool has_risen = false;
  };

  static Key key_of(TokenId left, TokenId right) {
    return static_cast<Key>(left) << 32 | static_cast<Key>(right);
  }

  std::optional<Key> pair_at(Place at) const {
    if (at == none || symbols_[at].next == none) return std::nullopt;
    return key_of(symbols_[at].id, symbols_[symbols_[at].next].id);
  }

  void count_pair(Place at) {
    const std::optional<Key> key = pair_at(at);
    if (!key) return;
    Tally& tally = tallies_[*key];
    tally.count += symbols_[at].word_count;
    tally.places.push_back(at);
    if (!std::exchange(tally.has_risen, true)) risen_.push_back(*key);
  }

  void discount_pair(Place at) {
    if (const std::optional<Key> key = pair_at(at)) tallies_[*key].count -= symbols_[at].word_count;
  }

  std::vector<Symbol> symbols_;  // each word is a linked list
  std::unordered_map<Key, Tally> tallies_;
  std::vector<Key> risen_;           // since the queue last heard of them
  std::priority_queue<Pair> queue_;  // its counts may be too high, but never too low
};

}  // namespace lathe::detail
