// Whole runs on a GPU against the same runs on the CPU, with evaluation and generation.
#include <string>

#include "gpu/under_test.hpp"

namespace lathe::test::training_test {
namespace {

template <class Precision = fp32, class Parallelism = Single>
void expect_as_on_the_cpu(const Scenario& scenario, Tolerance tolerance = {}) {
  const Trace got = trace_by<GpuTrainer<Precision, Parallelism>>(scenario);
  const Trace want = trace_by<Trainer<Cpu, Precision, Parallelism>>(scenario);
  expect_same_training(got, want, tolerance);
  if (std::is_same_v<Precision, fp32>) {
    EXPECT_EQ(got.reply, want.reply);
  }
}

constexpr Tolerance in_bf16{2e-2, 2e-2};

TEST(AsOnTheCpu, TwentySteps) {
  const TempDir scratch;
  expect_as_on_the_cpu({.options = {.max_steps = 20, .weight_decay = 0.1}});
  expect_as_on_the_cpu(round_llama(scratch, {.max_steps = 20}));
}

TEST(AsOnTheCpu, TwentyStepsInBf16) {
  if (const std::string why = why_not<bf16>(); !why.empty()) GTEST_SKIP() << why;
  const TempDir scratch;
  expect_as_on_the_cpu<bf16>({.options = {.max_steps = 20}}, in_bf16);
  expect_as_on_the_cpu<bf16>(round_llama(scratch, {.max_steps = 20}), in_bf16);
  expect_as_on_the_cpu<bf16>({"gpt2", Lora{.rank = 8, .quantization = Quantization::nf4}}, in_bf16);
}

#ifdef LATHE_TEST_REAL_GPU
TEST(AsOnTheCpu, TwentyStepsInFp16) {
  const TempDir scratch;
  expect_as_on_the_cpu<fp16>(round_llama(scratch, {.max_steps = 20}), {5e-3, 5e-3});
}
#endif

TEST(AsOnTheCpu, WithDropoutAndBiases) {
  expect_as_on_the_cpu({.model = "gpt2", .options = {.dropout = 0.1}});
}

TEST(AsOnTheCpu, WithLoraAndQlora) {
  expect_as_on_the_cpu({.method = Lora{.rank = 4, .dropout = 0.1}, .options = {.add_tokens = {"<oak>"}}});
  expect_as_on_the_cpu({.method = Lora{.rank = 4, .quantization = Quantization::nf4}});
}

TEST(AsOnTheCpu, WithEachOptimizer) {
  const TempDir scratch;
  for (const OptimizerType optim :
       {OptimizerType::adafactor, OptimizerType::adamw_16bit, OptimizerType::adamw_8bit})
    expect_as_on_the_cpu(round_llama(scratch, {.optim = optim}));
}

TEST(AsOnTheCpu, WithPacksAndRecomputedBlocks) {
  expect_as_on_the_cpu(
      {.options = {.global_batch_size = 3, .packing = true, .recompute = Recompute::blocks}});
}

TEST(Graphs, ChangeNoBit) {
  const TempDir scratch;
  Scenario scenario = round_llama(scratch, {.max_steps = 12, .shuffle = false, .deterministic = true});
  const Trace launched = trace_by<GpuTrainer<fp32>>(scenario);
  scenario.options.cuda_graphs = true;
  const Trace replayed = trace_by<GpuTrainer<fp32>>(scenario);
  EXPECT_EQ(replayed.weights, launched.weights);
  EXPECT_EQ(replayed.reply, launched.reply);
}

#ifdef LATHE_WITH_MPI

/// Under mpirun, which ctest and `./run gpu-check` start.
class OnSeveralGpus : public testing::Test {
 protected:
  void SetUp() override {
    if (launched_ranks() == 1)
      GTEST_SKIP() << "it needs several ranks, which the tests named Gpu.On... give it";
  }

  template <class Precision = fp32>
  static void expect_each_parallelism(Scenario scenario, Tolerance tolerance = {}) {
    expect_as_on_the_cpu<Precision, DDP>(scenario, tolerance);
    expect_as_on_the_cpu<Precision, FSDP>(scenario, tolerance);
    if (world().size() != 4) return;
    scenario.options.fsdp_group_size = 2;
    expect_as_on_the_cpu<Precision, FSDP>(scenario, tolerance);
  }
};

TEST_F(OnSeveralGpus, ShardsMayBeUneven) { expect_each_parallelism({.options = {.max_grad_norm = 0.05}}); }

TEST_F(OnSeveralGpus, WithSeveralPassesAndRecomputedBlocks) {
  expect_each_parallelism(
      {.model = "llama-untied",
       .options = {
           .optim = OptimizerType::adafactor, .micro_batch_tokens = 40, .recompute = Recompute::blocks}});
}

TEST_F(OnSeveralGpus, WithQlora) {
  expect_each_parallelism({.method = Lora{.rank = 1, .quantization = Quantization::nf4}});
}

TEST_F(OnSeveralGpus, WithEqualShardsAndGraphs) {
  if (const std::string why = why_not<bf16>(); !why.empty()) GTEST_SKIP() << why;
  const TempDir scratch;
  expect_each_parallelism<bf16>(round_llama(scratch, {.shuffle = false, .cuda_graphs = true}), in_bf16);
}

#ifndef LATHE_TEST_REAL_GPU
TEST_F(OnSeveralGpus, TheCheckFindsAMissingWait) {
  const auto is_right_without = [](std::optional<Stream> stream) {
    const auto engine = simulated<fp32>();
    const std::vector<float> ones(100, 1);
    const auto x = tensor_from(engine, {100}, ones);
    engine.synchronize();
    vendor_of(engine).ignores_events = stream;
    const auto sums = communicator_for(engine, world()).all_reduce({x}, 0.5F).get();
    try {
      return values_of(engine, sums.front()) == std::vector(100, 0.5F * static_cast<float>(world().size()));
    } catch (const Error&) {
      return false;
    }
  };
  EXPECT_TRUE(is_right_without({}));
  EXPECT_FALSE(is_right_without(Stream::compute));
  EXPECT_FALSE(is_right_without(Stream::collective));
}
#endif

#endif

}  // namespace
}  // namespace lathe::test::training_test
