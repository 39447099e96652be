#pragma once

#include <optional>
#include <utility>

#include <lathe/autograd/attention.hpp>
#include <lathe/autograd/general.hpp>
#include <lathe/nn/linear.hpp>
#include <lathe/nn/norm.hpp>
#include <lathe/nn/residual.hpp>

namespace lathe::nn {

struct AttentionForm {
  AttentionSpec spec{};
  bool input_bias = false;  ///< of q, k and v
  bool output_bias = false;
  float dropout = 0;
  std::optional<float> head_norm_epsilon{};  ///< with one, each head of q and k goes through an RMSNorm
};

/// Grouped-query self-attention with rotary positions.
template <Backend B>
struct Attention {
  BOOST_HANA_DEFINE_STRUCT(Attention, (Linear<B>, q_proj), (Linear<B>, k_proj), (Linear<B>, v_proj),
                           (Linear<B>, o_proj), (Norm<B>, q_norm), (Norm<B>, k_norm));
  AttentionSpec spec;
  float dropout;

  Attention(Index width, const AttentionForm& form)
      : q_proj({width, form.spec.heads * form.spec.head_size, form.input_bias}),
        k_proj({width, form.spec.kv_heads * form.spec.head_size, form.input_bias}),
        v_proj({width, form.spec.kv_heads * form.spec.head_size, form.input_bias}),
        o_proj({form.spec.heads * form.spec.head_size, width, form.output_bias}),
        spec(form.spec),
        dropout(form.dropout) {
    if (!form.head_norm_epsilon) return;
    q_norm = Norm<B>::rms(spec.head_size, *form.head_norm_epsilon, spec.heads);
    k_norm = Norm<B>::rms(spec.head_size, *form.head_norm_epsilon, spec.kv_heads);
  }

  /// stream + attention(x), both (N, C). `angles` come from ops::rotary_angles.
  Var<B> operator()(Pass<B>& pass, const Var<B>& x, const typename B::Tensor& angles, Var<B> stream,
                    const Residual& residual = {}) const {
    const auto turned = [&](const Linear<B>& projection, const Norm<B>& norm) {
      Var<B> heads = projection(pass, x);
      if (norm.weight) heads = norm(pass, heads);
      return ops::rotary(pass, std::move(heads), angles);
    };
    const Var<B> q = turned(q_proj, q_norm);
    const Var<B> k = turned(k_proj, k_norm);
    const Var<B> v = v_proj(pass, x);
    return residual.add(pass, std::move(stream), o_proj, ops::attention(pass, q, k, v, spec, dropout));
  }
};

/// Attention over (N, 3 · C): q, k and v side by side, as one linear layer gives them.
template <Backend B>
Var<B> attend_fused(Pass<B>& pass, const Var<B>& qkv, const AttentionSpec& spec, float dropout) {
  const Index width = spec.heads * spec.head_size;
  const auto third = [&](Index i) { return ops::slice(pass, qkv, i * width, width); };
  const Var<B> q = third(0), k = third(1), v = third(2);
  return ops::attention(pass, q, k, v, spec, dropout);
}

}  // namespace lathe::nn
