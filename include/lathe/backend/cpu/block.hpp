// Sweeps the register tile over a block whose right side is packed and in cache.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include <lathe/backend/cpu/pack.hpp>
#include <lathe/backend/cpu/tile.hpp>

namespace lathe::detail {

/// Some columns of a left side, in words. They are broadcast one by one, so it is read where it lies.
struct LeftSlice {
  const float* data = nullptr;
  Index row_stride = 0;
  Index depth_stride = 1;
  Index depth = 0;

  LeftSlice from(Index row, Index word) const {
    return {data + row * row_stride + word * depth_stride, row_stride, depth_stride, depth - word};
  }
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

/// A tile that hangs over the block's edge is computed whole, to one side, and then its part is copied in.
template <class Simd>
void multiply_edge_tile(TileProduct<Simd> product, Index rows, Index cols) {
  constexpr Index width = Simd::tile_vectors * Simd::lanes;
  alignas(64) float sums[Simd::tile_rows * width];
  float* const out = std::exchange(product.out, sums);
  const Index stride = std::exchange(product.out_stride, width);
  const float* const addend = std::exchange(product.addend, nullptr);
  const float* const bias = std::exchange(product.bias, nullptr);
  multiply_tile(product, cols);
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < cols; ++j) {
      float value = sums[i * width + j];
      if (bias != nullptr) value += bias[j];
      if (addend != nullptr) value += addend[i * stride + j];
      out[i * stride + j] = value;
    }
  }
}

/// A strip of the left side stays in the first cache while the panels stream from the second.
template <class Simd>
void multiply_block(const BlockProduct& block) {
  constexpr Index width = Simd::tile_vectors * Simd::lanes;
  TileProduct<Simd> product{};
  product.strip_count = static_cast<int>(block.left.size());
  product.scale = block.scale;
  product.out_stride = block.out_stride;

  for (Index row = 0; row < block.rows; row += Simd::tile_rows) {
    const Index rows = std::min<Index>(Simd::tile_rows, block.rows - row);
    for (Strip<Simd>* strip = product.strips; const LeftSlice& slice : block.left) {
      for (Index i = 0; i < Simd::tile_rows; ++i) {  // past the edge, the last row stands in
        strip->rows[i] = slice.data + (row + std::min(i, rows - 1)) * slice.row_stride;
      }
      strip->depth = slice.depth;
      strip->step = slice.depth_stride;
      strip->is_adjacent = slice.row_stride == 1 && rows == Simd::tile_rows;
      ++strip;
    }
    product.panel = block.right.data;
    for (Index col = 0; col < block.cols; col += width, product.panel += block.right.stride) {
      const Index corner = row * block.out_stride + col;
      const Index cols = std::min(width, block.cols - col);
      product.out = block.out + corner;
      if (block.addend != nullptr) product.addend = block.addend + corner;
      if (block.bias != nullptr) product.bias = block.bias + col;
      if (rows == Simd::tile_rows && cols % Simd::lanes == 0) {
        multiply_tile(product, cols);
      } else {
        multiply_edge_tile(product, rows, cols);
      }
    }
  }
}

}  // namespace lathe::detail
