// The starting weights that llm-foundry's "init_config" asks for.
#pragma once

#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <vector>

#include <lathe/model/config.hpp>
#include <lathe/model/detail/start.hpp>

namespace lathe::detail {

/// PyTorch's gain for Kaiming's schemes, in which "init_gain" is a leaky ReLU's slope.
inline float kaiming_gain(const ModelConfig& init) {
  const std::string function = init.require_one_of("init_nonlinearity", {"relu", "leaky_relu", "linear"});
  const float slope = function == "linear" ? 1 : function == "relu" ? 0 : init.get("init_gain", 0.0F);
  return std::sqrt(2 / (1 + slope * slope));
}

inline float residual_divisor(const ModelConfig& init, Index layers) {
  const auto given = init.get<Json>("init_div_is_residual", true);
  if (!given.is_boolean()) return init.positive("init_div_is_residual");
  return given == true ? std::sqrt(2 * static_cast<float>(layers)) : 1;
}

inline std::optional<StartDistribution> embedding_start(const ModelConfig& init) {
  constexpr const char* key = "emb_init_uniform_lim";
  if (init.has("emb_init_std")) return StartDistribution{init.not_negative("emb_init_std", 0)};
  if (!init.has(key)) return {};
  const auto limits = init.get<Json>(key).is_array()
                          ? init.get<std::vector<float>>(key)
                          : std::vector{-init.get<float>(key), init.get<float>(key)};
  if (limits.size() != 2 || limits[0] > limits[1])
    init.refuse(key, "must be a bound, or a least and a greatest value");
  return StartDistribution{(limits[1] - limits[0]) / (2 * std::numbers::sqrt3_v<float>),
                           (limits[0] + limits[1]) / 2, true};
}

inline StartRule foundry_start(const ModelConfig& init, Index width, Index layers, Index head_size) {
  const std::string scheme =
      init.require_one_of("name", {"kaiming_normal_", "kaiming_uniform_", "xavier_normal_", "xavier_uniform_",
                                   "baseline_", "small_init_", "neox_init_"});
  // The deviation is gain / √fan, and the fan is 1 or a mix of a matrix's inputs and outputs.
  float gain = std::sqrt(2 / (5 * static_cast<float>(width))), of_inputs = 0, of_outputs = 0;
  if (scheme == "baseline_") {
    gain = init.positive("init_std");
  } else if (scheme.starts_with("kaiming")) {
    gain = kaiming_gain(init);
    (init.require_one_of("fan_mode", {"fan_in", "fan_out"}) == "fan_in" ? of_inputs : of_outputs) = 1;
  } else if (scheme.starts_with("xavier")) {
    gain = init.positive("init_gain");
    of_inputs = of_outputs = 0.5F;
  }
  const float divisor =
      scheme == "neox_init_" ? static_cast<float>(layers) / std::sqrt(10.0F) : residual_divisor(init, layers);

  return [=, embeddings = embedding_start(init)](const std::string& name, const Shape& shape) {
    if (embeddings && (name.ends_with(".wte.weight") || name.ends_with(".wpe.weight"))) return *embeddings;
    const Index outputs =
        name.ends_with(".Wqkv.weight") ? head_size : shape.rows();  // it starts head by head
    const float fan = of_inputs * static_cast<float>(shape.cols()) + of_outputs * static_cast<float>(outputs);
    const bool ends_a_branch = name.ends_with(".out_proj.weight") || name.ends_with(".down_proj.weight");
    return StartDistribution{gain / (fan > 0 ? std::sqrt(fan) : 1) / (ends_a_branch ? divisor : 1), 0,
                             scheme.ends_with("uniform_")};
  };
}

}  // namespace lathe::detail
