// A matrix product in the terms of cuBLAS and hipBLAS, which store matrices by columns.
#pragma once

#include <algorithm>
#include <cstddef>

#include <lathe/backend/kokkos/gemm.hpp>

namespace lathe::detail {

/// As it is stored: element (i, j) of matrix b is at i + j · leading + b · batch_stride.
struct BlasMatrix {
  const std::byte* data = nullptr;
  Index rows = 0, cols = 0;
  Index leading = 1;
  Index batch_stride = 0;
  bool is_transposed = false;  // on its way into the product
};

/// d = alpha · op(a) · op(b) + c + bias, summed in fp32. `output` is `inputs`, or f32.
struct BlasCall {
  BlasMatrix a, b, d;
  Element inputs = Element::f32, output = Element::f32;
  Index batches = 1;
  float alpha = 1;
  const std::byte* c = nullptr;     // laid out as d, and may be d
  const std::byte* bias = nullptr;  // one for each of d's rows, of its element

  Index depth() const { return a.is_transposed ? a.rows : a.cols; }
  std::byte* result() const { return const_cast<std::byte*>(d.data); }  // which came from a MatrixOut
  float beta() const { return c != nullptr ? 1 : 0; }
  /// Whether a classic GEMM can do it.
  bool is_plain() const { return bias == nullptr && (c == nullptr || c == d.data); }
};

/// The transpose of the (rows, cols) matrix `x`. A single row or column may have any stride, which BLAS would
/// refuse.
inline BlasMatrix transpose_for_blas(const MatrixRef& x, Index rows, Index cols, Index batch_stride) {
  if (x.col_stride == 1) return {x.data, cols, rows, std::max(x.row_stride, cols), batch_stride, false};
  return {x.data, rows, cols, std::max(x.col_stride, rows), batch_stride, true};
}

/// Elements from each matrix of a product to the next product's.
struct BatchStrides {
  Index count = 1;
  Index left = 0, right = 0, out = 0;
};

/// out = scale · left · right, which is outᵀ = scale · rightᵀ · leftᵀ by columns. Both sides have one
/// element, and no size is 0.
inline BlasCall blas_call(Index rows, Index cols, const GemmTerm& term, const MatrixOut& out, float scale = 1,
                          const BatchStrides& batch = {}) {
  return {.a = transpose_for_blas(term.right, term.depth, cols, batch.right),
          .b = transpose_for_blas(term.left, rows, term.depth, batch.left),
          .d = transpose_for_blas(out.read(), rows, cols, batch.out),
          .inputs = term.left.element,
          .output = out.element,
          .batches = batch.count,
          .alpha = scale};
}

/// The same product, added to what its result holds already.
inline BlasCall accumulating(BlasCall call) {
  call.c = call.d.data;
  return call;
}

}  // namespace lathe::detail
