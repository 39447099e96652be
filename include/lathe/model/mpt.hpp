// MPT. Members carry Hugging Face's names.
#pragma once

#include <optional>
#include <utility>

#include <lathe/autograd/activation.hpp>
#include <lathe/autograd/general.hpp>
#include <lathe/model/config.hpp>
#include <lathe/model/detail/mpt_settings.hpp>
#include <lathe/nn/attention.hpp>
#include <lathe/nn/embedding.hpp>
#include <lathe/nn/linear.hpp>
#include <lathe/nn/norm.hpp>
#include <lathe/nn/residual.hpp>
#include <lathe/nn/stack.hpp>

namespace lathe {
namespace detail {

template <Backend B>
struct MptAttention {
  BOOST_HANA_DEFINE_STRUCT(MptAttention, (nn::Linear<B>, Wqkv), (nn::Linear<B>, out_proj));
};

template <Backend B>
struct MptMlp {
  BOOST_HANA_DEFINE_STRUCT(MptMlp, (nn::Linear<B>, up_proj), (nn::Linear<B>, down_proj));
};

template <Backend B>
struct MptBlock {
  BOOST_HANA_DEFINE_STRUCT(MptBlock, (nn::Norm<B>, norm_1), (MptAttention<B>, attn), (nn::Norm<B>, norm_2),
                           (MptMlp<B>, ffn));
  MptSettings settings;

  explicit MptBlock(const MptSettings& given)
      : norm_1(nn::Norm<B>::layer(given.width, given.epsilon, given.bias)),
        attn{nn::LinearSpec{given.width, 3 * given.width, given.qkv_bias},
             nn::LinearSpec{given.width, given.width, given.bias}},
        norm_2(nn::Norm<B>::layer(given.width, given.epsilon, given.bias)),
        ffn{nn::LinearSpec{given.width, given.inner, given.bias},
            nn::LinearSpec{given.inner, given.width, given.bias}},
        settings(given) {}

  Var<B> operator()(Pass<B>& pass, Var<B> x) const {
    const nn::Residual residual{settings.residual_dropout};
    Var<B> qkv = attn.Wqkv(pass, norm_1(pass, x));
    if (settings.clip > 0) qkv = ops::clamp(pass, qkv, settings.clip);
    x = residual.add(
        pass, x, attn.out_proj,
        nn::attend_fused(pass, std::exchange(qkv, {}), settings.attention, settings.attention_dropout));
    return residual.add(pass, x, ffn.down_proj,
                        ops::activate(pass, settings.activation, ffn.up_proj(pass, norm_2(pass, x))));
  }
};

template <Backend B>
struct MptBody {
  BOOST_HANA_DEFINE_STRUCT(MptBody, (nn::Embedding<B>, wte), (std::optional<nn::Embedding<B>>, wpe),
                           (nn::Stack<MptBlock<B>>, blocks), (nn::Norm<B>, norm_f));
};

}  // namespace detail

template <Backend B>
struct Mpt {
  BOOST_HANA_DEFINE_STRUCT(Mpt, (detail::MptBody<B>, transformer), (nn::Embedding<B>, lm_head));
  Index max_positions;
  float embedding_dropout, logit_scale;

  explicit Mpt(const ModelConfig& config) : Mpt(detail::MptSettings(config)) {}

  explicit Mpt(const detail::MptSettings& settings)
      : transformer{{settings.vocabulary, settings.width, settings.padding},
                    std::nullopt,
                    {settings.layers, [&](Index) { return detail::MptBlock<B>(settings); }},
                    nn::Norm<B>::layer(settings.width, settings.epsilon, settings.bias)},
        lm_head(settings.tied ? transformer.wte : nn::Embedding<B>(settings.vocabulary, settings.width)),
        max_positions(settings.max_positions),
        embedding_dropout(settings.embedding_dropout),
        logit_scale(settings.logit_scale) {
    if (settings.learns_positions) transformer.wpe.emplace(max_positions, settings.width);
  }

  /// (N, C): the states that the head reads. The head is linear, so scaling them scales the logits.
  Var<B> forward(Pass<B>& pass) const {
    Var<B> x = transformer.wte(pass, pass.tokens());
    if (transformer.wpe) x = ops::add(pass, std::move(x), (*transformer.wpe)(pass, pass.positions()));
    x = transformer.blocks(pass, ops::dropout(pass, std::move(x), embedding_dropout));
    return ops::scale(pass, transformer.norm_f(pass, x), logit_scale);
  }
};

}  // namespace lathe
