// Matrix products: checks the shapes, and hands the strides to the device's GEMM.
#pragma once

#include <array>
#include <initializer_list>

#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

template <KernelEngine E>
DenseTensor matmul(const E& engine, std::initializer_list<Product<DenseTensor>> products,
                   Epilogue<DenseTensor> epilogue = {}) {
  std::array<GemmTerm, Gemm::max_terms> terms;
  if (products.size() == 0 || products.size() > terms.size()) {
    throw Error(cat("matmul: takes 1 to ", terms.size(), " products, got ", products.size()));
  }
  Shape shape;
  std::size_t count = 0;
  for (const auto& [left, right, transposed] : products) {
    const bool flips_left = transposed == Transposed::left;
    const bool flips_right = transposed == Transposed::right;
    const Index depth = flips_left ? left.rows() : left.cols();
    require_equal("matmul: the right side's inner size must be the left's", depth,
                  flips_right ? right.cols() : right.rows());
    const Shape result{flips_left ? left.cols() : left.rows(), flips_right ? right.rows() : right.cols()};
    if (count == 0) shape = result;
    require_equal("matmul: products must have one shape", shape, result);
    terms[count++] = {flips_left ? matrix_of(left).transposed() : matrix_of(left),
                      flips_right ? matrix_of(right).transposed() : matrix_of(right), depth};
  }
  const DenseTensor& bias = epilogue.bias;
  if (bias)
    require_equal("matmul: the bias's length must be the result's width", shape.cols(),
                  bias.shape().elements());

  DenseTensor out = room_for_sum<float>(engine, epilogue.addend, shape);
  engine.gemm({.rows = shape.rows(),
               .cols = shape.cols(),
               .terms = {terms.data(), count},
               .out = out.data<float>(),
               .out_stride = shape.cols(),
               .addend = epilogue.addend.data<float>(),
               .bias = bias.data<float>(),
               .scale = epilogue.scale});
  return out;
}

}  // namespace lathe::detail
