// Configs, weights and adapters: what is read alike, and what is refused.
#include <limits>

#include "io/mock_hub.hpp"
#include "model/raw_tensors.hpp"
#include "support/errors.hpp"
#include "support/models.hpp"

namespace lathe::test::loading_test {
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
    return detail::read_rope(ModelConfig({config, "config"}), 4, 16).frequencies;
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
              refuses_with("config.json", "mamba", "gpt2 and mpt"));
  EXPECT_THAT(loading("llama", {{"rope_parameters", {{"rope_type", "longrope"}}}}),
              refuses_with("rope_type", "longrope"));
  EXPECT_THAT(loading("llama", {{"partial_rotary_factor", 0.5}}), refuses_with("partial_rotary_factor"));
  EXPECT_THAT(loading("llama", {{"hidden_act", "mish"}}), refuses_with("hidden_act", "mish"));
  EXPECT_THAT(loading("llama", {{"model_type", nullptr}}), refuses_with("model_type", "missing"));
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

template <class Model>
Element element_in(const Model& model, const std::string& name) {
  for (const auto& named : model.network().named_parameters()) {
    if (named.name == name) return named.parameter.value().element();
  }
  throw Error("no parameter is named " + name);
}

TEST_F(Loading, OnlyFrozenMatricesAreRoundedToTheRunsPrecision) {
  const Trainer<Cpu, bf16> narrow(quiet());
  const std::string up = "model.layers.0.mlp.up_proj", fc = "transformer.h.0.mlp.c_fc.weight";
  const auto frozen = narrow.load(tiny_model("llama"), Lora{});
  EXPECT_EQ(element_in(frozen, up + ".weight"), Element::bf16);
  EXPECT_EQ(element_in(frozen, "model.embed_tokens.weight"), Element::bf16);
  EXPECT_EQ(element_in(frozen, up + ".lora_A.weight"), Element::f32);
  EXPECT_EQ(element_in(frozen, "model.norm.weight"), Element::f32);
  EXPECT_EQ(element_in(narrow.load(tiny_model("llama")), up + ".weight"), Element::f32);
  EXPECT_EQ(element_in(narrow.load(tiny_model("gpt2")), fc), Element::f16);
  EXPECT_EQ(element_in(trainer.load(tiny_model("gpt2"), Lora{}), fc), Element::f16);
}

TEST_F(Loading, RefusesAValueThatItsFormCannotHold) {
  const std::string name = "model.layers.1.mlp.up_proj.weight";
  const std::string folder = with_tensors("llama", [&](auto& tensors) { tensors[name].second[7] = -6e5F; });
  EXPECT_THAT(([&] { Trainer<Cpu, fp16>(quiet()).load(folder, Lora{}); }),
              refuses_with(name, "fp16", "bf16"));
  EXPECT_THAT([&] { trainer.load(folder, Lora{.quantization = Quantization::sym_int4}); },
              refuses_with(name, "sym_int4", "nf4"));
  with_tensors("llama", [&](auto& tensors) { tensors[name].second[7] = std::nanf(""); });
  EXPECT_THAT([&] { trainer.load(folder, Lora{.quantization = Quantization::nf4}); },
              refuses_with(name, "NaN"));
}

TEST_F(Loading, QloraQuantisesEveryLinearLayerAndSavesAnOrdinaryAdapter) {
  const Lora lora{.targets = {"c_attn"}, .quantization = Quantization::nf4};
  const auto model = trainer.load(tiny_model("gpt2"), lora);
  for (const auto& [name, layer] : detail::linears_of(model.network()))
    EXPECT_EQ(layer->weight.value().element(), Element::q4) << name;
  EXPECT_EQ(model.network().head().value().element(), Element::f16);

  model.save(scratch / "qlora");
  trainer.load(tiny_model("gpt2"), Lora{.targets = lora.targets}).save(scratch / "lora");
  for (const auto file : {detail::adapter_config_file, detail::adapter_weights_file})
    EXPECT_TRUE(file_text(scratch / "qlora" / file) == file_text(scratch / "lora" / file)) << file;
}

TEST_F(Loading, SaysWhenAnAdapterWasTrainedOnAQuantisedBase) {
  const std::string adapter =
      altered_copy(scratch, "llama/reference/adapter", Json::object(), "adapter_config.json");
  const auto said = [&](std::string_view settings, std::optional<Quantization> quantization) {
    scratch.write("copy/lathe_settings.json", settings);
    std::string log;
    const auto model = CpuTrainer({.log = [&](std::string_view message) {
                         log += message;
                       }}).load(tiny_model("llama"), Adapter{.name = adapter, .quantization = quantization});
    EXPECT_EQ(model.lora()->quantization, quantization);
    return log;
  };
  const char* qlora = R"({"method": "qlora", "quantization": "sym_int4"})";
  EXPECT_THAT(said(qlora, {}), testing::HasSubstr("--quantization sym_int4"));
  for (const std::string& log :
       {said(qlora, Quantization::sym_int4), said(R"({"method": "lora"})", {}), said("{", {})})
    EXPECT_THAT(log, testing::Not(testing::HasSubstr("--quantization")));
}

class QuantizedCheckpoint : public Loading {
 protected:
  static constexpr const char* source = "../quantized/llama-nf4";
  const std::string weight = "model.layers.1.mlp.up_proj.weight";
  const std::string state = weight + ".quant_state.bitsandbytes__nf4";

  auto loading_config(const Json& changes) { return loading(source, {{"quantization_config", changes}}); }

  template <class Edit>
  auto loading_edited(const Edit& edit) {
    const fs::path folder = altered_copy(scratch, source);
    RawTensors tensors = read_raw_tensors(folder / "model.safetensors");
    edit(tensors);
    write_raw_tensors(folder / "model.safetensors", tensors);
    return [this, folder] { trainer.load(folder.string()); };
  }

  auto loading_state(const Json& changes) {
    return loading_edited([&](RawTensors& tensors) {
      Json settings = Json::parse(tensors.at(state).bytes);
      settings.merge_patch(changes);
      tensors[state] = RawTensor::of_text(settings.dump());
    });
  }
};

TEST_F(QuantizedCheckpoint, LoadsWithoutAWordAndFrozen) {
  std::string said;
  auto model =
      CpuTrainer({.log = [&](std::string_view message) { said += message; }}).load(tiny_model(source));
  EXPECT_THAT(said, testing::Not(testing::HasSubstr("left out")));
  for (const auto& named : model.network().named_parameters()) EXPECT_FALSE(named.parameter.trainable());
  EXPECT_THAT([&] { trainer.fit(model, uneven_rows()); }, refuses_with("cannot be trained", "LoRA"));
  EXPECT_THAT([&] { model.save(scratch / "out"); }, refuses_with("four-bit"));
  EXPECT_FALSE(fs::exists(scratch / "out"));
}

TEST_F(QuantizedCheckpoint, CannotBeQuantisedAnotherWay) {
  EXPECT_THAT([&] { trainer.load(tiny_model(source), Lora{.quantization = Quantization::sym_int4}); },
              refuses_with("already nf4", "sym_int4"));
}

TEST_F(QuantizedCheckpoint, OtherMethodsAreRefusedByName) {
  EXPECT_THAT(loading_config({{"quant_method", "gptq"}}), refuses_with("config.json", "gptq"));
  EXPECT_THAT(loading_config({{"quant_method", "awq"}}), refuses_with("config.json", "awq"));
  EXPECT_THAT(loading_config({{"load_in_8bit", true}, {"load_in_4bit", false}}),
              refuses_with("load_in_8bit"));
  EXPECT_THAT(loading_config({{"bnb_4bit_quant_type", "int4"}}), refuses_with("bnb_4bit_quant_type", "int4"));
  EXPECT_THAT(loading_config({{"bnb_4bit_quant_type", "fp4"}}),
              refuses_with("is nf4", "bnb_4bit_quant_type", "fp4"));
  EXPECT_THAT(loading_config(nullptr), refuses_with("is quantised", "quantization_config"));
  EXPECT_NO_THROW(loading_config({{"quant_method", nullptr}})());
}

TEST_F(QuantizedCheckpoint, SomeWeightMustBeQuantised) {
  const Json stale = read_json(tiny_model(source) + "/config.json")["quantization_config"];
  EXPECT_THAT(loading("llama", {{"quantization_config", stale}}),
              refuses_with("config.json", "quantization_config", "none of the weights"));
}

TEST_F(QuantizedCheckpoint, LevelsMustBeThoseOfItsType) {
  const std::string levels = weight + ".quant_map";
  const auto loading_first_level = [&](float level) {
    return loading_edited([&](RawTensors& tensors) { tensors.at(levels).set_first_float(level); });
  };
  EXPECT_THAT(loading_first_level(0), refuses_with("model.safetensors", levels, "levels of nf4"));
  EXPECT_NO_THROW(loading_first_level(-0.999F)());
}

TEST_F(QuantizedCheckpoint, EveryPartMustBeThereAndOfItsSize) {
  for (const std::string& part : {weight + ".absmax", weight + ".quant_map", weight + ".nested_absmax",
                                  weight + ".nested_quant_map", state, weight}) {
    EXPECT_THAT(loading_edited([&](RawTensors& tensors) { tensors.erase(part); }),
                refuses_with("lack", part));
    EXPECT_THAT(loading_edited([&](RawTensors& tensors) { tensors.at(part).cut_to(5); }),
                refuses_with("model.safetensors", part));
  }
  EXPECT_THAT(loading_edited([&](RawTensors& tensors) {
                std::erase_if(tensors,
                              [&](const auto& named) { return named.first.starts_with(weight + '.'); });
              }),
              refuses_with("lack", state));
  EXPECT_THAT(
      loading_edited([&](RawTensors& tensors) { tensors.at(weight + ".quant_map").dtype = DType::i32; }),
      refuses_with(weight + ".quant_map", "I32"));
}

TEST_F(QuantizedCheckpoint, ScalesMustBeFinite) {
  for (const std::string& part :
       {weight + ".quant_map", weight + ".nested_absmax", weight + ".nested_quant_map"}) {
    EXPECT_THAT(loading_edited([&](RawTensors& tensors) { tensors.at(part).set_first_float(HUGE_VALF); }),
                refuses_with(part, "infinity"));
  }
}

TEST_F(QuantizedCheckpoint, SettingsMustFit) {
  EXPECT_THAT(loading_state({{"shape", {60, 83}}}), refuses_with(state, "shape", "(83, 60)"));
  for (const Index block : {0, 16, 96, -64})
    EXPECT_THAT(loading_state({{"blocksize", block}}), refuses_with(state, "blocksize"));
  EXPECT_THAT(loading_state({{"blocksize", 128}}), refuses_with(weight + ".absmax", "78 bytes"));
  EXPECT_THAT(loading_state({{"nested_blocksize", 128}}), refuses_with(state, "nested_blocksize"));
  EXPECT_THAT(loading_state({{"nested_offset", nullptr}}), refuses_with(state, "nested_offset"));
  EXPECT_THAT(loading_state({{"nested_offset", 1e300}}), refuses_with(state, "nested_offset"));
  EXPECT_THAT(loading_state({{"quant_type", "fp4"}}), refuses_with(state, "quant_type"));
}

/// What a plan must know of each parameter.
template <class Network>
std::vector<std::string> forms_in(const Network& network) {
  std::vector<std::string> forms;
  for (const auto& [name, parameter, aliases] : network.named_parameters()) {
    forms.push_back(detail::cat(name, parameter.shape(), detail::name_of(parameter.value().element()),
                                parameter.trainable() ? " trained" : " frozen"));
  }
  return forms;
}

template <class Precision>
void expect_outline_to_match(const std::string& folder, const std::optional<Lora>& lora,
                             const std::optional<Adapter>& adapter = {}) {
  SCOPED_TRACE(detail::cat(folder, " in ", Precision::name));
  const Trainer<Cpu, Precision> trainer(quiet());
  const auto model = lora      ? trainer.load(folder, *lora)
                     : adapter ? trainer.load(folder, *adapter)
                               : trainer.load(folder);
  auto recipe = detail::ModelFiles::open(folder, adapter, quiet()).recipe(lora);
  const TempDir no_weights;
  for (const fs::path& weights : {fs::path(folder), no_weights.path()}) {
    recipe.folder = weights;
    const MetaBackend meta(model.backend().element());
    const auto outline = detail::outline_network(meta, recipe);
    EXPECT_EQ(forms_in(outline), forms_in(model.network())) << weights;
    EXPECT_EQ(meta.arena().live_bytes(), model.backend().arena().live_bytes()) << weights;
  }
}

TEST(Outline, HasTheElementsAndBytesOfALoadWithOrWithoutTheWeightsOnDisk) {
  const auto in_two_precisions = [](const std::string& model, const std::optional<Lora>& lora,
                                    const std::optional<Adapter>& adapter = {}) {
    expect_outline_to_match<fp32>(tiny_model(model), lora, adapter);
    expect_outline_to_match<bf16>(tiny_model(model), lora, adapter);
  };
  for (const char* model : {"llama", "llama-untied", "gpt2"}) {
    in_two_precisions(model, {});
    in_two_precisions(model, Lora{.rank = 3});
    in_two_precisions(model, Lora{.quantization = Quantization::nf4});
    in_two_precisions(
        model, {},
        Adapter{.name = tiny_model(model) + "/reference/adapter", .quantization = Quantization::sym_int4});
  }
  in_two_precisions("gpt2", Lora{.targets = {"attn.c_proj"}});
  for (const std::string model : {"llama-nf4", "gpt2-nf4", "llama-untied-fp4"}) {
    in_two_precisions("../quantized/" + model, {});
    in_two_precisions("../quantized/" + model, Lora{});
  }
}

using LoadingByName = MockHub;

TEST_F(LoadingByName, FromScratchDownloadsNoWeights) {
  files_.clear();
  for (const char* file : {"config.json", "model.safetensors"})
    files_[file] = file_text(fs::path(tiny_model("llama")) / file);
  EXPECT_EQ(CpuTrainer(quiet({.from_scratch = true})).load("org/model").network().vocabulary(), 331);
  const auto requests = hub_.take_requests();
  EXPECT_FALSE(requests.empty());
  for (const auto& request : requests)
    EXPECT_THAT(request.path, testing::Not(testing::HasSubstr("safetensors")));
}

TEST_F(LoadingByName, TakesTheWeightsOfTheConfigsCommitThoughTheBranchMoves) {
  files_.clear();
  for (const char* file : {"config.json", "model.safetensors"})
    files_[file] = file_text(fs::path(tiny_model("llama")) / file);
  const auto files = detail::ModelFiles::open("org/model", {}, quiet());
  ASSERT_FALSE(fs::exists(files.folder / "model.safetensors"));

  const std::string moved(40, 'b');
  on_hub_ = [&](const Request& request, Reply& reply) {
    if (request.path.find("/main/") != std::string::npos) reply.headers["X-Repo-Commit"] = moved;
  };
  files.fetch_weights(quiet());
  EXPECT_TRUE(file_text(files.folder / "model.safetensors") == files_["model.safetensors"]);
  EXPECT_FALSE(fs::exists(repo("snapshots") / moved));

  on_hub_ = {};
  hub_.take_requests();
  CpuTrainer(quiet()).load("org/model");
  EXPECT_THAT(hub_.take_requests(), testing::SizeIs(2)) << "one HEAD, and its redirect";
}

}  // namespace
}  // namespace lathe::test::loading_test
