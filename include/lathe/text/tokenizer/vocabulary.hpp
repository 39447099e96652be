// Tokens and their ids, in both directions.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <lathe/core/token.hpp>

namespace lathe::detail {

/// Ids lie below this.
inline constexpr TokenId max_vocabulary_size = 1 << 22;

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};

/// It can be searched for a string view.
template <class Value>
using TextMap = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

class Vocabulary {
 public:
  Vocabulary() = default;
  Vocabulary(const Vocabulary&) = delete;  // tokens_ points into ids_
  Vocabulary& operator=(const Vocabulary&) = delete;

  void add(std::string token, TokenId id) {
    const auto entry = ids_.insert_or_assign(std::move(token), id).first;
    if (id >= end_id()) tokens_.resize(static_cast<std::size_t>(id) + 1);
    tokens_[id] = &entry->first;
  }

  std::optional<TokenId> find(std::string_view token) const {
    const auto entry = ids_.find(token);
    return entry != ids_.end() ? std::optional(entry->second) : std::nullopt;
  }

  /// Null if no token has this id.
  const std::string* token(TokenId id) const { return id >= 0 && id < end_id() ? tokens_[id] : nullptr; }

  TokenId count() const { return static_cast<TokenId>(ids_.size()); }

  /// One past the highest id. It exceeds the count if ids have gaps.
  TokenId end_id() const { return static_cast<TokenId>(tokens_.size()); }

 private:
  TextMap<TokenId> ids_;
  std::vector<const std::string*> tokens_;
};

}  // namespace lathe::detail
