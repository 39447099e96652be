// Each way to extend lathe, against what it has built in.
#include <cmath>
#include <ranges>
#include <string>
#include <vector>

#include "support/errors.hpp"
#include "support/extensions.hpp"

namespace lathe::test::extension_test {
namespace {

using Engine = CpuTrainer::Backend;

TEST(OwnObjective, TheCrossEntropyFollowsTheBuiltInOne) {
  const Scenario scenario{.model = "gpt2", .options = {.dropout = 0.1}};
  CpuTrainer trainer(short_run(scenario.options));
  trainer.set_objective(CrossEntropy());
  const Trace got = trace_of(trainer, scenario), want = trace_by<CpuTrainer>(scenario);
  expect_same_steps(got.steps, want.steps);
  EXPECT_LT(relative_error(got.weights, want.weights), 1e-4);
  EXPECT_GE(got.steps.front().reported.at("length"), 1);
}

struct PerToken {
  static constexpr std::string_view name = "per_token";
  template <class B>
  Var<B> operator()(Pass<B>& /*pass*/, const Scores<B>& scores) const {
    return scores.each_target();
  }
};

TEST(OwnObjective, AWrongResultOrSettingIsRefused) {
  CpuTrainer trainer(short_run()), dpo(preference_run()),
      adafactor(quiet({.optim = OptimizerType::adafactor}));
  trainer.set_objective(PerToken());
  auto model = trainer.load(tiny_model("llama"));
  EXPECT_THAT([&] { trainer.fit(model, uneven_rows()); },
              fails_with("per_token: its loss must have a value for each row"));
  EXPECT_THAT([&] { dpo.set_objective(PerToken()); }, refuses_with("objective has no effect"));
  EXPECT_THAT([&] { adafactor.set_optimizer(Sgd()); }, refuses_with("optim has no effect"));
}

template <class B>
struct HiddenHead {
  BOOST_HANA_DEFINE_STRUCT(HiddenHead, (nn::Embedding<B>, embed));
  nn::Embedding<B> lm_head;
  Index max_positions = 8;

  explicit HiddenHead(const ModelConfig& /*config*/) : embed(8, 8), lm_head(embed) {}
  Var<B> forward(Pass<B>& pass) const { return embed(pass, pass.tokens()); }
};

TEST(OwnArchitecture, MustListItsHead) {
  const TempDir scratch;
  CpuTrainer trainer(quiet({.from_scratch = true}));
  trainer.add_architecture<HiddenHead>("hidden");
  const fs::path config = scratch.write("config.json", R"({"model_type": "hidden", "vocab_size": 8})");
  EXPECT_THAT([&] { trainer.load(config.string()); }, fails_with("must list lm_head"));
}

TEST(OwnOptimizer, GetsClippedUnscaledGradientsAndSkipsAnOverflow) {
  const Engine engine;
  const Parameter<Engine> weight({2});
  weight.set_value(tensor_from(engine, {2}, std::vector{1.0F, 1.0F}));
  Optimizer<Engine> optimizer(engine, {{"weight", weight}}, Sgd());
  const auto after = [&](float first, float second) {
    weight.gradient().add(engine, tensor_from(engine, {1, 2}, std::vector{first, second}));
    optimizer.step(0.5, /*loss_scale=*/8);
    return values_of(engine, weight.value());
  };
  EXPECT_THAT(after(24, 32), testing::Pointwise(testing::FloatNear(1e-6F), {0.7F, 0.6F}));
  EXPECT_THAT(after(INFINITY, 1), testing::Pointwise(testing::FloatNear(1e-6F), {0.7F, 0.6F}));
  EXPECT_THAT(after(4, 0), testing::Pointwise(testing::FloatNear(1e-6F), {0.45F, 0.6F}));
  EXPECT_EQ(optimizer.slots().front().updates, 2);
}

TEST(PlainLoop, FollowsTheTrainer) {
  const auto model = load_model<Cpu, fp32>(tiny_model("llama"), {}, quiet());
  Optimizer optimizer(model.backend(), model.network().named_parameters(), AdamW());
  const Batch batch = collate(uneven_examples(), std::vector<Index>{0, 1, 2, 3, 4, 5, 6, 7});
  for (int step = 0; step < 3; ++step) {
    Pass pass(model.backend(), batch, {.training = true});
    pass.backward(ops::scale(pass, log_probs(pass, model.network(), batch), -1.0F / batch.target_ids.size()));
    optimizer.step(1e-3);
  }
  const CpuTrainer trainer(
      quiet({.learning_rate = 1e-3, .lr_scheduler_type = ScheduleType::constant, .max_steps = 3}));
  auto trained = trainer.load(tiny_model("llama"));
  trainer.fit(trained, uneven_rows());
  EXPECT_LT(relative_error(weights_of(model), weights_of(trained)), 1e-5);
}

TEST(DataSource, GivesTheTokensOfTheSameRowsEachTimeItIsRead) {
  const auto codec = TextCodec::open(tiny_model("llama"));
  const auto text_of = [](int row) { return detail::cat("Leg ", row); };
  std::vector<Json> rows;
  rows.reserve(20);
  for (int row = 0; row < 20; ++row) rows.push_back({{"text", text_of(row)}});
  const std::vector<Example> want = encode(Dataset::from_rows(rows), codec).to_vector();
  const auto legs = Dataset::from_source("legs", std::views::iota(0, 20) | std::views::transform(text_of));
  for (const Dataset& data :
       {legs, legs, Dataset::from_source("rows", rows), Dataset::from_source("ids", want)})
    EXPECT_EQ(encode(data, codec).to_vector(), want);
  EXPECT_THAT(
      [&] { encode(Dataset::from_source("mine", std::vector<std::string>{"Oak", "Caf\xE9"}), codec); },
      refuses_with("mine: row 2", "UTF-8"));
}

}  // namespace
}  // namespace lathe::test::extension_test
