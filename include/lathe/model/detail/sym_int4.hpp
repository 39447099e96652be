// Symmetric four-bit integers, with the codes and scales of ggml's Q4_0.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include <lathe/core/portable.hpp>
#include <lathe/core/scalar.hpp>

namespace lathe::detail {

inline constexpr int sym_int4_block_shift = 5;
inline constexpr int sym_int4_block = 1 << sym_int4_block_shift;

inline constexpr std::array<float, 16> sym_int4_levels{-8, -7, -6, -5, -4, -3, -2, -1,
                                                       0,  1,  2,  3,  4,  5,  6,  7};

/// The value of the largest magnitude in a block, or the first of two.
inline float extreme_of_block(const float* values) {
  float highest = 0, deepest = 0;
  LATHE_SIMD_LOOP(reduction(max : highest, deepest))
  for (int i = 0; i < sym_int4_block; ++i) {
    const float value = values[i];
    highest = value > highest ? value : highest;
    deepest = -value > deepest ? -value : deepest;
  }
  if (highest != deepest) return highest > deepest ? highest : -deepest;
  return *std::max_element(values, values + sym_int4_block,
                           [](float a, float b) { return std::abs(a) < std::abs(b); });
}

/// Codes one block, and returns its scale. The extreme value gets the level −8, which has no opposite.
inline Float16 code_sym_int4_block(const float* values, std::int32_t* codes) {
  const float scale = extreme_of_block(values) / -8;
  const float inverse = std::isinf(1 / scale) ? 0 : 1 / scale;
  // Clipping between the product and the sum keeps them from fusing, which would round them differently.
  float levels[sym_int4_block];
  LATHE_SIMD_LOOP()
  for (int i = 0; i < sym_int4_block; ++i) {
    const float level = values[i] * inverse;
    levels[i] = level < 7 ? level : 7;
  }
  LATHE_SIMD_LOOP()
  for (int i = 0; i < sym_int4_block; ++i) codes[i] = static_cast<std::int32_t>(levels[i] + 8.5F);
  return Float16(scale);
}

}  // namespace lathe::detail
