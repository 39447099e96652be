// MPT's config. llm-foundry and transformers write the same keys, but differ in their defaults, and
// transformers ignores some of them. lathe does what the keys say.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/model/config.hpp>
#include <lathe/model/detail/foundry_start.hpp>

namespace lathe::detail {

struct MptSettings {
  static constexpr std::string_view architecture = "MptForCausalLM";

  bool is_foundrys;
  Index vocabulary, width, layers, max_positions, inner = 0;
  std::optional<Index> padding{};
  AttentionSpec attention{};
  Activation activation = Activation::gelu;
  float epsilon, logit_scale = 1, clip = 0;
  float embedding_dropout, residual_dropout, attention_dropout = 0;
  bool bias, qkv_bias, tied, learns_positions = false;

  explicit MptSettings(const ModelConfig& config)
      : is_foundrys(config.has("init_config") || config.has("ffn_config") || config.has("auto_map")),
        vocabulary(config.size("vocab_size", 50368)),
        width(config.size(config.key_of("hidden_size", "d_model"), 2048)),
        layers(config.size(config.key_of("num_hidden_layers", "n_layers"), 24, ModelConfig::max_layers)),
        max_positions(config.size("max_seq_len", 2048)),
        epsilon(config.not_negative(config.key_of("norm_eps", "layer_norm_epsilon"), 1e-5F)),
        embedding_dropout(config.dropout("emb_pdrop", 0)),
        residual_dropout(config.dropout("resid_pdrop", 0)),
        bias(!config.get("no_bias", !is_foundrys)),
        qkv_bias(config.get("attention_bias", bias)),
        tied(config.get("tie_word_embeddings", true)) {
    config.require_one_of("norm_type", {"low_precision_layernorm", "layernorm"});
    config.require_value("embedding_fraction", 1);
    config.require_off("block_overrides");
    config.require_off("final_logit_softcapping");
    read_attention(config, config.section("attn_config"));
    read_feed_forward(config, config.section("ffn_config"));
    learns_positions = attention.alibi_bias_max == 0 && config.get("learned_pos_emb", true);
    logit_scale = config.get<Json>("logit_scale", nullptr) == "inv_sqrt_d_model"
                      ? 1 / std::sqrt(static_cast<float>(width))
                      : config.get("logit_scale", 1.0F);
    if (is_foundrys) padding = config.padding_row(vocabulary);
    if (!is_foundrys && residual_dropout == 0) residual_dropout = attention_dropout;  // as transformers does
  }

  /// The keys for which transformers' own class would compute another model from these weights.
  std::vector<std::string_view> keys_that_transformers_ignores() const {
    std::vector<std::string_view> keys;
    if (attention.alibi_bias_max != 8)
      keys.emplace_back(attention.alibi_bias_max == 0 ? "alibi" : "alibi_bias_max");
    if (bias || qkv_bias) keys.emplace_back(bias ? "no_bias" : "attention_bias");
    if (inner != 4 * width) keys.emplace_back("expansion_ratio");
    if (activation != Activation::gelu) keys.emplace_back("ffn_act_fn");
    if (logit_scale != 1) keys.emplace_back("logit_scale");
    return keys;
  }

  StartRule start_rule(const ModelConfig& config) const {
    if (!is_foundrys) return all_normal(initializer_range(config));
    return foundry_start(config.section("init_config"), width, layers, attention.head_size);
  }

 private:
  void read_attention(const ModelConfig& config, const ModelConfig& given) {
    const Index heads = config.size(config.key_of("num_attention_heads", "n_heads"), 16);
    config.require_multiple("d_model", width, "n_heads", heads);
    const Index head_size = width / heads;
    config.require_value("head_dim", static_cast<double>(head_size));
    given.require_one_of("attn_type", {"multihead_attention"});
    for (const char* key :
         {"qk_ln", "qk_gn", "prefix_lm", "rope", "nope", "attn_logit_softcapping", "kv_dim"})
      given.require_off(key);
    if (!given.get("fused_qkv", true))
      given.refuse("fused_qkv", "is false, and lathe does not implement that");
    given.require_value("sliding_window_size", -1);
    given.section("attn_temperature_tuning").require_value("attn_scale", 0);

    attention = {.heads = heads,
                 .kv_heads = heads,
                 .head_size = head_size,
                 .scale = given.get("softmax_scale", 1 / std::sqrt(static_cast<float>(head_size))),
                 .alibi_bias_max = given.get("alibi", !is_foundrys) ? given.positive("alibi_bias_max", 8) : 0,
                 .impl = config.attention_impl()};
    clip = given.not_negative("clip_qkv", 0);
    attention_dropout = given.dropout("attn_pdrop", 0);
  }

  void read_feed_forward(const ModelConfig& config, const ModelConfig& given) {
    given.require_one_of("ffn_type", {"mptmlp"});
    const ModelConfig function = given.section("ffn_act_fn");
    activation = function.activation("name", "gelu");
    if (function.require_one_of("approximate", {"none", "tanh"}) == "tanh")
      activation = Activation::gelu_tanh;
    if (given.has("ffn_hidden_size")) {
      inner = given.size("ffn_hidden_size");
      return;
    }
    const double size = config.get("expansion_ratio", 4.0) * static_cast<double>(width);
    if (size != std::trunc(size) || size < 1 || size > ModelConfig::max_size) {
      config.refuse("expansion_ratio", cat("times \"d_model\" must be a whole number from 1 to ",
                                           ModelConfig::max_size, ", not ", size));
    }
    inner = static_cast<Index>(size);
  }
};

}  // namespace lathe::detail
