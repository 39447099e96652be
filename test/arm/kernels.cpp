// The portable kernels against plain loops. tools/check-arm runs this on an emulated aarch64 CPU, so it links
// no library: neither Kokkos nor GoogleTest.
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <limits>
#include <string>
#include <vector>

#include <lathe/backend/cpu/kernels.hpp>
#include <lathe/backend/cpu/lanes.hpp>
#include <lathe/backend/cpu/probe.hpp>
#include <lathe/backend/kokkos/activation.hpp>
#include <lathe/backend/kokkos/norm.hpp>
#include <lathe/core/quantized.hpp>
#include <lathe/core/random.hpp>

namespace lathe::test {
namespace {

using detail::cat;
using detail::MatrixKernels;
using detail::MatrixRef;
using detail::name_of;
using detail::Portable;

constexpr std::array float_elements{Element::f32, Element::bf16, Element::f16};
constexpr std::array right_elements{Element::f32, Element::bf16, Element::f16, Element::q4};

int comparisons = 0, failures = 0;

void expect_near(const std::string& what, double got, double want, double tolerance) {
  ++comparisons;
  if (got == want || std::abs(got - want) <= tolerance || (std::isnan(got) && std::isnan(want))) return;
  if (++failures <= 10) std::cout << what << ": got " << got << ", want " << want << '\n';
}

/// Uniform in [−1, 1).
float draw() {
  static std::uint64_t count = 0;
  return 2 * RandomKey(64).uniform(count++) - 1;
}

float rounded(float value, Element element) {
  if (element == Element::bf16) return float(BFloat16(value));
  return element == Element::f16 ? float(Float16(value)) : value;
}

/// A random matrix in any element, which is read and written one value at a time.
class Stored {
 public:
  Stored(Index rows, Index cols, Element element) : cols_(cols), element_(element) {
    if (element == Element::q4) {
      fill_quantized(rows * cols);
      return;
    }
    bytes_.resize(rows * cols * detail::bytes_of(element));
    for (Index i = 0; i < rows * cols; ++i) set(i, draw());
  }

  template <class T>
  T* data() {
    return reinterpret_cast<T*>(bytes_.data());
  }
  MatrixRef view() const { return {bytes_.data(), element_, cols_}; }
  detail::MatrixOut output() { return {bytes_.data(), element_, cols_}; }

  void set(Index i, float value) {
    if (element_ == Element::f32) data<float>()[i] = value;
    if (element_ == Element::bf16) data<BFloat16>()[i] = BFloat16(value);
    if (element_ == Element::f16) data<Float16>()[i] = Float16(value);
  }

  float operator()(Index row, Index col) {
    const Index i = row * cols_ + col;
    if (element_ == Element::q4) return detail::QuantizedView(bytes_.data())[i];
    if (element_ == Element::bf16) return float(data<BFloat16>()[i]);
    return element_ == Element::f16 ? float(data<Float16>()[i]) : data<float>()[i];
  }

 private:
  void fill_quantized(Index elements) {
    const detail::QuantizedLayout layout{elements};
    bytes_.resize(layout.bytes());
    for (std::byte& code : bytes_) code = static_cast<std::byte>(static_cast<int>(128 + 128 * draw()));
    detail::QuantizedHeader header{{}, {}, 0.25F, layout};
    for (float& level : header.levels) level = draw();
    for (float& level : header.scale_levels) level = draw();
    std::memcpy(bytes_.data(), &header, sizeof header);
    for (Index group = 0; group < layout.groups(); ++group)
      data<float>()[layout.groups_at() / 4 + group] = draw();
  }

  Index cols_;
  Element element_;
  std::vector<std::byte> bytes_;
};

void check_widen(const MatrixKernels& kernels, Element element) {
  constexpr Index rows = 5, cols = 131, stride = 144;
  Stored from(rows + 1, cols + 4, element);
  std::vector<float> wide(rows * stride);
  kernels.widen(from.view().from(1, 3), rows, cols, wide.data(), stride);
  const std::string what = cat("widen ", name_of(element));
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < cols; ++j) {
      expect_near(what, wide[i * stride + j], from(i + 1, j + 3), element == Element::q4 ? 3e-7 : 0);
    }
  }
}

void check_narrow(const MatrixKernels& kernels, Element element, bool adds) {
  constexpr Index rows = 5, cols = 131;
  using Limits = std::numeric_limits<float>;
  Stored from(rows, cols, Element::f32), to(rows, cols, element), before = to;
  // Ties, the ends of f16's range, and values that are no numbers.
  for (Index i = 0; const float value : {1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-11F, 65519.0F, 65520.0F, 0x1p-24F,
                                         1e-6F, -Limits::infinity(), Limits::quiet_NaN()}) {
    from.set(i++, value);
  }
  kernels.narrow(from.data<float>(), cols, rows, cols, adds ? to.data<std::byte>() : nullptr, to.output());
  const std::string what = cat("narrow to ", name_of(element), adds ? " with an addend" : "");
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < cols; ++j) {
      expect_near(what, to(i, j), rounded(from(i, j) + (adds ? before(i, j) : 0), element), 0);
    }
  }
}

struct ProductCase {
  Index rows, depth, cols;
  Element left, right;
  bool flips_left, flips_right;
};

/// out = −0.75 · left · right + bias + out.
void check_product(const MatrixKernels& kernels, const ProductCase& c) {
  Stored left = c.flips_left ? Stored(c.depth, c.rows, c.left) : Stored(c.rows, c.depth, c.left);
  Stored right = c.flips_right ? Stored(c.cols, c.depth, c.right) : Stored(c.depth, c.cols, c.right);
  Stored bias(1, c.cols, Element::f32), out(c.rows, c.cols, Element::f32), before = out;

  std::vector<float> left_room(detail::skewed_stride(c.rows) * detail::skewed_stride(c.depth));
  std::vector<float> right_room(c.depth * detail::round_up(c.cols, kernels.tile_cols));
  const detail::LeftSlice slice = kernels.left_side(c.flips_left ? left.view().transposed() : left.view(),
                                                    c.rows, c.depth, left_room.data());
  const detail::Panels panels = kernels.panels(right_room.data(), c.depth);
  kernels.pack(c.flips_right ? right.view().transposed() : right.view(), c.depth, c.cols, panels);
  kernels.multiply({.rows = c.rows,
                    .cols = c.cols,
                    .left = {&slice, 1},
                    .right = panels,
                    .to = {.out = out.output(),
                           .addend = out.data<std::byte>(),
                           .bias = bias.data<float>(),
                           .scale = -0.75F}});

  const std::string what = cat(Shape{c.rows, c.depth, c.cols}, ", ", name_of(c.left), c.flips_left ? "ᵀ" : "",
                               " by ", name_of(c.right), c.flips_right ? "ᵀ" : "");
  for (Index i = 0; i < c.rows; ++i) {
    for (Index j = 0; j < c.cols; ++j) {
      double sum = 0;
      for (Index k = 0; k < c.depth; ++k) {
        sum += double{c.flips_left ? left(k, i) : left(i, k)} * (c.flips_right ? right(j, k) : right(k, j));
      }
      expect_near(what, out(i, j), -0.75 * sum + bias(0, j) + before(i, j), 1e-6 + 2e-7 * c.depth);
    }
  }
}

/// The columns end in each width of tile, and the last depth takes several staged pieces.
void check_products(const MatrixKernels& kernels) {
  for (const auto& [rows, depth, cols] :
       {std::array<Index, 3>{1, 1, 1}, {12, 32, 32}, {13, 37, 20}, {7, 9, 24}, {6, 5, 44}, {7, 211, 35}}) {
    for (const Element left : float_elements) {
      for (const Element right : right_elements) {
        for (int flips = 0; flips < 4; ++flips) {
          check_product(kernels, {rows, depth, cols, left, right, flips % 2 != 0, flips / 2 != 0});
        }
      }
    }
  }
}

template <class Kernel>
void launch(Index rows, const Kernel& kernel) {
  Portable::run([&]() LATHE_INLINE_LAMBDA {
    for (Index row = 0; row < rows; ++row) kernel(row, detail::VectorLanes{});
  });
}

template <class T>
void check_row_kernels(double tolerance) {
  constexpr Index rows = 3, width = 77;
  constexpr Element element = detail::element_of<T>;
  Stored x(rows, width, element), up(rows, width, element), gain(1, width, Element::f32);
  Stored normed = x, gated = x;
  const NormSpec spec{};
  launch(rows,
         detail::NormForward<T>{normed.data<T>(), x.data<T>(), gain.data<float>(), nullptr, width, spec});
  launch(rows,
         detail::ActivationForward<T, Activation::silu>{gated.data<T>(), x.data<T>(), up.data<T>(), width});

  for (Index i = 0; i < rows; ++i) {
    double squares = 0;
    for (Index j = 0; j < width; ++j) squares += double{x(i, j)} * x(i, j);
    for (Index j = 0; j < width; ++j) {
      const double value = x(i, j);
      expect_near(cat("RMSNorm in ", name_of(element)), normed(i, j),
                  value * gain(0, j) / std::sqrt(squares / width + spec.epsilon), tolerance);
      expect_near(cat("SwiGLU in ", name_of(element)), gated(i, j), value / (1 + std::exp(-value)) * up(i, j),
                  tolerance);
    }
  }
}

int check_all() {
  const MatrixKernels kernels = detail::matrix_kernels(Portable{});
  for (const Element element : right_elements) check_widen(kernels, element);
  for (const Element element : float_elements) {
    check_narrow(kernels, element, false);
    check_narrow(kernels, element, true);
  }
  check_products(kernels);
  check_row_kernels<float>(1e-6);
  check_row_kernels<BFloat16>(0x1p-7);
  check_row_kernels<Float16>(0x1p-10);
  std::cout << name_of(detail::supported_isa()) << ": " << failures << " of " << comparisons
            << " values are wrong\n";
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace lathe::test

int main() {  // NOLINT(bugprone-exception-escape): that fails the check too
  return lathe::test::check_all();
}
