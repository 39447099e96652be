// AdamW with 16-bit and 8-bit moments.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "backend/conformance/errors.hpp"
#include "backend/conformance/rig.hpp"

namespace lathe::test {

template <Backend B>
void check_byte_transfers(Rig<B>& rig) {
  const Matrix bytes(3, 1499, [](Index i, Index j) { return (7 * i + j) % 256; });
  const auto tensor = rig.put(bytes, Element::u8);
  std::vector<float> piece(3);
  read_floats(rig.backend, write_floats(rig.backend, tensor, 255, std::vector{9.0F}), 254, piece);
  EXPECT_THAT(piece, testing::ElementsAre(254, 9, 0));
  EXPECT_TRUE(rig.near(tensor, bytes, 0));
  for (const float wrong : {-1.0F, 0.5F, 256.0F, NAN}) {
    EXPECT_THAT(error_of([&] { write_floats(rig.backend, tensor, 0, {&wrong, 1}); }),
                testing::HasSubstr("whole numbers from 0 to 255"));
  }
}

template <Backend B>
detail::AdamWState<typename B::Tensor> fresh_moments(const Rig<B>& rig, const Matrix& weight,
                                                     Element stored) {
  const Shape shape{weight.rows, weight.cols},
      blocks{detail::ceil_div(shape.elements(), detail::moment_block)};
  detail::AdamWState<typename B::Tensor> state{rig.put_f32(weight), zeros(rig.backend, stored, shape),
                                               zeros(rig.backend, stored, shape)};
  if (stored == Element::u8)
    state.mean_scales = state.variance_scales = zeros(rig.backend, Element::f32, blocks);
  return state;
}

/// The values that stored moments stand for, and the gap to the farther of each one's neighbours.
struct DecodedMoments {
  Matrix values, gaps;
};

template <Backend B>
DecodedMoments decoded(const Rig<B>& rig, const detail::AdamWState<typename B::Tensor>& state, bool is_mean) {
  Matrix values = rig.get(is_mean ? state.mean : state.variance);
  Matrix gaps = values.map([](double value) { return std::abs(value) * 0x1p-7; });
  if (state.mean.element() != Element::u8) return {values, gaps};
  const Matrix scales = rig.get(is_mean ? state.mean_scales : state.variance_scales);
  const auto share = [&](double level) {
    return is_mean ? std::pow(level / 127, 2) : std::pow(level / 255, 4);
  };
  for (Index i = 0; i < std::ssize(values.values); ++i) {
    const double level = values.values[i] - (is_mean ? 128 : 0), scale = scales(0, i / detail::moment_block);
    values.values[i] = std::copysign(scale * share(level), level);
    gaps.values[i] = scale * (share(std::abs(level) + 1) - share(level));
  }
  return {values, gaps};
}

/// Each step is fp64's from the moments as they were stored, and leaves them next to fp64's.
template <Backend B>
void check_small_moments(Rig<B>& rig) {
  detail::AdamWStep step{0.125F, 0.0625F, 0.75F, 0.03125F, 2, 1e-8F, 1, 1.0F / 64};
  const double clip = 1 / (3 + 1e-6);
  for (const Element stored : {Element::bf16, Element::u8}) {
    for (const auto& [rows, cols] : awkward_sizes) {
      SCOPED_TRACE(detail::cat(detail::name_of(stored), ' ', Shape{rows, cols}));
      auto state = fresh_moments(rig, rig.random(rows, cols), stored);
      for (int t = 0; t < 2; ++t) {
        // Sizes differ a thousandfold in a block, and two rows are a whole block of zeros.
        const Matrix sizes(rows, cols,
                           [](Index i, Index j) { return i / 2 == 9 ? 0 : std::ldexp(1, -(j % 11)); });
        const Matrix gradient = rig.random(rows, cols) * sizes, g = gradient * clip;
        const Matrix mean = decoded(rig, state, true).values * 0.875 + g * 0.125;
        const Matrix variance = decoded(rig, state, false).values * 0.9375 + g * g * 0.0625;
        const Matrix weight = rig.get(state.weight) * 0.75 + combine(mean, variance, [](double m, double v) {
                                return -0.03125 * m / (2 * std::sqrt(v) + 1e-8);
                              });
        step.rounding = rig.next_key();
        state = adamw_update(rig.backend, step, std::move(state), rig.put_f32(gradient * 64),
                             rig.put_f32(filled(1, 1, 3 * 64)));
        EXPECT_TRUE(rig.near(state.weight, weight, 3e-7));
        for (const bool is_mean : {true, false}) {
          const DecodedMoments got = decoded(rig, state, is_mean);
          const Matrix errors = got.values + (is_mean ? mean : variance) * -1;
          const double fp32_error = is_mean ? 2e-8 : 0;  // where the two terms cancel
          const Matrix excess = combine(errors, got.gaps, [&](double error, double gap) {
            return std::max(0.0, std::abs(error) - 1.001 * gap - fp32_error);
          });
          EXPECT_TRUE(is_near(excess, Matrix(rows, cols), 0)) << (is_mean ? "mean" : "variance");
        }
      }
    }
  }
}

/// With rates of 1 the moments are g and g². Rounding to the nearest would give every copy the same error.
template <Backend B>
void check_small_moments_have_no_bias(Rig<B>& rig) {
  constexpr Index copies = 1024, width = 16;
  const Matrix row(1, width, [](Index, Index j) { return rounded(std::pow(-0.77, j), Element::f32); });
  const Matrix gradient = Matrix(copies, width) + row;
  for (const Element stored : {Element::bf16, Element::u8}) {
    const auto state = adamw_update(
        rig.backend, {.mean_rate = 1, .variance_rate = 1, .epsilon = 1, .rounding = rig.next_key()},
        fresh_moments(rig, gradient, stored), rig.put_f32(gradient), rig.put_f32(filled(1, 1, 1)));
    for (const bool is_mean : {true, false}) {
      const DecodedMoments got = decoded(rig, state, is_mean);
      const Matrix errors = got.values + (is_mean ? row : row * row) * -1;
      const Matrix bias = combine(sum_of_rows(errors), sum_of_rows(got.gaps), std::divides<>());
      // A copy's deviation is at most half a gap, so this is four of the mean's.
      EXPECT_TRUE(is_near(bias, Matrix(1, width), 2 / std::sqrt(copies))) << detail::name_of(stored);
    }
  }
}

template <Backend B>
void check_small_moments_spare_state(Rig<B>& rig) {
  const detail::AdamWStep step{0.1F, 0.01F, 0.9F, 0.1F, 1, 1e-8F, 1};
  const auto values = [&](const detail::AdamWState<typename B::Tensor>& state) {
    return std::vector{rig.get(state.weight).values, decoded(rig, state, true).values.values,
                       decoded(rig, state, false).values.values};
  };
  for (const Element stored : {Element::bf16, Element::u8}) {
    const auto update = [&](const detail::AdamWState<typename B::Tensor>& state, double norm) {
      return adamw_update(rig.backend, step, state, rig.put_f32(rig.random(2, 190)),
                          rig.put_f32(filled(1, 1, norm)));
    };
    const auto shared = update(fresh_moments(rig, rig.random(2, 190), stored), 1);
    const auto before = values(shared);
    for (const double norm : {NAN, INFINITY, 1.0F}) {
      EXPECT_EQ(values(update(shared, norm)) == before, !std::isfinite(norm)) << "with a norm of " << norm;
      EXPECT_EQ(values(shared), before);
    }
  }
}

}  // namespace lathe::test
