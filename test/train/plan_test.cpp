// Plans against the runs that follow them, refusals, and what a step reports of its work.
#include <sstream>
#include <tuple>

#include "support/errors.hpp"
#include "support/mock_host.hpp"
#include "support/models.hpp"

namespace lathe::test::plan_test {
namespace {

using testing::HasSubstr;

constexpr Index gib = 1 << 30;

const Json llama_7b{{"model_type", "llama"}, {"hidden_size", 4096},     {"intermediate_size", 11008},
                    {"vocab_size", 32000},   {"num_hidden_layers", 32}, {"num_attention_heads", 32},
                    {"dtype", "float16"}};

/// A model with a config and no weights: whatever succeeds with it has read none.
struct ConfigOnly {
  TempDir folder;
  std::string name = folder.path().string();

  explicit ConfigOnly(const Json& config) { folder.write("config.json", config.dump()); }
};

Dataset blank_data(std::size_t rows, Index length) {
  return Dataset::from_examples(detail::blank_rows(detail::RowSizes(rows, {length, length - 1})));
}

template <class Precision>
void expect_the_planned_tensors(const std::string& folder, const Method& method,
                                const TrainOptions& options) {
  const Trainer<Cpu, Precision> trainer(quiet(options));
  const Plan plan = trainer.plan(folder, method, uneven_rows());
  {
    auto model = trainer.load(plan);
    trainer.fit(model, plan);
  }
  const double planned = plan.memory.peak_bytes() - plan.memory.process;
  EXPECT_NEAR(planned / trainer.backend().arena().peak_bytes(), 1, 0.1) << Precision::name << '\n'
                                                                        << describe(plan);
}

TEST(Plan, CountsTheTensorsThatTheRunThenHolds) {
  const TrainOptions whole{.max_steps = 2};
  const TrainOptions split{
      .max_steps = 2, .val_set_size = 2, .micro_batch_tokens = 100, .recompute = Recompute::blocks};
  expect_the_planned_tensors<fp32>(tiny_model("llama"), {}, whole);
  expect_the_planned_tensors<fp32>(tiny_model("gpt2"), Lora{.quantization = Quantization::nf4}, split);
  expect_the_planned_tensors<bf16>(tiny_model("llama-untied"), {}, split);
  expect_the_planned_tensors<fp16>(tiny_model("llama"), Lora{}, whole);
  for (const auto optim : {OptimizerType::adamw_16bit, OptimizerType::adamw_8bit, OptimizerType::adafactor})
    expect_the_planned_tensors<fp32>(tiny_model("llama"), {}, {.max_steps = 2, .optim = optim});
}

TEST(Plan, ServesOnlyTheMethodThatItWasMadeFor) {
  const Trainer<Cpu, fp32> trainer(quiet({.max_steps = 1}));
  const Plan plan = trainer.plan(tiny_model("llama"), Lora{.rank = 4}, uneven_rows());
  for (const Method& other :
       {Method{}, Method{Lora{.rank = 8}}, Method{Lora{.rank = 4, .quantization = Quantization::nf4}}}) {
    auto model = trainer.load(tiny_model("llama"), other);
    EXPECT_THAT([&] { trainer.fit(model, plan); }, refuses_with("with a LoRA of rank 4, not for"));
  }
}

TEST(Plan, CountsWhatElseTheTrainerHolds) {
  const Index limit = this_machine().resident_bytes + gib / 4;
  const Trainer<Cpu, fp32> trainer(quiet({.max_steps = 1, .max_memory = limit}));
  auto model = trainer.load(tiny_model("llama"));
  {
    const auto other = zeros(trainer.backend(), Element::f32, {gib / 4 / 4});
    EXPECT_THAT([&] { trainer.fit(model, uneven_rows()); }, refuses_with("not enough memory"));
  }
  EXPECT_EQ(trainer.fit(model, uneven_rows()).steps, 1);
}

TEST(Plan, RehearsesTheWorstPassOfTheStepsThatWillRun) {
  const detail::RowSizes rows{{5, 1}, {9, 1}, {50, 1}, {7, 1}, {6, 5}, {8, 7}, {99, 98}};
  const TrainOptions three_steps{.max_steps = 3, .per_device_train_batch_size = 2, .shuffle = false};
  const auto steps = detail::steps_to_plan(encode(Dataset::from_examples(detail::blank_rows(rows)), {}),
                                           Sampler(7, {.batch_rows = 2, .shuffle = false}), three_steps);
  using Steps = std::vector<std::vector<detail::RowSizes>>;
  EXPECT_EQ(detail::worst_steps(steps, {2, 20}), (Steps{{{rows[2]}, {rows[3]}}, {{rows[4], rows[5]}}}));
}

TEST(Plan, AllowsForTheLongestRowOfACorpusTooLargeToLookThrough) {
  detail::RowSizes rows(70'000, {2, 1});
  rows.back() = {200, 1};
  const Examples examples = encode(Dataset::from_examples(detail::blank_rows(rows)), {});
  const TrainOptions options{.per_device_train_batch_size = 4, .shuffle = false};
  const auto steps =
      detail::steps_to_plan(examples, Sampler(examples, {.batch_rows = 4, .shuffle = false}), options);
  EXPECT_LT(steps.size(), rows.size() / 4);
  EXPECT_EQ(steps.back(), detail::RowSizes(4, {200, 199}));
  EXPECT_EQ(detail::groups_to_plan(examples).back().front().tokens, 200);
}

TEST(Plan, CountsNoGradientsOrMomentsForFrozenParameters) {
  const auto plan = [](const TrainOptions& options) {
    return CpuTrainer(quiet(options)).plan(tiny_model("llama"), {}, uneven_rows()).memory;
  };
  EXPECT_LT(plan({.freeze = {"layers"}}).optimizer, plan({}).optimizer);
  EXPECT_THAT([&] { plan({.learning_rates = {"v_porj=1e-3"}}); }, refuses_with("v_porj"));
}

TEST(Plan, ALargeQloraRunStaysUnderSixGibibytesUnasked) {
  const ConfigOnly model(llama_7b);
  const MockHost host;
  const Plan plan = Planner(quiet({.max_steps = 2, .per_device_train_batch_size = 2}), {}, host.facts)
                        .training(model.name, Lora{.quantization = Quantization::nf4}, blank_data(4, 256));
  EXPECT_EQ(plan.precision.value, "fp32");
  EXPECT_EQ(plan.recompute.value, Recompute::cheap);
  EXPECT_EQ(plan.micro_batch_tokens.value, 256);
  EXPECT_LT(plan.memory.peak_bytes() - plan.memory.process, 5.9 * gib);
  EXPECT_EQ(plan.memory.gradients, 4 * 32 * 16 * (8 * 4096 + 3 * (4096 + 11008)));
}

TEST(Plan, AJobLargerThanItsCgroupIsRefusedWithSettingsThatFit) {
  const ConfigOnly model({{"model_type", "llama"},
                          {"hidden_size", 2048},
                          {"intermediate_size", 8192},
                          {"vocab_size", 1000},
                          {"num_hidden_layers", 2},
                          {"num_attention_heads", 16}});
  for (const int version : {1, 2}) {
    const MockHost host;
    host.confine(version, "/job");
    host.limit(version, "/job", 2, gib);
    const Planner planner(quiet({.max_steps = 2}), {.precision = "fp32"}, host.facts);
    const Plan plan = planner.training(model.name, {}, blank_data(8, 128));
    EXPECT_THAT([&] { CpuTrainer().load(plan); },
                refuses_with("1.00 GiB", "cgroup", "--method lora (", "--method qlora ("));
    EXPECT_TRUE(planner.training(model.name, Lora{}, blank_data(8, 128)).fits);
  }
}

TEST(Plan, ARemedyNamesTheSettingsInTheWayOrAShorterLength) {
  const ConfigOnly model({{"model_type", "llama"},
                          {"hidden_size", 512},
                          {"intermediate_size", 8192},
                          {"vocab_size", 100},
                          {"num_hidden_layers", 3},
                          {"num_attention_heads", 4}});
  const MockHost host;
  const auto plan = [&](TrainOptions options, const char* precision) {
    options.max_steps = 1;
    return Planner(quiet(options), {.precision = precision}, host.facts)
        .training(model.name, Lora{}, blank_data(1, 1024));
  };
  const Index least = plan({.recompute = Recompute::blocks}, "bf16").memory.peak_bytes();
  const Plan fixed = plan({.recompute = Recompute::none, .max_memory = least / 100 * 104}, "fp32");
  EXPECT_THAT(fixed.remedies().at(0), testing::StartsWith("--precision bf16 --recompute blocks ("));
  EXPECT_THAT(plan({.max_memory = least}, "auto").remedies().at(0),
              testing::StartsWith("--max-length 512 ("));
  EXPECT_TRUE(plan({.max_length = 512, .max_memory = least}, "auto").fits);
  EXPECT_THAT([&] { plan({.max_memory = 1000}, "auto").require_fit(); }, refuses_with("no setting"));
}

TEST(Plan, CountsEachOptimizersOwnState) {
  const ConfigOnly model(llama_7b);
  const auto bytes_a_weight = [&](OptimizerType optim) {
    const MemoryEstimate memory = Planner(quiet({.max_steps = 1, .optim = optim, .max_memory = 200 * gib}))
                                      .training(model.name, {}, blank_data(1, 32))
                                      .memory;
    return 4 * static_cast<double>(memory.optimizer) / static_cast<double>(memory.gradients);
  };
  EXPECT_EQ(bytes_a_weight(OptimizerType::adamw), 8);
  EXPECT_EQ(bytes_a_weight(OptimizerType::adamw_16bit), 4);
  EXPECT_NEAR(bytes_a_weight(OptimizerType::adamw_8bit), 2 + 8.0 / 256, 1e-6);
  EXPECT_NEAR(bytes_a_weight(OptimizerType::adafactor), 0.0016, 1e-4);
}

TEST(Plan, NamesTheSmallerOptimizersThatFitAndNeverSwitches) {
  using testing::StartsWith;
  const ConfigOnly model({{"model_type", "llama"},
                          {"hidden_size", 4096},
                          {"intermediate_size", 16384},
                          {"vocab_size", 1000},
                          {"num_hidden_layers", 4},
                          {"num_attention_heads", 32}});  // a billion weights
  const MockHost host;
  const auto plan = [&](OptimizerType optim, Index limit, const Method& method = {}) {
    return Planner(quiet({.max_steps = 1, .optim = optim, .max_memory = limit}), {}, host.facts)
        .training(model.name, method, blank_data(1, 32));
  };
  const Plan refused = plan(OptimizerType::adamw, 12 * gib);
  EXPECT_FALSE(refused.fits);
  EXPECT_EQ(refused.memory.optimizer, 2 * refused.memory.gradients);
  EXPECT_THAT(refused.remedies(),
              testing::ElementsAre(StartsWith("--optim adamw_8bit ("), StartsWith("--optim adafactor ("),
                                   StartsWith("--method lora ("), StartsWith("--method qlora (")));
  EXPECT_TRUE(plan(OptimizerType::adamw_8bit, 12 * gib).fits);
  EXPECT_FALSE(plan(OptimizerType::adamw_16bit, 12 * gib).fits);
  EXPECT_THAT(plan(OptimizerType::adamw, 4 * gib, Lora{.rank = 1024}).remedies(),
              testing::Contains(StartsWith("--method qlora --optim adafactor (")));
}

TEST(Plan, ARemedyMayBeALowerRank) {
  const ConfigOnly model(llama_7b);
  const Plan plan = Planner(quiet({.max_steps = 1, .max_memory = 8 * gib}))
                        .training(model.name, Lora{.rank = 1024}, blank_data(1, 32));
  EXPECT_THAT(plan.remedies(), testing::ElementsAre(testing::StartsWith("--method qlora --lora-r 16 (")));
}

TEST(Plan, ARemedyMayBeAShorterReply) {
  Json config = llama_7b;
  config["max_position_embeddings"] = 1 << 17;
  const ConfigOnly model(config);
  fs::copy(fs::path(tiny_model("llama")) / "tokenizer.json", model.folder / "tokenizer.json");
  const MockHost host;
  const Planner planner(quiet({.recompute = Recompute::cheap, .max_memory = 16 * gib}), {.precision = "bf16"},
                        host.facts);
  const Plan plan = planner.generation(model.name, {}, "Hi", {.max_new_tokens = 1 << 20});
  EXPECT_THAT(plan.remedies().at(0), testing::StartsWith("--max-new-tokens 4096 ("));
  EXPECT_TRUE(planner.generation(model.name, {}, "Hi", {.max_new_tokens = 4096}).fits);
  EXPECT_EQ(plan.recompute.reason, "there is no backward pass");
}

TEST(Plan, TheLibraryRefusesBeforeItLoadsOrAllocates) {
  const ConfigOnly large(llama_7b);
  EXPECT_THAT([&] { CpuTrainer({.max_memory = 8 * gib}).load(large.name); },
              refuses_with("not enough memory", "--quantization nf4"));
  const TempDir scratch;
  EXPECT_THAT([&] { CpuTrainer({.output_dir = scratch / "out", .max_memory = 64 * gib}).load(large.name); },
              refuses_with("--method lora"));

  auto model = CpuTrainer().load(tiny_model("llama"));
  const Index before = model.backend().arena().peak_bytes();
  const CpuTrainer cramped({.output_dir = scratch / "out", .max_memory = 1000});
  EXPECT_THAT([&] { cramped.fit(model, uneven_rows()); }, refuses_with("not enough memory"));
  EXPECT_THAT([&] { cramped.evaluate(model, uneven_rows()); }, refuses_with("not enough memory"));
  EXPECT_EQ(model.backend().arena().peak_bytes(), before);
  EXPECT_FALSE(fs::exists(scratch / "out"));
}

TEST(Plan, GoesOnlyToItsOwnTrainerAndModel) {
  const CpuTrainer trainer(quiet());
  auto model = trainer.load(tiny_model("llama"));
  const Plan narrow =
      Planner(quiet(), {.precision = "bf16"}).training(tiny_model("llama"), {}, uneven_rows());
  EXPECT_THAT([&] { trainer.load(narrow); }, refuses_with("cpu/bf16", "cpu/fp32"));
  EXPECT_THAT([&] { trainer.fit(model, trainer.plan(tiny_model("gpt2"), {}, uneven_rows())); },
              refuses_with("gpt2"));
  EXPECT_THAT([&] { trainer.evaluate(model, trainer.plan(tiny_model("llama"), {}, uneven_rows())); },
              refuses_with("rows to evaluate"));
  EXPECT_THAT([&] { trainer.plan(tiny_model("llama"), Quantized{}, uneven_rows()); },
              refuses_with("cannot be trained"));
}

TEST(MicroBatches, ChangeNothingButRoundingAndMemory) {
  const auto run = [](Index tokens) {
    const CpuTrainer trainer(quiet({.max_steps = 2, .dropout = 0.1, .micro_batch_tokens = tokens}));
    auto model = trainer.load(tiny_model("gpt2"));
    const StepMetrics last = steps_of(trainer, model, uneven_rows()).back();
    return std::tuple(last, trainer.evaluate(model, uneven_rows()), model.backend().arena().peak_bytes());
  };
  const auto [whole, whole_evaluation, whole_bytes] = run(1024);
  const auto [split, split_evaluation, split_bytes] = run(40);
  EXPECT_NEAR(split.loss / whole.loss, 1, 1e-5);
  EXPECT_NEAR(split.grad_norm / whole.grad_norm, 1, 1e-4);
  EXPECT_NEAR(split_evaluation.loss / whole_evaluation.loss, 1, 1e-5);
  EXPECT_EQ(split_evaluation.tokens, whole_evaluation.tokens);
  EXPECT_DOUBLE_EQ(split.flops, whole.flops);
  EXPECT_LT(split_bytes, whole_bytes);
}

TEST(Mfu, CountsOnlyTheFlopsThatAStepNeeds) {
  const auto step_with = [](const Method& method, Recompute recompute) {
    const CpuTrainer trainer(quiet({.max_steps = 1, .recompute = recompute}));
    auto model = trainer.load(tiny_model("llama"), method);
    const StepMetrics step = steps_of(trainer, model, blank_data(2, 20)).front();
    EXPECT_DOUBLE_EQ(step.mfu, step.flops / step.seconds / model.backend().peak_flops());
    return step;
  };
  constexpr double width = 60, kv_width = 20, inner = 83, layers = 2, tokens = 40, scores = 2 * 210;
  constexpr double in_qkv = width * (width + 2 * kv_width),
                   in_block = in_qkv + width * width + 3 * width * inner;
  constexpr double head = 331 * width * 38, attention = 12 * layers * scores * width;

  const StepMetrics full = step_with({}, Recompute::cheap), twice = step_with({}, Recompute::blocks);
  EXPECT_DOUBLE_EQ(full.flops, 6 * (layers * in_block * tokens + head) + attention);
  EXPECT_DOUBLE_EQ(full.executed_flops, full.flops + attention / 6);
  EXPECT_DOUBLE_EQ(twice.flops, full.flops);
  EXPECT_GT(twice.executed_flops, full.executed_flops);

  // Frozen weights have no gradient, and neither has the first block's input.
  const StepMetrics lora = step_with(Lora{.rank = 1}, Recompute::cheap);
  constexpr double in_factors = layers * (9 * width + 2 * kv_width + 3 * inner);
  EXPECT_DOUBLE_EQ(lora.flops, (4 * layers * in_block + 6 * in_factors - 2 * (in_qkv + 3 * width)) * tokens +
                                   4 * head + attention);
}

TEST(Mfu, FollowsAPeakThatRisesInMidRun) {
  constexpr double risen = 1e20;
  CpuTrainer trainer(quiet({.max_steps = 2}));
  auto model = trainer.load(tiny_model("llama"));
  trainer.on_step([&](const StepMetrics&) { model.backend().peak_flops(risen); });
  const StepMetrics last = steps_of(trainer, model, blank_data(2, 20)).back();
  EXPECT_DOUBLE_EQ(last.mfu, last.flops / last.seconds / risen);
}

TEST(Profile, AccountsForTheStepAndLeavesTheUsersToolWorking) {
  namespace tools = Kokkos::Tools::Experimental;
  static int begun = 0, ended = 0;
  const Kokkos::Tools::beginFunction begin = [](const char*, std::uint32_t, std::uint64_t* id) {
    *id = ++begun;
  };
  tools::set_begin_parallel_for_callback(begin);
  tools::set_end_parallel_for_callback(
      [](std::uint64_t id) { ended += static_cast<int>(id) == begun ? 1 : 0; });
  const TempDir scratch;
  CpuTrainer trainer(quiet({.output_dir = scratch.path(), .max_steps = 3, .profile = true}));
  std::vector<int> begun_by_step;
  trainer.on_step([&](const StepMetrics&) { begun_by_step.push_back(begun); });
  auto model = trainer.load(tiny_model("llama"));
  trainer.fit(model, blank_data(2, 20));
  EXPECT_EQ(tools::get_callbacks().begin_parallel_for, begin);
  tools::set_begin_parallel_for_callback(nullptr);
  tools::set_end_parallel_for_callback(nullptr);
  EXPECT_EQ(ended, begun);

  const Json profile = read_json(scratch / "profile.json");
  double calls = 0, parallel_seconds = 0;
  for (const Json& op : profile.at("ops")) {
    const auto label = op.at("label").get<std::string>();
    EXPECT_THAT(label, testing::StartsWith("lathe::"));
    calls += op.at("calls").get<double>();
    if (!label.ends_with(" (one thread)")) parallel_seconds += op.at("seconds").get<double>();
  }
  EXPECT_EQ(calls, (begun_by_step[2] - begun_by_step[0]) / 2.0);
  EXPECT_NEAR(parallel_seconds + profile.at("serial_seconds").get<double>(),
              profile.at("seconds").get<double>(), 1e-9);
}

/// One full step of a one-row batch, on shapes alone.
MetaBackend planned_step(const Json& config, std::size_t length) {
  const MetaBackend meta;
  const auto network = make_network<MetaBackend>(ModelConfig({config, "config"}));
  for (const auto& named : network.named_parameters())
    named.parameter.set_value(zeros(meta, Element::f32, named.parameter.shape()));
  Optimizer optimizer(meta, network.named_parameters());
  const std::vector<Example> row{{std::vector<TokenId>(length), std::vector<TokenId>(length)}};
  accumulate_gradients(meta, network, std::vector{collate(row, std::vector<Index>{0})}, RandomKey());
  optimizer.step(1);
  return meta;
}

TEST(Meta, CountsTheFlopsAndBytesOfA7bModelWithoutHoldingIt) {
  constexpr double width = 4096, inner = 11008, vocabulary = 32000, layers = 32, tokens = 512;
  const auto meta = planned_step({{"model_type", "llama"},
                                  {"hidden_size", width},
                                  {"intermediate_size", inner},
                                  {"vocab_size", vocabulary},
                                  {"num_hidden_layers", layers},
                                  {"num_attention_heads", 32}},
                                 tokens);
  const double in_blocks = layers * (4 * width * width + 3 * width * inner);
  const double scores = layers * tokens * (tokens + 1) / 2;
  EXPECT_DOUBLE_EQ(meta.flops(),
                   6 * (in_blocks * tokens + vocabulary * width * (tokens - 1)) + 14 * scores * width);
  const double state_bytes = 16 * (in_blocks + 2 * vocabulary * width);  // weights, gradients and two moments
  EXPECT_GT(meta.peak_memory_bytes(), state_bytes);
  EXPECT_LT(meta.peak_memory_bytes(), 1.15 * state_bytes);
}

TEST(Meta, NeitherLogitsNorScoresAreEverWhole) {
  constexpr Index vocabulary = 100000, tokens = 32768;
  const auto meta = planned_step({{"model_type", "llama"},
                                  {"hidden_size", 16},
                                  {"intermediate_size", 16},
                                  {"vocab_size", vocabulary},
                                  {"num_hidden_layers", 1},
                                  {"num_attention_heads", 2},
                                  {"max_position_embeddings", tokens}},
                                 tokens);
  EXPECT_LT(meta.peak_memory_bytes(), tokens * tokens * 4 / 10);
}

}  // namespace
}  // namespace lathe::test::plan_test
