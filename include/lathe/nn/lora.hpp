// LoRA: a trained update of low rank beside a frozen layer.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/quantized.hpp>
#include <lathe/nn/linear.hpp>

namespace lathe {

struct Lora {
  static constexpr Index max_rank = 4096;

  Index rank = 16;
  std::optional<double> alpha{};  ///< twice the rank by default. The update is scaled by alpha / rank
  double dropout = 0;
  /// Layers by name or dotted suffix, such as "q_proj", "embed_tokens" or "lm_head". The default is
  /// "all-linear": every linear layer but the head.
  std::vector<std::string> targets{};
  bool use_rslora = false;  ///< scales by alpha / √rank
  /// QLoRA: the linear layers' frozen weights are cut to four bits as they load.
  std::optional<Quantization> quantization{};
  /// Modules that train in full and are saved with the adapter, by the end of their names, such as "lm_head".
  std::vector<std::string> modules_to_save{};
  /// A tied head and embeddings among those stay one weight. Otherwise they part, as they do in PEFT.
  bool ensure_weight_tying = false;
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

inline float scale_of(const Lora& lora) {
  const auto rank = static_cast<double>(lora.rank);
  return static_cast<float>(alpha_of(lora) / (lora.use_rslora ? std::sqrt(rank) : rank));
}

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
  if (std::ranges::count(lora.modules_to_save, "") > 0) throw InputError("modules_to_save has an empty name");
}

inline std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

inline constexpr std::string_view all_linear = "all-linear";

/// PEFT's rule for a list of targets.
inline bool is_target(const std::string& name, const std::string& target) {
  return name == target || name.ends_with('.' + target);
}

}  // namespace detail
}  // namespace lathe
