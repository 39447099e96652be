// The two 16-bit floating-point types. They are storage: arithmetic widens them to float.
#pragma once

#include <cstdint>

#include <lathe/core/portable.hpp>

namespace lathe {
namespace detail {

// std::bit_cast is a host function to nvcc.
template <class To, class From>
LATHE_KERNEL To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// Unlike ?:, this never becomes a branch around a float operation, which would keep a loop from vectorising.
LATHE_KERNEL std::int32_t select_bits(bool condition, std::int32_t yes, std::int32_t no) {
  const std::int32_t mask = -static_cast<std::int32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

}  // namespace detail

/// The upper half of a float: its range, with 8 bits of precision.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;

  /// Rounds to nearest, ties to even.
  LATHE_KERNEL explicit BFloat16(float value) {
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<std::uint16_t>((is_nan ? wide | 0x400000 : wide + 0x7FFF + ((wide >> 16) & 1)) >> 16);
  }

  LATHE_KERNEL explicit operator float() const { return detail::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// IEEE 754 binary16: 11 bits of precision, up to 65504.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;

  /// Rounds to nearest, ties to even; too large a value becomes infinite.
  LATHE_KERNEL explicit Float16(float value) {
    const auto wide = detail::bit_cast<std::int32_t>(value);
    const std::int32_t size = wide & 0x7FFFFFFF;
    // Adding 0.5 leaves a subnormal's rounded digits in the low bits of the sum.
    const auto subnormal = detail::bit_cast<std::int32_t>(detail::bit_cast<float>(size) + 0.5F) - 0x3F000000;
    const std::int32_t normal = (size - rebias + 0xFFF + ((size >> 13) & 1)) >> 13;
    const std::int32_t special = detail::select_bits(size > 0x7F800000, 0x7E00, 0x7C00);
    const std::int32_t finite = detail::select_bits(size < 0x38800000, subnormal, normal);
    bits = static_cast<std::uint16_t>(detail::select_bits(size >= 0x47800000, special, finite) |
                                      ((wide >> 16) & 0x8000));
  }

  LATHE_KERNEL explicit operator float() const {
    const std::int32_t size = bits & 0x7FFF;
    const auto subnormal = detail::bit_cast<std::int32_t>(static_cast<float>(size) * 0x1p-24F);
    const std::int32_t normal = (size << 13) + detail::select_bits(size >= 0x7C00, 2 * rebias, rebias);
    return detail::bit_cast<float>(detail::select_bits(size < 0x400, subnormal, normal) |
                                   ((bits & 0x8000) << 16));
  }

 private:
  static constexpr std::int32_t rebias = (127 - 15) << 23;
};

}  // namespace lathe
