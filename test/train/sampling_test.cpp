// The ops that choose tokens, against transformers' logits processors.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include <lathe/backend/gpu/launch.hpp>

#include "support/models.hpp"

namespace lathe::test::sampling_test {
namespace {

using Engine = BackendFor<Cpu, fp32>;
using Ids = std::vector<TokenId>;
using Logits = std::vector<float>;

/// Launches kernels as a GPU would.
struct EngineOfTeams : Engine {
  template <class Kernel>
  void launch(const char* label, detail::Extent extent, const Kernel& kernel) const {
    launch_on(detail::HostSpace(), label, detail::Teams{extent.rows, extent.width}, kernel);
    Kokkos::fence();
  }
};

inline SamplingSpec spec_of(const Json& one) {
  const Json& settings = one["settings"];
  return {settings[0].get<double>(), settings[1].get<Index>(), settings[2].get<double>()};
}

template <class E>
detail::DenseTensor stacked(const E& engine, const std::vector<Logits>& rows) {
  Logits all;
  for (const Logits& row : rows) all.insert(all.end(), row.begin(), row.end());
  return tensor_from(engine, {std::ssize(rows), std::ssize(rows.front())}, all);
}

inline Ids ids_in(const detail::DenseTensor& tensor) {
  Ids ids(tensor.shape().elements());
  read_ids(Engine(), tensor, ids);
  return ids;
}

/// Row i has the seed `first_seed + i`.
template <class E>
Ids draws(const E& engine, const std::vector<Logits>& rows, const SamplingSpec& spec, int first_seed = 0) {
  Ids seeds(rows.size());
  std::iota(seeds.begin(), seeds.end(), first_seed);
  return ids_in(sample_tokens(engine, stacked(engine, rows), spec, upload_ids(engine, seeds)));
}

inline Ids kept_tokens(const Logits& z, const SamplingSpec& spec) {
  const Engine engine;
  const auto last_kept = last_kept_tokens(engine, stacked(engine, {z}), spec);
  const TokenId last = last_kept ? ids_in(last_kept).at(0) : no_token;
  Ids kept;
  for (TokenId v = 0; v < std::ssize(z); ++v) {
    if (last == no_token || z[v] > z[last] || (z[v] == z[last] && v >= last)) kept.push_back(v);
  }
  return kept;
}

inline Logits random_logits(RandomKey key, Index size, float spread) {
  Logits z(size);
  for (Index v = 0; v < size; ++v) z[v] = spread * (key.uniform(2 * v) - key.uniform(2 * v + 1));
  return z;
}

TEST(Sampling, KeepsTheTokensThatTransformersKeeps) {
  const Json reference = read_json(fixture("sampling.json"));
  ASSERT_GT(reference["cases"].size(), 50);
  for (const Json& one : reference["cases"]) {
    Ids want;
    for (TokenId v = 0; v < std::ssize(one["probabilities"]); ++v) {
      if (one["probabilities"][v].get<double>() > 0) want.push_back(v);
    }
    const auto z = reference["rows"][one["row"].get<std::string>()].get<Logits>();
    EXPECT_EQ(kept_tokens(z, spec_of(one)), want) << one["row"] << one["settings"];
  }
}

TEST(Sampling, KeepsTheSameOfQwensVocabulary) {
  Logits z(151'936);
  for (Index v = 0; v < std::ssize(z); ++v)
    z[v] = float(v * 7919 % 509 + v * 104729 % 503 + v * 1299709 % 499) / 32 - 24;
  const Json reference = read_json(fixture("sampling.json"));
  ASSERT_FALSE(reference["wide"].empty());
  for (const Json& one : reference["wide"]) {
    const Ids kept = kept_tokens(z, spec_of(one));
    EXPECT_EQ(kept.size(), one["kept"].get<std::size_t>()) << one;
    EXPECT_EQ(std::accumulate(kept.begin(), kept.end(), Index{0}), one["sum_of_ids"].get<Index>()) << one;
    EXPECT_THAT(draws(Engine(), {z, z}, spec_of(one)), testing::Each(testing::AnyOfArray(kept)));
  }
}

TEST(Sampling, ItsBoundsLoseNoTokenThatAWholeSortKeeps) {
  for (int trial = 0; trial < 300; ++trial) {
    const RandomKey key(trial);
    const Logits z = random_logits(key.fork(0), 1 + key.below(300, 1), 12 * key.uniform(2));
    const SamplingSpec spec{0.2 + 2 * key.uniform(3), Index(key.below(2, 4) * key.below(z.size() + 9, 5)),
                            key.below(4, 6) == 0 ? 1 : 0.001 + 0.998 * key.uniform(7)};
    Ids order(z.size());
    std::iota(order.rbegin(), order.rend(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](TokenId v) { return z[v]; });
    if (spec.top_k > 0) order.resize(std::min<Index>(spec.top_k, std::ssize(z)));
    const auto weight = [&](TokenId v) { return std::exp((z[v] - z[order[0]]) / spec.temperature); };
    double total = 0, held = 0;
    for (const TokenId v : order) total += weight(v);
    Ids want;
    for (const TokenId v : order) {
      if (spec.top_p == 1 || held < spec.top_p * total) want.push_back(v);
      held += weight(v);
    }
    std::ranges::sort(want);
    ASSERT_EQ(kept_tokens(z, spec), want) << "trial " << trial;
  }
}

TEST(Sampling, DrawsWithTransformersProbabilities) {
  constexpr int count = 1000;
  const Json reference = read_json(fixture("sampling.json"));
  double chi_square = 0, freedom = 0;
  int first_seed = 0;
  for (const Json& one : reference["cases"]) {
    const auto z = reference["rows"][one["row"].get<std::string>()].get<Logits>();
    const Ids drawn = draws(Engine(), std::vector(count, z), spec_of(one), first_seed += count);
    for (TokenId v = 0; v < std::ssize(z); ++v) {
      const double p = one["probabilities"][v].get<double>(), want = count * p;
      const auto got = double(std::ranges::count(drawn, v));
      const double variance = want * (1 - p);
      EXPECT_NEAR(got, want, variance == 0 ? 0 : 4.5 * std::sqrt(variance) + 2)
          << one["row"] << one["settings"] << " token " << v;
      if (variance < 5) continue;
      chi_square += (got - want) * (got - want) / variance;
      freedom += 1;
    }
  }
  // Together, the counts show a bias that is too small to see in any one of them.
  ASSERT_GT(freedom, 300);
  EXPECT_NEAR(chi_square, freedom, 4 * std::sqrt(2 * freedom));
}

TEST(Sampling, ManyUnlikelyTokensGetTheirShare) {
  Logits z(1001, std::log(1e-3F));
  z[500] = 0;
  const Ids drawn = draws(Engine(), std::vector(1000, z), {});
  EXPECT_NEAR(std::ranges::count(drawn, 500), 500, 64);  // four standard deviations
}

TEST(Sampling, ADrawDependsOnItsRowAndSeedAlone) {
  std::vector<Logits> rows(12);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = random_logits(RandomKey(i), 4200, 5);
  for (const SamplingSpec& spec : {SamplingSpec{}, {0.8, 0, 0.9}, {1.2, 9, 0.8}}) {
    const Ids together = draws(Engine(), rows, spec);
    for (int i = 0; i < std::ssize(rows); ++i) EXPECT_EQ(draws(Engine(), {rows[i]}, spec, i)[0], together[i]);
    EXPECT_EQ(draws(EngineOfTeams(), rows, spec), together);
    EXPECT_NE(draws(Engine(), rows, spec, 100), together);
  }
}

TEST(Sampling, TakesExtremeTemperaturesAndSparesSharedLogits) {
  const std::vector<Logits> rows(50, {1, 30, 29.999F, -4});
  EXPECT_THAT(draws(Engine(), rows, {1e-300, 0, 0.9}), testing::Each(1));
  EXPECT_THAT(draws(Engine(), rows, {1e300, 0, 0.9}), testing::IsSupersetOf({0, 1, 2, 3}));
  EXPECT_THROW(draws(Engine(), rows, {0}), Error);

  const Engine engine;
  const auto shared = stacked(engine, {rows[0]});
  sample_tokens(engine, shared, {}, upload_ids(engine, Ids{1}));
  EXPECT_EQ(values_of(engine, shared), rows[0]);
}

TEST(Sampling, GivesNoTokenForLogitsThatAreNotFinite) {
  using testing::ElementsAre;
  const Engine engine;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const float wrong : {NAN, -NAN, infinity, -infinity}) {
    const std::vector<Logits> rows{{1, wrong, 2, 3}, {0, 0, 90, 0}, Logits(4, wrong)};
    for (const SamplingSpec& spec : {SamplingSpec{}, {1, 3}, {1, 0, 0.5}, {1, 2, 0.5}})
      EXPECT_THAT(draws(engine, rows, spec), ElementsAre(no_token, 2, no_token)) << wrong;
    const auto chosen =
        most_likely(engine, stacked(engine, {{wrong}, {1}}), stacked(engine, {{1}, {3}, {2}}));
    EXPECT_THAT(ids_in(chosen), ElementsAre(no_token, 1)) << wrong;
  }
}

}  // namespace
}  // namespace lathe::test::sampling_test
