// What the families that are built like Llama have in common in their configs, and where they differ.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/model/config.hpp>
#include <lathe/model/detail/rope.hpp>
#include <lathe/model/detail/start.hpp>
#include <lathe/nn/attention.hpp>

namespace lathe::detail {

/// What transformers takes for a key that a family's config lacks.
struct LlamaDefaults {
  std::string_view architecture;
  Index vocabulary = 32000, inner = 11008, max_positions = 2048;
  std::optional<Index> kv_heads{}, head_size{};
};

/// The constructor reads what all the families share, and each one's reader sets the rest.
struct LlamaSettings {
  std::string_view architecture;
  Index vocabulary, width, inner, layers, max_positions;
  std::optional<Index> padding;
  Activation activation;
  float epsilon;
  bool tied;
  nn::AttentionForm attention;
  Rope rope;

  std::vector<Index> windows;  // of each layer; 0 is none
  bool mlp_bias = false;
  float embedding_scale = 1, branch_scale = 1, logit_scale = 1;

  LlamaSettings(const ModelConfig& config, const LlamaDefaults& defaults)
      : architecture(defaults.architecture),
        vocabulary(config.size("vocab_size", defaults.vocabulary)),
        width(config.size("hidden_size", 4096)),
        inner(config.size("intermediate_size", defaults.inner)),
        layers(config.size("num_hidden_layers", 32, ModelConfig::max_layers)),
        max_positions(config.size("max_position_embeddings", defaults.max_positions)),
        padding(config.padding_row(vocabulary)),
        activation(config.activation("hidden_act", "silu")),
        epsilon(config.not_negative("rms_norm_eps", 1e-6F)),
        tied(config.get("tie_word_embeddings", false)),
        windows(layers) {
    const Index heads = config.size("num_attention_heads", 32);
    const Index kv_heads = config.is_null("num_key_value_heads")
                               ? heads
                               : config.size("num_key_value_heads", defaults.kv_heads.value_or(heads));
    const Index head_size = config.size("head_dim", defaults.head_size.value_or(width / heads));
    config.require_multiple("num_attention_heads", heads, "num_key_value_heads", kv_heads);
    if (head_size % 2 != 0) config.refuse("head_dim", cat("must be even, not ", head_size));
    rope = read_rope(config, head_size, max_positions);
    attention.spec = {
        .heads = heads, .kv_heads = kv_heads, .head_size = head_size, .impl = config.attention_impl()};
    attention.dropout = config.dropout("attention_dropout", 0);
    scale_scores_by(1 / std::sqrt(static_cast<float>(head_size)));
  }

  void scale_scores_by(float scale) { attention.spec.scale = scale * rope.amplitude * rope.amplitude; }

  void read_attention_bias(const ModelConfig& config) {
    attention.input_bias = attention.output_bias = config.get("attention_bias", false);
  }

  /// The layers that "layer_types" names get the window, or without that list those from `first` on.
  void read_windows(const ModelConfig& config, Index window, Index first) {
    for (Index layer = 0; layer < layers; ++layer) windows[layer] = layer >= first ? window : 0;
    if (!config.has("layer_types")) return;
    const auto types = config.get<std::vector<std::string>>("layer_types");
    if (std::ssize(types) != layers)
      config.refuse("layer_types", cat("must name ", layers, " layers, not ", types.size()));
    for (Index layer = 0; layer < layers; ++layer) {
      const bool slides = types[layer] == "sliding_attention";
      if (!slides && types[layer] != "full_attention") {
        config.refuse("layer_types", cat("has ", describe_json(types[layer]),
                                         "; lathe has full_attention and sliding_attention"));
      }
      if (slides && window == 0)
        config.refuse("layer_types", "has sliding_attention, but the sliding window is off");
      windows[layer] = slides ? window : 0;
    }
  }

  static StartRule start_rule(const ModelConfig& config) { return all_normal(initializer_range(config)); }
};

/// 0 if the config turns it off with a null.
inline Index sliding_window(const ModelConfig& config) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
}

}  // namespace lathe::detail
