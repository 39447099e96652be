// When checkpoints are saved and removed, and what resuming one gives or refuses.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "cli/resumable.hpp"

namespace lathe::test {
namespace {

using testing::ElementsAre;

using Checkpoint = Resumable;

TEST_F(Checkpoint, ResumesToTheSameBitsWithinAnEpochAndAtItsEnd) {
  fs::copy(fixture("models/gpt2"), here / "gpt2");
  fs::copy(fixture("models/llama/reference/adapter"), here / "adapter");
  for (const std::string method :
       {"--model gpt2 --dropout 0.1 --weight-decay 0.1 --lr-scheduler-type cosine --warmup-steps 2",
        "--precision bf16 --optim adamw_16bit --freeze mlp --eval-data rows.jsonl --eval-steps 2",
        "--precision fp16 --optim adamw_8bit --packing", "--optim adafactor --from-scratch",
        "--method qlora --lora-dropout 0.1 --add-tokens ash", "--adapter adapter --group-by-length"}) {
    SCOPED_TRACE(method);
    const std::string flags = method + " --max-steps 5 --save-steps 1 --resume";
    fs::remove_all(here / "unbroken");
    finish_in("unbroken", flags);
    for (const int step : {2, 3}) {
      wind_back_to(step);
      EXPECT_THAT(finish_in("out", flags).err,
                  HasSubstr("resuming from out/checkpoint-" + std::to_string(step)));
      expect_as_unbroken();
    }
  }
}

TEST_F(Checkpoint, TheSameCommandTrainsNothingOnceItHasFinished) {
  const std::string flags = "--max-steps 2 --eval-data rows.jsonl --resume";
  const Outcome first = finish_in("out", flags);
  const std::string before = file_text(here / "out/metrics.jsonl") + weights_in("out");
  EXPECT_EQ(finish_in("out", flags).out, first.out);
  EXPECT_TRUE(file_text(here / "out/metrics.jsonl") + weights_in("out") == before);

  fs::remove_all(here / "out/checkpoint-2");
  EXPECT_THAT(train_in("out", flags).err, HasSubstr("holds a result, and no checkpoint"));
  EXPECT_TRUE(file_text(here / "out/metrics.jsonl") + weights_in("out") == before);
}

TEST_F(Checkpoint, AResumeLosesNoLineOfMetricsThatWereSavedAgain) {
  const std::string flags = "--max-steps 3 --save-steps 2 --resume";
  finish_in("unbroken", flags);
  const std::string all = file_text(here / "unbroken/metrics.jsonl");
  const std::size_t first_end = all.find('\n'), second_end = all.find('\n', first_end + 1);
  const std::string first = all.substr(0, first_end),
                    second = all.substr(first_end + 1, second_end - first_end - 1);
  for (const std::string& earlier : {detail::cat(first, '\n', second), detail::cat(first, '\r', second, '\r'),
                                     detail::cat(R"({"step": "1"})", '\n', second, '\n')}) {
    wind_back_to(2);
    here.write("out/metrics.jsonl", earlier);
    finish_in("out", flags);
    const std::string kept = earlier.ends_with('\n') ? earlier : earlier + '\n';
    EXPECT_THAT(file_text(here / "out/metrics.jsonl"), testing::StartsWith(kept + R"({"step":3,)"));
  }
}

TEST_F(Checkpoint, OverwritingRemovesThemOnlyOnceTheNewResultIsSaved) {
  finish_in("out", "--max-steps 2 --save-steps 1");
  EXPECT_THAT(train_in("out", "").err,
              testing::AllOf(HasSubstr("--resume"), HasSubstr("--overwrite-output-dir")));
  fs::remove(here / "out/model.safetensors");  // as if it had not finished
  const std::string flags = "--max-steps 3 --overwrite-output-dir ";
  EXPECT_THAT(train_in("out", flags + "--model out/checkpoint-1").err, HasSubstr("is this run's model"));
  EXPECT_EQ(train_in("out", flags + "--learning-rate 1e30").status, 1);
  EXPECT_THAT(names_in("out/checkpoints.earlier"), ElementsAre("checkpoint-1", "checkpoint-2"));
  EXPECT_EQ(json_lines(file_text(here / "out/metrics.earlier.jsonl")).size(), 2U);
  finish_in("out", flags + "--resume");
  EXPECT_THAT(names_in("out", "checkpoint"), ElementsAre("checkpoint-3"));
}

TEST_F(Checkpoint, ResumeStartsBesideASchedulersLog) {
  here.write("out/job.log", "started");
  finish_in("out", "--max-steps 1 --resume");
  EXPECT_EQ(file_text(here / "out/job.log"), "started");
}

TEST_F(Checkpoint, SavingAndEvaluatingGoByEpochWithinALimit) {
  finish_in("out",
            "--max-steps 10 --save-strategy epoch --save-total-limit 3 --eval-strategy epoch --eval-data "
            "rows.jsonl");
  EXPECT_THAT(names_in("out", "checkpoint"), ElementsAre("checkpoint-10", "checkpoint-6", "checkpoint-9"));
  std::vector<int> evaluated;
  for (const Json& step : metrics_in("out")) {
    if (step.contains("eval_loss")) evaluated.push_back(step["step"]);
  }
  EXPECT_THAT(evaluated, ElementsAre(3, 6, 9, 10));
  EXPECT_TRUE(metrics_in("out").front().contains("eval_loss_before"));
}

TEST_F(Checkpoint, ARunThatGetsWorseStopsAndEndsWithItsBestModel) {
  const std::string flags =
      "--val-set-size 2 --max-steps 60 --eval-steps 1 --load-best-model-at-end --early-stopping-patience 3 "
      "--resume ";
  finish_in("unbroken", flags + "--save-steps 1");
  const std::vector<Json> steps = metrics_in("unbroken");
  const int best = (*std::ranges::min_element(
      steps, {}, [](const Json& step) { return step["eval_loss"].get<double>(); }))["step"];
  ASSERT_EQ(std::ssize(steps), best + 3);
  const std::string kept = "checkpoint-" + std::to_string(best),
                    last = "checkpoint-" + std::to_string(best + 3);
  EXPECT_TRUE(weights_in("unbroken") == weights_in("unbroken/" + kept));
  EXPECT_FALSE(weights_in("unbroken") == weights_in("unbroken/" + last));

  for (const char* saving : {"", "--save-steps 1 --save-total-limit 1"}) {
    fs::remove_all(here / "out");
    EXPECT_THAT(finish_in("out", flags + saving).err, HasSubstr("has not fallen in 3 evaluations"));
    expect_as_unbroken();
    EXPECT_THAT(names_in("out", "checkpoint"), testing::UnorderedElementsAre(kept, last));
  }

  wind_back_to(best + 2);
  fs::copy(here / "unbroken" / kept, here / "out" / kept);
  finish_in("out", flags);
  expect_as_unbroken();
}

TEST_F(Checkpoint, AnotherModelDataOrSettingIsNamed) {
  const std::string flags = "--max-steps 4 --save-steps 2 --resume ";
  finish_in("unbroken", flags);
  wind_back_to(2);
  const std::string rows = file_text(here / "rows.jsonl");
  const std::size_t second = rows.find('\n') + 1;
  here.write("swapped.jsonl", rows.substr(second) + rows.substr(0, second));
  fs::copy(here / "model", here / "other");
  Json config = read_json(here / "model/config.json");
  config["rms_norm_eps"] = 0.5;
  config["sliding_window"] = 4000;
  write_json(here / "other/config.json", config);

  const std::vector<std::pair<std::string, std::string>> cases{
      {"--data swapped.jsonl", "the data was rows.jsonl (7 rows"},
      {"--eval-data rows.jsonl", "sources of the evaluation data was 0, and is now 1"},
      {"--model unbroken", "the model has other weights"},
      {"--model other", "and is now 0.5; the model's sliding_window was not set"},
      {"--learning-rate 0.5 --seed 1", "learning_rate was 0.01, and is now 0.5; seed was 42, and is now 1"},
      {"--max-steps 9", "max_steps was 4, and is now 9"},
      {"--gradient-accumulation-steps 2", "the global batch size was 3, and is now 6"},
      {"--optim adafactor", R"(optim was "adamw")"},
      {"--method lora", R"(method was "full")"}};
  for (const auto& [change, named] : cases) {
    const Outcome outcome = train_in("out", flags + change);
    EXPECT_EQ(outcome.status, 2) << change;
    EXPECT_THAT(outcome.err,
                testing::AllOf(HasSubstr("out/checkpoint-2: cannot be resumed"), HasSubstr(named)));
  }
  EXPECT_EQ(metrics_in("out").size(), 4U) << "a refusal changes nothing";

  // The same content under other names, and saved in another way.
  here.write("moved.jsonl", "\xEF\xBB\xBF" + rows.substr(0, second) + "\r\n" + rows.substr(second));
  fs::rename(here / "model", here / "moved");
  finish_in("out", flags + "--model moved --data moved.jsonl --save-steps 1");
  expect_as_unbroken();
}

TEST_F(Checkpoint, ARunMayGoOnInOtherPassesOrAnotherPrecision) {
  const std::string flags = "--max-steps 4 --save-steps 2 --resume ";
  finish_in("unbroken", flags);
  for (const auto& [change, tolerance] :
       {std::pair{"--per-device-train-batch-size 1 --global-batch-size 3", 1e-4},
        {"--precision fp16", 1e-2}}) {
    wind_back_to(2);
    EXPECT_THAT(finish_in("out", flags + change).err, HasSubstr("may round otherwise"));
    EXPECT_NEAR(metrics_in("out").at(3)["loss"].get<double>(),
                metrics_in("unbroken").at(3)["loss"].get<double>(), tolerance);
  }
}

TEST_F(Checkpoint, AConstantRateLetsARunGoFurther) {
  const std::string flags = "--lr-scheduler-type constant --resume --max-steps ";
  finish_in("unbroken", flags + "4");
  finish_in("out", flags + "2");
  finish_in("out", flags + "4");
  expect_as_unbroken();
  EXPECT_THAT(train_in("out", flags + "3").err, HasSubstr("now has only 3 steps"));
}

TEST_F(Checkpoint, AResumedRunKeepsWhatAutoChose) {
  const std::string flags = "--max-steps 4 --save-steps 2 --resume ";
  finish_in("unbroken", flags + "--precision fp16 --micro-batch-tokens 20 --recompute blocks");
  wind_back_to(2);
  EXPECT_THAT(finish_in("out", flags + "--precision auto").err, HasSubstr("as before the resume"));
  expect_as_unbroken();
}

TEST_F(Checkpoint, ADamagedOneIsNamedAndKeptAndThePreviousResumes) {
  const std::string flags = "--max-steps 3 --save-steps 1 --resume";
  finish_in("unbroken", flags);
  int trial = 0;
  for (const std::string& name : names_in("unbroken/checkpoint-2")) {
    SCOPED_TRACE(name);
    wind_back_to(1);
    fs::copy(here / "unbroken/checkpoint-2", here / "out/checkpoint-2");
    const std::string file = "out/checkpoint-2/" + name;
    std::string bytes = file_text(here / file);
    bytes[name == "lathe_checkpoint.json" ? bytes.find("\"tokens\": ") + 11 : bytes.size() - 2] ^= 1;
    const bool is_flipped = name == "lathe_checkpoint.json" || name.ends_with(".safetensors");
    here.write(file, is_flipped ? bytes : bytes.substr(0, bytes.size() / 2));
    if (!is_flipped && ++trial % 2 == 0) fs::remove(here / file);
    EXPECT_THAT(finish_in("out", flags).err, testing::AllOf(HasSubstr("out/checkpoint-2 is damaged: " + file),
                                                            HasSubstr("resuming from out/checkpoint-1")));
    expect_as_unbroken();
    EXPECT_TRUE(fs::exists(here / "out/checkpoint-2.damaged"));
  }
  EXPECT_GT(trial, 2);
}

TEST_F(Checkpoint, NeitherANewerOneNorOnlyDamagedOnesMakeARunStartAgain) {
  const std::string flags = "--max-steps 2 --save-steps 1 --resume";
  finish_in("out", flags);
  here.write("out/checkpoint-2/lathe_checkpoint.json", R"({"format_version": 2})");
  EXPECT_THAT(train_in("out", flags).err, HasSubstr("use a newer lathe"));
  for (const char* step : {"1", "2"})
    here.write(detail::cat("out/checkpoint-", step, "/lathe_checkpoint.json"), "");
  const Outcome outcome = train_in("out", flags);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("none of its checkpoints can be resumed"));
  EXPECT_EQ(metrics_in("out").size(), 2U);
}

// Each folder is a run of these flags, of which the first checkpoint and the metrics were kept. They stand
// for what users have stored: never make them again.
TEST_F(Checkpoint, ThoseOfFormatVersionOneResume) {
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"})
    fs::remove(here / "model" / name);
  for (const std::string optimizer : {"adamw", "adamw_16bit", "adamw_8bit", "adafactor"}) {
    SCOPED_TRACE(optimizer);
    fs::remove_all(here / "out");
    fs::copy(fixture("checkpoints/v1") / optimizer, here / "out", fs::copy_options::recursive);
    const std::vector<Json> want = metrics_in("out");
    const int rank = optimizer == "adamw_8bit" ? 64 : 4;  // small tensors would keep fp32 moments
    const Outcome outcome = finish_in(
        "out", detail::cat("--lora-target-modules layers.0.mlp.up_proj --lora-dropout 0.1 --max-steps 6 ",
                           "--save-steps 2 --resume --lora-r ", rank, " --optim ", optimizer));
    EXPECT_THAT(outcome.err, HasSubstr("resuming from out/checkpoint-2"));
    const std::vector<Json> got = metrics_in("out");
    ASSERT_EQ(got.size(), want.size());
    for (std::size_t i = 0; i < got.size(); ++i)
      EXPECT_NEAR(got[i]["loss"].get<double>(), want[i]["loss"].get<double>(), 1e-4);
  }
}

}  // namespace
}  // namespace lathe::test
