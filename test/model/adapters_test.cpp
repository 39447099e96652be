// LoRA on the embeddings and the head, and modules_to_save, against PEFT (test/reference/make_adapters.py).
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "model/probes.hpp"
#include "model/raw_tensors.hpp"
#include "support/errors.hpp"

namespace lathe::test::adapters_test {
namespace {

class PeftAdapter : public testing::TestWithParam<const char*> {
 protected:
  const Json want = read_json(fixture("adapters/values.json")).at(GetParam());
  const std::string base = fixture("families/" + want["family"].get<std::string>());
  const Adapter adapter{fixture("adapters") / GetParam()};
  const std::vector<TokenId> ids = want["ids"].get<std::vector<TokenId>>();
  const std::vector<Example> rows{{ids, ids}};
  TempDir scratch;
};
INSTANTIATE_TEST_SUITE_P(, PeftAdapter,
                         testing::Values("tied-lora", "saved-head", "saved-tied", "saved-block",
                                         "grown-saved", "grown-lora", "grown-rows", "cut"),
                         test_name);

TEST_P(PeftAdapter, HasPeftsLossAndGradients) {
  const auto model = CpuTrainer(quiet()).load(base, adapter);
  EXPECT_NEAR(loss_on(model, rows), want["loss"].get<double>(), 1e-5);
  accumulate_gradients(model.backend(), model.network(), std::vector{batch_of(rows)}, RandomKey());
  std::vector<double> norms;
  for (const auto& [name, values] : take_gradients(model))
    norms.push_back(std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0)));
  std::ranges::sort(norms);
  EXPECT_THAT(norms, testing::Pointwise(testing::DoubleNear(1e-4),
                                        want["gradient_norms"].get<std::vector<double>>()));
  EXPECT_NEAR(loss_on(Trainer<Cpu, bf16>(quiet()).load(base, adapter), rows), want["loss"].get<double>(),
              0.05);
}

TEST_P(PeftAdapter, TrainsOnAndLoadsAgain) {
  const CpuTrainer trainer(quiet({.learning_rate = 1e-2, .max_steps = 2}));
  auto model = trainer.load(base, adapter);
  trainer.fit(model, Dataset::from_examples(rows));
  EXPECT_LT(loss_on(model, rows), want["loss"].get<double>());
  model.save(scratch / "out");
  const auto again = trainer.load(base, Adapter{scratch / "out"});
  EXPECT_EQ(weights_of(again), weights_of(model));
  EXPECT_EQ(loss_on(again, rows), loss_on(model, rows));
}

TEST_P(PeftAdapter, IsPlannedWithTheTensorsThatItLoads) {
  const auto model = CpuTrainer(quiet()).load(base, adapter);
  const auto loaded = model.network().named_parameters();
  const auto recipe = detail::ModelFiles::open(base, adapter, quiet()).recipe({});
  const auto planned = detail::outline_network(MetaBackend(), recipe).named_parameters();
  const auto stored = detail::stored_parameters(model.network(), recipe);
  ASSERT_EQ(planned.size(), loaded.size());
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    const auto& parameter = loaded[i].parameter;
    SCOPED_TRACE(loaded[i].name);
    EXPECT_EQ(planned[i].parameter.shape(), parameter.shape());
    EXPECT_EQ(planned[i].parameter.value().element(), parameter.value().element());
    EXPECT_EQ(planned[i].parameter.trainable(), parameter.trainable());
    EXPECT_TRUE(!parameter.trainable() || detail::is_among(stored, parameter));
  }
}

class NewAdapter : public testing::Test {
 protected:
  const std::string tied = fixture("families/qwen2"), untied = fixture("families/mistral");
  const std::vector<Example> rows = examples_in("families/rows.jsonl");
  const CpuTrainer trainer{quiet()};
  TempDir scratch;

  std::vector<std::string> trained_in(const Lora& lora) const {
    std::vector<std::string> names;
    for (const auto& named : trainer.load(tied, lora).network().named_parameters()) {
      if (named.parameter.trainable() && !named.name.starts_with("model.layers.1."))
        names.push_back(named.name);
    }
    return names;
  }

  auto loading(const std::string& model, const Lora& lora, const TrainOptions& options = {}) const {
    return [=] { CpuTrainer(quiet(options)).load(model, lora); };
  }
};

TEST_F(NewAdapter, StartsAsTheBaseModel) {
  const Lora lora{.targets = {"all-linear", "embed_tokens"},
                  .modules_to_save = {"lm_head", "up_proj", "norm"}};
  for (const std::string& base : {tied, untied}) {
    const double loss = loss_on(trainer.load(base), rows);
    EXPECT_NEAR(loss_on(trainer.load(base, lora), rows), loss, 1e-6);
    EXPECT_NEAR(loss_on(trainer.load(base, Lora{.targets = {"lm_head"}}), rows), loss, 1e-6);
  }
}

TEST_F(NewAdapter, TrainsWhatItNamesAndPartsTiedTablesUnlessToldNotTo) {
  using testing::ElementsAre;
  const char *a = "model.embed_tokens.lora_embedding_A", *b = "model.embed_tokens.lora_embedding_B";
  EXPECT_THAT(trained_in({.targets = {"embed_tokens"}, .modules_to_save = {"lm_head", "model.norm"}}),
              ElementsAre(a, b, "model.norm.weight", "lm_head.weight"));
  EXPECT_THAT(
      trained_in({.targets = {"1.mlp.up_proj"}, .modules_to_save = {"lm_head"}, .ensure_weight_tying = true}),
      ElementsAre("model.embed_tokens.weight"));
  EXPECT_THAT(trained_in({.targets = {"up_proj"}, .modules_to_save = {"0.mlp.up_proj"}}),
              ElementsAre("model.layers.0.mlp.up_proj.weight"));
}

TEST_F(NewAdapter, IsRefusedIfASettingHasNoEffectOrPeftCouldNotLoadIt) {
  EXPECT_THAT(loading(tied, {.modules_to_save = {"norm", "lm_haed"}}),
              refuses_with("'lm_haed'", "did you mean lm_head"));
  EXPECT_THAT(loading(tied, {.modules_to_save = {"layers"}}), refuses_with("list of blocks", "layers.0"));
  EXPECT_THAT(loading(tied, {.targets = {"q_proj", "lm_head"}, .modules_to_save = {"lm_head"}}),
              refuses_with("'lm_head' has no effect"));
  EXPECT_THAT(loading(tied, {.modules_to_save = {"norm"}, .ensure_weight_tying = true}),
              refuses_with("ensure_weight_tying", "names neither"));
  EXPECT_THAT(loading(untied, {.modules_to_save = {"lm_head"}, .ensure_weight_tying = true}),
              refuses_with("ensure_weight_tying", "not tied"));
  EXPECT_THAT(loading(tiny_model("llama"), {.modules_to_save = {"lm_head"}}, {.add_tokens = {"<call>"}}),
              refuses_with("new tokens need both embed_tokens and lm_head"));
  EXPECT_THAT(loading(fixture("quantized/gpt2-nf4"), {.modules_to_save = {"c_fc"}}),
              refuses_with("c_fc.weight", "four bits"));
}

TEST_F(NewAdapter, DropsOutTheHeadsLoraAlikeHoweverABatchIsSplit) {
  const auto gradients = [&](double dropout, const std::vector<Batch>& batches) {
    const auto model = trainer.load(tied, Lora{.rank = 2, .dropout = dropout, .targets = {"lm_head"}});
    randomise_trained(model);
    accumulate_gradients(model.backend(), model.network(), batches, RandomKey(1));
    return take_gradients(model);
  };
  const std::vector<Index> order{0, 1, 2};
  const std::span all(order);
  const Values whole = gradients(0.5, {collate(rows, all)});
  EXPECT_LT(relative_error(gradients(0.5, {collate(rows, all.first(1)), collate(rows, all.last(2))}), whole),
            1e-5);
  EXPECT_GT(relative_error(gradients(0, {collate(rows, all)}), whole), 0.1);
}

TEST_F(NewAdapter, GeneratesWithTheHeadsLora) {
  const auto model = trainer.load(tiny_model("llama"), Lora{.rank = 2, .alpha = 500, .targets = {"lm_head"}});
  const Prompt prompt{.ids = {5, 9, 7}};
  const auto next = [&](const GenerateOptions& options) {
    return model.generate_batch({&prompt, 1}, options).front().ids.at(0);
  };
  const TokenId before = next({.max_new_tokens = 1});
  randomise_trained(model);
  const std::vector<float> logits = logits_of(model, batch_of_ids(prompt.ids));
  const auto last_row = logits.end() - model.network().vocabulary();
  const auto likeliest = std::max_element(last_row, logits.end()) - last_row;
  ASSERT_NE(likeliest, before);
  EXPECT_EQ(next({.max_new_tokens = 1}), likeliest);
  EXPECT_EQ(next({.max_new_tokens = 1, .temperature = 1e-4}), likeliest);
}

TEST(DamagedAdapter, IsRefusedByItsTensor) {
  const TempDir scratch;
  const std::string head = "base_model.model.lm_head.weight";
  const auto loading = [&](const std::string& name, const Json& changes, const auto& edit) {
    const fs::path folder = altered_copy(scratch, "../adapters/" + name, changes, "adapter_config.json");
    RawTensors tensors = read_raw_tensors(folder / "adapter_model.safetensors");
    edit(tensors);
    write_raw_tensors(folder / "adapter_model.safetensors", tensors);
    return [folder] { CpuTrainer(quiet()).load(fixture("families/qwen2").string(), Adapter{folder}); };
  };
  const Json same = Json::object();
  EXPECT_THAT(loading("saved-head", same, [&](RawTensors& all) { all.erase(head); }),
              refuses_with("lacks", head));
  EXPECT_THAT(loading("saved-head", same, [&](RawTensors& all) { all[head].cut_to(29); }),
              refuses_with(head, "(29, 18)"));
  EXPECT_THAT(loading("saved-head", same, [&](RawTensors& all) { all[head].set_first_float(NAN); }),
              refuses_with(head, "NaN"));
  EXPECT_THAT(loading("saved-head", {{"modules_to_save", {"lm_head"}}}, [](RawTensors&) {}),
              refuses_with("norm.weight", "modules_to_save"));
  EXPECT_THAT(loading("tied-lora", same,
                      [](RawTensors& all) {
                        all.at("base_model.model.lm_head.base_layer.weight").set_first_float(9);
                      }),
              refuses_with("lm_head.base_layer.weight", "tied"));
}

}  // namespace
}  // namespace lathe::test::adapters_test
