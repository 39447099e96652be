// The linear op, with its bias, residual and LoRA update folded into one GEMM in each direction.
#pragma once

#include <utility>

#include <lathe/autograd/pass.hpp>

namespace lathe::ops {

template <Backend B>
struct LinearWeights {
  Var<B> weight{};  ///< (out, in), or (in, out) if `transposed`
  Var<B> bias{};    ///< (out), or none
  bool transposed = false;
  Var<B> lora_a{};  ///< (rank, in), or none
  Var<B> lora_b{};  ///< (out, rank)
  float lora_scale = 1;
  float lora_dropout = 0;
};

}  // namespace lathe::ops

namespace lathe::detail {

template <Backend B>
struct LinearDerivative {
  using Tensor = typename B::Tensor;
  using Factors = Product<Tensor>;

  Saved<B> x, weight, lora_a, lora_b;
  Gradient<B> d_x, d_weight, d_bias, d_residual, d_lora_a, d_lora_b;
  bool transposed;
  float lora_scale;
  Noise<Tensor> noise;
  Tensor low{};  // (N, rank), of x's element: scale · dropout(x) · Aᵀ

  void operator()(const B& backend, Tensor d_y) const {
    const Factors through_weight{d_y, weight.get(), transposed ? Transposed::right : Transposed::neither};
    if (low) {
      const Tensor d_low = matmul(backend, {Factors{d_y, lora_b.get()}}, {.scale = lora_scale});
      add_products(backend, d_lora_b, {{d_y, low, Transposed::left}});
      if (d_lora_a)
        add_products(backend, d_lora_a, {{d_low, apply_dropout(backend, noise, x.get()), Transposed::left}});
      const Factors through_lora{d_low, lora_a.get()};
      if (noise.rate == 0) {
        add_products(backend, d_x, {through_weight, through_lora});
      } else if (d_x) {
        d_x.add(backend, apply_dropout(backend, noise, matmul(backend, {through_lora}, {})));
        add_products(backend, d_x, {through_weight});
      }
    } else {
      add_products(backend, d_x, {through_weight});
    }
    if (d_weight) {
      add_products(backend, d_weight,
                   {{transposed ? x.get() : d_y, transposed ? d_y : x.get(), Transposed::left}});
    }
    d_bias.update([&](Tensor sum) { return sum_along(backend, d_y, Axis::rows, std::move(sum)); });
    d_residual.add(backend, std::move(d_y));
  }
};

}  // namespace lathe::detail

namespace lathe::ops {

/// residual + x · Wᵀ + bias + scale · dropout(x) · Aᵀ · Bᵀ.
template <Backend B>
Var<B> linear(Pass<B>& pass, const Var<B>& x, const LinearWeights<B>& w, Var<B> residual = {}) {
  using Tensor = typename B::Tensor;
  using Factors = detail::Product<Tensor>;
  using detail::Transposed;
  const B& backend = pass.backend();
  const bool is_followed = pass.follows(x, residual, w.weight, w.bias, w.lora_a, w.lora_b);
  detail::LinearDerivative<B> derivative{
      .x = pass.follows(w.weight, w.lora_a) ? x.saved() : Saved<B>{},
      .weight = w.weight.saved(),
      .lora_a = w.lora_a.saved(),
      .lora_b = w.lora_b.saved(),
      .d_x = x.gradient(),
      .d_weight = w.weight.gradient(),
      .d_bias = w.bias.gradient(),
      .d_residual = residual.gradient(),
      .d_lora_a = w.lora_a.gradient(),
      .d_lora_b = w.lora_b.gradient(),
      .transposed = w.transposed,
      .lora_scale = w.lora_scale,
      .noise = detail::context_of(pass).next_noise(w.lora_dropout),
  };

  const Factors base{x.value(), w.weight.value(), w.transposed ? Transposed::neither : Transposed::right};
  detail::Epilogue<Tensor> epilogue{.bias = w.bias.value(), .addend = residual.take_value()};
  Tensor y;
  if (w.lora_a) {
    const Tensor dropped = apply_dropout(backend, derivative.noise, x.value());
    derivative.low =
        matmul(backend, {Factors{dropped, w.lora_a.value(), Transposed::right}}, {.scale = w.lora_scale});
    y = matmul(backend, {base, Factors{derivative.low, w.lora_b.value(), Transposed::right}},
               std::move(epilogue));
  } else {
    y = matmul(backend, {base}, std::move(epilogue));
  }
  return pass.record(std::move(y), is_followed, std::move(derivative));
}

}  // namespace lathe::ops
