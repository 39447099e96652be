// Rotary position embedding. In each head, element i turns with element i + D/2.
#pragma once

#include <cstdint>

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/math.hpp>
#include <lathe/backend/kokkos/result.hpp>

namespace lathe::detail {

struct RotaryTable {
  float* table;                   // (N, D): cosines, then sines. Always fp32: bf16 would merge positions
  const std::int32_t* positions;  // (N)
  const float* frequencies;       // (D / 2)
  Index half;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    lanes.each(half, [&](int i) {
      const float angle = float(positions[row]) * frequencies[i];
      table[2 * half * row + i] = Kokkos::cos(angle);
      table[2 * half * row + half + i] = Kokkos::sin(angle);
    });
  }
};

template <class T>
struct Rotate {
  T* out;  // (N, heads · D)
  const T* x;
  const float* table;  // (N, D)
  Index width, half;
  float direction;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const float* turn = table + 2 * half * row;
    for (Index head = row * width; head < (row + 1) * width; head += 2 * half) {
      lanes.each(half, [&](int i) {
        const float cosine = turn[i];
        const float sine = direction * turn[half + i];
        const auto first = float(x[head + i]);
        const auto second = float(x[head + half + i]);
        out[head + i] = T(first * cosine - second * sine);
        out[head + half + i] = T(second * cosine + first * sine);
      });
    }
  }
};

template <KernelEngine E>
DenseTensor rotary_table(const E& engine, const DenseTensor& positions, const DenseTensor& frequencies) {
  constexpr Index cost_of_a_sine = 16;
  const Index half = frequencies.shape().elements();
  DenseTensor table = empty<float>(engine, {positions.shape().elements(), 2 * half});
  engine.launch(
      "lathe::rotary_table", {table.rows(), table.cols() * cost_of_a_sine},
      RotaryTable{table.data<float>(), positions.data<std::int32_t>(), frequencies.data<float>(), half});
  return table;
}

/// Turning `backwards` is both the inverse and the backward pass.
template <KernelEngine E>
DenseTensor rotate(const E& engine, DenseTensor x, const DenseTensor& table, bool backwards) {
  require_equal("rotary: x must have a row for each position", table.rows(), x.rows());
  require_equal("rotary: x's width must be whole heads", round_up(x.cols(), table.cols()), x.cols());
  DenseTensor out = reuse_or_empty(engine, x);
  launch_as(engine, x.element(), "lathe::rotary", extent_of(x), [&]<class T>(T) {
    return Rotate<T>{out.data<T>(), x.data<T>(),      table.data<float>(),
                     x.cols(),      table.cols() / 2, backwards ? -1.0F : 1.0F};
  });
  return out;
}

}  // namespace lathe::detail
