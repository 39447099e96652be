// A collective in the terms of NCCL and RCCL. Each works in place.
#pragma once

#include <cstddef>
#include <vector>

#include <lathe/core/shape.hpp>

namespace lathe::detail {

struct Collective {
  enum class Kind { all_gather, broadcast, reduce_scatter, reduce, all_reduce };

  Kind kind;
  std::byte* data;
  Index bytes;   // of each rank's part, where ranks have parts. Sums are of floats
  int root = 0;  // of a broadcast or a reduce

  std::byte* part_of(int rank) const { return data + rank * bytes; }
};

/// Adds what moves every rank's piece of `data`: rank r's is the units [bounds[r], bounds[r + 1]). Equal
/// pieces take one collective, `together`, and others one of the kind `apart` for each.
inline void add_collectives(std::vector<Collective>& all, Collective::Kind together, Collective::Kind apart,
                            std::byte* data, const std::vector<Index>& bounds, Index unit) {
  const int ranks = static_cast<int>(bounds.size()) - 1;
  const auto bytes_on = [&](int rank) { return (bounds[rank + 1] - bounds[rank]) * unit; };
  bool are_equal = true;
  for (int rank = 1; rank < ranks; ++rank) are_equal = are_equal && bytes_on(rank) == bytes_on(0);
  for (int rank = 0; rank < (are_equal ? 1 : ranks); ++rank) {
    if (bytes_on(rank) > 0)
      all.push_back({are_equal ? together : apart, data + bounds[rank] * unit, bytes_on(rank), rank});
  }
}

}  // namespace lathe::detail
