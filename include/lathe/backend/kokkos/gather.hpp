// Picking rows by index, which is also the embedding, and its adjoint.
#pragma once

#include <cstdint>
#include <utility>

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/result.hpp>
#include <lathe/backend/kokkos/transfer.hpp>

namespace lathe::detail {

template <class T, class Stored>
struct GatherRows {
  T* out;                   // (N, C)
  const Stored* table;      // (V, C)
  const std::int32_t* ids;  // (N)
  Index width;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Stored* from = table + ids[row] * width;
    lanes.each(width, [&](int c) { out[row * width + c] = T(float(from[c])); });
  }
};

struct NumberRows {
  std::int32_t *keys, *rows;  // (N)
  const std::int32_t* ids;
  Index count;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * flat_row;
    lanes.each(flat_width(row, count), [&](int i) {
      keys[at + i] = ids[at + i];
      rows[at + i] = static_cast<std::int32_t>(at + i);
    });
  }
};

/// The first of each run of equal ids adds the whole run, in order. No atomics, so the bits repeat.
template <class T>
struct ScatterSortedRows {
  float* table;                    // (V, C)
  const T* x;                      // (N, C)
  const std::int32_t *ids, *rows;  // (N), sorted by id
  Index count, width, skipped;

  LATHE_KERNEL bool starts_a_run(Index row) const {
    return ids[row] != skipped && (row == 0 || ids[row - 1] != ids[row]);
  }

  template <class Lanes>
  LATHE_KERNEL void operator()(Index first, const Lanes& lanes) const {
    if (!starts_a_run(first)) return;
    float* to = table + ids[first] * width;
    for (Index i = first; i < count && ids[i] == ids[first]; ++i) {
      const T* from = x + rows[i] * width;
      lanes.each(width, [&](int c) { to[c] += float(from[c]); });
    }
  }
};

/// In the engine's element. The caller has checked that every id is a row of `table`.
template <KernelEngine E>
DenseTensor gather_rows(const E& engine, const DenseTensor& table, const DenseTensor& ids) {
  DenseTensor out(engine.arena(), engine.element(), {ids.shape().elements(), table.cols()});
  with_float_scalar(table.element(), [&]<class Stored>(Stored) {
    launch_as(engine, out.element(), "lathe::gather_rows", extent_of(out), [&]<class T>(T) {
      return GatherRows<T, Stored>{out.data<T>(), table.data<Stored>(), ids.data<std::int32_t>(), out.cols()};
    });
  });
  return out;
}

/// (table_rows, C) f32: addend, with row n of `x` added to row ids[n], unless that is the `skipped` one.
template <KernelEngine E>
DenseTensor scatter_rows(const E& engine, const DenseTensor& x, const DenseTensor& ids, Index table_rows,
                         DenseTensor addend, Index skipped = -1) {
  const Index count = x.rows();
  const Shape shape{table_rows, x.cols()};
  require_equal("scatter: there must be an id for each row", count, ids.shape().elements());
  if (addend)
    require_equal("scatter: the addend must have the table's size", shape.elements(),
                  addend.shape().elements());

  const DenseTensor order = empty<std::int32_t>(engine, {2, count});
  std::int32_t* keys = order.data<std::int32_t>();
  std::int32_t* rows = keys + count;
  engine.launch("lathe::number_rows", flat_extent(count),
                NumberRows{keys, rows, ids.data<std::int32_t>(), count});
  engine.sort_by_key(keys, rows, count);

  addend = convert(engine, addend, Element::f32);
  DenseTensor table = addend ? writable(engine, std::move(addend)) : zeros(engine, Element::f32, shape);
  launch_as(engine, x.element(), "lathe::scatter_rows", extent_of(x), [&]<class T>(T) {
    return ScatterSortedRows<T>{table.data<float>(), x.data<T>(), keys, rows, count, x.cols(), skipped};
  });
  return table;
}

}  // namespace lathe::detail
