// AdamW with gradient clipping, as PyTorch computes them.
#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include <lathe/backend/arguments.hpp>
#include <lathe/core/random.hpp>
#include <lathe/optim/slot.hpp>

namespace lathe {

/// How AdamW stores its two moments. The small forms are rounded at random, without bias.
enum class MomentStorage {
  fp32,
  bf16,
  eight_bit,  ///< with a scale for each 256. A parameter of under 4,096 elements keeps fp32
};

/// The settings alone. An Optimizer holds the state.
struct AdamW {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;   ///< of matrices only: biases and norms are exempt
  double max_grad_norm = 1;  ///< over all gradients together; 0 turns clipping off
  MomentStorage moments = MomentStorage::fp32;
  std::uint64_t seed = 0;  ///< of the small moments' rounding
};

namespace detail {

template <Backend B>
void start_state(const B& backend, const AdamW& rule, OptimizerSlot<B>& slot) {
  const bool has_codes =
      rule.moments == MomentStorage::eight_bit && slot.parameter.shape().elements() >= least_for_moment_codes;
  const Element element = has_codes                             ? Element::u8
                          : rule.moments == MomentStorage::bf16 ? Element::bf16
                                                                : Element::f32;
  for (const char* name : {"exp_avg", "exp_avg_sq"}) add_part(backend, slot, name, element);
  if (!has_codes) return;
  for (const char* name : {"exp_avg_scale", "exp_avg_sq_scale"})
    add_part(backend, slot, name, Element::f32, moment_block);
}

template <Backend B>
void apply_update(const B& backend, const AdamW& rule, OptimizerSlot<B>& slot, const Update<B>& update) {
  const auto t = static_cast<double>(slot.updates + 1);
  const AdamWStep step{
      .mean_rate = static_cast<float>(1 - rule.beta1),
      .variance_rate = static_cast<float>(1 - rule.beta2),
      .decay = decay_factor(slot.parameter.shape(), update.learning_rate, rule.weight_decay),
      .step_size = static_cast<float>(update.learning_rate / (1 - std::pow(rule.beta1, t))),
      .variance_boost = static_cast<float>(1 / std::sqrt(1 - std::pow(rule.beta2, t))),
      .epsilon = static_cast<float>(rule.epsilon),
      .max_norm = static_cast<float>(rule.max_grad_norm),
      .unscale = 1 / update.loss_scale,
      .rounding = RandomKey(rule.seed).fork("moments").fork(slot.name).fork(slot.updates),
      .first = slot.parameter.own_offset(),
  };
  AdamWState<typename B::Tensor> state{slot.parameter.take_own_value()};
  const auto swap_parts = [&] {
    swap_state(slot, {&state.mean, &state.variance, &state.mean_scales, &state.variance_scales});
  };
  swap_parts();
  state = adamw_update(backend, step, std::move(state), update.gradient, update.norm);
  swap_parts();
  slot.parameter.set_own_value(std::move(state.weight));
}

}  // namespace detail
}  // namespace lathe
