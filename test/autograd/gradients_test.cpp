#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/autograd/activation.hpp>
#include <lathe/autograd/attention.hpp>
#include <lathe/autograd/general.hpp>
#include <lathe/autograd/head.hpp>
#include <lathe/autograd/linear.hpp>
#include <lathe/autograd/norm.hpp>
#include <lathe/nn/stack.hpp>
#include <lathe/train/runtime.hpp>

#include "autograd/gradient_check.hpp"
#include "support/errors.hpp"

namespace lathe::test {
namespace {

using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using Step = Pass<Engine>;

const Input rows{{tokens, 4}};
const Input frozen_rows{{tokens, 4}, true};

Tensor random_tensor(const Engine& engine, const Shape& shape, std::uint64_t seed) {
  return tensor_from(engine, shape, detail::values_to_check({shape}, RandomKey(seed)));
}

TEST(GradientCheck, CatchesADerivativeThatIsOnePercentOff) {
  const auto doubling_with_slope = [](float slope) {
    return [slope](Step& pass, const Values& in) {
      return pass.record(scale_add(pass.backend(), in[0].value(), 2, {}), true,
                         [slope, d_x = in[0].gradient()](const Engine& engine, const Tensor& d_y) {
                           d_x.add(engine, scale_add(engine, d_y, slope, {}));
                         });
    };
  };
  EXPECT_TRUE(has_right_gradients({rows}, doubling_with_slope(2)));
  EXPECT_THAT(has_right_gradients({rows}, doubling_with_slope(2.02F)).message(),
              HasSubstr("differences give"));
}

TEST(GradientCheck, CatchesAMissingDerivative) {
  const auto detached = [](Step& /*pass*/, const Values& in) { return Value(in[0].value()); };
  EXPECT_THAT(has_right_gradients({rows}, detached).message(), HasSubstr("got no gradient"));
}

struct LinearForm {
  bool bias, residual, transposed;
  std::optional<float> lora_dropout;  // none for no LoRA
};

/// Bit i of `frozen` freezes the i-th of x, weight, bias, residual, A and B, counting those that are present.
testing::AssertionResult check_linear(const LinearForm& form, unsigned frozen) {
  std::vector<Input> inputs{rows, {form.transposed ? Shape{4, 3} : Shape{3, 4}}};
  if (form.bias) inputs.push_back({{3}});
  if (form.residual) inputs.push_back({{tokens, 3}});
  if (form.lora_dropout) inputs.insert(inputs.end(), {Input{{2, 4}}, Input{{3, 2}}});
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].frozen = (frozen >> i & 1) != 0;

  return has_right_gradients(inputs, [&](Step& pass, const Values& in) {
    auto next = in.begin() + 2;
    ops::LinearWeights<Engine> weights{.weight = in[1], .transposed = form.transposed};
    if (form.bias) weights.bias = *next++;
    const Value residual = form.residual ? *next++ : Value{};
    if (form.lora_dropout) {
      weights.lora_a = next[0];
      weights.lora_b = next[1];
      weights.lora_scale = 1.5F;
      weights.lora_dropout = *form.lora_dropout;
    }
    return ops::linear(pass, in[0], weights, residual);
  });
}

TEST(Linear, InEveryForm) {
  for (const auto lora : {std::optional<float>(), std::optional(0.0F), std::optional(0.4F)}) {
    for (unsigned bits = 0; bits < 8; ++bits) {
      EXPECT_TRUE(check_linear({(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0, lora}, 0))
          << "form " << bits << ", LoRA dropout " << lora.value_or(-1);
    }
  }
}

TEST(Linear, WithAnyPartsFrozen) {
  for (const float dropout : {0.0F, 0.4F}) {
    for (unsigned frozen = 1; frozen < 64; ++frozen) {
      EXPECT_TRUE(check_linear({true, true, false, dropout}, frozen))
          << "frozen " << frozen << ", dropout " << dropout;
    }
  }
}

TEST(Linear, WithItsInputAsItsResidual) {
  EXPECT_TRUE(has_right_gradients({rows, {{4, 4}}}, [](Step& pass, const Values& in) {
    const Value x = ops::scale(pass, in[0], 2);
    return ops::linear(pass, x, {.weight = in[1]}, x);
  }));
}

TEST(Norm, CenteredOrNotWithAnyPartsFrozen) {
  for (const bool centered : {false, true}) {
    for (unsigned frozen = 0; frozen < 7; ++frozen) {
      std::vector<Input> inputs{{{tokens, 6}, (frozen & 1) != 0}, {{6}, (frozen & 2) != 0}};
      if (centered) inputs.push_back({{6}, (frozen & 4) != 0});
      EXPECT_TRUE(has_right_gradients(inputs,
                                      [&](Step& pass, const Values& in) {
                                        return ops::norm(pass, in[0], in[1], centered ? in[2] : Value{},
                                                         {0.01F, centered});
                                      }))
          << "centered " << centered << ", frozen " << frozen;
    }
  }
}

TEST(Activate, EveryFunctionPlainAndGated) {
  using enum Activation;
  for (const Activation f : {silu, gelu, gelu_tanh, relu, sigmoid, tanh, exp, log}) {
    SCOPED_TRACE(static_cast<int>(f));
    const Input x{.shape = rows.shape, .positive = f == log};
    const auto plain = [&](Step& pass, const Values& in) { return ops::activate(pass, f, in[0]); };
    const auto self_gated = [&](Step& pass, const Values& in) {
      const Value copy = ops::scale(pass, in[0], 1);
      return ops::activate(pass, f, copy, copy);
    };
    // Nothing else holds the copies, so the derivative overwrites them.
    const auto gated = [&](Step& pass, const Values& in) {
      return ops::activate(pass, f, ops::scale(pass, in[0], 1), ops::scale(pass, in[1], 1));
    };
    EXPECT_TRUE(has_right_gradients({x}, plain));
    EXPECT_TRUE(has_right_gradients({x}, self_gated));
    EXPECT_TRUE(has_right_gradients({x, rows}, gated));
    EXPECT_TRUE(has_right_gradients({x, frozen_rows}, gated));
  }
}

TEST(Dropout, UsesOneMaskBothWays) {
  EXPECT_TRUE(has_right_gradients({rows}, [](Step& pass, const Values& in) {
    return ops::dropout(pass, ops::dropout(pass, in[0], 0.3F), 0.2F);
  }));
}

TEST(Dropout, DropsOnlyInTraining) {
  const Engine engine;
  const Value x(random_tensor(engine, rows.shape, 1));
  Step training(engine, two_rows(), {.training = true});
  Step evaluation(engine, two_rows());
  EXPECT_THAT(values_of(engine, ops::dropout(training, x, 0.5F).value()), testing::Contains(0.0F));
  EXPECT_EQ(values_of(engine, ops::dropout(evaluation, x, 0.5F).value()), values_of(engine, x.value()));
}

TEST(Rotary, TurnsGradientsBack) {
  EXPECT_TRUE(has_right_gradients({{{tokens, 8}}}, [](Step& pass, const Values& in) {
    return ops::rotary(pass, in[0], ops::rotary_angles(pass, std::array{1.0F, 0.3F}));
  }));
}

TEST(Attention, WithGroupedHeadsAndDropout) {
  for (const Index kv_heads : {1, 2, 4}) {
    for (const float dropout : {0.0F, 0.3F}) {
      const Input keys{{tokens, kv_heads * 3}};
      EXPECT_TRUE(has_right_gradients({{{tokens, 12}}, keys, keys},
                                      [&](Step& pass, const Values& in) {
                                        return ops::attention(pass, in[0], in[1], in[2],
                                                              {4, kv_heads, 3, 0.8F}, dropout);
                                      }))
          << kv_heads << " key heads, dropout " << dropout;
    }
  }
}

TEST(Attention, InAWindowWithAlibiInBothForms) {
  for (const AttentionImpl impl : {AttentionImpl::flash, AttentionImpl::plain}) {
    EXPECT_TRUE(has_right_gradients({rows, rows, rows}, [&](Step& pass, const Values& in) {
      return ops::attention(pass, in[0], in[1], in[2], {2, 2, 2, 0.7F, 2, 3, impl}, 0.3F);
    }));
  }
}

TEST(Clamp, PassesOnlyTheGradientOfWhatItLeaves) {
  EXPECT_TRUE(has_right_gradients(
      {rows}, [](Step& pass, const Values& in) { return ops::clamp(pass, in[0], 0.5F); }));
}

TEST(Attention, OfOneValueWithItself) {
  EXPECT_TRUE(has_right_gradients({rows}, [](Step& pass, const Values& in) {
    return ops::attention(pass, in[0], in[0], in[0], {2, 2, 2, 0.7F});
  }));
}

TEST(Head, LogProbs) {
  const auto head = [](Step& pass, const Values& in) {
    return ops::log_probs(pass, in[0], in[1], pass.tokens());
  };
  EXPECT_TRUE(has_right_gradients({rows, {{5, 4}}}, head));
  EXPECT_TRUE(has_right_gradients({rows, {{5, 4}, true}}, head));
  EXPECT_TRUE(has_right_gradients({frozen_rows, {{5, 4}}}, head));
}

TEST(Head, WithALora) {
  EXPECT_TRUE(
      has_right_gradients({rows, {{5, 4}, true}, {{4, 2}}, {{5, 2}}}, [](Step& pass, const Values& in) {
        ops::HeadInput<Engine> input = in[0];
        input.low = ops::matrix_product(pass, in[0], in[2]);
        input.up = in[3];
        return ops::log_probs(pass, input, in[1], pass.tokens());
      }));
}

TEST(Head, LogProbsAndGradientsAtOnce) {
  // The factors are the gradient that arrives, so the checker's weights reach the one-pass form.
  const auto head = [](Step& pass, const Values& in) {
    return pass.record(
        head_forward(pass.backend(), in[0].value(), in[1].value(), pass.tokens()), true,
        [&pass, in](const Engine& engine, const Tensor& factors) {
          const Tensor got = ops::log_probs_and_gradients(pass, in[0], in[1], pass.tokens(), factors);
          const Tensor want = head_forward(engine, in[0].value(), in[1].value(), pass.tokens());
          EXPECT_EQ(values_of(engine, got), values_of(engine, want));
        });
  };
  EXPECT_TRUE(has_right_gradients({rows, {{5, 4}}}, head));
  EXPECT_TRUE(has_right_gradients({rows, {{5, 4}, true}}, head));
}

TEST(GeneralOps, AddScaleAndMultiply) {
  const auto add = [](Step& pass, const Values& in) { return ops::add(pass, in[0], in[1], -0.5F); };
  const auto multiply = [](Step& pass, const Values& in) { return ops::multiply(pass, in[0], in[1]); };
  for (const auto& inputs : {std::vector{rows, rows}, {rows, frozen_rows}, {frozen_rows, rows}}) {
    EXPECT_TRUE(has_right_gradients(inputs, add));
    EXPECT_TRUE(has_right_gradients(inputs, multiply));
  }
  EXPECT_TRUE(
      has_right_gradients({rows}, [](Step& pass, const Values& in) { return ops::scale(pass, in[0], 3); }));
}

TEST(GeneralOps, MatrixProduct) {
  EXPECT_TRUE(has_right_gradients({rows, {{4, 5}}}, [](Step& pass, const Values& in) {
    return ops::matrix_product(pass, in[0], in[1]);
  }));
}

TEST(GeneralOps, Sum) {
  for (const Axis axis : {Axis::rows, Axis::cols}) {
    EXPECT_TRUE(has_right_gradients(
        {rows}, [&](Step& pass, const Values& in) { return ops::sum(pass, in[0], axis); }));
  }
}

TEST(GeneralOps, Broadcast) {
  for (const Shape& from :
       {Shape{4}, Shape{1, 4}, Shape{3, 1}, Shape{1}, Shape{1, 1}, Shape{}, Shape{3, 4}}) {
    EXPECT_TRUE(has_right_gradients({{from}}, [](Step& pass, const Values& in) {
      return ops::broadcast(pass, in[0], {3, 4});
    })) << from;
  }
}

// A sum of rows is (C) and a product's row is (1, C), so either may arrive as the other's gradient.
TEST(GeneralOps, TakeAVectorAndAOneRowMatrixAlike) {
  for (const Shape& shape : {Shape{4}, Shape{1, 4}}) {
    for (const Index height : {1, 3}) {
      const auto repeated = [&](Step& pass, const Value& x) { return ops::broadcast(pass, x, {height, 4}); };
      EXPECT_TRUE(has_right_gradients(
          {{shape}, {{4}}},
          [&](Step& pass, const Values& in) {
            Value total = repeated(pass, ops::activate(pass, Activation::tanh, in[0]));
            total = ops::add(pass, total, repeated(pass, ops::multiply(pass, in[0], in[0])));
            return ops::add(pass, total, repeated(pass, ops::norm(pass, in[0], in[1], {}, {})));
          }))
          << shape << " repeated " << height << " times";
    }
  }
}

TEST(GeneralOps, OverlappingSlicesAndConcat) {
  EXPECT_TRUE(has_right_gradients({rows}, [](Step& pass, const Values& in) {
    return ops::concat(pass, ops::slice(pass, in[0], 1, 3), ops::slice(pass, in[0], 0, 2));
  }));
}

TEST(GeneralOps, Transpose) {
  EXPECT_TRUE(
      has_right_gradients({rows}, [](Step& pass, const Values& in) { return ops::transpose(pass, in[0]); }));
}

TEST(GeneralOps, GatherWithRepeatedIds) {
  EXPECT_TRUE(has_right_gradients(
      {{{6, 3}}}, [](Step& pass, const Values& in) { return ops::gather(pass, in[0], pass.tokens()); }));
}

TEST(Tape, AddsUpTheUsesOfOneValue) {
  EXPECT_TRUE(has_right_gradients({rows}, [](Step& pass, const Values& in) {
    const Value x = ops::activate(pass, Activation::tanh, in[0]);
    const Value twice = ops::add(pass, x, x);
    return ops::add(pass, ops::multiply(pass, twice, twice), ops::multiply(pass, x, in[0]));
  }));
}

TEST(Tape, RemakesAValueThatALaterOpOverwrote) {
  EXPECT_TRUE(has_right_gradients({rows, {{4, 4}}}, [](Step& pass, const Values& in) {
    Value x = ops::activate(pass, Activation::silu, in[0]);
    const Value y = ops::linear(pass, x, {.weight = in[1]});
    return ops::add(pass, std::move(x), y);
  }));
}

/// in: the tied embedding and head, a gain, and one weight that serves every projection.
Value small_transformer(Step& pass, const Values& in) {
  const ops::LinearWeights<Engine> shared{.weight = ops::scale(pass, in[2], 0.5F)};
  const Tensor angles = ops::rotary_angles(pass, std::array{0.5F});
  Value x = ops::gather(pass, in[0], pass.tokens());
  const Value normed = ops::norm(pass, x, in[1], {}, {.epsilon = 0.1F});
  const Value q = ops::rotary(pass, ops::linear(pass, normed, shared), angles);
  x = ops::linear(pass, ops::attention(pass, q, normed, normed, {2, 2, 2, 0.7F}, 0.2F), shared, std::move(x));
  const Value hidden = ops::activate(pass, Activation::silu, ops::linear(pass, x, shared), normed);
  x = ops::linear(pass, hidden, shared, std::move(x));
  return ops::log_probs(pass, x, in[0], pass.tokens());
}

const std::vector<Input> transformer_inputs{{{5, 4}}, {{4}}, {{4, 4}}};

TEST(Tape, DifferentiatesATransformerWithTiedParameters) {
  EXPECT_TRUE(has_right_gradients(transformer_inputs, small_transformer));
}

TEST(Tape, AccumulatesOverPassesAndFreesWhatItSaved) {
  const Engine engine;
  Values in;
  for (const Input& input : transformer_inputs) {
    in.emplace_back(random_tensor(engine, input.shape, in.size()), Gradient<Engine>::wanted());
  }
  const auto gradient_after = [&](int passes) {
    for (int i = 0; i < passes; ++i) {
      Step pass(engine, two_rows(), {.training = true});
      pass.backward(small_transformer(pass, in));
    }
    return in[0].gradient().take();
  };
  const std::vector<float> doubled = values_of(engine, scale_add(engine, gradient_after(1), 2, {}));
  const Index live_bytes = engine.arena().live_bytes();
  EXPECT_THAT(values_of(engine, gradient_after(2)), Pointwise(FloatNear(1e-5F), doubled));
  EXPECT_EQ(engine.arena().live_bytes(), live_bytes);
}

TEST(Tape, ThatDoesNotRecordGivesConstants) {
  const Engine engine;
  Tape<Engine> tape(engine, false);
  const Value x(random_tensor(engine, {2, 2}, 1), Gradient<Engine>::wanted());
  EXPECT_FALSE(ops::multiply(tape, x, x).gradient());
}

/// Ends in a norm, so that its result is one that the tape would compute again.
struct NoisyBlock {
  BOOST_HANA_DEFINE_STRUCT(NoisyBlock, (Parameter<Engine>, weight), (Parameter<Engine>, gain));
  int* runs;

  NoisyBlock(const Engine& engine, Index number, bool trains, int& counter)
      : weight({4, 4}), gain({4}), runs(&counter) {
    for (const auto& parameter : {weight, gain}) {
      parameter.set_value(random_tensor(engine, parameter.shape(), number));
      parameter.set_trainable(trains);
    }
  }

  Value operator()(Step& pass, const Value& x, const Value& gate) const {
    ++*runs;
    const Value inner = ops::dropout(pass, ops::activate(pass, Activation::silu, x, gate), 0.3F);
    return ops::norm(pass, ops::linear(pass, inner, {.weight = weight.var()}, x), gain.var(), {}, {});
  }
};

struct StackRun {
  std::vector<std::vector<float>> values{};  // the result, then every gradient
  std::array<int, 4> runs{};                 // of each block
};

/// By the backward pass the stack and its arguments are gone, and the pass has moved.
StackRun run_stack(Recompute recompute, Index frozen_blocks, bool inputs_train) {
  const Engine engine;
  StackRun run;
  std::vector<Gradient<Engine>> gradients;
  const auto input = [&](std::uint64_t seed) {
    if (inputs_train) gradients.push_back(Gradient<Engine>::wanted());
    return Value(random_tensor(engine, rows.shape, seed),
                 inputs_train ? gradients.back() : Gradient<Engine>{});
  };
  auto pass = std::make_unique<Step>(engine, two_rows(),
                                     PassOptions<Engine>{.training = true, .recompute = recompute});
  Value result;
  {
    const nn::Stack<NoisyBlock> stack(
        4, [&](Index i) { return NoisyBlock(engine, i, i >= frozen_blocks, run.runs[i]); });
    for (const NoisyBlock& block : stack) {
      if (block.weight.trainable())
        gradients.insert(gradients.end(), {block.weight.gradient(), block.gain.gradient()});
    }
    const Value x = ops::dropout(*pass, input(11), 0.2F);
    result = ops::dropout(*pass, stack(*pass, x, input(12)), 0.2F);
  }
  Step moved = std::move(*pass);
  pass.reset();
  moved.backward(result);

  run.values.push_back(values_of(engine, result.value()));
  for (const auto& gradient : gradients) run.values.push_back(values_of(engine, gradient.take()));
  return run;
}

TEST(Recompute, ChangesNoBit) {
  for (const bool inputs_train : {false, true}) {
    for (const Index frozen_blocks : {0, 2}) {
      const StackRun kept = run_stack(Recompute::none, frozen_blocks, inputs_train);
      EXPECT_EQ(run_stack(Recompute::cheap, frozen_blocks, inputs_train).values, kept.values);
      EXPECT_EQ(run_stack(Recompute::blocks, frozen_blocks, inputs_train).values, kept.values);
    }
  }
}

TEST(Recompute, RunsAgainOnlyTheBlocksThatAGradientNeeds) {
  using testing::ElementsAre;
  EXPECT_THAT(run_stack(Recompute::cheap, 0, true).runs, ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(run_stack(Recompute::blocks, 0, false).runs, ElementsAre(2, 2, 2, 1));
  EXPECT_THAT(run_stack(Recompute::blocks, 2, false).runs, ElementsAre(1, 1, 2, 1));
  EXPECT_THAT(run_stack(Recompute::blocks, 2, true).runs, ElementsAre(2, 2, 2, 1));
}

TEST(Recompute, OfBlocksRefusesAKvCache) {
  KvCache<Engine> cache(5);
  const Batch batch{.tokens = {1, 2}, .positions = {0, 1}, .offsets = {0, 2}};
  const auto passing = [&] {
    const Step pass(Engine{}, batch, {.training = true, .cache = &cache, .recompute = Recompute::blocks});
  };
  EXPECT_THAT(passing, fails_with("cannot recompute blocks"));
}

TEST(Pass, RefusesABatchWhosePartsDisagree) {
  const auto passing = [](const auto& spoil) {
    Batch batch = two_rows();
    spoil(batch);
    const Step pass(Engine{}, batch, {.training = true});
  };
  EXPECT_THROW(passing([](Batch& batch) { batch.offsets.back() += 1; }), Error);
  EXPECT_THROW(passing([](Batch& batch) { batch.offsets = {0, 9, tokens}; }), Error);
  EXPECT_THROW(passing([](Batch& batch) { batch.positions.pop_back(); }), Error);
  EXPECT_THROW(passing([](Batch& batch) { batch.row_ids.clear(); }), Error);
}

TEST(KvCache, RefusesPositionsThatItAlreadyHolds) {
  KvCache<Engine> cache(5);
  const Batch first{.tokens = {1, 2}, .positions = {0, 1}, .offsets = {0, 2}};
  const auto passing = [&] { const Step pass(Engine{}, first, {.cache = &cache}); };
  passing();
  EXPECT_THROW(passing(), Error);
}

TEST(KvCache, GivesTheLastRowsOfAWholePass) {
  const Engine engine;
  const Value table(random_tensor(engine, {5, 4}, 1));
  const auto attend = [&](std::int32_t first, std::int32_t end, KvCache<Engine>* cache) {
    Batch batch;
    for (std::int32_t i = first; i < end; ++i) batch.positions.push_back(i);
    batch.tokens = batch.positions;
    batch.offsets = {0, end - first};
    Step pass(engine, batch, {.cache = cache});
    Value x = ops::gather(pass, table, pass.tokens());
    for (int layer = 0; layer < 2; ++layer) x = ops::attention(pass, x, x, x, {2, 2, 2, 1});
    return values_of(engine, x.value());
  };
  KvCache<Engine> cache(5);
  std::vector<float> pieces;
  for (const auto& [first, end] : {std::pair{0, 2}, {2, 3}, {3, 5}}) {
    for (const float value : attend(first, end, &cache)) pieces.push_back(value);
  }
  EXPECT_THAT(pieces, Pointwise(FloatNear(1e-6F), attend(0, 5, nullptr)));
}

}  // namespace
}  // namespace lathe::test

// One thread: on a busy machine, waking others for each of these thousands of tiny passes takes many seconds.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): it would rightly fail the run
  testing::InitGoogleMock(&argc, argv);
  const lathe::Runtime runtime({.threads = 1});
  return RUN_ALL_TESTS();
}
