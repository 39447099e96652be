// Puts off the end that SIGTERM and Ctrl-C bring, until the run has saved a checkpoint.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string_view>
#include <vector>

#include <unistd.h>

#include <lathe/backend/ranks/ranks.hpp>

namespace lathe::detail {

/// A signal that the program handles or ignores is left to it. With several ranks SIGUSR1 stands for SIGTERM,
/// since mpirun passes that on, whereas it follows a SIGTERM with SIGKILL within a second.
class DeferredSignals {
 public:
  explicit DeferredSignals(const Ranks& ranks = {}) {
    for (const int number : {SIGTERM, SIGINT, SIGUSR1}) {
      if (number == SIGUSR1 && ranks.size() == 1) continue;
      struct sigaction action{};
      if (::sigaction(number, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
      action.sa_handler = note;
      action.sa_flags = SA_RESTART;
      if (::sigaction(number, &action, nullptr) == 0) taken_.push_back(number);
    }
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() {
    for (const int number : taken_) std::signal(number, SIG_DFL);
    if (!taken_.empty() && pending_.exchange(0) != 0) std::signal(SIGPIPE, pipe_handler_);
  }

  /// On any of the ranks, which then all have one.
  static bool any_is_pending(const Ranks& ranks = {}) {
    if (!ranks.any(pending_ != 0)) return false;
    if (pending_ == 0) note(SIGTERM);
    return true;
  }

  /// Ends the process as the signal would have, if one came, so that a shell or a scheduler sees why.
  static void deliver() {
    const int number = pending_;
    if (number == 0) return;
    std::fflush(nullptr);
    std::signal(number, SIG_DFL);
    std::raise(number);
    std::_Exit(128 + number);  // a container's first process outlives a signal that it does not handle
  }

 private:
  /// Some tools send one signal twice, so only a Ctrl-C that comes a second later is the user's second.
  static void note(int number) {
    timespec now{};
    ::clock_gettime(CLOCK_MONOTONIC, &now);
    const long long milliseconds = now.tv_sec * 1000LL + now.tv_nsec / 1'000'000;
    if (int none = 0; pending_.compare_exchange_strong(none, number == SIGUSR1 ? SIGTERM : number)) {
      pipe_handler_ = std::signal(SIGPIPE, SIG_IGN);  // the `tee` that reads the log got the signal too
      first_at_ = milliseconds;
      constexpr std::string_view notice = "\nsaving after this step; press Ctrl-C again to quit at once\n";
      if (number == SIGINT) [[maybe_unused]]
        const auto shown = ::write(STDERR_FILENO, notice.data(), notice.size());
    } else if (number == SIGINT && first_at_ != 0 && milliseconds - first_at_ > 1000) {
      ::_exit(128 + number);
    }
  }

  static inline std::atomic<int> pending_ = 0;
  static inline std::atomic<long long> first_at_ = 0;
  static inline std::atomic<void (*)(int)> pipe_handler_ = SIG_DFL;
  std::vector<int> taken_;
};

}  // namespace lathe::detail
