// The gradient norm and AdamW.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "backend/conformance/rig.hpp"

namespace lathe::test {

inline double sum_of_squares(const Matrix& x) { return sum_of_rows(sum_of_cols(x * x))(0, 0); }

template <Backend B>
void check_global_norm(Rig<B>& rig) {
  std::vector<typename B::Tensor> tensors;
  double total = 0;
  EXPECT_TRUE(rig.near(global_norm(rig.backend, tensors), Matrix(1, 1), 0));
  for (const auto& [rows, cols] : awkward_sizes) {
    const Matrix x = rig.random(rows, cols);
    tensors.push_back(rig.put_f32(x));
    total += sum_of_squares(x);
  }
  EXPECT_TRUE(rig.near(global_norm(rig.backend, tensors), filled(1, 1, std::sqrt(total)), 1e-5));
  for (const double bad : {NAN, INFINITY}) {
    tensors.front() = rig.put_f32(filled(1, 1, bad));
    EXPECT_FALSE(std::isfinite(rig.get(global_norm(rig.backend, tensors))(0, 0)));
  }
}

template <Backend B>
void check_adamw(Rig<B>& rig) {
  constexpr double rate = 0.05, beta1 = 0.9, beta2 = 0.99, decay = 0.1, epsilon = 1e-8;
  // At a loss scale of 4096, the scaled norm is above 1000 and the true one below it.
  const std::pair<float, float> cases[] = {{0, 1}, {2, 1}, {1000, 1}, {0, 4096}, {2, 4096}, {1000, 4096}};
  for (const auto& [max_norm, loss_scale] : cases) {
    SCOPED_TRACE(detail::cat("max norm ", max_norm, ", loss scale ", loss_scale));
    Matrix weight = rig.random(3, 1499), mean(3, 1499), variance(3, 1499);
    detail::AdamWState<typename B::Tensor> state{rig.put_f32(weight), rig.put_f32(mean),
                                                 rig.put_f32(variance)};
    for (int t = 1; t <= 3; ++t) {
      Matrix gradient = rig.random(3, 1499);
      gradient(0, 0) = 0;
      gradient(0, 1) = 1e-9;   // below epsilon
      gradient(0, 2) = 1e-20;  // its square is subnormal
      const double norm = std::sqrt(sum_of_squares(gradient));
      const double unbias1 = 1 / (1 - std::pow(beta1, t)), unbias2 = 1 / (1 - std::pow(beta2, t));
      const detail::AdamWStep step{float(1 - beta1),
                                   float(1 - beta2),
                                   float(1 - rate * decay),
                                   float(rate * unbias1),
                                   float(std::sqrt(unbias2)),
                                   float(epsilon),
                                   max_norm,
                                   1 / loss_scale};
      state = adamw_update(rig.backend, step, std::move(state), rig.put_f32(gradient * loss_scale),
                           rig.put_f32(filled(1, 1, norm * loss_scale)));

      if (max_norm > 0) gradient = gradient * std::min(1.0, max_norm / (norm + 1e-6));
      mean = mean * beta1 + gradient * (1 - beta1);
      variance = variance * beta2 + gradient * gradient * (1 - beta2);
      weight = weight * (1 - rate * decay) + combine(mean, variance, [&](double m, double v) {
                 return -rate * m * unbias1 / (std::sqrt(v * unbias2) + epsilon);
               });
      EXPECT_TRUE(rig.near(state.weight, weight, 3e-7));
      EXPECT_TRUE(rig.near(state.mean, mean, 1e-7));
      EXPECT_TRUE(rig.near(state.variance, variance, 1e-8));
    }
  }
}

template <Backend B>
void check_adamw_spares_state(Rig<B>& rig) {
  const Matrix start = rig.random(2, 19).map([](double v) { return std::abs(v); });
  const auto shared = rig.put_f32(start);
  const detail::AdamWStep step{0.1F, 0.01F, 0.9F, 0.1F, 1, 1e-8F, 1};
  for (const double norm : {NAN, INFINITY, 1.0F}) {
    const auto state = adamw_update(rig.backend, step, {shared, shared, shared},
                                    rig.put_f32(rig.random(2, 19)), rig.put_f32(filled(1, 1, norm)));
    for (const auto& part : std::vector{state.weight, state.mean, state.variance}) {
      EXPECT_EQ(static_cast<bool>(rig.near(part, start, 0)), !std::isfinite(norm))
          << "with a norm of " << norm;
    }
    EXPECT_TRUE(rig.near(shared, start, 0));
  }
}

}  // namespace lathe::test
