// The wide forms of the kernels that treat each element by itself.
#pragma once

#include <cstdint>

#include <lathe/backend/gpu/wide/pack.hpp>
#include <lathe/backend/kokkos/activation.hpp>
#include <lathe/backend/kokkos/elementwise.hpp>
#include <lathe/backend/kokkos/rotary.hpp>
#include <lathe/backend/kokkos/transfer.hpp>

namespace lathe::detail {

template <>
struct Wide<ZeroBytes> {
  ZeroBytes k;

  bool fits(Extent /*extent*/) const { return k.bytes % 16 == 0 && is_packed(0, k.out); }
  Threads grid(Extent /*extent*/) const { return {k.bytes / 16}; }
  LATHE_KERNEL void operator()(Index item) const { reinterpret_cast<SixteenBytes*>(k.out)[item] = {}; }
};

template <>
struct Wide<Convert<std::uint8_t, std::uint8_t>> {
  Convert<std::uint8_t, std::uint8_t> k;

  bool fits(Extent /*extent*/) const { return k.elements % 16 == 0 && is_packed(0, k.out, k.in); }
  Threads grid(Extent /*extent*/) const { return {k.elements / 16}; }
  LATHE_KERNEL void operator()(Index item) const {
    reinterpret_cast<SixteenBytes*>(k.out)[item] = reinterpret_cast<const SixteenBytes*>(k.in)[item];
  }
};

template <class To, class From>
struct Wide<Convert<To, From>> {
  Convert<To, From> k;

  bool fits(Extent /*extent*/) const { return is_packed(k.elements, k.out, k.in); }
  Threads grid(Extent /*extent*/) const { return thread_per_pack(k.elements); }
  LATHE_KERNEL void operator()(Index pack) const {
    const Pack x = load_pack(k.in + pack * pack_width);
    store_pack(k.out + pack * pack_width, [&](int j) { return x[j]; });
  }
};

template <class T>
struct Wide<ScaleAdd<T>> {
  ScaleAdd<T> k;

  bool fits(Extent extent) const { return is_packed(extent.rows * k.width, k.out, k.x, k.addend); }
  Threads grid(Extent extent) const { return thread_per_pack(extent); }
  LATHE_KERNEL void operator()(Index pack) const {
    const Index at = pack * pack_width;
    const Pack x = load_pack(k.x + at), addend = load_pack_or(k.addend, at, 0);
    store_pack(k.out + at, [&](int j) { return k.factor * x[j] + addend[j]; });
  }
};

template <class T>
struct Wide<ApplyDropout<T>> {
  ApplyDropout<T> k;

  bool fits(Extent /*extent*/) const { return is_packed(k.width, k.out, k.x); }
  Threads grid(Extent extent) const { return thread_per_pack(extent); }
  LATHE_KERNEL void operator()(Index pack) const {
    const PackPlace place(pack, k.width);
    const DropoutMask::Row factor = k.mask.row(place.row);
    const Pack x = load_pack(k.x + pack * pack_width);
    store_pack(k.out + pack * pack_width, [&](int j) { return x[j] * factor(place.column + j); });
  }
};

template <class T, Activation f>
struct Wide<ActivationForward<T, f>> {
  ActivationForward<T, f> k;

  bool fits(Extent extent) const { return is_packed(extent.rows * k.width, k.y, k.x, k.multiplier); }
  Threads grid(Extent extent) const { return thread_per_pack(extent); }
  LATHE_KERNEL void operator()(Index pack) const {
    const Index at = pack * pack_width;
    const Pack x = load_pack(k.x + at), multiplier = load_pack_or(k.multiplier, at, 1);
    store_pack(k.y + at, [&](int j) { return evaluate<f>(x[j]).value * multiplier[j]; });
  }
};

template <class T, Activation f>
struct Wide<ActivationBackward<T, f>> {
  ActivationBackward<T, f> k;

  bool fits(Extent extent) const {
    return is_packed(extent.rows * k.width, k.d_x, k.d_multiplier, k.d_y, k.x, k.multiplier);
  }
  Threads grid(Extent extent) const { return thread_per_pack(extent); }
  LATHE_KERNEL void operator()(Index pack) const {
    const Index at = pack * pack_width;
    const Pack d_y = load_pack(k.d_y + at), x = load_pack(k.x + at);
    const Pack multiplier = load_pack_or(k.multiplier, at, 1);
    Pack values;
    store_pack(k.d_x + at, [&](int j) {
      const ValueAndSlope at_x = evaluate<f>(x[j]);
      values.values[j] = at_x.value;
      return d_y[j] * multiplier[j] * at_x.slope;
    });
    if (k.multiplier != nullptr) store_pack(k.d_multiplier + at, [&](int j) { return d_y[j] * values[j]; });
  }
};

/// A thread turns a pack of a head's first half with its partner in the second.
template <class T>
struct Wide<Rotate<T>> {
  Rotate<T> k;

  bool fits(Extent /*extent*/) const { return is_packed(k.half, k.out, k.x, k.table); }
  Threads grid(Extent extent) const { return thread_per_pack(extent.rows * k.width / 2); }
  LATHE_KERNEL void operator()(Index pack) const {
    const PackPlace in_head(pack, k.half);
    const Index at = 2 * k.half * in_head.row + in_head.column;
    const float* turn = k.table + at / k.width * 2 * k.half + in_head.column;
    const Pack cosine = load_pack(turn), sine = load_pack(turn + k.half);
    const Pack first = load_pack(k.x + at), second = load_pack(k.x + at + k.half);
    store_pack(k.out + at, [&](int j) { return first[j] * cosine[j] - second[j] * k.direction * sine[j]; });
    store_pack(k.out + at + k.half,
               [&](int j) { return second[j] * cosine[j] + first[j] * k.direction * sine[j]; });
  }
};

}  // namespace lathe::detail
