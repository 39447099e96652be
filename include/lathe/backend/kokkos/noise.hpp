// Dropout's mask. It is computed again wherever it is needed, and never stored.
#pragma once

#include <cstdint>

#include <lathe/backend/arguments.hpp>
#include <lathe/backend/kokkos/tensor.hpp>
#include <lathe/core/portable.hpp>
#include <lathe/core/random.hpp>

namespace lathe::detail {

class DropoutMask {
 public:
  /// One token's factors: 0 for a dropped column, and 1 / (1 − rate) for a kept one.
  struct Row {
    std::uint32_t key;
    std::int32_t threshold;
    float boost;

    LATHE_KERNEL float operator()(int column) const {
      const std::uint32_t x = hash_place(key, column);
      const std::int32_t kept =
          (threshold - 1 - static_cast<std::int32_t>(x >> 8)) >> 31;  // all ones or none
      return bit_cast<float>(bit_cast<std::int32_t>(boost) & kept);
    }
  };

  explicit DropoutMask(const Noise<DenseTensor>& noise)
      : seeds_(noise.seeds.data<std::int32_t>()), site_(RandomKey(noise.site)), rate_(noise.rate) {}

  LATHE_HOST_DEVICE bool drops() const { return rate_ > 0; }

  LATHE_KERNEL Row row(Index token, Index head = 0) const {
    const RandomKey key = site_.fork(static_cast<std::uint32_t>(seeds_[token]));
    return {static_cast<std::uint32_t>(key.bits(head)), static_cast<std::int32_t>(rate_ * 0x1p24F),
            1 / (1 - rate_)};
  }

 private:
  const std::int32_t* seeds_;
  RandomKey site_;
  float rate_;
};

}  // namespace lathe::detail
