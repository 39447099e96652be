// The blocks in which oneDNN gets a product: how they are cut, converted on the way in and finished on the
// way out. Nothing here needs oneDNN itself.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <vector>

#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/kokkos/gemm.hpp>

namespace lathe::detail {

/// A block's part of the rows, the columns or the depth.
struct Stretch {
  Index first = 0;
  Index size = 0;

  /// oneDNN generates code for each shape, and the token count differs at every step. Padding leaves 20 sizes
  /// up to 1024, each a whole number of AMX tiles.
  Index padded() const { return round_up(size, size <= 256 ? 32 : 64); }
  bool is_ragged() const { return size != padded(); }
  friend bool operator==(const Stretch&, const Stretch&) = default;
};

/// Cuts `total` into the fewest stretches of at most `most`, a multiple of 64. Only the last may be ragged.
inline std::vector<Stretch> cut_into_stretches(Index total, Index most) {
  std::vector<Stretch> stretches;
  if (total == 0) return stretches;
  const Index size = round_up(ceil_div(total, ceil_div(total, most)), 64);
  for (Index first = 0; first < total; first += size)
    stretches.push_back({first, std::min(size, total - first)});
  return stretches;
}

/// Calls `body(row, scratch)` for every row in parallel, with room for `floats` values.
template <class Body>
void for_each_block_row(CpuContext& context, const char* label, Index rows, Index floats, const Body& body) {
  constexpr Index task_rows = 16;
  context.run_with_scratch(label, ceil_div(rows, task_rows), floats, [&](Index task, float* scratch) {
    const Index end = std::min((task + 1) * task_rows, rows);
    for (Index row = task * task_rows; row < end; ++row) body(row, scratch);
  });
}

/// The layout of a block's copy at `data`: padded, without gaps, and the same way round as `matrix`.
inline MatrixRef layout_of_copy(const MatrixRef& matrix, Stretch rows, Stretch cols, Element element,
                                const std::byte* data = nullptr) {
  if (matrix.col_stride == 1) return {data, element, cols.padded(), 1};
  return {data, element, 1, rows.padded()};
}

/// Copies a block of `matrix` to `room`, rounded to `element` and padded with zeros, as `layout_of_copy`
/// says.
inline void copy_block(CpuContext& context, const MatrixRef& matrix, Stretch rows, Stretch cols,
                       Element element, std::byte* room) {
  if (matrix.col_stride != 1) return copy_block(context, matrix.transposed(), cols, rows, element, room);
  const MatrixOut copy{room, element, cols.padded()};
  const auto copy_row = [&](Index row, float* floats) {
    const MatrixOut to = copy.from(row, 0);
    const Index filled = row < rows.size ? cols.size * bytes_of(element) : 0;
    std::memset(to.data + filled, 0, cols.padded() * bytes_of(element) - filled);
    if (filled == 0) return;
    const MatrixRef from = matrix.from(rows.first + row, cols.first);
    if (from.element == element) {
      std::memcpy(to.data, from.data, filled);
    } else if (from.element == Element::f32) {
      context.kernels.narrow(reinterpret_cast<const float*>(from.data), 0, 1, cols.size, nullptr, to);
    } else {
      context.kernels.widen(from, 1, cols.size, floats, cols.padded());
      context.kernels.narrow(floats, 0, 1, cols.size, nullptr, to);
    }
  };
  for_each_block_row(context, "lathe::onednn_convert", rows.padded(), cols.padded(), copy_row);
}

/// Copies a block of the addend to the result, so that its sums take one order whether or not the two are
/// one.
inline void start_from_addend(CpuContext& context, const Gemm& gemm, Stretch rows, Stretch cols) {
  for_each_block_row(context, "lathe::onednn_convert", rows.size, 0, [&](Index row, float* /*scratch*/) {
    std::memcpy(gemm.out.from(rows.first + row, cols.first).data,
                gemm.addend_at(rows.first + row, cols.first), cols.size * bytes_of(gemm.out.element));
  });
}

/// Stores scale · sums + bias + addend in a block of the result. `sums` is (rows, padded cols), and is spent.
inline void finish_block(CpuContext& context, const Gemm& gemm, Stretch rows, Stretch cols, float* sums) {
  const auto finish_row = [&](Index row, float* /*scratch*/) {
    float* const values = sums + row * cols.padded();
    context.vectorised([&]() LATHE_INLINE_LAMBDA {
      if (const float scale = gemm.scale; scale != 1) {
        VectorLanes::each(cols.size, [=](int col) { values[col] *= scale; });
      }
      if (gemm.bias != nullptr) {
        const float* const bias = gemm.bias + cols.first;
        VectorLanes::each(cols.size, [=](int col) { values[col] += bias[col]; });
      }
    });
    context.kernels.narrow(values, 0, 1, cols.size, gemm.addend_at(rows.first + row, cols.first),
                           gemm.out.from(rows.first + row, cols.first));
  };
  for_each_block_row(context, "lathe::onednn_finish", rows.size, 0, finish_row);
}

}  // namespace lathe::detail
