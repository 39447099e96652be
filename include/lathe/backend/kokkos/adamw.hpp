// AdamW's update in one launch. However the moments are stored, the weight moves by their new values in fp32.
#pragma once

#include <cstdint>
#include <initializer_list>

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/gradient_norm.hpp>
#include <lathe/backend/kokkos/math.hpp>
#include <lathe/backend/kokkos/moments.hpp>
#include <lathe/backend/kokkos/result.hpp>

namespace lathe::detail {

/// What does not depend on the moments' storage.
struct AdamWCall {
  float* weight;
  const float* gradient;
  Index elements;
  Clipping clipping;
  AdamWStep step;

  LATHE_KERNEL float next_mean(float mean, float g) const { return mean + step.mean_rate * (g - mean); }
  LATHE_KERNEL float next_variance(float variance, float g) const {
    return variance + step.variance_rate * (g * g - variance);
  }
  LATHE_KERNEL float moved(float value, float mean, float variance) const {
    return value * step.decay -
           step.step_size * mean / (fast_sqrt(variance) * step.variance_boost + step.epsilon);
  }
  LATHE_KERNEL void move_weight(Index at, float mean, float variance) const {
    weight[at] = moved(weight[at], mean, variance);
  }
  LATHE_KERNEL std::uint32_t noise_key(Index row) const {
    return static_cast<std::uint32_t>(step.rounding.bits(row));
  }
};

template <class Moment>
struct AdamWUpdate {
  AdamWCall call;
  Moment *mean, *variance;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    if (call.clipping.skips_step()) return;
    const float clip = call.clipping.factor();
    // Rows are those of the whole parameter, so that an element's noise is the same in any shard.
    const std::uint32_t key = call.noise_key(call.step.first / flat_row + row);
    const Index lead = call.step.first % flat_row;
    const int skipped = row == 0 ? static_cast<int>(lead) : 0;
    const Index at = row * flat_row - lead + skipped;
    lanes.each(flat_width(row, lead + call.elements) - skipped, [&](int i) {
      const float g = call.gradient[at + i] * clip;
      const float m = call.next_mean(float(mean[at + i]), g);
      const float v = call.next_variance(float(variance[at + i]), g);
      const RoundingNoise noise = RoundingNoise::at(key, skipped + i);
      store_moment(mean[at + i], m, noise.mean);
      store_moment(variance[at + i], v, noise.variance);
      call.move_weight(at + i, m, v);
    });
  }
};

/// A block's new scales must be known before any of its codes. So its moments are computed twice, in cache.
struct AdamWBlockUpdate {
  AdamWCall call;
  std::uint8_t *mean, *variance;
  float *mean_scales, *variance_scales;  // (blocks)

  LATHE_KERNEL static float inverse(float scale) { return 1 / (scale > 0x1p-126F ? scale : 0x1p-126F); }

  template <class Lanes>
  LATHE_KERNEL void operator()(Index block, const Lanes& lanes) const {
    if (call.clipping.skips_step()) return;
    const float clip = call.clipping.factor();
    const Index at = block * moment_block, left = call.elements - at;
    const Index width = left < moment_block ? left : moment_block;
    const float old_mean_scale = mean_scales[block], old_variance_scale = variance_scales[block];
    const auto mean_at = [&](int i) {
      return call.next_mean(MeanCode::decode(mean[at + i]) * old_mean_scale, call.gradient[at + i] * clip);
    };
    const auto variance_at = [&](int i) {
      return call.next_variance(VarianceCode::decode(variance[at + i]) * old_variance_scale,
                                call.gradient[at + i] * clip);
    };
    const float mean_scale = lanes.max(width, [&](int i) { return Kokkos::fabs(mean_at(i)); });
    const float variance_scale = lanes.max(width, variance_at);
    lanes.sync();

    const float per_mean = inverse(mean_scale), per_variance = inverse(variance_scale);
    const std::uint32_t key = call.noise_key(call.step.first / moment_block + block);
    lanes.each(width, [&](int i) LATHE_INLINE_LAMBDA {  // too long for Clang to inline unasked
      const float m = mean_at(i), v = variance_at(i);
      const RoundingNoise noise = RoundingNoise::at(key, i);
      mean[at + i] = MeanCode::encode(m * per_mean, noise.mean);
      variance[at + i] = VarianceCode::encode(v * per_variance, noise.variance);
      call.move_weight(at + i, m, v);
    });
    lanes.once([&] {
      mean_scales[block] = mean_scale;
      variance_scales[block] = variance_scale;
    });
  }
};

/// Leaves the state as it was if `norm` is not finite.
template <KernelEngine E>
AdamWState<DenseTensor> adamw_update(const E& engine, const AdamWStep& step, AdamWState<DenseTensor> state,
                                     const DenseTensor& gradient, const DenseTensor& norm) {
  const Index elements = gradient.shape().elements();
  for (DenseTensor* part : {&state.weight, &state.mean, &state.variance})
    make_writable(engine, *part, "AdamW: the state must have the gradient's size", elements);
  const AdamWCall call{state.weight.data<float>(),
                       gradient.data<float>(),
                       elements,
                       {norm.data<float>(), step.max_norm, step.unscale},
                       step};
  constexpr Index tensors_read = 4;
  const Extent extent{flat_extent(step.first % flat_row + elements).rows, tensors_read * flat_row};

  if (state.mean.element() == Element::u8) {
    const Index blocks = ceil_div(elements, moment_block);
    for (DenseTensor* scales : {&state.mean_scales, &state.variance_scales})
      make_writable(engine, *scales, "AdamW: 8-bit moments must have a scale for each block", blocks);
    engine.launch("lathe::adamw_8bit", {blocks, tensors_read * moment_block},
                  AdamWBlockUpdate{call, state.mean.data<std::uint8_t>(), state.variance.data<std::uint8_t>(),
                                   state.mean_scales.data<float>(), state.variance_scales.data<float>()});
  } else if (state.mean.element() == Element::bf16) {
    engine.launch("lathe::adamw_16bit", extent,
                  AdamWUpdate<BFloat16>{call, state.mean.data<BFloat16>(), state.variance.data<BFloat16>()});
  } else {
    engine.launch("lathe::adamw", extent,
                  AdamWUpdate<float>{call, state.mean.data<float>(), state.variance.data<float>()});
  }
  return state;
}

}  // namespace lathe::detail
