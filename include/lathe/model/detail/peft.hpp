// LoRA adapters in PEFT's format.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include <lathe/io/detail/model_files.hpp>
#include <lathe/io/json.hpp>
#include <lathe/model/detail/weights.hpp>
#include <lathe/model/families.hpp>

namespace lathe::detail {

template <Backend B>
std::vector<nn::NamedParameter<B>> peft_factors(const NamedLinear<B>& linear) {
  const std::string module = "base_model.model." + linear.name;
  return {{module + ".lora_A.weight", linear.layer->lora_A.weight},
          {module + ".lora_B.weight", linear.layer->lora_B.weight}};
}

inline Lora read_adapter_config(const fs::path& file) {
  const JsonFields config(read_json(file), file.string());
  if (const auto type = config.get<std::string>("peft_type"); type != "LORA") {
    config.refuse("peft_type", cat("is '", type, "'; lathe has LORA"));
  }
  for (const char* key : {"use_dora", "use_qalora", "lora_bias", "bias", "rank_pattern", "alpha_pattern",
                          "modules_to_save", "trainable_token_indices", "layer_replication",
                          "target_parameters", "alora_invocation_tokens", "arrow_config"}) {
    const auto value = config.get<Json>(key, nullptr);
    if (!value.empty() && value != false && value != "none")
      config.refuse(key, "is set, and lathe does not implement it");
  }
  // PiSSA and its like were trained against base weights that their initialisation changed.
  if (const auto start = config.get<Json>("init_lora_weights", true);
      start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    config.refuse(
        "init_lora_weights",
        cat("is ", start.dump(), ", which changes the base model; convert the adapter to plain LoRA"));
  }
  Lora lora{.rank = config.get<Index>("r", 8),
            .alpha = config.get<double>("lora_alpha", 8),
            .dropout = config.get<double>("lora_dropout", 0),
            .use_rslora = config.get("use_rslora", false)};
  try {
    check(lora);
  } catch (const InputError& error) {
    throw InputError(cat(file.string(), ": ", error.what()));
  }
  return lora;
}

/// The file's tensors say which layers are adapted, so every form of "target_modules" works. It reads no
/// values.
template <Backend B>
void attach_adapter(const fs::path& folder, const Network<B>& network, const Lora& lora) {
  const fs::path file = folder / adapter_weights_file;
  const WeightFiles files = WeightFiles::open_file(file);
  std::vector<std::string> unused = files.names();
  if (unused.empty()) throw InputError(cat(file.string(), ": holds no tensors"));

  for (const NamedLinear<B>& linear : linears_of(network)) {
    if (files.find(peft_factors(linear).front().name) == nullptr) continue;
    attach_lora(*linear.layer, lora);
    for (const auto& factor : peft_factors(linear)) {
      const TensorInfo* tensor = files.find(factor.name);
      if (tensor == nullptr) throw InputError(cat(file.string(), ": lacks the tensor ", factor.name));
      if (!std::ranges::equal(tensor->shape, factor.parameter.shape().sizes())) {
        throw InputError(cat(file.string(), ": tensor ", factor.name, " is (", join(tensor->shape),
                             "), but rank ", lora.rank, " on this model needs ", factor.parameter.shape(),
                             "; was it trained on another model?"));
      }
      float_element_of(files, *tensor);
      std::erase(unused, factor.name);
    }
  }
  if (!unused.empty()) {
    const std::string& name = unused.front();
    const bool is_on_a_table =
        std::ranges::any_of(std::array{"embed_tokens.", "wte.", "wpe.", "lm_head."},
                            [&](const char* table) { return name.find(table) != std::string::npos; });
    throw InputError(cat(file.string(), ": tensor ", name,
                         is_on_a_table
                             ? " changes the embeddings or the head, and lathe does not implement that"
                             : " fits no linear layer of this model; was it trained on another model?"));
  }
}

template <Backend B>
std::vector<NamedLinear<B>> adapted_layers(const Network<B>& network) {
  std::vector<NamedLinear<B>> layers = linears_of(network);
  std::erase_if(layers, [](const auto& linear) { return !linear.layer->lora_A.weight; });
  return layers;
}

/// Gives values to the factors that attach_adapter made.
template <Backend B>
void load_adapter(const B& backend, const fs::path& folder, const Network<B>& network) {
  const WeightFiles files = WeightFiles::open_file(folder / adapter_weights_file);
  for (const NamedLinear<B>& linear : adapted_layers(network)) {
    for (const auto& [name, factor, aliases] : peft_factors(linear))
      factor.set_value(load_floats(backend, files, name, Element::f32, factor.shape()));
  }
}

template <Backend B>
void save_adapter(const B& backend, const fs::path& folder, const Network<B>& network,
                  const NetworkRecipe& recipe, const std::string& base_model) {
  const Lora& lora = *recipe.lora;
  const std::vector<NamedLinear<B>> adapted = adapted_layers(network);

  std::vector<nn::NamedParameter<B>> factors;
  std::vector<std::string> full_names;
  for (const NamedLinear<B>& linear : adapted) {
    std::ranges::move(peft_factors(linear), std::back_inserter(factors));
    full_names.push_back(linear.name);
  }
  save_weights(backend, folder / adapter_weights_file, factors);

  const std::vector<std::string> kinds = kinds_of(adapted);
  const bool kinds_suffice = targeted(linears_of(network), kinds).size() == adapted.size();
  const double alpha = alpha_of(lora);
  Json config;
  config["peft_type"] = "LORA";
  config["task_type"] = "CAUSAL_LM";
  config["base_model_name_or_path"] = base_model;
  config["r"] = lora.rank;
  config["lora_alpha"] =
      alpha == std::trunc(alpha) && alpha < 1e9 ? Json(static_cast<Index>(alpha)) : Json(alpha);
  config["lora_dropout"] = lora.dropout;
  config["use_rslora"] = lora.use_rslora;
  config["target_modules"] = kinds_suffice ? kinds : full_names;
  // Of the model as it is published: quantising turns a layer's weight round.
  config["fan_in_fan_out"] = linears_of(make_network<B>(recipe.config)).front().layer->spec.transposed;
  config["bias"] = "none";
  config["inference_mode"] = true;
  write_json(folder / adapter_config_file, config);
}

}  // namespace lathe::detail
