// The frequencies of rotary positions, from the config forms of transformers 4 and 5.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include <lathe/model/config.hpp>

namespace lathe::detail {

struct Rope {
  std::vector<float> frequencies{};  // (head_size / 2), in fp32 as transformers has them
  float amplitude = 1;               // of the cosines and sines, so the scores grow by its square
};

/// The length that the model had before its positions were stretched.
inline float original_length(const ModelConfig& rope, const ModelConfig& config, Index max_positions) {
  constexpr const char* key = "original_max_position_embeddings";
  return (config.has(key) ? config : rope).positive(key, static_cast<float>(max_positions));
}

/// Llama 3 slows the long waves by `factor`, leaves the short ones, and blends those between.
inline void scale_as_llama3(Rope& result, const ModelConfig& rope, float length) {
  const float factor = rope.positive("factor");
  const float low = rope.positive("low_freq_factor");
  const float high = rope.positive("high_freq_factor");
  if (high < low) rope.refuse("high_freq_factor", "must not be below \"low_freq_factor\"");
  for (float& frequency : result.frequencies) {
    const float turns = length * frequency / (2 * std::numbers::pi_v<float>);
    const float kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    frequency *= (1 - kept) / factor + kept;
  }
}

/// YaRN does likewise, but blends by a wave's index, and sharpens the attention.
inline void scale_as_yarn(Rope& result, const ModelConfig& rope, float theta, float length,
                          Index max_positions) {
  const float factor = rope.positive("factor", static_cast<float>(max_positions) / length);
  if (theta <= 1) rope.refuse("rope_theta", "must be above 1 for yarn");
  const auto waves = static_cast<double>(result.frequencies.size());
  const auto wave_of = [&](const char* key, float fallback) {  // that turns so many times in `length`
    return waves * std::log(length / (2 * std::numbers::pi * rope.positive(key, fallback))) /
           std::log(double{theta});
  };
  const double fast = wave_of("beta_fast", 32), slow = wave_of("beta_slow", 1);
  const bool truncates = rope.get("truncate", true);
  const double first = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncates ? std::ceil(slow) : slow, 2 * waves - 1);
  for (std::size_t i = 0; i < result.frequencies.size(); ++i) {
    const double ramp = (static_cast<double>(i) - first) / (last == first ? 0.001 : last - first);
    const auto slowed = static_cast<float>(std::clamp(ramp, 0.0, 1.0));
    result.frequencies[i] *= slowed / factor + (1 - slowed);
  }
  const auto amplitude = [&](float weight) { return factor <= 1 ? 1 : 1 + 0.1F * weight * std::log(factor); };
  const float above = rope.not_negative("mscale", 0), below = rope.not_negative("mscale_all_dim", 0);
  result.amplitude = rope.positive(
      "attention_factor", above > 0 && below > 0 ? amplitude(above) / amplitude(below) : amplitude(1));
}

/// The section of the config that holds the settings.
inline const char* rope_key(const ModelConfig& config) {
  const bool has_old_form = config.has("rope_scaling") && !config.get<Json>("rope_scaling").empty();
  return has_old_form ? "rope_scaling" : "rope_parameters";
}

inline float rope_theta(const ModelConfig& rope, const ModelConfig& config) {
  return rope.positive("rope_theta", config.positive("rope_theta", 10000));
}

inline std::vector<float> plain_frequencies(float theta, Index head_size) {
  std::vector<float> frequencies(head_size / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = 1 / std::pow(theta, static_cast<float>(2 * i) / static_cast<float>(head_size));
  return frequencies;
}

inline Rope read_rope(const ModelConfig& config, Index head_size, Index max_positions) {
  const ModelConfig rope = config.section(rope_key(config));
  config.require_value("partial_rotary_factor", 1);
  rope.require_value("partial_rotary_factor", 1);
  config.require_off("rope_interleaved");
  for (const char* layer_type : {"full_attention", "sliding_attention"}) rope.require_off(layer_type);

  const float theta = rope_theta(rope, config);
  Rope result{plain_frequencies(theta, head_size)};

  // "dynamic" departs from the default only past max_positions, where lathe takes no token.
  const std::string type = rope.require_one_of(rope.key_of("rope_type", "type"),
                                               {"default", "linear", "llama3", "yarn", "dynamic"});
  if (type == "linear") {
    for (float& frequency : result.frequencies) frequency /= rope.positive("factor");
  } else if (type == "llama3") {
    scale_as_llama3(result, rope, original_length(rope, config, max_positions));
  } else if (type == "yarn") {
    scale_as_yarn(result, rope, theta, original_length(rope, config, max_positions), max_positions);
  }
  return result;
}

}  // namespace lathe::detail
