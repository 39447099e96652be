// What the CPU's kernels share: the instruction set, and each worker's scratch.
#pragma once

#include <memory>
#include <utility>

#include <lathe/backend/cpu/block.hpp>
#include <lathe/backend/cpu/lanes.hpp>
#include <lathe/backend/cpu/probe.hpp>
#include <lathe/backend/cpu/workers.hpp>
#include <lathe/backend/kokkos/arena.hpp>

namespace lathe::detail {

struct CpuContext {
  Isa isa;
  MatrixKernels kernels;
  Index cache_bytes;
  std::shared_ptr<Arena> arena;
  Arena::Memory scratch{};  // kept between kernels, so that it stays in each core's cache
  Index scratch_floats = 0;

  /// Runs `f()` with its loops vectorised for this CPU.
  template <class F>
  void vectorised(const F& f) const {
    with_simd(isa, [&]<class Simd>(Simd) { Simd::run(f); });
  }

  /// Calls `body(task, scratch)` for every task, with room for `floats` values.
  template <class Body>
  void run_with_scratch(const char* label, Index tasks, Index floats, const Body& body) {
    if (floats > scratch_floats) {
      const Index wanted = round_up(floats, 1024);
      scratch = nullptr;
      scratch_floats = 0;  // in case the allocation fails
      scratch = arena->allocate(worker_count() * wanted * Index{sizeof(float)});
      scratch_floats = wanted;
    }
    auto* const room = reinterpret_cast<float*>(scratch.get());
    run_tasks(label, tasks, [&](Index task, int worker) { body(task, room + worker * scratch_floats); });
  }
};

}  // namespace lathe::detail
