#pragma once

#include <utility>

#include <lathe/autograd/tape.hpp>

namespace lathe::ops {

/// RMSNorm or LayerNorm of each row. The result is cheap to recompute.
template <Backend B>
Var<B> norm(Tape<B>& tape, const Var<B>& x, const Var<B>& gain, const Var<B>& bias, NormSpec spec) {
  using Tensor = typename B::Tensor;
  const auto derivative = [spec, input = x.saved(), scale = gain.saved(), d_x = x.gradient(),
                           d_gain = gain.gradient(),
                           d_bias = bias.gradient()](const B& backend, const Tensor& d_y) {
    auto d = norm_backward(backend, spec, input.get(), scale.get(), d_y, {d_x.take(), d_gain.take()},
                           static_cast<bool>(d_gain));
    d_x.add(backend, std::move(d.x));
    d_gain.add(backend, std::move(d.gain));
    d_bias.update([&](Tensor sum) { return sum_along(backend, d_y, Axis::rows, std::move(sum)); });
  };
  Tensor y = norm_forward(tape.backend(), spec, x.value(), gain.value(), bias.value());
  return tape.remakeable(
      tape.record(std::move(y), tape.follows(x, gain, bias), derivative),
      [backend = tape.backend(), spec, input = x.saved(), scale = gain.saved(), shift = bias.saved()] {
        return norm_forward(backend, spec, input.get(), scale.get(), shift.get());
      });
}

}  // namespace lathe::ops
