// y = f(x), or the gated form y = f(x) ∘ multiplier.
#pragma once

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/math.hpp>
#include <lathe/backend/kokkos/result.hpp>

namespace lathe::detail {

struct ValueAndSlope {
  float value, slope;
};

template <Activation f>
LATHE_KERNEL ValueAndSlope evaluate(float x) {
  if constexpr (f == Activation::silu) {
    const float s = sigmoid(x);
    return {x * s, s * (1 + x * (1 - s))};
  } else if constexpr (f == Activation::gelu) {
    const float cdf = normal_cdf(x);
    return {x * cdf, cdf + x * 0.39894228F * fast_exp(-0.5F * x * x)};
  } else if constexpr (f == Activation::gelu_tanh) {
    constexpr float linear = 1.59576912F;  // 2√(2/π), as (1 + tanh u) / 2 is sigmoid(2u)
    constexpr float cubic = 0.044715F * linear;
    const float s = sigmoid(x * (linear + cubic * x * x));
    return {x * s, s * (1 + x * (1 - s) * (linear + 3 * cubic * x * x))};
  } else if constexpr (f == Activation::relu) {
    const std::int32_t positive = -static_cast<std::int32_t>(x > 0);
    return {0.5F * (x + Kokkos::fabs(x)), bit_cast<float>(bit_cast<std::int32_t>(1.0F) & positive)};
  } else if constexpr (f == Activation::sigmoid) {
    const float s = sigmoid(x);
    return {s, s * (1 - s)};
  } else if constexpr (f == Activation::tanh) {
    const float t = Kokkos::tanh(x);
    return {t, 1 - t * t};
  } else if constexpr (f == Activation::exp) {
    const float e = Kokkos::exp(x);
    return {e, e};
  } else {
    return {Kokkos::log(x), 1 / x};
  }
}

template <class T, Activation f>
struct ActivationForward {
  T* y;  // (N, C), as are the others
  const T *x, *multiplier;
  Index width;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * width;
    if (multiplier == nullptr) {
      lanes.each(width, [&](int c) { y[at + c] = T(evaluate<f>(float(x[at + c])).value); });
    } else {
      lanes.each(width, [&](int c) {
        y[at + c] = T(evaluate<f>(float(x[at + c])).value * float(multiplier[at + c]));
      });
    }
  }
};

template <class T, Activation f>
struct ActivationBackward {
  T *d_x, *d_multiplier;  // (N, C), as are the others
  const T *d_y, *x, *multiplier;
  Index width;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * width;
    if (multiplier == nullptr) {
      lanes.each(width,
                 [&](int c) { d_x[at + c] = T(float(d_y[at + c]) * evaluate<f>(float(x[at + c])).slope); });
    } else {
      lanes.each(width, [&](int c) {
        const ValueAndSlope at_x = evaluate<f>(float(x[at + c]));
        const auto incoming = float(d_y[at + c]);
        const auto gated = float(multiplier[at + c]);
        d_x[at + c] = T(incoming * gated * at_x.slope);
        d_multiplier[at + c] = T(incoming * at_x.value);
      });
    }
  }
};

/// Launches `Kernel<T, f>{members...}` for an `f` that is known only at run time.
template <template <class, Activation> class Kernel, class T, int candidate = 0, class E, class... Members>
void launch_activation(const E& engine, const char* label, Extent extent, Activation f, Members... members) {
  constexpr auto known = static_cast<Activation>(candidate);
  if (f == known) {
    engine.launch(label, extent, Kernel<T, known>{members...});
  } else if constexpr (known != Activation::log) {
    launch_activation<Kernel, T, candidate + 1>(engine, label, extent, f, members...);
  }
}

template <KernelEngine E>
DenseTensor activation_forward(const E& engine, Activation f, const DenseTensor& x,
                               const DenseTensor& multiplier) {
  if (multiplier) require_same_matrix("activation: the multiplier must have x's shape", x, multiplier);
  const DenseTensor factor = convert(engine, multiplier, x.element());
  DenseTensor y = empty_like(engine, x);
  with_scalar(engine, x.element(), [&]<class T>(T) {
    launch_activation<ActivationForward, T>(engine, "lathe::activation", extent_of(x), f, y.data<T>(),
                                            x.data<T>(), factor.data<T>(), x.cols());
  });
  return y;
}

template <KernelEngine E>
ActivationGradients<DenseTensor> activation_backward(const E& engine, Activation f, DenseTensor x,
                                                     DenseTensor multiplier, const DenseTensor& d_y) {
  require_same_matrix("activation: the gradient must have x's shape", x, d_y);
  const DenseTensor incoming = convert(engine, d_y, x.element());
  multiplier = convert(engine, multiplier, x.element());
  ActivationGradients<DenseTensor> d{reuse_or_empty(engine, x)};
  if (multiplier) d.multiplier = reuse_or_empty(engine, multiplier);
  with_scalar(engine, x.element(), [&]<class T>(T) {
    launch_activation<ActivationBackward, T>(engine, "lathe::activation_backward", extent_of(x), f,
                                             d.x.data<T>(), d.multiplier.data<T>(), incoming.data<T>(),
                                             x.data<T>(), multiplier.data<T>(), x.cols());
  });
  return d;
}

}  // namespace lathe::detail
