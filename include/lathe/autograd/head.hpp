// The head's two forms. x is (T, C), the weight (V, C), and `targets` (T) i32. Logits are never whole.
#pragma once

#include <type_traits>
#include <utility>

#include <lathe/autograd/tape.hpp>

namespace lathe::ops {

/// The logits are x · Wᵀ, and with a LoRA on the head, + low · upᵀ.
template <Backend B>
struct HeadInput {
  Var<B> x;
  Var<B> low{};  ///< (T, rank), or none
  Var<B> up{};   ///< (V, rank)

  HeadInput(Var<B> states) : x(std::move(states)) {}  // implicit: most heads have no LoRA
};

}  // namespace lathe::ops

namespace lathe::detail {

template <Backend B>
struct HeadDerivative {
  using Tensor = typename B::Tensor;

  Saved<B> x, weight, low, up;
  Gradient<B> d_x, d_weight, d_low, d_up;
  Tensor targets;

  HeadDerivative(const ops::HeadInput<B>& input, const Var<B>& table, Tensor ids)
      : x(input.x.saved()),
        weight(table.saved()),
        low(input.low.saved()),
        up(input.up.saved()),
        d_x(input.x.gradient()),
        d_weight(table.gradient()),
        d_low(input.low.gradient()),
        d_up(input.up.gradient()),
        targets(std::move(ids)) {}

  /// Returns the log-probabilities, which it has to compute anyway.
  Tensor operator()(const B& backend, const Tensor& d_log_probs) const {
    if (d_weight.rows() && low.get())
      throw Error("head: a table that trains only some rows cannot take a LoRA");
    auto d = d_weight.rows()
                 ? head_backward_to_chosen(backend, x.get(), weight.get(), targets, d_log_probs,
                                           d_weight.rows(), d_weight.take())
                 : head_backward(backend, x.get(), weight.get(), targets, d_log_probs, d_weight.take(),
                                 static_cast<bool>(d_weight), HeadUpdate<Tensor>{low.get(), up.get()});
    d_x.add(backend, std::move(d.x));
    d_weight.add(backend, std::move(d.weight));
    d_low.add(backend, std::move(d.update.low));
    d_up.add(backend, std::move(d.update.up));
    return d.log_probs;
  }
};

}  // namespace lathe::detail

namespace lathe::ops {

/// (T, 1): each target's log-probability, on which any objective can be built. Its backward pass computes
/// the logits a second time.
template <Backend B>
Var<B> log_probs(Tape<B>& tape, const std::type_identity_t<HeadInput<B>>& input, const Var<B>& weight,
                 const typename B::Tensor& targets) {
  const detail::HeadUpdate<typename B::Tensor> update{input.low.value(), input.up.value()};
  return tape.record(head_forward(tape.backend(), input.x.value(), weight.value(), targets, update),
                     tape.follows(input.x, input.low, input.up, weight),
                     detail::HeadDerivative<B>(input, weight, targets));
}

/// For the objective Σ factors ∘ log_probs, whose (T, 1) factors are known beforehand, as cross-entropy's
/// are. It computes the logits once, adds the objective's gradients to the input and the weight, and returns
/// the log-probabilities. Follow it with `tape.backward()`.
template <Backend B>
typename B::Tensor log_probs_and_gradients(Tape<B>& tape, const std::type_identity_t<HeadInput<B>>& input,
                                           const Var<B>& weight, const typename B::Tensor& targets,
                                           const typename B::Tensor& factors) {
  return detail::HeadDerivative<B>(input, weight, targets)(tape.backend(), factors);
}

}  // namespace lathe::ops
