#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/random.hpp>
#include <lathe/data/detail/permutation.hpp>

namespace lathe::detail {

/// Draws `held_out` rows at random. Gives the rest, then those, each in the original order.
template <class Item>
std::pair<std::vector<Item>, std::vector<Item>> split_rows(std::vector<Item> rows, std::int64_t held_out,
                                                           std::uint64_t seed, const std::string& source) {
  if (held_out < 1 || held_out >= std::ssize(rows)) {
    throw InputError(cat(source, ": cannot hold out ", held_out, " of ", rows.size(),
                         " rows; each part needs at least one"));
  }
  const Permutation rank(std::ssize(rows), RandomKey(seed).fork("split"));
  std::pair<std::vector<Item>, std::vector<Item>> parts;
  for (std::int64_t i = 0; Item & row : rows)
    (rank(i++) < held_out ? parts.second : parts.first).push_back(std::move(row));
  return parts;
}

}  // namespace lathe::detail
