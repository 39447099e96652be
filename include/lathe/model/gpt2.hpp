// GPT-2. Members carry Hugging Face's names, and matrices stay (in, out) as its checkpoints have them.
#pragma once

#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/autograd/activation.hpp>
#include <lathe/autograd/general.hpp>
#include <lathe/model/config.hpp>
#include <lathe/model/detail/start.hpp>
#include <lathe/nn/attention.hpp>
#include <lathe/nn/embedding.hpp>
#include <lathe/nn/linear.hpp>
#include <lathe/nn/norm.hpp>
#include <lathe/nn/residual.hpp>
#include <lathe/nn/stack.hpp>

namespace lathe {
namespace detail {

struct Gpt2Settings {
  static constexpr std::string_view architecture = "GPT2LMHeadModel";

  Index vocabulary, width, inner, layers, heads, max_positions;
  Activation activation;
  float epsilon, embedding_dropout, attention_dropout, residual_dropout;
  bool scales_by_head, scales_by_layer, tied;
  AttentionImpl impl;

  explicit Gpt2Settings(const ModelConfig& config)
      : vocabulary(config.size("vocab_size", 50257)),
        width(config.size(config.key_of("hidden_size", "n_embd"), 768)),
        inner(config.size("n_inner", 4 * width)),
        layers(config.size(config.key_of("num_hidden_layers", "n_layer"), 12, ModelConfig::max_layers)),
        heads(config.size(config.key_of("num_attention_heads", "n_head"), 12)),
        max_positions(config.size(config.key_of("max_position_embeddings", "n_positions"), 1024)),
        activation(config.activation("activation_function", "gelu_new")),
        epsilon(config.not_negative("layer_norm_epsilon", 1e-5F)),
        embedding_dropout(config.dropout("embd_pdrop", 0.1F)),
        attention_dropout(config.dropout("attn_pdrop", 0.1F)),
        residual_dropout(config.dropout("resid_pdrop", 0.1F)),
        scales_by_head(config.get("scale_attn_weights", true)),
        scales_by_layer(config.get("scale_attn_by_inverse_layer_idx", false)),
        tied(config.get("tie_word_embeddings", true)),
        impl(config.attention_impl()) {
    config.require_multiple("n_embd", width, "n_head", heads);
    config.require_off("add_cross_attention");
  }

  AttentionSpec attention(Index layer) const {
    const Index head_size = width / heads;
    const float by_head = scales_by_head ? std::sqrt(static_cast<float>(head_size)) : 1;
    const float scale = 1 / (by_head * static_cast<float>(scales_by_layer ? layer + 1 : 1));
    return {.heads = heads, .kv_heads = heads, .head_size = head_size, .scale = scale, .impl = impl};
  }

  /// The layers that end a branch start smaller, so that the stream's size does not grow with the depth.
  StartRule start_rule(const ModelConfig& config) const {
    return [deviation = initializer_range(config), branches = 2 * static_cast<float>(layers)](
               const std::string& name, const Shape&) {
      return StartDistribution{name.ends_with(".c_proj.weight") ? deviation / std::sqrt(branches)
                                                                : deviation};
    };
  }

  static nn::LinearSpec linear(Index in, Index out) { return {in, out, /*bias=*/true, /*transposed=*/true}; }
};

template <Backend B>
struct Gpt2Attention {
  BOOST_HANA_DEFINE_STRUCT(Gpt2Attention, (nn::Linear<B>, c_attn), (nn::Linear<B>, c_proj));
};

template <Backend B>
struct Gpt2Mlp {
  BOOST_HANA_DEFINE_STRUCT(Gpt2Mlp, (nn::Linear<B>, c_fc), (nn::Linear<B>, c_proj));
};

template <Backend B>
struct Gpt2Block {
  BOOST_HANA_DEFINE_STRUCT(Gpt2Block, (nn::Norm<B>, ln_1), (Gpt2Attention<B>, attn), (nn::Norm<B>, ln_2),
                           (Gpt2Mlp<B>, mlp));
  Gpt2Settings settings;
  AttentionSpec heads;

  Gpt2Block(const Gpt2Settings& given, Index layer)
      : ln_1(nn::Norm<B>::layer(given.width, given.epsilon)),
        attn{Gpt2Settings::linear(given.width, 3 * given.width),
             Gpt2Settings::linear(given.width, given.width)},
        ln_2(nn::Norm<B>::layer(given.width, given.epsilon)),
        mlp{Gpt2Settings::linear(given.width, given.inner), Gpt2Settings::linear(given.inner, given.width)},
        settings(given),
        heads(given.attention(layer)) {}

  Var<B> operator()(Pass<B>& pass, Var<B> x) const {
    const nn::Residual residual{settings.residual_dropout};
    x = residual.add(
        pass, x, attn.c_proj,
        nn::attend_fused(pass, attn.c_attn(pass, ln_1(pass, x)), heads, settings.attention_dropout));
    return residual.add(pass, x, mlp.c_proj,
                        ops::activate(pass, settings.activation, mlp.c_fc(pass, ln_2(pass, x))));
  }
};

template <Backend B>
struct Gpt2Body {
  BOOST_HANA_DEFINE_STRUCT(Gpt2Body, (nn::Embedding<B>, wte), (nn::Embedding<B>, wpe),
                           (nn::Stack<Gpt2Block<B>>, h), (nn::Norm<B>, ln_f));
};

}  // namespace detail

template <Backend B>
struct Gpt2 {
  BOOST_HANA_DEFINE_STRUCT(Gpt2, (detail::Gpt2Body<B>, transformer), (nn::Embedding<B>, lm_head));
  Index max_positions;
  float embedding_dropout;

  explicit Gpt2(const ModelConfig& config) : Gpt2(detail::Gpt2Settings(config)) {}

  explicit Gpt2(const detail::Gpt2Settings& settings)
      : transformer{{settings.vocabulary, settings.width},
                    {settings.max_positions, settings.width},
                    {settings.layers, [&](Index layer) { return detail::Gpt2Block<B>(settings, layer); }},
                    nn::Norm<B>::layer(settings.width, settings.epsilon)},
        lm_head(settings.tied ? transformer.wte : nn::Embedding<B>(settings.vocabulary, settings.width)),
        max_positions(settings.max_positions),
        embedding_dropout(settings.embedding_dropout) {}

  /// (N, C): the states that the head reads.
  Var<B> forward(Pass<B>& pass) const {
    const Var<B> places = transformer.wpe(pass, pass.positions());
    Var<B> x = ops::add(pass, transformer.wte(pass, pass.tokens()), places);
    x = ops::dropout(pass, std::move(x), embedding_dropout);
    return transformer.ln_f(pass, transformer.h(pass, std::move(x)));
  }
};

}  // namespace lathe
