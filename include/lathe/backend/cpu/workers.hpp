// Spreads tasks over Kokkos's host threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>

#include <Kokkos_Core.hpp>

#include <lathe/core/shape.hpp>

namespace lathe::detail {

using HostSpace = Kokkos::DefaultHostExecutionSpace;

/// While it lives, this thread takes subnormal floats as zero. They arise in softmax's tails, and cost some
/// CPUs a hundred cycles each.
class FlushSubnormals {
#ifdef __x86_64__
 public:
  FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_ | flush_results | flush_inputs); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  static constexpr unsigned flush_results = 0x8000, flush_inputs = 0x40;
  unsigned saved_ = __builtin_ia32_stmxcsr();
#endif
};

/// A callable that is neither owned nor copied, so that one Kokkos kernel serves every kind of task.
class TaskRef {
 public:
  template <class F>
  TaskRef(const F& f)
      : object_(&f), call_([](const void* object, Index task, int worker) {
          (*static_cast<const F*>(object))(task, worker);
        }) {}

  void operator()(Index task, int worker) const { call_(object_, task, worker); }

 private:
  const void* object_;
  void (*call_)(const void*, Index, int);
};

/// A worker does its own task, and then whichever is next, so a slow core holds nobody up.
struct TakeTasks {
  TaskRef body;
  Index tasks;
  std::atomic<Index>* next;

  void operator()(int worker) const {
    [[maybe_unused]] const FlushSubnormals flush;
    for (Index task = worker; task < tasks; task = next->fetch_add(1, std::memory_order_relaxed)) {
      body(task, worker);
    }
  }
};

inline int worker_count() { return HostSpace().concurrency(); }

/// While it lives, Kokkos Tools see a kernel that runs on the calling thread alone.
class LoneKernel {
 public:
  explicit LoneKernel(const char* label) {
    if (!is_watched_) return;
    const std::string name = std::string(label) + (worker_count() > 1 ? " (one thread)" : "");
    Kokkos::Tools::beginParallelFor(name, Kokkos::Tools::Experimental::device_id(HostSpace()), &id_);
  }
  LoneKernel(const LoneKernel&) = delete;
  LoneKernel& operator=(const LoneKernel&) = delete;
  ~LoneKernel() {
    if (is_watched_) Kokkos::Tools::endParallelFor(id_);
  }

 private:
  bool is_watched_ = Kokkos::Tools::profileLibraryLoaded();
  std::uint64_t id_ = 0;
};

/// How many threads pay for this many multiply-adds.
inline Index workers_worth_waking(Index multiply_adds) {
  constexpr Index per_worker = 1 << 15;
  return std::clamp<Index>(multiply_adds / per_worker, 1, worker_count());
}

/// Calls `body(task, worker)` for every task. No result may depend on which worker took which.
inline void run_tasks(const char* label, Index tasks, TaskRef body) {
  const auto workers = static_cast<int>(std::min<Index>(worker_count(), tasks));
  std::atomic<Index> next = workers;
  const TakeTasks take{body, tasks, &next};
  if (workers > 1) {
    const HostSpace space;
    Kokkos::parallel_for(label, Kokkos::RangePolicy<HostSpace>(space, 0, workers, Kokkos::ChunkSize(1)),
                         take);
    space.fence(label);
  } else if (workers == 1) {  // waking the other threads would take longer than the task
    const LoneKernel report(label);
    take(0);
  }
}

}  // namespace lathe::detail
