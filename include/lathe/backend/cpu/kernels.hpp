// One instruction set's matrix kernels, behind pointers. GEMM and attention are compiled once, on top of
// these.
#pragma once

#include <lathe/backend/cpu/block.hpp>
#include <lathe/backend/cpu/convert.hpp>
#include <lathe/backend/cpu/pack.hpp>

namespace lathe::detail {

struct MatrixKernels {
  using Pack = void(const MatrixRef& from, Index rows, Index cols, const Panels& to);

  Index lanes, tile_rows, tile_cols;
  Index word_depth;  // values in a word: 1 of fp32, or 2 of bf16
  void (*widen)(const MatrixRef& from, Index rows, Index cols, float* to, Index to_stride);
  void (*narrow)(const float* from, Index stride, Index rows, Index cols, const std::byte* addend,
                 const MatrixOut& to);
  Pack *pack, *pack_left;
  void (*multiply)(const BlockProduct&);
  double (*spin)(Index rounds);

  Index words(Index depth) const { return word_depth == 1 ? depth : (depth + 1) / 2; }
  Panels panels(float* room, Index depth_words) const { return {room, tile_cols, depth_words * tile_cols}; }

  /// Whether the tile can read a left side of this depth where it lies.
  bool reads_in_place(const MatrixRef& left, Index depth) const {
    return word_depth == 1 ? left.element == Element::f32 : has_aligned_pairs(left) && depth % 2 == 0;
  }

  /// The (rows, depth) block at the corner of `left`, as rows of words in `room`.
  LeftSlice copy_left(const MatrixRef& left, Index rows, Index depth, float* room) const {
    const Index stride = skewed_stride(words(depth));
    pack_left(left, rows, depth, {room, stride, 0});  // a single panel is a row-major copy
    return {room, stride, 1, words(depth), rows <= tile_rows};
  }

  /// The same, as cheaply as can be: in place, or else converted but not transposed.
  LeftSlice left_side(const MatrixRef& left, Index rows, Index depth, float* room) const {
    if (reads_in_place(left, depth))
      return {reinterpret_cast<const float*>(left.data), words(left.row_stride), left.col_stride,
              words(depth)};
    if (left.col_stride == 1) return copy_left(left, rows, depth, room);
    const Index stride = skewed_stride(rows);
    pack(left.transposed(), depth, rows, {room, stride, 0});
    return {room, 1, stride, words(depth), true};
  }
};

template <class Simd>
MatrixKernels matrix_kernels(Simd /*set*/) {
  MatrixKernels kernels{Simd::lanes,
                        Simd::tile_rows,
                        Simd::tile_vectors * Simd::lanes,
                        1,
                        widen<Simd>,
                        narrow<Simd>,
                        nullptr,
                        nullptr,
                        multiply_block<Simd>,
                        Tile<Simd, Simd::tile_vectors>::spin};
  if constexpr (MultipliesPairs<Simd>) {
    kernels.word_depth = 2;
    kernels.pack = pack_pairs<Simd, true>;
    kernels.pack_left = pack_pairs<Simd, false>;
  } else {
    kernels.pack = kernels.pack_left = pack_floats<Simd>;
  }
  return kernels;
}

}  // namespace lathe::detail
