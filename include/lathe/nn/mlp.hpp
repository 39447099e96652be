#pragma once

#include <utility>

#include <lathe/autograd/activation.hpp>
#include <lathe/nn/linear.hpp>
#include <lathe/nn/residual.hpp>

namespace lathe::nn {

/// The gated feed-forward layer: SwiGLU if the activation is SiLU.
template <Backend B>
struct Mlp {
  BOOST_HANA_DEFINE_STRUCT(Mlp, (Linear<B>, gate_proj), (Linear<B>, up_proj), (Linear<B>, down_proj));
  Activation activation;

  Mlp(Index width, Index inner, Activation f, bool bias)
      : gate_proj({width, inner, bias}),
        up_proj({width, inner, bias}),
        down_proj({inner, width, bias}),
        activation(f) {}

  /// stream + mlp(x), both (N, C).
  Var<B> operator()(Pass<B>& pass, const Var<B>& x, Var<B> stream, const Residual& residual = {}) const {
    const Var<B> gate = gate_proj(pass, x);
    const Var<B> up = up_proj(pass, x);
    return residual.add(pass, std::move(stream), down_proj, ops::activate(pass, activation, gate, up));
  }
};

}  // namespace lathe::nn
