// What the microbenchmarks share: their sizes, and how a time becomes a share of the machine's peak.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

#include <lathe/core/error.hpp>
#include <lathe/core/random.hpp>
#include <lathe/core/shape.hpp>
#include <lathe/policy/table.hpp>

#include "bandwidth.hpp"

namespace bench {

using benchmark::State;
using lathe::Index;
using lathe::detail::cat;

/// By default SmolLM2-135M's, at 2 × 512 tokens.
struct Sizes {
  Index rows = 2, row_tokens = 512;
  Index heads = 9, kv_heads = 3, head_size = 64;
  Index inner = 1536, vocabulary = 49152, rank = 16;
  Index large = 1536;  // a side of the large GEMMs
  bool is_smoke = false;

  static Sizes smoke() { return {2, 8, 2, 1, 32, 96, 160, 4, 24, true}; }
  /// Enough to fill a GPU, and to outgrow its cache.
  static Sizes for_a_gpu() { return {8, 2048, 16, 8, 128, 8192, 49152, 16, 8192}; }

  Index tokens() const { return rows * row_tokens; }
  Index width() const { return heads * head_size; }
  Index key_width() const { return kv_heads * head_size; }
};

/// The bytes that one call must move.
struct Traffic {
  Index once = 0;      // read or written
  Index in_place = 0;  // read and then written
};

/// Uniform within ±0.05, as weights are.
inline std::vector<float> random_values(Index count) {
  const lathe::RandomKey key(1);
  std::vector<float> values(count);
  for (Index i = 0; i < count; ++i) values[i] = 0.1F * key.uniform(i) - 0.05F;
  return values;
}

inline std::vector<std::int32_t> random_ids(Index count, Index limit) {
  const lathe::RandomKey key(3);
  std::vector<std::int32_t> ids(count);
  for (Index i = 0; i < count; ++i) ids[i] = static_cast<std::int32_t>(key.below(limit, i));
  return ids;
}

/// The benchmarks of one row of the policy table.
struct Suite {
  lathe::PolicyNames policies;
  Sizes sizes;
  double peak_flops = 0;
  std::optional<Bandwidth> device_bandwidth{};  // of an accelerator's memory

  benchmark::internal::Benchmark* add(const std::string& name,
                                      const std::function<void(State&)>& body) const {
    const std::string full_name = cat(policies.device, '/', policies.precision, '/', name);
    auto* entry = benchmark::RegisterBenchmark(full_name.c_str(), body)->Unit(benchmark::kMillisecond);
    return sizes.is_smoke ? entry->Iterations(1) : entry;
  }

  void report_flops(State& state, double per_second) const {
    state.counters["FLOP/s"] = per_second;
    state.counters["%peak"] = 100 * per_second / peak_flops;
  }
};

/// Times an op, and reports its rate against the peak that bounds it.
class Timer {
 public:
  Timer(const Suite& suite, State& state, std::function<void()> synchronize)
      : suite_(&suite), state_(&state), synchronize_(std::move(synchronize)) {}

  void flops(double count, const std::function<void()>& op) const {
    suite_->report_flops(*state_, count / seconds_per_call(op));
  }

  void bytes(Traffic traffic, const std::function<void()>& op) const {
    const double per_second = (traffic.once + 2 * traffic.in_place) / seconds_per_call(op);
    const Bandwidth peak = suite_->device_bandwidth ? *suite_->device_bandwidth
                                                    : bandwidth_within(traffic.once + traffic.in_place);
    state_->counters["bytes/s"] = per_second;
    state_->counters["%peak"] = 100 * per_second / peak.bytes_per_second;
    state_->SetLabel(peak.description());
  }

 private:
  double seconds_per_call(const std::function<void()>& op) const {
    if (!suite_->sizes.is_smoke) op();  // touches the memory
    synchronize_();
    const auto start = std::chrono::steady_clock::now();
    auto left = state_->max_iterations;
    for ([[maybe_unused]] const auto iteration : *state_) {
      op();
      if (--left == 0) synchronize_();
    }
    return seconds_since(start) / static_cast<double>(state_->iterations());
  }

  const Suite* suite_;
  State* state_;
  std::function<void()> synchronize_;
};

}  // namespace bench
