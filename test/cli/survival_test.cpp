// A run against what befalls one: kills, signals, a full disk, a second run, and its own length.
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <random>
#include <string>
#include <thread>

#include <fcntl.h>
#include <sys/stat.h>

#include "cli/resumable.hpp"

namespace lathe::test {
namespace {

using Survival = Resumable;

TEST_F(Survival, ARunThatIsKilledAgainAndAgainEndsWithTheSameBits) {
  const int kills = std::getenv("LATHE_TEST_LARGE") != nullptr ? 100 : 12;
  const std::string flags =
      "--lr-scheduler-type cosine --learning-rate 1e-3 --dropout 0.1 --eval-data rows.jsonl --eval-steps 4 "
      "--load-best-model-at-end --save-steps 2 --save-total-limit 2 --resume --max-steps " +
      std::to_string(6 * kills);
  const auto started = std::chrono::steady_clock::now();
  finish_in("unbroken", flags);
  const auto step_time = (std::chrono::steady_clock::now() - started) / (6 * kills);

  std::mt19937 random(5);
  const auto is_saving = [&] { return fs::exists(here / "out/.lathe-checkpoint"); };
  int killed = 0, while_saving = 0;
  for (; killed < kills; ++killed) {
    fs::remove(here / "out/.lathe-lock");  // so that it shows when the next process has the folder
    Background process(in_background(flags));
    const long goal = metrics_lines() + 1;
    const auto delay = step_time * std::uniform_real_distribution()(random);
    if (killed % 4 == 0) {  // somewhere in its start
      process.runs_until([&] { return fs::exists(here / "out/.lathe-lock"); });
      std::this_thread::sleep_for(delay);
    } else {
      process.runs_until([&] { return metrics_lines() >= goal && (killed % 2 == 0 || is_saving()); });
      std::this_thread::sleep_for(delay);
    }
    if (process.end_with(SIGKILL) != SIGKILL) break;
    while_saving += killed % 4 != 0 && is_saving() ? 1 : 0;
  }
  finish_in("out", flags);
  expect_as_unbroken();
  EXPECT_THAT(file_text(here / "log"), testing::AllOf(Not(HasSubstr("damaged")), Not(HasSubstr("lathe:"))));
  EXPECT_GE(killed, kills / 2);
  EXPECT_GT(while_saving, 0);
  std::cout << killed << " kills, " << while_saving << " of them during a save\n";
}

TEST_F(Survival, ASignalFinishesTheStepSavesAndEndsTheProcess) {
  const std::string flags = "--lr-scheduler-type constant --max-steps ";
  for (const int signal : {SIGTERM, SIGINT}) {
    for (const char* folder : {"out", "unbroken"}) fs::remove_all(here / folder);
    Background process(in_background(flags + "100000"));
    ASSERT_TRUE(process.runs_until([&] { return metrics_lines() > 0; }));
    process.send(signal);  // as `timeout` does, to the process and to its group
    EXPECT_EQ(process.end_with(signal), signal);
    const long steps = metrics_lines();
    EXPECT_THAT(file_text(here / "log"),
                HasSubstr("--resume goes on from out/checkpoint-" + std::to_string(steps)));
    EXPECT_FALSE(fs::exists(here / "out/model.safetensors"));
    finish_in("unbroken", flags + std::to_string(steps + 2));
    finish_in("out", flags + std::to_string(steps + 2) + " --resume");
    expect_as_unbroken();
  }
}

TEST_F(Survival, ASignalThatAlsoEndsTheLogsReaderStillSaves) {
  const fs::path pipe = here / "log";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  Background process(in_background("--max-steps 100000"));
  ASSERT_TRUE(process.runs_until([&] { return metrics_lines() > 1; }));
  close(reader);
  EXPECT_EQ(process.end_with(SIGINT), SIGINT);
  EXPECT_THAT(names_in("out", "checkpoint"), testing::SizeIs(1));
}

TEST_F(Survival, ASecondRunIsKeptOutOfTheFolder) {
  const std::string flags = "--max-steps 100000 --resume";
  Background process(in_background(flags));
  ASSERT_TRUE(process.runs_until([&] { return metrics_lines() > 0; }));
  process.send(SIGSTOP);
  const Outcome second = train_in("out", flags + " --overwrite-output-dir");
  EXPECT_EQ(second.status, 2);
  EXPECT_THAT(second.err, HasSubstr("out: another run is writing to it"));
}

TEST_F(Survival, WhicheverWriteFindsTheDiskFullTheLastCheckpointResumes) {
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"})
    fs::remove(here / "model" / name);  // each would only repeat the calls of another small file
  const std::string flags =
      "--lora-target-modules layers.0.mlp.up_proj --max-steps 2 --save-steps 1 --save-total-limit 1 --resume";
  finish_in("unbroken", flags + " --save-total-limit 2");
  int call = 1;
  for (;; ++call) {
    SCOPED_TRACE(call);
    wind_back_to(1);
    const Outcome full = run(detail::cat("train ", small, flags, " --output-dir out"), LATHE_COMMAND,
                             detail::cat("ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD='",
                                         LATHE_FULL_DISK, "' FULL_FROM_CALL=", call));
    if (full.status == 0) break;
    ASSERT_EQ(full.status, 1) << full.err;
    EXPECT_THAT(full.err, testing::ContainsRegex("lathe: out.*No space left on device"));
    EXPECT_THAT(finish_in("out", flags).err,
                testing::AllOf(HasSubstr("resuming from"), Not(HasSubstr("damaged"))));
    expect_as_unbroken();
  }
  expect_as_unbroken();
  EXPECT_GT(call, 30);
}

TEST_F(Survival, MemoryStaysFlatOverTwoThousandSteps) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer holds on to freed memory";
#endif
  finish_in("out",
            "--learning-rate 1e-4 --max-steps 2000 --eval-data rows.jsonl --eval-steps 20 --save-steps 50 "
            "--save-total-limit 2 --sample-prompts Oak --sample-tokens 2");
  const std::vector<Json> steps = steps_in("out");
  const double early = steps.at(100)["peak_memory_bytes"], late = steps.at(1999)["peak_memory_bytes"];
  EXPECT_LT(late, 1.01 * early);
  std::cout << "the peak grew by " << 100 * (late / early - 1) << "%\n";
}

}  // namespace
}  // namespace lathe::test
