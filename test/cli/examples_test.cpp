// The programs in example/.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

class ExampleProgram : public Command {
 protected:
  static fs::path program(const std::string& name) { return fs::path(LATHE_EXAMPLE).replace_filename(name); }

  std::string output_of(const std::string& name, const std::string& arguments, int ranks = 1) const {
    const std::string may_leak = "ASAN_OPTIONS=detect_leaks=0 ";
    const Outcome outcome = ranks == 1 ? run(arguments, program(name), may_leak)
                                       : run_on_ranks(ranks, "'" + program(name).string() + "' " + arguments,
                                                      may_leak + "OMP_NUM_THREADS=1");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  std::vector<double> losses_in(const std::string& folder) const {
    std::vector<double> losses;
    for (const Json& step : steps_in(folder)) losses.push_back(step["loss"]);
    return losses;
  }

  void expect_same_losses(const std::string& got, const std::string& want) const {
    EXPECT_THAT(losses_in(got), testing::Pointwise(testing::DoubleNear(1e-3), losses_in(want)));
  }

  void expect_architecture_as_on_one_cpu(const std::string& policies, int ranks) const {
    write_questions("questions.jsonl", 7);  // every step has them all
    const std::string inputs =
        "'" + fixture("../../example/new_architecture.json").string() + "' model questions.jsonl ";
    output_of("new_architecture", inputs + "one");
    output_of("new_architecture", inputs + "other " + policies, ranks);
    EXPECT_LT(losses_in("one/base").back(), 0.8 * losses_in("one/base").front());
    EXPECT_LT(losses_in("one/adapter").back(), losses_in("one/adapter").front());
    expect_same_losses("other/base", "one/base");
    expect_same_losses("other/adapter", "one/adapter");
  }
};

TEST_F(ExampleProgram, EachIsUnderEightyLines) {
  for (const char* name :
       {"fine_tune", "pretrain", "new_architecture", "new_kernel", "new_optimizer", "fsdp"})
    EXPECT_LT(std::ranges::count(file_text(fixture(detail::cat("../../example/", name, ".cpp"))), '\n'), 80)
        << name;
}

TEST_F(ExampleProgram, PretrainLearnsABook) {
  std::string book;
  for (int line = 0; line < 100; ++line)
    book += detail::cat("The lathe turned leg ", line, " of the table.\n");
  here.write("book.txt", book);
  EXPECT_THAT(output_of("pretrain", "book.txt out 6"), HasSubstr("held-out loss"));
  EXPECT_LT(losses_in("out/model").back(), losses_in("out/model").front() - 0.5);
}

TEST_F(ExampleProgram, TheNewArchitectureTrainsUnderFsdp) {
  if (std::string(LATHE_MPIEXEC).empty()) GTEST_SKIP() << "this build has no MPI";
  expect_architecture_as_on_one_cpu("cpu fsdp", 2);
}

TEST_F(ExampleProgram, TheNewArchitectureTrainsOnAnArrayDevice) {
#ifndef LATHE_COMMAND_HAS_MPS
  GTEST_SKIP() << "this build has no MLX";
#endif
  expect_architecture_as_on_one_cpu("mps", 1);
}

TEST_F(ExampleProgram, TheNewKernelPassesItsCheckAndIsTimed) {
  if (!fs::exists(program("new_kernel"))) GTEST_SKIP() << "it is built with LATHE_BUILD_BENCHMARKS";
  EXPECT_THAT(output_of("new_kernel", "--benchmark_min_time=0.01"),
              testing::AllOf(HasSubstr("agrees"), HasSubstr("items_per_second")));
}

TEST_F(ExampleProgram, TheNewOptimizerLowersTheLoss) {
  output_of("new_optimizer", "model rows.jsonl out");
  EXPECT_LT(losses_in("out").back(), losses_in("out").front());
  EXPECT_EQ(read_json(here / "out/lathe_settings.json")["optim"], "lion");
}

TEST_F(ExampleProgram, FsdpGivesTheLossesOfOneRank) {
  if (std::string(LATHE_MPIEXEC).empty()) GTEST_SKIP() << "this build has no MPI";
  output_of("fsdp", "model rows.jsonl one");
  EXPECT_THAT(output_of("fsdp", "model rows.jsonl two", 2), HasSubstr("on 2 ranks"));
  expect_same_losses("two", "one");
}

}  // namespace
}  // namespace lathe::test
