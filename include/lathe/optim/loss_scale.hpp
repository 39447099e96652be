// fp16 rounds anything below 3e-8 to zero, which many gradients are. So the backward pass differentiates a
// multiple of the loss, as large as does not overflow, and the optimizer divides it out again.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include <lathe/core/shape.hpp>

namespace lathe {

/// Always a power of two, so scaling rounds nothing.
class LossScale {
 public:
  /// Off: it stays 1.
  LossScale() = default;

  /// Each target's share of the loss is 1 / `first_step_targets`, so that number says how large gradients
  /// will be. A fixed first scale would cost a run with small steps its first updates.
  static LossScale dynamic(Index first_step_targets) {
    const Index targets = std::clamp<Index>(first_step_targets, 1, max_first / first_per_target);
    LossScale scale;
    scale.value_ = static_cast<float>(std::bit_floor(static_cast<std::uint64_t>(first_per_target * targets)));
    scale.is_dynamic_ = true;
    return scale;
  }

  /// A dynamic one, as it stood when these two were read.
  static LossScale resumed(float value, Index good_steps) {
    LossScale scale;
    scale.value_ = value;
    scale.good_steps_ = good_steps;
    scale.is_dynamic_ = true;
    return scale;
  }

  float value() const { return value_; }
  Index good_steps() const { return good_steps_; }  ///< since the value last changed
  bool is_dynamic() const { return is_dynamic_; }

  /// Call it after each step. False means that the step overflowed and the scale can go no lower: the run
  /// has diverged.
  bool update(bool gradients_are_finite) {
    if (!gradients_are_finite) {
      good_steps_ = 0;
      if (value_ == 1) return false;
      value_ /= 2;
    } else if (is_dynamic_ && ++good_steps_ == steps_to_double) {
      good_steps_ = 0;
      value_ = std::min(2 * value_, max_value);
    }
    return true;
  }

 private:
  static constexpr Index first_per_target = 32;
  static constexpr Index max_first = 65536;
  static constexpr Index steps_to_double = 2000;
  static constexpr float max_value = 0x1p32F;  // for gradients of zero, which no scale overflows

  float value_ = 1;
  bool is_dynamic_ = false;
  Index good_steps_ = 0;
};

}  // namespace lathe
