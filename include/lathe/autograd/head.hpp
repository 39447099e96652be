// The head's two forms. x is (T, C), the weight (V, C), and `targets` (T) i32. Logits are never whole.
#pragma once

#include <utility>

#include <lathe/autograd/tape.hpp>

namespace lathe::detail {

template <Backend B>
struct HeadDerivative {
  using Tensor = typename B::Tensor;

  Saved<B> x, weight;
  Gradient<B> d_x, d_weight;
  Tensor targets;

  HeadDerivative(const Var<B>& input, const Var<B>& table, Tensor ids)
      : x(input.saved()),
        weight(table.saved()),
        d_x(input.gradient()),
        d_weight(table.gradient()),
        targets(std::move(ids)) {}

  /// Returns the log-probabilities, which it has to compute anyway.
  Tensor operator()(const B& backend, const Tensor& d_log_probs) const {
    auto d = d_weight.rows() ? head_backward_to_chosen(backend, x.get(), weight.get(), targets, d_log_probs,
                                                       d_weight.rows(), d_weight.take())
                             : head_backward(backend, x.get(), weight.get(), targets, d_log_probs,
                                             d_weight.take(), static_cast<bool>(d_weight));
    d_x.add(backend, std::move(d.x));
    d_weight.add(backend, std::move(d.weight));
    return d.log_probs;
  }
};

}  // namespace lathe::detail

namespace lathe::ops {

/// (T, 1): each target's log-probability, on which any objective can be built. Its backward pass computes
/// the logits a second time.
template <Backend B>
Var<B> log_probs(Tape<B>& tape, const Var<B>& x, const Var<B>& weight, const typename B::Tensor& targets) {
  return tape.record(head_forward(tape.backend(), x.value(), weight.value(), targets),
                     tape.follows(x, weight), detail::HeadDerivative<B>(x, weight, targets));
}

/// For the objective Σ factors ∘ log_probs, whose (T, 1) factors are known beforehand, as cross-entropy's
/// are. It computes the logits once, adds the objective's gradients to x and the weight, and returns the
/// log-probabilities. Follow it with `tape.backward()`.
template <Backend B>
typename B::Tensor log_probs_and_gradients(Tape<B>& tape, const Var<B>& x, const Var<B>& weight,
                                           const typename B::Tensor& targets,
                                           const typename B::Tensor& factors) {
  return detail::HeadDerivative<B>(x, weight, targets)(tape.backend(), factors);
}

}  // namespace lathe::ops
