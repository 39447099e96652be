#pragma once

#include <utility>

#include <lathe/autograd/attention.hpp>
#include <lathe/nn/linear.hpp>

namespace lathe::nn {

/// Grouped-query self-attention with rotary positions.
template <Backend B>
struct Attention {
  BOOST_HANA_DEFINE_STRUCT(Attention, (Linear<B>, q_proj), (Linear<B>, k_proj), (Linear<B>, v_proj),
                           (Linear<B>, o_proj));
  AttentionSpec spec;
  float dropout;

  Attention(Index width, const AttentionSpec& heads, bool bias, float dropout_rate = 0)
      : q_proj({width, heads.heads * heads.head_size, bias}),
        k_proj({width, heads.kv_heads * heads.head_size, bias}),
        v_proj({width, heads.kv_heads * heads.head_size, bias}),
        o_proj({heads.heads * heads.head_size, width, bias}),
        spec(heads),
        dropout(dropout_rate) {}

  /// residual + attention(x), both (N, C). `angles` come from ops::rotary_angles.
  Var<B> operator()(Pass<B>& pass, const Var<B>& x, const typename B::Tensor& angles, Var<B> residual) const {
    const Var<B> q = ops::rotary(pass, q_proj(pass, x), angles);
    const Var<B> k = ops::rotary(pass, k_proj(pass, x), angles);
    const Var<B> v = v_proj(pass, x);
    return o_proj(pass, ops::attention(pass, q, k, v, spec, dropout), std::move(residual));
  }
};

}  // namespace lathe::nn
