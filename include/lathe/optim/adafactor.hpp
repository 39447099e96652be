// Adafactor as transformers' Trainer computes it: with the given learning rate as it is, and no momentum.
#pragma once

#include <cmath>
#include <utility>

#include <lathe/backend/arguments.hpp>
#include <lathe/optim/slot.hpp>

namespace lathe {

/// The settings alone. Of a matrix, an Optimizer holds one number for each row and each column.
struct Adafactor {
  double decay_rate = -0.8;  ///< update t weighs the new squares by t to this power
  double epsilon = 1e-30;    ///< added to each square
  double clip_threshold =
      1;                     ///< the largest root mean square of a parameter's update, over the learning rate
  double weight_decay = 0;   ///< of matrices only: biases and norms are exempt
  double max_grad_norm = 1;  ///< over all gradients together; 0 turns clipping off
};

namespace detail {

template <Backend B>
void start_state(const B& backend, const Adafactor& /*rule*/, OptimizerSlot<B>& slot) {
  const Shape& shape = slot.parameter.shape();
  const auto sizes = shape.sizes();
  if (sizes.size() < 2) return add_part(backend, slot, "exp_avg_sq", Element::f32);
  if (sizes.size() == 2) {  // every shard has all the columns
    slot.state.push_back({"exp_avg_sq_col", zeros(backend, Element::f32, {shape.cols()})});
  } else {
    add_part(backend, slot, "exp_avg_sq_col", Element::f32, sizes[sizes.size() - 2]);
  }
  add_part(backend, slot, "exp_avg_sq_row", Element::f32, shape.cols());
}

template <Backend B>
void apply_update(const B& backend, const Adafactor& rule, OptimizerSlot<B>& slot, const Update<B>& update) {
  const double rate = std::pow(static_cast<double>(slot.updates + 1), rule.decay_rate);
  const AdafactorStep step{
      .memory = static_cast<float>(1 - rate),
      .rate = static_cast<float>(rate),
      .decay = decay_factor(slot.parameter.shape(), update.learning_rate, rule.weight_decay),
      .step_size = static_cast<float>(update.learning_rate),
      .epsilon = static_cast<float>(rule.epsilon),
      .max_rms = static_cast<float>(rule.clip_threshold),
      .max_norm = static_cast<float>(rule.max_grad_norm),
      .unscale = 1 / update.loss_scale,
  };
  using Tensor = typename B::Tensor;
  AdafactorShard<Tensor> shard{slot.parameter.shape()};
  if (slot.parameter.is_sharded())
    shard.sum_over_ranks = [&](Tensor x) {
      return distribution_of(slot.parameter)->sum_over_shards(std::move(x));
    };
  AdafactorState<Tensor> state{slot.parameter.take_own_value()};
  swap_state(slot, {&state.cols, &state.rows});
  state = adafactor_update(backend, step, std::move(state), update.gradient, update.norm, shard);
  swap_state(slot, {&state.cols, &state.rows});
  slot.parameter.set_own_value(std::move(state.weight));
}

}  // namespace detail
}  // namespace lathe
