// What `auto` decides for described machines.
#include <random>
#include <string>
#include <vector>

#include <lathe/backend/cpu/machine.hpp>
#include <lathe/train/detail/decide.hpp>
#include <lathe/train/detail/passes.hpp>

#include "support/errors.hpp"

namespace lathe::test::choices_test {
namespace {

using detail::decide;
using detail::FixedChoices;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr Index mib = 1 << 20, gib = 1 << 30;

Machine cpu(int cores, int threads_each, Index memory, bool computes_bf16 = false) {
  return {.cpu = {.memory_bytes = memory, .available_bytes = memory, .computes_bf16 = computes_bf16},
          .logical_cores = cores * threads_each,
          .physical_cores = cores,
          .numa_nodes = {0}};
}

Machine with_gpu(const char* kind, int capability, bool computes_bf16, Index memory) {
  Machine machine = cpu(4, 2, 16 * gib);
  machine.accelerators.push_back({kind, "", memory, memory, "free", computes_bf16, capability});
  return machine;
}

Machine in_container(double quota) {
  Machine machine = cpu(64, 2, 4 * gib);
  machine.cpu_quota = quota;
  return machine;
}

Machine two_sockets() {
  Machine machine = cpu(64, 2, 512 * gib);
  machine.numa_nodes = {0, 1};
  return machine;
}

/// A pass holds at least the longest row. 16 bits halve the activations, and blocks leave an eighth.
detail::MemoryEstimator run_of(Index weights, Index bytes_per_token, Index longest_row = 1) {
  return [=](const Choices& choices) {
    const Index activations = std::max(choices.micro_batch_tokens.value, longest_row) * bytes_per_token /
                              (choices.precision.value == "fp32" ? 1 : 2) /
                              (choices.recompute.value == Recompute::blocks ? 8 : 1);
    return MemoryEstimate{.weights = weights, .activations = activations};
  };
}

std::string summary(const Choices& choices) {
  return detail::cat(choices.device.value, ' ', choices.precision.value, ' ', choices.threads.value, ' ',
                     choices.micro_batch_tokens.value, ' ', detail::word_for(choices.recompute.value),
                     choices.fits ? "" : " refused");
}

TEST(Auto, TakesWhatIsFastestOnEachMachine) {
  const struct {
    const char* name;
    Machine machine;
    const char* want;
  } table[] = {
      {"laptop with SMT", cpu(4, 2, 16 * gib), "cpu fp32 4 1024 cheap"},
      {"Zen 5", cpu(16, 2, 64 * gib, true), "cpu bf16 16 1024 cheap"},
      {"Sapphire Rapids", cpu(56, 2, 256 * gib, true), "cpu bf16 56 3584 cheap"},
      {"Graviton 2", cpu(64, 1, 128 * gib), "cpu fp32 64 4096 cheap"},
      {"Graviton 3", cpu(64, 1, 128 * gib, true), "cpu bf16 64 4096 cheap"},
      {"two sockets", two_sockets(), "cpu fp32 64 4096 cheap"},
      {"container", in_container(2.5), "cpu fp32 2 1024 cheap"},
      {"half a CPU", in_container(0.5), "cpu fp32 1 1024 cheap"},
      {"a quota above the cores", in_container(100), "cpu fp32 64 4096 cheap"},
      {"V100", with_gpu("cuda", 70, false, 16 * gib), "cuda fp16 4 16384 cheap"},
      {"T4", with_gpu("cuda", 75, false, 15 * gib), "cuda fp16 4 16384 cheap"},
      {"A100", with_gpu("cuda", 80, true, 40 * gib), "cuda bf16 4 16384 cheap"},
      {"MI300", with_gpu("rocm", 0, true, 192 * gib), "rocm bf16 4 16384 cheap"},
  };
  for (const auto& [name, machine, want] : table) {
    const Choices choices = decide(machine, {}, run_of(gib, 1000));
    EXPECT_EQ(summary(choices), want) << name;
    for (const std::string& reason : {choices.device.reason, choices.precision.reason, choices.threads.reason,
                                      choices.micro_batch_tokens.reason, choices.recompute.reason}) {
      EXPECT_FALSE(reason.empty()) << name;
      EXPECT_THAT(describe(choices), HasSubstr(reason)) << name;
    }
  }
}

TEST(Auto, InterleavesOnlyOverSeveralNodesAndNeverAgainstAPolicy) {
  EXPECT_FALSE(decide(cpu(4, 2, gib), {}, run_of(0, 1)).interleave_memory);
  Machine server = two_sockets();
  EXPECT_TRUE(decide(server, {}, run_of(0, 1)).interleave_memory->value);
  EXPECT_FALSE(detail::choose_interleaving(server, 1)->value);
  server.has_memory_policy = true;
  EXPECT_FALSE(decide(server, {}, run_of(0, 1)).interleave_memory->value);
}

TEST(Auto, UsesOnlyTheNamedDeviceAndNeverFallsBack) {
  const Machine machine = with_gpu("cuda", 80, true, 40 * gib);
  EXPECT_EQ(summary(decide(machine, {.device = "cpu"}, run_of(0, 1))), "cpu fp32 4 1024 cheap");
  EXPECT_THAT([&] { decide(machine, {.device = "rocm"}, run_of(0, 1)); },
              refuses_with("no rocm", "cuda, cpu"));
  EXPECT_THAT([&] { decide(cpu(4, 2, gib), {.device = "cuda"}, run_of(0, 1)); }, refuses_with("no cuda"));
}

TEST(Auto, SaysWhySixteenBitsAreNoFasterWithoutTheirInstructions) {
  EXPECT_THAT(decide(cpu(4, 2, gib), {.precision = "bf16"}, run_of(0, 1)).precision.reason,
              HasSubstr("no time"));
  EXPECT_EQ(decide(cpu(4, 2, gib, true), {.precision = "bf16"}, run_of(0, 1)).precision.reason, "as asked");
}

TEST(Auto, SaysWhenMoreIsAskedForThanTheMachineHas) {
  const auto threads = [](const Machine& machine, int count) {
    return detail::choose_threads(machine, Choice<int>{count, "as asked"}).reason;
  };
  EXPECT_EQ(threads(cpu(4, 2, gib), 8), "as asked");
  EXPECT_THAT(threads(cpu(4, 2, gib), 9), HasSubstr("(8)"));
  EXPECT_EQ(threads(in_container(2.5), 3), "as asked");
  EXPECT_THAT(threads(in_container(2.5), 64), HasSubstr("(2.5)"));
  EXPECT_EQ(decide(cpu(4, 2, gib), {.max_memory = gib}, run_of(0, 1)).max_memory.reason, "as asked");
  EXPECT_THAT(decide(cpu(4, 2, gib), {.max_memory = 2 * gib}, run_of(0, 1)).max_memory.reason,
              HasSubstr("only 1.00 GiB"));
}

TEST(Auto, KeepsActivationsModestEvenWithMemoryToSpare) {
  const auto tokens = [](Index bytes_per_token, Index longest_row) {
    return decide(cpu(4, 2, 512 * gib), {}, run_of(gib, bytes_per_token, longest_row))
        .micro_batch_tokens.value;
  };
  EXPECT_EQ(tokens(mib, 1), 1024);
  EXPECT_EQ(tokens(2 * mib, 1), 512);
  EXPECT_EQ(tokens(50 * mib, 1), 256);
  EXPECT_EQ(tokens(50 * mib, 2000), 1024);  // the longest row sets the peak anyway
}

TEST(Auto, TakesTheCheapestRemedyThatFits) {
  const auto with = [](Index mebibytes, const FixedChoices& fixed = {}) {
    return summary(decide(cpu(4, 2, mebibytes * mib), fixed, run_of(100 * mib, mib, 200)));
  };
  EXPECT_EQ(with(1200), "cpu fp32 4 1024 cheap");
  EXPECT_EQ(with(1130), "cpu fp32 4 512 cheap");  // 1,124 MiB would leave no margin
  EXPECT_EQ(with(400), "cpu fp32 4 256 cheap");
  EXPECT_EQ(with(300), "cpu bf16 4 256 cheap");
  EXPECT_EQ(with(200), "cpu bf16 4 1024 blocks");
  EXPECT_THAT(with(100), testing::EndsWith("refused"));
  EXPECT_EQ(with(300, {.precision = "fp32"}), "cpu fp32 4 1024 blocks");
  EXPECT_EQ(with(9999, {.max_memory = 300 * mib}), with(300));
}

TEST(Auto, NeverChangesWhatIsFixedAndMoreMemoryNeverHurts) {
  std::mt19937_64 random(3);
  const auto up_to = [&](Index most) { return 1 + static_cast<Index>(random() % most); };
  for (int trial = 0; trial < 500; ++trial) {
    FixedChoices fixed;
    if (up_to(3) == 1) fixed.precision = up_to(2) == 1 ? "fp32" : "fp16";
    if (up_to(3) == 1) fixed.recompute = static_cast<Recompute>(up_to(3) - 1);
    if (up_to(3) == 1) fixed.micro_batch_tokens = up_to(4096);
    const Index weights = up_to(2 * gib), per_token = up_to(8 * mib), memory = up_to(6 * gib);
    const auto estimate = run_of(weights, per_token, up_to(600));
    const Choices choices = decide(cpu(8, 2, memory), fixed, estimate);
    EXPECT_EQ(choices.precision.value, fixed.precision.value_or(choices.precision.value));
    EXPECT_EQ(choices.recompute.value, fixed.recompute.value_or(choices.recompute.value));
    EXPECT_EQ(choices.micro_batch_tokens.value,
              fixed.micro_batch_tokens.value_or(choices.micro_batch_tokens.value));
    EXPECT_EQ(choices.memory.peak_bytes(), estimate(choices).peak_bytes());
    if (choices.fits) {
      EXPECT_LT(choices.memory.peak_bytes(), memory);
      EXPECT_TRUE(decide(cpu(8, 2, memory + up_to(gib)), fixed, estimate).fits) << trial;
    }
    const Choices roomy = decide(cpu(8, 2, 1024 * gib), fixed, estimate);
    if (roomy.memory.peak_bytes() < memory / 100 * 96) {
      EXPECT_EQ(summary(choices), summary(roomy)) << trial;
    }
  }
}

std::vector<detail::RowIds> passes(const std::vector<Index>& lengths, detail::PassLimits limits) {
  detail::RowSizes sizes;
  sizes.reserve(lengths.size());
  for (const Index length : lengths) sizes.push_back({length, 1});
  std::vector<detail::RowIds> all;
  for (const auto& [first, count] : detail::split_into_passes(sizes, limits))
    all.push_back(ranges::views::iota(first, first + count) | ranges::to_vector);
  return all;
}

TEST(Passes, AreFewAndEven) {
  using Passes = std::vector<detail::RowIds>;
  EXPECT_EQ(passes({512, 512}, {8, 1024}), (Passes{{0, 1}}));
  EXPECT_EQ(passes({200, 200, 200, 200, 200, 200}, {8, 1024}), (Passes{{0, 1, 2}, {3, 4, 5}}));
  EXPECT_EQ(passes({10, 3000, 10, 10}, {8, 1024}), (Passes{{0}, {1}, {2, 3}}));
  EXPECT_EQ(passes({1, 1, 1, 1}, {3, 1024}), (Passes{{0, 1}, {2, 3}}));
}

TEST(Passes, HoldEveryRowOnceAndKeepTheLimits) {
  std::mt19937 random(5);
  const auto up_to = [&](Index most) { return 1 + static_cast<Index>(random() % most); };
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<Index> lengths(up_to(30));
    for (Index& length : lengths) length = up_to(300);
    const detail::PassLimits limits{up_to(10), up_to(1000)};
    Index next = 0;
    for (const detail::RowIds& pass : passes(lengths, limits)) {
      Index tokens = 0;
      for (const Index row : pass) {
        ASSERT_EQ(row, next++);
        tokens += lengths[row];
      }
      EXPECT_TRUE(!pass.empty() && std::ssize(pass) <= limits.rows);
      EXPECT_TRUE(tokens <= limits.tokens || pass.size() == 1);
    }
    EXPECT_EQ(next, std::ssize(lengths));
  }
}

}  // namespace
}  // namespace lathe::test::choices_test
