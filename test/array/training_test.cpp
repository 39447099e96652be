// Whole runs on each array device against the same runs on the CPU, with evaluation, generation and
// checkpoints.
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "array/under_test.hpp"
#include "support/extensions.hpp"
#include "support/greedy.hpp"

namespace lathe::test::training_test {
namespace {

class OnArrays : public testing::TestWithParam<std::string> {
 protected:
  static void expect_as_on_the_cpu(const Scenario& scenario) {
    const Trace got = trace_on({GetParam(), "fp32", "single"}, scenario);
    expect_same_run(got, trace_by<CpuTrainer>(scenario));
  }
};

std::vector<std::string> built_names() {
  std::vector<std::string> names;
  for (const auto& device : detail::arrays::built_devices()) names.emplace_back(device.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(, OnArrays, testing::ValuesIn(built_names()),
                         [](const auto& each) { return each.param; });

TEST_P(OnArrays, TwentyStepsFollowTheCpu) {
  expect_as_on_the_cpu({.options = {.max_steps = 20, .weight_decay = 0.1}});
}

void expect_every_family_as_on_the_cpu(const std::string& device, const Method& method) {
  const TrainOptions options = quiet({.learning_rate = 1e-3, .max_steps = 3, .dropout = 0});
  for (const char* family : {"models/gpt2", "families/mistral", "families/qwen2", "families/qwen3",
                             "families/granite", "families/mpt"}) {
    SCOPED_TRACE(family);
    const auto run = [&](auto& trainer) {
      std::pair<std::vector<StepMetrics>, std::vector<TokenId>> result;
      trainer.on_step([&](const StepMetrics& step) { result.first.push_back(step); });
      auto model = trainer.load(fixture(family).string(), method);
      trainer.fit(model, Dataset::open(fixture("families/rows.jsonl")));
      test::generate_tokens(model.backend(), model.network(), std::vector<TokenId>{5, 9, 2}, 12,
                            [&](TokenId id) {
                              result.second.push_back(id);
                              return true;
                            });
      return result;
    };
    CpuTrainer cpu(options);
    const auto want = run(cpu);
    with_array_trainer({device, "fp32", "single"}, options, [&](ArrayTrainer& trainer) {
      const auto [steps, reply] = run(trainer);
      expect_same_steps(steps, want.first);
      EXPECT_EQ(reply, want.second);
    });
  }
}

TEST_P(OnArrays, EveryFamilyFollowsTheCpu) { expect_every_family_as_on_the_cpu(GetParam(), {}); }

TEST_P(OnArrays, EveryFamilyFollowsTheCpuWithQlora) {
  expect_every_family_as_on_the_cpu(GetParam(), Lora{.rank = 2, .quantization = Quantization::nf4});
}

TEST_P(OnArrays, LoraFollowsTheCpuWithNewTokensAndOnTheHead) {
  expect_as_on_the_cpu({.method = Lora{.rank = 4}, .options = whole_steps({.add_tokens = {"<oak>"}})});
  expect_as_on_the_cpu(
      {"llama-untied", Lora{.rank = 2, .targets = {"q_proj", "embed_tokens", "lm_head"}}, whole_steps()});
}

TEST_P(OnArrays, QloraFollowsTheCpu) {
  expect_as_on_the_cpu({"llama", Lora{.rank = 4, .quantization = Quantization::nf4}, whole_steps()});
}

TEST_P(OnArrays, DpoFollowsTheCpuWithARuleOfTheUsers) {
  const TrainOptions options = preference_run({.max_steps = 3, .per_device_train_batch_size = 7});
  CpuTrainer cpu(options);
  with_array_trainer(
      {GetParam(), "fp32", GetParam() == Tpu::name ? "fsdp" : "single"}, options,
      [&](ArrayTrainer& trainer) { expect_same_run(preference_trace(trainer), preference_trace(cpu)); });
}

TEST_P(OnArrays, AdafactorFollowsTheCpuWithPacksAndRecomputedBlocks) {
  expect_as_on_the_cpu({.options = whole_steps({.global_batch_size = 3,
                                                .packing = true,
                                                .optim = OptimizerType::adafactor,
                                                .recompute = Recompute::blocks})});
}

TEST_P(OnArrays, LinesMayBeLongerThanTheModelsPositions) {
  const TrainOptions options = quiet({.learning_rate = 1e-3, .max_steps = 3, .packing_tokens = 400});
  const auto steps = [](auto& trainer) {
    std::vector<StepMetrics> all;
    trainer.on_step([&](const StepMetrics& step) { all.push_back(step); });
    auto model = trainer.load(tiny_model("llama"));
    trainer.fit(model, uneven_rows());
    return all;
  };
  CpuTrainer cpu(options);
  with_array_trainer({GetParam(), "fp32", "single"}, options,
                     [&](ArrayTrainer& trainer) { expect_same_steps(steps(trainer), steps(cpu)); });
}

TEST_P(OnArrays, ThePeakRisesToWhatWorkHasReached) {
  const ArrayBackend backend = array_backend(GetParam(), Element::f32, Single::name);
  const double measured = backend.peak_flops();
  EXPECT_EQ(backend.peak_flops(2 * measured), 2 * measured);
  EXPECT_EQ(backend.peak_flops(measured), 2 * measured);
}

/// Claims more arithmetic than any device does, so that a step beats the peak whatever its timing.
struct Boastful {
  static constexpr std::string_view name = "boastful";

  template <class B>
  Var<B> operator()(Pass<B>& pass, const Scores<B>& scores) const {
    if constexpr (std::is_same_v<B, ArrayBackend>) pass.backend().count_flops(1e24);
    return scores.log_prob();
  }
};

TEST_P(OnArrays, AStepThatBeatsThePeakRaisesIt) {
  with_array_trainer({GetParam(), "fp32", "single"}, quiet({.max_steps = 1}), [](ArrayTrainer& trainer) {
    StepMetrics last;
    trainer.on_step([&](const StepMetrics& step) { last = step; });
    trainer.set_objective(Boastful{});
    auto model = trainer.load(tiny_model("llama"));
    trainer.fit(model, uneven_rows());
    EXPECT_GE(last.executed_flops, 1e24);
    EXPECT_DOUBLE_EQ(model.backend().peak_flops(), last.executed_flops / last.seconds);
    EXPECT_DOUBLE_EQ(last.mfu, last.flops / last.executed_flops);
  });
}

TEST_P(OnArrays, DropoutRepeatsHoweverAStepIsSplit) {
  const auto run = [](Index pass_tokens, double rate) {
    return trace_on(
        {GetParam(), "fp32", "single"},
        {.model = "gpt2",
         .options = whole_steps({.max_steps = 2, .dropout = rate, .micro_batch_tokens = pass_tokens})});
  };
  const Trace whole = run(1024, 0.2);
  expect_same_steps(run(200, 0.2).steps, whole.steps);
  const Trace without =
      trace_by<CpuTrainer>({.model = "gpt2", .options = whole_steps({.max_steps = 2, .dropout = 0})});
  EXPECT_GT(std::abs(whole.steps[0].loss - without.steps[0].loss), 1e-3);
}

TEST_P(OnArrays, TheLossFallsInSixteenBits) {
  const Scenario scenario{.options = whole_steps({.learning_rate = 3e-3, .max_steps = 20})};
  const Trace want = trace_by<CpuTrainer>(scenario);
  for (const char* precision : {"bf16", "fp16"}) {
    SCOPED_TRACE(precision);
    const Trace got = trace_on({GetParam(), precision, "single"}, scenario);
    EXPECT_LT(got.steps.back().loss, 0.9 * got.steps.front().loss);
    EXPECT_NEAR(got.steps.back().loss, want.steps.back().loss, 0.02 * want.steps.back().loss);
    EXPECT_EQ(got.steps.back().loss_scale.has_value(), precision == std::string("fp16"));
  }
}

TEST_P(OnArrays, BatchesOfSampledRepliesAreTheCpus) {
  const auto replies = [](const auto& trainer) {
    const auto model = trainer.load(tiny_model("llama"));
    std::vector<Prompt> prompts;
    for (const char* text : {"Oak?", "Is ash harder than oak, or softer?", "Elm"})
      prompts.push_back(model.encode_prompt(text));
    std::vector<std::vector<TokenId>> ids;
    for (const Generation& reply : model.generate_batch(
             prompts, {.max_new_tokens = 6, .temperature = 0.8, .top_k = 20, .batch_size = 2}))
      ids.push_back(reply.ids);
    return ids;
  };
  with_array_trainer({GetParam(), "fp32", "single"}, quiet(), [&](ArrayTrainer& trainer) {
    EXPECT_EQ(replies(trainer), replies(CpuTrainer(quiet())));
  });
}

TEST_P(OnArrays, RefusesAnotherTrainersModel) {
  with_array_trainer({GetParam(), "fp32", "single"}, quiet(), [&](ArrayTrainer& wide) {
    auto model = wide.load(tiny_model("llama"));
    with_array_trainer({GetParam(), "bf16", "single"}, quiet(), [&](ArrayTrainer& narrow) {
      EXPECT_THAT([&] { narrow.fit(model, uneven_rows()); },
                  refuses_with("the model is on " + GetParam(), "in bf16"));
    });
  });
}

/// Each device takes one step of the same run, from the checkpoint that the last one left, in both
/// directions.
TEST(Checkpoints, PassFromEachDeviceToEveryOther) {
  std::vector<PolicyNames> devices{{"cpu", "fp32", "single"}};
  for (const std::string& name : built_names())
    devices.push_back({name, "fp32", name == Tpu::name ? "fsdp" : "single"});
  std::vector<PolicyNames> route;
  for (std::size_t from = 0; from < devices.size(); ++from) {
    for (std::size_t to = from + 1; to < devices.size(); ++to)
      route.insert(route.end(), {devices[from], devices[to], devices[from]});
  }
  for (const OptimizerType optim : {OptimizerType::adamw, OptimizerType::adamw_8bit}) {
    const TempDir scratch;
    const TrainOptions options = short_run(whole_steps({.max_steps = std::ssize(route), .optim = optim}));
    std::vector<StepMetrics> steps;
    const auto take_a_step = [&](auto& trainer) {
      struct StopAtOnce {
        std::vector<StepMetrics>& steps;
        void on_step(const StepMetrics& step, Control& control) const {
          steps.push_back(step);
          control = {.save = true, .stop = true};
        }
      };
      trainer.add_callback(StopAtOnce{steps});
      auto model = trainer.load(tiny_model("llama"));
      trainer.fit(model, uneven_rows());
    };
    TrainOptions resumed = options;
    resumed.output_dir = scratch / "out";
    resumed.resume = true;
    for (const PolicyNames& policies : route) {
      if (policies.device != Cpu::name) {
        with_array_trainer(policies, resumed, take_a_step);
        continue;
      }
      CpuTrainer trainer(resumed);
      take_a_step(trainer);
    }
    CpuTrainer trainer(options);
    auto model = trainer.load(tiny_model("llama"));
    // Small moments are rounded by other random bits here.
    expect_same_steps(steps, steps_of(trainer, model, uneven_rows()),
                      {1e-5, optim == OptimizerType::adamw ? 1e-3 : 1e-2});
  }
}

#if defined(LATHE_WITH_GAUDI) && defined(LATHE_WITH_MPI)

/// Under mpirun, which ctest starts.
class OnSeveralGaudis : public testing::Test {
 protected:
  void SetUp() override {
    if (launched_ranks() == 1)
      GTEST_SKIP() << "it needs several ranks, which the tests named Gaudi.On... give it";
  }

  static void expect_each_parallelism(const Scenario& scenario) {
    const Trace want = trace_by<Trainer<Cpu, fp32, DDP>>(scenario);
    for (const char* parallelism : {"ddp", "fsdp"}) {
      SCOPED_TRACE(parallelism);
      expect_same_run(trace_on({"gaudi", "fp32", parallelism}, scenario), want);
    }
  }
};

TEST_F(OnSeveralGaudis, TwentyStepsWithClipping) {
  expect_each_parallelism({.options = {.max_steps = 20, .max_grad_norm = 0.05}});
}

TEST_F(OnSeveralGaudis, WithAdafactorAndRecomputedBlocks) {
  expect_each_parallelism(
      {.model = "llama-untied",
       .options = {
           .optim = OptimizerType::adafactor, .micro_batch_tokens = 40, .recompute = Recompute::blocks}});
}

TEST_F(OnSeveralGaudis, WithQloraAndNewTokens) {
  expect_each_parallelism(
      {"llama", Lora{.rank = 1, .quantization = Quantization::nf4}, {.add_tokens = {"<oak>"}}});
}

TEST_F(OnSeveralGaudis, InBf16) {
  expect_same_steps(trace_on({"gaudi", "bf16", "fsdp"}, {}).steps,
                    trace_by<Trainer<Cpu, bf16, DDP>>({}).steps, {2e-2, 2e-2});
}

#endif

}  // namespace
}  // namespace lathe::test::training_test
