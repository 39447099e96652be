// AdamW's update: clipping, both moments and the weight in one pass over memory.
#pragma once

#include <lathe/backend/gpu/wide/pack.hpp>
#include <lathe/backend/kokkos/adamw.hpp>

namespace lathe::detail {

template <class Moment>
struct Wide<AdamWUpdate<Moment>> {
  AdamWUpdate<Moment> k;

  bool fits(Extent /*extent*/) const {
    return is_packed(k.call.step.first) &&
           is_packed(k.call.elements, k.call.weight, k.call.gradient, k.mean, k.variance);
  }
  Threads grid(Extent /*extent*/) const { return thread_per_pack(k.call.elements); }

  LATHE_KERNEL static float as_stored(float value, std::uint32_t noise) {
    Moment stored;
    store_moment(stored, value, noise);
    return float(stored);
  }

  LATHE_KERNEL void operator()(Index pack) const {
    const AdamWCall& call = k.call;
    if (call.clipping.skips_step()) return;
    const float clip = call.clipping.factor();
    const Index at = pack * pack_width;
    const Pack gradient = load_pack(call.gradient + at), weight = load_pack(call.weight + at);
    const Pack old_mean = load_pack(k.mean + at), old_variance = load_pack(k.variance + at);
    const Pack mean = pack_of([&](int j) { return call.next_mean(old_mean[j], gradient[j] * clip); });
    const Pack variance =
        pack_of([&](int j) { return call.next_variance(old_variance[j], gradient[j] * clip); });

    const PackPlace in_whole((call.step.first + at) / pack_width, flat_row);
    const std::uint32_t key = call.noise_key(in_whole.row);
    const auto noise = [&](int j) { return RoundingNoise::at(key, in_whole.column + j); };
    store_pack(k.mean + at, [&](int j) { return as_stored(mean[j], noise(j).mean); });
    store_pack(k.variance + at, [&](int j) { return as_stored(variance[j], noise(j).variance); });
    store_pack(call.weight + at, [&](int j) { return call.moved(weight[j], mean[j], variance[j]); });
  }
};

template <>
struct Wide<AdamWBlockUpdate> : OnWarps<AdamWBlockUpdate> {};

}  // namespace lathe::detail
