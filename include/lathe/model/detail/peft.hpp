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
#include <lathe/io/model_file.hpp>
#include <lathe/model/detail/peft_tokens.hpp>
#include <lathe/model/detail/weights.hpp>
#include <lathe/model/families.hpp>

namespace lathe::detail {

template <Backend B>
std::vector<nn::NamedParameter<B>> peft_factors(const NamedLinear<B>& linear) {
  const std::string module = "base_model.model." + linear.name;
  return {{module + ".lora_A.weight", linear.layer->lora_A.weight},
          {module + ".lora_B.weight", linear.layer->lora_B.weight}};
}

inline JsonFields adapter_fields(const fs::path& folder) {
  const fs::path file = folder / adapter_config_file;
  return {read_model_json(file), file.string()};
}

inline Lora read_adapter_config(const fs::path& folder) {
  const JsonFields config = adapter_fields(folder);
  if (const auto type = config.get<std::string>("peft_type"); type != "LORA") {
    config.refuse("peft_type", cat("is '", type, "'; lathe has LORA"));
  }
  for (const char* key :
       {"use_dora", "use_qalora", "lora_bias", "bias", "rank_pattern", "alpha_pattern", "modules_to_save",
        "layer_replication", "target_parameters", "alora_invocation_tokens", "arrow_config"}) {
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
    throw InputError(cat(config.where(), ": ", error.what()));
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

  const auto take = [&](const nn::NamedParameter<B>& named, const std::string& setting) {
    const TensorInfo* tensor = files.find(named.name);
    if (tensor == nullptr) throw InputError(cat(file.string(), ": lacks the tensor ", named.name));
    if (!std::ranges::equal(tensor->shape, named.parameter.shape().sizes())) {
      throw InputError(cat(file.string(), ": tensor ", named.name, " is (", join(tensor->shape), "), but ",
                           setting, " on this model needs ", named.parameter.shape(),
                           "; was it trained on another model?"));
    }
    float_element_of(files, *tensor);
    std::erase(unused, named.name);
  };
  for (const NamedLinear<B>& linear : linears_of(network)) {
    if (files.find(peft_factors(linear).front().name) == nullptr) continue;
    attach_lora(*linear.layer, lora);
    for (const auto& factor : peft_factors(linear)) take(factor, cat("rank ", lora.rank));
  }
  attach_trained_tokens(adapter_fields(folder), network);
  for (const NamedTable<B>& table : adapted_tables(network)) take(peft_rows(table), trained_tokens_key);
  if (!unused.empty()) {
    const std::string& name = unused.front();
    const bool is_on_a_table =
        std::ranges::any_of(std::array{"embed_tokens.", "wte.", "wpe.", "lm_head."},
                            [&](const char* table) { return name.find(table) != std::string::npos; });
    throw InputError(cat(file.string(), ": tensor ", name,
                         is_on_a_table
                             ? " changes the embeddings or the head other than by trainable_token_indices, "
                               "and lathe does not implement that"
                             : " fits no linear layer of this model; was it trained on another model?"));
  }
}

template <Backend B>
std::vector<NamedLinear<B>> adapted_layers(const Network<B>& network) {
  std::vector<NamedLinear<B>> layers = linears_of(network);
  std::erase_if(layers, [](const auto& linear) { return !linear.layer->lora_A.weight; });
  return layers;
}

/// Gives values to what attach_adapter made.
template <Backend B>
void load_adapter(const B& backend, const fs::path& folder, const Network<B>& network) {
  const WeightFiles files = WeightFiles::open_file(folder / adapter_weights_file);
  for (const NamedLinear<B>& linear : adapted_layers(network)) {
    for (const auto& [name, factor, aliases] : peft_factors(linear))
      factor.set_value(
          load_floats(backend, files, name, Element::f32, factor.shape(), factor.shape().elements()));
  }
  for (const NamedTable<B>& table : adapted_tables(network)) {
    const nn::NamedParameter<B> rows = peft_rows(table);
    const TensorInfo* tensor = files.find(rows.name);
    if (tensor == nullptr) continue;
    std::vector<float> values(tensor->shape[0] * tensor->shape[1]);  // rows for tokens added since come after
    files.read(rows.name, 0, values);
    require_finite(files, rows.name, values);
    rows.parameter.set_value(write_floats(backend, rows.parameter.take_value(), 0, values));
  }
}

/// What the adapter's file holds, under its names there.
template <Backend B>
std::vector<nn::NamedParameter<B>> adapter_parameters(const Network<B>& network) {
  std::vector<nn::NamedParameter<B>> all;
  for (const NamedLinear<B>& linear : adapted_layers(network))
    std::ranges::move(peft_factors(linear), std::back_inserter(all));
  for (const NamedTable<B>& table : adapted_tables(network)) all.push_back(peft_rows(table));
  return all;
}

template <Backend B>
Json adapter_config(const Network<B>& network, const NetworkRecipe& recipe, const std::string& base_model) {
  const Lora& lora = *recipe.lora;
  const std::vector<NamedLinear<B>> adapted = adapted_layers(network);
  std::vector<std::string> full_names;
  for (const NamedLinear<B>& linear : adapted) full_names.push_back(linear.name);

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
  if (Json ids = trained_tokens_json(network); !ids.is_null()) config[trained_tokens_key] = std::move(ids);
  config["bias"] = "none";
  config["inference_mode"] = true;
  return config;
}

}  // namespace lathe::detail
