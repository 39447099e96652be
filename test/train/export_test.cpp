// An exported model computes what the trained one did, and an export loses nothing.
#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/train/export.hpp>

#include "model/probes.hpp"
#include "model/raw_tensors.hpp"
#include "support/errors.hpp"

namespace lathe::test::export_test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Export : public testing::Test {
 protected:
  TempDir scratch;
  const fs::path adapter = scratch / "adapter", merged = scratch / "merged";
  const CpuTrainer trainer{quiet()};
  std::vector<TokenId> ids{5, 1, 9, 22, 7, 3};
  std::string said;

  /// Saves an adapter with random values, and returns its model's logits.
  Values save_adapter(const std::string& base, const Lora& lora) const {
    const auto model = trainer.load(base, lora);
    randomise_trained(model);
    model.save(adapter, {.overwrite = true});
    return logits(model);
  }

  ExportResult run(const std::string& base, ExportOptions options) {
    said.clear();
    options.log = [&](std::string_view message) { said += message; };
    return export_model(base, merged, options);
  }

  /// Of an fp32 merge.
  double error_of_merge(const std::string& base, const Values& want,
                        std::optional<BaseQuantization> quantization = {}) {
    run(base,
        {.adapter = adapter, .dtype = ExportType::f32, .quantization = quantization, .overwrite = true});
    return relative_error(logits(trainer.load(merged.string())), want);
  }

  Values logits(const CpuTrainer::Model& model) const { return {{"", logits_of(model, batch_of_ids(ids))}}; }

  void expect_tied(bool tied) const {
    EXPECT_EQ(read_json(merged / "config.json")["tie_word_embeddings"], tied);
    EXPECT_EQ(WeightFiles::open_model(merged).find("lm_head.weight") == nullptr, tied);
  }

  /// Trains two steps into `adapter`.
  CpuTrainer::Model train(const std::string& base, const Lora& lora, TrainOptions options,
                          const Dataset& data) const {
    options.output_dir = adapter;
    options.learning_rate = 3e-2;
    options.max_steps = 2;
    fs::remove_all(adapter);
    const CpuTrainer short_run(quiet(options));
    auto model = short_run.load(base, lora);
    short_run.fit(model, data);
    return model;
  }

  Dataset one_row() const { return Dataset::from_examples({{ids, ids}}); }
};

TEST_F(Export, MergesAnAdapterIntoEachFamily) {
  for (const char* name : {"models/llama-untied", "models/gpt2", "families/qwen2", "families/qwen3",
                           "families/granite", "families/mpt", "families/mpt-foundry"}) {
    const Values want = save_adapter(fixture(name), {.rank = 3});
    EXPECT_LT(error_of_merge(fixture(name), want), 1e-5) << name;
    EXPECT_GT(relative_error(logits(trainer.load(fixture(name).string())), want), 0.01) << name;
  }
}

TEST_F(Export, TurnsTheUpdateRoundForASquareLayerOfGpt2) {
  const std::string base = tiny_model("gpt2");
  EXPECT_LT(error_of_merge(base, save_adapter(base, {.rank = 3, .targets = {"attn.c_proj", "wpe"}})), 1e-5);
}

TEST_F(Export, KeepsAddedTokensHoweverTheyWereTrained) {
  ids = {5, 331, 9, 332, 7};
  const std::vector<std::string> tables{"embed_tokens", "lm_head"};
  for (const auto& [name, lora] :
       std::vector<std::pair<std::string, Lora>>{{"llama", {.rank = 2}},
                                                 {"llama", {.rank = 2, .targets = tables}},
                                                 {"llama", {.rank = 2, .modules_to_save = tables}},
                                                 {"llama-untied", {.rank = 2, .targets = {"lm_head"}}}}) {
    const std::string base = tiny_model(name);
    const auto model = train(base, lora, {.add_tokens = {"<call>", "</call>"}}, one_row());
    EXPECT_EQ(logits(trainer.load(base, Adapter{adapter})), logits(model));
    EXPECT_LT(error_of_merge(base, logits(model)), 1e-5);

    const auto again = trainer.load(merged.string());
    EXPECT_THAT(again.codec()->encode_text("<call></call>"), testing::ElementsAre(331, 332));
    for (const auto& table : detail::token_tables(again.network())) {  // both rows started at the mean
      const std::vector<float> all = values_of(again.backend(), table.table->weight.value());
      const Index width = table.table->weight.shape().cols();
      EXPECT_FALSE(std::equal(all.end() - width, all.end(), all.end() - 2 * width)) << table.name;
    }
  }
}

TEST_F(Export, SaysTrulyWhetherTheHeadIsStillTied) {
  const std::string base = fixture("families/granite");
  for (const auto& [lora, tied] : std::vector<std::pair<Lora, bool>>{
           {{.rank = 2}, true},
           {{.rank = 2, .targets = {"lm_head"}}, false},
           {{.rank = 2, .targets = {"embed_tokens"}}, false},
           {{.rank = 2, .targets = {"embed_tokens", "lm_head"}}, false},
           {{.rank = 2, .modules_to_save = {"lm_head"}}, false},
           {{.rank = 2, .modules_to_save = {"embed_tokens"}}, false},
           {{.rank = 2, .modules_to_save = {"lm_head"}, .ensure_weight_tying = true}, true}}) {
    SCOPED_TRACE(detail::cat(detail::join(lora.targets), " and ", detail::join(lora.modules_to_save)));
    EXPECT_LT(error_of_merge(base, save_adapter(base, lora)), 1e-5);
    expect_tied(tied);
  }
}

TEST_F(Export, ScalesRsLoraByTheRootOfItsRank) {
  const std::string base = fixture("families/qwen2"), layer = "model.layers.0.mlp.up_proj";
  save_adapter(base, {.rank = 16, .alpha = 16, .targets = {layer}, .use_rslora = true});
  run(base, {.adapter = adapter, .dtype = ExportType::f32});
  const auto factors = WeightFiles::open_file(adapter / "adapter_model.safetensors");
  const auto a = detail::read_whole_tensor(factors, "base_model.model." + layer + ".lora_A.weight");
  const auto b = detail::read_whole_tensor(factors, "base_model.model." + layer + ".lora_B.weight");
  auto want = detail::read_whole_tensor(WeightFiles::open_model(base), layer + ".weight");
  const std::size_t in = a.size() / 16;
  for (std::size_t i = 0; i < want.size(); ++i) {
    for (std::size_t k = 0; k < 16; ++k) want[i] += 4 * b[i / in * 16 + k] * a[k * in + i % in];
  }
  const auto got = detail::read_whole_tensor(WeightFiles::open_model(merged), layer + ".weight");
  EXPECT_LT(relative_error({{"", got}}, {{"", want}}), 1e-6);
}

TEST_F(Export, MergesQloraIntoTheWeightsThatTrainingSawAndNamesAnyOthers) {
  for (const auto& [name, type] :
       {std::pair{"llama-untied", Quantization::nf4}, std::pair{"gpt2", Quantization::sym_int4}}) {
    const std::string base = tiny_model(name), type_name(detail::name_of(type));
    const Lora lora{.rank = 2, .quantization = type, .modules_to_save = {"1.mlp"}};
    const Values want = logits(train(base, lora, {.save_steps = 2}, one_row()));
    EXPECT_LT(error_of_merge(base, want), 1e-5);
    EXPECT_THAT(said, HasSubstr(type_name + " weights, expanded again, as training saw them"));
    EXPECT_GT(error_of_merge(base, want, BaseQuantization::none), 1e-3);
    EXPECT_THAT(said, HasSubstr(type_name + " weights, and is merged into unquantised ones"));

    const ExportResult result = run(base, {.adapter = adapter / "checkpoint-2", .overwrite = true});
    EXPECT_EQ(result.quantization, type_name);
    EXPECT_TRUE(result.is_rounded);
  }
  fs::remove(adapter / "lathe_settings.json");
  run(altered_copy(scratch, "gpt2"), {.adapter = adapter, .overwrite = true});
  EXPECT_THAT(said,
              testing::AllOf(HasSubstr("does not say what it was trained on"), HasSubstr("as its base")));
}

TEST_F(Export, ExpandsACheckpointOfBitsAndBytes) {
  for (const char* name : {"quantized/gpt2-nf4", "quantized/llama-untied-fp4"}) {
    const std::string base = fixture(name);
    EXPECT_LT(error_of_merge(base, save_adapter(base, {.rank = 2})), 1e-5) << name;
    EXPECT_FALSE(read_json(merged / "config.json").contains("quantization_config"));
    EXPECT_THAT([&] { run(base, {.quantization = BaseQuantization::none, .overwrite = true}); },
                refuses_with("already"));
  }
}

TEST_F(Export, HoldsTheTemplateThatTrainingUsed) {
  const std::string own = "{% for m in messages %}[{{ m.role }}] {{ m.content }}<|im_end|>{% endfor %}";
  const Dataset chats =
      Dataset::open(scratch.write("chats.jsonl", R"({"question": "Oak?", "answer": "Ash."})"));
  // GPT-2 has none, and trains with the plain one.
  for (const TrainOptions& options :
       {TrainOptions{.chat_template = scratch.write("own.jinja", own)}, TrainOptions{}}) {
    const std::string base = tiny_model(options.chat_template ? "llama" : "gpt2");
    const Example trained = CpuTrainer(quiet(options)).preview(base, chats).examples[0];
    train(base, {.rank = 1}, options, chats);
    run(base, {.adapter = adapter, .overwrite = true});
    const std::string saved = file_text(merged / "chat_template.jinja");
    EXPECT_EQ(saved == own, options.chat_template.has_value());
    EXPECT_EQ(read_json(merged / "tokenizer_config.json")["chat_template"], saved);
    const Example again = trainer.preview(merged.string(), chats).examples[0];
    EXPECT_EQ(again.input_ids, trained.input_ids);
    EXPECT_EQ(again.labels, trained.labels);
  }
}

TEST_F(Export, MergesPeftsOwnAdapters) {
  const Json cases = read_json(fixture("adapters/values.json"));
  for (const auto& entry : cases.items()) {
    const Json& want = entry.value();
    run(fixture("families") / want["family"].get<std::string>(),
        {.adapter = fixture("adapters") / entry.key(), .dtype = ExportType::f32, .overwrite = true});
    ids = want["ids"].get<std::vector<TokenId>>();
    EXPECT_NEAR(loss_on(trainer.load(merged.string()), {{ids, ids}}), want["loss"].get<double>(), 1e-5)
        << entry.key();
  }
}

TEST_F(Export, CopiesAModelsOwnBitsIntoShardsAndReplacesThemWhole) {
  const std::string base = tiny_model("llama-untied");
  const ExportResult result = run(base, {.max_shard_size = 20'000});
  EXPECT_EQ(result.dtype, ExportType::bf16);
  EXPECT_FALSE(result.is_rounded);
  EXPECT_EQ(weights_of(trainer.load(merged.string())), weights_of(trainer.load(base)));
  Index total = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(merged)) {
    if (file.path().extension() != ".safetensors") continue;
    const RawTensors tensors = read_raw_tensors(file);
    Index bytes = 0;
    for (const auto& [name, tensor] : tensors) bytes += std::ssize(tensor.bytes);
    EXPECT_TRUE(bytes <= 20'000 || tensors.size() == 1) << file.path();
    total += bytes;
  }
  EXPECT_EQ(read_json(merged / "model.safetensors.index.json")["metadata"]["total_size"], total);

  scratch.write("merged/notes.txt", "mine");
  EXPECT_TRUE(run(base, {.dtype = ExportType::f16, .overwrite = true}).is_rounded);
  EXPECT_EQ(read_json(merged / "config.json")["dtype"], "float16");
  EXPECT_EQ(file_text(merged / "notes.txt"), "mine");
  for (const fs::directory_entry& file : fs::directory_iterator(merged))
    EXPECT_THAT(file.path().filename().string(), Not(testing::ContainsRegex("-of-|index|^[.]")));
}

TEST_F(Export, LeavesTheOutputAsItWasIfItFails) {
  const fs::path base = altered_copy(scratch, "llama");
  RawTensors tensors = read_raw_tensors(base / "model.safetensors");
  tensors.at("model.norm.weight").set_first_float(1e5F);
  write_raw_tensors(base / "model.safetensors", tensors);
  const auto in_f16 = [&] { run(base, {.dtype = ExportType::f16, .overwrite = true}); };
  EXPECT_THAT(in_f16, refuses_with("model.norm.weight", "65504"));
  EXPECT_FALSE(fs::exists(merged));

  run(base, {});
  const std::string before = file_text(merged / "model.safetensors");
  EXPECT_THAT(in_f16, refuses_with("65504"));
  EXPECT_EQ(file_text(merged / "model.safetensors"), before);
}

TEST_F(Export, NeverReplacesItsInput) {
  const fs::path base = altered_copy(scratch, "llama");
  save_adapter(base, {.rank = 1});
  fs::create_directory_symlink(base, scratch / "link");
  const auto to = [&](const fs::path& output, ExportFormat format) {
    return [&, output, format] {
      export_model(base.string(), output, {.format = format, .adapter = adapter, .overwrite = true});
    };
  };
  EXPECT_THAT(to(scratch / "link", ExportFormat::hf), refuses_with("holds the model"));
  EXPECT_THAT(to(adapter / ".", ExportFormat::hf), refuses_with("holds the adapter"));
  EXPECT_THAT(to(base / "model.safetensors", ExportFormat::hf), refuses_with("is a file"));
  EXPECT_THAT(to(base / "model.safetensors", ExportFormat::gguf), refuses_with("not a GGUF file"));
  EXPECT_THAT(to(base, ExportFormat::gguf), refuses_with("is a folder"));
}

TEST(LowRankUpdate, IsTheProductOfItsFactorsAtAnySize) {
  for (Index seed = 0; seed < 20; ++seed) {
    const RandomKey key(seed);
    const auto size = [&](int which, Index limit) { return 1 + static_cast<Index>(key.below(limit, which)); };
    const Index rank = size(0, 9), in = size(1, 150), out = size(2, 150);
    detail::LoraFactors lora{rank, 0.75F, false, std::vector<float>(rank * in),
                             std::vector<float>(out * rank)};
    for (Index i = 0; i < rank * in; ++i) lora.a[i] = key.fork("a").uniform(i);
    for (Index i = 0; i < out * rank; ++i) lora.b[i] = key.fork("b").uniform(i);
    const bool transposed = seed % 2 == 1;
    const Index cols = transposed ? out : in, first = (transposed ? in : out) / 3;
    std::vector<float> got(in * out - first * cols, 1), want = got;
    for (Index i = 0; i < std::ssize(want); ++i) {
      const Index row = first + i / cols, col = i % cols;
      for (Index k = 0; k < rank; ++k)
        want[i] +=
            0.75F * lora.b[(transposed ? col : row) * rank + k] * lora.a[k * in + (transposed ? row : col)];
    }
    detail::LowRankUpdate(lora, transposed).add_to(first, got);
    EXPECT_THAT(got, testing::Pointwise(testing::FloatNear(1e-5F), want)) << seed;
  }
}

TEST_F(Export, ReadsATableOfManyPiecesInOrder) {
  constexpr Index rows = 70'001, width = 32;
  const fs::path base = scratch / "wide";
  scratch.write("wide/config.json", Json{{"model_type", "gpt2"},
                                         {"vocab_size", rows},
                                         {"n_embd", width},
                                         {"n_layer", 1},
                                         {"n_head", 1},
                                         {"n_positions", 2}}
                                        .dump());
  const auto network = make_network<MetaBackend>(ModelConfig({read_json(base / "config.json"), "config"}));
  std::vector<TensorInfo> tensors;
  Index elements = 0;
  for (const auto& named : network.named_parameters()) {
    const Shape& shape = named.parameter.shape();
    tensors.push_back({named.name, DType::f32, {shape.sizes().begin(), shape.sizes().end()}});
    elements += shape.elements();
  }
  std::vector<float> counting(elements);
  std::iota(counting.begin(), counting.end(), 0.0F);
  SafetensorsWriter writer(base / "model.safetensors", tensors);
  writer.append(counting);
  writer.commit();

  const detail::ExportSource source = detail::open_export_source(base.string());
  Index done = 0, pieces = 0;
  const auto check = [&](Index first_row, std::span<float> piece) {
    EXPECT_EQ(first_row * width, done);
    EXPECT_EQ(first_row % 7, 0);
    EXPECT_TRUE(std::equal(piece.begin(), piece.end(), counting.begin() + done));
    done += std::ssize(piece);
    ++pieces;
  };
  source.read(source.tensors.front()).for_each_piece(check, 7);
  EXPECT_EQ(done, rows * width);
  EXPECT_GT(pieces, 1);
}

}  // namespace
}  // namespace lathe::test::export_test
