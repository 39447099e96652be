// The optimizers that a run can name.
#pragma once

#include <array>
#include <string_view>

namespace lathe {

/// From the most memory to the least.
enum class OptimizerType { adamw, adamw_16bit, adamw_8bit, adafactor };

constexpr std::array<std::string_view, 4> value_names(OptimizerType /*tag*/) {
  return {"adamw", "adamw_16bit", "adamw_8bit", "adafactor"};
}

}  // namespace lathe
