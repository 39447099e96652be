// NormalFloat with double quantisation, rounded at each step as bitsandbytes rounds on a CPU.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include <lathe/core/portable.hpp>
#include <lathe/model/detail/quantized_bytes.hpp>

namespace lathe::detail {

inline constexpr int nf4_block_shift = 6;
inline constexpr int nf4_block = 1 << nf4_block_shift;

/// Quantiles of the normal distribution. The format fixes these very floats.
inline constexpr std::array<float, 16> nf4_levels{
    -1.0F,      -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1.0F};

/// The levels of a nested scale, in rising order: 0, 1, and for each i below 7, with either sign, the centres
/// of 2^i equal parts of [0.1, 1], times 10^(i − 6).
constexpr std::array<float, 256> dynamic_levels() {
  std::array<float, 256> levels{0, 1};
  std::size_t count = 2;
  for (int parts = 1, divisor = 1'000'000; parts <= 64; parts *= 2, divisor /= 10) {
    const double step = (1 - 0.1F) / static_cast<float>(parts);
    // As torch.linspace has them: from the nearer end, and rounded once.
    const auto edge = [&](int i) {
      return static_cast<float>(i < (parts + 1) / 2 ? 0.1F + step * i : 1 - step * (parts - i));
    };
    for (int i = 0; i < parts; ++i) {
      const float level = static_cast<float>(1.0 / divisor) * ((edge(i) + edge(i + 1)) / 2);
      levels[count++] = level;
      levels[count++] = -level;
    }
  }
  std::ranges::sort(levels);
  return levels;
}

inline constexpr std::array<float, 256> nested_scale_levels = dynamic_levels();

template <std::size_t Count>
constexpr std::array<float, Count - 1> midpoints_of(const std::array<float, Count>& levels) {
  std::array<float, Count - 1> midpoints{};
  for (std::size_t i = 0; i + 1 < Count; ++i) midpoints[i] = (levels[i] + levels[i + 1]) / 2;
  return midpoints;
}

inline constexpr std::array<float, 15> nf4_midpoints = midpoints_of(nf4_levels);

inline float largest_magnitude(const float* values, Index count) {
  float largest = 0;
  LATHE_SIMD_LOOP(reduction(max : largest))
  for (Index i = 0; i < count; ++i) {
    const float size = std::abs(values[i]);
    largest = size > largest ? size : largest;
  }
  return largest;
}

/// The nearest level, or the lower of two. Counting has no branch and no table look-up, so it vectorises.
inline std::int32_t nf4_code(float value) {
  std::int32_t code = 0;
#pragma GCC unroll 15
  for (const float midpoint : nf4_midpoints) code += static_cast<std::int32_t>(value > midpoint);
  return code;
}

/// Codes one block, and returns its scale. A short last block comes padded with zeros.
inline float code_nf4_block(const float* values, bool is_short, std::int32_t* codes) {
  const float largest = largest_magnitude(values, nf4_block);
  const float divisor = std::max(largest, 1e-38F);
  if (is_short) {  // bitsandbytes divides here, which can break a tie the other way
    for (int i = 0; i < nf4_block; ++i) codes[i] = nf4_code(values[i] / divisor);
    return divisor;
  }
  const float inverse = 1 / divisor;
  LATHE_SIMD_LOOP()
  for (int i = 0; i < nf4_block; ++i) codes[i] = nf4_code(values[i] * inverse);
  return largest;
}

/// The level nearest to `value`, which is first moved to the nearest of 2^16 even steps over [−1, 1].
inline std::uint8_t nested_scale_code(float value) {
  constexpr int last_step = 65535;
  static const auto code_of_step = [] {
    constexpr auto midpoints = midpoints_of(nested_scale_levels);
    std::vector<std::uint8_t> codes(last_step + 1);
    for (int step = 0; step <= last_step; ++step) {
      const auto above = std::ranges::lower_bound(midpoints, static_cast<float>(2 * step) / last_step - 1);
      codes[step] = static_cast<std::uint8_t>(above - midpoints.begin());
    }
    return codes;
  }();
  const double share = (std::clamp(value, -1.0F, 1.0F) + 1) / 2;
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): the codes must be those of bitsandbytes, which rounds so
  return code_of_step[static_cast<int>(static_cast<float>(share * last_step + 0.5))];
}

/// Stores the blocks' `scales` as bytes: less their mean, and relative to the largest of each group.
inline void nest_scales(std::span<float> scales, QuantizedBytes& tensor) {
  const auto mean = static_cast<float>(std::accumulate(scales.begin(), scales.end(), 0.0) / scales.size());
  for (float& scale : scales) scale -= mean;
  tensor.header().scale_offset = mean;
  std::ranges::copy(nested_scale_levels, tensor.header().scale_levels);

  const std::span<std::uint8_t> codes = tensor.scales<std::uint8_t>();
  for (Index group = 0; group < tensor.layout().groups(); ++group) {
    const Index first = group * QuantizedLayout::group_blocks;
    const Index count = std::min<Index>(QuantizedLayout::group_blocks, std::ssize(scales) - first);
    const float largest = tensor.groups()[group] = largest_magnitude(&scales[first], count);
    const float inverse = 1 / largest;
    if (std::isinf(inverse)) continue;  // every scale is the mean, whatever its code
    for (Index i = first; i < first + count; ++i) codes[i] = nested_scale_code(scales[i] * inverse);
  }
}

}  // namespace lathe::detail
