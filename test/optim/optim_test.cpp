// The parts of optimisation that need no tensors. test/cli follows PyTorch's parameter groups.
#include <random>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/optim/loss_scale.hpp>
#include <lathe/train/detail/parameter_rules.hpp>

#include "support/errors.hpp"

namespace lathe::test::optim_test {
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

using Patterns = std::vector<std::string>;
using testing::ElementsAre;

const detail::ParameterList full{{{"model.embed_tokens.weight", "lm_head.weight"},
                                  {"model.layers.1.mlp.up_proj.weight"},
                                  {"model.layers.1.mlp.up_proj.bias"},
                                  {"model.layers.10.mlp.up_proj.weight"},
                                  {"model.layers.10.input_layernorm.weight"},
                                  {"model.norm.weight"}},
                                 std::vector<bool>(6, true)};
const detail::ParameterList adapted{
    {{"h.0.c_fc.weight"}, {"h.0.c_fc.lora_A.weight"}, {"h.0.c_fc.lora_B.weight"}, {"ln_f.weight"}},
    {false, true, true, false}};

/// A letter for each parameter: T if it trains.
std::string trains(const Patterns& freeze, const detail::ParameterList& parameters = full) {
  std::string marks;
  for (const bool is_trained : detail::trainable_after(parameters, freeze)) marks += is_trained ? 'T' : '-';
  return marks;
}

TEST(Freeze, APatternMatchesWholeComponentsOfAnyName) {
  EXPECT_EQ(trains({}), "TTTTTT");
  EXPECT_EQ(trains({"layers.1"}), "T--TTT");
  EXPECT_EQ(trains({"norm"}), "TTTTT-");
  EXPECT_EQ(trains({"lm_head"}), "-TTTTT");
  EXPECT_EQ(trains({"lm_head", "embed_tokens"}), "-TTTTT");
  EXPECT_EQ(trains({"model.layers.10.mlp.up_proj.weight"}), "TTT-TT");
}

TEST(Freeze, APatternIsAShellGlob) {
  EXPECT_EQ(trains({"*.layers.1.*"}), "T--TTT");
  EXPECT_EQ(trains({"*norm*"}), "TTTT--");
  EXPECT_EQ(trains({"layers.[0-9]"}), "T--TTT");
  EXPECT_EQ(trains({"layers.1?"}), "TTT--T");
  EXPECT_EQ(trains({"layers.*.weight"}), "T-T--T");
}

TEST(Freeze, LaterPatternsWin) {
  EXPECT_EQ(trains({"*", "!mlp"}), "-TTT--");
  EXPECT_EQ(trains({"*", "!mlp", "bias"}), "-T-T--");
  EXPECT_EQ(trains({"*", "!c_fc", "lora_A", "ln_f"}, adapted), "--T-");
}

TEST(Freeze, NamesEachPatternThatMatchesNothing) {
  const auto with = [](const char* wrong) { return [wrong] { trains({"bias", wrong}); }; };
  EXPECT_THAT(with("up_porj"),
              refuses_with("freeze: 'up_porj'", "did you mean up_proj, as in model.layers.1"));
  EXPECT_THAT(with("embed"), refuses_with("did you mean embed_tokens,"));
  EXPECT_THAT(with("*.layer.10.*"), refuses_with("did you mean layers.10,"));
  EXPECT_THAT(with("!head"), refuses_with("'!head'", "did you mean lm_head,"));
  EXPECT_THAT(with("!"), refuses_with("no pattern"));
}

TEST(Freeze, RefusesWhatHasNoEffectOrLeavesNothing) {
  EXPECT_THAT([] { trains({"weight", "bias"}); }, refuses_with("no parameter to train"));
  EXPECT_THAT([] { trains({"lora_?"}, adapted); }, refuses_with("no parameter to train"));
  EXPECT_THAT([] { trains({"!norm"}); }, refuses_with("'!norm' has no effect", "'*'"));
  EXPECT_THAT([] { trains({"embed_tokens", "!lm_head"}); }, refuses_with("'embed_tokens' has no", "tied"));
  EXPECT_THAT([] { trains({"lora_A", "!ln_f"}, adapted); }, refuses_with("'!ln_f'", "method full"));
}

TEST(Freeze, ARunOfRandomComponentsMatchesAsASubstringBetweenDots) {
  std::mt19937 random(7);
  const auto dotted = [&](unsigned most) {
    std::string name;
    for (auto count = random() % most + 1; count > 0; --count)
      name += Patterns{"a", "aa", "1", "11"}[random() % 4] + (count > 1 ? "." : "");
    return name;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string name = dotted(6), pattern = dotted(3);
    ASSERT_EQ(detail::pattern_matches(pattern, {name}),
              detail::cat('.', name, '.').find(detail::cat('.', pattern, '.')) != std::string::npos)
        << pattern << " in " << name;
  }
}

TEST(PeakRates, ComeFromTheLastPatternThatMatches) {
  EXPECT_THAT(detail::peak_rates(full, {"layers=2", "bias = 3e-1", "lm_head=0"}, 1),
              ElementsAre(0, 2, 0.3, 2, 2, 1));
  EXPECT_THAT(detail::peak_rates(adapted, {"lora_B=16"}, 0), ElementsAre(0, 0, 16, 0));
}

TEST(PeakRates, RefusesWhatIsMalformedOrHasNoEffect) {
  for (const char* wrong :
       {"norm", "norm=", "=1", "norm=fast", "norm=1x", "norm=-1", "norm=nan", "norm=1e999"})
    EXPECT_THAT([&] { detail::check_parameter_rules({}, {wrong}); }, refuses_with(wrong, "PATTERN=RATE"));
  EXPECT_THAT([] { detail::peak_rates(full, {"nrom=1"}, 1); }, refuses_with("'nrom=1'", "did you mean"));
  EXPECT_THAT([] { detail::peak_rates(adapted, {"ln_f=1"}, 1); }, refuses_with("'ln_f=1'", "frozen"));
  EXPECT_THAT([] { detail::peak_rates(full, {"bias=1", "*=2"}, 1); }, refuses_with("'bias=1' has no effect"));
}

}  // namespace
}  // namespace lathe::test::optim_test
