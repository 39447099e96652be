// The trackers that `TrainOptions::report_to` names, as callbacks.
#pragma once

#include <algorithm>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/train/callback.hpp>
#include <lathe/train/options.hpp>

namespace lathe::detail {

/// Refuses settings that no run could report with. It contacts no server.
inline void check_trackers(const TrainOptions& options) {
  if (options.report_to.empty()) return;
  if (std::ranges::count(options.report_to, Tracker::none) > 0) {
    if (options.report_to.size() > 1) throw InputError("report_to: none cannot go with another tracker");
    return;
  }
  if (options.output_dir.empty()) throw InputError("report_to needs an output_dir");
}

/// New ones for each run.
inline std::vector<Callback> trackers_for(const TrainOptions& options) {
  check_trackers(options);
  return {};
}

}  // namespace lathe::detail
