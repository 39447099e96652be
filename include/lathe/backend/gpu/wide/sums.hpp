// Sums down the rows. A thread keeps its pack's sum in registers, in a fixed order, so the bits repeat.
#pragma once

#include <lathe/backend/gpu/wide/pack.hpp>
#include <lathe/backend/kokkos/gather.hpp>
#include <lathe/backend/kokkos/norm.hpp>
#include <lathe/backend/kokkos/reduce.hpp>

namespace lathe::detail {

template <class T>
bool has_packs(const ElementAt<T>& term) {
  return is_packed(term.width, term.x);
}
template <class T>
LATHE_KERNEL Pack pack_at(const ElementAt<T>& term, Index row, int column) {
  return load_pack(term.x + row * term.width + column);
}

template <class T>
bool has_packs(const GainGradientAt<T>& term) {
  return has_packs(term.d_y) && has_packs(term.x);
}
template <class T>
LATHE_KERNEL Pack pack_at(const GainGradientAt<T>& term, Index row, int column) {
  const Pack d_y = pack_at(term.d_y, row, column), x = pack_at(term.x, row, column);
  const RowStatistics statistics = term.statistics[row];
  return pack_of([&](int j) { return d_y[j] * statistics.normalise(x[j]); });
}

LATHE_KERNEL void add_pack(Pack& sum, const Pack& part) {
  sum = pack_of([&](int j) { return sum[j] + part[j]; });
}

template <class Term>
struct Wide<SumRowGroups<Term>> {
  SumRowGroups<Term> k;

  bool fits(Extent /*extent*/) const { return is_packed(k.width, k.out, k.addend) && has_packs(k.term); }
  Threads grid(Extent extent) const { return thread_per_pack(extent.rows * k.width); }
  LATHE_KERNEL void operator()(Index pack) const {
    const PackPlace group(pack, k.width);
    const Index first = group.row * k.group_rows;
    const Index end = first + k.group_rows < k.rows ? first + k.group_rows : k.rows;
    Pack sum = load_pack_or(k.addend, pack * pack_width, 0);
    for (Index row = first; row < end; ++row) add_pack(sum, pack_at(k.term, row, group.column));
    store_pack(k.out + pack * pack_width, [&](int j) { return sum[j]; });
  }
};

template <class T>
struct Wide<ScatterSortedRows<T>> {
  ScatterSortedRows<T> k;

  bool fits(Extent /*extent*/) const { return is_packed(k.width, k.table, k.x); }
  Threads grid(Extent extent) const { return thread_per_pack(extent); }
  LATHE_KERNEL void operator()(Index pack) const {
    const PackPlace first(pack, k.width);
    if (!k.starts_a_run(first.row)) return;
    const Index id = k.ids[first.row];
    float* to = k.table + id * k.width + first.column;
    Pack sum = load_pack(to);
    for (Index i = first.row; i < k.count && k.ids[i] == id; ++i)
      add_pack(sum, load_pack(k.x + k.rows[i] * k.width + first.column));
    store_pack(to, [&](int j) { return sum[j]; });
  }
};

}  // namespace lathe::detail
