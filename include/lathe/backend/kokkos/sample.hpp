// Choosing the next token: the most likely one, or one at random. For a few rows at a time, as their logits
// are whole.
#pragma once

#include <cstdint>
#include <utility>

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/logits.hpp>
#include <lathe/backend/kokkos/matmul.hpp>
#include <lathe/backend/kokkos/top_tokens.hpp>
#include <lathe/core/random.hpp>

namespace lathe::detail {

struct TakeLargest {
  std::int32_t* ids;    // (N)
  const float* logits;  // (N, V)
  Index vocabulary;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const float* z = logits + row * vocabulary;
    const std::int32_t id =
        are_finite(lanes, z, vocabulary) ? index_of_largest(lanes, z, vocabulary) : no_token;
    lanes.once([&] { ids[row] = id; });
  }
};

/// A race: each token waits an exponential time, at the rate of its weight, and the first to finish is drawn.
/// Rounding in the logits changes the result only if the first two nearly tie. One number against the running
/// sum of the weights would feel the errors of all the tokens before it.
struct DrawByRace {
  /// No wait at the rate 1, which the likeliest token has, is as long: its 52 random bits allow 36.8.
  static constexpr float longest_race = 37;

  std::int32_t* ids;              // (N)
  float* logits;                  // (N, V), overwritten
  const std::int32_t* seeds;      // (N)
  const std::int32_t* last_kept;  // (N), or null to keep all
  Index vocabulary;
  RelativeWeight weight;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    float* z = logits + row * vocabulary;
    if (!are_finite(lanes, z, vocabulary)) {
      lanes.once([&] { ids[row] = no_token; });
      return;
    }
    const float largest = lanes.max(vocabulary, [&](int v) { return z[v]; });
    const std::int32_t last = last_kept != nullptr ? last_kept[row] : 0;
    const float least = last_kept != nullptr ? z[last] : minus_infinity;
    lanes.sync();
    lanes.each(vocabulary, [&](int v) {
      const bool is_kept = v >= last ? z[v] >= least : z[v] > least;
      z[v] = weight(is_kept ? z[v] : minus_infinity, largest);
    });
    const RandomKey key(static_cast<std::uint32_t>(seeds[row]));
    lanes.each(vocabulary, [&](int v) {
      if (z[v] > 0) z[v] = speed(z[v], key.bits(v));
    });
    lanes.sync();
    const std::int32_t id = index_of_largest(lanes, z, vocabulary);
    lanes.once([&] { ids[row] = id; });
  }

  /// 1 / the wait. As −log(1 − u) ≥ u, most tokens are seen to lose without a logarithm.
  LATHE_KERNEL static float speed(float rate, std::uint64_t bits) {
    const double u = (double(static_cast<std::int64_t>(bits >> 12)) + 0.5) * 0x1p-52;
    return u < longest_race * rate ? float(rate / -Kokkos::log1p(-u)) : 0;
  }
};

/// (N) i32: each row's most likely token, or no_token. x is (N, C), and the weight (V, C).
template <KernelEngine E>
DenseTensor most_likely(const E& engine, const DenseTensor& x, const DenseTensor& weight,
                        const HeadUpdate<DenseTensor>& update = {}) {
  DenseTensor logits = matmul(engine, {{x, weight, Transposed::right}}, {.element = Element::f32});
  if (update.low) {
    logits = matmul(engine, {{update.low, update.up, Transposed::right}},
                    {.addend = std::move(logits), .element = Element::f32});
  }
  DenseTensor ids = empty<std::int32_t>(engine, {x.rows()});
  engine.launch("lathe::most_likely", extent_of(logits),
                TakeLargest{ids.data<std::int32_t>(), logits.data<float>(), logits.cols()});
  return ids;
}

/// (N) i32: a token for each row of `logits` (N, V) f32, or no_token. It depends on that row and on its one
/// of `seeds` (N) i32, and on nothing else.
template <KernelEngine E>
DenseTensor sample_tokens(const E& engine, DenseTensor logits, const SamplingSpec& spec,
                          const DenseTensor& seeds) {
  require_equal("sample: there must be a seed for each row", logits.rows(), seeds.shape().elements());
  if (logits.cols() == 0) throw Error("sample: a row must have logits, got none");
  if (const bool is_valid = spec.temperature > 0 && spec.top_k >= 0 && spec.top_p > 0; !is_valid) {
    throw Error(cat("sample: temperature and top_p must be above 0, and top_k at least 0, got ",
                    spec.temperature, ", ", spec.top_p, " and ", spec.top_k));
  }
  const DenseTensor last_kept = last_kept_tokens(engine, logits, spec);
  logits = writable(engine, std::move(logits));
  DenseTensor ids = empty<std::int32_t>(engine, {logits.rows()});
  engine.launch("lathe::draw_tokens", extent_of(logits),
                DrawByRace{ids.data<std::int32_t>(), logits.data<float>(), seeds.data<std::int32_t>(),
                           last_kept.data<std::int32_t>(), logits.cols(), RelativeWeight(spec.temperature)});
  return ids;
}

}  // namespace lathe::detail
