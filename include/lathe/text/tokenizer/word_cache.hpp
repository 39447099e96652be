// The tokens of the words that one thread has lately encoded. Most words of a text are found here.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include <lathe/text/tokenizer/vocabulary.hpp>

namespace lathe::detail {

/// Each word has one place, a cache line, and takes it from the word that was there. Tokenizers share the
/// table: a word's key holds its owner's number.
class WordCache {
 public:
  static constexpr std::size_t longest_word = 27;
  static constexpr std::size_t most_tokens = 7;

  /// The word padded with zeros, then a byte for its length, then four for its owner.
  using Key = std::array<std::uint64_t, 4>;

  struct Token {
    std::uint32_t id : 22, begin : 5, end : 5;
  };
  static_assert(max_vocabulary_size <= 1 << 22);

  struct alignas(64) Entry {
    Key key{};
    std::uint32_t count = 0;
    std::array<Token, most_tokens> tokens{};
  };

  /// A number that no other owner has. It is never 0, which marks an unused entry.
  static std::uint32_t new_owner() {
    static std::atomic<std::uint32_t> last = 0;
    return ++last;
  }

  /// `word` has at most `longest_word` bytes.
  static Key key_of(std::string_view word, std::uint32_t owner) {
    Key key{};
    std::memcpy(key.data(), word.data(), word.size());
    key[3] |= word.size() << 24 | std::uint64_t{owner} << 32;
    return key;
  }

  /// The place of `key`, which may hold another word.
  Entry& place_of(const Key& key) {
    constexpr std::uint64_t odd = 0x9E3779B97F4A7C15;
    std::uint64_t hash = 0;
    for (const std::uint64_t part : key) hash = (hash ^ hash >> 32 ^ part) * odd;
    return entries_[hash >> (64 - index_bits)];
  }

  /// False if there are too many `symbols`, each of which has an id and a span in the word.
  template <class Symbol>
  static bool store(Entry& entry, const Key& key, const std::vector<Symbol>& symbols) {
    if (symbols.size() > most_tokens) return false;
    entry = {key};
    for (const Symbol& symbol : symbols)
      entry.tokens[entry.count++] = {static_cast<std::uint32_t>(symbol.id),
                                     static_cast<std::uint32_t>(symbol.span.begin),
                                     static_cast<std::uint32_t>(symbol.span.end)};
    return true;
  }

 private:
  static constexpr int index_bits = 15;  // 2 MiB

  std::vector<Entry> entries_ = std::vector<Entry>(std::size_t{1} << index_bits);
};

}  // namespace lathe::detail
