// Learning-rate schedules, as transformers computes them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <string_view>

#include <lathe/core/shape.hpp>

namespace lathe {

enum class ScheduleType { linear, cosine, constant, constant_with_warmup };

/// The names of an enum's values, in order.
constexpr std::array<std::string_view, 4> value_names(ScheduleType /*tag*/) {
  return {"linear", "cosine", "constant", "constant_with_warmup"};
}

struct Schedule {
  ScheduleType type = ScheduleType::linear;
  Index total_steps = 1;
  Index warmup_steps = 0;

  /// The share of the peak rate for the update that follows `steps_done` others. A warm-up starts at 0.
  double factor(Index steps_done) const {
    if (type == ScheduleType::constant) return 1;
    if (steps_done < warmup_steps) return static_cast<double>(steps_done) / warmup_steps;
    if (type == ScheduleType::constant_with_warmup) return 1;
    const auto span = static_cast<double>(std::max<Index>(1, total_steps - warmup_steps));
    const double progress = std::min(1.0, (steps_done - warmup_steps) / span);
    return type == ScheduleType::linear ? 1 - progress : (1 + std::cos(std::numbers::pi * progress)) / 2;
  }
};

}  // namespace lathe
