// Works out how the model is loaded from the settings that bear on it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/train/options.hpp>

#include "overlay.hpp"
#include "setting.hpp"

namespace cli {

enum class MethodName { full, lora, qlora };

constexpr std::array<std::string_view, 3> value_names(MethodName /*tag*/) {
  return {"full", "lora", "qlora"};
}

struct MethodSettings {
  std::optional<MethodName> name;
  std::optional<std::string> adapter;
  std::optional<lathe::Quantization> quantization;
  lathe::Lora lora;
};

/// For `eval`, `generate` and `data`.
inline lathe::Method method_to_run(const MethodSettings& settings) {
  if (settings.adapter)
    return lathe::Adapter{.name = *settings.adapter, .quantization = settings.quantization};
  if (settings.quantization) return lathe::Quantized{*settings.quantization};
  return {};
}

inline lathe::Method method_to_train(MethodSettings settings, const std::vector<Given>& all) {
  auto& [name, adapter, quantization, lora] = settings;
  bool wants_lora = name.value_or(MethodName::full) != MethodName::full || quantization;
  for (const Given& given : all) {
    const bool is_shape = is_among(lora_shape_names(), given.name);
    const bool is_lora = is_shape || given.name == "lora_dropout";
    if (name == MethodName::full && given.name == "adapter")
      throw lathe::InputError(given.label() + " trains on with LoRA, so it cannot go with --method full");
    if (name == MethodName::full && is_lora)
      throw lathe::InputError(given.label() + " has no effect with --method full");
    if (name && name != MethodName::qlora && given.name == "quantization") {
      throw lathe::InputError(given.label() + " has no effect with --method " +
                              (name == MethodName::full ? "full" : "lora") + "; use --method qlora");
    }
    if (adapter && is_shape)
      throw lathe::InputError(given.label() + " has no effect with --adapter, which has its own");
    wants_lora |= is_lora;
  }
  lora.quantization =
      name == MethodName::qlora ? quantization.value_or(lathe::Quantization::nf4) : quantization;
  if (adapter) {
    const bool has_dropout = find_named(all, "lora_dropout") != nullptr;
    return lathe::Adapter{*adapter, has_dropout ? std::optional(lora.dropout) : std::nullopt,
                          lora.quantization};
  }
  return wants_lora ? lathe::Method(lora) : lathe::Method();
}

}  // namespace cli
