// Training a few rows of a frozen (V, C) table. `chosen` is (K) i32, with no id twice, and the gradients are
// (K, C) f32, so nothing of the table's size is allocated.
#pragma once

#include <cstdint>
#include <utility>

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/head.hpp>
#include <lathe/backend/kokkos/result.hpp>
#include <lathe/backend/kokkos/transfer.hpp>

namespace lathe::detail {

template <class T>
struct PutRows {
  T* table;           // (V, C)
  const float* rows;  // (K, C)
  const std::int32_t* chosen;
  Index width;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    T* to = table + chosen[row] * width;
    lanes.each(width, [&](int c) { to[c] = T(rows[row * width + c]); });
  }
};

template <class T>
struct ScatterToChosen {
  float* sums;              // (K, C)
  const T* x;               // (N, C)
  const std::int32_t* ids;  // (N)
  const std::int32_t* chosen;
  Index count, width, skipped;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    if (chosen[row] == skipped) return;
    for (Index n = 0; n < count; ++n) {
      if (ids[n] == chosen[row])
        lanes.each(width, [&](int c) { sums[row * width + c] += float(x[n * width + c]); });
    }
  }
};

template <class T>
struct PickColumns {
  float* out;  // (N, K)
  const T* x;  // (N, stride)
  const std::int32_t* chosen;
  Index count, stride;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    lanes.each(count, [&](int k) { out[row * count + k] = float(x[row * stride + chosen[k]]); });
  }
};

template <KernelEngine E>
DenseTensor sums_for_chosen(const E& engine, const DenseTensor& chosen, Index width, DenseTensor addend) {
  const Shape shape{chosen.shape().elements(), width};
  if (!addend) return zeros(engine, Element::f32, shape);
  require_equal("chosen rows: the addend must have a row for each id", shape, addend.shape());
  return writable(engine, std::move(addend));
}

/// `table`, with row chosen[k] replaced by row k of `rows`.
template <KernelEngine E>
DenseTensor put_rows(const E& engine, DenseTensor table, const DenseTensor& chosen, const DenseTensor& rows) {
  require_equal("put_rows: there must be a row for each id", Shape{chosen.shape().elements(), table.cols()},
                rows.shape());
  const DenseTensor wide = convert(engine, rows, Element::f32);
  table = writable(engine, std::move(table));
  launch_as(engine, table.element(), "lathe::put_rows", extent_of(rows), [&]<class T>(T) {
    return PutRows<T>{table.data<T>(), wide.data<float>(), chosen.data<std::int32_t>(), table.cols()};
  });
  return table;
}

/// The chosen rows of what scatter_rows gives.
template <KernelEngine E>
DenseTensor scatter_to_chosen(const E& engine, const DenseTensor& x, const DenseTensor& ids,
                              const DenseTensor& chosen, DenseTensor addend, Index skipped = -1) {
  require_equal("scatter: there must be an id for each row", x.rows(), ids.shape().elements());
  DenseTensor sums = sums_for_chosen(engine, chosen, x.cols(), std::move(addend));
  launch_as(engine, x.element(), "lathe::scatter_to_chosen", {sums.rows(), x.rows()}, [&]<class T>(T) {
    return ScatterToChosen<T>{
        sums.data<float>(), x.data<T>(), ids.data<std::int32_t>(), chosen.data<std::int32_t>(), x.rows(),
        x.cols(),           skipped};
  });
  return sums;
}

/// head_backward, with only the chosen rows of the weight's gradient.
template <KernelEngine E>
HeadGradients<DenseTensor> head_backward_to_chosen(const E& engine, const DenseTensor& x,
                                                   const DenseTensor& table, const DenseTensor& targets,
                                                   const DenseTensor& d_log_probs, const DenseTensor& chosen,
                                                   DenseTensor addend) {
  require_equal("head: there must be a gradient for each row", x.rows(), d_log_probs.shape().elements());
  const DenseTensor weight = head_table(engine, x, table);
  HeadGradients<DenseTensor> d{.x = empty_like(engine, x),
                               .weight = sums_for_chosen(engine, chosen, x.cols(), std::move(addend))};
  const auto propagate = [&](Index first, Index rows, const MatrixRef& d_logits) {
    head_chunk_to_input(engine, d_logits, weight, d.x, first, rows);
    const DenseTensor picked = empty<float>(engine, {rows, d.weight.rows()});
    launch_as(engine, d_logits.element, "lathe::pick_columns", extent_of(picked), [&]<class T>(T) {
      return PickColumns<T>{picked.data<float>(), reinterpret_cast<const T*>(d_logits.data),
                            chosen.data<std::int32_t>(), picked.cols(), d_logits.row_stride};
    });
    head_chunk_to_weight(engine, matrix_of(picked), x, d.weight, d.weight, first, rows);
  };
  const DenseTensor factors = convert(engine, d_log_probs, Element::f32);
  d.log_probs = for_each_head_chunk(engine, x, weight, targets, factors.data<float>(), propagate);
  return d;
}

}  // namespace lathe::detail
