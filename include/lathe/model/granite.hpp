// Granite: Llama with four multipliers.
#pragma once

#include <lathe/model/detail/llama_settings.hpp>

namespace lathe::detail {

inline LlamaSettings read_granite(const ModelConfig& config) {
  LlamaSettings settings(config, {.architecture = "GraniteForCausalLM"});
  settings.read_attention_bias(config);
  settings.mlp_bias = config.get("mlp_bias", false);
  settings.embedding_scale = config.get("embedding_multiplier", 1.0F);
  settings.scale_scores_by(config.get("attention_multiplier", 1.0F));
  settings.branch_scale = config.get("residual_multiplier", 1.0F);
  settings.logit_scale = 1 / config.positive("logits_scaling", 1);
  return settings;
}

}  // namespace lathe::detail
