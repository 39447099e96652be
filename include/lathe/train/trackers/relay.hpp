// The callback of one tracker in one run. Its hooks never throw, and only `on_end` waits.
#pragma once

#include <exception>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include <lathe/train/callback.hpp>
#include <lathe/train/trackers/background_thread.hpp>
#include <lathe/train/trackers/courier.hpp>

namespace lathe::detail::tracking {

class Relay {
 public:
  /// Messages start with `tracker`. Without a `run_name`, the run has its output folder's.
  Relay(std::string tracker, std::string run_name, std::unique_ptr<Sink> sink, const Pace& pace = {})
      : tracker_(std::move(tracker)),
        run_name_(std::move(run_name)),
        courier_(std::make_shared<Courier>(std::move(sink), pace)) {}

  Relay(Relay&&) noexcept = default;
  Relay& operator=(Relay&&) = delete;
  ~Relay() { stop(); }

  void on_start(const RunStart& start) {
    log_ = start.log;
    courier_->report(start.steps_done);
    try {
      thread_ = background_thread([courier = courier_, run = tracked(start)] { courier->work(run); });
    } catch (const std::exception& error) {
      say(cat("cannot start: ", error.what(), "; training goes on without it"));
    }
  }

  void on_step(const StepMetrics& step) {
    courier_->report(step.step);
    pass_on_messages();
  }

  void on_end(const RunEnd& end) {
    if (!thread_.joinable()) return;
    courier_->finish(end.ending);
    pass_on_messages();
    stop();
  }

 private:
  TrackedRun tracked(const RunStart& start) const {
    TrackedRun run{.folder = fs::absolute(start.output_dir).lexically_normal(),
                   .id = start.run_id,
                   .name = valid_utf8(run_name_),
                   .started = unix_seconds()};
    const Json settings = Json::parse(dumped(start.settings));
    for (const auto& [name, value] : settings.items()) {
      if (!value.is_null()) run.settings[name] = value;
    }
    if (run.name.empty()) run.name = valid_utf8((run.folder / "").parent_path().filename().string());
    return run;
  }

  /// The log is the user's, so only the thread that trains may call it.
  void pass_on_messages() const {
    for (const std::string& message : courier_->take_messages()) say(message);
  }

  void say(const std::string& message) const {
    if (log_) log_(cat(tracker_, ": ", message));
  }

  void stop() {
    if (!thread_.joinable()) return;
    courier_->abandon() ? thread_.join() : thread_.detach();
  }

  std::string tracker_, run_name_;
  std::shared_ptr<Courier> courier_;  // a thread that hangs keeps it
  Log log_;
  std::thread thread_;
};

}  // namespace lathe::detail::tracking
