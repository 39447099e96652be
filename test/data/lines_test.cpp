#include <map>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/core/random.hpp>
#include <lathe/data/lines.hpp>

#include "support/batches.hpp"

namespace lathe::test::lines_test {
namespace {

using detail::LinedBatch;

/// Rows of 1 to `longest` tokens, none of them 0, of which about half are labels.
std::vector<Example> random_rows(RandomKey key, Index longest) {
  std::vector<Example> rows(1 + key.below(24, 0));
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const RandomKey own = key.fork(row);
    for (std::uint64_t i = 1; i <= 1 + own.below(longest, 0); ++i) {
      rows[row].input_ids.push_back(static_cast<TokenId>(1 + own.below(99, i)));
      rows[row].labels.push_back(own.fork("label").below(2, i) == 0 ? ignored_label
                                                                    : rows[row].input_ids.back());
    }
  }
  return rows;
}

/// For each real token, by its row and position: itself, and the label that it predicts.
using Contents = std::map<std::pair<Index, Index>, std::pair<TokenId, TokenId>>;

void add_contents(Contents& contents, const LinedBatch& laid) {
  const Batch& batch = laid.batch;
  std::vector<TokenId> labels(batch.tokens.size(), ignored_label);
  for (std::size_t i = 0; i < batch.target_ids.size(); ++i) {
    if (laid.counted.empty()) labels[batch.target_rows[i]] = batch.target_ids[i];
    if (!laid.counted.empty() && laid.counted[i] == 1) labels[i] = batch.target_ids[i];
  }
  for (std::size_t row = 0; row < batch.row_ids.size(); ++row) {
    const Index begin = batch.offsets[row], end = batch.offsets[row + 1];
    EXPECT_TRUE(laid.line == 0 || begin == end || begin / laid.line == (end - 1) / laid.line);
    for (Index i = begin; i < end; ++i) {
      if (batch.tokens[i] == 0) {
        EXPECT_EQ(labels[i], ignored_label) << "padding has a target";
      } else {
        EXPECT_EQ(batch.positions[i], i - begin);
        EXPECT_TRUE(
            contents.emplace(std::pair(batch.row_ids[row], i - begin), std::pair(batch.tokens[i], labels[i]))
                .second);
      }
    }
  }
}

TEST(Lines, HoldEachRowOnceAndWhole) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const RandomKey key(seed);
    const Batch batch = batch_of(random_rows(key, 48));
    const Index cores = seed % 2 == 0 ? 1 : 8;
    const detail::LineSizes most{static_cast<Index>(1 + key.below(6, 1)), seed % 5 == 0 ? 0 : 48};
    Contents want, got;
    add_contents(want, {batch});
    for (const LinedBatch& laid : detail::in_lines(batch, seed % 3 != 0, cores, most)) {
      EXPECT_EQ(std::ssize(laid.batch.tokens) % (cores * laid.line), 0);
      add_contents(got, laid);
    }
    EXPECT_EQ(got, want);
  }
}

TEST(Lines, ComeInAtMostFourShapes) {
  for (const Index lines : {1, 3, 4, 24}) {
    std::set<std::pair<std::size_t, Index>> shapes;
    for (std::uint64_t seed = 0; seed < 200; ++seed) {
      const Batch batch = batch_of(random_rows(RandomKey(seed), 1 + static_cast<Index>(seed % 128)));
      for (const LinedBatch& laid : detail::in_lines(batch, true, 2, {lines, 128})) {
        EXPECT_LE(std::ssize(laid.batch.tokens), 2 * lines * 128);
        shapes.emplace(laid.batch.tokens.size(), laid.line);
      }
    }
    EXPECT_THAT(shapes.size(), testing::AllOf(testing::Ge(2U), testing::Le(4U))) << lines;
  }
}

TEST(Lines, AreNoMoreThanThePacksThatTheRowsCameIn) {
  // The longest first would take three.
  EXPECT_EQ(detail::lines_for({4, 3, 3, 4, 3, 3}, 10).size(), 2U);
  EXPECT_EQ(detail::lines_for({6, 6, 4, 4}, 10).size(), 2U);
}

}  // namespace
}  // namespace lathe::test::lines_test
