// The references' matrix: fp64, on the host, and as plain as can be.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include <gtest/gtest.h>

#include <lathe/core/shape.hpp>

namespace lathe::test {

struct Matrix {
  Index rows = 0, cols = 0;
  std::vector<double> values;

  Matrix(Index height, Index width) : rows(height), cols(width), values(height * width) {}
  Matrix(Index height, Index width, const std::function<double(Index, Index)>& element)
      : Matrix(height, width) {
    for (Index i = 0; i < rows * cols; ++i) values[i] = element(i / cols, i % cols);
  }

  double& operator()(Index i, Index j) { return values[i * cols + j]; }
  double operator()(Index i, Index j) const { return values[i * cols + j]; }

  Matrix map(const std::function<double(double)>& f) const {
    return {rows, cols, [&](Index i, Index j) { return f((*this)(i, j)); }};
  }
  Matrix transposed() const {
    return {cols, rows, [&](Index i, Index j) { return (*this)(j, i); }};
  }
};

/// A side with one row or one column is repeated.
inline Matrix combine(const Matrix& a, const Matrix& b, const std::function<double(double, double)>& f) {
  return {a.rows, a.cols, [&](Index i, Index j) { return f(a(i, j), b(i % b.rows, j % b.cols)); }};
}
inline Matrix operator+(const Matrix& a, const Matrix& b) { return combine(a, b, std::plus<>()); }
inline Matrix operator*(const Matrix& a, const Matrix& b) { return combine(a, b, std::multiplies<>()); }
inline Matrix operator*(const Matrix& a, double factor) {
  return a.map([&](double x) { return x * factor; });
}

inline Matrix product(const Matrix& a, const Matrix& b) {
  Matrix out(a.rows, b.cols);
  for (Index i = 0; i < a.rows; ++i) {
    double* to = out.values.data() + i * b.cols;
    for (Index k = 0; k < a.cols; ++k) {
      const double factor = a(i, k);
      const double* from = b.values.data() + k * b.cols;
      for (Index j = 0; j < b.cols; ++j) to[j] += factor * from[j];
    }
  }
  return out;
}

inline Matrix filled(Index rows, Index cols, double value) {
  return {rows, cols, [&](Index, Index) { return value; }};
}
inline Matrix sum_of_rows(const Matrix& x) { return product(filled(1, x.rows, 1), x); }
inline Matrix sum_of_cols(const Matrix& x) { return product(x, filled(x.cols, 1, 1)); }

inline double rounded(double value, Element element) {
  const auto single = static_cast<float>(value);
  if (element == Element::bf16) return float(BFloat16(single));
  return element == Element::f16 ? float(Float16(single)) : single;
}

/// The most that storing a float in `element` changes it, as a share of its size.
inline double rounding_of(Element element) {
  return element == Element::bf16 ? 0x1p-8 : element == Element::f16 ? 0x1p-11 : 0;
}

/// Every element within `tolerance` · (1 + its size) + `rounding` · its size. NaN is near nothing.
inline testing::AssertionResult is_near(const Matrix& got, const Matrix& want, double tolerance,
                                        double rounding = 0) {
  if (got.rows != want.rows || got.cols != want.cols) {
    return testing::AssertionFailure()
           << "got " << Shape{got.rows, got.cols} << ", want " << Shape{want.rows, want.cols};
  }
  for (Index i = 0; i < got.rows * got.cols; ++i) {
    const double size = std::abs(want.values[i]);
    if (std::abs(got.values[i] - want.values[i]) <= tolerance * (1 + size) + rounding * size) continue;
    return testing::AssertionFailure() << "at " << Shape{i / got.cols, i % got.cols} << " got "
                                       << got.values[i] << ", want " << want.values[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace lathe::test
