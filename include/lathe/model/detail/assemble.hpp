// From a recipe to a network: with its values, to run it, or with only their sizes, to plan a run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/model/detail/new_tokens.hpp>
#include <lathe/model/detail/peft.hpp>
#include <lathe/model/detail/recipe.hpp>
#include <lathe/model/detail/start.hpp>
#include <lathe/model/detail/weight_plan.hpp>
#include <lathe/model/detail/weights.hpp>
#include <lathe/model/families.hpp>

namespace lathe::detail {

/// Shapes alone, with LoRA's. What is wrong with the config or the adapter shows here, before any download.
template <Backend B>
Network<B> bare_network(const NetworkRecipe& recipe) {
  Network<B> network = make_network<B>(recipe.config);
  if (recipe.adapter) {
    attach_adapter(*recipe.adapter, network, *recipe.lora);
  } else if (recipe.lora) {
    for (const auto& linear : targeted(linears_of(network), recipe.lora->targets))
      attach_lora(*linear.layer, *recipe.lora);
  }
  if (recipe.lora) {
    for (const auto& [name, table] : token_tables(network))
      attach_trained_rows(*table, recipe.new_tokens.trained);
  }
  return network;
}

inline bool belongs_to_an_adapter(const std::string& name) {
  return name.ends_with(".lora_A.weight") || name.ends_with(".lora_B.weight") ||
         name.ends_with(".trainable_tokens_delta");
}

/// The weights that a checkpoint holds for a bare network, and the parameter that each is for.
template <Backend B>
struct BaseWeights {
  std::vector<PlannedWeight> plan;
  std::vector<Parameter<B>> parameters;
};

/// Plans the weights, turns round the layers that will hold four bits, and freezes what is not to be trained.
template <Backend B>
BaseWeights<B> prepare_base(const B& backend, const Network<B>& network, const NetworkRecipe& recipe,
                            const std::optional<WeightFiles>& files) {
  const std::vector<NamedLinear<B>> linears = linears_of(network);
  const std::vector<NamedTable<B>> tables = token_tables(network);
  std::vector<WeightSlot> slots;
  std::vector<nn::Linear<B>*> owners;
  BaseWeights<B> base;
  for (const auto& named : network.named_parameters()) {
    if (belongs_to_an_adapter(named.name)) continue;
    const auto linear = std::ranges::find_if(
        linears, [&](const auto& each) { return each.layer->weight == named.parameter; });
    nn::Linear<B>* owner = linear != linears.end() ? linear->layer : nullptr;
    slots.push_back({named.name, named.aliases, named.parameter.shape(), owner != nullptr,
                     owner != nullptr && owner->spec.transposed});
    for (const auto& [name, table] : tables) {
      if (table->weight != named.parameter) continue;
      WeightSlot& slot = slots.back();
      slot.added_rows = recipe.new_tokens.added_rows;
      slot.shape = {slot.shape.rows() - slot.added_rows, slot.shape.cols()};
      slot.has_trained_rows = !table->token_adapter.ids.empty();
    }
    owners.push_back(owner);
    base.parameters.push_back(named.parameter);
  }
  base.plan = plan_weights(recipe, std::move(slots), files, backend.element());

  for (std::size_t i = 0; i < owners.size(); ++i) {
    if (base.plan[i].held.element == Element::q4) {
      owners[i]->spec.transposed = false;
      owners[i]->weight = base.parameters[i] = Parameter<B>(base.plan[i].shape());
    }
    base.parameters[i].set_trainable(!recipe.freezes_base());
  }
  return base;
}

template <Backend B>
void start_network(const B& backend, const Network<B>& network, const ModelConfig& config, RandomKey random) {
  const StartRule rule = start_rule_of(config);
  for (const auto& named : network.named_parameters()) start_randomly(backend, named, rule, random);
  const nn::Embedding<B>& input = *token_tables(network).front().table;
  if (!input.padding) return;
  const std::vector<float> zero_row(input.weight.shape().cols());
  input.weight.set_value(
      write_floats(backend, input.weight.take_value(), *input.padding * std::ssize(zero_row), zero_row));
}

/// Gives a bare network its values. `random` starts a new LoRA, or a model from scratch.
template <Backend B>
void load_network(const B& backend, const Network<B>& network, const NetworkRecipe& recipe, RandomKey random,
                  const Log& log) {
  if (recipe.from_scratch) return start_network(backend, network, recipe.config, random);
  const WeightFiles files = WeightFiles::open_model(recipe.folder);
  const BaseWeights<B> base = prepare_base(backend, network, recipe, files);
  for (const PlannedWeight& weight : base.plan) require_sound(files, weight);
  report_unused(files, recipe.folder, base.plan, log);
  for (std::size_t i = 0; i < base.plan.size(); ++i)
    base.parameters[i].set_value(load_weight(backend, files, base.plan[i], recipe));
  for (const auto& [name, table] : token_tables(network)) {
    start_at_the_mean(backend, table->weight, recipe.new_tokens.fresh);
    start_trained_rows(backend, *table);
  }

  if (recipe.adapter) {
    load_adapter(backend, *recipe.adapter, network);
  } else {
    for (const auto& [name, layer] : adapted_layers(network))
      initialise_lora(backend, *layer, random.fork(name));
  }
}

/// The network that a load would give, with tensors of the same elements and sizes, for a back end that holds
/// no values. The files' headers say how the weights are stored, or config.json if they are not downloaded.
template <Backend B>
Network<B> outline_network(const B& backend, const NetworkRecipe& recipe) {
  Network<B> network = bare_network<B>(recipe);
  std::optional<WeightFiles> files;
  if (!recipe.from_scratch && has_all_weights(recipe.folder)) files = WeightFiles::open_model(recipe.folder);
  const BaseWeights<B> base = prepare_base(backend, network, recipe, files);
  for (std::size_t i = 0; i < base.plan.size(); ++i) {
    const auto& [element, layout] = base.plan[i].held;
    const Shape shape = base.plan[i].shape();
    base.parameters[i].set_value(element == Element::q4
                                     ? upload_quantized(backend, shape, layout, std::span<const std::byte>())
                                     : zeros(backend, element, shape));
  }
  for (const auto& [name, table] : token_tables(network)) start_trained_rows(backend, *table);
  for (const NamedLinear<B>& linear : adapted_layers(network)) {
    for (const auto& [name, factor, aliases] : peft_factors(linear))
      factor.set_value(zeros(backend, Element::f32, factor.shape()));
  }
  return network;
}

}  // namespace lathe::detail
