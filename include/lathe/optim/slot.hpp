// What an optimizer remembers of one parameter.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include <lathe/autograd/parameter.hpp>

namespace lathe {

/// Another optimizer of the same rule that is given `updates` and the values in `state` goes on bit for bit.
/// `read_floats` and `write_floats` move those exactly, be they f32, bf16 or u8.
template <Backend B>
struct OptimizerSlot {
  struct Part {
    std::string name;
    typename B::Tensor tensor;
  };

  std::string name;
  Parameter<B> parameter;
  Index updates = 0;  ///< the steps that changed the parameter
  std::vector<Part> state{};
};

namespace detail {

/// Biases and norms are exempt.
inline float decay_factor(const Shape& parameter, double learning_rate, double weight_decay) {
  return static_cast<float>(parameter.sizes().size() > 1 ? 1 - learning_rate * weight_decay : 1);
}

/// A parameter's share of a step.
template <Backend B>
struct Update {
  const typename B::Tensor& gradient;
  const typename B::Tensor& norm;  // of all gradients together
  double learning_rate;
  float loss_scale;  // that both carry
};

/// Lends the slot's tensors, in order, to an op, which can then write in place; or takes them back.
template <Backend B>
void swap_state(OptimizerSlot<B>& slot, std::initializer_list<typename B::Tensor*> places) {
  for (std::size_t i = 0; i < std::min(slot.state.size(), places.size()); ++i)
    std::swap(slot.state[i].tensor, *places.begin()[i]);
}

}  // namespace detail
}  // namespace lathe
