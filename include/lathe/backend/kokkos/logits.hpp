// What the kernels that choose tokens do with a row of logits z (V).
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include <lathe/backend/kokkos/math.hpp>
#include <lathe/backend/sampling.hpp>

namespace lathe::detail {

template <class Lanes>
LATHE_KERNEL bool are_finite(const Lanes& lanes, const float* z, Index vocabulary) {
  // By the bits, since a user's -ffast-math would remove a comparison.
  const auto is_wrong = [&](int v) { return (bit_cast<std::int32_t>(z[v]) & 0x7FFFFFFF) >= 0x7F800000; };
  return lanes.sum(vocabulary, [&](int v) { return is_wrong(v) ? 1.0F : 0.0F; }) == 0;
}

/// The lowest id wins a tie.
template <class Lanes>
LATHE_KERNEL std::int32_t index_of_largest(const Lanes& lanes, const float* z, Index vocabulary) {
  const float largest = lanes.max(vocabulary, [&](int v) { return z[v]; });
  const auto last = float(vocabulary - 1);  // a float holds any id below 2^24 exactly
  return static_cast<std::int32_t>(
      -lanes.max(vocabulary, [&](int v) { return z[v] == largest ? -float(v) : -last; }));
}

/// A token's probability at some temperature, over that of the row's likeliest.
struct RelativeWeight {
  float inverse_temperature;

  explicit RelativeWeight(double temperature)
      : inverse_temperature(static_cast<float>(std::clamp<double>(
            1 / temperature, std::numeric_limits<float>::min(), std::numeric_limits<float>::max()))) {}

  LATHE_KERNEL float operator()(float logit, float largest) const {
    return fast_exp((logit - largest) * inverse_temperature);
  }
};

}  // namespace lathe::detail
