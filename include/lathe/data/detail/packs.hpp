// Puts rows into packs of a bounded number of tokens, and stores next to nothing.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include <lathe/core/parallel.hpp>
#include <lathe/core/shape.hpp>

namespace lathe::detail {

using RowIds = std::vector<Index>;
using RowLength = std::function<Index(Index row)>;

/// Best fit, longest first, over the rows [begin, end). A row that is longer than `budget` goes alone.
inline std::vector<RowIds> pack_rows(const RowLength& length_of, Index begin, Index end, Index budget) {
  std::vector<std::pair<Index, Index>> rows;  // minus the length, and the row
  rows.reserve(end - begin);
  for (Index row = begin; row < end; ++row) rows.emplace_back(-length_of(row), row);
  std::ranges::sort(rows);

  std::vector<RowIds> packs;
  std::multimap<Index, std::size_t> by_room;
  for (const auto& [minus_length, row] : rows) {
    Index room = budget;
    std::size_t pack = packs.size();
    if (const auto fit = by_room.lower_bound(-minus_length); fit != by_room.end()) {
      std::tie(room, pack) = *fit;
      by_room.erase(fit);
    } else {
      packs.emplace_back();
    }
    packs[pack].push_back(row);
    if (room + minus_length > 0) by_room.emplace(room + minus_length, pack);
  }
  for (RowIds& pack : packs) std::ranges::sort(pack);
  std::ranges::sort(packs);
  return packs;
}

/// Rows are packed within windows of neighbours. It keeps how many packs each window has, and packs a window
/// again to find one of them.
class Packs {
 public:
  Packs(RowLength length_of, Index begin, Index end, Index budget, double mean_length)
      : length_of_(std::move(length_of)), begin_(begin), end_(end), budget_(budget) {
    // A window's last pack is half empty, so this many packs waste under 1% of the budget.
    constexpr double least_packs = 64, least_rows = 256;
    const double wanted = std::max(least_rows, least_packs * static_cast<double>(budget) / mean_length);
    const Index windows = std::max<Index>(1, static_cast<Index>(static_cast<double>(end - begin) / wanted));
    window_rows_ = std::max<Index>(1, ceil_div(end - begin, windows));
    starts_.resize(ceil_div(end - begin, window_rows_) + 1);
    for_each_index_in_parallel(std::ssize(starts_) - 1,
                               [&](Index window) { starts_[window + 1] = std::ssize(packs_of(window)); });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  }

  Index size() const { return starts_.back(); }

  RowIds operator[](Index pack) const {
    const Index window = std::ranges::upper_bound(starts_, pack) - starts_.begin() - 1;
    return packs_of(window)[pack - starts_[window]];
  }

 private:
  std::vector<RowIds> packs_of(Index window) const {
    const Index first = begin_ + window * window_rows_;
    return pack_rows(length_of_, first, std::min(end_, first + window_rows_), budget_);
  }

  RowLength length_of_;
  Index begin_, end_, budget_, window_rows_ = 0;
  std::vector<Index> starts_;  // (windows + 1) the packs before each
};

}  // namespace lathe::detail
