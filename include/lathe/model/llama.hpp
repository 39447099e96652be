// The Llama family. Members carry Hugging Face's names, so a checkpoint needs no mapping.
#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include <lathe/model/config.hpp>
#include <lathe/model/detail/rope.hpp>
#include <lathe/nn/attention.hpp>
#include <lathe/nn/embedding.hpp>
#include <lathe/nn/mlp.hpp>
#include <lathe/nn/norm.hpp>
#include <lathe/nn/stack.hpp>

namespace lathe {
namespace detail {

struct LlamaSizes {
  Index vocabulary, width, inner, layers, max_positions;
  AttentionSpec attention;
  Activation activation;
  float epsilon, attention_dropout;
  bool attention_bias, mlp_bias, tied;
  std::vector<float> frequencies;

  explicit LlamaSizes(const ModelConfig& config)
      : vocabulary(config.size("vocab_size")),
        width(config.size("hidden_size")),
        inner(config.size("intermediate_size")),
        layers(config.size("num_hidden_layers", {}, ModelConfig::max_layers)),
        max_positions(config.size("max_position_embeddings", 2048)),
        activation(config.activation("hidden_act", "silu")),
        epsilon(config.epsilon("rms_norm_eps", 1e-6F)),
        attention_dropout(config.dropout("attention_dropout", 0)),
        attention_bias(config.get("attention_bias", false)),
        mlp_bias(config.get("mlp_bias", false)),
        tied(config.get("tie_word_embeddings", false)) {
    attention.heads = config.size("num_attention_heads");
    attention.kv_heads = config.size("num_key_value_heads", attention.heads);
    attention.head_size = config.size("head_dim", width / attention.heads);
    attention.scale = 1 / std::sqrt(static_cast<float>(attention.head_size));
    config.require_multiple("num_attention_heads", attention.heads, "num_key_value_heads",
                            attention.kv_heads);
    if (attention.head_size % 2 != 0)
      config.refuse("head_dim", cat("must be even, not ", attention.head_size));
    frequencies = rope_frequencies(config, attention.head_size, max_positions);
  }
};

template <Backend B>
struct LlamaBlock {
  BOOST_HANA_DEFINE_STRUCT(LlamaBlock, (nn::Norm<B>, input_layernorm), (nn::Attention<B>, self_attn),
                           (nn::Norm<B>, post_attention_layernorm), (nn::Mlp<B>, mlp));

  explicit LlamaBlock(const LlamaSizes& sizes)
      : input_layernorm(nn::Norm<B>::rms(sizes.width, sizes.epsilon)),
        self_attn(sizes.width, sizes.attention, sizes.attention_bias, sizes.attention_dropout),
        post_attention_layernorm(nn::Norm<B>::rms(sizes.width, sizes.epsilon)),
        mlp(sizes.width, sizes.inner, sizes.activation, sizes.mlp_bias) {}

  Var<B> operator()(Pass<B>& pass, Var<B> x, const typename B::Tensor& angles) const {
    x = self_attn(pass, input_layernorm(pass, x), angles, x);
    return mlp(pass, post_attention_layernorm(pass, x), x);
  }
};

template <Backend B>
struct LlamaBody {
  BOOST_HANA_DEFINE_STRUCT(LlamaBody, (nn::Embedding<B>, embed_tokens), (nn::Stack<LlamaBlock<B>>, layers),
                           (nn::Norm<B>, norm));
};

}  // namespace detail

template <Backend B>
struct Llama {
  BOOST_HANA_DEFINE_STRUCT(Llama, (detail::LlamaBody<B>, model), (nn::Embedding<B>, lm_head));
  Index max_positions;
  std::vector<float> frequencies;

  explicit Llama(const ModelConfig& config) : Llama(detail::LlamaSizes(config)) {}

  /// (N, C): the states that the head reads.
  Var<B> forward(Pass<B>& pass) const {
    const auto angles = ops::rotary_angles(pass, frequencies);
    return model.norm(pass, model.layers(pass, model.embed_tokens(pass, pass.tokens()), angles));
  }

 private:
  explicit Llama(const detail::LlamaSizes& sizes)
      : model{{sizes.vocabulary, sizes.width},
              {sizes.layers, [&](Index) { return detail::LlamaBlock<B>(sizes); }},
              nn::Norm<B>::rms(sizes.width, sizes.epsilon)},
        lm_head(sizes.tied ? model.embed_tokens : nn::Embedding<B>(sizes.vocabulary, sizes.width)),
        max_positions(sizes.max_positions),
        frequencies(sizes.frequencies) {}
};

}  // namespace lathe
