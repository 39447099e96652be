// The layers of a network that can take a LoRA: the linear ones, the embeddings and the head.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include <lathe/core/random.hpp>
#include <lathe/core/suggest.hpp>
#include <lathe/model/detail/start.hpp>
#include <lathe/model/network.hpp>
#include <lathe/nn/lora.hpp>

namespace lathe::detail {

enum class SiteKind { linear, head, lookup };

/// Points into a layer. A is (rank, in) and B (out, rank), where a table that is looked up takes a one-hot
/// row.
template <Backend B>
struct LoraSite {
  std::string name;
  SiteKind kind;
  Index in, out;
  const Parameter<B>* weight;
  Parameter<B>* a;
  Parameter<B>* b;
  float* scale;
  float* dropout;
};

template <Backend B>
std::vector<LoraSite<B>> lora_sites(const Network<B>& network) {
  std::vector<LoraSite<B>> sites;
  for (const auto& [name, layer] : linears_of(network)) {
    sites.push_back({name, SiteKind::linear, layer->spec.in, layer->spec.out, &layer->weight,
                     &layer->lora_A.weight, &layer->lora_B.weight, &layer->lora_scale, &layer->lora_dropout});
  }
  for (const auto& [name, table] : tables_of(network)) {
    const Index rows = table->weight.shape().rows(), width = table->weight.shape().cols();
    if (&table->weight == &network.head()) {
      sites.push_back({name, SiteKind::head, width, rows, &table->weight, &table->lora_A.weight,
                       &table->lora_B.weight, &table->lora_scale, &table->lora_dropout});
    } else {
      sites.push_back({name, SiteKind::lookup, rows, width, &table->weight, &table->lora_embedding_A,
                       &table->lora_embedding_B, &table->lora_scale, &table->lora_dropout});
    }
  }
  return sites;
}

/// Those that have a LoRA.
template <Backend B>
std::vector<LoraSite<B>> adapted_sites(const Network<B>& network) {
  std::vector<LoraSite<B>> sites = lora_sites(network);
  std::erase_if(sites, [](const LoraSite<B>& site) { return !*site.a; });
  return sites;
}

/// The sites' last names, each once: q_proj, k_proj and so on.
template <Backend B>
std::vector<std::string> kinds_of(const std::vector<LoraSite<B>>& sites) {
  std::vector<std::string> kinds;
  for (const LoraSite<B>& site : sites) {
    if (std::ranges::count(kinds, last_part(site.name)) == 0) kinds.push_back(last_part(site.name));
  }
  return kinds;
}

/// Every target must match a site that is not among the `whole` weights, which train without a LoRA.
template <Backend B>
std::vector<LoraSite<B>> targeted(std::vector<LoraSite<B>> sites, std::vector<std::string> targets,
                                  const std::vector<nn::NamedParameter<B>>& whole = {}) {
  const auto matches = [](const LoraSite<B>& site, const std::string& target) {
    return target == all_linear ? site.kind == SiteKind::linear : is_target(site.name, target);
  };
  if (targets.empty()) targets.emplace_back(all_linear);
  const auto first_unmatched = [&] {
    return std::ranges::find_if(targets, [&](const std::string& target) {
      return std::ranges::none_of(sites, [&](const LoraSite<B>& site) { return matches(site, target); });
    });
  };
  if (const auto target = first_unmatched(); target != targets.end()) {
    const std::vector<std::string> kinds = kinds_of(sites);
    throw InputError(cat("the LoRA target '", *target, "' matches no layer; did you mean ",
                         nearest_name(*target, kinds), "? This model has ", join(kinds)));
  }
  std::erase_if(sites, [&](const LoraSite<B>& site) {
    return is_among(whole, *site.weight) ||
           std::ranges::none_of(targets, [&](const std::string& target) { return matches(site, target); });
  });
  if (const auto target = first_unmatched(); target != targets.end()) {
    throw InputError(cat("the LoRA target '", *target,
                         "' has no effect, as modules_to_save trains all that it matches in full"));
  }
  return sites;
}

/// Gives a site its two factors, still without values.
template <Backend B>
void attach_lora(const LoraSite<B>& site, const Lora& lora) {
  *site.a = Parameter<B>({lora.rank, site.in});
  *site.b = Parameter<B>({site.out, lora.rank});
  *site.scale = scale_of(lora);
  *site.dropout = static_cast<float>(lora.dropout);
}

/// As PEFT does. A is uniform within ±1/√in and B is zero, but for a lookup, whose A is zero and whose B is
/// standard normal. Either way the model starts unchanged.
template <Backend B>
void initialise_lora(const B& backend, const LoraSite<B>& site, RandomKey key) {
  const bool is_lookup = site.kind == SiteKind::lookup;
  const Parameter<B>& random = is_lookup ? *site.b : *site.a;
  const Parameter<B>& zero = is_lookup ? *site.a : *site.b;
  std::vector<float> values(random.shape().elements());
  if (is_lookup) {
    draw({.deviation = 1}, key, 0, values);
  } else {
    const float bound = 1 / std::sqrt(static_cast<float>(site.in));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = bound * (2 * key.uniform(i) - 1);
  }
  random.set_value(tensor_from(backend, random.shape(), values));
  zero.set_value(zeros(backend, Element::f32, zero.shape()));
}

}  // namespace lathe::detail
