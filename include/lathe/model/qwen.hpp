// Qwen2 and Qwen3: Llama with biases on q, k and v, or with a norm on each head of q and k.
#pragma once

#include <optional>
#include <string_view>

#include <lathe/model/detail/llama_settings.hpp>

namespace lathe::detail {

inline LlamaSettings read_qwen(const ModelConfig& config, std::string_view architecture,
                               std::optional<Index> head_size) {
  LlamaSettings settings(config, {.architecture = architecture,
                                  .vocabulary = 151936,
                                  .inner = 22016,
                                  .max_positions = 32768,
                                  .kv_heads = 32,
                                  .head_size = head_size});
  settings.read_windows(config, config.get("use_sliding_window", false) ? sliding_window(config) : 0,
                        config.get<Index>("max_window_layers", 28));
  return settings;
}

inline LlamaSettings read_qwen2(const ModelConfig& config) {
  LlamaSettings settings = read_qwen(config, "Qwen2ForCausalLM", {});
  settings.attention.input_bias = true;
  return settings;
}

inline LlamaSettings read_qwen3(const ModelConfig& config) {
  LlamaSettings settings = read_qwen(config, "Qwen3ForCausalLM", 128);
  settings.read_attention_bias(config);
  settings.attention.head_norm_epsilon = settings.epsilon;
  return settings;
}

}  // namespace lathe::detail
