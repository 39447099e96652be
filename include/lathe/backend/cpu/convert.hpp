// Blocks of a matrix between fp32 and the elements that they are stored in. It happens in cache, next to the
// arithmetic, so narrow storage costs memory traffic less and time hardly more.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include <lathe/backend/cpu/lanes.hpp>
#include <lathe/backend/cpu/simd.hpp>
#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/core/quantized.hpp>

namespace lathe::detail {

/// Short rows that lie apart defeat the hardware's prefetcher. This many cover the memory's latency.
inline Index rows_to_fetch_ahead(Index cols) { return ceil_div(1024, std::max<Index>(cols, 32)); }

/// The levels of one vector's worth of 4-bit codes.
template <class Simd, int... lane>
LATHE_INLINE void decode(typename Simd::Floats& to, const std::uint8_t* bytes, const float* levels,
                         std::integer_sequence<int, lane...> /*lanes*/) {
  using Words = typename Simd::Words;
  std::uint32_t eights[2] = {};
  std::memcpy(eights, bytes, Simd::lanes / 2);
  const Words codes = Words{eights[lane / 8]...} >> Words{(lane % 8 ^ 1) * 4 ...};  // the even one is high
  if constexpr (requires { Simd::look_up(to, codes, levels); }) {
    Simd::look_up(to, codes, levels);
  } else {
    to = typename Simd::Floats{levels[codes[lane] % 16]...};
  }
}

/// A row may begin and end anywhere in a block, since blocks run over the flattened matrix.
template <class Simd>
LATHE_INLINE void expand_row(const QuantizedView& values, const float* levels, Index at, Index count,
                             float* to) {
  for (const Index end = at + count; at < end;) {
    const Index block = at >> values.block_shift();
    const Index block_end = std::min(end, (block + 1) << values.block_shift());
    const float scale = values.scale(block);
    if (at % 2 != 0) *to++ = levels[values.code(at++)] * scale;
    for (; at + Simd::lanes <= block_end; at += Simd::lanes, to += Simd::lanes) {
      typename Simd::Floats expanded;
      decode<Simd>(expanded, values.codes() + (at >> 1), levels,
                   std::make_integer_sequence<int, Simd::lanes>{});
      store<Simd>(to, expanded * scale);
    }
    while (at < block_end) *to++ = levels[values.code(at++)] * scale;
  }
}

/// Copies the (rows, cols) block at the corner of `from`, whose rows are contiguous, as fp32.
template <class Simd>
void widen(const MatrixRef& from, Index rows, Index cols, float* to, Index to_stride) {
  if (from.element == Element::q4) {
    return Simd::run([&, rows, cols]() LATHE_INLINE_LAMBDA {
      constexpr Index rows_ahead = 4;
      const QuantizedView values(from.data);
      float levels[16];  // a copy, which the stores cannot alias
      std::copy_n(values.levels(), 16, levels);
      for (Index row = 0; row < rows; ++row) {
        const Index at = from.first + row * from.row_stride;
        __builtin_prefetch(values.codes() + (at + rows_ahead * from.row_stride) / 2);
        __builtin_prefetch(values.codes() + (at + rows_ahead * from.row_stride + cols - 1) / 2);
        expand_row<Simd>(values, levels, at, cols, to + row * to_stride);
      }
    });
  }
  with_float_scalar(from.element, [&]<class Stored>(Stored) {
    Simd::run([=]() LATHE_INLINE_LAMBDA {
      const Index stride = from.row_stride, height = rows, width = cols;
      const Index ahead = std::max<Index>(Simd::tile_rows, rows_to_fetch_ahead(cols)) * stride;
      const auto* in = reinterpret_cast<const Stored*>(from.data);
      float* out = to;
      for (Index row = 0; row < height; ++row, in += stride, out += to_stride) {
        Index i = 0;
        for (; i + Simd::lanes <= width; i += Simd::lanes) {
          typename Simd::Floats values;
          __builtin_prefetch(in + ahead + i);
          load<Simd>(values, in + i);
          store<Simd>(out + i, values);
        }
        for (; i < width; ++i) out[i] = float(in[i]);
      }
    });
  });
}

template <class Simd, class Stored>
LATHE_INLINE void narrow_row(const float* from, const Stored* addend, Index count, Stored* to) {
  Index done = 0;
  for (; StoresDirectly<Simd, Stored> && done + Simd::lanes <= count; done += Simd::lanes) {
    typename Simd::Floats sums, extra;
    load<Simd>(sums, from + done);
    if (addend != nullptr) {
      load<Simd>(extra, addend + done);
      sums += extra;
    }
    store<Simd>(to + done, sums);
  }
  store_sum(VectorLanes{}, to, addend, done, count - done, [=](int i) { return from[done + i]; });
}

/// to = from + addend, rounded once. The addend is null, or laid out as `to`.
template <class Simd>
void narrow(const float* from, Index stride, Index rows, Index cols, const std::byte* addend,
            const MatrixOut& to) {
  with_float_scalar(to.element, [&]<class Stored>(Stored) {
    Simd::run([&]() LATHE_INLINE_LAMBDA {
      for (Index row = 0; row < rows; ++row) {
        const Index at = row * to.row_stride;
        narrow_row<Simd>(from + row * stride,
                         addend != nullptr ? reinterpret_cast<const Stored*>(addend) + at : nullptr, cols,
                         reinterpret_cast<Stored*>(to.data) + at);
      }
    });
  });
}

}  // namespace lathe::detail
