// Scalar functions for kernels. The host's have no branch and set no errno, so that loops over them
// vectorise under any compiler flags; libm's do not.
#pragma once

#include <cstdint>

#include <Kokkos_Macros.hpp>
#include <Kokkos_MathematicalFunctions.hpp>

#include <lathe/core/portable.hpp>
#include <lathe/core/scalar.hpp>

namespace lathe::detail {

inline constexpr float minus_infinity = -__builtin_huge_valf();

/// e^x within 1.3 ulp from −87 to 88. It is exactly 0 from −88 down, and stops growing at +88. It takes a NaN
/// as ±88, by its sign bit.
LATHE_KERNEL float fast_exp(float x) {
  constexpr std::int32_t bits_of_88 = 0x42B00000;
  const auto bits = bit_cast<std::int32_t>(x);
  const std::int32_t size = bits & 0x7FFFFFFF;
  x = bit_cast<float>((size < bits_of_88 ? size : bits_of_88) | (bits ^ size));

  // x = n ln 2 + r. The sum is positive, so truncating it rounds n, and leaves the exponent of 2^n.
  const auto exponent = static_cast<std::int32_t>(x * 1.44269504F + 127.5F);
  const auto n = static_cast<float>(exponent - 127);
  const float r = (x - n * 0.693145752F) - n * 1.42860677e-6F;
  // In pairs of terms, since Horner's one long chain would leave the core waiting.
  const float square = r * r;
  const float tail = (1.0F / 24 + r * (1.0F / 120)) + square * (1.0F / 720 + r * (1.0F / 5040));
  const float series = 1 + (r + square * ((0.5F + r * (1.0F / 6)) + square * tail));
  return series * bit_cast<float>(exponent << 23);
}

/// √x within 1 ulp for normal x > 0, and within 1e-19 below: three Newton steps on a first guess of 1/√x.
LATHE_KERNEL float fast_sqrt(float x) {
  const float half = 0.5F * x;
  auto inverse = bit_cast<float>(0x5F3759DF - (bit_cast<std::int32_t>(x) >> 1));
  inverse *= 1.5F - half * inverse * inverse;
  inverse *= 1.5F - half * inverse * inverse;
  const float root = x * inverse;
  return root + root * (0.5F - half * inverse * inverse);
}

LATHE_KERNEL float sigmoid(float x) { return 1 / (1 + fast_exp(-x)); }

/// Φ(x) within 4e-7, by Abramowitz and Stegun's formula 7.1.26.
LATHE_KERNEL float normal_cdf(float x) {
  const float t = 1 / (1 + 0.2316419F * Kokkos::fabs(x));
  const float series =
      t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
  return 0.5F + Kokkos::copysign(0.5F - 0.5F * series * fast_exp(-0.5F * x * x), x);
}

}  // namespace lathe::detail
