// The frequencies of rotary positions, from the config forms of transformers 4 and 5.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include <lathe/model/config.hpp>

namespace lathe::detail {

inline float positive_number(const JsonFields& fields, std::string_view key,
                             std::optional<float> fallback = {}) {
  const float value = fallback ? fields.get<float>(key, *fallback) : fields.get<float>(key);
  if (value <= 0) fields.refuse(key, cat("must be above 0, not ", value));
  return value;
}

/// Llama 3 slows the long waves by `factor`, leaves the short ones, and blends those between.
inline void scale_as_llama3(std::vector<float>& frequencies, const JsonFields& rope, const JsonFields& config,
                            Index max_positions) {
  const float factor = positive_number(rope, "factor");
  const float low = positive_number(rope, "low_freq_factor");
  const float high = positive_number(rope, "high_freq_factor");
  const char* length_key = "original_max_position_embeddings";
  const float length = positive_number(config.has(length_key) ? config : rope, length_key, max_positions);
  if (high < low) rope.refuse("high_freq_factor", "must not be below \"low_freq_factor\"");
  for (float& frequency : frequencies) {
    const float turns = length * frequency / (2 * std::numbers::pi_v<float>);
    const float kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    frequency *= (1 - kept) / factor + kept;
  }
}

/// (head_size / 2), in fp32 as transformers has them.
inline std::vector<float> rope_frequencies(const ModelConfig& config, Index head_size, Index max_positions) {
  const bool has_old_form = config.has("rope_scaling") && !config.get<Json>("rope_scaling").empty();
  const char* key = has_old_form ? "rope_scaling" : "rope_parameters";
  const JsonFields rope = config.has(key) ? config.object(key) : JsonFields(Json::object(), config.where());
  for (const JsonFields* fields : {&rope, static_cast<const JsonFields*>(&config)}) {
    if (fields->get<double>("partial_rotary_factor", 1) != 1) {
      fields->refuse("partial_rotary_factor", "is not 1, and lathe does not implement that");
    }
  }
  config.require_off("rope_interleaved");

  const float theta = positive_number(rope, "rope_theta", positive_number(config, "rope_theta", 10000));
  std::vector<float> frequencies(head_size / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = 1 / std::pow(theta, static_cast<float>(2 * i) / static_cast<float>(head_size));
  }

  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const auto type = rope.get<std::string>(type_key, "default");
  if (type == "linear") {
    for (float& frequency : frequencies) frequency /= positive_number(rope, "factor");
  } else if (type == "llama3") {
    scale_as_llama3(frequencies, rope, config, max_positions);
  } else if (type != "default") {
    rope.refuse(type_key, cat("is '", type, "'; lathe has default, linear and llama3"));
  }
  return frequencies;
}

}  // namespace lathe::detail
