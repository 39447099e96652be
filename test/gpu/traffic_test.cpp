// What passes between the host and the device, which only a simulated one can count.
#include <numeric>
#include <string>
#include <vector>

#include "gpu/under_test.hpp"
#include "support/errors.hpp"

#ifndef LATHE_TEST_REAL_GPU

namespace lathe::test::traffic_test {
namespace {

/// What each step after the first few adds to the counts. All steps have the same rows.
std::vector<StreamCounts> steady_steps(TrainOptions options) {
  constexpr std::size_t unsteady = 4;
  const TempDir scratch;
  options.shuffle = false;
  options.global_batch_size = 8;
  options.max_steps = 7;
  const Scenario scenario = round_llama(scratch, options);
  SimulatedTrainer<bf16> trainer(short_run(scenario.options));
  std::vector<StreamCounts> steps;
  trainer.on_step(
      [&](const StepMetrics&) { steps.push_back(std::exchange(vendor_of(trainer.backend()).counts, {})); });
  auto model = trainer.load(scenario.model);
  trainer.fit(model, uneven_rows());
  EXPECT_GT(vendor_of(trainer.backend()).fused_calls, 0);
  return {steps.begin() + unsteady, steps.end() - 1};
}

TEST(AStep, WaitsForTheDeviceOnce) {
  for (const StreamCounts& step : steady_steps({.micro_batch_tokens = 100})) EXPECT_EQ(step.host_waits, 1);
}

TEST(AStep, GetsItsBatchWhileTheLastOneRuns) {
  Index batch_bytes = 0;
  for (const Example& row : uneven_examples())
    batch_bytes += 8 * std::min<Index>(std::ssize(row.input_ids), 48);
  for (const StreamCounts& step : steady_steps({})) {
    EXPECT_GE(step.uploads_beside, batch_bytes);
    EXPECT_LT(step.uploads_in_line, step.uploads_beside);  // the dropout's seeds, and small tables
  }
}

TEST(AStep, RunsItsHotKernelsInTheirWideForms) {
  for (const StreamCounts& step : steady_steps({})) {
    for (const char* hot : {"norm", "norm_backward", "activation", "activation_backward", "rotary",
                            "head_softmax", "adamw", "scatter_rows", "copy_matrix"})
      EXPECT_FALSE(step.narrow_kernels.contains(detail::cat("lathe::", hot))) << hot;
    EXPECT_TRUE(step.narrow_kernels.contains("lathe::rotary_table"));
  }
}

TEST(AStep, ReplaysItsPassesAsGraphs) {
  if (!detail::clears_padding)
    GTEST_SKIP() << "this compiler cannot clear padding, so equal commands may differ";
  const Index launched = steady_steps({}).back().launches;
  for (const StreamCounts& step : steady_steps({.cuda_graphs = true})) {
    EXPECT_GT(step.replays, 0);
    EXPECT_LT(step.launches, launched / 4);  // the update, whose numbers change
  }
}

TEST(Transfers, MayBeLargerThanThePinnedMemoryAndFollowEachOther) {
  const auto engine = simulated<fp32>();
  const RandomKey key(7);
  std::vector<std::vector<TokenId>> sent;
  std::vector<detail::DenseTensor> tensors;
  for (Index i = 0; i < 30; ++i) {
    std::vector<TokenId>& ids = sent.emplace_back(i == 9 ? 5'000'000 : key.below(700'000, i));
    std::iota(ids.begin(), ids.end(), static_cast<TokenId>(i));
    const detail::Bytes expected[]{std::as_bytes(std::span(ids))};
    if (i % 3 == 0) engine.expect_uploads(expected);
    if (i % 6 == 0 && !ids.empty()) ++ids.back();  // so that the guess is wrong
    tensors.push_back(upload_ids(engine, ids));
  }
  for (std::size_t i = 0; i < sent.size(); ++i) {
    std::vector<TokenId> got(sent[i].size());
    read_ids(engine, tensors[i], got);
    EXPECT_TRUE(got == sent[i]) << i;
  }
}

TEST(DeviceMemory, RunningOutSaysHowMuchThereIsAndWhatToDo) {
  const auto engine = simulated<fp32>();
  vendor_of(engine).capacity = 400 << 20;
  const auto kept = zeros(engine, Element::f32, {8});
  try {
    zeros(engine, Element::f32, {100, 1 << 20});
    ADD_FAILURE() << "it had room";
  } catch (const Error& error) {
    EXPECT_THAT(error.what(),
                testing::ContainsRegex("out of GPU memory.* 400 MiB more.* hold 264 and 136 are "
                                       "free.*micro_batch_tokens"));
  }
  EXPECT_EQ(values_of(engine, kept), std::vector<float>(8));
}

TEST(DeviceMemory, APlanTakesTheRoomThatTheDeviceTakes) {
  const auto peak_of = [](const auto& engine) {
    const auto x = zeros(engine, Element::bf16, {300, 16}), weight = zeros(engine, Element::f32, {16, 16});
    const std::vector<detail::Sequence> sequences{{0, 300}};
    const auto y = matmul(engine, {{x, weight}, {x, weight}}, {.bias = zeros(engine, Element::f32, {16})});
    attention_forward(engine, {2, 2, 8}, sequences, {}, {y, y, y});
    return engine.arena().most_live_bytes();
  };
  const Index on_amd = peak_of(simulated<bf16>(Likeness::amd));
  EXPECT_EQ(peak_of(MetaBackend(Element::bf16, Rocm::name)), on_amd);
  EXPECT_GT(on_amd, peak_of(MetaBackend(Element::bf16)));
  EXPECT_GE(peak_of(MetaBackend(Element::bf16, Cuda::name)), std::max(on_amd, peak_of(simulated<bf16>())));
}

}  // namespace
}  // namespace lathe::test::traffic_test

#endif
