// A thread that keeps out of training's way.
#pragma once

#include <array>
#include <csignal>
#include <functional>
#include <initializer_list>
#include <thread>
#include <utility>

#include <pthread.h>

#include <lathe/backend/cpu/placement.hpp>

namespace lathe::detail::tracking {

/// While it lives, this thread takes no signal but for its own faults, nor do the threads that it starts.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// It leaves signals to the program's own threads, and does not share the one core to which OpenMP may have
/// pinned its parent.
inline std::thread background_thread(std::function<void()> work) {
  const BlockedSignals inherited;
#ifdef __linux__
  std::array<cpu_set_t, 8> mask{};
  for (const int cpu : allowed_cpus()) CPU_SET_S(cpu, sizeof mask, mask.data());
  return std::thread([mask, job = std::move(work)] {
    sched_setaffinity(0, sizeof mask, mask.data());
    job();
  });
#else
  return std::thread(std::move(work));
#endif
}

}  // namespace lathe::detail::tracking
