// Finds an export's tensors by the plan that a load follows, so that the two cannot disagree.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/backend/meta/engine.hpp>
#include <lathe/model/detail/assemble.hpp>
#include <lathe/train/detail/model_files.hpp>
#include <lathe/train/export/source.hpp>

namespace lathe::detail {

/// The tensor `name`: `weight`, with what the adapter adds to it.
template <Backend B>
ExportTensor export_tensor(const std::string& name, const PlannedWeight& weight,
                           const std::vector<LoraSite<B>>& sites, const std::vector<NamedTable<B>>& tables) {
  ExportTensor tensor{name, weight.slot.is_linear ? weight.slot.shape : weight.shape(), {weight}};
  for (const LoraSite<B>& site : sites) {
    if (!name.starts_with(site.name) || name.substr(site.name.size()) != ".weight") continue;
    const auto [a, b] = peft_factors(site);
    tensor.origin.lora = StoredLora{a.name, b.name, site.kind == SiteKind::lookup, *site.scale};
  }
  for (const NamedTable<B>& table : tables) {
    if (weight.slot.name != cat(table.name, ".weight")) continue;
    tensor.origin.trained_rows = peft_rows(table).name;
    tensor.origin.trained_ids = table.table->token_adapter.ids;
  }
  return tensor;
}

/// `files` say what the base goes through: see ModelFiles::recipe. It downloads the weights, if it must.
inline ExportSource open_export_source(const ModelFiles& files, const TrainOptions& options = {}) {
  const NetworkRecipe recipe = files.recipe({});
  const auto network = bare_network<MetaEngine>(recipe);
  files.fetch_weights(options);
  const CheckedWeights<MetaEngine> weights(MetaEngine(), network, recipe, options.log);

  const auto sites = adapted_sites(network);
  const auto tables = adapted_tables(network);
  const std::vector<PlannedWeight>& plan = weights.base.plan;
  std::vector<ExportTensor> tensors;
  tensors.reserve(plan.size() + 1);
  for (const PlannedWeight& weight : plan)
    tensors.push_back(export_tensor(weight.slot.name, weight, sites, tables));

  // A LoRA on either of two tied tables changes that one alone, so the merged ones differ.
  const auto input = token_tables(network).front(), head = head_of(network);
  const bool shares_weight = input.table->weight == head.table->weight;
  const bool stays_tied = shares_weight && !input.table->has_lora() && !head.table->has_lora();
  if (shares_weight && !stays_tied)
    tensors.push_back(export_tensor(head.name + ".weight", plan.front(), sites, tables));

  Json config = recipe.config.json();
  config.erase("quantization_config");
  config["tie_word_embeddings"] = stays_tied;
  return {.name = files.name,
          .config = recipe.config.with_json(std::move(config)),
          .generation_config = files.generation_with_stop_tokens(),
          .codec = files.codec,
          .tensors = std::move(tensors),
          .base_is_tied = ties_head(recipe.config),
          .base = weights.files,
          .adapter = weights.adapter,
          .quantization = recipe.quantization};
}

/// `model` and `adapter` are folders or Hub names.
inline ExportSource open_export_source(std::string_view model, const std::optional<Adapter>& adapter = {},
                                       const TrainOptions& options = {}) {
  return open_export_source(ModelFiles::open(model, adapter, options), options);
}

}  // namespace lathe::detail
