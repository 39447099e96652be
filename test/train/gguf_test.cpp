// Export as GGUF, against files of the gguf package and of llama.cpp. test/parity/test_gguf.py runs
// llama.cpp.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/core/random.hpp>
#include <lathe/train/export/gguf.hpp>
#include <lathe/train/export/open_source.hpp>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/gguf_file.hpp"
#include "support/runtime.hpp"
#include "text/gguf_vocabulary.hpp"

namespace lathe::test::gguf_test {
namespace {

using detail::cat;
using testing::Contains;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointwise;
using Floats = std::vector<float>;

void write_noise(const fs::path& path, const std::vector<TensorInfo>& tensors, float size = 1) {
  SafetensorsWriter writer(path, tensors);
  for (const TensorInfo& tensor : tensors) {
    Floats values(tensor.shape.front() * (tensor.shape.size() == 2 ? tensor.shape.back() : 1));
    const RandomKey key = RandomKey(0).fork(tensor.name);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = size * (key.uniform(i) - 0.5F);
    writer.append(values);
  }
  writer.commit();
}

Floats stored(const WeightFiles& files, const std::string& name) {
  return detail::read_whole_tensor(files, name);
}

Floats times(Floats values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

/// The rows of `heads` heads of 4, each in the order that llama.cpp's Llama wants.
Floats in_rotary_order(const Floats& values, Index heads) {
  const Index cols = std::ssize(values) / (4 * heads);
  Floats result(values.size());
  auto out = result.begin();
  for (Index head = 0; head < heads; ++head) {
    for (const Index row : {0, 2, 1, 3})
      out = std::copy_n(values.begin() + (4 * head + row) * cols, cols, out);
  }
  return result;
}

class GgufExport : public testing::Test {
 protected:
  const TempDir scratch;
  const fs::path model = scratch / "model", adapter = scratch / "adapter", output = scratch / "out.gguf";
  std::vector<std::string> notes;
  const Log log = [this](std::string_view note) { notes.emplace_back(note); };

  static void patch(const fs::path& file, std::string_view changes) {
    Json values = read_json(file);
    values.merge_patch(parse_json(changes, "changes"));
    write_json(file, values);
  }

  void copy_model(std::string_view name, std::string_view changes = "{}") const {
    fs::remove_all(model);
    fs::copy(fixture(name), model);
    patch(model / "config.json", changes);
  }

  void take_tokenizer(std::string_view name, std::string_view changes = "{}") const {
    for (const char* file : {"tokenizer.json", "tokenizer_config.json"})
      write_file(model / file, read_file(fixture(name) / file));
    patch(model / "tokenizer.json", changes);
  }

  /// One layer, 32 wide, with 8 heads of 4 and 2 kv heads, biases on q, k and v, and 48 inner units.
  void make_model(const std::string& family, bool tied = true, float size = 1) const {
    constexpr Index vocabulary = 530;
    fs::create_directories(model);
    write_json(model / "config.json", {{"model_type", family},
                                       {"vocab_size", vocabulary},
                                       {"hidden_size", 32},
                                       {"intermediate_size", 48},
                                       {"num_hidden_layers", 1},
                                       {"num_attention_heads", 8},
                                       {"num_key_value_heads", 2},
                                       {"attention_bias", true},
                                       {"tie_word_embeddings", tied}});
    std::vector<TensorInfo> tensors{{"model.embed_tokens.weight", DType::f32, {vocabulary, 32}},
                                    {"model.norm.weight", DType::f32, {32}}};
    if (!tied) tensors.push_back({"lm_head.weight", DType::f32, {vocabulary, 32}});
    std::map<std::string, std::vector<Index>> layer{
        {"input_layernorm.weight", {32}},      {"post_attention_layernorm.weight", {32}},
        {"self_attn.q_proj.weight", {32, 32}}, {"self_attn.q_proj.bias", {32}},
        {"self_attn.k_proj.weight", {8, 32}},  {"self_attn.k_proj.bias", {8}},
        {"self_attn.v_proj.weight", {8, 32}},  {"self_attn.v_proj.bias", {8}},
        {"self_attn.o_proj.weight", {32, 32}}, {"mlp.gate_proj.weight", {48, 32}},
        {"mlp.up_proj.weight", {48, 32}},      {"mlp.down_proj.weight", {32, 48}}};
    if (family == "llama") layer["self_attn.o_proj.bias"] = {32};
    tensors.reserve(tensors.size() + layer.size());
    for (const auto& [name, shape] : layer)
      tensors.push_back({cat("model.layers.0.", name), DType::f32, shape});
    write_noise(model / "model.safetensors", tensors, size);
  }

  /// Rank and alpha 16, on k_proj.
  void make_adapter(bool use_rslora) const {
    fs::create_directories(adapter);
    write_json(adapter / "adapter_config.json", {{"peft_type", "LORA"},
                                                 {"r", 16},
                                                 {"lora_alpha", 16},
                                                 {"use_rslora", use_rslora},
                                                 {"target_modules", Json::array({"k_proj"})}});
    write_noise(adapter / "adapter_model.safetensors",
                {{factor_name('A'), DType::f32, {16, 32}}, {factor_name('B'), DType::f32, {8, 16}}});
  }

  static std::string factor_name(char which) {
    return cat("base_model.model.model.layers.0.self_attn.k_proj.lora_", which, ".weight");
  }

  detail::ExportSource source() const {
    TrainOptions options;
    options.log = log_nothing;
    std::optional<Adapter> lora;
    if (fs::exists(adapter)) lora = Adapter{adapter.string()};
    return detail::open_export_source(model.string(), lora, options);
  }

  GgufFile exported(GgufType type = GgufType::f32) {
    notes.clear();
    detail::write_gguf(source(), output, type, log);
    return GgufFile(output);
  }

  GgufFile exported_adapter(GgufType type = GgufType::f32) {
    detail::write_gguf_adapter(source(), output, type, log);
    return GgufFile(output);
  }

  /// The keys of the model's tokenizer alone.
  Json vocabulary_keys(Index rows = 530) {
    notes.clear();
    detail::GgufKeys keys;
    detail::GgufVocabulary::add(keys, TextCodec::open(model).value(), rows, "model", log);
    detail::GgufWriter(output, keys, {}).commit();
    return GgufFile(output).keys;
  }
};

TEST(GgufBlocks, EqualThePackagesBytes) {
  const GgufFile theirs(fixture("gguf/every-type.gguf"));
  const Floats once = theirs.floats("f32");
  constexpr int copies = 150;  // more than one thread's share
  Floats values;
  for (int copy = 0; copy < copies; ++copy) values.insert(values.end(), once.begin(), once.end());
  for (const GgufType type : {GgufType::f32, GgufType::f16, GgufType::bf16, GgufType::q8_0, GgufType::q4_0}) {
    const std::string name(detail::name_of(type));
    std::string expected;
    for (int copy = 0; copy < copies; ++copy) expected += theirs.tensors.at(name).bytes;
    EXPECT_TRUE(detail::gguf_bytes_from(type, values) == expected) << name;
  }
}

TEST_F(GgufExport, NamesEveryTensorAsThePackageDoes) {
  const Json all_names = read_json(fixture("gguf/names.json"));
  for (const auto& [folder, names] : all_names.get_ref<const Json::object_t&>()) {
    SCOPED_TRACE(folder);
    copy_model(folder);
    GgufFile file = exported();
    EXPECT_EQ(file.tensors.erase("rope_freqs.weight"), folder == "models/llama-untied" ? 1U : 0U);
    EXPECT_EQ(file.tensors.size(), names.size());
    const WeightFiles weights = WeightFiles::open_model(model);
    for (const auto& [ours, theirs] : names.get_ref<const Json::object_t&>()) {
      std::vector<Index> shape = weights.find(ours)->shape;
      const bool is_turned = ours.find(".c_") != std::string::npos;
      if (is_turned) std::ranges::reverse(shape);
      const auto name = theirs.get<std::string>();
      EXPECT_EQ(file.tensors.at(name).shape, shape) << name;
      const bool is_changed =
          is_turned || ours.find("attn") != std::string::npos || ours.find("norm_f") != std::string::npos;
      EXPECT_TRUE(is_changed || file.floats(name) == stored(weights, ours)) << name;
    }
  }
}

TEST_F(GgufExport, TurnsGpt2sMatricesRound) {
  copy_model("models/gpt2");
  const Floats ours = exported().floats("blk.1.ffn_up.weight");
  const Floats theirs = stored(WeightFiles::open_model(model), "transformer.h.1.mlp.c_fc.weight");
  for (std::size_t i = 0; i < ours.size(); ++i) ASSERT_EQ(ours[i], theirs[i % 39 * 71 + i / 39]) << i;
}

TEST_F(GgufExport, InterleavesEachHeadOfQAndKForLlamaAndNotForQwen) {
  for (const std::string family : {"llama", "qwen2"}) {
    make_model(family);
    const GgufFile file = exported();
    EXPECT_EQ(file.keys.at(cat(family, ".attention.head_count")), 8);
    EXPECT_EQ(file.keys.at(cat(family, ".attention.head_count_kv")), 2);
    const WeightFiles weights = WeightFiles::open_model(model);
    for (const auto& [part, heads] : {std::pair{'q', 8}, {'k', 2}, {'v', 2}}) {
      for (const char* kind : {".weight", ".bias"}) {
        const Floats before = stored(weights, cat("model.layers.0.self_attn.", part, "_proj", kind));
        EXPECT_EQ(file.floats(cat("blk.0.attn_", part, kind)),
                  family == "llama" && part != 'v' ? in_rotary_order(before, heads) : before)
            << family << ' ' << part << kind;
      }
    }
  }
}

TEST_F(GgufExport, SparesVectorsTheHeadAndRowsThatFillNoBlocks) {
  for (const bool tied : {true, false}) {
    make_model("llama", tied);
    const GgufFile file = exported(GgufType::q4_0);
    EXPECT_EQ(file.keys.at("general.file_type"), 2);
    EXPECT_EQ(file.tensors.at("blk.0.ffn_up.weight").type, GgufFile::q4_0);
    EXPECT_EQ(file.tensors.at("blk.0.ffn_down.weight").type, GgufFile::f16);
    EXPECT_EQ(file.tensors.at("blk.0.attn_q.bias").type, GgufFile::f32);
    EXPECT_EQ(file.tensors.at("token_embd.weight").type, tied ? GgufFile::q8_0 : GgufFile::q4_0);
    EXPECT_TRUE(tied ? !file.tensors.contains("output.weight")
                     : file.tensors.at("output.weight").type == GgufFile::q8_0);
    EXPECT_THAT(notes,
                Contains(HasSubstr("1 of the tensors stay f16; blk.0.ffn_down.weight has rows of 48")));
  }
}

TEST_F(GgufExport, RefusesValuesBeyondF16AndKeepsTheOldFile) {
  make_model("llama", true, 1e6F);
  write_file(output, "old");
  EXPECT_THAT([&] { exported(GgufType::f16); }, refuses_with("token_embd.weight", "65504", "bf16"));
  EXPECT_EQ(file_text(output), "old");
  EXPECT_EQ(exported(GgufType::bf16).tensors.at("token_embd.weight").type, GgufFile::bf16);
}

TEST_F(GgufExport, CarriesEachFamilysSettings) {
  copy_model("families/granite");
  Json keys = exported().keys;
  EXPECT_EQ(keys.at("granite.embedding_scale"), 3);
  EXPECT_EQ(keys.at("granite.attention.scale"), 0.7F);
  EXPECT_EQ(keys.at("granite.residual_scale"), 0.45F);
  EXPECT_EQ(keys.at("granite.logit_scale"), 0.6F);
  EXPECT_EQ(keys.at("tokenizer.ggml.model"), "none");
  EXPECT_THAT(notes, ElementsAre(HasSubstr("has no tokenizer")));

  copy_model("families/qwen2");
  keys = exported().keys;
  EXPECT_EQ(keys.at("qwen2.rope.freq_base"), 50);
  EXPECT_EQ(keys.at("qwen2.rope.scaling.type"), "yarn");
  EXPECT_EQ(keys.at("qwen2.rope.scaling.factor"), 2);
  EXPECT_EQ(keys.at("qwen2.rope.scaling.original_context_length"), 32);
  EXPECT_FALSE(keys.contains("qwen2.rope.scaling.attn_factor"));

  copy_model("families/mistral");
  keys = exported().keys;
  EXPECT_EQ(keys.at("general.architecture"), "llama");
  EXPECT_EQ(keys.at("llama.attention.key_length"), 10);
  EXPECT_EQ(keys.at("llama.context_length"), 5);
  EXPECT_THAT(notes, Contains(HasSubstr("\"sliding_window\", 5 tokens, and not 64")));

  copy_model("models/llama-untied");  // Llama 3's scaling leaves the short waves, and slows the long ones
  const Floats divisors = exported().floats("rope_freqs.weight");
  EXPECT_EQ(divisors.front(), 1);
  EXPECT_FLOAT_EQ(divisors.back(), 4);
}

TEST_F(GgufExport, FoldsScalesThatLlamaCppLacksIntoTheWeights) {
  copy_model("families/mpt", R"({"logit_scale": 0.5})");  // heads of 2, scores times 0.9, qkv within 1.5
  const GgufFile file = exported();
  const WeightFiles weights = WeightFiles::open_model(model);
  const float factor = std::sqrt(0.9F * std::sqrt(2.0F));
  for (const auto& [theirs, ours, by] :
       {std::tuple{"blk.0.attn_qkv.weight", "blocks.0.attn.Wqkv.weight", factor},
        {"blk.0.attn_output.weight", "blocks.0.attn.out_proj.weight", 1 / factor},
        {"output_norm.weight", "norm_f.weight", 0.5F}}) {
    EXPECT_THAT(file.floats(theirs),
                Pointwise(FloatNear(1e-6F), times(stored(weights, cat("transformer.", ours)), by)));
  }
  EXPECT_FLOAT_EQ(file.keys.at("mpt.attention.clamp_kqv").get<float>(), 1.5F * factor);
}

TEST(GgufFamilies, RefuseByNameWhatLlamaCppCannotCompute) {
  const std::map<std::string, std::string> configs{
      {"hidden_act", R"({"model_type": "llama", "hidden_act": "gelu"})"},
      {"num_hidden_layers", R"({"model_type": "mistral", "num_hidden_layers": 513})"},
      {"attention_bias", R"({"model_type": "qwen3", "attention_bias": true})"},
      {"head_dim", R"({"model_type": "qwen2", "head_dim": 64})"},
      {"rope_scaling",
       R"({"model_type": "qwen2", "rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}})"},
      {"residual_multiplier", R"({"model_type": "granite", "residual_multiplier": 0})"},
      {"activation_function", R"({"model_type": "gpt2", "activation_function": "relu"})"},
      {"softmax_scale", R"({"model_type": "mpt", "attn_config": {"softmax_scale": 0}})"}};
  for (const auto& [key, text] : configs) {
    const ModelConfig config({parse_json(text, key), "config.json"});
    EXPECT_THAT([&] { return detail::GgufFamily(config); }, refuses_with("config.json", key, "llama.cpp"));
  }
}

TEST_F(GgufExport, ScalesRsLoraByTheRootOfTheRank) {
  make_model("llama");
  const Floats base = exported().floats("blk.0.attn_k.weight");
  for (const bool use_rslora : {false, true}) {
    make_adapter(use_rslora);
    const float scale = use_rslora ? 4 : 1;
    const GgufFile file = exported_adapter();
    EXPECT_EQ(file.keys.at("general.type"), "adapter");
    EXPECT_EQ(file.keys.at("general.architecture"), "llama");
    EXPECT_EQ(file.keys.at("adapter.type"), "lora");
    EXPECT_EQ(file.keys.at("adapter.lora.alpha"), scale * 16);
    ASSERT_EQ(file.tensors.size(), 2U);
    EXPECT_THAT(file.tensors.at("blk.0.attn_k.weight.lora_a").shape, ElementsAre(16, 32));
    EXPECT_THAT(file.tensors.at("blk.0.attn_k.weight.lora_b").shape, ElementsAre(8, 16));
    const WeightFiles peft = WeightFiles::open_file(adapter / "adapter_model.safetensors");
    const Floats a = file.floats("blk.0.attn_k.weight.lora_a"), b = file.floats("blk.0.attn_k.weight.lora_b");
    EXPECT_EQ(a, stored(peft, factor_name('A')));
    EXPECT_EQ(b, in_rotary_order(stored(peft, factor_name('B')), 2));

    Floats sum = base;
    for (std::size_t i = 0; i < sum.size(); ++i) {
      for (std::size_t k = 0; k < 16; ++k) sum[i] += scale * b[i / 32 * 16 + k] * a[k * 32 + i % 32];
    }
    EXPECT_THAT(exported().floats("blk.0.attn_k.weight"), Pointwise(FloatNear(1e-5F), sum));
  }
}

TEST_F(GgufExport, AdvisesToMergeAnAdapterThatIsMoreThanALora) {
  copy_model("models/llama");
  EXPECT_THAT([&] { exported_adapter(); }, refuses_with("has no LoRA"));
  fs::copy(fixture("families/new-tokens/llama"), adapter);
  TextCodec::open(model, {.add_tokens = {"<call>", "</call>"}}).value().save(adapter, false);
  EXPECT_THAT([&] { exported_adapter(); }, refuses_with("model.embed_tokens.weight", "--lora", "merged"));
  EXPECT_FALSE(fs::exists(output));
  const GgufFile merged = exported();
  EXPECT_EQ(merged.keys.at("tokenizer.ggml.tokens").back(), "</call>");
  EXPECT_THAT(merged.tensors.at("token_embd.weight").shape, ElementsAre(333, 60));
}

TEST_F(GgufExport, KeepsALoraOnTheEmbeddingsOnlyIfTheyAreNotTied) {
  const std::string table = "base_model.model.model.embed_tokens.lora_embedding_";
  make_model("llama", /*tied=*/true);
  make_adapter(false);
  patch(adapter / "adapter_config.json", R"({"target_modules": ["embed_tokens"]})");
  write_noise(adapter / "adapter_model.safetensors",
              {{table + "A", DType::f32, {16, 530}}, {table + "B", DType::f32, {32, 16}}});
  EXPECT_THAT([&] { exported_adapter(); }, refuses_with("tied", "model.embed_tokens.weight", "merged"));
  EXPECT_TRUE(exported().tensors.contains("output.weight"));

  make_model("llama", /*tied=*/false);
  const GgufFile file = exported_adapter();
  EXPECT_THAT(file.tensors.at("token_embd.weight.lora_a").shape, ElementsAre(530, 16));
  EXPECT_THAT(file.tensors.at("token_embd.weight.lora_b").shape, ElementsAre(32, 16));
  const Floats peft = stored(WeightFiles::open_file(adapter / "adapter_model.safetensors"), table + "A");
  EXPECT_EQ(file.floats("token_embd.weight.lora_a").at(7 * 16 + 2), peft.at(2 * 530 + 7));
}

TEST_F(GgufExport, HoldsTheTemplateThatTrainingUsed) {
  make_model("llama");
  take_tokenizer("data/byte-level");
  EXPECT_FALSE(exported().keys.contains("tokenizer.chat_template"));

  write_file(model / "chat_template.jinja", "the base model's {{ messages }}");
  make_adapter(false);
  const fs::path used = fixture("data/templates/chatml.jinja");
  TextCodec::open(model, {.chat_template = used}).value().save(adapter, true);
  const Json keys = exported().keys;
  EXPECT_EQ(keys.at("tokenizer.chat_template"), file_text(used));
  EXPECT_EQ(keys.at("tokenizer.ggml.eos_token_id"), 1);  // </s>
  EXPECT_EQ(keys.at("tokenizer.ggml.eot_token_id"), 4);  // <|im_end|>
  EXPECT_EQ(exported_adapter().keys.at("tokenizer.chat_template"), file_text(used));
  EXPECT_THAT(notes, Contains(HasSubstr("--chat-template-file")));
}

TEST_F(GgufExport, ListsATokenForEachRow) {
  make_model("llama");
  take_tokenizer("data/byte-level");
  const Json keys = vocabulary_keys();
  const Json &tokens = keys.at("tokenizer.ggml.tokens"), &types = keys.at("tokenizer.ggml.token_type");
  ASSERT_EQ(tokens.size(), 530U);
  for (const auto& [id, token, type] :
       {std::tuple{4, "<|im_end|>", 3}, {13, "!", 1}, {421, "</think>", 4}, {422, "[PAD422]", 5}}) {
    EXPECT_EQ(tokens.at(id), token);
    EXPECT_EQ(types.at(id), type);
  }
  EXPECT_EQ(keys.at("tokenizer.ggml.merges").front(), "i s");
  EXPECT_EQ(keys.at("tokenizer.ggml.add_bos_token"), false);
  EXPECT_THAT(notes, IsEmpty());
  EXPECT_THAT([&] { vocabulary_keys(421); }, refuses_with("422 tokens", "only 421"));
}

TEST_F(GgufExport, NamesThePreTokenizerByWhatItDoes) {
  make_model("qwen2");  // whose name must not decide
  const auto name_for = [&](const std::string& first_step, bool use_regex, bool ignore_merges = false) {
    const Json steps = Json::array({parse_json(first_step, "step"), detail::byte_level_step(use_regex)});
    const Json changes = {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps}}},
                          {"model", {{"ignore_merges", ignore_merges}}}};
    take_tokenizer("data/byte-level", changes.dump());
    return vocabulary_keys().at("tokenizer.ggml.pre").get<std::string>();
  };
  const auto words = [](std::string_view digits) {
    return cat(R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )",
               R"("(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N})", digits,
               R"(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}})");
  };
  EXPECT_EQ(name_for(R"({"type": "Sequence", "pretokenizers": []})", true), "gpt-2");
  EXPECT_EQ(name_for(R"({"type": "Digits", "individual_digits": true})", true), "smollm");
  EXPECT_EQ(name_for(words(""), false), "qwen2");
  EXPECT_EQ(name_for(words("{1,3}"), false, true), "llama-bpe");
  EXPECT_EQ(name_for(words("{1,3}"), false), "dbrx");

  EXPECT_THAT([&] { name_for(words("{1,2}"), false); }, refuses_with("no llama.cpp pre-tokenizer", "{1,2}"));
  EXPECT_THAT([&] { name_for(words(""), true); }, refuses_with("no llama.cpp pre-tokenizer"));
  EXPECT_THAT([&] { name_for(words(""), false, true); }, refuses_with("ignore_merges"));
  EXPECT_THAT([&] { name_for(R"({"type": "Digits"})", true); }, refuses_with(R"(\p{N}+)"));
  for (const auto& [changes, named] :
       {std::pair{R"({"pre_tokenizer": {"add_prefix_space": true}})", "add_prefix_space"},
        {R"({"normalizer": {"type": "NFKC"}})", "NFKC"}}) {
    take_tokenizer("data/byte-level", changes);
    EXPECT_THAT([&] { vocabulary_keys(); }, refuses_with(named));
  }
  take_tokenizer("data/byte-level", R"({"normalizer": {"type": "NFC"}})");
  EXPECT_EQ(vocabulary_keys().at("tokenizer.ggml.pre"), "gpt-2");
  EXPECT_THAT(notes, ElementsAre(HasSubstr("NFC")));
}

TEST_F(GgufExport, ScoresSentencePieceByItsMerges) {
  make_model("llama");
  take_tokenizer("data/sentencepiece");
  const Tokenizer tokenizer = Tokenizer::open(model / "tokenizer.json");
  const Json keys = vocabulary_keys();
  EXPECT_EQ(keys.at("tokenizer.ggml.model"), "llama");
  EXPECT_EQ(keys.at("tokenizer.ggml.scores").at(tokenizer.find("is").value()), 0);
  EXPECT_EQ(keys.at("tokenizer.ggml.scores").at(tokenizer.find("an").value()), -1);
  EXPECT_EQ(keys.at("tokenizer.ggml.token_type").at(tokenizer.find("<0x0A>").value()), 6);
  EXPECT_EQ(keys.at("tokenizer.ggml.add_bos_token"), true);
  EXPECT_EQ(keys.at("tokenizer.ggml.add_space_prefix"), true);

  fs::copy(fixture("data/templates/chatml.jinja"), model / "chat_template.jinja");
  EXPECT_EQ(vocabulary_keys().at("tokenizer.ggml.add_space_prefix"), false);
  EXPECT_THAT(notes, ElementsAre(HasSubstr("chats keep their ids")));
  take_tokenizer("data/sentencepiece", R"({"model": {"byte_fallback": false}})");
  EXPECT_THAT([&] { vocabulary_keys(); }, refuses_with("byte_fallback"));
}

TEST_F(GgufExport, GivesBackLlamaCppsOwnVocabulary) {
  LATHE_SKIP_WITHOUT_PUBLIC_DATA();
  const fs::path path = public_data("data/tokenizer-vectors/ggml-vocab-gpt-2.gguf");
  const Json theirs = GgufFile(path).keys;
  scratch.write("model/tokenizer.json", gguf_tokenizer_file(path, "{}").dump());
  scratch.write("model/tokenizer_config.json", R"({"eos_token": "<|endoftext|>"})");
  const Json ours = vocabulary_keys(50257);
  for (const char* key : {"model", "pre", "tokens", "token_type", "merges", "bos_token_id", "eos_token_id"})
    EXPECT_TRUE(ours.at(cat("tokenizer.ggml.", key)) == theirs.at(cat("tokenizer.ggml.", key))) << key;
}

}  // namespace
}  // namespace lathe::test::gguf_test
