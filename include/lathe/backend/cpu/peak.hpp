// The most arithmetic that this machine does in a second, which MFU and the benchmarks are shares of.
#pragma once

#include <algorithm>
#include <chrono>
#include <numeric>
#include <vector>

#include <lathe/backend/cpu/context.hpp>

namespace lathe::detail {

/// Repeats `work()`, which returns its FLOPs, for a few milliseconds.
template <class Work>
double flops_per_second(const Work& work) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::duration<double> trial{0.004};
  const auto start = Clock::now();
  double flops = 0;
  std::chrono::duration<double> spent{};
  for (; spent < trial; spent = Clock::now() - start) flops += work();
  return flops / spent.count();
}

/// Every thread at once runs the register tile's multiply-adds with no loads. The median trial counts: the
/// best would be a moment when threads that share a core did not overlap.
inline double measure_tile_peak(const MatrixKernels& kernels) {
  std::vector<double> trials(9), rates(worker_count());
  for (double& trial : trials) {
    run_tasks("lathe::measure_peak", worker_count(), [&](Index task, int /*worker*/) {
      rates[task] = flops_per_second([&] { return kernels.spin(2000); });
    });
    trial = std::accumulate(rates.begin(), rates.end(), 0.0);
  }
  std::ranges::sort(trials);
  return trials[trials.size() / 2];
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
  double best = 0;
  for (int trial = 0; trial < 4; ++trial)
    best = std::max(best,
                    flops_per_second([&] { return context.vendor_gemm(context, gemm) ? gemm.flops() : 0; }));
  return best;
}

inline double measure_peak(CpuContext& context) {
  return std::max(measure_tile_peak(context.kernels), context.vendor_gemm ? measure_vendor_peak(context) : 0);
}

}  // namespace lathe::detail
