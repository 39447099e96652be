// The register tile, where nearly all of a step's time goes, and its sweep over a block that is in cache.
#pragma once

#include <algorithm>
#include <span>

#include <lathe/backend/cpu/pack.hpp>
#include <lathe/backend/cpu/simd.hpp>

namespace lathe::detail {

/// Some columns of a left side. Its values are broadcast one by one, so it is read where it lies.
struct LeftSlice {
  const float* data = nullptr;
  Index row_stride = 0;
  Index depth_stride = 1;
  Index depth = 0;
};

/// out = scale · left · right + bias + addend, as in Gemm. The slices lie side by side along the depth.
struct BlockProduct {
  Index rows = 0;
  Index cols = 0;
  std::span<const LeftSlice> left{};
  Panels right{};
  float* out = nullptr;
  Index out_stride = 0;
  const float* addend = nullptr;
  const float* bias = nullptr;
  float scale = 1;
};

/// Finishes a tile that hangs over the block's edge.
inline void store_edge(const BlockProduct& block, Index row, Index col, Index rows, Index cols, const float* sums,
                       Index sums_stride) {
  for (Index i = 0; i < rows; ++i) {
    const Index at = (row + i) * block.out_stride + col;
    for (Index j = 0; j < cols; ++j) {
      float value = sums[i * sums_stride + j];
      if (block.bias != nullptr) value += block.bias[col + j];
      if (block.addend != nullptr) value += block.addend[at + j];
      block.out[at + j] = value;
    }
  }
}

/// `tile_rows` × `vectors` sums. Its loops are unrolled, so that each sum is a register.
template <class Simd, int vectors>
class Tile {
 public:
  LATHE_INLINE static void compute(const BlockProduct& block, Index row, Index col, const float* right) {
    Tile tile;
    const float* const out = block.out + row * block.out_stride + col;
    tile.for_each([&](Floats& sum, int i, int j) LATHE_INLINE_LAMBDA {
      sum = Floats{};
      if (j % 16 == 0) __builtin_prefetch(out + i * block.out_stride + j, 1);
    });
    for (const LeftSlice& slice : block.left) {
      tile.accumulate(slice, row, std::min<Index>(height, block.rows - row), right);
      right += slice.depth * panel_width;
    }
    tile.finish(block, row, col);
  }

 private:
  using Floats = typename Simd::Floats;
  static constexpr int height = Simd::tile_rows;
  static constexpr int width = vectors * Simd::lanes;
  static constexpr int panel_width = Simd::tile_vectors * Simd::lanes;

  /// Calls `use(sum, row, first column)`.
  template <class Use>
  LATHE_INLINE void for_each(const Use& use) {
#pragma GCC unroll 8
    for (int i = 0; i < height; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) use(sums_[i][v], i, v * Simd::lanes);
    }
  }

  LATHE_INLINE void accumulate(const LeftSlice& slice, Index row, Index rows, const float* right) {
    const float* left[height];  // past the edge, the last row stands in
#pragma GCC unroll 8
    for (int i = 0; i < height; ++i) left[i] = slice.data + (row + std::min<Index>(i, rows - 1)) * slice.row_stride;
    const Index step = slice.depth_stride;
    const float* const end = right + slice.depth * panel_width;
    for (Index k = 0; right != end; k += step, right += panel_width) {
      Floats factors[vectors];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) load<Simd>(factors[v], right + v * Simd::lanes);
      for_each([&](Floats& sum, int i, int j) LATHE_INLINE_LAMBDA { sum += left[i][k] * factors[j / Simd::lanes]; });
    }
  }

  LATHE_INLINE void add(const float* from, Index stride) {
    for_each([&](Floats& sum, int i, int j) LATHE_INLINE_LAMBDA {
      Floats extra;
      load<Simd>(extra, from + i * stride + j);
      sum += extra;
    });
  }

  LATHE_INLINE void write(float* to, Index stride) {
    for_each([&](const Floats& sum, int i, int j) LATHE_INLINE_LAMBDA { store<Simd>(to + i * stride + j, sum); });
  }

  LATHE_INLINE void finish(const BlockProduct& block, Index row, Index col) {
    if (block.scale != 1) for_each([&](Floats& sum, int, int) LATHE_INLINE_LAMBDA { sum *= block.scale; });
    if (row + height > block.rows || col + width > block.cols) {
      float edge[height * width];
      write(edge, width);
      return store_edge(block, row, col, std::min<Index>(height, block.rows - row), std::min<Index>(width, block.cols - col), edge, width);
    }
    const Index corner = row * block.out_stride + col;
    if (block.bias != nullptr) add(block.bias + col, 0);
    if (block.addend != nullptr) add(block.addend + corner, block.out_stride);
    write(block.out + corner, block.out_stride);
  }

  Floats sums_[height][vectors];
};

/// Takes the narrowest tile that covers the columns that are left. Each is a function of its own: with a loop
/// around it, GCC runs out of registers.
template <class Simd, int vectors = Simd::tile_vectors>
void multiply_tile(const BlockProduct& block, Index row, Index col, const float* right) {
  if constexpr (vectors > 1) {
    if (block.cols - col <= (vectors - 1) * Simd::lanes) return multiply_tile<Simd, vectors - 1>(block, row, col, right);
  }
  Simd::run([&]() LATHE_INLINE_LAMBDA { Tile<Simd, vectors>::compute(block, row, col, right); });
}

/// A strip of the left side stays in the first cache while the panels stream from the second.
template <class Simd>
void multiply_block(const BlockProduct& block) {
  for (Index row = 0; row < block.rows; row += Simd::tile_rows) {
    const float* right = block.right.data;
    for (Index col = 0; col < block.cols; col += block.right.width, right += block.right.stride) {
      multiply_tile<Simd>(block, row, col, right);
    }
  }
}

/// One instruction set's matrix kernels. GEMM and attention are compiled once, on top of these.
struct MatrixKernels {
  Index lanes, tile_rows, tile_cols;
  void (*pack)(const MatrixRef& from, Index depth, Index cols, const Panels& to);
  void (*multiply)(const BlockProduct&);

  Panels panels(float* room, Index depth) const { return {room, tile_cols, depth * tile_cols}; }
  Index panel_floats(Index depth, Index cols) const { return depth * round_up(cols, tile_cols); }
};

template <class Simd>
MatrixKernels matrix_kernels(Simd /*set*/) {
  return {Simd::lanes, Simd::tile_rows, Simd::tile_vectors * Simd::lanes, pack<Simd>, multiply_block<Simd>};
}

}  // namespace lathe::detail
