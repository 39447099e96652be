// Each family against transformers (test/reference/make_families.py), and what must hold for all of them.
#include <algorithm>
#include <iterator>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "model/probes.hpp"
#include "support/errors.hpp"

namespace lathe::test::families_test {
namespace {

class Family : public testing::TestWithParam<const char*> {
 protected:
  const std::string name = std::string("../families/") + GetParam(), folder = tiny_model(name);
  const Json want = read_json(folder + "/reference/values.json");
  const std::vector<Example> rows = examples_in("families/rows.jsonl");
  const CpuTrainer trainer{quiet()};
  TempDir scratch;
};
INSTANTIATE_TEST_SUITE_P(, Family,
                         testing::Values("mistral", "qwen2", "qwen3", "granite", "mpt", "mpt-foundry"),
                         test_name);

TEST_P(Family, HasTheLossGradientsAndTokensOfTransformersWithEitherAttention) {
  for (const AttentionImpl impl : {AttentionImpl::flash, AttentionImpl::plain}) {
    SCOPED_TRACE(impl == AttentionImpl::flash ? "flash" : "plain");
    const auto model = CpuTrainer(quiet({.attn_impl = impl})).load(folder);
    EXPECT_NEAR(loss_on(model, rows), want["loss"].get<double>(), 1e-5);
    expect_gradients(model, folder + "/reference/gradients.safetensors", rows);
    EXPECT_EQ(greedy_ids(model, want), want["greedy_ids"].get<std::vector<TokenId>>());
  }
}

TEST_P(Family, ComesCloseIn16Bits) {
  EXPECT_NEAR(loss_on(Trainer<Cpu, bf16>(quiet()).load(folder), rows), want["loss"].get<double>(), 0.03);
}

TEST_P(Family, TrainsSavesAndLoadsAgainByEveryMethod) {
  const CpuTrainer short_run(quiet({.learning_rate = 1e-2, .max_steps = 2}));
  const Dataset data = Dataset::from_examples({rows[3]});
  for (const Method& method :
       {Method(), Method(Lora{.rank = 2}), Method(Lora{.rank = 2, .quantization = Quantization::nf4})}) {
    auto model = short_run.load(folder, method);
    const double before = loss_on(model, {rows[3]});
    short_run.fit(model, data);
    const double after = loss_on(model, {rows[3]});
    EXPECT_LT(after, before);
    const fs::path out = scratch / "out";
    model.save(out, {.overwrite = true});
    const auto again =
        model.lora() ? trainer.load(folder, Adapter{.name = out, .quantization = model.lora()->quantization})
                     : trainer.load(out.string());
    EXPECT_EQ(loss_on(again, {rows[3]}), after);
  }
}

TEST_P(Family, GivesAParameterTheSameGradientWhenAllOthersAreFrozen) {
  const auto model = trainer.load(folder);
  const std::vector batches{batch_of({rows[1]})};
  accumulate_gradients(model.backend(), model.network(), batches, RandomKey());
  const Values all = take_gradients(model);
  const auto parameters = model.network().named_parameters();
  for (const auto& trained : parameters) {
    for (const auto& named : parameters) named.parameter.set_trainable(&named == &trained);
    accumulate_gradients(model.backend(), model.network(), batches, RandomKey(),
                         {.recompute = Recompute::blocks});
    EXPECT_THAT(take_gradients(model),
                testing::ElementsAre(testing::Pair(trained.name, all.at(trained.name))));
  }
}

TEST(Families, GiveARowTheSameLogitsPackedAndAlone) {
  const std::vector<Example> rows = examples_in("families/rows.jsonl");
  for (const char* name : {"llama", "gpt2", "../families/mistral", "../families/mpt"}) {
    SCOPED_TRACE(name);
    const auto model = CpuTrainer(quiet()).load(tiny_model(name));
    std::vector<float> alone;
    for (const Example& row : rows)
      std::ranges::copy(logits_of(model, batch_of({row})), std::back_inserter(alone));
    EXPECT_LT(relative_error({{"", logits_of(model, batch_of(rows))}}, {{"", alone}}), 1e-6);
  }
}

TEST(Families, HaveTheDefaultsOfTransformers) {
  const auto facts = [](const Json& values) {
    const ModelConfig config({values, "config"});
    const auto network = make_network<MetaBackend>(config);
    std::string text = detail::cat(network.max_positions());
    for (const auto& named : network.named_parameters())
      text += detail::cat(' ', named.name, named.parameter.shape());
    const detail::FamilySettings family = detail::read_family(config);
    if (const auto* llama = std::get_if<detail::LlamaSettings>(&family)) {
      text += detail::cat(detail::join(llama->windows), ' ', llama->epsilon, ' ', llama->attention.spec.scale,
                          ' ', llama->rope.frequencies.back());
    } else if (const auto* mpt = std::get_if<detail::MptSettings>(&family)) {
      text += detail::cat(mpt->epsilon, ' ', mpt->attention.alibi_bias_max, ' ', mpt->attention.heads);
    }
    return text;
  };
  const Json defaults = read_json(fixture("families/defaults.json"));
  EXPECT_EQ(defaults.size(), 7U);
  for (const Json& config : defaults) EXPECT_EQ(facts({{"model_type", config["model_type"]}}), facts(config));
}

TEST(Families, ReadTheConfigsOfTransformers4) {
  const TempDir scratch;
  const auto expect_alike = [&](const std::string& name, Json changes) {
    SCOPED_TRACE(name);
    Json rope = read_json(tiny_model(name) + "/config.json")["rope_parameters"];
    changes.update({{"rope_parameters", nullptr}, {"rope_theta", rope["rope_theta"]}, {"dtype", nullptr}});
    if (rope["rope_type"] != "default") {
      rope["type"] = rope["rope_type"];
      for (const char* key : {"rope_theta", "rope_type"}) rope.erase(key);
      changes["rope_scaling"] = rope;
    }
    const std::vector<TokenId> ids(20, 4);
    EXPECT_EQ(logits_of(altered_copy(scratch, name, changes), ids), logits_of(tiny_model(name), ids));
  };
  expect_alike("llama", {{"head_dim", nullptr}});
  expect_alike("llama-untied", Json::object());
  expect_alike("../families/qwen2", {{"layer_types", nullptr}});
  expect_alike("../families/granite", Json::object());
}

TEST(Families, ScaleRopeAsTransformersDoes) {
  const Json cases = read_json(fixture("families/ropes.json"));
  EXPECT_EQ(cases.size(), 6U);
  for (const Json& want : cases) {
    SCOPED_TRACE(want["rope_parameters"].dump());
    const detail::Rope rope = detail::read_rope(ModelConfig({want, "config"}), 16, 2048);
    EXPECT_NEAR(rope.amplitude, want["amplitude"].get<double>(), 1e-6);
    ASSERT_EQ(rope.frequencies.size(), want["frequencies"].size());
    for (std::size_t i = 0; i < rope.frequencies.size(); ++i)
      EXPECT_NEAR(rope.frequencies[i] / want["frequencies"][i].get<double>(), 1, 1e-6) << i;
  }
}

TEST(Families, TellANullFromAKeyThatIsLeftOut) {
  const auto mistral = [](Json values) {
    values["model_type"] = "mistral";
    return detail::read_mistral(ModelConfig({values, "config"}));
  };
  EXPECT_THAT(mistral({{"sliding_window", nullptr}}).windows, testing::Each(0));
  EXPECT_THAT(mistral(Json::object()).windows, testing::Each(4096));
  EXPECT_EQ(mistral({{"num_key_value_heads", nullptr}}).attention.spec.kv_heads, 32);
  EXPECT_THAT(
      detail::read_qwen2(ModelConfig({{{"sliding_window", 4}, {"max_window_layers", 0}}, "config"})).windows,
      testing::Each(0))
      << "Qwen's window needs use_sliding_window";
}

TEST(Families, RefuseByNameWhatTheyDoNotImplement) {
  const auto reading = [](const char* type, Json values) {
    values["model_type"] = type;
    return [values] { detail::read_family(ModelConfig({values, "config.json"})); };
  };
  const auto expect_refused = [&](const char* type, const char* section, const Json& values) {
    for (const auto& entry : values.items()) {
      const Json one{{entry.key(), entry.value()}};
      EXPECT_THAT(reading(type, *section == 0 ? one : Json{{section, one}}),
                  refuses_with("config.json", section, '"' + entry.key() + '"'));
    }
  };
  expect_refused("mpt", "", Json::parse(R"({"norm_type": "rmsnorm", "embedding_fraction": 0.5, "head_dim": 7,
      "block_overrides": {"order": []}, "final_logit_softcapping": 30, "logit_scale": "half", "expansion_ratio": 0.3})"));
  expect_refused("mpt", "attn_config",
                 Json::parse(R"({"attn_type": "multiquery_attention", "qk_ln": true, "qk_gn": true,
      "prefix_lm": true, "rope": true, "attn_logit_softcapping": 50, "fused_qkv": false, "sliding_window_size": 4,
      "clip_qkv": -1, "alibi_bias_max": 0, "attn_pdrop": 1})"));
  expect_refused("mpt", "ffn_config", {{"ffn_type", "mptglu"}});
  expect_refused("granite", "", {{"logits_scaling", 0}, {"residual_multiplier", "a"}});
  expect_refused("mistral", "", {{"sliding_window", 0}, {"layer_types", {"full_attention"}}});
  expect_refused("qwen3", "rope_parameters",
                 Json::parse(R"({"rope_type": "longrope", "partial_rotary_factor": 0.5,
      "full_attention": {"rope_theta": 5}})"));
  for (const char* type : {"sliding_attention", "linear_attention"})
    expect_refused("qwen2", "", {{"layer_types", std::vector(32, std::string(type))}});
}

TEST(Families, SayWhereTransformersWouldComputeSomethingElse) {
  const TempDir scratch;
  const auto said = [](const std::string& folder) {
    std::string log;
    CpuTrainer({.log = [&](std::string_view message) { log += message; }}).load(folder);
    return log;
  };
  EXPECT_THAT(said(tiny_model("../families/mpt-foundry")),
              testing::HasSubstr("alibi, no_bias, expansion_ratio, logit_scale"));
  EXPECT_THAT(said(tiny_model("../families/mpt")), testing::Not(testing::HasSubstr("transformers")));
  EXPECT_THAT(said(altered_copy(scratch, "llama", {{"auto_map", {{"AutoModelForCausalLM", "own.Model"}}}})),
              testing::HasSubstr("never runs the code"));
}

TEST(Families, DropOutAtEachRateOfTheirConfigsAndOnlyInTraining) {
  const TempDir scratch;
  const std::vector<Example> rows{examples_in("families/rows.jsonl")[3]};
  const std::pair<const char*, Json> cases[] = {{"qwen3", {{"attention_dropout", 0.3}}},
                                                {"mpt", {{"attn_config", {{"attn_pdrop", 0.3}}}}},
                                                {"mpt-foundry", {{"resid_pdrop", 0.3}}},
                                                {"mpt-foundry", {{"emb_pdrop", 0.3}}},
                                                {"mpt-foundry", {{"attn_config", {{"attn_pdrop", 0.3}}}}}};
  for (const auto& [name, changes] : cases) {
    SCOPED_TRACE(changes.dump());
    const std::string folder = altered_copy(scratch, std::string("../families/") + name, changes);
    const auto in_training = [&](const TrainOptions& options) {
      const auto model = CpuTrainer(quiet(options)).load(folder);
      const std::vector batches{batch_of(rows)};
      return values_of(model.backend(),
                       accumulate_gradients(model.backend(), model.network(), batches, RandomKey(1)))[0];
    };
    const double without = loss_on(CpuTrainer(quiet()).load(folder), rows);
    EXPECT_GT(std::abs(in_training({}) - without), 1e-3);
    EXPECT_NEAR(in_training({.attn_impl = AttentionImpl::plain}), in_training({}), 1e-5);
    EXPECT_NEAR(in_training({.dropout = 0}), without, 1e-5);
  }
}

TEST(SlidingWindow, ForgetsATokenAfterItsLength) {
  const TempDir scratch;
  const std::string folder =
      altered_copy(scratch, "../families/mistral", {{"num_hidden_layers", 1}, {"sliding_window", 4}});
  for (const AttentionImpl impl : {AttentionImpl::flash, AttentionImpl::plain}) {
    const auto expect_to_forget = [&](const auto& model) {
      const auto one = logits_of(model, batch_of_ids({1, 5, 6, 7, 8, 9}));
      const auto other = logits_of(model, batch_of_ids({2, 5, 6, 7, 8, 9}));
      const Index width = model.network().vocabulary();
      for (Index at = 0; at < 6; ++at) {
        EXPECT_EQ(std::ranges::equal(std::span(one).subspan(at * width, width),
                                     std::span(other).subspan(at * width, width)),
                  at >= 4)
            << "position " << at;
      }
    };
    expect_to_forget(CpuTrainer(quiet({.attn_impl = impl})).load(folder));
    expect_to_forget(Trainer<Cpu, bf16>(quiet({.attn_impl = impl})).load(folder));
  }
}

TEST(PlainAttention, ItsScoresCountInThePlanAsOnTheDevice) {
  const Batch batch = batch_of_ids(std::vector<TokenId>(256, 1));
  for (const char* name : {"llama", "gpt2", "../families/mpt"}) {
    const TempDir scratch;
    const std::string folder = altered_copy(scratch, name, {{"max_seq_len", 256}});
    const auto planned = [&](AttentionImpl impl) {
      const MetaBackend meta;
      const auto recipe = detail::ModelFiles::open(folder, {}, quiet({.attn_impl = impl})).recipe({});
      const auto network = detail::outline_network(meta, recipe);
      Pass<MetaBackend> pass(meta, batch);
      network.forward(pass);
      return meta.peak_memory_bytes();
    };
    const auto model = CpuTrainer(quiet({.attn_impl = AttentionImpl::plain})).load(folder);
    Pass pass(model.backend(), batch);
    model.network().forward(pass);
    EXPECT_EQ(planned(AttentionImpl::plain), model.backend().arena().peak_bytes()) << name;
    EXPECT_GT(planned(AttentionImpl::plain), planned(AttentionImpl::flash)) << name;
  }
}

TEST(Mpt, HasTheLogitsOfTransformersWithAlibiAndClippingOnAndOff) {
  const TempDir scratch;
  const Json cases = read_json(fixture("families/mpt-logits.json"));
  EXPECT_EQ(cases.size(), 12U);
  for (const auto& entry : cases.items()) {
    const Json& want = entry.value();
    const auto all =
        logits_of(altered_copy(scratch, "../families/" + want["model"].get<std::string>(), want["changes"]),
                  want["ids"].get<std::vector<TokenId>>());
    EXPECT_THAT(std::vector(all.end() - std::ssize(want["logits"]), all.end()),
                testing::Pointwise(testing::FloatNear(1e-5F), want["logits"].get<std::vector<float>>()))
        << entry.key();
  }
}

}  // namespace
}  // namespace lathe::test::families_test
