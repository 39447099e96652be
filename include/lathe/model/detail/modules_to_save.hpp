// The weights that train in full beside a LoRA: PEFT's "modules_to_save".
#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/suggest.hpp>
#include <lathe/model/detail/new_tokens.hpp>
#include <lathe/model/network.hpp>
#include <lathe/nn/lora.hpp>

namespace lathe::detail {

/// Whether a parameter is one that an adapter brings, and not one of the model's own.
inline bool belongs_to_an_adapter(std::string_view name) {
  return name.ends_with(".lora_A.weight") || name.ends_with(".lora_B.weight") ||
         name.ends_with(".lora_embedding_A") || name.ends_with(".lora_embedding_B") ||
         name.ends_with(".trainable_tokens_delta");
}

/// PEFT's rule: the name of a module around the parameter ends with `module`, with or without a dot before
/// it.
inline bool is_in_module(const std::string& parameter, const std::string& module) {
  return parameter.find(module + '.') != std::string::npos;
}

inline bool is_in_modules(const std::string& parameter, const std::vector<std::string>& modules) {
  return std::ranges::any_of(modules,
                             [&](const std::string& module) { return is_in_module(parameter, module); });
}

/// A tied weight is among them if either of its modules is named.
template <Backend B>
std::vector<nn::NamedParameter<B>> saved_parameters(const Network<B>& network, const Lora& lora) {
  if (lora.modules_to_save.empty()) return {};
  const auto is_named = [&](const std::string& name) { return is_in_modules(name, lora.modules_to_save); };
  std::vector<nn::NamedParameter<B>> saved = network.named_parameters();
  std::erase_if(saved, [&](const nn::NamedParameter<B>& named) {
    return belongs_to_an_adapter(named.name) ||
           !(is_named(named.name) || std::ranges::any_of(named.aliases, is_named));
  });
  return saved;
}

/// Whether the head shares its weight with the embeddings, and modules_to_save names either.
template <Backend B>
bool saves_a_tied_weight(const Network<B>& network, const Lora& lora) {
  return std::ranges::any_of(saved_parameters(network, lora),
                             [](const nn::NamedParameter<B>& named) { return !named.aliases.empty(); });
}

/// PEFT trains a copy of each saved module, which parts a tied head from the embeddings.
template <Backend B>
void untie_saved_weights(const Network<B>& network, const Lora& lora) {
  if (lora.ensure_weight_tying || !saves_a_tied_weight(network, lora)) return;
  Parameter<B>& head = head_of(network).table->weight;
  head = Parameter<B>(head.shape());
}

/// `parameters` are the names of a model's. PEFT's own adapters may name modules that it lacks, such as
/// "score".
inline void require_module(const std::string& module, const std::vector<std::string>& parameters) {
  const auto found =
      std::ranges::find_if(parameters, [&](const std::string& name) { return is_in_module(name, module); });
  const auto is_number = [](unsigned char first) { return std::isdigit(first) != 0; };
  if (found != parameters.end()) {
    if (!is_number((*found)[found->find(module + '.') + module.size() + 1])) return;
    throw InputError(cat("modules_to_save: '", module,
                         "' is a list of blocks, which PEFT cannot save; name them, as in ", module, ".0"));
  }
  std::vector<std::string> kinds;
  for (const std::string& name : parameters) {
    const std::string kind = last_part(name.substr(0, name.rfind('.')));
    if (std::ranges::count(kinds, kind) == 0) kinds.push_back(kind);
  }
  throw InputError(cat("modules_to_save: '", module, "' matches no module; did you mean ",
                       nearest_name(module, kinds), "? This model has ", join(kinds)));
}

/// For a new LoRA, each of whose settings must have an effect.
template <Backend B>
void check_modules_to_save(const Network<B>& network, const Lora& lora) {
  if (lora.ensure_weight_tying && !saves_a_tied_weight(network, lora)) {
    throw InputError(cat("ensure_weight_tying has no effect, as ",
                         token_tables(network).size() > 1
                             ? "this model's head is not tied to its embeddings"
                             : "modules_to_save names neither the embeddings nor the head"));
  }
  if (lora.modules_to_save.empty()) return;
  std::vector<std::string> names;
  for (const nn::NamedParameter<B>& named : network.named_parameters()) {
    names.push_back(named.name);
    names.insert(names.end(), named.aliases.begin(), named.aliases.end());
  }
  for (const std::string& module : lora.modules_to_save) require_module(module, names);
}

}  // namespace lathe::detail
