// A Planner's members: it opens a model, tokenises the rows, and rehearses the work until it fits.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <lathe/backend/select.hpp>
#include <lathe/data/encode.hpp>
#include <lathe/model/families.hpp>
#include <lathe/train/detail/check_options.hpp>
#include <lathe/train/detail/job.hpp>
#include <lathe/train/detail/rehearsal.hpp>
#include <lathe/train/detail/remedies.hpp>
#include <lathe/train/detail/resumed_choices.hpp>
#include <lathe/train/plan.hpp>
#include <lathe/train/runtime.hpp>

namespace lathe::detail {

/// What is resident already, in the arena that a run will use.
struct HeldBytes {
  Index spare = 0;
  Index live = 0;  // if the run's model is among it

  /// An array runtime has no arena, and its plans count from an empty device.
  template <class B>
  static HeldBytes by(const B& backend) {
    if constexpr (requires { backend.arena(); }) {
      return {backend.arena().peak_bytes() - backend.arena().live_bytes(), backend.arena().live_bytes()};
    } else {
      return {};
    }
  }
};

inline Element element_named(std::string_view precision) {
  return precision == bf16::name ? Element::bf16 : precision == fp16::name ? Element::f16 : Element::f32;
}

/// It is a template only so that a program of many files can compile it once.
template <class Meta>
class BasicPlanner {
 public:
  /// Refuses wrong settings, and policies that this build lacks. It plans for the ranks that a launcher has
  /// started, each of which must make the same calls.
  explicit BasicPlanner(TrainOptions options = {}, PolicyNames policies = {}, HostFacts host = {});
  /// For ranks that need not exist. No trainer can follow such a plan, unless its job is of that size.
  BasicPlanner(const ImaginedJob& job, TrainOptions options, PolicyNames policies, HostFacts host = {});

  Plan training(std::string_view model, const Method& method, const Dataset& data,
                const std::optional<Dataset>& held_out = {}) const;
  Plan evaluation(std::string_view model, const Method& method, const Dataset& data) const;
  /// `prompt` is the longest of `prompts`.
  Plan generation(std::string_view model, const Method& method, std::string_view prompt,
                  const GenerateOptions& generate = {}, Index prompts = 1) const;
  /// For replies to a data set's rows, or its first `most_rows`. The plan holds them as `questions()`.
  Plan answering(std::string_view model, const Method& method, const Dataset& data,
                 const GenerateOptions& generate = {}, std::optional<Index> most_rows = {}) const;

 private:
  template <class>
  friend class BasicTrainer;

  BatchLayout find_layout() const;
  ModelSource open(std::string_view model, const Method& method) const;
  EncodeRules rules_for(const ModelFiles& files) const;
  Examples tokenize(const ModelFiles& files, const Dataset& data, bool in_pairs = false) const;
  TokenizedRows rows_to_train(const ModelFiles& files, const Dataset& data,
                              const std::optional<Dataset>& held_out) const;

  Plan loading(ModelSource source, HeldBytes held) const;
  Plan over(TokenizedRows rows, const ModelFiles& files, const NetworkRecipe& recipe, HeldBytes held) const;
  static Index prompt_tokens(const ModelFiles& files, std::string_view prompt);
  static GenerationLoad generation_load(const ModelFiles& files, Index prompts, Index longest_prompt,
                                        const GenerateOptions& generate);
  Plan settle(Workload work, HeldBytes held) const;
  Choices decide_parallelism(const Machine& machine, Workload& work, const FixedChoices& fixed,
                             HeldBytes held) const;
  Choices decide_for(const Machine& machine, const Workload& work, FixedChoices fixed, HeldBytes held) const;

  static Plan with_source(Plan plan, ModelSource source);
  FlopRates rates_of(const NetworkRecipe& recipe) const;

  TrainOptions options_;
  PolicyNames policies_;
  HostFacts host_;
  Ranks ranks_;
  Ranks planned_for_;  // those, or imagined ones, as the cores of one process are
  BatchLayout layout_;
};

template <class Meta>
BasicPlanner<Meta>::BasicPlanner(TrainOptions options, PolicyNames policies, HostFacts host)
    : policies_(std::move(policies)), host_(std::move(host)) {
  with_policies(policies_, [](auto /*triple*/) {});
  planned_for_ = ranks_ = ranks_under(policies_.parallelism, options.ddp_timeout);
  options_ = as_heard_on(ranks_, std::move(options));
  layout_ = find_layout();
  if (layout_.cores > 1) planned_for_ = ranks_for_cores(layout_.cores, options_);
  check(options_, planned_for_.size());
}

template <class Meta>
BasicPlanner<Meta>::BasicPlanner(const ImaginedJob& job, TrainOptions options, PolicyNames policies,
                                 HostFacts host)
    : options_(std::move(options)),
      policies_(std::move(policies)),
      host_(std::move(host)),
      planned_for_(imagined_ranks(job)) {
  const std::string& name = policies_.parallelism;
  const bool has_many = name == DDP::name || name == FSDP::name;  // which any build can plan
  with_policies({policies_.device, policies_.precision, has_many ? "auto" : name}, [](auto /*triple*/) {});
  if (name == Single::name && job.world_size > 1)
    throw InputError(cat("the parallelism single has one rank, not ", job.world_size, "; use ddp or fsdp"));
  layout_ = find_layout();
  check(options_, job.world_size);
}

template <class Meta>
BatchLayout BasicPlanner<Meta>::find_layout() const {
  arrays::require_something_to_emulate(policies_.device, options_.emulate);
  Machine machine;
  arrays::add_devices(machine, policies_.device, policies_.parallelism, options_.emulate);
  return machine.accelerators.empty() ? BatchLayout() : machine.accelerators.front().layout;
}

template <class Meta>
Plan BasicPlanner<Meta>::training(std::string_view model, const Method& method, const Dataset& data,
                                  const std::optional<Dataset>& held_out) const {
  return ranks_.together([&] {
    ModelSource source = open(model, method);
    const NetworkRecipe recipe = source.files.recipe(source.new_lora);
    recipe.require_trainable();
    Plan plan = over(rows_to_train(source.files, data, held_out), source.files, recipe, {});
    return with_source(std::move(plan), std::move(source));
  });
}

template <class Meta>
Plan BasicPlanner<Meta>::evaluation(std::string_view model, const Method& method, const Dataset& data) const {
  return ranks_.together([&] {
    ModelSource source = open(model, method);
    Plan plan = over({.evaluated = tokenize(source.files, data)}, source.files,
                     source.files.recipe(source.new_lora), {});
    return with_source(std::move(plan), std::move(source));
  });
}

template <class Meta>
Plan BasicPlanner<Meta>::generation(std::string_view model, const Method& method, std::string_view prompt,
                                    const GenerateOptions& generate, Index prompts) const {
  return ranks_.together([&] {
    generate.check();
    ModelSource source = open(model, method);
    const Workload work{
        .recipe = source.files.recipe(source.new_lora),
        .generation = generation_load(source.files, prompts, prompt_tokens(source.files, prompt), generate)};
    return with_source(settle(work, {}), std::move(source));
  });
}

template <class Meta>
Plan BasicPlanner<Meta>::answering(std::string_view model, const Method& method, const Dataset& data,
                                   const GenerateOptions& generate, std::optional<Index> most_rows) const {
  return ranks_.together([&] {
    generate.check();
    if (most_rows && *most_rows < 1) throw InputError(cat("rows must be at least 1, got ", *most_rows));
    ModelSource source = open(model, method);
    auto asked = std::make_shared<const std::vector<Question>>(
        questions(data, source.files.required_codec(), {options_.skip_bad_rows, options_.log}, most_rows,
                  make_network<Meta>(source.files.config).max_positions() - 1));
    Index longest = 0;
    for (const Question& question : *asked)
      longest = std::max<Index>(longest, std::ssize(question.prompt_ids));
    Plan plan = settle({.recipe = source.files.recipe(source.new_lora),
                        .generation = generation_load(source.files, std::ssize(*asked), longest, generate)},
                       {});
    plan.questions_ = std::move(asked);
    return with_source(std::move(plan), std::move(source));
  });
}

/// Generation itself refuses what is wrong with a prompt.
template <class Meta>
Index BasicPlanner<Meta>::prompt_tokens(const ModelFiles& files, std::string_view prompt) {
  constexpr Index template_tokens = 64;  // more than a chat template usually adds
  const TextCodec& codec = files.required_codec();
  return template_tokens + (first_invalid_utf8(prompt) ? 0 : std::ssize(codec.encode_text(prompt)));
}

template <class Meta>
GenerationLoad BasicPlanner<Meta>::generation_load(const ModelFiles& files, Index prompts,
                                                   Index longest_prompt, const GenerateOptions& generate) {
  const Index positions = make_network<Meta>(files.config).max_positions();
  return {.prompts = std::min(prompts, generate.batch_size),
          .longest_prompt = std::min(longest_prompt, positions - 1),
          .reply_tokens = std::min(generate.max_new_tokens, positions),
          .sampling = sampling_of(generate)};
}

template <class Meta>
ModelSource BasicPlanner<Meta>::open(std::string_view model, const Method& method) const {
  std::optional<Lora> lora;
  std::optional<Adapter> adapter;
  if (const auto* given = std::get_if<Lora>(&method)) check(lora.emplace(*given));
  if (const auto* given = std::get_if<Adapter>(&method)) adapter = *given;
  std::optional<ModelFiles> files;
  leaders_first(ranks_, [&] { files = ModelFiles::open(model, adapter, options_); });
  ModelSource source{*std::move(files), std::move(lora)};
  if (const auto* given = std::get_if<Quantized>(&method)) source.files.quantization = given->quantization;
  return source;
}

template <class Meta>
EncodeRules BasicPlanner<Meta>::rules_for(const ModelFiles& files) const {
  const Network<Meta> network = make_network<Meta>(files.config);
  return {.max_length = max_length_for(options_, network.max_positions()),
          .vocab_size = network.vocabulary(),
          .train_on = options_.train_on,
          .split_long_texts = packs_rows(options_),
          .skip_bad_rows = options_.skip_bad_rows,
          .cache_dir = options_.cache_dir.value_or(default_cache_dir()),
          .log = options_.log};
}

template <class Meta>
Examples BasicPlanner<Meta>::tokenize(const ModelFiles& files, const Dataset& data, bool in_pairs) const {
  EncodeRules rules = rules_for(files);
  rules.pairs = in_pairs;
  if (in_pairs && (packs_rows(options_) || options_.train_on != TrainOn::assistant)) {
    throw InputError(cat(packs_rows(options_) ? "packing" : "train_on",
                         " has no effect on pairs, of which each answer is scored whole and alone"));
  }
  Examples examples;
  leaders_first(ranks_, [&] { examples = encode(data, files.codec, rules); });
  if (ranks_.size() > 1) {
    std::string hashes;
    for (const StoredRows& part : parts_of(examples)) hashes += part.store->content_hash();
    require_the_same(ranks_, cat("tokens from ", data.name()), hashes);
  }
  const bool has_chats = examples.report().has_chats;
  if (!has_chats && (options_.train_on == TrainOn::last || options_.chat_template)) {
    options_.log(cat(data.name(), ": holds no chats, so ",
                     options_.chat_template ? "chat_template" : "train_on last",
                     " changes none of its tokens"));
  }
  if (has_chats && !files.codec->has_own_template()) {
    options_.log(
        cat(files.name, " has no chat template, so chats take the plain one (User: ... Assistant: ...)"));
  }
  return examples;
}

template <class Meta>
TokenizedRows BasicPlanner<Meta>::rows_to_train(const ModelFiles& files, const Dataset& data,
                                                const std::optional<Dataset>& held_out) const {
  const bool splits = options_.val_set_size > 0;
  if (splits && held_out) throw InputError("give val_set_size or evaluation data, not both");
  if (!splits && !held_out) require_nothing_to_evaluate(options_);
  const bool in_pairs = needs_of(options_).pairs;
  TokenizedRows rows{.trained = tokenize(files, data, in_pairs), .max_length = rules_for(files).max_length};
  if (held_out) rows.evaluated = tokenize(files, *held_out, in_pairs);
  if (splits) {  // only now, so that every held-out row is usable
    std::tie(rows.trained, rows.evaluated) =
        rows.trained.split(held_out_rows(options_, rows.trained.size()), options_.seed);
  }
  return rows;
}

/// The least that the model can take: with its training state, if it is plainly going to be trained.
template <class Meta>
Plan BasicPlanner<Meta>::loading(ModelSource source, HeldBytes held) const {
  Workload work{source.files.recipe(source.new_lora)};
  const bool trains =
      source.new_lora || (!options_.output_dir.empty() && (work.recipe.lora || !work.recipe.is_quantized()));
  (trains ? work.steps : work.evaluated).push_back({{.tokens = 2, .targets = 1}});
  work.freeze = options_.freeze;
  work.optim = options_.optim;
  work.extensions = options_.extensions;
  require_the_same_settings(ranks_, options_, policies_, work.recipe);
  BasicPlanner least = *this;
  least.options_ = {.fsdp_hybrid = options_.fsdp_hybrid,
                    .fsdp_group_size = options_.fsdp_group_size,
                    .max_memory = options_.max_memory,
                    .emulate = options_.emulate};
  return with_source(least.settle(work, held), std::move(source));
}

template <class Meta>
Plan BasicPlanner<Meta>::over(TokenizedRows rows, const ModelFiles& files, const NetworkRecipe& recipe,
                              HeldBytes held) const {
  Workload work{.recipe = recipe,
                .evaluated = groups_to_plan(rows.evaluated),
                .batching{options_, rows.max_length, planned_for_.size(), layout_}};
  // Whichever rows come, a line has room for the longest.
  const auto add_longest = [&](std::vector<RowSizes>& groups, const Examples& examples) {
    const Index longest = examples.report().longest_row;
    if (work.batching.layout.has_fixed_shapes() && !groups.empty())
      groups.push_back({{longest, longest - 1}});
  };
  add_longest(work.evaluated, rows.evaluated);
  if (!rows.trained.empty()) {
    rows.sampler.emplace(rows.trained, work.batching.sampler);
    work.steps = steps_to_plan(rows.trained, *rows.sampler, options_, planned_for_.size());
    add_longest(work.steps, rows.trained);
    work.freeze = options_.freeze;
    work.optim = options_.optim;
    work.extensions = options_.extensions;
    work.objective = objective_of<Meta>(options_);
    work.longest_answer = rows.trained.report().longest_row;
    if (!rows.evaluated.empty())
      work.longest_answer = std::max(work.longest_answer, rows.evaluated.report().longest_row);
    Index longest = 0;
    for (const std::string& prompt : options_.sample_prompts)
      longest = std::max(longest, prompt_tokens(files, prompt));
    if (longest > 0) work.generation = generation_load(files, 1, longest, {sample_tokens_for(options_)});
    if (!options_.learning_rates.empty()) {  // so that a wrong pattern is refused before any download
      const auto parameters = outline_network(Meta(Element::f32), recipe).named_parameters();
      apply_freeze(parameters, options_.freeze);
      peak_rates(parameters, options_.learning_rates, peak_learning_rate(options_, recipe.lora.has_value()));
    }
  }
  Plan plan = settle(work, held);
  plan.rows_ = std::make_shared<const TokenizedRows>(std::move(rows));
  return plan;
}

template <class Meta>
Plan BasicPlanner<Meta>::settle(Workload work, HeldBytes held) const {
  require_the_same_settings(ranks_, options_, policies_, work.recipe);
  FixedChoices fixed = runtime_choices();
  if (policies_.device != "auto") fixed.device = policies_.device;
  if (policies_.precision != "auto") fixed.precision = policies_.precision;
  fixed.micro_batch_tokens = options_.micro_batch_tokens;
  if (!work.steps.empty()) fixed.recompute = options_.recompute;
  fixed.max_memory = options_.max_memory;

  Machine machine = describe_host(host_);
  arrays::add_devices(machine, policies_.device, policies_.parallelism, options_.emulate);
  machine = machine_of_a_rank(machine, planned_for_);
  held = {least_of(ranks_, held.spare), least_of(ranks_, held.live)};
  if (fixed.threads) fixed.threads->value = static_cast<int>(least_of(ranks_, fixed.threads->value));
  if (const int sharers = ranks_on_this_node(planned_for_);
      ranks_.size() == 1 && sharers > layout_.cores && fixed.threads && fixed.threads->reason != as_asked)
    fixed.threads = {std::max(1, fixed.threads->value / sharers), "a rank's share of the cores"};
  const auto decider = [&](const Workload& some_work, const FixedChoices& some_fixed) {
    return decide_for(machine, some_work, some_fixed, held);
  };
  const ResumedChoices resumed(options_, /*trains=*/!work.steps.empty(), fixed, ranks_);
  Plan plan(resumed.explained(decide_parallelism(machine, work, resumed.fixed(), held)));
  if (plan.world_size > 1 && !work.steps.empty()) {
    const Index passes =
        std::ssize(passes_of(work.steps.front(), work.batching.training_pass(plan.micro_batch_tokens.value)));
    plan.traffic = traffic_of(Meta(element_named(plan.precision.value)), work, plan.recompute.value, passes);
  }
  if (!plan.fits) plan.remedies_ = find_remedies(work, resumed.fixed(), decider);
  return plan;
}

/// DDP sends the least, so `auto` takes it unless it lacks the memory to run at full speed.
template <class Meta>
Choices BasicPlanner<Meta>::decide_parallelism(const Machine& machine, Workload& work,
                                               const FixedChoices& fixed, HeldBytes held) const {
  const auto under = [&](std::string_view name, std::string reason) {
    work.nodes = planned_for_.nodes();
    work.shard_ranks = shard_ranks_for(name, options_, planned_for_);
    Choices choices = decide_for(machine, work, fixed, held);
    choices.parallel = {std::string(name), std::move(reason)};
    choices.world_size = planned_for_.size();
    choices.shard_ranks = work.shard_ranks;
    return choices;
  };
  if (policies_.parallelism != "auto") return under(policies_.parallelism, as_asked);
  if (planned_for_.size() == 1) return under(Single::name, Choices().parallel.reason);
  if (shards_in_groups(options_)) return under(FSDP::name, "its groups were asked for");

  Choices copies = under(DDP::name, "a copy of the model fits on each rank");
  const Choices fastest = preferred_choices(machine, fixed);
  const bool is_slowed =
      copies.recompute.value > fastest.recompute.value || copies.precision.value != fastest.precision.value;
  if (copies.fits && !is_slowed) return copies;
  return under(FSDP::name,
               copies.fits ? "ddp would fit only with slower choices"
                           : cat("ddp would not fit: it needs ", memory_text(copies.memory.peak_bytes())));
}

template <class Meta>
Choices BasicPlanner<Meta>::decide_for(const Machine& machine, const Workload& work, FixedChoices fixed,
                                       HeldBytes held) const {
  if (work.steps.empty()) fixed.recompute = Recompute::none;

  // Sizes of pass often give the same script, which then runs only once.
  using Rehearsal = std::tuple<Element, Recompute, Script>;
  std::map<Index, Script> scripts;
  std::vector<std::pair<Rehearsal, MemoryEstimate>> known;
  Choices decided = decide(machine, fixed, [&](const Choices& choices) {
    const Index tokens = choices.micro_batch_tokens.value;
    // Not a temporary, to which GCC 14 would warn that `device` refers.
    const std::optional<std::string> kind = choices.device.value;
    const DeviceInfo& device = choose_device(machine, kind);
    if (!scripts.contains(tokens)) scripts.emplace(tokens, script_for(work, tokens, own_measure(device)));
    const Element element = element_named(choices.precision.value);
    // Such a compiler sees that the cheap recomputations repeat the forward pass, and decides for itself.
    const bool is_ignored = device.fuses_ops && choices.recompute.value == Recompute::cheap;
    const Recompute recompute = is_ignored ? Recompute::none : choices.recompute.value;
    const Rehearsal wanted{element, recompute, scripts.at(tokens)};
    for (const auto& [rehearsal, memory] : known) {
      if (rehearsal == wanted) return memory;
    }
    MemoryEstimate memory = rehearse(Meta(element, device), work, scripts.at(tokens), recompute);
    const Index reused = held.spare + std::min(held.live, memory.weights);  // any more is another model's
    memory.process =
        bytes_beside_tensors(machine, device, choices.threads.value, reused, work.nodes.size() > 1);
    // A machine that has the weights already knows their types, which the others take from the config.
    memory = std::ranges::max(ranks_.all_gather(memory), {}, &MemoryEstimate::peak_bytes);
    known.emplace_back(wanted, memory);
    return memory;
  });
  if (work.steps.empty()) decided.recompute.reason = "there is no backward pass";
  return decided;
}

template <class Meta>
Plan BasicPlanner<Meta>::with_source(Plan plan, ModelSource source) {
  plan.source_ = std::make_shared<const ModelSource>(std::move(source));
  return plan;
}

template <class Meta>
FlopRates BasicPlanner<Meta>::rates_of(const NetworkRecipe& recipe) const {
  return flop_rates(Meta(Element::f32), recipe, options_.freeze);
}

}  // namespace lathe::detail
