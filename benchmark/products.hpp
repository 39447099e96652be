// The ops that arithmetic bounds: matrix products, attention and the head.
#pragma once

#include <vector>

#include "rig.hpp"

namespace bench {

using lathe::detail::Transposed;

/// A linear layer's three products.
struct Direction {
  const char* name;
  Transposed transposed;
};
inline constexpr Direction forward_pass{"forward", Transposed::right}, to_input{"dx", Transposed::neither},
    to_weight{"dW", Transposed::left};

struct Layer {
  Index in, out;
};

/// With the elements that training gives: a trained weight and every weight's gradient are f32.
template <lathe::Backend B>
void time_linear(const Rig<B>& rig, Index tokens, Layer layer, Transposed transposed, Element weight) {
  const bool gives_gradient = transposed == Transposed::left;
  const auto left = rig.stored({tokens, transposed == Transposed::right ? layer.in : layer.out});
  const auto right =
      gives_gradient ? rig.stored({tokens, layer.in}) : rig.random({layer.out, layer.in}, weight);
  const Element result = gives_gradient ? Element::f32 : left.element();
  rig.time.flops(2.0 * tokens * layer.in * layer.out,
                 [&] { matmul(rig.backend, {{left, right, transposed}}, {.element = result}); });
}

template <lathe::Backend B>
void add_gemms(const Suite& suite, Element stored) {
  const auto add = [&](const char* group, Direction direction, Index tokens, Layer layer, Element weight) {
    add_op<B>(suite, cat(group, '/', direction.name, '/', tokens, 'x', layer.in, 'x', layer.out),
              [=](const Rig<B>& rig) { time_linear(rig, tokens, layer, direction.transposed, weight); });
  };
  const Sizes& sizes = suite.sizes;
  const Index tokens = sizes.tokens(), width = sizes.width();
  const Layer up{width, sizes.inner}, down{sizes.inner, width};

  for (const Direction direction : {forward_pass, to_input, to_weight}) {
    add("large_gemm", direction, sizes.large, {sizes.large, sizes.large}, stored);
    for (const Layer layer : {Layer{width, width}, Layer{width, sizes.key_width()}, up, down})
      add("gemm", direction, tokens, layer, stored);
    for (const Layer layer : {Layer{width, sizes.rank}, Layer{sizes.rank, sizes.inner}})
      add("lora_gemm", direction, tokens, layer, Element::f32);
  }
  for (const Direction direction : {forward_pass, to_input}) {
    for (const Layer layer : {up, down}) add("q4_gemm", direction, tokens, layer, Element::q4);
    if (stored != Element::f32) add("master_weight_gemm", direction, tokens, up, Element::f32);
  }
}

template <lathe::Backend B>
void time_attention(const Rig<B>& rig, Index length, bool backward) {
  const lathe::AttentionSpec spec{rig.heads, rig.kv_heads, rig.head_size, 0.125F};
  std::vector<lathe::detail::Sequence> sequences;
  for (Index begin = 0; begin < rig.tokens(); begin += length) sequences.push_back({begin, length, begin});
  const lathe::detail::Qkv<typename B::Tensor> in{
      rig.activations(rig.width()), rig.activations(rig.key_width()), rig.activations(rig.key_width())};
  const auto attend = [&] { return attention_forward(rig.backend, spec, sequences, {}, in); };
  const double product = 1.0 * rig.tokens() * (length + 1) * rig.width();  // what the causal mask leaves
  if (!backward) return rig.time.flops(2 * product, attend);
  const auto result = attend();
  rig.time.flops(5 * product,
                 [&] { attention_backward(rig.backend, spec, sequences, {}, in, result, in.q); });
}

/// One product is the forward pass. The second gives x's gradient, and the third the weight's.
template <lathe::Backend B>
void time_head(const Rig<B>& rig, int products) {
  const Index rows = rig.row_tokens / 2;
  const bool trains = products == 3;
  const Shape shape{rig.vocabulary, rig.width()};
  const auto x = rig.stored({rows, rig.width()}), weight = trains ? rig.floats(shape) : rig.stored(shape);
  const auto targets = rig.ids(rows, rig.vocabulary), factors = rig.floats({rows, 1});
  const double flops = 2.0 * products * rows * shape.elements();
  if (products == 1) return rig.time.flops(flops, [&] { head_forward(rig.backend, x, weight, targets); });
  rig.time.flops(flops, [&] { head_backward(rig.backend, x, weight, targets, factors, {}, trains); });
}

template <lathe::Backend B>
void add_products(const Suite& suite, Element stored) {
  add_gemms<B>(suite, stored);
  for (const Index length : {suite.sizes.row_tokens / 4, suite.sizes.tokens()}) {
    for (const bool backward : {false, true}) {
      add_op<B>(suite, cat(backward ? "attention_backward/" : "attention_forward/", length),
                [=](const Rig<B>& rig) { time_attention(rig, length, backward); });
    }
  }
  add_op<B>(suite, "head_forward", [](const Rig<B>& rig) { time_head(rig, 1); });
  add_op<B>(suite, "head_backward/frozen", [](const Rig<B>& rig) { time_head(rig, 2); });
  add_op<B>(suite, "head_backward/trained", [](const Rig<B>& rig) { time_head(rig, 3); });
}

}  // namespace bench
