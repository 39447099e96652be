// Applies gradients to parameters, and holds what it remembers of each.
#pragma once

#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include <lathe/autograd/tape.hpp>
#include <lathe/nn/reflect.hpp>
#include <lathe/optim/adamw.hpp>
#include <lathe/optim/loss_scale.hpp>

namespace lathe {

template <Backend B>
class Optimizer {
 public:
  using Tensor = typename B::Tensor;

  /// Takes the trainable ones among `parameters`, and widens them to fp32 so that no update is lost.
  /// `rate_factors`, if given, has a factor on `step`'s learning rate for each of `parameters`.
  Optimizer(B backend, const std::vector<nn::NamedParameter<B>>& parameters, const AdamW& rule = {},
            const std::vector<double>& rate_factors = {})
      : backend_(std::move(backend)), rule_(rule) {
    if (!rate_factors.empty() && rate_factors.size() != parameters.size()) {
      throw Error(detail::cat("Optimizer: there must be a rate factor for each parameter (",
                              parameters.size(), "), got ", rate_factors.size()));
    }
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const Parameter<B>& parameter = parameters[i].parameter;
      if (!parameter.trainable()) continue;
      parameter.set_value(convert(backend_, parameter.value(), Element::f32));
      parameter.gradient().take();
      slots_.push_back({parameter, rate_factors.empty() ? 1 : rate_factors[i]});
    }
    for (Slot& slot : slots_) {  // only now, so that they take the room of the narrow weights
      slot.mean = zeros(backend_, Element::f32, slot.parameter.shape());
      slot.variance = zeros(backend_, Element::f32, slot.parameter.shape());
    }
  }

  /// Updates the parameters that have gradients, and frees those for the next step's activations.
  /// Returns their norm (1) before clipping. If that is not finite, the step changes nothing.
  /// `loss_scale` is what the gradients were multiplied by. Neither the update nor the norm shows it.
  Tensor step(double learning_rate, float loss_scale = 1) {
    count_last_step();
    std::vector<Tensor> gradients;
    for (Slot& slot : slots_) {
      Tensor gradient = slot.parameter.gradient().take();
      slot.was_reached = static_cast<bool>(gradient);
      if (slot.was_reached) gradients.push_back(std::move(gradient));
    }
    constexpr float zero = 0;
    last_norm_ = scale_add(backend_, global_norm(backend_, gradients), 1,
                           write_floats(backend_, std::move(last_norm_), 0, {&zero, 1}));
    auto gradient = gradients.begin();
    for (Slot& slot : slots_) {
      if (slot.was_reached) update(slot, *gradient++, slot.rate_factor * learning_rate, loss_scale);
    }
    return scale_add(backend_, last_norm_, 1 / loss_scale, {});
  }

 private:
  struct Slot {
    Parameter<B> parameter;
    double rate_factor = 1;
    Tensor mean{}, variance{};
    Index updates = 0;         // before the last step
    bool was_reached = false;  // by a gradient, in the last step
  };

  // The device decides whether to skip a step. The host looks a step later, when it need not wait.
  void count_last_step() {
    if (!std::isfinite(values_of(backend_, last_norm_).front())) return;
    for (Slot& slot : slots_) slot.updates += slot.was_reached ? 1 : 0;
  }

  void update(Slot& slot, const Tensor& gradient, double learning_rate, float loss_scale) {
    const auto numbers =
        detail::adamw_step(rule_, learning_rate, slot.updates + 1, slot.parameter.shape(), loss_scale);
    auto state = adamw_update(backend_, numbers,
                              {slot.parameter.take_value(), std::move(slot.mean), std::move(slot.variance)},
                              gradient, last_norm_);
    slot.parameter.set_value(std::move(state.weight));
    slot.mean = std::move(state.mean);
    slot.variance = std::move(state.variance);
  }

  B backend_;
  AdamW rule_;
  std::vector<Slot> slots_;
  // Of the scaled gradients. It is written in place: a new one would split some hole that the next step
  // needs.
  Tensor last_norm_ = zeros(backend_, Element::f32, {1});
};

}  // namespace lathe
