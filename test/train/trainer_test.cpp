// The loop: its settings, what it saves, and the memory that it takes.
#include <numeric>

#include "support/errors.hpp"
#include "support/greedy.hpp"
#include "support/models.hpp"

namespace lathe::test::trainer_test {
namespace {

using testing::HasSubstr;

class Saving : public testing::TestWithParam<const char*> {
 protected:
  TempDir scratch;
  const std::string folder = tiny_model(GetParam());
  const fs::path out = scratch / "out";
  const CpuTrainer trainer{quiet({.output_dir = out, .learning_rate = 1e-2, .max_steps = 3})};
};
INSTANTIATE_TEST_SUITE_P(, Saving, every_tiny_model(), test_name);

TEST_P(Saving, AWholeModelComesBackWithTheSameBits) {
  auto model = trainer.load(folder);
  const Values before = weights_of(model);
  trainer.fit(model, uneven_rows());
  EXPECT_NE(weights_of(model), before);
  EXPECT_EQ(weights_of(trainer.load(out.string())), weights_of(model));
}

TEST_P(Saving, AnAdapterComesBackWithTheSameBits) {
  auto model = trainer.load(folder, Lora{.rank = 5, .alpha = 2.5});
  trainer.fit(model, uneven_rows());
  const auto again = trainer.load(folder, Adapter{out});
  EXPECT_EQ(weights_of(again), weights_of(model));
  EXPECT_EQ(trainer.evaluate(again, uneven_rows()).loss, trainer.evaluate(model, uneven_rows()).loss);
  EXPECT_LT(trainer.evaluate(again, uneven_rows()).loss,
            trainer.evaluate(trainer.load(folder), uneven_rows()).loss);
}

TEST_P(Saving, TheOutputFolderAloneReproducesTheTrainingIds) {
  const Dataset chats = Dataset::from_rows({{{"question", "Oak or ash?"}, {"answer", "Ash."}}});
  auto model = trainer.load(folder);
  trainer.fit(model, chats);
  const Preview saved = trainer.preview(out.string(), chats);
  EXPECT_TRUE(saved.codec->has_own_template());
  EXPECT_EQ(saved.examples[0].input_ids, trainer.preview(folder, chats).examples[0].input_ids);
  EXPECT_EQ(read_json(out / "generation_config.json")["eos_token_id"], Json(model.codec()->stop_tokens()));
}

TEST(OutputFolder, IsNeverOverwrittenUnasked) {
  const TempDir scratch;
  const CpuTrainer early(quiet({.output_dir = scratch.path(), .max_steps = 1}));
  auto model = early.load(tiny_model("llama"));
  const fs::path notes = scratch.write("notes.txt", "mine");
  EXPECT_THAT([&] { CpuTrainer({.output_dir = scratch.path()}); },
              refuses_with("not empty", "--overwrite-output-dir"));
  EXPECT_THAT([&] { early.fit(model, uneven_rows()); }, refuses_with("not empty"));
  EXPECT_THAT([&] { model.save(scratch.path()); }, refuses_with("not empty"));
  EXPECT_THAT([&] { model.save(notes, {.overwrite = true}); }, refuses_with("is a file"));
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

TEST(OutputFolder, OverwritingLeavesNoOldResultButKeepsOtherFiles) {
  const TempDir scratch;
  const CpuTrainer trainer;
  trainer.load(tiny_model("llama"), Lora{}).save(scratch.path());
  scratch.write("notes.txt", "mine");
  scratch.write("additional_chat_templates/tool_use.jinja", "old");
  trainer.load(tiny_model("gpt2")).save(scratch.path(), {.overwrite = true});
  std::set<std::string> names;
  for (const auto& file : fs::directory_iterator(scratch.path())) names.insert(file.path().filename());
  EXPECT_THAT(names, testing::ElementsAre("config.json", "generation_config.json", "model.safetensors",
                                          "notes.txt", "tokenizer.json", "tokenizer_config.json"));
}

TEST(OutputFolder, AConfigThatIsNoModelsStays) {
  const TempDir scratch;
  const fs::path mine = scratch.write("config.json", "mine");
  CpuTrainer().load(tiny_model("llama"), Lora{}).save(scratch.path(), {.overwrite = true});
  EXPECT_EQ(file_text(mine), "mine");
}

TEST(OutputFolder, AFailedOverwriteKeepsTheEarlierResultAndItsRecord) {
  const TempDir scratch;
  const auto run = [&](double learning_rate) {
    const CpuTrainer trainer(quiet({.output_dir = scratch.path(),
                                    .overwrite_output_dir = true,
                                    .learning_rate = learning_rate,
                                    .max_steps = 4}));
    auto model = trainer.load(tiny_model("gpt2"));
    trainer.fit(model, uneven_rows());
  };
  const auto text_of = [&](const char* settings, const char* metrics) {
    return file_text(scratch / "model.safetensors") + file_text(scratch / settings) +
           file_text(scratch / metrics);
  };
  run(1e-3);
  const std::string earlier = text_of("lathe_settings.json", "metrics.jsonl");
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THROW(run(1e30), Error);
    EXPECT_TRUE(text_of("lathe_settings.earlier.json", "metrics.earlier.jsonl") == earlier);
  }
  run(1e-4);
  EXPECT_FALSE(fs::exists(scratch / "metrics.earlier.jsonl"));
}

TEST(OutputFolder, AFailedOverwriteDoesNotMakeAnAdapterLookQuantized) {
  const TempDir scratch;
  CpuTrainer().load(tiny_model("llama"), Lora{}).save(scratch.path());
  const detail::RunRecord unfinished(scratch.path(), {{"method", "qlora"}, {"quantization", "nf4"}},
                                     std::nullopt,
                                     /*replaces=*/true);
  EXPECT_FALSE(detail::trained_quantization(scratch.path()).has_value());
}

TEST(OutputFolder, NeverMixesTheCheckpointsOfTwoRuns) {
  const TempDir scratch;
  scratch.write("checkpoint-300/model.safetensors", "earlier");
  EXPECT_THAT([&] { CpuTrainer({.output_dir = scratch.path(), .overwrite_output_dir = true}); },
              refuses_with("checkpoint-300", "earlier run", "--resume"));
}

TEST(OutputFolder, CannotBeTheModelsOwn) {
  const TempDir scratch;
  const std::string folder = altered_copy(scratch, "llama");
  const auto model = CpuTrainer().load(folder, Lora{});
  EXPECT_THAT([&] { model.save(folder + "/.", {.overwrite = true}); }, refuses_with("holds the model"));
}

TEST(Training, RepeatsForOneSeedAndDiffersForAnother) {
  const auto trained = [](std::uint64_t seed) {
    const CpuTrainer trainer(
        quiet({.max_steps = 5, .per_device_train_batch_size = 3, .seed = seed, .dropout = 0.1}));
    auto model = trainer.load(tiny_model("gpt2"), Lora{.dropout = 0.1});
    trainer.fit(model, uneven_rows());
    return weights_of(model);
  };
  EXPECT_EQ(trained(1), trained(1));
  EXPECT_NE(trained(1), trained(2));
}

TEST(Training, EvaluatesHeldOutRowsBeforeDuringAndAfter) {
  CpuTrainer trainer(quiet({.learning_rate = 1e-3, .max_steps = 5, .val_set_size = 2, .eval_steps = 2}));
  std::vector<Index> evaluated;
  trainer.on_step([&](const StepMetrics& step) {
    if (step.evaluation) evaluated.push_back(step.step);
  });
  auto model = trainer.load(tiny_model("llama"));
  const auto [rest, drawn] = encode(uneven_rows(), std::nullopt).split(2, TrainOptions{}.seed);
  const Dataset held_out = Dataset::from_examples(drawn.to_vector());
  const double before = trainer.evaluate(model, held_out).loss;
  const TrainResult result = trainer.fit(model, uneven_rows());
  EXPECT_THAT(evaluated, testing::ElementsAre(2, 4, 5));
  EXPECT_EQ(result.before->loss, before);
  EXPECT_EQ(result.after->loss, trainer.evaluate(model, held_out).loss);
  Index tokens = 0;
  for (const Example& row : rest) tokens += std::ssize(row.input_ids);
  EXPECT_EQ(result.tokens, 5 * tokens);
}

TEST(Training, HoldsOutAShareOfTheRowsRoundedUp) {
  EXPECT_EQ(detail::held_out_rows({.val_set_size = 0.07}, 100), 7);
  EXPECT_EQ(detail::held_out_rows({.val_set_size = 0.07}, 101), 8);
  EXPECT_EQ(detail::held_out_rows({.val_set_size = 1}, 100), 1);
}

Values trained_with(TrainOptions options) {
  options.learning_rate = 1e-3;
  const CpuTrainer trainer(quiet(options));
  auto model = trainer.load(tiny_model("llama"));
  trainer.fit(model, uneven_rows());
  return weights_of(model);
}

TEST(Training, AGlobalBatchGivesTheSameStepsHoweverItIsSplit) {
  const Values whole = trained_with({.max_steps = 3, .per_device_train_batch_size = 5});
  EXPECT_LT(
      relative_error(trained_with({.max_steps = 3, .per_device_train_batch_size = 2, .global_batch_size = 5}),
                     whole),
      1e-5);
  EXPECT_GT(relative_error(trained_with({.max_steps = 3, .per_device_train_batch_size = 2}), whole), 1e-4);
}

TEST(Training, APackTrainsAsItsRowsDoInOneBatch) {
  EXPECT_LT(
      relative_error(trained_with({.max_steps = 2, .per_device_train_batch_size = 1, .packing_tokens = 1000}),
                     trained_with({.max_steps = 2, .per_device_train_batch_size = 8})),
      1e-5);
}

TEST(Training, PackedStepsStayWithinTheirBudgetAndSeeEveryToken) {
  const CpuTrainer trainer(
      quiet({.num_train_epochs = 1, .per_device_train_batch_size = 1, .max_length = 160, .packing = true}));
  auto model = trainer.load(tiny_model("llama"));
  const Index all = encode(uneven_rows(), std::nullopt).report().tokens;
  Index tokens = 0;
  const auto steps = steps_of(trainer, model, uneven_rows());
  for (const StepMetrics& step : steps) {
    EXPECT_LE(step.tokens, 160);
    tokens += step.tokens;
  }
  EXPECT_EQ(tokens, all);
  EXPECT_EQ(std::ssize(steps), detail::ceil_div(all, 160));
}

TEST(Training, FrozenParametersKeepTheirBitsAndThawAfterTheRun) {
  const std::string frozen = "model.layers.0.mlp.up_proj.weight", other = "model.norm.weight";
  const CpuTrainer trainer(quiet({.freeze = {"layers.0"}, .max_steps = 1}));
  auto model = trainer.load(tiny_model("llama"));
  const Values before = weights_of(model);
  trainer.fit(model, uneven_rows());
  EXPECT_EQ(weights_of(model).at(frozen), before.at(frozen));
  EXPECT_NE(weights_of(model).at(other), before.at(other));
  CpuTrainer(quiet({.max_steps = 1})).fit(model, uneven_rows());
  EXPECT_NE(weights_of(model).at(frozen), before.at(frozen));
}

TEST(Training, SavesAndAnswersItsSamplePromptsAlongTheWay) {
  const TempDir scratch;
  const CpuTrainer trainer(quiet({.output_dir = scratch / "out",
                                  .save_steps = 2,
                                  .learning_rate = 1e-2,
                                  .max_steps = 3,
                                  .eval_steps = 2,
                                  .sample_prompts = {"Oak, or ash?"},
                                  .sample_tokens = 5}));
  auto model = trainer.load(tiny_model("gpt2"));
  const auto steps = steps_of(trainer, model, uneven_rows());
  const auto midway = CpuTrainer().load((scratch / "out/checkpoint-2").string());
  EXPECT_NE(weights_of(midway), weights_of(model));
  EXPECT_TRUE(steps.at(0).samples.empty());
  EXPECT_EQ(steps.at(1).samples.at(0).text, midway.generate("Oak, or ash?", {.max_new_tokens = 5}));
  EXPECT_EQ(steps.at(2).samples.at(0).text, model.generate("Oak, or ash?", {.max_new_tokens = 5}));
  EXPECT_THAT(file_text(scratch / "out/metrics.jsonl"), HasSubstr(R"("samples":[{"prompt":"Oak, or ash?")"));
}

TEST(Training, ADivergedRunFailsAndSavesNoModel) {
  const TempDir scratch;
  const CpuTrainer trainer(quiet({.output_dir = scratch / "out", .learning_rate = 1e30, .max_steps = 9}));
  auto model = trainer.load(tiny_model("gpt2"));
  EXPECT_THAT([&] { trainer.fit(model, uneven_rows()); }, fails_with("diverged at step"));
  EXPECT_FALSE(fs::exists(scratch / "out/model.safetensors"));
}

TEST(Training, NorDoesOneThatDivergesInItsLastUpdate) {
  const TempDir scratch;
  const CpuTrainer trainer(quiet({.output_dir = scratch / "out", .learning_rate = 1e39, .max_steps = 1}));
  auto model = trainer.load(tiny_model("gpt2"));
  EXPECT_THAT([&] { trainer.fit(model, uneven_rows()); }, fails_with("NaN or infinity"));
  EXPECT_FALSE(fs::exists(scratch / "out/model.safetensors"));
}

TEST(Training, HoldsOutOnlyUsableRows) {
  const Json usable{{"text", "Sand it."}}, empty{{"text", ""}};
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const CpuTrainer trainer(quiet({.max_steps = 1, .seed = seed, .val_set_size = 1}));
    auto model = trainer.load(tiny_model("gpt2"));
    EXPECT_GT(trainer.fit(model, Dataset::from_rows({usable, empty, usable, empty})).after->tokens, 0);
  }
}

TEST(Training, ASkippedUpdateLeavesNoTrace) {
  const auto after_one_update = [](bool skips_first) {
    const BackendFor<Cpu, fp32> backend;
    const Parameter<BackendFor<Cpu, fp32>> weight({1});
    weight.set_value(zeros(backend, Element::f32, {1}));
    Optimizer optimizer(backend, {{"weight", weight}});
    for (const float gradient : skips_first ? std::vector{INFINITY, 0.5F} : std::vector{0.5F}) {
      weight.gradient().add(backend, tensor_from(backend, {1}, {&gradient, 1}));
      optimizer.step(0.1);
    }
    return values_of(backend, weight.value()).front();
  };
  EXPECT_NEAR(after_one_update(false), -0.1, 1e-6);
  EXPECT_EQ(after_one_update(true), after_one_update(false));
}

TEST(Options, AWarmUpThatFillsTheRunIsReported) {
  std::string said;
  const Log log = [&](std::string_view message) { said = message; };
  detail::schedule_for({.warmup_steps = 2, .max_steps = 3, .log = log}, 1);
  EXPECT_EQ(said, "");
  detail::schedule_for({.warmup_steps = 9, .max_steps = 3, .log = log}, 1);
  EXPECT_THAT(said, HasSubstr("never reaches its peak"));
  detail::schedule_for({.warmup_ratio = 0.03, .max_steps = 1, .log = log}, 1);
  EXPECT_THAT(said, HasSubstr("trains nothing"));
}

TEST(Options, ThoseForChatsAreReportedWhenThereAreNone) {
  std::string said;
  const Log log = [&](std::string_view message) { said = message; };
  CpuTrainer({.train_on = TrainOn::last, .log = log}).preview(tiny_model("gpt2"), uneven_rows());
  EXPECT_THAT(said, HasSubstr("holds no chats, so train_on last"));
}

TEST(Options, WrongOrIneffectiveOnesAreRefusedByName) {
  const auto fitting = [](const TrainOptions& options) {
    return [options] {
      const CpuTrainer trainer(quiet(options));
      auto model = trainer.load(tiny_model("gpt2"));
      trainer.fit(model, uneven_rows());
    };
  };
  EXPECT_THAT(fitting({.learning_rate = -1}), refuses_with("learning_rate", "-1"));
  EXPECT_THAT(fitting({.learning_rate = NAN}), refuses_with("learning_rate"));
  EXPECT_THAT(fitting({.per_device_train_batch_size = 0}), refuses_with("per_device_train_batch_size"));
  EXPECT_THAT(fitting({.num_train_epochs = 1e30}), refuses_with("at most"));
  EXPECT_THAT(fitting({.max_length = 257}), refuses_with("max_length", "256 positions"));
  EXPECT_THAT(fitting({.save_steps = 2}), refuses_with("save_steps", "output_dir"));
  EXPECT_THAT(fitting({.resume = true}), refuses_with("resume", "output_dir"));
  EXPECT_THAT(fitting({.save_strategy = Strategy::steps}), refuses_with("needs save_steps"));
  EXPECT_THAT(fitting({.eval_strategy = Strategy::epoch, .eval_steps = 2}),
              refuses_with("eval_steps", "epoch"));
  EXPECT_THAT(fitting({.save_total_limit = 2}), refuses_with("save_total_limit", "no effect"));
  EXPECT_THAT(fitting({.val_set_size = 2, .early_stopping_patience = 2}),
              refuses_with("patience", "eval_steps"));
  EXPECT_THAT(fitting({.eval_steps = 1, .early_stopping_patience = 2}),
              refuses_with("patience", "val_set_size"));
  EXPECT_THAT(fitting({.early_stopping_threshold = 1}), refuses_with("threshold", "patience"));
  EXPECT_THAT(fitting({.optim = OptimizerType::adafactor, .adam_beta2 = 0.9}),
              refuses_with("adam_beta2", "adafactor"));
  EXPECT_THAT(fitting({.gradient_accumulation_steps = 3, .global_batch_size = 16}),
              refuses_with("global_batch_size makes 2"));
  EXPECT_THAT(fitting({.packing = true, .group_by_length = true}), refuses_with("group_by_length"));
  EXPECT_THAT(fitting({.val_set_size = 2.5}), refuses_with("val_set_size", "whole number"));
  EXPECT_THAT(fitting({.sample_prompts = {std::string(2000, '#')}}), refuses_with("no room"));
  EXPECT_THAT(fitting({.eval_steps = 2}), refuses_with("eval_steps", "no effect"));
  EXPECT_THAT(fitting({.lr_scheduler_type = ScheduleType::constant, .warmup_steps = 2}),
              refuses_with("constant_with_warmup"));
}

TEST(Options, TheScheduleRoundsEpochsAndWarmUpUpwards) {
  const Schedule schedule = detail::schedule_for({.warmup_ratio = 0.25, .num_train_epochs = 1.3}, 7);
  EXPECT_EQ(schedule.total_steps, 10);
  EXPECT_EQ(schedule.warmup_steps, 3);
  EXPECT_EQ(schedule.factor(0), 0);
  EXPECT_DOUBLE_EQ(schedule.factor(2), 2.0 / 3);
  EXPECT_DOUBLE_EQ(schedule.factor(9), 1.0 / 7);
  EXPECT_EQ((Schedule{ScheduleType::constant_with_warmup, 10, 3}.factor(9)), 1);
}

TEST(Memory, ASteadyStepAsksForNothingNew) {
  CpuTrainer trainer(quiet({.max_steps = 12, .shuffle = false}));
  std::vector<Index> peaks;
  trainer.on_step([&](const StepMetrics&) { peaks.push_back(trainer.backend().arena().peak_bytes()); });
  auto model = trainer.load(tiny_model("llama"));
  trainer.fit(model, uneven_rows());
  EXPECT_EQ(peaks.front(), peaks.back());
}

}  // namespace
}  // namespace lathe::test::trainer_test
