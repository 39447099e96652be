// AdamW's moments in fewer bits. A step moves a variance by a thousandth, which rounding to the nearest value
// would undo. So they are rounded up or down at random, with the odds that leave no bias.
#pragma once

#include <cstdint>

#include <lathe/backend/kokkos/math.hpp>
#include <lathe/core/portable.hpp>
#include <lathe/core/random.hpp>
#include <lathe/core/scalar.hpp>

namespace lathe::detail {

/// 16 random bits for each of an element's moments.
struct RoundingNoise {
  std::uint32_t mean, variance;

  LATHE_KERNEL static RoundingNoise at(std::uint32_t key, int place) {
    const std::uint32_t x = hash_place(key, place);
    return {(x ^ (x >> 16)) & 0xFFFF, x >> 16};
  }
};

LATHE_KERNEL void store_moment(float& to, float value, std::uint32_t /*noise*/) { to = value; }

LATHE_KERNEL void store_moment(BFloat16& to, float value, std::uint32_t noise) {
  to.bits = static_cast<std::uint16_t>((bit_cast<std::uint32_t>(value) + noise) >> 16);
}

/// The levels (k / Top)^Power, for k from 0 to Top. They are dense near 1, and still reach far down.
template <int Top, int Power>
struct PowerLevels {
  static_assert(Power == 2 || Power == 4);

  LATHE_KERNEL static float value(std::int32_t level) {
    const float x = static_cast<float>(level) * (1.0F / Top);
    return Power == 2 ? x * x : (x * x) * (x * x);
  }

  /// One of the two levels around `share`, which is from 0 to 1.
  LATHE_KERNEL static std::int32_t round(float share, std::uint32_t noise) {
    const float root = Power == 2 ? fast_sqrt(share) : fast_sqrt(fast_sqrt(share));
    const auto whole = static_cast<std::int32_t>(root * Top);
    const std::int32_t below = whole < Top - 1 ? whole : Top - 1;
    const float uniform = (static_cast<float>(static_cast<std::int32_t>(noise)) + 0.5F) * 0x1p-16F;
    const float low = value(below);
    return below + static_cast<std::int32_t>(share - low > uniform * (value(below + 1) - low));
  }
};

/// A mean as a share of its block's largest: 128 ± k stands for ±(k / 127)².
struct MeanCode {
  using Levels = PowerLevels<127, 2>;

  LATHE_KERNEL static float decode(std::uint8_t code) {
    const std::int32_t level = code - 128;
    return Kokkos::copysign(Levels::value(level), static_cast<float>(level));
  }

  LATHE_KERNEL static std::uint8_t encode(float share, std::uint32_t noise) {
    const std::int32_t level = Levels::round(Kokkos::fabs(share), noise);
    return static_cast<std::uint8_t>(128 + select_bits(share < 0, -level, level));
  }
};

/// A variance likewise: k stands for (k / 255)⁴.
struct VarianceCode {
  using Levels = PowerLevels<255, 4>;

  LATHE_KERNEL static float decode(std::uint8_t code) { return Levels::value(code); }

  /// Only zero becomes zero, since the update divides by it.
  LATHE_KERNEL static std::uint8_t encode(float share, std::uint32_t noise) {
    const std::int32_t level = Levels::round(share, noise), least = static_cast<std::int32_t>(share > 0);
    return static_cast<std::uint8_t>(level > least ? level : least);
  }
};

}  // namespace lathe::detail
