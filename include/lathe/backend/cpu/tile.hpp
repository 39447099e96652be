// The register tile, where nearly all of a step's time goes.
//
// Its loops hold nearly nothing but loads and multiply-adds, and its caller does all the addressing: a core
// that is shared with another thread has no issue slots for more.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>

#include <lathe/backend/cpu/lanes.hpp>
#include <lathe/backend/cpu/simd.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

/// A tile's rows of the left side, over one stretch of the depth.
template <class Simd>
struct Strip {
  const float* rows[Simd::tile_rows];
  Index depth;
  Index step;        // from one value of a row to the next
  bool is_adjacent;  // rows[i] is rows[0] + i
  Index next;        // from a value to its like in the strip below, or 0 not to fetch that
};

/// out = scale · product + bias + carried + addend, rounded once. The pointers may be null.
struct Destination {
  MatrixOut out{};
  const std::byte* addend = nullptr;  // with out's element and layout
  const float* carried = nullptr;     // the sums of earlier blocks of the depth
  Index carried_stride = 0;
  const float* bias = nullptr;
  float scale = 1;

  Destination from(Index row, Index col) const {
    const auto moved = [](auto* data, Index offset) { return data != nullptr ? data + offset : nullptr; };
    return {out.from(row, col),
            moved(addend, out.bytes_before(row, col)),
            moved(carried, row * carried_stride + col),
            carried_stride,
            moved(bias, col),
            scale};
  }
};

/// Tiles side by side, which share their strips.
template <class Simd>
struct TileRun {
  Strip<Simd> strips[Gemm::max_terms];
  int strip_count;
  Index tiles;
  const float* panels;
  Index panel_stride;
  Destination to;
};

/// `tile_rows` × `vectors` sums. Its loops are unrolled, so that each sum is a register.
template <class Simd, int vectors>
class Tile {
 public:
  static void compute(const TileRun<Simd>& run) {
    Simd::run([&]() LATHE_INLINE_LAMBDA {
      for (Index number = 0; number < run.tiles; ++number) {
        fetch(run.to, number * panel_width);
        Tile tile;
        const float* panel = run.panels + number * run.panel_stride;
        for (int i = 0; i < run.strip_count; ++i)
          panel = tile.accumulate(run.strips[i], panel, number + 1 == run.tiles);
        asm("" ::: "memory");  // or GCC holds the addresses from above in registers that the loops need
        tile.finish(run.to, number * panel_width);
      }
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

      tile.for_each_at(sums, panel_width,
                       [](Floats& sum, const float* from) LATHE_INLINE_LAMBDA { load<Simd>(sum, from); });
      for (Index round = rounds; round > 0; --round) {
        // Each sum is its own operand, or the product would be taken out of the loop.
        tile.for_each([&](Floats& sum) LATHE_INLINE_LAMBDA { multiply_add<Simd>(sum, factor, sum); });
      }
      tile.for_each_at(sums, panel_width,
                       [](const Floats& sum, float* to) LATHE_INLINE_LAMBDA { store<Simd>(to, sum); });
    });
    asm("" : : "r"(sums) : "memory");
    return 2.0 * rounds * std::size(sums) * (MultipliesPairs<Simd> ? 2 : 1);
  }

 private:
  using Floats = typename Simd::Floats;
  static constexpr int panel_width = Simd::tile_vectors * Simd::lanes;
  static constexpr int unroll = 4;
  // The narrowest tile has too few sums to cover a multiply-add's latency, so odd steps get their own where
  // there are registers to spare.
  static constexpr int chains = vectors == 1 && Simd::tile_vectors > 2 ? 2 : 1;

  /// Written out, so that it is not constexpr: nvcc would then compile it for the device, and crash.
  LATHE_INLINE Tile() : sums_{} {}

  /// Fetching the result's lines as the tile starts hides the wait for them.
  LATHE_INLINE static void fetch(const Destination& to, Index col) {
    const Index value_bytes = bytes_of(to.out.element), row_bytes = to.out.row_stride * value_bytes;
    const auto fetch_from = [&](const std::byte* corner) LATHE_INLINE_LAMBDA {
      for (Index at = col * value_bytes; at < (col + vectors * Simd::lanes) * value_bytes; at += 64) {
#pragma GCC unroll 8
        for (int i = 0; i < Simd::tile_rows; ++i) __builtin_prefetch(corner + i * row_bytes + at, 1);
      }
    };
    fetch_from(to.out.data);
    if (to.addend != nullptr && to.addend != to.out.data) fetch_from(to.addend);
  }

  template <class Use>
  LATHE_INLINE void for_each(const Use& use) {
#pragma GCC unroll 32
    for (int at = 0; at < Simd::tile_rows * vectors; ++at) use(sums_[at / vectors][at % vectors]);
  }

  /// Calls `use(sum, its place in a matrix)`.
  template <class T, class Use>
  LATHE_INLINE void for_each_at(T* corner, Index stride, const Use& use) {
#pragma GCC unroll 8
    for (int i = 0; i < Simd::tile_rows; ++i, corner += stride) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) use(sums_[i][v], corner + v * Simd::lanes);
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
        for (int v = 0; v < vectors; ++v)
          multiply_add<Simd>(sums_[i][v + u % chains], left(i, u), factors[v]);
      }
    }
  }

  /// Returns the panel's next row. A strip's last tile fetches the strip below, which is seldom in this
  /// core's cache.
  LATHE_INLINE const float* accumulate(const Strip<Simd>& strip, const float* panel, bool is_last) {
    const Index step = strip.step;
    const float* const whole_end = panel + strip.depth / unroll * unroll * panel_width;
    const float* const end = panel + strip.depth * panel_width;
    Index k = 0;
    const auto along_rows = [&](int i, int u) LATHE_INLINE_LAMBDA { return strip.rows[i][k + u]; };
    if (step == 1 && is_last && strip.next != 0) {
      for (Index ahead = strip.next; panel != whole_end; k += unroll, ahead += unroll) {
#pragma GCC unroll 8
        for (int i = 0; i < Simd::tile_rows; ++i) __builtin_prefetch(strip.rows[i] + ahead, 0, 2);
        add_outer_products<unroll>(along_rows, panel);
      }
    } else if (step == 1) {
      for (; panel != whole_end; k += unroll) add_outer_products<unroll>(along_rows, panel);
    } else if (strip.is_adjacent) {
      for (; panel != whole_end; k += unroll * step) {
        for (int u = 0; u < unroll && is_last && strip.next != 0; ++u)
          __builtin_prefetch(strip.rows[0] + k + u * step + 32, 0, 2);  // two lines on
        add_outer_products<unroll>(
            [&](int i, int u) LATHE_INLINE_LAMBDA { return (strip.rows[0] + k + u * step)[i]; }, panel);
      }
    }
    for (; panel != end; k += step) {
      add_outer_products<1>([&](int i, int) LATHE_INLINE_LAMBDA { return strip.rows[i][k]; }, panel);
    }
    return end;
  }

  template <class Stored>
  LATHE_INLINE void add(const Stored* corner, Index stride) {
    for_each_at(corner, stride, [](Floats& sum, const Stored* from) LATHE_INLINE_LAMBDA {
      Floats extra;
      load<Simd>(extra, from);
      sum += extra;
    });
  }

  template <class Stored>
  LATHE_INLINE void write(const Destination& to, Index col) {
    const auto put = [](const Floats& sum, auto* out) LATHE_INLINE_LAMBDA { store<Simd>(out, sum); };
    const Index stride = to.out.row_stride;
    const Stored* const addend =
        to.addend != nullptr ? reinterpret_cast<const Stored*>(to.addend) + col : nullptr;
    Stored* const out = reinterpret_cast<Stored*>(to.out.data) + col;
    if constexpr (StoresDirectly<Simd, Stored>) {
      if (addend != nullptr) add(addend, stride);
      for_each_at(out, stride, put);
    } else {  // in a function of its own, or the constants of rounding would take the sums' registers
      alignas(64) float aside[Simd::tile_rows * panel_width];
      for_each_at(aside, panel_width, put);
      Simd::run([=, &aside]() LATHE_INLINE_LAMBDA {
        for (Index i = 0; i < Simd::tile_rows; ++i) {
          store_sum(VectorLanes{}, out, addend, i * stride, vectors * Simd::lanes,
                    [row = aside + i * panel_width](int j) { return row[j]; });
        }
      });
    }
  }

  LATHE_INLINE void finish(const Destination& to, Index col) {
    if constexpr (chains == 2) {
#pragma GCC unroll 8
      for (auto& row : sums_) row[0] += row[1];
    }
    if (to.scale != 1) for_each([&](Floats& sum) LATHE_INLINE_LAMBDA { sum *= to.scale; });
    if (to.bias != nullptr) add(to.bias + col, 0);
    if (to.carried != nullptr) add(to.carried + col, to.carried_stride);
    if (to.out.element == Element::f32) return write<float>(to, col);
    if (to.out.element == Element::bf16) return write<BFloat16>(to, col);
    write<Float16>(to, col);
  }

  Floats sums_[Simd::tile_rows][vectors * chains];
};

/// Takes the narrowest tile that covers `cols` columns.
template <class Simd, int vectors = Simd::tile_vectors>
void multiply_tile(const TileRun<Simd>& run, Index cols) {
  if constexpr (vectors > 1) {
    if (cols <= (vectors - 1) * Simd::lanes) return multiply_tile<Simd, vectors - 1>(run, cols);
  }
  Tile<Simd, vectors>::compute(run);
}

}  // namespace lathe::detail
