// Spreads tasks over Kokkos's host threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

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

/// Tasks that no worker has taken yet.
struct alignas(64) TaskQueue {
  std::atomic<Index> next = 0;
  Index end = 0;
};

/// A worker empties its own queue, and then helps with the others, so a slow core holds nobody up.
struct TakeTasks {
  TaskRef body;
  std::span<TaskQueue> queues;

  void operator()(int worker) const {
    [[maybe_unused]] const FlushSubnormals flush;
    for (std::size_t turn = 0; turn < queues.size(); ++turn) {
      TaskQueue& queue = queues[(worker + turn) % queues.size()];
      while (queue.next.load(std::memory_order_relaxed) < queue.end) {
        if (const Index task = queue.next.fetch_add(1, std::memory_order_relaxed); task < queue.end)
          body(task, worker);
      }
    }
  }
};

/// `by_range` starts each worker on its own share of the tasks. From kernel to kernel it then meets the same
/// tokens, which are still in its cache. `in_order` is for tasks that are sorted by size.
enum class Dealing { by_range, in_order };

/// It is fixed once Kokkos has started, and asking Kokkos takes a lock.
inline int worker_count() {
  static const int count = HostSpace().concurrency();
  return count;
}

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

/// Calls `body(task, worker)` for every task. No result may depend on which worker took which, and no
/// task may run tasks.
inline void run_tasks(const char* label, Index tasks, TaskRef body, Dealing dealing = Dealing::by_range) {
  const auto workers = static_cast<int>(std::min<Index>(worker_count(), tasks));
  // Kept from call to call: between two kernels the heap is cold, and all threads but one are waiting.
  thread_local std::vector<TaskQueue> all_queues(worker_count());
  thread_local std::string name;
  const auto queues = std::span(all_queues).first(dealing == Dealing::by_range ? workers : 1);
  for (Index i = 0, count = std::ssize(queues); i < count; ++i) {
    queues[i].next = tasks * i / count;
    queues[i].end = tasks * (i + 1) / count;
  }
  const TakeTasks take{body, queues};
  if (workers > 1) {
    const HostSpace space;
    name = label;
    Kokkos::parallel_for(name, Kokkos::RangePolicy<HostSpace>(space, 0, workers, Kokkos::ChunkSize(1)), take);
    space.fence(name);
  } else if (workers == 1) {  // waking the other threads would take longer than the task
    const LoneKernel report(label);
    take(0);
  }
}

}  // namespace lathe::detail
