#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <numeric>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/data/batch.hpp>
#include <lathe/data/sampler.hpp>

#include "support/errors.hpp"

namespace lathe::sampler_test {
namespace {

using testing::ElementsAre;
using Rows = std::vector<std::int64_t>;

Rows rows_of_steps(const Sampler& sampler, std::int64_t first, std::int64_t count) {
  Rows rows;
  for (std::int64_t step = first; step < first + count; ++step)
    for (const Rows& batch : sampler.micro_batches(step)) rows.insert(rows.end(), batch.begin(), batch.end());
  return rows;
}

TEST(Sampler, AnEpochsShortLastWindowIsAStep) {
  const Sampler sampler(11, {.batch_rows = 2, .accumulation = 2, .shuffle = false});
  EXPECT_EQ(sampler.steps_per_epoch(), 3);
  EXPECT_THAT(sampler.micro_batches(2), ElementsAre(Rows{8, 9}, Rows{10}));
  EXPECT_THAT(sampler.micro_batches(3), ElementsAre(Rows{0, 1}, Rows{2, 3}));
}

TEST(Sampler, EveryEpochHoldsEveryRowOnce) {
  for (const std::int64_t rows : {1, 2, 3, 63, 64, 65, 255, 256, 257, 1000}) {
    const Sampler sampler(rows, {.batch_rows = 3, .accumulation = 2, .seed = 7});
    Rows all(static_cast<std::size_t>(rows));
    std::iota(all.begin(), all.end(), 0);
    for (const std::int64_t epoch : {0, 1, 1000}) {
      Rows seen = rows_of_steps(sampler, epoch * sampler.steps_per_epoch(), sampler.steps_per_epoch());
      std::ranges::sort(seen);
      EXPECT_EQ(seen, all);
    }
  }
}

TEST(Sampler, AStepDependsOnTheSeedAndNotOnItsSplit) {
  const Rows whole = rows_of_steps(Sampler(29, {.batch_rows = 8, .seed = 1}), 0, 9);
  EXPECT_EQ(rows_of_steps(Sampler(29, {.batch_rows = 2, .accumulation = 4, .seed = 1}), 0, 9), whole);
  EXPECT_EQ(rows_of_steps(Sampler(29, {.accumulation = 8, .seed = 1}), 0, 9), whole);
  EXPECT_NE(rows_of_steps(Sampler(29, {.batch_rows = 8, .seed = 2}), 0, 9), whole);
}

TEST(Sampler, AllOrdersAreEquallyLikely) {
  const Sampler sampler(4, {.batch_rows = 4});
  constexpr int orders = 24, expected = 200;
  std::map<Rows, int> counts;
  for (int epoch = 0; epoch < orders * expected; ++epoch) ++counts[sampler.micro_batches(epoch)[0]];
  ASSERT_EQ(counts.size(), orders);
  double chi_squared = 0;
  for (const auto& [order, count] : counts) chi_squared += (count - expected) * (count - expected);
  EXPECT_LT(chi_squared / expected, 49.7);  // p = 0.001 at 23 degrees of freedom
}

TEST(Sampler, TakesHugeSizesAndRefusesEmptyOnes) {
  constexpr auto huge = std::numeric_limits<std::int64_t>::max();
  EXPECT_THAT(Sampler(2, {.batch_rows = huge, .accumulation = huge, .shuffle = false}).micro_batches(5),
              ElementsAre(Rows{0, 1}));
  EXPECT_EQ(Sampler(huge, {.batch_rows = 2}).micro_batches(huge / 2)[0].size(), 1);
  EXPECT_THAT([] { Sampler(0).steps_per_epoch(); }, test::refuses_with("number of rows"));
  EXPECT_THAT([] { Sampler(1, {.batch_rows = 0}).steps_per_epoch(); }, test::refuses_with("batch size"));
}

TEST(Collate, ShiftsLabelsWithinEachRow) {
  const std::vector<Example> examples{{.input_ids = {5, 6, 7}, .labels = {5, ignored_label, 7}},
                                      {.input_ids = {8, 9}, .labels = {8, 9}}};
  const Batch batch = collate(examples, Rows{1, 0});
  EXPECT_THAT(batch.tokens, ElementsAre(8, 9, 5, 6, 7));
  EXPECT_THAT(batch.positions, ElementsAre(0, 1, 0, 1, 2));
  EXPECT_THAT(batch.offsets, ElementsAre(0, 2, 5));
  EXPECT_THAT(batch.target_rows, ElementsAre(0, 3));
  EXPECT_THAT(batch.target_ids, ElementsAre(9, 7));
  EXPECT_THAT(batch.row_ids, ElementsAre(1, 0));
  EXPECT_EQ(examples[0].target_count(), 1);
  EXPECT_THROW(collate(examples, Rows{2}), Error);
}

}  // namespace
}  // namespace lathe::sampler_test
