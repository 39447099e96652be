// LoRA: a trained update of low rank beside a frozen linear layer.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/quantized.hpp>
#include <lathe/core/random.hpp>
#include <lathe/core/suggest.hpp>
#include <lathe/nn/linear.hpp>

namespace lathe {

struct Lora {
  static constexpr Index max_rank = 4096;

  Index rank = 16;
  std::optional<double> alpha{};  ///< twice the rank by default. The update is scaled by alpha / rank
  double dropout = 0;
  /// Layers by name or dotted suffix, such as "q_proj". The default is every linear layer but the head.
  std::vector<std::string> targets{};
  bool use_rslora = false;  ///< scales by alpha / √rank
  /// QLoRA: the linear layers' frozen weights are cut to four bits as they load.
  std::optional<Quantization> quantization{};
};

/// Asks for a model whose linear layers have four-bit weights, to evaluate it or to generate with it.
struct Quantized {
  Quantization quantization = Quantization::nf4;
};

namespace detail {

template <Backend B>
struct NamedLinear {
  std::string name;
  nn::Linear<B>* layer;
};

inline double alpha_of(const Lora& lora) { return lora.alpha.value_or(2.0 * lora.rank); }

inline void check(const Lora& lora) {
  if (lora.rank < 1 || lora.rank > Lora::max_rank) {
    throw InputError(cat("lora_r must be from 1 to ", Lora::max_rank, ", got ", lora.rank));
  }
  if (const double alpha = alpha_of(lora); !std::isfinite(alpha) || alpha <= 0) {
    throw InputError(cat("lora_alpha must be above 0, got ", alpha));
  }
  if (std::isnan(lora.dropout) || lora.dropout < 0 || static_cast<float>(lora.dropout) >= 1) {
    throw InputError(cat("lora_dropout must be at least 0 and below 1, got ", lora.dropout));
  }
}

inline std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

/// PEFT's rule for a list of targets.
inline bool is_target(const std::string& name, const std::string& target) {
  return name == target || name.ends_with('.' + target);
}

/// The layers' last names, each once: q_proj, k_proj and so on.
template <Backend B>
std::vector<std::string> kinds_of(const std::vector<NamedLinear<B>>& linears) {
  std::vector<std::string> kinds;
  for (const auto& [name, layer] : linears) {
    if (std::ranges::count(kinds, last_part(name)) == 0) kinds.push_back(last_part(name));
  }
  return kinds;
}

/// Every target must match a layer.
template <Backend B>
std::vector<NamedLinear<B>> targeted(std::vector<NamedLinear<B>> linears,
                                     const std::vector<std::string>& targets) {
  if (targets.empty() || targets == std::vector<std::string>{"all-linear"}) return linears;
  for (const std::string& target : targets) {
    if (std::ranges::any_of(linears, [&](const auto& linear) { return is_target(linear.name, target); }))
      continue;
    const auto kinds = kinds_of(linears);
    throw InputError(cat("the LoRA target '", target, "' matches no layer; did you mean ",
                         nearest_name(target, kinds), "? This model has ", join(kinds)));
  }
  std::erase_if(linears, [&](const auto& linear) {
    return std::ranges::none_of(targets, [&](const auto& target) { return is_target(linear.name, target); });
  });
  return linears;
}

/// Gives a layer its two factors, still without values.
template <Backend B>
void attach_lora(nn::Linear<B>& layer, const Lora& lora) {
  const auto rank = static_cast<double>(lora.rank);
  layer.lora_A.weight = Parameter<B>({lora.rank, layer.spec.in});
  layer.lora_B.weight = Parameter<B>({layer.spec.out, lora.rank});
  layer.lora_scale = static_cast<float>(alpha_of(lora) / (lora.use_rslora ? std::sqrt(rank) : rank));
  layer.lora_dropout = static_cast<float>(lora.dropout);
}

/// As PEFT does: A is uniform within ±1/√in and B is zero, so the model starts unchanged.
template <Backend B>
void initialise_lora(const B& backend, const nn::Linear<B>& layer, RandomKey key) {
  const Parameter<B>& a = layer.lora_A.weight;
  const float bound = 1 / std::sqrt(static_cast<float>(layer.spec.in));
  std::vector<float> values(a.shape().elements());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = bound * (2 * key.uniform(i) - 1);
  a.set_value(tensor_from(backend, a.shape(), values));
  layer.lora_B.weight.set_value(zeros(backend, Element::f32, layer.lora_B.weight.shape()));
}

}  // namespace detail
}  // namespace lathe
