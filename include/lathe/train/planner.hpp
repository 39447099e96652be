// Plans a run from the model's config and the data. It neither downloads nor loads weights.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <lathe/backend/select.hpp>
#include <lathe/data/encode.hpp>
#include <lathe/model/families.hpp>
#include <lathe/train/detail/rehearsal.hpp>
#include <lathe/train/detail/remedies.hpp>
#include <lathe/train/plan.hpp>
#include <lathe/train/runtime.hpp>

namespace lathe {

/// What `auto` takes on that machine while memory is no obstacle.
inline Choices default_choices(const Machine& machine) {
  return detail::preferred_choices(machine, detail::runtime_choices());
}

namespace detail {

/// What is resident already, in the arena that a run will use.
struct HeldBytes {
  Index spare = 0;
  Index live = 0;  // if the run's model is among it

  static HeldBytes in(const Arena& arena) {
    return {arena.peak_bytes() - arena.live_bytes(), arena.live_bytes()};
  }
};

/// It is a template only so that a program of many files can compile it once.
template <class Meta>
class BasicPlanner {
 public:
  /// Refuses wrong settings, and policies that this build lacks.
  explicit BasicPlanner(TrainOptions options = {}, PolicyNames policies = {}, HostFacts host = {});

  Plan training(std::string_view model, const Method& method, const Dataset& data,
                const std::optional<Dataset>& held_out = {}) const;
  Plan evaluation(std::string_view model, const Method& method, const Dataset& data) const;
  Plan generation(std::string_view model, const Method& method, std::string_view prompt,
                  const GenerateOptions& generate = {}) const;

 private:
  template <class, class, class>
  friend class lathe::Trainer;

  ModelSource open(std::string_view model, const Method& method) const;
  std::vector<Example> tokenize(const ModelFiles& files, const Dataset& data) const;
  TokenizedRows rows_to_train(const ModelFiles& files, const Dataset& data,
                              const std::optional<Dataset>& held_out) const;

  Plan loading(ModelSource source, HeldBytes held) const;
  Plan over(TokenizedRows rows, const NetworkRecipe& recipe, HeldBytes held) const;
  Plan settle(const Workload& work, HeldBytes held) const;
  Choices decide_for(const Machine& machine, const Workload& work, FixedChoices fixed, HeldBytes held) const;

  static Plan with_source(Plan plan, ModelSource source);
  static FlopRates rates_of(const NetworkRecipe& recipe);

  TrainOptions options_;
  PolicyNames policies_;
  HostFacts host_;
};

template <class Meta>
BasicPlanner<Meta>::BasicPlanner(TrainOptions options, PolicyNames policies, HostFacts host)
    : options_(std::move(options)), policies_(std::move(policies)), host_(std::move(host)) {
  check(options_);
  with_policies(policies_, [](auto /*triple*/) {});
}

template <class Meta>
Plan BasicPlanner<Meta>::training(std::string_view model, const Method& method, const Dataset& data,
                                  const std::optional<Dataset>& held_out) const {
  ModelSource source = open(model, method);
  const NetworkRecipe recipe = source.files.recipe(source.new_lora);
  recipe.require_trainable();
  Plan plan = over(rows_to_train(source.files, data, held_out), recipe, {});
  return with_source(std::move(plan), std::move(source));
}

template <class Meta>
Plan BasicPlanner<Meta>::evaluation(std::string_view model, const Method& method, const Dataset& data) const {
  ModelSource source = open(model, method);
  Plan plan = over({.evaluated = tokenize(source.files, data)}, source.files.recipe(source.new_lora), {});
  return with_source(std::move(plan), std::move(source));
}

template <class Meta>
Plan BasicPlanner<Meta>::generation(std::string_view model, const Method& method, std::string_view prompt,
                                    const GenerateOptions& generate) const {
  constexpr Index template_tokens = 64;  // more than a chat template usually adds
  ModelSource source = open(model, method);
  const TextCodec& codec = source.files.required_codec();
  // Generation itself refuses what is wrong with the prompt or the options.
  const Index length = first_invalid_utf8(prompt) ? 0 : std::ssize(codec.encode_text(prompt));
  const Index positions = make_network<Meta>(source.files.config).max_positions();
  Plan plan = settle({.recipe = source.files.recipe(source.new_lora),
                      .prompt_tokens = std::min(length + template_tokens, positions - 1),
                      .reply_tokens = std::min(std::max<Index>(generate.max_new_tokens, 1), positions)},
                     {});
  return with_source(std::move(plan), std::move(source));
}

template <class Meta>
ModelSource BasicPlanner<Meta>::open(std::string_view model, const Method& method) const {
  std::optional<Lora> lora;
  std::optional<Adapter> adapter;
  if (const auto* given = std::get_if<Lora>(&method)) check(lora.emplace(*given));
  if (const auto* given = std::get_if<Adapter>(&method)) adapter = *given;
  ModelSource source{ModelFiles::open(model, adapter, options_), std::move(lora)};
  if (const auto* given = std::get_if<Quantized>(&method)) source.files.quantization = given->quantization;
  return source;
}

template <class Meta>
std::vector<Example> BasicPlanner<Meta>::tokenize(const ModelFiles& files, const Dataset& data) const {
  const Network<Meta> network = make_network<Meta>(files.config);
  if (files.codec && data.has_chats() && !files.codec->has_own_template())
    options_.log(
        cat(files.name, " has no chat template, so chats take the plain one (User: ... Assistant: ...)"));
  return encode(data, files.codec,
                {max_length_for(options_, network.max_positions()), network.vocabulary(),
                 options_.skip_bad_rows, options_.log});
}

template <class Meta>
TokenizedRows BasicPlanner<Meta>::rows_to_train(const ModelFiles& files, const Dataset& data,
                                                const std::optional<Dataset>& held_out) const {
  const bool splits = options_.val_set_size > 0;
  if (splits && held_out) throw InputError("give val_set_size or evaluation data, not both");
  if (!splits && !held_out && (options_.eval_steps > 0 || options_.per_device_eval_batch_size)) {
    throw InputError(cat(options_.eval_steps > 0 ? "eval_steps" : "per_device_eval_batch_size",
                         " has no effect without val_set_size or evaluation data"));
  }
  TokenizedRows rows{.trained = tokenize(files, data), .has_chats = data.has_chats()};
  if (held_out) rows.evaluated = tokenize(files, *held_out);
  if (splits) {  // only now, so that every held-out row is usable
    std::tie(rows.trained, rows.evaluated) =
        split_rows(std::move(rows.trained), options_.val_set_size, options_.seed, data.name());
  }
  return rows;
}

/// The least that the model can take: with its training state, if it is plainly going to be trained.
template <class Meta>
Plan BasicPlanner<Meta>::loading(ModelSource source, HeldBytes held) const {
  Workload work{source.files.recipe(source.new_lora)};
  const bool trains =
      source.new_lora || (!options_.output_dir.empty() && (work.recipe.lora || !work.recipe.is_quantized()));
  (trains ? work.trained : work.evaluated).push_back({.tokens = 2, .targets = 1});
  const BasicPlanner one_step({.max_steps = 1, .max_memory = options_.max_memory}, policies_, host_);
  return with_source(one_step.settle(work, held), std::move(source));
}

template <class Meta>
Plan BasicPlanner<Meta>::over(TokenizedRows rows, const NetworkRecipe& recipe, HeldBytes held) const {
  Plan plan = settle({recipe, sizes_of(rows.trained), sizes_of(rows.evaluated)}, held);
  plan.rows_ = std::make_shared<const TokenizedRows>(std::move(rows));
  return plan;
}

template <class Meta>
Plan BasicPlanner<Meta>::settle(const Workload& work, HeldBytes held) const {
  FixedChoices fixed = runtime_choices();
  if (policies_.device != "auto") fixed.device = policies_.device;
  if (policies_.precision != "auto") fixed.precision = policies_.precision;
  fixed.micro_batch_tokens = options_.micro_batch_tokens;
  if (!work.trained.empty()) fixed.recompute = options_.recompute;
  fixed.max_memory = options_.max_memory;

  const Machine machine = describe_host(host_);
  const auto decider = [&](const Workload& some_work, const FixedChoices& some_fixed) {
    return decide_for(machine, some_work, some_fixed, held);
  };
  Plan plan(decider(work, fixed));
  plan.parallelism_ = policies_.parallelism;
  if (!plan.fits) plan.remedies_ = find_remedies(work, fixed, decider);
  return plan;
}

template <class Meta>
Choices BasicPlanner<Meta>::decide_for(const Machine& machine, const Workload& work, FixedChoices fixed,
                                       HeldBytes held) const {
  if (work.trained.empty()) fixed.recompute = Recompute::none;

  // Sizes of pass often give the same script, which then runs only once.
  using Rehearsal = std::tuple<Element, Recompute, Script>;
  std::map<Index, Script> scripts;
  std::vector<std::pair<Rehearsal, MemoryEstimate>> known;
  Choices decided = decide(machine, fixed, [&](const Choices& choices) {
    const Index tokens = choices.micro_batch_tokens.value;
    if (!scripts.contains(tokens)) scripts.emplace(tokens, script_for(work, options_, tokens));
    const Element element = choices.precision.value == bf16::name   ? Element::bf16
                            : choices.precision.value == fp16::name ? Element::f16
                                                                    : Element::f32;
    const Rehearsal wanted{element, choices.recompute.value, scripts.at(tokens)};
    for (const auto& [rehearsal, memory] : known) {
      if (rehearsal == wanted) return memory;
    }
    MemoryEstimate memory = rehearse(Meta(element), work, scripts.at(tokens), choices.recompute.value);
    const Index reused = held.spare + std::min(held.live, memory.weights);  // any more is another model's
    memory.process =
        std::max<Index>(machine.resident_bytes - reused, 0) + choices.threads.value * cpu_scratch_bytes;
    known.emplace_back(wanted, memory);
    return memory;
  });
  if (work.trained.empty()) decided.recompute.reason = "there is no backward pass";
  return decided;
}

template <class Meta>
Plan BasicPlanner<Meta>::with_source(Plan plan, ModelSource source) {
  plan.source_ = std::make_shared<const ModelSource>(std::move(source));
  return plan;
}

template <class Meta>
FlopRates BasicPlanner<Meta>::rates_of(const NetworkRecipe& recipe) {
  return flop_rates(Meta(Element::f32), recipe);
}

}  // namespace detail

/// `Planner(options, policies)` settles `auto` before there is a Trainer, whose type depends on the answer.
using Planner = detail::BasicPlanner<MetaBackend>;

}  // namespace lathe
