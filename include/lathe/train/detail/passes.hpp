// Cuts a step's rows into passes of a bounded number of tokens.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <lathe/core/shape.hpp>
#include <lathe/data/examples.hpp>
#include <lathe/data/sampler.hpp>

namespace lathe::detail {

using RowSizes = std::vector<RowSize>;

inline RowSizes sizes_of(const Examples& examples, const RowIds& rows) {
  RowSizes sizes;
  sizes.reserve(rows.size());
  for (const Index row : rows) sizes.push_back(examples.size_of(row));
  return sizes;
}

/// An evaluation takes its rows in groups of this many, so that nothing grows with their number.
inline constexpr Index evaluation_group_rows = 1 << 14;

inline RowIds evaluation_group(const Examples& examples, Index first) {
  RowIds rows(std::min(evaluation_group_rows, examples.size() - first));
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

struct PassLimits {
  Index rows = 1;
  Index tokens = 1;  // a longer row goes alone
};

/// Some neighbours in a list of rows.
struct RowRun {
  Index first = 0, count = 0;

  template <class Item>
  std::span<const Item> in(const std::vector<Item>& rows) const {
    return std::span(rows).subspan(first, count);
  }

  friend bool operator==(const RowRun&, const RowRun&) = default;
};

/// Keeps the rows whole and in order, in as few passes as the limits allow, with the largest as small as can
/// be.
inline std::vector<RowRun> split_into_passes(const RowSizes& sizes, PassLimits limits) {
  const auto passes_for = [&](Index most_tokens) {
    std::vector<RowRun> passes;
    Index tokens = 0;
    for (Index i = 0; i < std::ssize(sizes); ++i) {
      if (i == 0 || passes.back().count == limits.rows || tokens + sizes[i].tokens > most_tokens) {
        passes.push_back({i, 0});
        tokens = 0;
      }
      ++passes.back().count;
      tokens += sizes[i].tokens;
    }
    return passes;
  };
  std::vector<RowRun> passes = passes_for(limits.tokens);
  for (Index too_few = 0, enough = limits.tokens; passes.size() > 1 && enough - too_few > 1;) {
    const Index middle = std::midpoint(too_few, enough);
    if (auto tighter = passes_for(middle); tighter.size() == passes.size()) {
      passes = std::move(tighter);
      enough = middle;
    } else {
      too_few = middle;
    }
  }
  return passes;
}

}  // namespace lathe::detail
