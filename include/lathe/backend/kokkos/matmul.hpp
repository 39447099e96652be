// Matrix products: checks the shapes, and hands the strides to the device's GEMM.
#pragma once

#include <array>
#include <initializer_list>

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/result.hpp>

namespace lathe::detail {

/// So that a profile tells a layer's forward pass, its two gradients and LoRA's thin products apart.
inline const char* matmul_label(const Shape& result, Transposed transposed) {
  constexpr Index thin = 64;
  if (result.rows() <= thin || result.cols() <= thin)
    return transposed == Transposed::left ? "lathe::matmul_thin_tn" : "lathe::matmul_thin";
  if (transposed == Transposed::neither) return "lathe::matmul_nn";
  return transposed == Transposed::left ? "lathe::matmul_tn" : "lathe::matmul_nt";
}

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
    if (left.element() == Element::q4 || is_integer(left.element()) || is_integer(right.element())) {
      throw Error(cat("matmul: takes floats, or q4 on the right, got ", name_of(left.element()), " and ",
                      name_of(right.element())));
    }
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

  const Element element = epilogue.element.value_or(products.begin()->left.element());
  if (is_integer(element) || element == Element::q4)
    throw Error(cat("matmul: the result must be f32, bf16 or f16, got ", name_of(element)));
  DenseTensor out = room_for_sum(engine, epilogue.addend, element, shape);
  engine.gemm({.rows = shape.rows(),
               .cols = shape.cols(),
               .terms = {terms.data(), count},
               .out = output_to(out),
               .addend = epilogue.addend.bytes(),
               .bias = bias.data<float>(),
               .scale = epilogue.scale,
               .label = matmul_label(shape, products.begin()->transposed)});
  return out;
}

}  // namespace lathe::detail
