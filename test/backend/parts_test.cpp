// What needs no device: the scalar functions, the arena, and the meta back end.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <map>
#include <memory>
#include <numbers>
#include <vector>

#include <gtest/gtest.h>

#include <lathe/backend/kokkos/arena.hpp>
#include <lathe/backend/kokkos/math.hpp>
#include <lathe/backend/meta/engine.hpp>
#include <lathe/core/random.hpp>

namespace lathe::detail::parts_test {
namespace {

/// The largest `error(x)` over every 1009th float from `low` to `high`, which are not negative.
template <class F>
double worst(float low, float high, const F& error) {
  double largest = 0;
  for (auto bits = bit_cast<std::uint32_t>(low); bits <= bit_cast<std::uint32_t>(high); bits += 1009) {
    const double here = error(bit_cast<float>(bits));
    if (std::isnan(here)) return here;
    largest = std::max(largest, here);
  }
  return largest;
}

double ulps(float got, double want) { return std::abs(got - want) / std::ldexp(1.0, std::ilogb(want) - 23); }

TEST(Math, FastExp) {
  EXPECT_LE(worst(0, 88, [](float x) { return ulps(fast_exp(x), std::exp(double{x})); }), 1.3);
  EXPECT_LE(worst(0, 87, [](float x) { return ulps(fast_exp(-x), std::exp(-double{x})); }), 1.3);
  EXPECT_EQ(fast_exp(0), 1);
  for (const float x : {-88.0F, -1e30F, minus_infinity}) {
    EXPECT_EQ(fast_exp(x), 0);
    EXPECT_EQ(fast_exp(-x), fast_exp(88));
  }
}

TEST(Math, FastSqrt) {
  using Limits = std::numeric_limits<float>;
  EXPECT_LE(worst(2 * Limits::min(), Limits::max(),
                  [](float x) { return ulps(fast_sqrt(x), std::sqrt(double{x})); }),
            1);
  EXPECT_LE(
      worst(0, 2 * Limits::min(), [](float x) { return std::abs(fast_sqrt(x) - std::sqrt(double{x})); }),
      1e-19);
  EXPECT_EQ(fast_sqrt(0), 0);
}

TEST(Math, NormalCdf) {
  for (const float sign : {1.0F, -1.0F}) {
    const auto error = [&](float x) {
      return std::abs(normal_cdf(sign * x) - std::erfc(-sign * x / std::numbers::sqrt2) / 2);
    };
    EXPECT_LE(worst(0, 1e30F, error), 4e-7);
  }
}

class ArenaTest : public testing::Test {
 protected:
  static constexpr Index slab_bytes = 1 << 16;

  Index slabs_held() const {
    return std::ranges::count_if(slabs, [](const auto& slab) { return !slab.expired(); });
  }

  std::vector<std::weak_ptr<std::byte>> slabs;
  std::shared_ptr<Arena> arena = std::make_shared<Arena>(
      [this](Index bytes) {
        const Arena::Memory slab(static_cast<std::byte*>(std::aligned_alloc(Arena::alignment, bytes)),
                                 std::free);
        slabs.emplace_back(slab);
        return slab;
      },
      slab_bytes);
};

TEST_F(ArenaTest, PiecesNeverOverlapAndAllMergeBack) {
  const RandomKey key(5);
  std::map<std::uintptr_t, std::pair<Arena::Memory, Index>> live;
  Index live_bytes = 0;
  for (std::uint64_t turn = 0; turn < 20'000; ++turn) {
    const RandomKey draw = key.fork(turn);
    if (draw.below(200, 0) < live.size()) {
      const auto victim = std::next(live.begin(), static_cast<Index>(draw.below(live.size(), 1)));
      live_bytes -= victim->second.second;
      live.erase(victim);
    } else {
      const auto wanted = static_cast<Index>(draw.below(1 << draw.below(16, 1), 2));
      const Index bytes = round_up(std::max<Index>(wanted, 1), Arena::alignment);
      const Arena::Memory piece = arena->allocate(wanted);
      const auto address = reinterpret_cast<std::uintptr_t>(piece.get());
      const auto [at, is_new] = live.emplace(address, std::pair{piece, bytes});
      ASSERT_TRUE(is_new && address % Arena::alignment == 0);
      ASSERT_TRUE(std::next(at) == live.end() || address + bytes <= std::next(at)->first);
      ASSERT_TRUE(at == live.begin() || std::prev(at)->first + std::prev(at)->second.second <= address);
      live_bytes += bytes;
    }
    ASSERT_EQ(arena->live_bytes(), live_bytes);
    ASSERT_GE(arena->peak_bytes(), live_bytes);
  }

  live.clear();
  const std::size_t made = slabs.size();
  ASSERT_GT(made, 1U);
  std::vector<Arena::Memory> whole_slabs(slabs_held());
  for (Arena::Memory& slab : whole_slabs) slab = arena->allocate(slab_bytes);
  EXPECT_EQ(slabs.size(), made);
}

TEST_F(ArenaTest, GivesUpEmptySlabsForALargerOne) {
  arena->allocate(slab_bytes);
  const Arena::Memory large = arena->allocate(3 * slab_bytes);
  EXPECT_EQ(slabs_held(), 1);
  EXPECT_EQ(arena->peak_bytes(), 3 * slab_bytes);
}

TEST_F(ArenaTest, LivesAsLongAsItsPieces) {
  Arena::Memory piece = arena->allocate(1);
  arena = nullptr;
  EXPECT_EQ(slabs_held(), 1);
  piece = nullptr;
  EXPECT_EQ(slabs_held(), 0);
}

static_assert(Backend<MetaEngine>);

TEST(Meta, CountsAProductTooLargeForAnyMemory) {
  constexpr Index size = 1 << 20;
  const MetaEngine meta(Element::f32);
  const DenseTensor x = zeros(meta, Element::f32, {size, size});
  const DenseTensor weight = zeros(meta, Element::bf16, {2 * size, size});
  EXPECT_EQ(matmul(meta, {{x, weight, Transposed::right}}).shape(), (Shape{size, 2 * size}));
  EXPECT_EQ(meta.flops(), 4.0 * size * size * size);
  EXPECT_EQ(meta.peak_memory_bytes(), (4 + 4 + 8) * size * size);
}

TEST(Meta, CountsOnlyTheScoresThatAttentionSees) {
  const MetaEngine meta(Element::f32);
  const DenseTensor x = zeros(meta, Element::f32, {4, 16});
  const std::vector<Sequence> sequences{{0, 3, 0}, {3, 1, 3}};
  attention_forward(meta, {2, 2, 8}, sequences, {}, {x, x, x});
  EXPECT_EQ(meta.flops(), (6 + 1) * 2 * 2 * 16);
}

}  // namespace
}  // namespace lathe::detail::parts_test
