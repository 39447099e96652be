#pragma once

#include <utility>

#include <lathe/autograd/pass.hpp>

namespace lathe::ops {

/// f(x), or f(x) ∘ multiplier as in SwiGLU. The result is cheap to recompute.
template <Backend B>
Var<B> activate(Tape<B>& tape, Activation f, const Var<B>& x, const Var<B>& multiplier = {}) {
  using Tensor = typename B::Tensor;
  const auto derivative = [f, input = x.saved(), gated = multiplier.saved(), d_x = x.gradient(),
                           d_multiplier = multiplier.gradient()](const B& backend,
                                                                 const Tensor& d_y) mutable {
    auto d = activation_backward(backend, f, input.take(), gated.take(), d_y);
    d_x.add(backend, std::move(d.x));
    d_multiplier.add(backend, std::move(d.multiplier));
  };
  Tensor y = activation_forward(tape.backend(), f, x.value(), multiplier.value());
  return tape.remakeable(tape.record(std::move(y), tape.follows(x, multiplier), derivative),
                         [backend = tape.backend(), f, input = x.saved(), gated = multiplier.saved()] {
                           return activation_forward(backend, f, input.get(), gated.get());
                         });
}

/// Zeroes each element of x (N, C) with probability `rate`, and scales up the rest. Only in training.
template <Backend B>
Var<B> dropout(Pass<B>& pass, Var<B> x, float rate) {
  using Tensor = typename B::Tensor;
  const auto noise = detail::context_of(pass).next_noise(rate);
  if (noise.rate == 0) return x;
  return pass.record(apply_dropout(pass.backend(), noise, x.take_value()), pass.follows(x),
                     [noise, d_x = x.gradient()](const B& backend, Tensor d_y) {
                       d_x.add(backend, apply_dropout(backend, noise, std::move(d_y)));
                     });
}

}  // namespace lathe::ops
