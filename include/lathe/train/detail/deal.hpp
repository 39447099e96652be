// Deals a step's rows to the ranks. Each rank works out the whole deal, so none has to be told.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <lathe/train/detail/passes.hpp>

namespace lathe::detail {

/// The rank of each item. All wait for the slowest, so the longest item goes first, to the rank with the
/// fewest tokens among those that have not had their number of items.
inline std::vector<int> deal(const std::vector<Index>& tokens, int ranks) {
  std::vector<Index> order(tokens.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](Index item) { return std::pair(-tokens[item], item); });

  struct Hand {
    Index tokens = 0, items = 0;
  };
  const Index most_items = ceil_div(std::ssize(tokens), ranks);
  std::vector<Hand> hands(ranks);
  std::vector<int> owners(tokens.size());
  for (const Index item : order) {
    const auto hand = std::ranges::min_element(
        hands, {}, [&](const Hand& each) { return std::pair(each.items == most_items, each.tokens); });
    *hand = {hand->tokens + tokens[item], hand->items + 1};
    owners[item] = static_cast<int>(hand - hands.begin());
  }
  return owners;
}

/// Each rank's rows, in the step's order. Packs stay whole. A short step leaves some ranks with none.
inline std::vector<RowIds> rows_of_ranks(const Examples& examples, const Sampler& sampler, Index step,
                                         int ranks) {
  const std::vector<RowIds> items = sampler.items(step);
  std::vector<Index> tokens(items.size());
  for (std::size_t i = 0; ranks > 1 && i < items.size(); ++i) {
    for (const Index row : items[i]) tokens[i] += examples.size_of(row).tokens;
  }
  std::vector<RowIds> rows(ranks);
  for (std::size_t i = 0; const int owner : deal(tokens, ranks)) {
    rows[owner].insert(rows[owner].end(), items[i].begin(), items[i].end());
    ++i;
  }
  return rows;
}

}  // namespace lathe::detail
