// Mistral: Llama with a sliding window, and never a bias.
#pragma once

#include <lathe/model/detail/llama_settings.hpp>

namespace lathe::detail {

inline LlamaSettings read_mistral(const ModelConfig& config) {
  LlamaSettings settings(
      config, {.architecture = "MistralForCausalLM", .inner = 14336, .max_positions = 131072, .kv_heads = 8});
  settings.read_windows(config, sliding_window(config), 0);
  return settings;
}

}  // namespace lathe::detail
