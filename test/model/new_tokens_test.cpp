// Tokens that are added to a trained model, against PEFT's trainable tokens
// (test/reference/make_families.py).
#include <algorithm>
#include <string>
#include <vector>

#include "model/probes.hpp"
#include "support/errors.hpp"

namespace lathe::test::new_tokens_test {
namespace {

class AddedTokens : public testing::TestWithParam<const char*> {
 protected:
  static constexpr Index old_rows = 331;

  const std::string folder = tiny_model(GetParam());
  const std::string pefts = fixture(std::string("families/new-tokens/") + GetParam());
  const CpuTrainer plain{quiet()};
  const TrainOptions options =
      quiet({.add_tokens = {"<call>", "</call>"}, .learning_rate = 1e-2, .max_steps = 2});
  const std::vector<TokenId> ids{5, 331, 9, 332, 7};
  const Dataset data = Dataset::from_examples({{ids, ids}});
  TempDir scratch;

  /// The rows [first, end) of the embeddings and of an untied head.
  static Values rows_of(const CpuTrainer::Model& model, Index first, Index end) {
    Values rows;
    for (const auto& [name, table] : detail::token_tables(model.network())) {
      const std::vector<float> all = values_of(model.backend(), table->weight.value());
      const Index width = table->weight.shape().cols();
      rows[name].assign(all.begin() + first * width, all.begin() + end * width);
    }
    return rows;
  }
};
INSTANTIATE_TEST_SUITE_P(, AddedTokens, every_tiny_model(), test_name);

TEST_P(AddedTokens, StartAtTheMeanOfTheOldRowsAndAreSavedWithTheModel) {
  const auto model = CpuTrainer(options).load(folder);
  ASSERT_EQ(model.network().vocabulary(), old_rows + 2);
  const Values old = rows_of(plain.load(folder), 0, old_rows);
  EXPECT_EQ(rows_of(model, 0, old_rows), old);
  Values mean;
  for (const auto& [name, values] : old) {
    const std::size_t width = values.size() / old_rows;
    mean[name].resize(width);
    for (std::size_t i = 0; i < values.size(); ++i) mean[name][i % width] += values[i] / old_rows;
  }
  for (const Index row : {old_rows, old_rows + 1})  // rounded as the file's weights are
    EXPECT_LT(relative_error(rows_of(model, row, row + 1), mean), 0x1p-8);

  model.save(scratch / "out");
  EXPECT_EQ(read_json(scratch / "out/config.json")["vocab_size"], old_rows + 2);
  EXPECT_EQ(logits_of((scratch / "out").string(), ids), logits_of(model, batch_of_ids(ids)));
}

TEST_P(AddedTokens, LearnBesideALoraThatLoadsOnTheOriginalBase) {
  for (const auto quantization : {std::optional<Quantization>(), std::optional(Quantization::nf4)}) {
    const CpuTrainer trainer(options);
    auto model = trainer.load(folder, Lora{.rank = 2, .quantization = quantization});
    const Values old = rows_of(model, 0, old_rows), start = rows_of(model, old_rows, old_rows + 1);
    trainer.fit(model, data);
    EXPECT_EQ(rows_of(model, 0, old_rows), old);
    for (const Index row : {old_rows, old_rows + 1}) {
      for (const auto& [name, values] : rows_of(model, row, row + 1))
        EXPECT_GT(relative_error({{name, values}}, {{name, start.at(name)}}), 0.1) << name;
    }

    model.save(scratch / "out", {.overwrite = true});
    const auto again = plain.load(folder, Adapter{.name = scratch / "out", .quantization = quantization});
    EXPECT_THAT(again.codec()->encode_text("<call></call>"), testing::ElementsAre(331, 332));
    EXPECT_EQ(logits_of(again, batch_of_ids(ids)), logits_of(model, batch_of_ids(ids)));
  }
}

TEST_P(AddedTokens, HaveTheLossGradientsAndFilesOfPeft) {
  const auto model = plain.load(folder, Adapter{pefts});
  const std::vector<Example> rows = examples_in("families/new-tokens.jsonl");
  EXPECT_NEAR(loss_on(model, rows), read_json(pefts + "/values.json")["loss"].get<double>(), 1e-5);
  expect_gradients(model, pefts + "/gradients.safetensors", rows);

  model.save(scratch / "out");
  const auto indices = [](const fs::path& adapter) {
    return nlohmann::json(read_json(adapter / detail::adapter_config_file).at("trainable_token_indices"));
  };
  const auto names = [](const fs::path& adapter) {
    return WeightFiles::open_file(adapter / detail::adapter_weights_file).names();
  };
  EXPECT_EQ(indices(scratch / "out"), indices(pefts));
  EXPECT_THAT(names(scratch / "out"), testing::UnorderedElementsAreArray(names(pefts)));
}

TEST_P(AddedTokens, CanBeAddedToThoseOfAnAdapter) {
  const CpuTrainer trainer(options);
  auto first = trainer.load(folder, Lora{.rank = 1});
  trainer.fit(first, data);
  first.save(scratch / "out");
  const auto more =
      CpuTrainer(quiet({.add_tokens = {"<more>", "<|im_end|>"}})).load(folder, Adapter{scratch / "out"});
  EXPECT_EQ(more.network().vocabulary(), old_rows + 3);
  EXPECT_EQ(rows_of(more, 0, old_rows + 2), rows_of(first, 0, old_rows + 2));
  for (const auto& [name, table] : detail::token_tables(more.network()))
    EXPECT_THAT(table->token_adapter.ids, testing::ElementsAre(331, 332, 333, 2)) << name;
}

TEST_P(AddedTokens, TakeTheSpareRowsOfAPaddedVocabularyFirst) {
  const fs::path padded = scratch / "padded";
  CpuTrainer(quiet({.from_scratch = true}))
      .load(altered_copy(scratch, GetParam(), {{"vocab_size", 336}}))
      .save(padded);
  const auto before = plain.load(padded.string());
  const auto model = CpuTrainer(options).load(padded.string(), Lora{});
  EXPECT_EQ(model.network().vocabulary(), 336);
  EXPECT_EQ(rows_of(model, 331, 332), rows_of(model, 332, 333));
  EXPECT_NE(rows_of(model, 331, 332), rows_of(before, 331, 332));
  EXPECT_EQ(rows_of(model, 333, 336), rows_of(before, 333, 336));
}

TEST_P(AddedTokens, ArePlannedAsTheyAreLoadedAndTrainIn16Bits) {
  const Trainer<Cpu, bf16> trainer(options);
  auto model = trainer.load(folder, Lora{});
  const MetaBackend meta(Element::bf16);
  const auto outline =
      detail::outline_network(meta, detail::ModelFiles::open(folder, {}, options).recipe(Lora{}));
  EXPECT_EQ(meta.arena().live_bytes(), model.backend().arena().live_bytes());

  const std::vector<float> start = values_of(model.backend(), model.network().head().value());
  trainer.fit(model, data);
  EXPECT_EQ(model.network().head().value().element(), Element::bf16);
  EXPECT_NE(values_of(model.backend(), model.network().head().value()), start);
}

TEST(TrainedTokens, AreRefusedIfTheyDoNotFitTheModel) {
  const TempDir scratch;
  const auto loading = [&](const Json& indices) {
    return [adapter = altered_copy(scratch, "../families/new-tokens/llama",
                                   {{"trainable_token_indices", indices}}, "adapter_config.json")] {
      CpuTrainer(quiet()).load(tiny_model("llama"), Adapter{adapter});
    };
  };
  EXPECT_THAT(loading({1, 2, 2'000'000'000}), refuses_with("trainable_token_indices", "331 tokens"));
  EXPECT_THAT(loading({1, 2, -1}), refuses_with("trainable_token_indices", "negative"));
  EXPECT_THAT(loading({1, 2, 1}), refuses_with("trainable_token_indices", "twice"));
  EXPECT_THAT(loading({1, 2}), refuses_with("trainable_tokens_delta", "(2, 60)"));
  EXPECT_THAT(loading({{"q_proj", {1, 2, 3}}}), refuses_with("trainable_token_indices", "q_proj"));
  EXPECT_THAT(loading(nullptr), refuses_with("trainable_tokens_delta", "embeddings"));
}

TEST(AnotherTokenizer, IsReportedIfItGivesAnOldIdToAnotherToken) {
  std::string said;
  const CpuTrainer trainer(
      {.tokenizer = fixture("data/byte-level"), .log = [&](std::string_view message) { said += message; }});
  const auto model = trainer.load(tiny_model("llama"));
  EXPECT_THAT(said, testing::HasSubstr("but the model was trained with"));
  EXPECT_EQ(model.network().vocabulary(), std::max<Index>(331, model.codec()->tokenizer().size()));
}

TEST(AnotherChatTemplate, ReplacesTheModelsOwn) {
  const TempDir scratch;
  const fs::path file =
      scratch.write("own.jinja", "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}");
  const auto model = CpuTrainer(quiet({.chat_template = file})).load(tiny_model("llama"));
  EXPECT_EQ(model.codec()->encode_prompt(Json::array({{{"role", "user"}, {"content", "Hello"}}})),
            model.codec()->encode_text("Hello<|im_end|>"));
}

}  // namespace
}  // namespace lathe::test::new_tokens_test
