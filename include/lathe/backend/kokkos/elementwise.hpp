// Scaling, adding, multiplying, clamping and dropping out, an element at a time.
#pragma once

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/math.hpp>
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

/// Given `d_y`, it writes the gradient. A NaN stays one.
template <class T>
struct Clamp {
  T* out;  // (N, C)
  const T *x, *d_y;
  Index width;
  float limit;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * width;
    const auto is_outside = [&](int c) { return Kokkos::fabs(float(x[at + c])) > limit; };
    if (d_y == nullptr) {
      lanes.each(width, [&](int c) {
        const auto value = float(x[at + c]);
        out[at + c] = T(is_outside(c) ? Kokkos::copysign(limit, value) : value);
      });
    } else {
      lanes.each(width, [&](int c) {
        const auto incoming = float(d_y[at + c]);
        out[at + c] = T(is_outside(c) ? 0 : incoming);
      });
    }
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

template <class T>
struct TransposeMatrix {
  T* out;      // (C, N)
  const T* x;  // (N, C)
  Index rows, cols;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index col, const Lanes& lanes) const {
    lanes.each(rows, [&](int n) { out[col * rows + n] = x[n * cols + col]; });
  }
};

/// For thin matrices. A product reads either side transposed with no copy.
template <KernelEngine E>
DenseTensor transpose_matrix(const E& engine, const DenseTensor& x) {
  DenseTensor out(engine.arena(), x.element(), {x.cols(), x.rows()});
  launch_as(engine, x.element(), "lathe::transpose", extent_of(out),
            [&]<class T>(T) { return TransposeMatrix<T>{out.data<T>(), x.data<T>(), x.rows(), x.cols()}; });
  return out;
}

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

/// x, kept within ±limit.
template <KernelEngine E>
DenseTensor clamp_forward(const E& engine, const DenseTensor& x, float limit) {
  DenseTensor out = empty_like(engine, x);
  launch_as(engine, x.element(), "lathe::clamp", extent_of(x),
            [&]<class T>(T) { return Clamp<T>{out.data<T>(), x.data<T>(), nullptr, x.cols(), limit}; });
  return out;
}

template <KernelEngine E>
DenseTensor clamp_backward(const E& engine, DenseTensor x, float limit, const DenseTensor& d_y) {
  require_same_matrix("clamp: the gradient must have x's shape", x, d_y);
  const DenseTensor incoming = convert(engine, d_y, x.element());
  DenseTensor d_x = reuse_or_empty(engine, x);
  launch_as(engine, x.element(), "lathe::clamp_backward", extent_of(x), [&]<class T>(T) {
    return Clamp<T>{d_x.data<T>(), x.data<T>(), incoming.data<T>(), x.cols(), limit};
  });
  return d_x;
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
