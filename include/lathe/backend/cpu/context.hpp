// What the CPU's kernels share: the instruction set, and each worker's scratch.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#include <lathe/backend/cpu/kernels.hpp>
#include <lathe/backend/cpu/lanes.hpp>
#include <lathe/backend/cpu/memory.hpp>
#include <lathe/backend/cpu/probe.hpp>
#include <lathe/backend/cpu/workers.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

/// About the most scratch that one thread takes.
inline constexpr Index cpu_scratch_bytes = 4 << 20;

struct CpuContext;

/// Another library's GEMM. It returns false for a product that it leaves to lathe's own.
using VendorGemm = std::function<bool(CpuContext&, const Gemm&)>;

struct CpuContext {
  Isa isa;
  MatrixKernels kernels;
  Index cache_bytes;
  std::shared_ptr<Arena> arena;
  VendorGemm vendor_gemm{};
  double flops = 0, peak_flops = 0;
  // Kept between kernels, so that it stays in each core's cache. In the arena it would leave holes as it
  // grew.
  Arena::Memory scratch{};
  Index scratch_floats = 0;

  /// Runs `f()` with its loops vectorised for this CPU.
  template <class F>
  void vectorised(const F& f) const {
    with_simd(isa, [&]<class Simd>(Simd) { Simd::run(f); });
  }

  /// Kept out of the engines, so that a kernel is compiled once for all precisions that use it.
  template <class Kernel>
  void launch(const char* label, Extent extent, const Kernel& kernel) const {
    constexpr Index min_task_elements = 1 << 14;
    constexpr Index tasks_per_worker = 8;
    const Index task_rows = std::max(ceil_div(min_task_elements, std::max<Index>(extent.width, 1)),
                                     ceil_div(extent.rows, tasks_per_worker * worker_count()));
    run_tasks(label, ceil_div(extent.rows, task_rows), [&](Index task, int /*worker*/) {
      const Index first = task * task_rows;
      const Index end = std::min(first + task_rows, extent.rows);
      vectorised([&]() LATHE_INLINE_LAMBDA {
        const Kernel local = kernel;  // a copy, which the kernel's stores cannot alias
        for (Index row = first; row < end; ++row) local(row, VectorLanes{});
      });
    });
  }

  /// Calls `body(task, scratch)` for every task, with room for `floats` values.
  template <class Body>
  void run_with_scratch(const char* label, Index tasks, Index floats, const Body& body,
                        Dealing dealing = Dealing::by_range) {
    if (floats > scratch_floats) {
      const Index wanted = round_up(floats, 1024);
      scratch = nullptr;
      scratch_floats = 0;  // in case the allocation fails
      scratch = host_slab(worker_count() * wanted * Index{sizeof(float)});
      scratch_floats = wanted;
    }
    auto* const room = reinterpret_cast<float*>(scratch.get());
    run_tasks(
        label, tasks, [&](Index task, int worker) { body(task, room + worker * scratch_floats); }, dealing);
  }
};

}  // namespace lathe::detail
