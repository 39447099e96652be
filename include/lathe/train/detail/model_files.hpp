// A model's small files: enough to tokenise data for it, or to refuse it before its weights download.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/hub.hpp>
#include <lathe/model/config.hpp>
#include <lathe/model/detail/peft.hpp>
#include <lathe/model/detail/recipe.hpp>
#include <lathe/text/codec.hpp>
#include <lathe/train/options.hpp>

namespace lathe::detail {

inline HubOptions hub_options(const TrainOptions& options, bool weights) {
  return {.weights = weights, .log = options.log, .progress = options.download_progress};
}

/// An adapter learns to make up for its base's rounding, so it does best on the base that it was trained on.
inline void note_trained_quantization(const NetworkRecipe& recipe, const Log& log) {
  if (!recipe.adapter) return;
  const fs::path file = *recipe.adapter / "lathe_settings.json";
  if (!is_file(file)) return;
  const Json settings = Json::parse(read_file(file), nullptr, /*allow_exceptions=*/false);
  if (!settings.is_object() || settings.value("method", Json()) != "qlora") return;
  const std::string now = recipe.quantization_name();
  for (const std::string_view type : value_names(Quantization{})) {
    if (settings.value("quantization", Json()) != std::string(type) || type == now) continue;
    log(cat(recipe.adapter->string(), " was trained on ", type, " weights, and now runs on ",
            now.empty() ? "unquantised" : now, " ones; pass --quantization ", type,
            " to match its training"));
  }
}

struct ModelFiles {
  std::string name;  // as the user gave it
  fs::path folder;
  ModelConfig config;
  std::optional<TextCodec> codec;
  Json generation_config = Json::object();
  std::optional<Adapter> adapter{};  // its name is now a folder
  std::optional<Quantization>
      quantization{};  // for a load with no LoRA; a Lora and an Adapter have their own

  static ModelFiles open(std::string_view name, const std::optional<Adapter>& adapter,
                         const TrainOptions& options) {
    const fs::path folder = resolve_model(name, hub_options(options, false));
    const fs::path file = folder / "config.json";
    if (!has_entry(file) && has_entry(folder / adapter_config_file)) {
      throw InputError(
          cat(folder.string(), ": is an adapter; pass it as --adapter, and its base model as --model"));
    }
    ModelFiles files{
        std::string(name), folder, ModelConfig({read_json(file), file.string()}, options.dropout), {}};
    files.generation_config = read_optional_settings(folder / "generation_config.json").json();
    files.adapter = adapter;
    if (adapter) files.adapter->name = resolve_adapter(adapter->name, hub_options(options, true));
    files.codec = adapter ? TextCodec::open(folder, files.adapter->name) : TextCodec::open(folder);
    return files;
  }

  /// With a `fresh` LoRA, the adapter, or neither. It refuses a quantisation that cannot be had.
  NetworkRecipe recipe(const std::optional<Lora>& fresh) const {
    NetworkRecipe result{config, folder, fresh, quantization};
    if (adapter) {
      result.adapter = adapter->name;
      result.lora = read_adapter_config(*result.adapter / adapter_config_file);
      result.lora->dropout = adapter->dropout.value_or(result.lora->dropout);
      result.lora->quantization = adapter->quantization;
    }
    if (result.lora) {
      check(*result.lora);
      if (result.lora->quantization) result.quantization = result.lora->quantization;
      result.lora->quantization = result.quantization;
    }
    result.bitsandbytes();
    return result;
  }

  /// Downloads into `folder` what it lacks of the weights: those of the config's commit, wherever the branch
  /// has moved since.
  void fetch_weights(const TrainOptions& options) const {
    if (has_all_weights(folder)) return;
    HubOptions pinned = hub_options(options, true);
    pinned.revision = folder.filename().string();  // a snapshot is named for its commit
    resolve_model(name, pinned);
  }

  const TextCodec& required_codec() const {
    if (!codec) throw InputError(cat(folder.string(), ": has no tokenizer.json, so it cannot take text"));
    return *codec;
  }
};

}  // namespace lathe::detail
