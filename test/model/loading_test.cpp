// Configs, weights and adapters: what is read alike, and what is refused.
#include <limits>

#include "support/errors.hpp"
#include "support/models.hpp"

namespace lathe::test {
namespace {

class Loading : public testing::Test {
 protected:
  TempDir scratch;
  CpuTrainer trainer{quiet()};

  double loss_of(const std::string& folder) const {
    return trainer.evaluate(trainer.load(folder), uneven_rows()).loss;
  }

  auto loading(const std::string& model, const Json& changes) {
    return [this, folder = altered_copy(scratch, model, changes)] { trainer.load(folder); };
  }

  auto loading_adapter(const Json& changes) {
    return [this, folder = altered_copy(scratch, "llama/reference/adapter", changes, "adapter_config.json")] {
      trainer.load(tiny_model("llama"), Adapter{folder});
    };
  }

  /// A copy of a single-file model, whose tensors went through `edit`.
  template <class Edit>
  std::string with_tensors(const std::string& model, const Edit& edit) {
    const fs::path folder = altered_copy(scratch, model);
    const auto files = WeightFiles::open_model(tiny_model(model));
    std::map<std::string, std::pair<std::vector<Index>, std::vector<float>>> tensors;
    for (const std::string& name : files.names()) {
      const auto& shape = files.find(name)->shape;
      tensors[name] = {shape, std::vector<float>(shape.size() == 1 ? shape[0] : shape[0] * shape[1])};
      files.read(name, 0, tensors[name].second);
    }
    edit(tensors);
    std::vector<TensorInfo> infos;
    infos.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors) infos.push_back({name, DType::f32, tensor.first});
    SafetensorsWriter writer(folder / "model.safetensors", infos);
    for (const auto& [name, tensor] : tensors) writer.append(tensor.second);
    writer.commit();
    return folder;
  }
};

TEST_F(Loading, ReadsTheRopeOfTransformers4And5Alike) {
  Json scaling = read_json(tiny_model("llama-untied") + "/config.json")["rope_parameters"];
  const Json theta = scaling["rope_theta"];
  scaling.erase("rope_theta");
  const double want = loss_of(tiny_model("llama-untied"));
  Json old_form{{"rope_parameters", nullptr}, {"rope_theta", theta}, {"rope_scaling", scaling}};
  EXPECT_EQ(loss_of(altered_copy(scratch, "llama-untied", old_form)), want);
  old_form.erase("rope_scaling");
  EXPECT_NE(loss_of(altered_copy(scratch, "llama-untied", old_form)), want);
}

TEST_F(Loading, LinearRopeScalingDividesEveryFrequency) {
  const auto frequencies = [](const Json& config) {
    return detail::rope_frequencies(ModelConfig({config, "config"}), 4, 16);
  };
  EXPECT_THAT(frequencies({{"rope_scaling", {{"type", "linear"}, {"factor", 4}}}}),
              testing::ElementsAre(testing::FloatEq(0.25F), testing::FloatEq(0.0025F)));
}

TEST_F(Loading, ReadsTheOtherNamesThatTransformersTakes) {
  EXPECT_EQ(loss_of(altered_copy(scratch, "gpt2", {{"n_head", nullptr}, {"num_attention_heads", 3}})),
            loss_of(tiny_model("gpt2")));
  const Json moved{{"original_max_position_embeddings", 64},
                   {"rope_parameters", {{"original_max_position_embeddings", 8}}}};
  EXPECT_EQ(loss_of(altered_copy(scratch, "llama-untied", moved)), loss_of(tiny_model("llama-untied")));
}

TEST_F(Loading, AnAdapterFallsBackOnItsBaseModelFileByFile) {
  const std::string base =
      altered_copy(scratch, "llama", {{"eos_token_id", {0, 219}}}, "generation_config.json");
  const auto model = trainer.load(base, Lora{});
  const fs::path out = scratch / "out";
  model.save(out);
  const Json chat = Json::array({{{"role", "user"}, {"content", "Hello"}}});
  const auto codec = [&] { return trainer.load(base, Adapter{out}).codec().value(); };
  const auto expect_the_bases_text = [&] {
    EXPECT_THAT(codec().stop_tokens(),
                testing::AllOf(testing::Contains(219), testing::Eq(model.codec()->stop_tokens())));
    EXPECT_EQ(codec().encode_prompt(chat), model.codec()->encode_prompt(chat));
  };
  expect_the_bases_text();
  for (const char* file :
       {"generation_config.json", "chat_template.jinja", "tokenizer_config.json", "tokenizer.json"}) {
    SCOPED_TRACE(file);
    ASSERT_TRUE(fs::remove(out / file));
    expect_the_bases_text();
  }
  scratch.write("out/chat_template.jinja",
                "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}");
  EXPECT_NE(codec().encode_prompt(chat), model.codec()->encode_prompt(chat));
}

TEST_F(Loading, RefusesAConfigByTheKeyAtFault) {
  EXPECT_THAT(loading("llama", {{"is_causal", false}}), refuses_with("is_causal"));
  EXPECT_THAT(loading("llama", {{"model_type", "mamba"}}),
              refuses_with("config.json", "mamba", "llama and gpt2"));
  EXPECT_THAT(loading("llama", {{"rope_parameters", {{"rope_type", "yarn"}}}}),
              refuses_with("rope_type", "yarn"));
  EXPECT_THAT(loading("llama", {{"partial_rotary_factor", 0.5}}), refuses_with("partial_rotary_factor"));
  EXPECT_THAT(loading("llama", {{"hidden_act", "mish"}}), refuses_with("hidden_act", "mish"));
  EXPECT_THAT(loading("llama", {{"hidden_size", nullptr}}), refuses_with("hidden_size", "missing"));
  EXPECT_THAT(loading("llama", {{"num_attention_heads", 0}}), refuses_with("num_attention_heads"));
  EXPECT_THAT(loading("llama", {{"num_key_value_heads", 4}}), refuses_with("multiple"));
  EXPECT_THAT(loading("llama", {{"num_hidden_layers", 1000000}}), refuses_with("num_hidden_layers", "1024"));
  EXPECT_THAT(loading("llama", {{"quantization_config", {{"bits", 4}}}}),
              refuses_with("quantization_config"));
  EXPECT_THAT(loading("gpt2", {{"add_cross_attention", true}}), refuses_with("add_cross_attention"));
  EXPECT_THAT(loading("gpt2", {{"attn_pdrop", 1}}), refuses_with("attn_pdrop"));
}

TEST_F(Loading, RefusesWeightsThatDoNotFitTheConfig) {
  EXPECT_THAT(loading("llama", {{"intermediate_size", 84}}),
              refuses_with("model.safetensors", "gate_proj", "(84, 60)"));
  EXPECT_THAT(loading("llama", {{"num_hidden_layers", 3}}), refuses_with("lack", "model.layers.2."));
  EXPECT_THAT(loading("llama-untied", {{"tie_word_embeddings", true}}),
              refuses_with("lm_head.weight", "differ"));
}

TEST_F(Loading, SaysWhichTensorsItLeavesOut) {
  std::string said;
  CpuTrainer({.log = [&](std::string_view message) {
    said += message;
  }}).load(altered_copy(scratch, "llama", {{"num_hidden_layers", 1}}));
  EXPECT_THAT(said, testing::HasSubstr("model.layers.1."));
}

TEST_F(Loading, RefusesDamagedValues) {
  const std::string folder = with_tensors("llama", [](auto& tensors) {
    tensors["model.norm.weight"].second[7] = std::numeric_limits<float>::quiet_NaN();
  });
  EXPECT_THAT([&] { trainer.load(folder); }, refuses_with("model.norm.weight", "NaN"));
}

TEST_F(Loading, TakesGpt2WithoutItsPrefixAndWithBothTiedNames) {
  const std::string folder = with_tensors("gpt2", [](auto& tensors) {
    for (const auto& [name, tensor] : std::exchange(tensors, {}))
      tensors[name.substr(name.find('.') + 1)] = tensor;
    tensors["lm_head.weight"] = tensors.at("wte.weight");
    tensors["h.0.attn.bias"] = {{1}, {1}};
  });
  EXPECT_EQ(loss_of(folder), loss_of(tiny_model("gpt2")));
}

TEST_F(Loading, FrozenBf16WeightsGiveTheBitsOfWidenedOnes) {
  const auto model = trainer.load(tiny_model("llama-untied"));
  ASSERT_EQ(model.network().head().value().element(), Element::bf16);
  const double narrow = trainer.evaluate(model, uneven_rows()).loss;
  const Optimizer widens(model.backend(), model.network().named_parameters());
  ASSERT_EQ(model.network().head().value().element(), Element::f32);
  EXPECT_EQ(trainer.evaluate(model, uneven_rows()).loss, narrow);
}

TEST_F(Loading, RefusesAnAdapterThatItWouldMisread) {
  EXPECT_THAT(loading_adapter({{"use_dora", true}}), refuses_with("adapter_config.json", "use_dora"));
  EXPECT_THAT(loading_adapter({{"rank_pattern", {{"q_proj", 2}}}}), refuses_with("rank_pattern"));
  EXPECT_THAT(loading_adapter({{"bias", "all"}}), refuses_with("bias"));
  EXPECT_THAT(loading_adapter({{"init_lora_weights", "pissa"}}), refuses_with("pissa"));
  EXPECT_THAT(loading_adapter({{"peft_type", "IA3"}}), refuses_with("IA3"));
  EXPECT_THAT(loading_adapter({{"r", 4}}), refuses_with("adapter_model.safetensors", "rank 4"));
  EXPECT_THAT([&] { trainer.load(tiny_model("gpt2"), Adapter{tiny_model("llama/reference/adapter")}); },
              refuses_with("another model"));
  EXPECT_THAT([&] { trainer.load(tiny_model("llama/reference/adapter")); }, refuses_with("is an adapter"));
}

TEST_F(Loading, EveryLoraTargetMustMatch) {
  EXPECT_THAT([&] { trainer.load(tiny_model("llama"), Lora{.targets = {"q_proj", "v_porj"}}); },
              refuses_with("v_porj", "did you mean v_proj", "down_proj"));
}

TEST_F(Loading, LoraStartsAsTheBaseModelAndTrainsOnlyItsTargets) {
  const auto model = trainer.load(tiny_model("gpt2"), Lora{.rank = 2, .targets = {"attn.c_proj"}});
  EXPECT_EQ(trainer.evaluate(model, uneven_rows()).loss, loss_of(tiny_model("gpt2")));
  std::vector<std::string> trained;
  for (const auto& named : model.network().named_parameters()) {
    if (named.parameter.trainable()) trained.push_back(named.name);
  }
  EXPECT_THAT(trained,
              testing::AllOf(testing::SizeIs(4), testing::Each(testing::HasSubstr(".attn.c_proj.lora_"))));
}

TEST_F(Loading, RsLoraScalesByTheRootOfTheRank) {
  const auto model = trainer.load(tiny_model("llama"), Lora{.rank = 16, .alpha = 16, .use_rslora = true});
  model.save(scratch / "out");
  const auto again = trainer.load(tiny_model("llama"), Adapter{scratch / "out"});
  EXPECT_EQ(detail::linears_of(model.network()).front().layer->lora_scale, 4);
  EXPECT_EQ(detail::linears_of(again.network()).front().layer->lora_scale, 4);
}

}  // namespace
}  // namespace lathe::test
