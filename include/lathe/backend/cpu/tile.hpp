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
inline void store_edge(const BlockProduct& block, Index row, Index col, Index rows, Index cols,
                       const float* sums, Index sums_stride) {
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

template <class Simd, int vectors>
LATHE_INLINE void multiply_tile(const BlockProduct& block, Index row, Index col, const float* right) {
  using Floats = typename Simd::Floats;
  constexpr int height = Simd::tile_rows;
  constexpr int lanes = Simd::lanes;
  const Index rows = std::min<Index>(height, block.rows - row);
  const Index corner = row * block.out_stride + col;

  Floats sums[height][vectors];
#pragma GCC unroll 8
  for (int i = 0; i < height; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      sums[i][v] = Floats{};
      if (v * lanes % 16 == 0) __builtin_prefetch(block.out + corner + i * block.out_stride + v * lanes, 1);
    }
  }

  for (const LeftSlice& slice : block.left) {
    const float* left[height];  // past the edge, the last row stands in
#pragma GCC unroll 8
    for (int i = 0; i < height; ++i)
      left[i] = slice.data + (row + std::min<Index>(i, rows - 1)) * slice.row_stride;
    const Index step = slice.depth_stride;
    const float* const end = right + slice.depth * Simd::tile_vectors * lanes;
    for (Index k = 0; right != end; k += step, right += Simd::tile_vectors * lanes) {
      Floats factors[vectors];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) load<Simd>(factors[v], right + v * lanes);
#pragma GCC unroll 8
      for (int i = 0; i < height; ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) sums[i][v] += left[i][k] * factors[v];
      }
    }
  }

  const float scale = block.scale;
  if (rows < height || col + vectors * lanes > block.cols) {
    float edge[height][vectors * lanes];
#pragma GCC unroll 8
    for (int i = 0; i < height; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) store<Simd>(edge[i] + v * lanes, sums[i][v] * scale);
    }
    store_edge(block, row, col, rows, std::min<Index>(vectors * lanes, block.cols - col), edge[0],
               vectors * lanes);
    return;
  }
#pragma GCC unroll 8
  for (int i = 0; i < height; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      const Index at = corner + i * block.out_stride + v * lanes;
      Floats value = sums[i][v] * scale;
      Floats extra;
      if (block.bias != nullptr) {
        load<Simd>(extra, block.bias + col + v * lanes);
        value += extra;
      }
      if (block.addend != nullptr) {
        load<Simd>(extra, block.addend + at);
        value += extra;
      }
      store<Simd>(block.out + at, value);
    }
  }
}

/// Takes the narrowest tile that covers the columns that are left.
template <class Simd, int vectors = Simd::tile_vectors>
LATHE_INLINE void multiply_fitting_tile(const BlockProduct& block, Index row, Index col, const float* right) {
  if constexpr (vectors > 1) {
    if (block.cols - col <= (vectors - 1) * Simd::lanes) {
      return multiply_fitting_tile<Simd, vectors - 1>(block, row, col, right);
    }
  }
  multiply_tile<Simd, vectors>(block, row, col, right);
}

/// A strip of the left side stays in the first cache while the panels stream from the second.
template <class Simd>
void multiply_block(const BlockProduct& given) {
  Simd::run([&]() __attribute__((always_inline)) {
    const BlockProduct block = given;  // a copy, which no store to `out` can alias
    for (Index row = 0; row < block.rows; row += Simd::tile_rows) {
      const float* right = block.right.data;
      for (Index col = 0; col < block.cols;
           col += Simd::tile_vectors * Simd::lanes, right += block.right.stride) {
        multiply_fitting_tile<Simd>(block, row, col, right);
      }
    }
  });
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
