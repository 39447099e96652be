// Each family as llama.cpp knows it: its keys, its tensors' names, and what must change in their values.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/io/gguf.hpp>
#include <lathe/model/families.hpp>

namespace lathe::detail {

/// Where a module's weight and bias go, and how they change on the way.
struct GgufModule {
  std::string name{};
  Index paired_rows = 0;  // in each head of so many rows, the two halves interleave
  float weight_factor = 1, bias_factor = 1;
};

class GgufFamily {
 public:
  std::string architecture;
  GgufKeys keys;
  std::map<std::string, GgufModule> modules;  // by Hugging Face's name
  std::vector<float> rope_divisors;           // of each frequency, where no key can say how they are scaled
  std::vector<std::string> notes;             // for the user

  /// Refuses a config with which llama.cpp would compute another model.
  explicit GgufFamily(const ModelConfig& config) : config_(config) {
    const auto type = config.get<std::string>("model_type");
    architecture = type == "mistral" ? "llama" : type;
    keys.add("general.architecture", architecture);
    modules["lm_head"] = {"output"};
    std::visit([&](const auto& settings) { describe(settings); }, read_family(config));
  }

 private:
  [[noreturn]] void refuse(std::string_view key, std::string_view what) const {
    config_.refuse(key, cat(what, ", which llama.cpp's ", architecture,
                            " cannot compute, so this model cannot be a GGUF"));
  }

  void add_size(std::string_view key, Index value) {
    keys.add(cat(architecture, '.', key), static_cast<std::uint32_t>(value));
  }
  void add_real(std::string_view key, float value) { keys.add(cat(architecture, '.', key), value); }

  template <class Settings>
  void add_sizes(const Settings& settings, const AttentionSpec& attention, Index context) {
    constexpr Index most_layers = 512;
    if (settings.layers > most_layers) refuse("num_hidden_layers", cat("is above ", most_layers));
    add_size("vocab_size", settings.vocabulary);
    add_size("context_length", context);
    add_size("embedding_length", settings.width);
    add_size("feed_forward_length", settings.inner);
    add_size("block_count", settings.layers);
    add_size("attention.head_count", attention.heads);
    add_size("attention.head_count_kv", attention.kv_heads);
    add_size("attention.key_length", attention.head_size);
    add_size("attention.value_length", attention.head_size);
  }

  void add_block(std::string_view stack, Index layer, std::vector<std::pair<const char*, GgufModule>> parts) {
    for (auto& [name, part] : parts) {
      part.name = cat("blk.", layer, '.', part.name);
      modules[cat(stack, '.', layer, '.', name)] = std::move(part);
    }
  }

  bool is_qwen() const { return architecture.starts_with("qwen"); }

  void describe(const LlamaSettings& settings) {
    const AttentionSpec& attention = settings.attention.spec;
    if (settings.activation != Activation::silu) refuse("hidden_act", "is not silu");
    if (is_qwen() && settings.attention.output_bias) refuse("attention_bias", "is true");
    if (architecture == "qwen2" && attention.heads * attention.head_size != settings.width)
      refuse("head_dim", "is not \"hidden_size\" over \"num_attention_heads\"");
    add_sizes(settings, attention, context_within_windows(settings));
    add_real("attention.layer_norm_rms_epsilon", settings.epsilon);
    add_rope(settings);
    if (architecture == "granite") add_multipliers();

    // llama.cpp rotates neighbouring elements for Llama and Granite, and a head's two halves for Qwen.
    const Index paired = is_qwen() ? 0 : attention.head_size;
    modules["model.embed_tokens"] = {"token_embd"};
    modules["model.norm"] = {"output_norm"};
    for (Index layer = 0; layer < settings.layers; ++layer) {
      add_block("model.layers", layer,
                {{"input_layernorm", {"attn_norm"}},
                 {"self_attn.q_proj", {.name = "attn_q", .paired_rows = paired}},
                 {"self_attn.k_proj", {.name = "attn_k", .paired_rows = paired}},
                 {"self_attn.v_proj", {"attn_v"}},
                 {"self_attn.o_proj", {"attn_output"}},
                 {"self_attn.q_norm", {"attn_q_norm"}},
                 {"self_attn.k_norm", {"attn_k_norm"}},
                 {"post_attention_layernorm", {"ffn_norm"}},
                 {"mlp.gate_proj", {"ffn_gate"}},
                 {"mlp.up_proj", {"ffn_up"}},
                 {"mlp.down_proj", {"ffn_down"}}});
    }
  }

  /// A window hides nothing from a text that is no longer than it.
  Index context_within_windows(const LlamaSettings& settings) {
    Index context = settings.max_positions;
    for (const Index window : settings.windows) context = window > 0 ? std::min(context, window) : context;
    if (context < settings.max_positions) {
      notes.push_back(cat("llama.cpp's ", architecture,
                          " has no sliding window, so the GGUF's context is the \"sliding_window\", ",
                          context, " tokens, and not ", settings.max_positions));
    }
    return context;
  }

  void add_multipliers() {
    for (const auto& [theirs, ours] : {std::pair{"embedding_scale", "embedding_multiplier"},
                                       {"attention.scale", "attention_multiplier"},
                                       {"residual_scale", "residual_multiplier"},
                                       {"logit_scale", "logits_scaling"}}) {
      const float value = config_.get(ours, 1.0F);
      if (value == 0) refuse(ours, "is 0");  // it would be taken for 1
      add_real(theirs, value);
    }
  }

  void add_rope(const LlamaSettings& settings) {
    const std::string_view key = rope_key(config_);
    const ModelConfig rope = config_.section(key);
    const auto type = rope.get<std::string>(rope.key_of("rope_type", "type"), "default");
    const float theta = rope_theta(rope, config_);
    const Index head_size = settings.attention.spec.head_size;
    add_size("rope.dimension_count", head_size);
    add_real("rope.freq_base", theta);

    // llama.cpp's YaRN has the default ramp only.
    const bool is_plain_yarn = type == "yarn" && rope.get("beta_fast", 32.0F) == 32 &&
                               rope.get("beta_slow", 1.0F) == 1 && rope.get("truncate", true);
    float amplitude = 1;  // that llama.cpp takes by itself
    if (type == "linear" || is_plain_yarn) {
      const float length = original_length(rope, config_, settings.max_positions);
      const float factor = rope.positive("factor", static_cast<float>(settings.max_positions) / length);
      keys.add(cat(architecture, ".rope.scaling.type"), type);
      add_real("rope.scaling.factor", factor);
      if (is_plain_yarn) {
        add_size("rope.scaling.original_context_length", std::lround(length));
        amplitude = 1 + 0.1F * std::log(std::max(factor, 1.0F));
      }
    } else if (type == "llama3" || type == "yarn") {
      if (is_qwen())
        refuse(key, type == "yarn" ? "sets beta_fast, beta_slow or truncate" : "is of the type llama3");
      rope_divisors = plain_frequencies(theta, head_size);
      for (std::size_t i = 0; i < rope_divisors.size(); ++i) rope_divisors[i] /= settings.rope.frequencies[i];
    }
    if (const float rest = settings.rope.amplitude / amplitude; std::abs(rest - 1) > 1e-6F)
      add_real("rope.scaling.attn_factor", rest);
  }

  /// llama.cpp divides the scores of GPT-2 and MPT by the root of a head's size, whatever the config says.
  /// Scaling q, k and v by this, and the next matrix by its inverse, gives the config's scale.
  static float qkv_factor(const AttentionSpec& attention) {
    const float ratio = attention.scale * std::sqrt(static_cast<float>(attention.head_size));
    return std::abs(ratio - 1) > 1e-6F ? std::sqrt(ratio) : 1;
  }

  void require_gelu(std::string_view key, Activation activation) const {
    if (activation != Activation::gelu && activation != Activation::gelu_tanh) refuse(key, "is not a GELU");
  }

  void describe(const Gpt2Settings& settings) {
    require_gelu("activation_function", settings.activation);
    add_sizes(settings, settings.attention(0), settings.max_positions);
    add_real("attention.layer_norm_epsilon", settings.epsilon);
    modules["transformer.wte"] = {"token_embd"};
    modules["transformer.wpe"] = {"position_embd"};
    modules["transformer.ln_f"] = {"output_norm"};
    for (Index layer = 0; layer < settings.layers; ++layer) {
      const float factor = qkv_factor(settings.attention(layer));
      add_block("transformer.h", layer,
                {{"ln_1", {"attn_norm"}},
                 {"attn.c_attn", {.name = "attn_qkv", .weight_factor = factor, .bias_factor = factor}},
                 {"attn.c_proj", {.name = "attn_output", .weight_factor = 1 / factor}},
                 {"ln_2", {"ffn_norm"}},
                 {"mlp.c_fc", {"ffn_up"}},
                 {"mlp.c_proj", {"ffn_down"}}});
    }
  }

  void describe(const MptSettings& settings) {
    require_gelu("ffn_act_fn", settings.activation);
    if (settings.attention.scale <= 0) refuse("softmax_scale", "is not above 0");
    const float factor = qkv_factor(settings.attention);
    add_sizes(settings, settings.attention, settings.max_positions);
    add_real("attention.layer_norm_epsilon", settings.epsilon);
    add_real("attention.max_alibi_bias", settings.attention.alibi_bias_max);
    if (settings.clip > 0) add_real("attention.clamp_kqv", settings.clip * factor);
    modules["transformer.wte"] = {"token_embd"};
    modules["transformer.wpe"] = {"position_embd"};
    modules["transformer.norm_f"] = {
        .name = "output_norm", .weight_factor = settings.logit_scale, .bias_factor = settings.logit_scale};
    for (Index layer = 0; layer < settings.layers; ++layer) {
      add_block("transformer.blocks", layer,
                {{"norm_1", {"attn_norm"}},
                 {"attn.Wqkv", {.name = "attn_qkv", .weight_factor = factor, .bias_factor = factor}},
                 {"attn.out_proj", {.name = "attn_output", .weight_factor = 1 / factor}},
                 {"norm_2", {"ffn_norm"}},
                 {"ffn.up_proj", {"ffn_up"}},
                 {"ffn.down_proj", {"ffn_down"}}});
    }
  }

  ModelConfig config_;
};

}  // namespace lathe::detail
