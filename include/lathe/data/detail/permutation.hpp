// A shuffle that is never stored, so any step of any epoch is found at once, whatever the number of rows.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include <lathe/core/random.hpp>

namespace lathe::detail {

/// A random one-to-one map of [0, size) onto itself.
class Permutation {
 public:
  Permutation(std::int64_t size, RandomKey key)
      : size_(static_cast<std::uint64_t>(size)),
        half_bits_(std::max(least_half_bits, static_cast<int>(std::bit_width(size_) + 1) / 2)),
        key_(key) {}

  std::int64_t operator()(std::int64_t index) const {
    // The network permutes a larger range. Following the index's cycle leads back into ours.
    auto value = static_cast<std::uint64_t>(index);
    do value = feistel(value);
    while (value >= size_);
    return static_cast<std::int64_t>(value);
  }

 private:
  static constexpr int least_half_bits = 3;  // narrower halves favour some orders
  static constexpr std::uint64_t rounds = 8;

  std::uint64_t feistel(std::uint64_t value) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    std::uint64_t left = value >> half_bits_, right = value & mask;
    for (std::uint64_t round = 0; round < rounds; ++round)
      left = std::exchange(right, left ^ (key_.bits(right * rounds + round) & mask));
    return (left << half_bits_) | right;
  }

  std::uint64_t size_;
  int half_bits_;
  RandomKey key_;
};

}  // namespace lathe::detail
