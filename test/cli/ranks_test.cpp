// The command on several ranks: starting them, resuming on another number, and ending them all.
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "cli/resumable.hpp"
#include "support/environment.hpp"

namespace lathe::test {
namespace {

TEST_F(Command, SeveralRanksUnderSingleAreRefused) {
  for (const std::string& words : {train + "--parallel single", std::string("devices")}) {
    const Outcome outcome = run(words, LATHE_COMMAND, "SLURM_STEP_NUM_TASKS=2 ASAN_OPTIONS=detect_leaks=0");
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err,
                testing::AnyOf(HasSubstr("srun started 2 ranks"), HasSubstr("without a launcher")));
    EXPECT_FALSE(fs::exists(here / "out"));
  }
}

TEST_F(Command, AProgramForOneRankLinksNoMpiAndRefusesALauncher) {
  EXPECT_THAT(file_text(LATHE_EXAMPLE), Not(HasSubstr("libmpi")));
  EXPECT_THAT(run("model rows.jsonl out", LATHE_EXAMPLE, "OMPI_COMM_WORLD_SIZE=2").err,
              HasSubstr("mpirun started 2 ranks, but the parallelism is single"));
}

TEST_F(Command, PlansForRanksThatItDoesNotStart) {
  const Json plan = Json::parse(succeed("plan --model model --data rows.jsonl --world-size 64 --nproc 8 "
                                        "--fsdp-hybrid --max-memory 1GB --json")
                                    .out);
  EXPECT_EQ(plan["parallel"], "fsdp");
  EXPECT_EQ(plan["world_size"], 64);
  EXPECT_EQ(plan["shard_ranks"], 8);
  EXPECT_GT(plan["traffic"]["sent_bytes"], plan["traffic"]["between_machines"]);
}

class OnRanks : public Resumable {
 protected:
  using Clock = std::chrono::steady_clock;

  void SetUp() override {
    if (mpirun.empty()) GTEST_SKIP() << "this build has no MPI";
    inherited.set("ASAN_OPTIONS", "detect_leaks=0");  // Open MPI keeps much to the end
  }

  ScopedEnvironment inherited;
  const std::string mpirun = LATHE_MPIEXEC;
  const std::string endless = "--global-batch-size 5 --lr-scheduler-type constant --max-steps 100000 ";

  void expect_losses_of_unbroken() const {
    const std::vector<Json> got = metrics_in("out"), want = metrics_in("unbroken");
    ASSERT_EQ(got.size(), want.size());
    for (std::size_t i = 0; i < want.size(); ++i) {
      EXPECT_EQ(got[i]["tokens"], want[i]["tokens"]);
      for (const char* key : {"loss", "grad_norm"})
        EXPECT_NEAR(got[i][key], want[i][key], (i == 0 ? 1e-5 : 1e-3) * want[i][key].get<double>())
            << key << i;
    }
  }

  /// The process of a rank that runs in this test's folder.
  pid_t process_of_rank(int rank) const {
    for (const fs::path& process : fs::directory_iterator("/proc")) {
      std::error_code gone;
      if (!fs::equivalent(process / "cwd", here.path(), gone)) continue;
      std::ifstream variables(process / "environ");
      for (std::string each; std::getline(variables, each, '\0');) {
        if (each == "OMPI_COMM_WORLD_RANK=" + std::to_string(rank)) return std::stoi(process.filename());
      }
    }
    return 0;
  }
};

TEST_F(OnRanks, ACheckpointResumesOnMoreRanksAndOnFewer) {
  const std::string flags =
      "--global-batch-size 5 --dropout 0.1 --learning-rate 1e-3 --lr-scheduler-type constant --resume "
      "--max-steps ";
  finish_in("unbroken", flags + "9");
  const Outcome first = finish_in("out", flags + "2 --nproc 2 --parallel fsdp");
  EXPECT_EQ(first.out, "saved the model in out\n");
  EXPECT_THAT(first.err, HasSubstr("on 2 ranks of cpu"));
  finish_in("out", flags + "4 --nproc 3 --parallel fsdp");
  EXPECT_THAT(finish_in("out", flags + "6 --nproc 2").err, HasSubstr("world_size was 3"));
  finish_in("out", flags + "9 --parallel fsdp");
  expect_losses_of_unbroken();
}

TEST_F(OnRanks, FiveRowsCountOnceAnEpochOnMoreRanksThanRows) {
  write_questions("five.jsonl", 5);
  for (const std::string flags :
       {"--parallel ddp --max-length 64", "--parallel fsdp --max-length 128 --packing"}) {
    fs::remove_all(here / "out");
    finish_in("out", "--data five.jsonl --num-train-epochs 2 --nproc 8 " + flags);
    std::ptrdiff_t tokens = 0;
    for (const Json& row : json_lines(succeed("data --model model --data five.jsonl --jsonl").out))
      tokens += std::ssize(row["input_ids"]);
    ASSERT_EQ(metrics_in("out").size(), 2U);
    for (const Json& step : metrics_in("out")) EXPECT_EQ(step["tokens"], tokens);
  }
}

TEST_F(OnRanks, EvalAndGenerateAnswerOnce) {
  const std::string generate =
      "generate --model model --precision fp32 --prompt Oak --max-new-tokens 5 --temperature 1";
  const std::string alone = succeed(generate).out;
  EXPECT_EQ(succeed(generate + " --nproc 2 --parallel fsdp").out, alone);
  const std::string eval = "eval --model model --data rows.jsonl --precision fp32 --json";
  const double loss = Json::parse(succeed(eval).out)["loss"];
  EXPECT_NEAR(Json::parse(succeed(eval + " --nproc 3").out)["loss"], loss, 1e-5 * loss);
}

TEST_F(OnRanks, ARefusalIsOneLine) {
  expect_refusal(train + "--nproc 2 --parallel single", {"2 ranks", "use ddp or fsdp"});
  expect_refusal(train + "--nproc 2 --fsdp-group-size 3", {"must divide"});
  expect_refusal(train + "--nproc 2 --eval-data=/dev/stdin", {"/dev/stdin: is a pipe"});
  expect_refusal(train + "--nproc 0", {"nproc must be from 1"});
}

TEST_F(OnRanks, ASignalSavesOnAll) {
  Background job(in_background(endless + "--nproc 2 --parallel fsdp"));
  ASSERT_TRUE(job.runs_until([&] { return metrics_lines() >= 2; }));
  job.end_with(SIGTERM);
  EXPECT_THAT(names_in("out", "checkpoint-"),
              testing::ElementsAre("checkpoint-" + std::to_string(metrics_lines())));
}

TEST_F(OnRanks, AKilledRankEndsTheJobAndLeavesAWholeCheckpoint) {
  const std::string flags = "--save-steps 1 --save-total-limit 1 --resume ";
  Background job(in_background(endless + flags + "--nproc 3 --parallel fsdp"));
  ASSERT_TRUE(job.runs_until([&] { return metrics_lines() >= 3; }));
  const pid_t victim = process_of_rank(1);
  ASSERT_GT(victim, 0);
  job.runs_until([&] { return fs::exists(here / "out/.lathe-checkpoint"); });
  kill(victim, SIGKILL);
  const auto deadline = Clock::now() + std::chrono::seconds(30);
  EXPECT_FALSE(job.runs_until([&] { return Clock::now() > deadline; }));
  EXPECT_THAT(file_text(here / "log"), HasSubstr("rank 1"));
  EXPECT_EQ(process_of_rank(0), 0);

  const std::string steps = "--max-steps " + std::to_string(metrics_lines() + 1);
  EXPECT_THAT(finish_in("out", endless + flags + steps).err,
              testing::AllOf(HasSubstr("resuming"), Not(HasSubstr("damaged"))));
}

TEST_F(OnRanks, BadDataOnOneRankIsReportedOnceWithItsNumber) {
  here.write("bad.jsonl", "{\"input_ids\": [1, 2]}\n{\"input_ids\": [1,\n");
  // Not mpirun's "A : B", on which Open MPI 5.0.7 crashes.
  here.write("rank.sh", "[ $OMPI_COMM_WORLD_RANK = 0 ] || data='--data bad.jsonl'\nexec \"$@\" $data\n");
  const Outcome outcome =
      run_on_ranks(2, detail::cat("sh rank.sh '", LATHE_COMMAND, "' train ", small, "--output-dir out"));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("lathe: bad.jsonl: line 2: .*\\(on rank 1\\)"));
  EXPECT_EQ(outcome.err.find("lathe: "), outcome.err.rfind("lathe: "));
}

TEST_F(OnRanks, ASaveThatOneRankMissesEndsTheJob) {
  for (const auto& [instead, message] : {std::pair{"returns", "rank 1 ended while others waited"},
                                         std::pair{"throws", "rank 1 ended while others waited"},
                                         std::pair{"finalizes", "rank 1 ended while others waited"},
                                         std::pair{"sleeps", "waited 4 s for rank 1"}}) {
    const auto start = Clock::now();
    const Outcome outcome = run_on_ranks(3, detail::cat("'", LATHE_ONE_STAYS_AWAY, "' model out ", instead));
    EXPECT_NE(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_LT(Clock::now() - start, std::chrono::seconds(60));
    EXPECT_FALSE(fs::exists(here / "out/model.safetensors"));
  }
}

TEST_F(OnRanks, ARunCrossesTwoNetworkNamespaces) {
  if (run("--user --map-root-user --net --uts ip link add wire type veth", "unshare").status != 0)
    GTEST_SKIP() << "this system gives its user no network namespaces, or has no `ip`";
  const std::string flags = "--global-batch-size 5 --learning-rate 1e-3 --max-steps 6 ";
  finish_in("unbroken", flags);
  const Outcome outcome = run(
      detail::cat(mpirun, " '", LATHE_COMMAND, "' train ", small, flags, "--fsdp-hybrid --output-dir out"),
      fixture("../parallel/two-machines"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("2 to each copy of the model"));
  expect_losses_of_unbroken();
}

}  // namespace
}  // namespace lathe::test
