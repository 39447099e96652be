// What several ranks write, and what becomes of them when one fails.
#include <chrono>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "parallel/job.hpp"
#include "support/errors.hpp"

namespace lathe::test::saving_test {
namespace {

struct StopAt {
  Index last;
  void on_step(const StepMetrics& step, Control& control) const {
    control.stop = step.step == last && world().rank() == world().size() - 1;
  }
};

template <class Parallelism>
void train_three_steps(const Scenario& scenario) {
  Trainer<Cpu, fp32, Parallelism> trainer(short_run(scenario.options));
  trainer.add_callback(StopAt{3});
  auto model = trainer.load(tiny_model(scenario.model), scenario.method);
  EXPECT_EQ(trainer.fit(model, uneven_rows(), uneven_rows()).steps, 3);
}

template <class Before, class After>
void expect_resumption(Scenario scenario) {
  const Trace unbroken = trace_of<Single>(scenario);
  const SharedDir shared;
  scenario.options.output_dir = shared / "out";
  scenario.options.resume = true;
  train_three_steps<Before>(scenario);

  const TempDir own;
  if constexpr (std::is_same_v<After, Single>) {
    fs::copy(shared / "out", own / "out", fs::copy_options::recursive);
    scenario.options.output_dir = own / "out";
  }
  const Trace resumed = trace_of<After>(scenario);
  EXPECT_EQ(resumed.steps.size(), 3U);
  expect_same_run(resumed, unbroken);
}

TEST(Checkpoints, ResumeUnderAnotherParallelismWithEveryOptimizer) {
  using enum OptimizerType;
  for (const OptimizerType optim : {adamw, adamw_16bit, adamw_8bit, adafactor}) {
    SCOPED_TRACE(static_cast<int>(optim));
    expect_resumption<FSDP, Single>({.options = {.optim = optim}});
    expect_resumption<DDP, FSDP>({.options = {.optim = optim}});
  }
}

TEST(Checkpoints, OfAnAdapterResumeToo) {
  const Scenario scenario{.method = Lora{.rank = 2, .quantization = Quantization::nf4},
                          .options = {.add_tokens = {"<oak>"}}};
  expect_resumption<FSDP, DDP>(scenario);
  expect_resumption<DDP, FSDP>(scenario);
}

TEST(Checkpoints, ResumeOnTheSameRanksWithTheSameBits) {
  const SharedDir shared;
  const Scenario scenario{.model = "gpt2", .options = {.output_dir = shared / "out", .resume = true}};
  train_three_steps<FSDP>(scenario);
  EXPECT_TRUE(trace_of<FSDP>(scenario).weights == trace_of<FSDP>({"gpt2"}).weights);
}

TEST(Checkpoints, ADamagedOneIsPassedOverByAll) {
  const SharedDir shared;
  const Scenario scenario{.options = {.output_dir = shared / "out", .resume = true, .save_steps = 2}};
  train_three_steps<FSDP>(scenario);
  world().on_first([&] { fs::resize_file(shared / "out/checkpoint-3/optimizer.safetensors", 5000); });
  EXPECT_EQ(trace_of<FSDP>(scenario).steps.front().step, 3);
  EXPECT_TRUE(fs::exists(shared / "out/checkpoint-3.damaged"));
}

TEST(Checkpoints, AreNotDamagedBecauseOneRankCannotReadThemOrIsLate) {
  const SharedDir shared;
  train_three_steps<DDP>({.options = {.output_dir = shared / "out", .resume = true}});
  const bool is_odd = world().rank() == 1;
  EXPECT_NO_THROW(detail::verify(shared / (is_odd ? "unreachable" : "out/checkpoint-3"), world()));

  const Ranks hasty = detail::ranks_under("ddp", /*timeout_seconds=*/4);
  std::vector<std::string> said;
  const auto look = [&] {
    const detail::Checkpoints checkpoints(shared / "out", hasty);
    if (!is_odd)
      return void(checkpoints.newest_sound([&](std::string_view line) { said.emplace_back(line); }));
    detail::found_by_first(hasty, {});  // it lists them with the others, and then stalls
    std::this_thread::sleep_for(std::chrono::seconds(6));
    throw Error("too late");
  };
  EXPECT_THAT([&] { hasty.together(look); }, fails_with("waited 4 s for rank 1"));
  EXPECT_THAT(said, testing::IsEmpty());
  detail::ranks_under("ddp", TrainOptions().ddp_timeout);
}

TEST(Saving, ShardsMakeTheFileThatOneRankWrites) {
  const SharedDir shared;
  const TempDir own;
  Trainer<Cpu, fp32, FSDP>(quiet()).load(tiny_model("gpt2")).save(shared / "model");
  CpuTrainer(quiet()).load(tiny_model("gpt2")).save(own / "model");
  EXPECT_TRUE(file_text(shared / "model/model.safetensors") == file_text(own / "model/model.safetensors"));
}

TEST(Saving, NeedsAFolderThatAllShare) {
  const TempDir own;
  const auto model = Trainer<Cpu, fp32, FSDP>(quiet()).load(tiny_model("gpt2"));
  EXPECT_THAT([&] { model.save(own / "model"); }, refuses_with("all ranks share", "(on rank 1)"));
}

TEST(Failure, OnOneRankIsThrownOnAllAndTheyCanGoOn) {
  Trainer<Cpu, fp32, FSDP> trainer(short_run());
  trainer.on_step([](const StepMetrics& step) {
    if (step.step == 2 && world().rank() == 1) throw std::out_of_range("no such oak");
  });
  auto model = trainer.load(tiny_model("llama"));
  const auto fit = [&] { trainer.fit(model, uneven_rows()); };
  if (world().rank() == 1) {
    EXPECT_THROW(fit(), std::out_of_range);
  } else {
    EXPECT_THAT(fit, fails_with("no such oak (on rank 1)"));
  }
  EXPECT_GT(trainer.evaluate(model, uneven_rows()).loss, 0);
}

TEST(Failure, WhileTensorsAreOnTheirWayEndsTheWaiting) {
  const Trainer<Cpu, fp32, FSDP> trainer(quiet());
  const auto model = trainer.load(tiny_model("llama"));
  std::vector<Example> rows = uneven_examples();
  if (world().rank() == 1) rows[0].input_ids[0] = 1 << 20;
  const std::vector<Batch> batches{collate(rows, std::vector<Index>{1}),
                                   collate(rows, std::vector<Index>{0})};
  const auto step = [&] { accumulate_gradients(model.backend(), model.network(), batches, RandomKey()); };
  EXPECT_THAT([&] { world().together(step); }, refuses_with("a token id must be", "(on rank 1)"));
}

TEST(Failure, OtherSettingsOrPromptsOnOneRankAreNamed) {
  const bool is_odd = world().rank() == 1;
  const Trainer<Cpu, fp32, FSDP> seeded(quiet({.seed = is_odd ? 1U : 2U}));
  EXPECT_THAT([&] { seeded.load(tiny_model("llama")); },
              refuses_with("seed is 2 on rank 0, but 1 on rank 1"));
  const auto model = Trainer<Cpu, fp32, FSDP>(quiet()).load(tiny_model("llama"));
  EXPECT_THAT([&] { model.generate(is_odd ? "Oak" : "Ash"); }, refuses_with("rank 1 has other prompts"));
}

TEST(Failure, RanksInDifferentCallsAreToldSo) {
  const auto differ = [] {
    if (world().rank() == 1) return world().barrier();
    world().all_gather(1.5);
  };
  EXPECT_THAT([&] { world().together(differ); }, fails_with("is in another call"));
}

TEST(Failure, OtherDataOnOneRankIsNamed) {
  const Trainer<Cpu, fp32, DDP> trainer(short_run());
  auto model = trainer.load(tiny_model("llama"));
  std::vector<Example> rows = uneven_examples();
  if (world().rank() == 1) ++rows[2].input_ids[0];
  EXPECT_THAT([&] { trainer.fit(model, Dataset::from_examples(rows)); },
              refuses_with("rank 1 has other tokens"));
}

}  // namespace
}  // namespace lathe::test::saving_test
