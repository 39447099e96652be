// Adafactor's update. test/optim follows transformers itself.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "backend/conformance/optimizer.hpp"
#include "backend/conformance/rig.hpp"

namespace lathe::test {

template <Backend B>
void check_adafactor(Rig<B>& rig) {
  constexpr double step_size = 0.05, decay = 0.995, epsilon = 1e-30, loss_scale = 4096;
  // A height of 0 stands for a vector. The tallest has more rows than one piece of a sum takes.
  const std::pair<Index, Index> sizes[] = {{0, 1}, {0, 300}, {1, 37}, {7, 1}, {33, 17}, {67, 259}, {4099, 3}};
  for (const auto& size : sizes) {
    const bool is_vector = size.first == 0;
    const Index height = is_vector ? 1 : size.first, width = size.second;
    const Shape shape = is_vector ? Shape{width} : Shape{height, width};
    SCOPED_TRACE(detail::cat(shape));
    Matrix weight = rig.random(height, width), rows(height, 1), cols(1, width);
    detail::AdafactorState<typename B::Tensor> state{
        write_floats(rig.backend, zeros(rig.backend, Element::f32, shape), 0,
                     std::vector<float>(weight.values.begin(), weight.values.end())),
        is_vector ? typename B::Tensor() : rig.put_f32(rows), rig.put_f32(cols)};
    int t = 0;
    // Nothing, then a rise, which makes the update too large, and then a fall.
    for (const double scale : {0.0, 8.0, 0.5}) {
      const Matrix mask(height, width, [&](Index i, Index j) { return i == 2 || j == 5 ? 0 : scale; });
      Matrix gradient = rig.random(height, width) * mask;
      const double norm = std::sqrt(sum_of_squares(gradient)), rate = std::pow(++t, -0.8), max_norm = 20;
      const detail::AdafactorStep step{float(1 - rate), float(rate), float(decay),    float(step_size),
                                       float(epsilon),  1,           float(max_norm), float(1 / loss_scale)};
      state = adafactor_update(rig.backend, step, std::move(state), rig.put_f32(gradient * loss_scale),
                               rig.put_f32(filled(1, 1, norm * loss_scale)));

      gradient = gradient * std::min(1.0, max_norm / (norm + 1e-6));
      const Matrix squares = gradient * gradient + filled(1, 1, epsilon);
      rows = rows * (1 - rate) + sum_of_cols(squares) * (rate / width);
      cols = cols * (1 - rate) + sum_of_rows(squares) * (rate / height);
      const Matrix variance = is_vector ? cols : product(rows, cols) * (height / sum_of_rows(rows)(0, 0));
      const Matrix update = combine(gradient, variance, [](double g, double v) { return g / std::sqrt(v); });
      const double rms = std::sqrt(sum_of_squares(update) / (height * width));
      weight = weight * decay + update * (-step_size / std::max(1.0, rms));

      const auto is_close = [&](const typename B::Tensor& got, const Matrix& want) {
        return is_near(rig.get(got), want, 0, 2e-6);
      };
      EXPECT_TRUE(rig.near(state.weight, weight, 3e-7));
      EXPECT_TRUE(is_close(state.cols, cols));
      EXPECT_TRUE(is_vector || is_close(state.rows, rows));
    }
  }
}

template <Backend B>
void check_adafactor_spares_state(Rig<B>& rig) {
  const Matrix weight = rig.random(19, 19), averages = filled(1, 19, 2);
  const detail::AdafactorState<typename B::Tensor> shared{rig.put_f32(weight), rig.put_f32(averages),
                                                          rig.put_f32(averages)};
  const auto unchanged_parts = [&](const detail::AdafactorState<typename B::Tensor>& state) {
    return (rig.near(state.weight, weight, 0) ? 1 : 0) + (rig.near(state.rows, averages, 0) ? 1 : 0) +
           (rig.near(state.cols, averages, 0) ? 1 : 0);
  };
  for (const double norm : {NAN, INFINITY, 1.0F}) {
    const auto state = adafactor_update(rig.backend, {0.5F, 0.5F, 0.9F, 0.1F, 1e-30F}, shared,
                                        rig.put_f32(rig.random(19, 19)), rig.put_f32(filled(1, 1, norm)));
    EXPECT_EQ(unchanged_parts(state), std::isfinite(norm) ? 0 : 3) << "with a norm of " << norm;
    EXPECT_EQ(unchanged_parts(shared), 3);
  }
}

}  // namespace lathe::test
