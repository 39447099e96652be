// Counter-based random numbers: a value depends on its key and its index, never on who drew first.
#pragma once

#include <cstdint>
#include <string_view>

#include <lathe/core/portable.hpp>

namespace lathe {

/// Names an endless sequence of random values. `fork` derives an independent sequence.
class RandomKey {
 public:
  RandomKey() = default;
  LATHE_HOST_DEVICE constexpr explicit RandomKey(std::uint64_t seed) : state_(mix(seed)) {}

  LATHE_HOST_DEVICE constexpr RandomKey fork(std::uint64_t index) const { return RandomKey(~bits(index)); }

  constexpr RandomKey fork(std::string_view name) const {
    RandomKey key = *this;
    for (const char letter : name) key = key.fork(static_cast<unsigned char>(letter));
    return key;
  }

  LATHE_HOST_DEVICE constexpr std::uint64_t bits(std::uint64_t index) const {
    return mix(state_ + index * golden_ratio);
  }

  /// Uniform in [0, 1), with 24 random bits.
  LATHE_HOST_DEVICE constexpr float uniform(std::uint64_t index) const {
    return static_cast<float>(bits(index) >> 40) * 0x1p-24F;
  }

  /// Uniform in [0, bound). The bias is below bound / 2^64.
  LATHE_HOST_DEVICE constexpr std::uint64_t below(std::uint64_t bound, std::uint64_t index) const {
    return bits(index) % bound;
  }

 private:
  static constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;

  // SplitMix64's output function.
  LATHE_HOST_DEVICE static constexpr std::uint64_t mix(std::uint64_t x) {
    x += golden_ratio;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }

  std::uint64_t state_ = 0;
};

namespace detail {

/// For a kernel's inner loop, as 64-bit products do not vectorise on AVX2 or NEON. The high bits are the
/// best.
LATHE_KERNEL std::uint32_t hash_place(std::uint32_t key, int place) {
  std::uint32_t x = key + static_cast<std::uint32_t>(place) * 0x9E3779B9U;
  x = (x ^ (x >> 16)) * 0x85EBCA6BU;
  return (x ^ (x >> 13)) * 0xC2B2AE35U;
}

}  // namespace detail
}  // namespace lathe
