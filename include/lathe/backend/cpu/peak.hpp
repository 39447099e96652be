// The most arithmetic that this machine does in a second, which MFU and the benchmarks are shares of.
#pragma once

#include <algorithm>
#include <chrono>
#include <numeric>
#include <vector>

#include <lathe/backend/cpu/context.hpp>

namespace lathe::detail {

/// The best rate of some trials of `work()`, which returns its FLOPs. Other programs can only slow a trial.
template <class Work>
double best_flops_per_second(int trials, const Work& work) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = Clock::now();
    const double flops = work();
    best = std::max(best, flops / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

/// All threads run the register tile's multiply-adds with no loads, for a few milliseconds at a time.
inline double measure_tile_peak(const MatrixKernels& kernels) {
  constexpr Index tasks_per_worker = 64, rounds = 10'000;
  std::vector<double> flops(tasks_per_worker * worker_count());
  return best_flops_per_second(20, [&] {
    run_tasks("lathe::measure_peak", std::ssize(flops),
              [&](Index task, int /*worker*/) { flops[task] = kernels.spin(rounds); });
    return std::accumulate(flops.begin(), flops.end(), 0.0);
  });
}

/// A vendor's matrix unit can be reached only through its GEMM, so a large one stands in for its peak.
inline double measure_vendor_peak(CpuContext& context) {
  constexpr Index size = 1536;
  const DenseTensor operand(*context.arena, Element::bf16, {size, size}),
      out(*context.arena, Element::bf16, {size, size});
  std::fill_n(operand.data<BFloat16>(), size * size, BFloat16(0.01F));
  const GemmTerm term{matrix_of(operand), matrix_of(operand), size};
  const Gemm gemm{
      .rows = size, .cols = size, .terms = {&term, 1}, .out = output_to(out), .label = "lathe::measure_peak"};
  return best_flops_per_second(6, [&] { return context.vendor_gemm(context, gemm) ? gemm.flops() : 0; });
}

inline double measure_peak(CpuContext& context) {
  return std::max(measure_tile_peak(context.kernels), context.vendor_gemm ? measure_vendor_peak(context) : 0);
}

}  // namespace lathe::detail
