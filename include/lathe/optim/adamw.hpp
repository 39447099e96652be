// AdamW with gradient clipping, as PyTorch computes them.
#pragma once

#include <cmath>

#include <lathe/backend/arguments.hpp>

namespace lathe {

/// The settings alone. An Optimizer holds the state.
struct AdamW {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;   ///< of matrices only: biases and norms are exempt
  double max_grad_norm = 1;  ///< over all gradients together; 0 turns clipping off
};

namespace detail {

/// For a parameter's update number `update`, from 1.
inline AdamWStep adamw_step(const AdamW& rule, double learning_rate, Index update, const Shape& parameter,
                            float loss_scale) {
  const auto t = static_cast<double>(update);
  const bool decays = parameter.sizes().size() > 1;
  return {
      .mean_rate = static_cast<float>(1 - rule.beta1),
      .variance_rate = static_cast<float>(1 - rule.beta2),
      .decay = static_cast<float>(decays ? 1 - learning_rate * rule.weight_decay : 1),
      .step_size = static_cast<float>(learning_rate / (1 - std::pow(rule.beta1, t))),
      .variance_boost = static_cast<float>(1 / std::sqrt(1 - std::pow(rule.beta2, t))),
      .epsilon = static_cast<float>(rule.epsilon),
      .max_norm = static_cast<float>(rule.max_grad_norm),
      .unscale = 1 / loss_scale,
  };
}

}  // namespace detail
}  // namespace lathe
