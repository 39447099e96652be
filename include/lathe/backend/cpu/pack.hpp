// Copies a block of a matrix into panels, the fp32 layout that the register tile reads in one straight run.
#pragma once

#include <algorithm>
#include <utility>

#include <lathe/backend/cpu/simd.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

/// Element (k, n) is at (n / width) · stride + k · width + n % width. Columns past the block's are zero.
struct Panels {
  float* data = nullptr;
  Index width = 0;  // a multiple of the lanes
  Index stride = 0;
};

template <class Simd, int distance, int... lane>
LATHE_INLINE void swap_blocks(typename Simd::Floats& upper, typename Simd::Floats& lower,
                              std::integer_sequence<int, lane...> /*lanes*/) {
  constexpr int other = Simd::lanes;
  const typename Simd::Floats kept = upper;
  upper = __builtin_shufflevector(kept, lower, ((lane & distance) != 0 ? other + lane - distance : lane)...);
  lower = __builtin_shufflevector(kept, lower, ((lane & distance) != 0 ? other + lane : lane + distance)...);
}

/// Transposes a square of vectors by swapping its off-diagonal halves, then quarters, and so on.
template <class Simd, int distance = Simd::lanes / 2>
LATHE_INLINE void transpose(typename Simd::Floats (&square)[Simd::lanes]) {
#pragma GCC unroll 16
  for (int row = 0; row < Simd::lanes; ++row) {
    if ((row & distance) != 0) continue;
    swap_blocks<Simd, distance>(square[row], square[row | distance],
                                std::make_integer_sequence<int, Simd::lanes>{});
  }
  if constexpr (distance > 1) transpose<Simd, distance / 2>(square);
}

/// For a source whose rows are contiguous. It reads each row through, which the prefetcher likes.
template <class Simd, class Stored>
LATHE_INLINE void pack_rows(const Stored* from, Index stride, Index depth, Index cols, Panels to) {
  constexpr Index rows_ahead = 4;
  for (Index k = 0; k < depth; ++k, from += stride) {
    float* out = to.data + k * to.width;
    for (Index first = 0; first < cols; first += to.width, out += to.stride) {
      const Index count = std::min(to.width, cols - first);
      Index n = 0;
      for (; n + Simd::lanes <= count; n += Simd::lanes) {
        typename Simd::Floats values;
        __builtin_prefetch(from + rows_ahead * stride + first + n);
        load<Simd>(values, from + first + n);
        store<Simd>(out + n, values);
      }
      for (; n < count; ++n) out[n] = float(from[first + n]);
      for (; n % Simd::lanes != 0; ++n) out[n] = 0;
    }
  }
}

/// For a source whose columns are contiguous.
template <class Simd, class Stored>
LATHE_INLINE void pack_columns(const Stored* from, Index stride, Index depth, Index cols, Panels to) {
  constexpr int lanes = Simd::lanes;
  for (Index n = 0; n < cols; n += lanes, from += lanes * stride) {
    float* out = to.data + n / to.width * to.stride + n % to.width;
    const Index count = std::min<Index>(lanes, cols - n);
    Index k = 0;
    for (; count == lanes && k + lanes <= depth; k += lanes) {
      typename Simd::Floats square[lanes];
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        __builtin_prefetch(from + (lanes + i) * stride + k);
        load<Simd>(square[i], from + i * stride + k);
      }
      transpose<Simd>(square);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) store<Simd>(out + (k + i) * to.width, square[i]);
    }
    for (; k < depth; ++k) {
      for (int i = 0; i < lanes; ++i) out[k * to.width + i] = i < count ? float(from[i * stride + k]) : 0;
    }
  }
}

/// Packs the (depth, cols) block at the corner of `from`, widening it to fp32 on the way.
template <class Simd>
void pack(const MatrixRef& from, Index depth, Index cols, const Panels& to) {
  with_weight_scalar(from.element, [&]<class Stored>(Stored) {
    const auto* data = reinterpret_cast<const Stored*>(from.data);
    if (from.col_stride == 1) {
      Simd::run([&] { pack_rows<Simd>(data, from.row_stride, depth, cols, to); });
    } else {
      Simd::run([&] { pack_columns<Simd>(data, from.col_stride, depth, cols, to); });
    }
  });
}

}  // namespace lathe::detail
