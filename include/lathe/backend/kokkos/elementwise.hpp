// Scaling, adding, multiplying and dropping out, an element at a time.
#pragma once

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/result.hpp>

namespace lathe::detail {

template <class T>
struct ScaleAdd {
  T* out;
  const T *x, *addend;
  Index width;
  float factor;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * width;
    store_sum(lanes, out, addend, at, width, [&](int c) { return factor * float(x[at + c]); });
  }
};

template <class T>
struct MultiplyAdd {
  T* out;
  const T *x, *y, *addend;
  Index width;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * width;
    store_sum(lanes, out, addend, at, width, [&](int c) { return float(x[at + c]) * float(y[at + c]); });
  }
};

template <class T>
struct ApplyDropout {
  T* out;  // (N, C)
  const T* x;
  Index width;
  DropoutMask mask;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * width;
    const DropoutMask::Row factor = mask.row(row);
    lanes.each(width, [&](int c) { out[at + c] = T(float(x[at + c]) * factor(c)); });
  }
};

/// factor · x + addend.
template <KernelEngine E>
DenseTensor scale_add(const E& engine, const DenseTensor& x, float factor, DenseTensor addend) {
  const DenseTensor in = convert(engine, x, common_element(engine, x, addend));
  DenseTensor out = room_for_sum(engine, addend, in.element(), x.shape());
  launch_as(engine, in.element(), "lathe::scale_add", extent_of(x), [&]<class T>(T) {
    return ScaleAdd<T>{out.data<T>(), in.data<T>(), addend.data<T>(), x.cols(), factor};
  });
  return out;
}

/// x ∘ y + addend.
template <KernelEngine E>
DenseTensor multiply_add(const E& engine, const DenseTensor& x, const DenseTensor& y, DenseTensor addend) {
  require_same_matrix("multiply: y must have x's shape", x, y);
  const Element element = common_element(engine, x, y, addend);
  const DenseTensor left = convert(engine, x, element), right = convert(engine, y, element);
  DenseTensor out = room_for_sum(engine, addend, element, x.shape());
  launch_as(engine, element, "lathe::multiply_add", extent_of(x), [&]<class T>(T) {
    return MultiplyAdd<T>{out.data<T>(), left.data<T>(), right.data<T>(), addend.data<T>(), x.cols()};
  });
  return out;
}

/// Its own backward, given the same noise.
template <KernelEngine E>
DenseTensor apply_dropout(const E& engine, const Noise<DenseTensor>& noise, DenseTensor x) {
  if (noise.rate == 0) return x;
  require_equal("dropout: x must have a row for each token", noise.seeds.shape().elements(), x.rows());
  DenseTensor out = reuse_or_empty(engine, x);
  launch_as(engine, x.element(), "lathe::dropout", extent_of(x), [&]<class T>(T) {
    return ApplyDropout<T>{out.data<T>(), x.data<T>(), x.cols(), DropoutMask(noise)};
  });
  return out;
}

}  // namespace lathe::detail
