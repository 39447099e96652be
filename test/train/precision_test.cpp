// Whole steps in each precision, and with each level of recomputation.
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "support/models.hpp"

namespace lathe::test::precision_test {
namespace {

using testing::Each;
using testing::FloatNear;
using testing::Pointwise;

constexpr std::array tiny_models{"llama", "llama-untied", "gpt2"};
constexpr std::array levels{Recompute::none, Recompute::cheap, Recompute::blocks};

Adapter reference_adapter(const std::string& folder, double dropout = 0) {
  return {folder + "/reference/adapter", dropout};
}

/// The eight uneven rows, in micro-batches of `batch_rows`.
std::vector<Batch> uneven_batches(Index batch_rows) {
  const std::vector<Example> examples = uneven_examples();
  std::vector<Batch> batches;
  std::vector<Index> rows(batch_rows);
  for (Index first = 0; first < 8; first += batch_rows) {
    std::iota(rows.begin(), rows.end(), first);
    batches.push_back(collate(examples, rows));
  }
  return batches;
}

struct StepResult {
  float loss = 0;
  Values gradients{};  // with the loss scale divided out
};

template <Backend B>
StepResult run_step(const Model<B>& model, Index batch_rows, const GradientOptions& options) {
  const B& backend = model.backend();
  const auto loss =
      accumulate_gradients(backend, model.network(), uneven_batches(batch_rows), RandomKey(3), options);
  StepResult result{values_of(backend, loss).front()};
  for (const auto& named : model.network().named_parameters()) {
    if (!named.parameter.trainable()) continue;
    const auto gradient = named.parameter.gradient().take();
    EXPECT_EQ(gradient.element(), Element::f32) << named.name;
    for (const float value : values_of(backend, gradient))
      result.gradients[named.name].push_back(value / options.loss_scale);
  }
  return result;
}

Json llama_config(Index width, Index layers, Index vocabulary) {
  return {{"model_type", "llama"},
          {"hidden_size", width},
          {"intermediate_size", 8 * width / 3},
          {"num_hidden_layers", layers},
          {"vocab_size", vocabulary},
          {"num_attention_heads", 9},
          {"num_key_value_heads", 3},
          {"max_position_embeddings", 8192},
          {"tie_word_embeddings", true}};
}

struct StepBytes {
  Index before = 0;  // weights and the optimizer's state
  Index peak = 0;
};

/// The arena's bytes in one step of a Llama of zeros, on one row.
template <Backend B>
StepBytes step_bytes(const B& backend, const Json& config, bool has_lora, std::size_t length,
                     Recompute recompute) {
  const Network<B> network{Llama<B>(ModelConfig({config, "config"}))};
  for (const auto& named : network.named_parameters()) named.parameter.set_trainable(!has_lora);
  if (has_lora) {
    for (const auto& site : detail::targeted(detail::lora_sites(network), {}))
      detail::attach_lora(site, Lora{});
  }
  for (const auto& [name, parameter, aliases] : network.named_parameters()) {
    const bool is_narrow = !parameter.trainable() && parameter.shape().sizes().size() > 1;
    parameter.set_value(zeros(backend, is_narrow ? backend.element() : Element::f32, parameter.shape()));
  }
  Optimizer optimizer(backend, network.named_parameters());
  const Index before = backend.arena().live_bytes();
  const std::vector<Example> row{{std::vector<TokenId>(length), std::vector<TokenId>(length)}};
  accumulate_gradients(backend, network, std::vector{collate(row, std::vector<Index>{0})}, RandomKey(),
                       {.recompute = recompute});
  optimizer.step(1e-3);
  return {before, backend.arena().peak_bytes()};
}

/// What a step of SmolLM2-135M's shape takes beyond its weights and state.
Index activation_bytes(Element element, bool has_lora, std::size_t length, Recompute recompute) {
  const auto [before, peak] =
      step_bytes(MetaBackend(element), llama_config(576, 30, 49152), has_lora, length, recompute);
  return peak - before;
}

TEST(ActivationMemory, GrowsNoFasterThanTheLength) {
  for (const Element element : {Element::f32, Element::bf16}) {
    for (const Recompute recompute : levels) {
      const Index at_512 = activation_bytes(element, true, 512, recompute);
      for (const Index times : {2, 4, 10}) {
        EXPECT_LE(activation_bytes(element, true, 512 * times, recompute), times * at_512)
            << detail::name_of(element) << ", level " << static_cast<int>(recompute) << ", " << times
            << " times";
      }
    }
  }
}

TEST(ActivationMemory, FallsWithEachLevelOfRecomputationAndWith16Bits) {
  for (const bool has_lora : {false, true}) {
    const auto bytes = [&](Element element, Recompute recompute) {
      return static_cast<double>(activation_bytes(element, has_lora, 5120, recompute));
    };
    const double cheap = bytes(Element::f32, Recompute::cheap);
    EXPECT_LT(cheap, 0.75 * bytes(Element::f32, Recompute::none));
    EXPECT_LT(bytes(Element::f32, Recompute::blocks), 0.3 * cheap);
    EXPECT_LT(bytes(Element::bf16, Recompute::cheap), 0.6 * cheap);
  }
}

struct PrecisionName {
  template <class Precision>
  static std::string GetName(int /*index*/) {
    return std::string(Precision::name);
  }
};

template <class Precision>
class EveryPrecision : public testing::Test {};
using Precisions = testing::Types<fp32, bf16, fp16>;
TYPED_TEST_SUITE(EveryPrecision, Precisions, PrecisionName);

TYPED_TEST(EveryPrecision, RecomputationChangesNoBit) {
  const Trainer<Cpu, TypeParam> noisy(quiet({.dropout = 0.2}));
  const auto expect_the_same_bits = [](const auto& model) {
    const StepResult kept = run_step(model, 4, {.recompute = Recompute::none});
    for (const Recompute recompute : {Recompute::cheap, Recompute::blocks}) {
      const StepResult again = run_step(model, 4, {.recompute = recompute});
      EXPECT_EQ(again.loss, kept.loss);
      EXPECT_TRUE(again.gradients == kept.gradients) << "level " << static_cast<int>(recompute);
    }
  };
  for (const char* name : {"llama", "gpt2"}) {
    SCOPED_TRACE(name);
    expect_the_same_bits(noisy.load(tiny_model(name)));
    expect_the_same_bits(noisy.load(tiny_model(name), reference_adapter(tiny_model(name), 0.3)));
  }
}

TYPED_TEST(EveryPrecision, MetaHasThePeakOfTheCpusArena) {
  const Json config = llama_config(36, 3, 101);
  for (const bool has_lora : {false, true}) {
    for (const Recompute recompute : levels) {
      // The CPU keeps GEMM's scratch in its arena. A first step makes that, and then the holes are filled.
      const BackendFor<Cpu, TypeParam> cpu;
      const Index taken = step_bytes(cpu, config, has_lora, 70, recompute).peak;
      std::vector<detail::Arena::Memory> plugs;
      while (cpu.arena().live_bytes() < taken) plugs.push_back(cpu.arena().allocate(1));
      EXPECT_EQ(step_bytes(MetaBackend(cpu.element()), config, has_lora, 70, recompute).peak,
                step_bytes(cpu, config, has_lora, 70, recompute).peak - taken)
          << "LoRA " << has_lora << ", level " << static_cast<int>(recompute);
    }
  }
}

template <class Precision>
class SixteenBits : public testing::Test {
 protected:
  using Engine = BackendFor<Cpu, Precision>;

  /// The most that storing a value changes it, as a share of its size.
  static constexpr double rounding = std::is_same_v<Precision, bf16> ? 0x1p-8 : 0x1p-11;

  const Engine engine{};

  Parameter<Engine> parameter_of(const Shape& shape, const std::vector<float>& values,
                                 Element element = Element::f32) const {
    const Parameter<Engine> parameter(shape);
    parameter.set_value(convert(engine, tensor_from(engine, shape, values), element));
    return parameter;
  }
};
using NarrowPrecisions = testing::Types<bf16, fp16>;
TYPED_TEST_SUITE(SixteenBits, NarrowPrecisions, PrecisionName);

TYPED_TEST(SixteenBits, GiveTheLossAndGradientsOfPyTorch) {
  for (const char* name : tiny_models) {
    SCOPED_TRACE(name);
    const std::string folder = tiny_model(name);
    const Json want = read_json(folder + "/reference/values.json");
    const Trainer<Cpu, TypeParam> trainer(quiet());
    const StepResult got = run_step(trainer.load(folder), 8, {.loss_scale = 1024});
    EXPECT_NEAR(got.loss, want["loss"].get<double>(), this->rounding);
    EXPECT_NEAR(trainer.evaluate(trainer.load(folder, reference_adapter(folder)), uneven_rows()).loss,
                want["adapter_loss"].get<double>(), this->rounding);

    const auto file = WeightFiles::open_file(folder + "/reference/gradients.safetensors");
    Values pytorch = got.gradients;
    for (auto& [tensor, values] : pytorch) file.read(tensor, 0, values);
    const double error = relative_error(got.gradients, pytorch);
    EXPECT_LT(error, 12 * this->rounding);
    EXPECT_GT(error, this->rounding / 8) << "nothing was stored in 16 bits";
  }
}

TYPED_TEST(SixteenBits, FollowPyTorchForTwentySteps) {
  for (const char* name : tiny_models) {
    for (const bool has_lora : {false, true}) {
      SCOPED_TRACE(detail::cat(name, has_lora ? ", LoRA" : ", full"));
      const std::string folder = tiny_model(name);
      const Json want = read_json(folder + "/reference/values.json")[has_lora ? "lora" : "full"];
      Trainer<Cpu, TypeParam> trainer(twenty_steps(has_lora ? 1e-2 : 1e-3));
      std::vector<double> losses, norms;
      trainer.on_step([&](const StepMetrics& step) {
        losses.push_back(step.loss / want["loss"][step.step - 1].get<double>());
        norms.push_back(step.grad_norm / want["grad_norm"][step.step - 1].get<double>());
      });
      auto model = has_lora ? trainer.load(folder, reference_adapter(folder)) : trainer.load(folder);
      trainer.fit(model, uneven_rows());
      EXPECT_EQ(losses.size(), 20U);
      EXPECT_THAT(losses, Each(testing::DoubleNear(1, this->rounding)));
      EXPECT_THAT(norms, Each(testing::DoubleNear(1, 8 * this->rounding)));
    }
  }
}

// Next to 1, bf16's values are 0.008 apart and fp16's 0.001.
TYPED_TEST(SixteenBits, LoseNoSmallUpdate) {
  const auto& backend = this->engine;
  const auto weight = this->parameter_of({2, 2}, {1, 1, 1, 1}, backend.element());
  const auto downhill =
      convert(backend, tensor_from(backend, {2, 2}, std::vector(4, -0.25F)), backend.element());
  Optimizer optimizer(backend, {{"weight", weight}});
  for (int step = 0; step < 1000; ++step) {
    weight.gradient().add(backend, downhill);
    optimizer.step(1e-4);
  }
  EXPECT_THAT(values_of(backend, weight.value()), Each(FloatNear(1.1F, 1e-3F)));
}

TYPED_TEST(SixteenBits, GiveEachDerivativeAGradientOfItsResultsElement) {
  using B = typename TestFixture::Engine;
  const B& backend = this->engine;
  const auto table = this->parameter_of({2, 2}, {1, 2, 3, 4});
  const auto ids = upload_ids(backend, std::vector<TokenId>{1, 1, 0});
  Tape<B> tape(backend);
  const Var<B> rows = ops::gather(tape, table.var(), ids);
  const Var<B> watched = tape.record(rows.value(), true, [&](const B&, const auto& d) {
    EXPECT_EQ(d.element(), backend.element());
    rows.gradient().add(backend, d);
  });
  // Both of these give f32 gradients.
  const Var<B> picked = ops::gather(tape, watched, ids);
  tape.backward(ops::add(tape, ops::sum(tape, picked, Axis::cols), ops::sum(tape, watched, Axis::cols)));
  EXPECT_THAT(values_of(backend, table.gradient().take()), testing::ElementsAre(1, 1, 5, 5));
}

TYPED_TEST(SixteenBits, LeaveAnObjectiveOfF32ValuesUnrounded) {
  const auto value_and_gradients = [](const auto& backend) {
    using B = std::decay_t<decltype(backend)>;
    const auto input = [&](const Shape& shape, const std::vector<float>& values) {
      return Var<B>(tensor_from(backend, shape, values), Gradient<B>::wanted());
    };
    const auto table = input({2, 2}, {1, -2, 0.5F, 4}), thirds = input({2, 1}, {1.0F / 3, 2.0F / 3});
    Tape<B> tape(backend);
    const auto rows = ops::gather(tape, table, upload_ids(backend, std::vector<TokenId>{0, 1}));
    const auto wide = ops::multiply(tape, rows, ops::broadcast(tape, thirds, {2, 2}));
    const auto both = ops::concat(tape, rows, ops::activate(tape, Activation::tanh, wide));
    const auto result = ops::add(tape, rows, ops::scale(tape, ops::slice(tape, both, 1, 2), 0.7F));
    tape.backward(result);
    std::vector<float> values = values_of(backend, result.value());
    for (const float value : values_of(backend, thirds.gradient().take())) values.push_back(value);
    return std::pair(values, values_of(backend, table.gradient().take()));
  };
  const auto [values, through_rows] = value_and_gradients(this->engine);
  const auto [want_values, want_through_rows] = value_and_gradients(BackendFor<Cpu, fp32>());
  EXPECT_THAT(values, Pointwise(FloatNear(1e-6F), want_values));
  EXPECT_THAT(through_rows, Pointwise(FloatNear(6 * this->rounding), want_through_rows));
}

TEST(LossScaling, KeepsGradientsThatFp16WouldLose) {
  const auto model = Trainer<Cpu, fp16>(quiet()).load(tiny_model("llama"));
  const Values want = run_step(CpuTrainer(quiet()).load(tiny_model("llama")), 8, {}).gradients;
  // A step with 4096 times the targets has these gradients unscaled.
  EXPECT_GT(relative_error(run_step(model, 8, {.loss_scale = 0x1p-12F}).gradients, want), 0.05);
  EXPECT_LT(relative_error(run_step(model, 8, {.loss_scale = 0x1p12F}).gradients, want), 0.005);
}

TEST(LossScaling, ChangesNoBitOfAnFp32Update) {
  const auto after_a_step = [](float scale) {
    const auto model = CpuTrainer(quiet()).load(tiny_model("gpt2"));
    Optimizer optimizer(model.backend(), model.network().named_parameters(), {.max_grad_norm = 0.1});
    accumulate_gradients(model.backend(), model.network(), uneven_batches(8), {}, {.loss_scale = scale});
    const auto norm = optimizer.step(1e-2, scale);
    return std::pair(values_of(model.backend(), norm), weights_of(model));
  };
  EXPECT_TRUE(after_a_step(1) == after_a_step(4096));
}

TEST(LossScaling, AnOverflowSkipsTheStepAndLowersTheScale) {
  const auto step = [](const auto& model, auto& optimizer, float scale) {
    const auto& backend = model.backend();
    const auto loss =
        accumulate_gradients(backend, model.network(), uneven_batches(8), {}, {.loss_scale = scale});
    EXPECT_TRUE(std::isfinite(values_of(backend, loss).front()));
    return std::isfinite(values_of(backend, optimizer.step(1e-3, scale)).front());
  };
  const Trainer<Cpu, fp16> trainer(quiet());
  const auto model = trainer.load(tiny_model("llama"));
  Optimizer optimizer(model.backend(), model.network().named_parameters(), {.weight_decay = 0.1});
  const Values before = weights_of(model);

  LossScale scale = LossScale::dynamic(4096);
  while (scale.value() < 0x1p28F) scale.update(true);
  while (!step(model, optimizer, scale.value())) {
    ASSERT_TRUE(weights_of(model) == before);
    ASSERT_TRUE(scale.update(false));
  }
  EXPECT_LT(scale.value(), 0x1p28F);
  EXPECT_FALSE(weights_of(model) == before);

  // The skipped steps left nothing in AdamW's moments or its bias correction.
  const auto fresh = trainer.load(tiny_model("llama"));
  Optimizer fresh_optimizer(fresh.backend(), fresh.network().named_parameters(), {.weight_decay = 0.1});
  ASSERT_TRUE(step(fresh, fresh_optimizer, scale.value()));
  EXPECT_TRUE(weights_of(model) == weights_of(fresh));
}

Dataset one_short_row() {
  return Dataset::from_examples({{{3, 14, 15, 92, 65, 35}, {3, 14, 15, 92, 65, 35}}});
}

/// The tiny Llama with its last norm's gain, and so its gradients, multiplied by `factor`.
auto amplified(const Trainer<Cpu, fp16>& trainer, float factor) {
  auto model = trainer.load(tiny_model("llama"));
  for (const auto& named : model.network().named_parameters()) {
    if (named.name == "model.norm.weight")
      named.parameter.set_value(scale_add(model.backend(), named.parameter.value(), factor, {}));
  }
  return model;
}

TEST(Fp16, AnOverflowedStepIsSkippedAndTheRunGoesOn) {
  const TempDir scratch;
  std::string said;
  const Trainer<Cpu, fp16> trainer({.output_dir = scratch / "out",
                                    .max_steps = 12,
                                    .log = [&](std::string_view message) { said += message; }});
  auto model = amplified(trainer, 2000);
  trainer.fit(model, one_short_row());
  std::istringstream lines(file_text(scratch / "out/metrics.jsonl"));
  std::vector<Json> steps;
  for (std::string line; std::getline(lines, line);) steps.push_back(Json::parse(line));
  EXPECT_TRUE(steps.at(0).at("grad_norm").is_null());
  EXPECT_EQ(steps.at(1)["loss"], steps[0]["loss"]);
  EXPECT_EQ(steps[1]["loss_scale"], steps[0]["loss_scale"].get<double>() / 2);
  EXPECT_TRUE(steps.back()["grad_norm"].is_number());
  EXPECT_THAT(said, testing::HasSubstr("step 1 is skipped"));
}

TEST(Fp16, ARunThatCannotTrainFailsAndAdvisesBf16) {
  const Trainer<Cpu, fp16> trainer(quiet({.max_steps = 1}));
  for (const auto& [factor, cause] : {std::pair{2000.0F, "in every step"}, {1e6F, "diverged"}}) {
    auto model = amplified(trainer, factor);
    const auto fit = [&] { trainer.fit(model, one_short_row()); };
    EXPECT_THAT(fit, fails_with(cause, "bf16"));
  }
}

}  // namespace
}  // namespace lathe::test::precision_test
