// Including this keeps a lathe::Runtime alive while the program's tests run.
#pragma once

#include <optional>

#include <gtest/gtest.h>

#include <lathe/train/runtime.hpp>

namespace lathe::test {

class RuntimeEnvironment : public testing::Environment {
  void SetUp() override { runtime_.emplace(); }
  void TearDown() override { runtime_.reset(); }

  std::optional<Runtime> runtime_;
};

inline testing::Environment* const runtime_environment =
    testing::AddGlobalTestEnvironment(new RuntimeEnvironment);

}  // namespace lathe::test
