// AdamW with gradient clipping, as PyTorch computes them.
#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include <lathe/autograd/parameter.hpp>

namespace lathe {

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;   ///< of matrices only: biases and norms are exempt
  double max_grad_norm = 1;  ///< over all gradients together; 0 turns clipping off
};

template <Backend B>
class AdamW {
 public:
  using Tensor = typename B::Tensor;

  /// Takes the trainable ones among `parameters`, and widens them to fp32 so that no update is lost.
  AdamW(B backend, const std::vector<Parameter<B>>& parameters, const AdamWOptions& options = {})
      : backend_(std::move(backend)), options_(options) {
    for (const Parameter<B>& parameter : parameters) {
      if (!parameter.trainable()) continue;
      parameter.set_value(convert(backend_, parameter.value(), Element::f32));
      parameter.gradient().take();
      slots_.push_back({parameter});
    }
    for (Slot& slot : slots_) {
      slot.mean = zeros(backend_, Element::f32, slot.parameter.shape());
      slot.variance = zeros(backend_, Element::f32, slot.parameter.shape());
    }
  }

  /// Updates the parameters that have gradients, and frees those for the next step's activations.
  /// Returns their norm (1) before clipping. If that is not finite, no weight or moment changes.
  Tensor step(double learning_rate) {
    std::vector<Slot*> reached;
    std::vector<Tensor> gradients;
    for (Slot& slot : slots_) {
      if (Tensor gradient = slot.parameter.gradient().take()) {
        reached.push_back(&slot);
        gradients.push_back(std::move(gradient));
      }
    }
    Tensor norm = global_norm(backend_, gradients);
    for (std::size_t i = 0; i < reached.size(); ++i) update(*reached[i], gradients[i], norm, learning_rate);
    return norm;
  }

 private:
  struct Slot {
    Parameter<B> parameter;
    Tensor mean{}, variance{};
    Index updates = 0;
  };

  void update(Slot& slot, const Tensor& gradient, const Tensor& norm, double learning_rate) {
    const auto t = static_cast<double>(++slot.updates);
    const bool decays = slot.parameter.shape().sizes().size() > 1;
    const detail::AdamWStep numbers{
        .mean_rate = static_cast<float>(1 - options_.beta1),
        .variance_rate = static_cast<float>(1 - options_.beta2),
        .decay = static_cast<float>(decays ? 1 - learning_rate * options_.weight_decay : 1),
        .step_size = static_cast<float>(learning_rate / (1 - std::pow(options_.beta1, t))),
        .variance_boost = static_cast<float>(1 / std::sqrt(1 - std::pow(options_.beta2, t))),
        .epsilon = static_cast<float>(options_.epsilon),
        .max_norm = static_cast<float>(options_.max_grad_norm),
    };
    auto state = adamw_update(backend_, numbers,
                              {slot.parameter.take_value(), std::move(slot.mean), std::move(slot.variance)},
                              gradient, norm);
    slot.parameter.set_value(std::move(state.weight));
    slot.mean = std::move(state.mean);
    slot.variance = std::move(state.variance);
  }

  B backend_;
  AdamWOptions options_;
  std::vector<Slot> slots_;
};

}  // namespace lathe
