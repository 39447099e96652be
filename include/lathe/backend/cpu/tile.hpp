// The register tile, where nearly all of a step's time goes.
//
// Its loops hold nearly nothing but loads and multiply-adds, and its caller does all the addressing: a core
// that is shared with another thread has no issue slots for more.
#pragma once

#include <algorithm>
#include <iterator>

#include <lathe/backend/cpu/simd.hpp>
#include <lathe/backend/kokkos/gemm.hpp>

namespace lathe::detail {

/// A tile's rows of the left side, over one stretch of the depth.
template <class Simd>
struct Strip {
  const float* rows[Simd::tile_rows];
  Index depth;
  Index step;        // from one value of a row to the next
  bool is_adjacent;  // rows[i] is rows[0] + i
};

/// out = scale · strips · panel + bias + addend.
template <class Simd>
struct TileProduct {
  Strip<Simd> strips[Gemm::max_terms];
  int strip_count;
  float scale;
  const float* panel;
  float* out;
  Index out_stride;
  const float *addend, *bias;  // either may be null; the addend is laid out as `out`
};

/// `tile_rows` × `vectors` sums. Its loops are unrolled, so that each sum is a register.
template <class Simd, int vectors>
class Tile {
 public:
  static void compute(const TileProduct<Simd>& product) {
    Simd::run([&]() LATHE_INLINE_LAMBDA {
      Tile tile;
      tile.for_each_at(product.out, product.out_stride,
                       [](Floats& sum, const float* out, int v) LATHE_INLINE_LAMBDA {
                         sum = Floats{};
                         if (v * Simd::lanes % 16 == 0) __builtin_prefetch(out, 1);
                       });
      const float* panel = product.panel;
      for (int i = 0; i < product.strip_count; ++i) panel = tile.accumulate(product.strips[i], panel);
      asm("" ::: "memory");  // or GCC holds the addresses from above in registers that the loops need
      tile.finish(product);
    });
  }

  /// The tile's arithmetic with nothing to load, which is as fast as the core can go. Returns its FLOPs.
  static double spin(Index rounds) {
    constexpr float word = 0x1p-30F;
    alignas(64) float sums[Simd::tile_rows * panel_width];
    std::fill(std::begin(sums), std::end(sums), word);
    asm("" : : "r"(sums) : "memory");  // so that the compiler knows none of the values, and keeps them all
    Simd::run([&]() LATHE_INLINE_LAMBDA {
      Tile tile;
      const float factor = sums[0];

      tile.for_each_at(sums, panel_width, [](Floats& sum, const float* from, int) LATHE_INLINE_LAMBDA {
        load<Simd>(sum, from);
      });
      for (Index round = rounds; round > 0; --round) {
        // Each sum is its own operand, or the product would be taken out of the loop.
        tile.for_each_at(sums, 0, [&](Floats& sum, const float*, int) LATHE_INLINE_LAMBDA {
          multiply_add<Simd>(sum, factor, sum);
        });
      }
      tile.for_each_at(sums, panel_width,
                       [](const Floats& sum, float* to, int) LATHE_INLINE_LAMBDA { store<Simd>(to, sum); });
    });
    asm("" : : "r"(sums) : "memory");
    return 2.0 * rounds * std::size(sums) * (MultipliesPairs<Simd> ? 2 : 1);
  }

 private:
  using Floats = typename Simd::Floats;
  static constexpr int panel_width = Simd::tile_vectors * Simd::lanes;
  static constexpr int unroll = 4;

  /// Calls `use(sum, its place in a matrix, its vector's number)`.
  template <class T, class Use>
  LATHE_INLINE void for_each_at(T* corner, Index stride, const Use& use) {
#pragma GCC unroll 8
    for (int i = 0; i < Simd::tile_rows; ++i, corner += stride) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) use(sums_[i][v], corner + v * Simd::lanes, v);
    }
  }

  /// Takes `count` steps of the depth. `left(i, u)` is row i's value at step u.
  template <int count, class Left>
  LATHE_INLINE void add_outer_products(const Left& left, const float*& panel) {
#pragma GCC unroll 4
    for (int u = 0; u < count; ++u, panel += panel_width) {
      Floats factors[vectors];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) load<Simd>(factors[v], panel + v * Simd::lanes);
#pragma GCC unroll 8
      for (int i = 0; i < Simd::tile_rows; ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) multiply_add<Simd>(sums_[i][v], left(i, u), factors[v]);
      }
    }
  }

  /// Returns the panel's next row.
  LATHE_INLINE const float* accumulate(const Strip<Simd>& strip, const float* panel) {
    const Index step = strip.step;
    const float* const whole_end = panel + strip.depth / unroll * unroll * panel_width;
    const float* const end = panel + strip.depth * panel_width;
    Index k = 0;
    if (step == 1) {
      for (; panel != whole_end; k += unroll) {
        add_outer_products<unroll>([&](int i, int u) LATHE_INLINE_LAMBDA { return strip.rows[i][k + u]; },
                                   panel);
      }
    } else if (strip.is_adjacent) {
      for (; panel != whole_end; k += unroll * step) {
        add_outer_products<unroll>(
            [&](int i, int u) LATHE_INLINE_LAMBDA { return (strip.rows[0] + k + u * step)[i]; }, panel);
      }
    }
    for (; panel != end; k += step) {
      add_outer_products<1>([&](int i, int) LATHE_INLINE_LAMBDA { return strip.rows[i][k]; }, panel);
    }
    return end;
  }

  LATHE_INLINE void finish(const TileProduct<Simd>& product) {
    const auto add = [](Floats& sum, const float* from, int) LATHE_INLINE_LAMBDA {
      Floats extra;
      load<Simd>(extra, from);
      sum += extra;
    };
    if (product.scale != 1) {
      for_each_at(product.out, 0,
                  [&](Floats& sum, const float*, int) LATHE_INLINE_LAMBDA { sum *= product.scale; });
    }
    if (product.bias != nullptr) for_each_at(product.bias, 0, add);
    if (product.addend != nullptr) for_each_at(product.addend, product.out_stride, add);
    for_each_at(product.out, product.out_stride,
                [](const Floats& sum, float* to, int) LATHE_INLINE_LAMBDA { store<Simd>(to, sum); });
  }

  Floats sums_[Simd::tile_rows][vectors];
};

/// Takes the narrowest tile that covers `cols` columns.
template <class Simd, int vectors = Simd::tile_vectors>
void multiply_tile(const TileProduct<Simd>& product, Index cols) {
  if constexpr (vectors > 1) {
    if (cols <= (vectors - 1) * Simd::lanes) return multiply_tile<Simd, vectors - 1>(product, cols);
  }
  Tile<Simd, vectors>::compute(product);
}

}  // namespace lathe::detail
