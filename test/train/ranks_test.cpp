// What several ranks need that can be checked on one: launchers, cores, deals, shards and plans.
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "support/mock_host.hpp"
#include "support/models.hpp"

namespace lathe::test::ranks_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<int> launch_with(const std::map<std::string, std::string>& variables) {
  const detail::Launch launch = detail::detect_launch([&](const char* name) {
    const auto found = variables.find(name);
    return found != variables.end() ? found->second.c_str() : nullptr;
  });
  return {launch.size, launch.local_size, launch.local_rank};
}

TEST(Launcher, IsKnownByItsVariables) {
  EXPECT_THAT(launch_with({}), ElementsAre(1, 1, 0));
  EXPECT_THAT(launch_with({{"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}}), ElementsAre(1, 1, 0));
  EXPECT_THAT(launch_with({{"OMPI_COMM_WORLD_SIZE", "many"}}), ElementsAre(1, 1, 0));
  EXPECT_THAT(launch_with({{"PMI_SIZE", "6"}, {"MPI_LOCALNRANKS", "3"}, {"MPI_LOCALRANKID", "2"}}),
              ElementsAre(6, 3, 2));
  std::map<std::string, std::string> step{{"SLURM_STEP_NUM_TASKS", "11"},
                                          {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"},
                                          {"SLURM_NODEID", "1"},
                                          {"SLURM_LOCALID", "2"}};
  EXPECT_THAT(launch_with(step), ElementsAre(11, 4, 2));
  step["SLURM_NODEID"] = "2";
  EXPECT_THAT(launch_with(step), ElementsAre(11, 3, 2));
  step.insert({{"OMPI_COMM_WORLD_SIZE", "22"},
               {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
               {"OMPI_COMM_WORLD_LOCAL_RANK", "1"}});
  EXPECT_THAT(launch_with(step), ElementsAre(22, 2, 1));
}

TEST(Cores, AreSharedOutWholeAndByNumaNode) {
  const MockHost host;
  host.root.write("sys/devices/system/node/online", "0-1\n");
  EXPECT_THAT(detail::cpus_of_rank(host.facts, 1, 2), ElementsAre(4, 5, 6, 7, 12, 13, 14, 15));
  EXPECT_THAT(detail::cpus_of_rank(host.facts, 1, 4), ElementsAre(2, 3, 10, 11));
  EXPECT_EQ(detail::cpus_of_rank(host.facts, 8, 9), host.facts.cpus);

  host.root.write("sys/devices/system/node/node0/cpulist", "0,2,4,6,8,10,12,14\n");
  host.root.write("sys/devices/system/node/node1/cpulist", "1,3,5,7,9,11,13,15\n");
  EXPECT_THAT(detail::cpus_of_rank(host.facts, 0, 2), ElementsAre(0, 2, 4, 6, 8, 10, 12, 14));
}

TEST(Deal, GivesEachItemOnceAndEvensOutTheTokens) {
  std::mt19937 random(3);
  for (int round = 0; round < 300; ++round) {
    const int ranks = 1 + static_cast<int>(random() % 9);
    std::vector<Index> tokens(1 + random() % 40), loads(ranks), counts(ranks);
    for (Index& count : tokens) count = 1 + static_cast<Index>(random() % 500);
    const std::vector<int> owners = detail::deal(tokens, ranks);
    for (std::size_t item = 0; item < tokens.size(); ++item) {
      loads.at(owners.at(item)) += tokens[item];
      ++counts[owners[item]];
    }
    EXPECT_LE(std::ranges::max(counts), detail::ceil_div(std::ssize(tokens), ranks));
    EXPECT_LE(std::ranges::max(loads) - std::ranges::min(loads), std::ranges::max(tokens));
  }
}

TEST(Shards, CoverEachTensorInWholeRowsAndBlocks) {
  std::mt19937 random(4);
  for (const int ranks : {2, 3, 7, 64}) {
    detail::ShardPlanner planner(ranks);
    for (int round = 0; round < 200; ++round) {
      const Shape shape{1 + static_cast<Index>(random() % 900), 1 + static_cast<Index>(random() % 130)};
      const std::vector<Index> bounds = planner.floats(shape).bounds;
      ASSERT_EQ(std::ssize(bounds), ranks + 1);
      EXPECT_TRUE(std::ranges::is_sorted(bounds) && bounds.front() == 0 && bounds.back() == shape.elements());
      for (const Index bound : bounds) {
        EXPECT_EQ(bound % shape.cols(), 0);
        EXPECT_TRUE(bound % detail::moment_block == 0 || bound == shape.elements() ||
                    shape.elements() < detail::least_for_moment_codes);
      }
    }
  }
}

TEST(Mesh, KeepsAGroupOnOneMachineHoweverTheRanksAreNumbered) {
  const auto transport = std::make_shared<detail::ImaginedTransport>(std::vector{0, 1, 0, 1, 0, 1});
  const Ranks ranks(transport);
  const detail::Mesh mesh(ranks, detail::shard_ranks_for("fsdp", {.fsdp_hybrid = true}, ranks));
  EXPECT_THAT(mesh.shards.nodes(), ElementsAre(0, 0, 0));
  EXPECT_THAT(mesh.replicas.nodes(), ElementsAre(0, 1));
}

Plan plan_for(ImaginedJob job, const std::string& parallelism, TrainOptions options = {},
              const Method& method = {}) {
  options.per_device_train_batch_size = 1;
  options.from_scratch = std::holds_alternative<std::monostate>(method);
  const TempDir scratch;
  const std::string model =
      options.from_scratch
          ? altered_copy(scratch, "llama-untied",
                         {{"hidden_size", 512}, {"intermediate_size", 2048}, {"num_hidden_layers", 16}})
          : tiny_model("llama");
  return Planner(job, quiet(options), {.precision = "fp32", .parallelism = parallelism})
      .training(model, method, uneven_rows());
}

TEST(PlanForRanks, DividesTheStateAndCountsTheTraffic) {
  const MemoryEstimate one = plan_for({1}, "single").memory;
  const auto weights = static_cast<double>(one.weights);
  const Plan ddp = plan_for({4}, "ddp"), fsdp = plan_for({4, 2}, "fsdp"),
             hybrid = plan_for({4, 2}, "fsdp", {.fsdp_hybrid = true});
  EXPECT_EQ(ddp.memory.optimizer, one.optimizer);
  EXPECT_NEAR(fsdp.memory.optimizer, one.optimizer / 4.0, 0.01 * weights);
  EXPECT_NEAR(hybrid.memory.optimizer, one.optimizer / 2.0, 0.01 * weights);

  // An all-reduce sends 2 (n - 1) / n of the bytes. FSDP gathers twice and scatters once, but keeps one
  // block.
  EXPECT_NEAR(ddp.traffic.sent_bytes, 1.5 * weights, 0.01 * weights);
  EXPECT_NEAR(fsdp.traffic.sent_bytes, (3 - 1.0 / 16) * 0.75 * weights, 0.02 * weights);
  EXPECT_NEAR(fsdp.traffic.between_machines, fsdp.traffic.sent_bytes * 2.0 / 3, 0.02 * weights);
  EXPECT_NEAR(hybrid.traffic.between_machines, 0.5 * weights, 0.01 * weights);
}

TEST(PlanForRanks, DdpSendsOnlyTrainedGradientsAndOnlyOnceAStep) {
  const Plan plan = plan_for({2}, "ddp", {.gradient_accumulation_steps = 4}, Lora{});
  EXPECT_NEAR(plan.traffic.sent_bytes, plan.memory.gradients, 0.03 * plan.memory.gradients);
}

TEST(PlanForRanks, AutoTakesFsdpOnlyWhenACopyDoesNotFit) {
  const Plan copies = plan_for({4}, "auto");
  EXPECT_EQ(copies.parallel.value, "ddp");
  const TrainOptions tight{.max_memory = copies.memory.peak_bytes() - copies.memory.optimizer};
  const Plan shards = plan_for({4}, "auto", tight);
  EXPECT_EQ(shards.parallel.value, "fsdp");
  EXPECT_TRUE(shards.fits);
  EXPECT_THAT(plan_for({4}, "ddp", tight).remedies(), testing::Contains(HasSubstr("--parallel fsdp")));
}

TEST(PlanForRanks, RefusesWhatCannotBe) {
  EXPECT_THAT([] { plan_for({0}, "ddp"); }, refuses_with("world_size must be from 1"));
  EXPECT_THAT([] { plan_for({2}, "single"); }, refuses_with("single has one rank"));
  EXPECT_THAT([] { plan_for({4}, "fsdp", {.fsdp_group_size = 3}); }, refuses_with("must divide", "4, got 3"));
  EXPECT_THAT([] { plan_for({5, 2}, "fsdp", {.fsdp_hybrid = true}); }, refuses_with("rank 4's has 1"));
  EXPECT_THAT([] { plan_for({4}, "ddp", {.fsdp_hybrid = true}); }, refuses_with("fsdp_hybrid has no effect"));
  EXPECT_THAT([] { CpuTrainer(quiet()).load(plan_for({2}, "ddp", {}, Lora{})); },
              refuses_with("the plan is for 2 ranks"));
}

}  // namespace
}  // namespace lathe::test::ranks_test
