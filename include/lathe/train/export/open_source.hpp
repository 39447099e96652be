// Finds an export's tensors by the plan that a load follows, so that the two cannot disagree.
#pragma once

#include <algorithm>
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

/// `files` say what the base goes through: see ModelFiles::recipe. It downloads the weights, if it must.
inline ExportSource open_export_source(const ModelFiles& files, const TrainOptions& options = {}) {
  using Meta = MetaEngine;
  const NetworkRecipe recipe = files.recipe({});
  const Network<Meta> network = bare_network<Meta>(recipe);
  files.fetch_weights(options);
  const WeightFiles stored = WeightFiles::open_model(recipe.folder);
  const BaseWeights<Meta> base = prepare_base(Meta(), network, recipe, stored);
  for (const PlannedWeight& weight : base.plan) require_sound(stored, weight);
  report_unused(stored, recipe.folder, base.plan, options.log);

  const std::vector<NamedLinear<Meta>> linears = adapted_layers(network);
  const std::vector<NamedTable<Meta>> tables = token_tables(network);
  std::vector<ExportTensor> tensors;
  for (const PlannedWeight& weight : base.plan) {
    const WeightSlot& slot = weight.slot;
    ExportTensor tensor{slot.name, slot.is_linear ? slot.shape : weight.shape(), {weight}};
    for (const NamedLinear<Meta>& linear : linears) {
      if (linear.name + ".weight" != slot.name) continue;
      const auto factors = peft_factors(linear);
      tensor.origin.lora = {factors[0].name, factors[1].name, false, linear.layer->lora_scale};
    }
    for (const NamedTable<Meta>& table : tables) {
      if (table.name + ".weight" != slot.name) continue;
      tensor.origin.fresh_rows = recipe.new_tokens.fresh;
      tensor.origin.trained_rows = peft_rows(table).name;
      tensor.origin.trained_ids = table.table->token_adapter.ids;
    }
    tensors.push_back(std::move(tensor));
  }
  Json config = recipe.config.json();
  config.erase("quantization_config");
  std::optional<WeightFiles> adapter;
  if (recipe.adapter) adapter = WeightFiles::open_file(*recipe.adapter / adapter_weights_file);
  return {files.name,
          recipe.config.with_json(std::move(config)),
          files.generation_with_stop_tokens(),
          files.codec,
          std::move(tensors),
          tables.size() == 1,
          stored,
          std::move(adapter),
          recipe.quantization};
}

/// `model` and `adapter` are folders or Hub names.
inline ExportSource open_export_source(std::string_view model, const std::optional<Adapter>& adapter = {},
                                       const TrainOptions& options = {}) {
  return open_export_source(ModelFiles::open(model, adapter, options), options);
}

}  // namespace lathe::detail
