// Models that start from a config alone.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "model/probes.hpp"
#include "support/errors.hpp"

namespace lathe::test::from_scratch_test {
namespace {

struct Moments {
  double mean = 0, deviation = 0, kurtosis = 0;  // the last is 3 if normal, and 1.8 if uniform

  explicit Moments(const std::vector<float>& values) {
    const auto count = static_cast<double>(values.size());
    for (const float value : values) mean += value / count;
    double second = 0, fourth = 0;
    for (const float value : values) {
      second += std::pow(value - mean, 2) / count;
      fourth += std::pow(value - mean, 4) / count;
    }
    deviation = std::sqrt(second);
    kurtosis = fourth / (second * second);
  }
};

class FromScratch : public testing::Test {
 protected:
  TempDir scratch;
  const Json starts = read_json(fixture("families/starts.json"));

  std::string file_of(const Json& config) const { return scratch.write("small.json", config.dump()); }

  CpuTrainer::Model start(const Json& config, TrainOptions options = {}) const {
    options.from_scratch = true;
    return CpuTrainer(quiet(options)).load(file_of(config));
  }
};

TEST_F(FromScratch, EachFamilyStartsAsInTransformers) {
  EXPECT_EQ(starts.size(), 7U);
  for (const Json& want : starts) {
    SCOPED_TRACE(want["config"]["model_type"].dump());
    const auto model = start(want["config"]);
    const Values weights = weights_of(model);
    ASSERT_EQ(weights.size(), want["parameters"].size());
    for (const auto& [name, values] : weights) {
      // transformers 5.9 means to scale these by 1 / √(2 · layers), but its test of the name never holds.
      const double deviation =
          want["parameters"].at(name)[1].get<double>() / (name.ends_with("c_proj.weight") ? std::sqrt(2) : 1);
      const Moments got(values);
      EXPECT_NEAR(got.mean, want["parameters"].at(name)[0].get<double>(), 0.15 * deviation + 1e-9) << name;
      EXPECT_NEAR(got.deviation, deviation, 0.08 * deviation + 1e-9) << name;
      if (deviation > 0) {
        EXPECT_NEAR(got.kurtosis, 3, 0.5) << name;
      }
    }
    const std::vector<float>& table = weights.at(model.network().named_parameters().front().name);
    EXPECT_EQ(std::ranges::count(std::span(table).subspan(3 * 48, 48), 0) == 48,
              want["padding_is_zero"].get<bool>());
  }
}

TEST_F(FromScratch, MptFollowsTheSchemeOfLlmFoundry) {
  struct Case {
    const char* init;
    double wte, qkv, down, kurtosis;  // 64 tokens, a width of 32, heads of 8, and two layers
  };
  const double small = std::sqrt(2.0 / 160);
  for (
      const Case& want : {
          Case{"{}", 0.25, 0.25, 0.125 / 2, 3},
          Case{
              R"({"name": "kaiming_uniform_", "fan_mode": "fan_out", "init_nonlinearity": "leaky_relu", "init_gain": 1})",
              0.125, std::sqrt(0.125), std::sqrt(1.0 / 32) / 2, 1.8},
          Case{R"({"name": "xavier_normal_", "init_gain": 2, "init_div_is_residual": 4})", 2 / std::sqrt(48),
               2 / std::sqrt(20), 2 / std::sqrt(80) / 4, 3},
          Case{
              R"({"name": "baseline_", "init_std": 0.1, "emb_init_std": 0.5, "init_div_is_residual": false})",
              0.5, 0.1, 0.1, 3},
          Case{R"({"name": "small_init_", "emb_init_uniform_lim": 0.3})", 0.3 / std::sqrt(3), small,
               small / 2, 3},
          Case{R"({"name": "neox_init_"})", small, small, small * std::sqrt(10) / 2, 3},
      }) {
    SCOPED_TRACE(want.init);
    const Values got = weights_of(start({{"model_type", "mpt"},
                                         {"vocab_size", 64},
                                         {"d_model", 32},
                                         {"n_heads", 4},
                                         {"n_layers", 2},
                                         {"max_seq_len", 8},
                                         {"init_config", Json::parse(want.init)}}));
    const Moments qkv(got.at("transformer.blocks.0.attn.Wqkv.weight"));
    EXPECT_NEAR(Moments(got.at("transformer.wte.weight")).deviation / want.wte, 1, 0.05);
    EXPECT_NEAR(qkv.deviation / want.qkv, 1, 0.05);
    EXPECT_NEAR(qkv.kurtosis, want.kurtosis, 0.3);
    EXPECT_NEAR(Moments(got.at("transformer.blocks.1.ffn.down_proj.weight")).deviation / want.down, 1, 0.05);
  }
  EXPECT_THAT([&] { start({{"model_type", "mpt"}, {"init_config", {{"name", "default_"}}}}); },
              refuses_with("init_config", "default_"));
}

TEST_F(FromScratch, AValueDependsOnlyOnTheSeedTheNameAndThePlace) {
  const Json& config = starts["llama"]["config"];
  const Values weights = weights_of(start(config));
  EXPECT_EQ(weights_of(start(config)), weights);
  EXPECT_GT(relative_error(weights_of(start(config, {.seed = 1})), weights), 0.5);
  EXPECT_NE(weights.at("model.layers.0.mlp.up_proj.weight"),
            weights.at("model.layers.0.mlp.gate_proj.weight"));

  std::vector<float> whole(9001), part(5001);  // the threads' tasks begin at other places
  detail::draw({1}, RandomKey(3), 0, whole);
  detail::draw({1}, RandomKey(3), 4000, part);
  EXPECT_EQ(part, std::vector(whole.begin() + 4000, whole.end()));
}

TEST_F(FromScratch, GrowsToCoverAnotherTokenizerAndSavesItsSpecialIds) {
  Json config = starts["gpt2"]["config"];
  config.update({{"bos_token_id", 50256}, {"eos_token_id", 50256}});
  const CpuTrainer trainer(
      quiet({.from_scratch = true, .tokenizer = tiny_model("llama"), .learning_rate = 1e-2, .max_steps = 2}));
  auto model = trainer.load(file_of(config));
  EXPECT_EQ(model.network().vocabulary(), 331);
  const std::vector<Example> rows{uneven_examples()[3]};
  EXPECT_NEAR(loss_on(model, rows), std::log(331), 0.3);
  trainer.fit(model, Dataset::from_examples(rows));
  model.save(scratch / "out");

  const Json saved = read_json(scratch / "out/config.json");
  EXPECT_EQ(saved["vocab_size"], 331);
  EXPECT_EQ(saved["eos_token_id"], 0);
  EXPECT_EQ(saved["pad_token_id"], 0);
  EXPECT_EQ(saved["bos_token_id"], nullptr);
  EXPECT_EQ(saved["architectures"], Json::array({"GPT2LMHeadModel"}));
  const auto again = CpuTrainer(quiet()).load((scratch / "out").string());
  EXPECT_EQ(loss_on(again, rows), loss_on(model, rows));
  EXPECT_LT(loss_on(again, rows), std::log(331) - 0.5);
  EXPECT_EQ(again.codec()->encode_text("The old lathe"), model.codec()->encode_text("The old lathe"));
}

TEST_F(FromScratch, TakesAFolderOrItsConfigAndIgnoresItsWeights) {
  const CpuTrainer trainer(quiet({.from_scratch = true}));
  const auto model = trainer.load(tiny_model("gpt2") + "/config.json");
  EXPECT_TRUE(model.codec());
  EXPECT_EQ(model.network().head().value().element(), Element::f32);
  EXPECT_NEAR(Moments(weights_of(model).at("transformer.wte.weight")).deviation, 0.02, 0.001);
  EXPECT_EQ(weights_of(trainer.load(tiny_model("gpt2"))), weights_of(model));

  const MetaBackend meta;
  const auto files = detail::ModelFiles::open(tiny_model("gpt2"), {}, quiet({.from_scratch = true}));
  const auto outline = detail::outline_network(meta, files.recipe({}));
  EXPECT_EQ(meta.arena().live_bytes(), model.backend().arena().live_bytes());
}

TEST_F(FromScratch, IsRefusedWithFrozenWeightsAndSuggestedWithNone) {
  const CpuTrainer trainer(quiet({.from_scratch = true}));
  const std::string llama = tiny_model("llama");
  EXPECT_THAT([&] { trainer.load(llama, Lora{}); }, refuses_with("from_scratch", "LoRA"));
  EXPECT_THAT([&] { trainer.load(llama, Quantized{}); }, refuses_with("from_scratch", "quantization"));
  EXPECT_THAT([&] { trainer.load(llama, Adapter{llama + "/reference/adapter"}); },
              refuses_with("from_scratch", "adapter"));
  EXPECT_THAT([&] { trainer.load(fixture("quantized/llama-nf4").string()); },
              refuses_with("from_scratch", "quantization_config"));

  const fs::path file = scratch.write("bare/config.json", starts["llama"]["config"].dump());
  for (const fs::path& name : {file, file.parent_path()})
    EXPECT_THAT([&] { CpuTrainer(quiet()).load(name.string()); },
                refuses_with(name.string(), "--from-scratch"));
}

}  // namespace
}  // namespace lathe::test::from_scratch_test
