#include <gtest/gtest.h>

#include <lathe/optim/loss_scale.hpp>

namespace lathe::test {
namespace {

void take_good_steps(LossScale& scale, int count) {
  for (int step = 0; step < count; ++step) ASSERT_TRUE(scale.update(true));
}

TEST(LossScale, ThatIsOffStaysAtOneAndTakesAnOverflowForDivergence) {
  LossScale off;
  take_good_steps(off, 5000);
  EXPECT_FALSE(off.is_dynamic());
  EXPECT_FALSE(off.update(false));
  EXPECT_EQ(off.value(), 1);
}

TEST(LossScale, StartsAtAPowerOfTwoThatFollowsTheTargets) {
  EXPECT_TRUE(LossScale::dynamic(1).is_dynamic());
  EXPECT_EQ(LossScale::dynamic(0).value(), 32);
  EXPECT_EQ(LossScale::dynamic(1).value(), 32);
  EXPECT_EQ(LossScale::dynamic(100).value(), 2048);
  EXPECT_EQ(LossScale::dynamic(1024).value(), 32768);
  EXPECT_EQ(LossScale::dynamic(Index{1} << 62).value(), 65536);
}

TEST(LossScale, DoublesAfter2000GoodStepsInARow) {
  LossScale scale = LossScale::dynamic(4);
  take_good_steps(scale, 1999);
  EXPECT_EQ(scale.value(), 128);
  EXPECT_TRUE(scale.update(false));
  take_good_steps(scale, 1999);
  EXPECT_EQ(scale.value(), 64);
  take_good_steps(scale, 1);
  EXPECT_EQ(scale.value(), 128);
  take_good_steps(scale, 2000);
  EXPECT_EQ(scale.value(), 256);
}

TEST(LossScale, HalvesDownToOne) {
  LossScale scale = LossScale::dynamic(1);
  for (const float want : {16.0F, 8.0F, 4.0F, 2.0F, 1.0F}) {
    EXPECT_TRUE(scale.update(false));
    EXPECT_EQ(scale.value(), want);
  }
  EXPECT_FALSE(scale.update(false));
  EXPECT_EQ(scale.value(), 1);
}

TEST(LossScale, StaysFiniteIfNothingEverOverflows) {
  LossScale scale = LossScale::dynamic(4096);
  take_good_steps(scale, 2000 * 130);
  EXPECT_EQ(scale.value(), 0x1p32F);
}

}  // namespace
}  // namespace lathe::test
