#pragma once

#include <utility>

#include <lathe/autograd/linear.hpp>
#include <lathe/nn/reflect.hpp>

namespace lathe::nn {

struct LinearSpec {
  Index in = 0;
  Index out = 0;
  bool bias = false;
  bool transposed = false;  ///< the weight is (in, out), as GPT-2 stores it. GEMM reads it either way
};

/// One of LoRA's two matrices, nested as PEFT names it.
template <Backend B>
struct LoraFactor {
  BOOST_HANA_DEFINE_STRUCT(LoraFactor, (Parameter<B>, weight));
};

template <Backend B>
struct Linear {
  BOOST_HANA_DEFINE_STRUCT(Linear, (Parameter<B>, weight), (Parameter<B>, bias), (LoraFactor<B>, lora_A),
                           (LoraFactor<B>, lora_B));
  LinearSpec spec;
  float lora_scale = 1;
  float lora_dropout = 0;

  Linear(const LinearSpec& sizes)  // implicit, so that a block lists its layers by their sizes
      : weight(sizes.transposed ? Shape{sizes.in, sizes.out} : Shape{sizes.out, sizes.in}),
        bias(sizes.bias ? Parameter<B>({sizes.out}) : Parameter<B>()),
        spec(sizes) {}

  /// (N, in) to (N, out), added to `residual` if there is one.
  Var<B> operator()(Pass<B>& pass, const Var<B>& x, Var<B> residual = {}) const {
    const ops::LinearWeights<B> weights{weight.var(),        bias.var(), spec.transposed, lora_A.weight.var(),
                                        lora_B.weight.var(), lora_scale, lora_dropout};
    return ops::linear(pass, x, weights, std::move(residual));
  }
};

}  // namespace lathe::nn
