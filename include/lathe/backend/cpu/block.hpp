// Sweeps the register tile over a block whose right side is packed and in cache.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include <lathe/backend/cpu/convert.hpp>
#include <lathe/backend/cpu/pack.hpp>
#include <lathe/backend/cpu/tile.hpp>

namespace lathe::detail {

/// Some columns of a left side, in words. They are broadcast one by one, so it is read where it lies.
struct LeftSlice {
  const float* data = nullptr;
  Index row_stride = 0;
  Index depth_stride = 1;
  Index depth = 0;
  bool is_cached = false;  // so there is no need to fetch it ahead

  LeftSlice from(Index row, Index word) const {
    return {data + row * row_stride + word * depth_stride, row_stride, depth_stride, depth - word, is_cached};
  }
};

/// The slices lie side by side along the depth.
struct BlockProduct {
  Index rows = 0;
  Index cols = 0;
  std::span<const LeftSlice> left{};
  Panels right{};
  Destination to{};
};

/// A tile that hangs over the block's edge is computed whole, to one side, and then its part is copied in.
template <class Simd>
void multiply_edge_tile(TileRun<Simd>& run, Index rows, Index cols) {
  if (rows == Simd::tile_rows && cols % Simd::lanes == 0) return multiply_tile(run, cols);
  constexpr Index width = Simd::tile_vectors * Simd::lanes;
  alignas(64) float sums[Simd::tile_rows * width];
  const Destination to = std::exchange(run.to, {.out = output_to(sums, width), .scale = run.to.scale});
  multiply_tile(run, cols);
  for (Index i = 0; i < rows; ++i) {
    const auto add = [&](const float* extra) {
      VectorLanes::each(cols, [=, row = sums + i * width](int j) { row[j] += extra[j]; });
    };
    if (to.bias != nullptr) add(to.bias);
    if (to.carried != nullptr) add(to.carried + i * to.carried_stride);
  }
  narrow<Simd>(sums, width, rows, cols, to.addend, to.out);
}

/// A strip of the left side stays in the first cache while the panels stream from the second.
template <class Simd>
void multiply_block(const BlockProduct& block) {
  constexpr Index width = Simd::tile_vectors * Simd::lanes;
  TileRun<Simd> run;
  run.strip_count = static_cast<int>(block.left.size());
  run.panel_stride = block.right.stride;

  for (Index row = 0; row < block.rows; row += Simd::tile_rows) {
    const Index rows = std::min<Index>(Simd::tile_rows, block.rows - row);
    for (Strip<Simd>* strip = run.strips; const LeftSlice& slice : block.left) {
      for (Index i = 0; i < Simd::tile_rows; ++i) {  // past the edge, the last row stands in
        strip->rows[i] = slice.data + (row + std::min(i, rows - 1)) * slice.row_stride;
      }
      strip->depth = slice.depth;
      strip->step = slice.depth_stride;
      strip->is_adjacent = slice.row_stride == 1 && rows == Simd::tile_rows;
      strip->next = slice.is_cached ? 0 : Simd::tile_rows * slice.row_stride;
      ++strip;
    }
    const auto aim = [&](Index first, Index tiles) {
      run.tiles = tiles;
      run.panels = block.right.data + first * block.right.stride;
      run.to = block.to.from(row, first * width);
    };
    const Index whole = rows == Simd::tile_rows ? block.cols / width : 0;
    if (whole > 0) {
      aim(0, whole);
      Tile<Simd, Simd::tile_vectors>::compute(run);
    }
    for (Index number = whole; number * width < block.cols; ++number) {
      aim(number, 1);
      multiply_edge_tile(run, rows, std::min(width, block.cols - number * width));
    }
  }
}

}  // namespace lathe::detail
