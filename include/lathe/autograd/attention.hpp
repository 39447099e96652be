#pragma once

#include <span>
#include <utility>

#include <lathe/autograd/pass.hpp>

namespace lathe::ops {

/// (N, D): the cosines and sines for `rotary` at the batch's positions, from D / 2 frequencies.
template <Backend B>
typename B::Tensor rotary_angles(const Pass<B>& pass, std::span<const float> frequencies) {
  const B& backend = pass.backend();
  return rotary_table(backend, pass.positions(),
                      tensor_from(backend, {std::ssize(frequencies)}, frequencies));
}

/// Turns each head of x (N, heads · D) by its token's angles.
template <Backend B>
Var<B> rotary(Tape<B>& tape, Var<B> x, const typename B::Tensor& angles) {
  using Tensor = typename B::Tensor;
  return tape.record(rotate(tape.backend(), x.take_value(), angles, false), tape.follows(x),
                     [angles, d_x = x.gradient()](const B& backend, Tensor d_y) {
                       d_x.add(backend, rotate(backend, std::move(d_y), angles, true));
                     });
}

/// Causal attention within each of the batch's rows. q is (N, heads · D); k and v are (N, kv_heads · D).
template <Backend B>
Var<B> attention(Pass<B>& pass, const Var<B>& q, const Var<B>& k, const Var<B>& v, const AttentionSpec& spec,
                 float dropout_rate = 0) {
  using Tensor = typename B::Tensor;
  const auto noise = detail::context_of(pass).next_noise(dropout_rate);
  const auto inputs =
      detail::context_of(pass).with_cached_keys(pass.backend(), {q.value(), k.value(), v.value()});
  const auto result =
      attention_forward(pass.backend(), spec, detail::context_of(pass).sequences(), noise, inputs);
  return pass.record(
      result.out, pass.follows(q, k, v),
      [spec, sequences = detail::context_of(pass).sequences(), noise, inputs, result, d_q = q.gradient(),
       d_k = k.gradient(), d_v = v.gradient()](const B& backend, const Tensor& d_y) {
        auto d = attention_backward(backend, spec, sequences, noise, inputs, result, d_y);
        d_q.add(backend, std::move(d.q));
        d_k.add(backend, std::move(d.k));
        d_v.add(backend, std::move(d.v));
      });
}

}  // namespace lathe::ops
