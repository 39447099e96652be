// Carries a run's steps from metrics.jsonl to one tracker, and starts again whenever that fails.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <lathe/train/trackers/metrics_tail.hpp>
#include <lathe/train/trackers/sink.hpp>

namespace lathe::detail::tracking {

struct Pace {
  using Time = std::chrono::milliseconds;
  Time period{1000};      ///< between deliveries
  Time first_pause{250};  ///< after a failure. It doubles
  Time longest_pause{60'000};
  int last_attempts = 3;      ///< once the run has ended
  Time patience{5000};        ///< of the run's end, with a tracker that makes no progress
  Time longest_wait{30'000};  ///< with one that does
};

/// `work` is a background thread's, and the other members are for the training thread. No lock is held while
/// the tracker is called.
class Courier {
 public:
  Courier(std::unique_ptr<Sink> sink, const Pace& pace) : sink_(std::move(sink)), pace_(pace) {}

  void work(TrackedRun run) {
    MetricsTail tail(run.folder);
    std::optional<Index> last_step;  // that the tracker has, while it is open
    auto pause = pace_.first_pause;
    for (int attempts_left = pace_.last_attempts; attempts_left > 0;) {
      const State asked = state();
      if (asked.abandoned) break;
      try {
        if (!last_step) last_step = open(run, asked.reported);
        deliver(tail, *last_step, asked);
        if (asked.ending) break;
        pause = pace_.first_pause;
        rest(pace_.period);
      } catch (const std::exception& error) {
        last_step.reset();
        note_failure(error.what());
        if (!asked.ending) {
          rest(std::exchange(pause, std::min(2 * pause, pace_.longest_pause)));
        } else if (--attempts_left > 0) {
          std::this_thread::sleep_for(pace_.first_pause);
        }
      }
    }
    change([&] { state_.done = true; });
  }

  /// The steps up to this one may go.
  void report(Index step) {
    const std::lock_guard lock(mutex_);
    state_.reported = step;
  }

  /// Waits a bounded time for the rest to be delivered.
  void finish(Ending ending) {
    change([&] { state_.ending = ending; });
    const bool in_haste = ending == Ending::interrupted;  // a scheduler's SIGKILL is not far behind
    const auto limit = Clock::now() + (in_haste ? pace_.patience : pace_.longest_wait);
    std::unique_lock lock(mutex_);
    for (Index seen = -1; !state_.done && seen != state_.progress && Clock::now() < limit;) {
      seen = state_.progress;
      changed_.wait_until(lock, std::min(limit, Clock::now() + pace_.patience),
                          [&] { return state_.done || state_.progress != seen; });
    }
    if (state_.complete) return;
    messages_.push_back(cat("gave up at step ", std::min(state_.delivered, state_.reported), " of ",
                            state_.reported, ": ", state_.done ? failure_ : "it takes too long",
                            "; metrics.jsonl has every step"));
  }

  /// Returns whether `work` has ended. It may not, in a name lookup or on a file system that hangs.
  bool abandon() {
    constexpr std::chrono::milliseconds time_to_cancel{1500};
    change([&] { state_.abandoned = true; });
    sink_->cancel();
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, time_to_cancel, [&] { return state_.done; });
  }

  std::vector<std::string> take_messages() {
    const std::lock_guard lock(mutex_);
    return std::exchange(messages_, {});
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct State {
    Index reported = 0, delivered = 0;
    Index progress = 0;  // counts the tracker's answers
    std::optional<Ending> ending{};
    bool abandoned = false, complete = false, done = false;
  };

  Index open(TrackedRun& run, Index reported) {
    for (const TrackedStep& early : MetricsTail(run.folder).read(0, reported))
      run.started = std::min(run.started, early.time);
    const Sink::Opened opened = sink_->open(run);
    change([&] {
      if (state_.progress++ == 0) messages_.push_back(opened.advice);
      state_.delivered = opened.last_step;
    });
    return opened.last_step;
  }

  void deliver(MetricsTail& tail, Index& last_step, const State& asked) {
    for (auto steps = tail.read(last_step, asked.reported); !steps.empty();
         steps = tail.read(last_step, asked.reported)) {
      sink_->write(steps);
      last_step = steps.back().step;
      change([&] {
        ++state_.progress;
        state_.delivered = last_step;
      });
      if (state().abandoned) return;
    }
    change([&] {
      if (warned_ && !std::exchange(recovered_, true)) messages_.emplace_back("has caught up");
    });
    if (!asked.ending) return;
    if (last_step < asked.reported) throw Error(cat("metrics.jsonl ends before step ", last_step + 1));
    sink_->close(*asked.ending);
    change([&] { state_.complete = true; });
  }

  /// Only the first is told: a tracker that comes and goes would fill the log.
  void note_failure(const std::string& cause) {
    const std::lock_guard lock(mutex_);
    failure_ = cause;
    if (state_.ending || std::exchange(warned_, true)) return;
    messages_.push_back(cause + "; training goes on, and the tracker catches up when it works again");
  }

  void rest(Pace::Time time) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, time, [&] { return state_.ending || state_.abandoned; });
  }

  State state() {
    const std::lock_guard lock(mutex_);
    return state_;
  }

  template <class Change>
  void change(const Change& make) {
    const std::lock_guard lock(mutex_);
    make();
    changed_.notify_all();
  }

  std::unique_ptr<Sink> sink_;
  Pace pace_;
  std::mutex mutex_;  // guards all below
  std::condition_variable changed_;
  State state_;
  std::vector<std::string> messages_;
  std::string failure_;
  bool warned_ = false, recovered_ = false;
};

}  // namespace lathe::detail::tracking
