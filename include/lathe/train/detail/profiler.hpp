// Times a step's kernels by their labels, through the callbacks of Kokkos Tools.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <iomanip>
#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <Kokkos_Core.hpp>

#include <lathe/core/shape.hpp>
#include <lathe/io/json.hpp>

namespace lathe::detail {

class Profiler {
 public:
  /// Everything during its life counts as one step. A tool that the user loaded still gets its calls.
  class Step {
   public:
    explicit Step(Profiler& profiler) {
      namespace tools = Kokkos::Tools::Experimental;
      active_ = &profiler;
      profiler.tool_begin_ = tools::get_callbacks().begin_parallel_for;
      profiler.tool_end_ = tools::get_callbacks().end_parallel_for;
      tools::set_begin_parallel_for_callback(begin_kernel);
      tools::set_end_parallel_for_callback(end_kernel);
    }
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step() {
      active_->seconds_ += seconds_since(start_);
      ++active_->steps_;
      Kokkos::Tools::Experimental::set_begin_parallel_for_callback(active_->tool_begin_);
      Kokkos::Tools::Experimental::set_end_parallel_for_callback(active_->tool_end_);
      active_ = nullptr;
    }

   private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };

  /// The mean step, with the slowest op first.
  Json json() const {
    Json ops = Json::array();
    for (const auto& [label, op] : slowest_first())
      ops.push_back({{"label", label}, {"calls", op.calls / steps_}, {"seconds", op.seconds / steps_}});
    return {{"seconds", seconds_ / steps_}, {"serial_seconds", serial_seconds() / steps_}, {"ops", ops}};
  }

  std::string table() const {
    std::ostringstream text;
    text << std::fixed << "     calls   ms/step   share  op (mean of " << steps_
         << (steps_ == 1 ? " step)" : " steps)");
    const auto line = [&](std::string_view label, const Op& op) {
      text << '\n' << std::setprecision(0) << std::setw(10);
      if (op.calls > 0) {
        text << op.calls / steps_;
      } else {
        text << "";
      }
      text << std::setprecision(2) << std::setw(10) << 1000 * op.seconds / steps_ << std::setprecision(1)
           << std::setw(7) << 100 * op.seconds / seconds_ << "%  " << label;
    };
    for (const auto& [label, op] : slowest_first()) line(label, op);
    line("outside kernels", {.seconds = seconds_ - kernel_seconds("")});
    line("serial: outside kernels, or in one thread", {.seconds = serial_seconds()});
    line("step", {.seconds = seconds_});
    return std::move(text).str();
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Op {
    double calls = 0, seconds = 0;
  };

  static double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  static void begin_kernel(const char* label, std::uint32_t device, std::uint64_t* id) {
    Profiler& self = *active_;
    if (self.tool_begin_ != nullptr) self.tool_begin_(label, device, id);
    auto op = self.ops_.find(std::string_view(label));
    if (op == self.ops_.end()) op = self.ops_.emplace(label, Op{}).first;
    self.running_ = &op->second;
    self.kernel_start_ = Clock::now();
  }

  static void end_kernel(std::uint64_t id) {
    Profiler& self = *active_;
    self.running_->seconds += seconds_since(self.kernel_start_);
    ++self.running_->calls;
    if (self.tool_end_ != nullptr) self.tool_end_(id);
  }

  double kernel_seconds(std::string_view label_ending) const {
    double total = 0;
    for (const auto& [label, op] : ops_) total += label.ends_with(label_ending) ? op.seconds : 0;
    return total;
  }

  double serial_seconds() const { return seconds_ - kernel_seconds("") + kernel_seconds(" (one thread)"); }

  std::vector<std::pair<std::string, Op>> slowest_first() const {
    std::vector<std::pair<std::string, Op>> ops(ops_.begin(), ops_.end());
    std::ranges::sort(ops, std::greater{}, [](const auto& entry) { return entry.second.seconds; });
    return ops;
  }

  static inline Profiler* active_ = nullptr;  // the callbacks are plain functions

  Kokkos::Tools::beginFunction tool_begin_ = nullptr;
  Kokkos::Tools::endFunction tool_end_ = nullptr;
  std::map<std::string, Op, std::less<>> ops_;
  Op* running_ = nullptr;
  Clock::time_point kernel_start_;
  Index steps_ = 0;
  double seconds_ = 0;
};

}  // namespace lathe::detail
