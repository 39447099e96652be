// From a recipe to a network: with its values, to run it, or with only their sizes, to plan a run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/model/detail/lora_sites.hpp>
#include <lathe/model/detail/modules_to_save.hpp>
#include <lathe/model/detail/new_tokens.hpp>
#include <lathe/model/detail/peft.hpp>
#include <lathe/model/detail/recipe.hpp>
#include <lathe/model/detail/start.hpp>
#include <lathe/model/detail/weight_plan.hpp>
#include <lathe/model/detail/weights.hpp>
#include <lathe/model/families.hpp>

namespace lathe::detail {

/// New tokens train in rows of their own, in each table that the adapter does not train in some other way.
/// PEFT cannot load such rows beside another way, not even in the table that shares their weight.
template <Backend B>
void attach_new_tokens(const Network<B>& network, const NetworkRecipe& recipe) {
  const std::vector<nn::NamedParameter<B>> saved = saved_parameters(network, *recipe.lora);
  const auto trains = [&](const NamedTable<B>& named) {
    return named.table->has_lora() || is_among(saved, named.table->weight);
  };
  const std::vector<NamedTable<B>> tables = token_tables(network);
  const NamedTable<B>& input = tables.front();
  const NamedTable<B> head = head_of(network);
  for (const NamedTable<B>& named : tables) {
    if (trains(named) && !named.table->token_adapter.ids.empty()) {
      throw InputError(cat(recipe.adapter->string(), ": trains ", named.name, " by \"", trained_tokens_key,
                           "\" and in another way too"));
    }
    if (!trains(named)) attach_trained_rows(*named.table, recipe.new_tokens.trained);
  }
  const bool has_new_tokens = !recipe.new_tokens.trained.empty() || !adapted_tables(network).empty();
  if (has_new_tokens && ties_head(recipe.config) && trains(input) != trains(head)) {
    throw InputError(
        cat("the new tokens need both ", last_part(input.name), " and ", last_part(head.name),
            ", which this model ties; name both among the LoRA's targets or modules_to_save, or neither"));
  }
}

/// Shapes alone, with LoRA's. What is wrong with the config or the adapter shows here, before any download.
template <Backend B>
Network<B> bare_network(const NetworkRecipe& recipe) {
  Network<B> network = make_network<B>(recipe.config);
  if (!recipe.lora) return network;
  const Lora& lora = *recipe.lora;
  if (!recipe.adapter) check_modules_to_save(network, lora);
  untie_saved_weights(network, lora);
  if (recipe.adapter) {
    attach_adapter(network, recipe);
  } else {
    for (const LoraSite<B>& site :
         targeted(lora_sites(network), lora.targets, saved_parameters(network, lora)))
      attach_lora(site, lora);
  }
  attach_new_tokens(network, recipe);
  return network;
}

/// Adds what a table with a row for each token needs.
template <Backend B>
void fit_slot_to_tokens(WeightSlot& slot, const nn::Embedding<B>& table, const NetworkRecipe& recipe) {
  slot.added_rows = recipe.new_tokens.added_rows;
  slot.shape = {slot.shape.rows() - slot.added_rows, slot.shape.cols()};
  if (!slot.replacements.empty()) slot.replacement_rows = recipe.whole_tensors.at(slot.replacements.front());
  slot.fresh_rows = recipe.new_tokens.fresh;
  std::erase_if(slot.fresh_rows, [&](TokenId id) { return id < slot.replacement_rows; });
  slot.is_changed = !table.token_adapter.ids.empty() || !slot.replacements.empty() ||
                    (recipe.lora && !slot.fresh_rows.empty());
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
  const auto saved = saved_parameters(network, recipe.lora.value_or(Lora{}));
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
    WeightSlot& slot = slots.back();
    slot.is_saved = is_among(saved, named.parameter);
    slot.replacements = replacements_of(recipe, named);
    for (std::size_t i = 0; i < tables.size(); ++i) {
      if (tables[i].table->weight != named.parameter) continue;
      fit_slot_to_tokens(slot, *tables[i].table, recipe);
      // Two that the adapter has parted are one in the checkpoint, under either name.
      if (tables.size() == 2 && ties_head(recipe.config))
        slot.aliases.push_back(tables[1 - i].name + ".weight");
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
    base.parameters[i].set_trainable(!recipe.freezes_base() || base.plan[i].slot.is_saved);
  }
  return base;
}

template <Backend B>
void start_network(const B& backend, const Network<B>& network, const ModelConfig& config, RandomKey random,
                   Sharder<B>& sharder) {
  const StartRule rule = start_rule_of(config);
  const nn::Embedding<B>& input = *token_tables(network).front().table;
  for (const auto& named : network.named_parameters()) {
    start_randomly(backend, named, rule, random);
    if (named.parameter == input.weight && input.padding) {
      const std::vector<float> zero_row(input.weight.shape().cols());
      input.weight.set_value(
          write_floats(backend, input.weight.take_value(), *input.padding * std::ssize(zero_row), zero_row));
    }
    sharder.cut(named.parameter);
  }
}

/// Gives each weight its value: `own(i)` of this rank's shard alone where that will do, and otherwise
/// `whole(i)`, which is cut before the next one loads.
template <Backend B, class Own, class Whole>
void fill_base(const B& backend, const Network<B>& network, const BaseWeights<B>& base, Sharder<B>& sharder,
               const Own& own, const Whole& whole) {
  const std::vector<NamedTable<B>> tables = token_tables(network);
  for (std::size_t i = 0; i < base.plan.size(); ++i) {
    const Parameter<B>& parameter = base.parameters[i];
    if (is_loaded_as_stored(base.plan[i])) {
      sharder.lay_out(parameter);
      parameter.set_own_value(own(i));
      continue;
    }
    whole(i);
    for (const auto& [name, table] : tables) {
      if (table->weight == parameter) start_trained_rows(backend, *table);
    }
    sharder.cut(parameter, base.plan[i].held.layout.bytes());
  }
}

/// The files of a recipe, and what each of a bare network's weights is in them, once that is found sound.
template <Backend B>
struct CheckedWeights {
  WeightFiles files;
  std::optional<WeightFiles> adapter{};
  BaseWeights<B> base;

  CheckedWeights(const B& backend, const Network<B>& network, const NetworkRecipe& recipe, const Log& log)
      : files(WeightFiles::open_model(recipe.folder)), base(prepare_base(backend, network, recipe, files)) {
    if (recipe.adapter) adapter = WeightFiles::open_file(*recipe.adapter / adapter_weights_file);
    for (const PlannedWeight& weight : base.plan) require_sound(files, adapter, weight);
    report_unused(files, recipe.folder, base.plan, log);
  }
};

/// Gives a bare network its values. `random` starts a new LoRA, or a model from scratch.
template <Backend B>
void load_network(const B& backend, const Network<B>& network, const NetworkRecipe& recipe, RandomKey random,
                  const Log& log, const Mesh& mesh = {}) {
  Sharder<B> sharder(backend, mesh);
  if (recipe.from_scratch) {
    start_network(backend, network, recipe.config, random, sharder);
    return distribute(backend, mesh, sharder, network);
  }
  const CheckedWeights<B> checked(backend, network, recipe, log);
  const BaseWeights<B>& base = checked.base;
  const auto own = [&](std::size_t i) {
    const Shape shape = base.parameters[i].own_shape();
    return load_floats(backend, checked.files, base.plan[i].stored.tensor, base.plan[i].held.element, shape,
                       shape.elements(), base.parameters[i].own_offset());
  };
  fill_base(backend, network, base, sharder, own, [&](std::size_t i) {
    base.parameters[i].set_value(load_weight(backend, checked.files, checked.adapter, base.plan[i], recipe));
    start_at_the_mean(backend, base.parameters[i], base.plan[i].slot.fresh_rows);
  });

  if (checked.adapter) {
    load_adapter(backend, *checked.adapter, network);
  } else {
    for (const LoraSite<B>& site : adapted_sites(network))
      initialise_lora(backend, site, random.fork(site.name));
  }
  distribute(backend, mesh, sharder, network);
}

/// The network that a load would give, with tensors of the same elements and sizes, for a back end that holds
/// no values. The files' headers say how the weights are stored, or config.json if they are not downloaded.
template <Backend B>
Network<B> outline_network(const B& backend, const NetworkRecipe& recipe, const Mesh& mesh = {}) {
  Network<B> network = bare_network<B>(recipe);
  std::optional<WeightFiles> files;
  if (!recipe.from_scratch && has_all_weights(recipe.folder)) files = WeightFiles::open_model(recipe.folder);
  const BaseWeights<B> base = prepare_base(backend, network, recipe, files);
  Sharder<B> sharder(backend, mesh);
  const auto own = [&](std::size_t i) {
    return zeros(backend, base.plan[i].held.element, base.parameters[i].own_shape());
  };
  fill_base(backend, network, base, sharder, own, [&](std::size_t i) {
    const auto& [element, layout] = base.plan[i].held;
    const Shape shape = base.plan[i].shape();
    base.parameters[i].set_value(element == Element::q4
                                     ? upload_quantized(backend, shape, layout, std::span<const std::byte>())
                                     : zeros(backend, element, shape));
  });
  for (const LoraSite<B>& site : adapted_sites(network)) {
    for (const auto& [name, factor, aliases] : peft_factors(site))
      factor.set_value(zeros(backend, Element::f32, factor.shape()));
  }
  distribute(backend, mesh, sharder, network);
  return network;
}

}  // namespace lathe::detail
