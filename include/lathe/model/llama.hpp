// Llama, and with other settings Mistral, Qwen and Granite. Members carry Hugging Face's names, so a
// checkpoint needs no mapping.
#pragma once

#include <utility>
#include <vector>

#include <lathe/model/config.hpp>
#include <lathe/model/detail/llama_settings.hpp>
#include <lathe/nn/attention.hpp>
#include <lathe/nn/embedding.hpp>
#include <lathe/nn/mlp.hpp>
#include <lathe/nn/norm.hpp>
#include <lathe/nn/residual.hpp>
#include <lathe/nn/stack.hpp>

namespace lathe {
namespace detail {

inline LlamaSettings read_llama(const ModelConfig& config) {
  LlamaSettings settings(config, {.architecture = "LlamaForCausalLM"});
  settings.read_attention_bias(config);
  settings.mlp_bias = config.get("mlp_bias", false);
  return settings;
}

template <Backend B>
struct LlamaBlock {
  BOOST_HANA_DEFINE_STRUCT(LlamaBlock, (nn::Norm<B>, input_layernorm), (nn::Attention<B>, self_attn),
                           (nn::Norm<B>, post_attention_layernorm), (nn::Mlp<B>, mlp));
  nn::Residual residual;

  LlamaBlock(const LlamaSettings& settings, Index layer)
      : input_layernorm(nn::Norm<B>::rms(settings.width, settings.epsilon)),
        self_attn(settings.width, settings.attention),
        post_attention_layernorm(nn::Norm<B>::rms(settings.width, settings.epsilon)),
        mlp(settings.width, settings.inner, settings.activation, settings.mlp_bias),
        residual{.scale = settings.branch_scale} {
    self_attn.spec.window = settings.windows[layer];
  }

  Var<B> operator()(Pass<B>& pass, Var<B> x, const typename B::Tensor& angles) const {
    x = self_attn(pass, input_layernorm(pass, x), angles, x, residual);
    return mlp(pass, post_attention_layernorm(pass, x), x, residual);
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
  float embedding_scale, logit_scale;

  explicit Llama(const ModelConfig& config) : Llama(detail::read_llama(config)) {}

  explicit Llama(const detail::LlamaSettings& settings)
      : model{{settings.vocabulary, settings.width, settings.padding},
              {settings.layers, [&](Index layer) { return detail::LlamaBlock<B>(settings, layer); }},
              nn::Norm<B>::rms(settings.width, settings.epsilon)},
        lm_head(settings.tied ? model.embed_tokens : nn::Embedding<B>(settings.vocabulary, settings.width)),
        max_positions(settings.max_positions),
        frequencies(settings.rope.frequencies),
        embedding_scale(settings.embedding_scale),
        logit_scale(settings.logit_scale) {}

  /// (N, C): the states that the head reads. The head is linear, so scaling them scales the logits.
  Var<B> forward(Pass<B>& pass) const {
    const auto angles = ops::rotary_angles(pass, frequencies);
    Var<B> x = ops::scale(pass, model.embed_tokens(pass, pass.tokens()), embedding_scale);
    x = model.layers(pass, std::move(x), angles);
    return ops::scale(pass, model.norm(pass, x), logit_scale);
  }
};

}  // namespace lathe
