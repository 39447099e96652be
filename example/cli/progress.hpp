// Progress on standard error: one redrawn line on a terminal, and a line every few seconds in a log.
#pragma once

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <string_view>

#include <sys/ioctl.h>

#include <lathe/io/hub_options.hpp>
#include <lathe/train/metrics.hpp>

#include "terminal.hpp"

namespace cli {

class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  void erase() {
    if (is_drawn_) std::cerr << "\r\033[K";
    is_drawn_ = false;
  }

  void mute() { is_muted_ = true; }

  void say(std::string_view message) {
    if (is_muted_) return;
    erase();
    std::cerr << printable(message) << '\n';
  }

  void download(const lathe::DownloadProgress& progress) {
    constexpr double megabyte = 1e6;
    if (progress.total < megabyte) return;
    show(static_cast<double>(progress.done) / progress.total, progress.done == progress.total,
         printable(progress.file) + "  " + fixed(progress.done / megabyte, 0) + " of " +
             fixed(progress.total / megabyte, 0) + " MB");
  }

  void rows(lathe::Index done, lathe::Index total) {
    show(static_cast<double>(done) / total, done == total,
         "row " + std::to_string(done) + '/' + std::to_string(total));
  }

  void step(const lathe::StepMetrics& step) {
    seconds_ += step.seconds;
    useful_seconds_ += step.mfu * step.seconds;
    tokens_ += step.tokens;
    if (step.evaluation) {
      say("held-out loss at step " + std::to_string(step.step) + ": " + fixed(step.evaluation->loss, 4));
    }
    for (const auto& [prompt, text] : step.samples)
      say("sample at step " + std::to_string(step.step) + ":\n" + indented("  > ", prompt) + '\n' +
          indented("  ", text));
    const bool is_last = step.step == step.total_steps;
    const double left = seconds_ / static_cast<double>(++steps_) * (step.total_steps - step.step);
    show(static_cast<double>(step.step) / step.total_steps, is_last,
         "step " + std::to_string(step.step) + '/' + std::to_string(step.total_steps) + "  loss " +
             fixed(step.loss, 4) + "  " + fixed(tokens_ / seconds_, 0) + " tokens/s  MFU " +
             fixed(100 * useful_seconds_ / seconds_, 0) + "%  " +
             (is_last ? clock_time(seconds_) : clock_time(left) + " left"));
  }

 private:
  using Clock = std::chrono::steady_clock;

  void show(double share, bool is_last, const std::string& text) {
    using namespace std::chrono_literals;
    const auto now = Clock::now();
    if (is_muted_ || (!is_last && now < next_)) return;
    next_ = is_last ? now : now + (redraws_ ? 100ms : 10s);
    erase();
    is_drawn_ = redraws_ && !is_last;
    std::cerr << (redraws_ ? with_bar(share, text) : text) << (is_drawn_ ? "" : "\n") << std::flush;
  }

  /// Never wider than the terminal: a line that wraps cannot be redrawn.
  static std::string with_bar(double share, const std::string& text) {
    winsize window{};
    const int columns =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
    const int width = std::min(24, columns - static_cast<int>(text.size()) - 4);
    if (width < 4) return text.substr(0, columns - 1);
    const int filled = std::clamp(static_cast<int>(share * width), 0, width);
    return '[' + std::string(filled, '#') + std::string(width - filled, '.') + "] " + text;
  }

  bool redraws_ = is_terminal(STDERR_FILENO);
  bool is_drawn_ = false, is_muted_ = false;
  Clock::time_point next_{};
  double seconds_ = 0;
  double useful_seconds_ = 0;            // what the steps would take at the device's peak
  lathe::Index steps_ = 0, tokens_ = 0;  // of this process, if the run was resumed
};

}  // namespace cli
