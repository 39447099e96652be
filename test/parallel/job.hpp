// For tests that mpirun starts on several ranks at once. Each rank also trains the reference alone.
#pragma once

#include <cstdlib>
#include <string>

#include <gmock/gmock.h>

#include "support/trace.hpp"

namespace lathe::test {

/// Once the ranks have met, it hides the launcher, under which Single would be refused.
class JobEnvironment : public testing::Environment {
  void SetUp() override {
    ASSERT_GT(world().size(), 1) << "start this program with mpirun";
    unsetenv("OMPI_COMM_WORLD_SIZE");
  }
};

inline testing::Environment* const job_environment = testing::AddGlobalTestEnvironment(new JobEnvironment);

/// The first rank's, for all. It lasts until every rank has finished with it.
class SharedDir {
 public:
  SharedDir() = default;
  SharedDir(const SharedDir&) = delete;
  SharedDir& operator=(const SharedDir&) = delete;
  ~SharedDir() { world().barrier(); }  // NOLINT(bugprone-exception-escape): it would rightly end the job

  fs::path operator/(const std::string& name) const { return path_ / name; }

 private:
  TempDir own_;
  fs::path path_ = world().all_gather(own_.path().string()).front();
};

template <class Parallelism, class Precision = fp32>
Trace trace_of(const Scenario& scenario) {
  return trace_by<Trainer<Cpu, Precision, Parallelism>>(scenario);
}

inline void expect_same_run(const Trace& got, const Trace& want, Tolerance tolerance = {}) {
  expect_same_training(got, want, tolerance);
  EXPECT_THAT(world().all_gather(got.reply), testing::Each(got.reply));
}

}  // namespace lathe::test
