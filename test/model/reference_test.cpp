// Whole models against values that transformers, PEFT and PyTorch computed (test/reference/make_models.py).
#include <gmock/gmock.h>

#include "model/probes.hpp"

namespace lathe::test::reference_test {
namespace {

class TinyModel : public testing::TestWithParam<const char*> {
 protected:
  const std::string folder = tiny_model(GetParam());
  const Adapter adapter{folder + "/reference/adapter"};
  const Json want = read_json(folder + "/reference/values.json");

  static void expect_to_follow(const std::vector<StepMetrics>& steps, const Json& pytorch) {
    ASSERT_EQ(steps.size(), 20U);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "step " << i + 1);
      EXPECT_NEAR(steps[i].loss, pytorch["loss"][i].get<double>(), 1e-4);
      EXPECT_NEAR(steps[i].grad_norm / pytorch["grad_norm"][i].get<double>(), 1, 1e-3);
      EXPECT_NEAR(steps[i].learning_rate, pytorch["learning_rate"][i].get<double>(), 1e-12);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, TinyModel, every_tiny_model(), test_name);

TEST_P(TinyModel, HasTheLossOfTransformers) {
  const CpuTrainer trainer;
  const Evaluation got = trainer.evaluate(trainer.load(folder), uneven_rows());
  EXPECT_NEAR(got.loss, want["loss"].get<double>(), 1e-5);
  EXPECT_EQ(got.tokens, want["tokens"].get<Index>());
}

TEST_P(TinyModel, HasTheLossOfPeft) {
  const CpuTrainer trainer;
  EXPECT_NEAR(trainer.evaluate(trainer.load(folder, adapter), uneven_rows()).loss,
              want["adapter_loss"].get<double>(), 1e-5);
}

TEST_P(TinyModel, HasTheGradientsOfPyTorch) {
  expect_gradients(CpuTrainer().load(folder), folder + "/reference/gradients.safetensors");
}

TEST_P(TinyModel, GeneratesTheSameTokens) {
  EXPECT_EQ(greedy_ids(CpuTrainer().load(folder), want), want["greedy_ids"].get<std::vector<TokenId>>());
}

TEST_P(TinyModel, FollowsFullFineTuning) {
  const CpuTrainer trainer(twenty_steps(1e-3));
  auto model = trainer.load(folder);
  expect_to_follow(steps_of(trainer, model, uneven_rows()), want["full"]);
}

TEST_P(TinyModel, FollowsLora) {
  const CpuTrainer trainer(twenty_steps(1e-2));
  auto model = trainer.load(folder, adapter);
  expect_to_follow(steps_of(trainer, model, uneven_rows()), want["lora"]);
}

// Against bitsandbytes, and against gguf's Q4_0 (test/reference/make_quantized.py).
class FourBits : public testing::TestWithParam<const char*> {
 protected:
  const CpuTrainer trainer{quiet()};
  const std::string name = GetParam();
  const std::string checkpoint = fixture("quantized/" + name + "-nf4");

  Adapter adapter(std::optional<Quantization> quantization) const {
    return {.name = tiny_model(name + "/reference/adapter"), .quantization = quantization};
  }

  void expect_loss(const CpuTrainer::Model& model, const std::string& type, const char* key) const {
    const Json want = read_json(fixture("quantized/values.json")).at(name + '-' + type);
    EXPECT_NEAR(trainer.evaluate(model, uneven_rows()).loss, want.at(key).get<double>(), 1e-5) << type;
  }
};
INSTANTIATE_TEST_SUITE_P(, FourBits, testing::Values("llama", "gpt2"), test_name);

TEST_P(FourBits, QloraHasTheLossOfPyTorch) {
  for (const Quantization quantization : {Quantization::nf4, Quantization::sym_int4}) {
    const std::string type(detail::name_of(quantization));
    expect_loss(trainer.load(tiny_model(name), Lora{.quantization = quantization}), type, "loss");
    expect_loss(trainer.load(tiny_model(name), adapter(quantization)), type, "adapter_loss");
  }
}

TEST_P(FourBits, QloraHasTheGradientsOfPyTorch) {
  expect_gradients(trainer.load(tiny_model(name), adapter(Quantization::nf4)),
                   fixture("quantized/" + name + "-gradients.safetensors"));
}

TEST_P(FourBits, ACheckpointOfBitsAndBytesHasItsLoss) {
  expect_loss(trainer.load(checkpoint), "nf4", "loss");
  expect_loss(trainer.load(checkpoint, adapter({})), "nf4", "adapter_loss");
  expect_loss(trainer.load(checkpoint, adapter(Quantization::nf4)), "nf4", "adapter_loss");
}

TEST_P(FourBits, QuantisingGivesTheWeightsOfThatCheckpoint) {
  const Values got = weights_of(trainer.load(tiny_model(name), adapter(Quantization::nf4)));
  EXPECT_LT(relative_error(got, weights_of(trainer.load(checkpoint, adapter({})))), 1e-6);
}

TEST(Fp4Checkpoint, HasItsLossWithShardsSkippedLayersAndAQuantisedHead) {
  const CpuTrainer trainer{quiet()};
  const Json want = read_json(fixture("quantized/values.json")).at("llama-untied-fp4");
  const auto model = trainer.load(fixture("quantized/llama-untied-fp4").string(),
                                  Adapter{tiny_model("llama-untied/reference/adapter")});
  EXPECT_NEAR(trainer.evaluate(model, uneven_rows()).loss, want.at("adapter_loss").get<double>(), 1e-5);
}

class HubModel : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, HubModel,
                         testing::Values("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"),
                         test_name);

TEST_P(HubModel, HasTheLossAndTheTokensOfTransformers) {
  LATHE_SKIP_WITHOUT_HUB_MODELS();
  const Json want = read_json(fixture("models/hub.json"))[GetParam()];
  const CpuTrainer trainer;
  const auto model = trainer.load(GetParam());
  const auto ids = want["input_ids"].get<std::vector<TokenId>>();
  EXPECT_NEAR(trainer.evaluate(model, Dataset::from_examples({{ids, ids}})).loss, want["loss"].get<double>(),
              1e-4);
  EXPECT_EQ(greedy_ids(model, want), want["greedy_ids"].get<std::vector<TokenId>>());
}

}  // namespace
}  // namespace lathe::test::reference_test
