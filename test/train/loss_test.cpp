// A step's loss is the mean over its target tokens, and those are the right ones.
#include <numeric>

#include "support/errors.hpp"
#include "support/models.hpp"

namespace lathe::test::loss_test {
namespace {

/// The loss and gradients of the eight uneven rows, in micro-batches of `batch_rows`.
Values loss_and_gradients(const CpuTrainer::Model& model, Index batch_rows) {
  const std::vector<Example> examples = uneven_examples();
  std::vector<Batch> batches;
  for (const auto& rows : Sampler(8, {batch_rows, 8 / batch_rows}).micro_batches(0))
    batches.push_back(collate(examples, rows));
  const auto loss = accumulate_gradients(model.backend(), model.network(), batches, RandomKey(3));
  Values values = take_gradients(model);
  values["loss"] = values_of(model.backend(), loss);
  return values;
}

class Loss : public testing::TestWithParam<const char*> {
 protected:
  const std::string folder = tiny_model(GetParam());

  static void expect_the_same_for_any_split(const CpuTrainer::Model& model) {
    Values whole = loss_and_gradients(model, 8);
    const float loss = whole.extract("loss").mapped().front();
    for (const Index batch_rows : {1, 2, 4}) {
      Values split = loss_and_gradients(model, batch_rows);
      EXPECT_NEAR(split.extract("loss").mapped().front() / loss, 1, 1e-5) << batch_rows;
      EXPECT_LT(relative_error(split, whole), 1e-5) << batch_rows;
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Loss, every_tiny_model(), test_name);

TEST_P(Loss, SplittingABatchChangesNothing) { expect_the_same_for_any_split(CpuTrainer().load(folder)); }

TEST_P(Loss, NorDoesItWithDropout) {
  const CpuTrainer noisy({.dropout = 0.2});
  expect_the_same_for_any_split(noisy.load(folder));
  expect_the_same_for_any_split(CpuTrainer().load(folder, Adapter{folder + "/reference/adapter", 0.3}));
  EXPECT_GT(relative_error(loss_and_gradients(noisy.load(folder), 8),
                           loss_and_gradients(CpuTrainer().load(folder), 8)),
            1e-2);
}

TEST_P(Loss, AnEpochsShortLastWindowIsAStepOfItsOwnRows) {
  std::vector<Example> ten = uneven_examples();
  ten.insert(ten.end(), {ten[1], ten[4]});
  const auto three_steps = [&](Index batch_rows, Index window) {
    const CpuTrainer trainer(quiet({.learning_rate = 1e-3,
                                    .num_train_epochs = 1,
                                    .per_device_train_batch_size = batch_rows,
                                    .gradient_accumulation_steps = window,
                                    .shuffle = false}));
    auto model = trainer.load(folder);
    CpuTrainer watched = trainer;
    Evaluation last_two;
    watched.on_step([&](const StepMetrics& step) {
      if (step.step == 2) last_two = trainer.evaluate(model, Dataset::from_examples({ten[8], ten[9]}));
    });
    const auto steps = steps_of(watched, model, Dataset::from_examples(ten));
    EXPECT_EQ(steps.size(), 3U);
    EXPECT_NEAR(steps.back().loss / last_two.loss, 1, 1e-5);
    return std::pair(steps.back().grad_norm, weights_of(model));
  };
  const auto [norm, weights] = three_steps(1, 4);
  const auto [one_batch_norm, one_batch_weights] = three_steps(4, 1);
  EXPECT_NEAR(norm / one_batch_norm, 1, 1e-4);
  EXPECT_LT(relative_error(weights, one_batch_weights), 1e-4);
}

TEST_P(Loss, EvaluationIsTheSumOverTokensAtAnyBatchSize) {
  std::vector<Example> seven = uneven_examples();
  seven.pop_back();
  const auto model = CpuTrainer({.dropout = 0.5}).load(folder);
  double sum = 0;
  Index tokens = 0;
  for (const Example& row : seven) {
    sum += CpuTrainer().evaluate(model, Dataset::from_examples({row})).loss * row.target_count();
    tokens += row.target_count();
  }
  for (const Index batch_rows : {1, 3, 7}) {
    const Evaluation got =
        CpuTrainer({.per_device_eval_batch_size = batch_rows}).evaluate(model, Dataset::from_examples(seven));
    EXPECT_NEAR(got.loss / (sum / tokens), 1, 1e-5);
    EXPECT_EQ(got.tokens, tokens);
  }
}

Json chat(const std::string& question, const std::string& answer) {
  return {{"question", question}, {"answer", answer}};
}

TEST(Targets, ARunWithEveryAnswerCutOffFailsAndSavesNothing) {
  const TempDir scratch;
  const CpuTrainer trainer(quiet({.output_dir = scratch / "out", .max_length = 8}));
  auto model = trainer.load(tiny_model("llama"));
  const Dataset data = Dataset::from_rows({chat("Which way does the old lathe turn?", "Towards you.")});
  EXPECT_THROW(trainer.fit(model, data), InputError);
  EXPECT_FALSE(fs::exists(scratch / "out"));
}

TEST(Targets, EosIsTrainedThoughItIsAlsoThePadToken) {
  const Json special = read_json(tiny_model("llama") + "/tokenizer_config.json");
  ASSERT_EQ(special["pad_token"], special["eos_token"]);
  const Dataset data =
      Dataset::from_rows({{{"text", "Short."}}, {{"text", "A much longer row than the first."}}});
  const auto [examples, codec] = CpuTrainer().preview(tiny_model("llama"), data);
  const Batch batch = collate(examples, std::vector<Index>{0, 1});
  const TokenId eos = codec->tokenizer().find(special["eos_token"].get<std::string>()).value();
  EXPECT_EQ(std::ranges::count(batch.tokens, eos), 2);
  EXPECT_EQ(std::ranges::count(batch.target_ids, eos), 2);
  EXPECT_EQ(batch.tokens.size(), examples[0].input_ids.size() + examples[1].input_ids.size());
}

CpuTrainer::Model overfitted(const std::string& name, const Dataset& data) {
  const CpuTrainer trainer(quiet({.learning_rate = 1e-2, .max_steps = 150}));
  auto model = trainer.load(tiny_model(name));
  trainer.fit(model, data);
  return model;
}

// The llama's end-of-turn token is not its eos, and the gpt2 takes the plain template.
TEST_P(Loss, AnOverfittedModelGivesItsAnswerAndStops) {
  const auto model = overfitted(
      GetParam(),
      Dataset::from_rows({chat("Who turns the wood?", "The lathe does."), chat("And then?", "Sand it.")}));
  const Generation reply = model.generation("Who turns the wood?");
  EXPECT_EQ(reply.text, "The lathe does.");
  EXPECT_TRUE(reply.stopped);
  EXPECT_EQ(model.generate("And then?"), "Sand it.");
}

TEST(Targets, AModelOverfittedOnTheCleanCaseStopsAtItsEndOfTurn) {
  LATHE_SKIP_WITHOUT_PUBLIC_DATA();
  const fs::path file = public_data("cases/clean.jsonl");
  const auto model = overfitted("llama", Dataset::open(file));
  const std::string text = file_text(file);
  const Json messages = Json::parse(text.substr(0, text.find('\n')))["messages"];
  const Generation reply = model.generation(messages[0]["content"].get<std::string>());
  EXPECT_EQ(reply.text, messages[1]["content"].get<std::string>());
  EXPECT_EQ(model.codec()->tokenizer().token(reply.ids.back()), "<|im_end|>");
}

}  // namespace
}  // namespace lathe::test::loss_test
