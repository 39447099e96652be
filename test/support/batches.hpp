#pragma once

#include <numeric>
#include <vector>

#include <lathe/data/batch.hpp>

namespace lathe::test {

inline Batch batch_of(const std::vector<Example>& rows) {
  std::vector<Index> all(rows.size());
  std::iota(all.begin(), all.end(), 0);
  return collate(rows, all);
}

}  // namespace lathe::test
