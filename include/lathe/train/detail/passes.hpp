// Cuts a step's rows into passes of a bounded number of tokens.
#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <lathe/core/shape.hpp>
#include <lathe/data/example.hpp>
#include <lathe/data/sampler.hpp>

namespace lathe::detail {

using RowIds = std::vector<std::int64_t>;

/// All that memory and FLOPs depend on.
struct RowSize {
  Index tokens = 0;
  Index targets = 0;

  friend bool operator==(const RowSize&, const RowSize&) = default;
};

inline std::vector<RowSize> sizes_of(std::span<const Example> examples) {
  std::vector<RowSize> sizes;
  sizes.reserve(examples.size());
  for (const Example& row : examples) sizes.push_back({std::ssize(row.input_ids), row.target_count()});
  return sizes;
}

struct PassLimits {
  Index rows = 1;
  Index tokens = 1;  // a longer row goes alone
};

/// Keeps the rows whole and in order, in as few passes as the limits allow, with the largest as small as can
/// be.
inline std::vector<RowIds> split_into_passes(std::span<const RowSize> sizes, const RowIds& rows,
                                             PassLimits limits) {
  const auto starts_for = [&](Index most_tokens) {
    std::vector<Index> starts;
    Index tokens = 0;
    for (Index i = 0; i < std::ssize(rows); ++i) {
      const Index length = sizes[rows[i]].tokens;
      if (i == 0 || i - starts.back() == limits.rows || tokens + length > most_tokens) {
        starts.push_back(i);
        tokens = 0;
      }
      tokens += length;
    }
    return starts;
  };
  std::vector<Index> starts = starts_for(limits.tokens);
  for (Index too_few = 0, enough = limits.tokens; starts.size() > 1 && enough - too_few > 1;) {
    const Index middle = std::midpoint(too_few, enough);
    if (auto tighter = starts_for(middle); tighter.size() == starts.size()) {
      starts = std::move(tighter);
      enough = middle;
    } else {
      too_few = middle;
    }
  }
  starts.push_back(std::ssize(rows));
  std::vector<RowIds> passes;
  for (std::size_t i = 1; i < starts.size(); ++i)
    passes.emplace_back(rows.begin() + starts[i - 1], rows.begin() + starts[i]);
  return passes;
}

inline std::vector<RowIds> passes_over_all(std::span<const RowSize> sizes, PassLimits limits) {
  RowIds rows(sizes.size());
  std::iota(rows.begin(), rows.end(), 0);
  return split_into_passes(sizes, rows, limits);
}

inline std::vector<RowIds> passes_of_step(std::span<const RowSize> sizes, const Sampler& sampler, Index step,
                                          PassLimits limits) {
  RowIds rows;
  for (const RowIds& batch : sampler.micro_batches(step)) rows.insert(rows.end(), batch.begin(), batch.end());
  return split_into_passes(sizes, rows, limits);
}

}  // namespace lathe::detail
