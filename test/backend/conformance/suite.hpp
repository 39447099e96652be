// Checks every op of backend/concept.hpp against an fp64 reference. A new back end joins with one line:
//
//   const bool registered = register_conformance<MyEngine>("Mine", [] { return MyEngine(); });
#pragma once

#include <functional>
#include <string>
#include <utility>

#include <gtest/gtest.h>

#include "backend/conformance/adafactor.hpp"
#include "backend/conformance/attention.hpp"
#include "backend/conformance/errors.hpp"
#include "backend/conformance/generation.hpp"
#include "backend/conformance/matmul.hpp"
#include "backend/conformance/optimizer.hpp"
#include "backend/conformance/quantized.hpp"
#include "backend/conformance/rows.hpp"
#include "backend/conformance/small_moments.hpp"

namespace lathe::test {

class ConformanceTest : public testing::Test {
 public:
  ConformanceTest(std::function<void()> body, std::string why_absent)
      : body_(std::move(body)), why_absent_(std::move(why_absent)) {}

  void TestBody() override {
    if (!why_absent_.empty()) GTEST_SKIP() << why_absent_;
    body_();
  }

 private:
  std::function<void()> body_;
  std::string why_absent_;
};

/// A 16-bit back end's ops take f32 values too.
template <Backend B>
void check_f32_values(Rig<B>& rig) {
  check_mixed_elements(rig);
  if (rig.element == Element::f32) return;  // the other tests have done the rest
  rig.element = Element::f32;
  for (const auto check :
       {check_norm<B>, check_activations<B>, check_dropout<B>, check_rotary<B>, check_general_ops<B>,
        check_blocks<B>, check_head<B>, check_attention_with_a_cache<B>}) {
    check(rig);
  }
}

/// Adds the suite `Conformance/<name>`. With a `why_absent`, its tests skip and say that.
template <Backend B>
bool register_conformance(const std::string& name, const std::function<B()>& make,
                          const std::string& why_absent = {}) {
  const std::pair<const char*, void (*)(Rig<B>&)> checks[] = {
      {"Transfers", check_transfers<B>},
      {"GatherAndScatter", check_gather_and_scatter<B>},
      {"Norm", check_norm<B>},
      {"NormOfGroups", check_norm_of_groups<B>},
      {"Clamp", check_clamp<B>},
      {"MapElements", check_map_elements<B>},
      {"ChosenRows", check_chosen_rows<B>},
      {"Matmul", check_matmul<B>},
      {"MatmulOfTwoTerms", check_matmul_of_two_terms<B>},
      {"MatmulOfAnyElements", check_matmul_of_any_elements<B>},
      {"MatmulOfMasterWeights", check_matmul_of_master_weights<B>},
      {"QuantizedTransfers", check_quantized_transfers<B>},
      {"QuantizedMatmul", check_quantized_matmul<B>},
      {"RotaryAtFarPositions", check_rotary_at_far_positions<B>},
      {"Rotary", check_rotary<B>},
      {"Attention", check_attention<B>},
      {"AttentionInRoundSizes", check_attention_in_round_sizes<B>},
      {"AttentionInLines", check_attention_in_lines<B>},
      {"AttentionInAWindow", check_attention_in_a_window<B>},
      {"AttentionWithAlibi", check_attention_with_alibi<B>},
      {"AttentionSumsAGroupInFp32", check_attention_sums_a_group_in_fp32<B>},
      {"AttentionWithACache", check_attention_with_a_cache<B>},
      {"AttentionWithDropout", check_attention_with_dropout<B>},
      {"Activations", check_activations<B>},
      {"Dropout", check_dropout<B>},
      {"Head", check_head<B>},
      {"HeadWithAnUpdate", check_head_with_an_update<B>},
      {"MostLikely", check_most_likely<B>},
      {"SampleTokens", check_sample_tokens<B>},
      {"GeneralOps", check_general_ops<B>},
      {"Blocks", check_blocks<B>},
      {"F32Values", check_f32_values<B>},
      {"GlobalNorm", check_global_norm<B>},
      {"AdamW", check_adamw<B>},
      {"AdamWSparesState", check_adamw_spares_state<B>},
      {"ByteTransfers", check_byte_transfers<B>},
      {"SmallMoments", check_small_moments<B>},
      {"SmallMomentsHaveNoBias", check_small_moments_have_no_bias<B>},
      {"SmallMomentsSpareState", check_small_moments_spare_state<B>},
      {"Adafactor", check_adafactor<B>},
      {"AdafactorSparesState", check_adafactor_spares_state<B>},
      {"ShapeErrors", check_shape_errors<B>},
  };
  for (const auto& entry : checks) {
    const auto body = [make, check = entry.second] {
      Rig<B> rig(make());
      check(rig);
    };
    testing::RegisterTest(("Conformance/" + name).c_str(), entry.first, nullptr, nullptr, __FILE__, __LINE__,
                          [body, why_absent] { return new ConformanceTest(body, why_absent); });
  }
  return true;
}

}  // namespace lathe::test
