// The ops that choose the next token.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "backend/conformance/rig.hpp"

namespace lathe::test {

template <Backend B>
void check_most_likely(Rig<B>& rig) {
  Matrix x = rig.random(5, 8);
  for (Index j = 0; j < x.cols; ++j) x(4, j) = 0;  // all tie, so the lowest id wins
  const Matrix weight = rig.random(301, 8);
  const Matrix logits = product(x, weight.transposed());
  Ids want;
  for (auto row = logits.values.begin(); row != logits.values.end(); row += logits.cols) {
    want.push_back(static_cast<std::int32_t>(std::max_element(row, row + logits.cols) - row));
  }
  EXPECT_EQ(rig.get_ids(most_likely(rig.backend, rig.put(x), rig.put(weight))), want);
}

template <Backend B>
void check_sample_tokens(Rig<B>& rig) {
  const std::vector<Index> likeliest{200, 3, 300};
  const std::vector<double> chances{0.6, 0.3, 0.1};  // among those three
  Matrix row = rig.random(1, 301);
  for (std::size_t i = 0; i < 3; ++i) row(0, likeliest[i]) = 4 + std::log(chances[i]);
  const auto draw = [&](const SamplingSpec& spec, const Ids& seeds) {
    const Matrix logits(std::ssize(seeds), row.cols, [&](Index, Index j) { return row(0, j); });
    return rig.get_ids(sample_tokens(rig.backend, rig.put_f32(logits), spec, rig.put(seeds)));
  };
  Ids seeds(400);
  std::iota(seeds.begin(), seeds.end(), 0);

  const Ids drawn = draw({.top_k = 3}, seeds);
  EXPECT_THAT(drawn, testing::Each(testing::AnyOfArray(likeliest)));
  for (std::size_t i = 0; i < 3; ++i)  // within 4 standard deviations
    EXPECT_NEAR(std::ranges::count(drawn, likeliest[i]), 400 * chances[i], 40);
  EXPECT_EQ(draw({.top_k = 3}, Ids(seeds.end() - 9, seeds.end())), Ids(drawn.end() - 9, drawn.end()))
      << "a draw depends on its row's place in the batch";

  seeds.resize(40);
  EXPECT_THAT(draw({.temperature = 0.01}, seeds), testing::Each(200));
  EXPECT_THAT(draw({.top_k = 3, .top_p = 0.5}, seeds), testing::Each(200));
  row(0, 7) = NAN;
  EXPECT_EQ(draw({}, {1}), Ids{no_token});
}

}  // namespace lathe::test
