// Runs the three-step commands of docs/recipes.md, with tiny models in place of theirs.
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

class Recipe : public Command {
 protected:
  Recipe() {
    fs::create_directory(here / "example");
    fs::copy(fixture("../../example/recipes"), here / "example/recipes", fs::copy_options::recursive);
    std::string book;
    for (int line = 0; line < 60; ++line)
      book += detail::cat("The lathe turned leg ", line, " of the table.\n");
    here.write("book.txt", book);
  }

  /// Gives the run's settings.
  Json three_steps(const std::string& recipe, const std::string& flags) const {
    const std::string manual = file_text(fixture("../../docs/recipes.md"));
    const std::size_t start = manual.rfind("train --config example/recipes/" + recipe + ".yaml");
    const std::string command = manual.substr(start, manual.find("\n```", start) - start);
    succeed(command + " --output-dir out " + flags);
    const std::vector<Json> steps = steps_in("out");
    EXPECT_EQ(steps.size(), 3U);
    EXPECT_GT(steps.at(2).at("eval_loss").get<double>(), 0);
    return read_json(here / "out/lathe_settings.json");
  }
};

TEST_F(Recipe, AlpacaQlora) {
  Json rows = Json::array();
  for (int row = 0; row < 20; ++row)
    rows.push_back({{"instruction", "Count."}, {"input", ""}, {"output", std::to_string(row)}});
  write_json(here / "alpaca.json", rows);
  const Json settings = three_steps("alpaca-qlora-cpu", "--model model");
  const Json want{{"method", "qlora"},        {"device", "cpu"},
                  {"global_batch_size", 128}, {"per_device_train_batch_size", 2},
                  {"learning_rate", 3e-5},    {"lr_scheduler_type", "cosine"},
                  {"max_grad_norm", 0.3},     {"max_length", 256},
                  {"eval_steps", 100},        {"save_steps", 100}};
  for (const auto& [key, value] : want.items()) EXPECT_EQ(settings.at(key), value) << key;
  EXPECT_THAT(run("plan --config example/recipes/alpaca-qlora-cpu.yaml --model model --data alpaca.json").err,
              HasSubstr("2000"));
}

TEST_F(Recipe, InstructLab) {
  write_questions("messages.jsonl", 12);
  EXPECT_EQ(three_steps("instructlab-chat", "--model model --max-length 256")["method"], "full");
}

TEST_F(Recipe, MptFromScratch) {
  const std::string tiny = "--tokenizer model --max-length 32";
  const Json plan = Json::parse(
      succeed("plan --json --config example/recipes/mpt-125m.yaml --data book.txt --val-set-size 1 "
              "--precision fp32 --max-memory 1000GiB " +
              tiny)
          .out);
  EXPECT_NEAR(plan["memory"]["gradients"].get<double>() / sizeof(float), 125e6, 2e6);

  const fs::path path = here / "example/recipes/mpt-125m/config.json";
  Json config = read_json(path);
  config.merge_patch({{"d_model", 24}, {"n_layers", 2}, {"vocab_size", 331}});
  write_json(path, config);
  EXPECT_EQ(three_steps("mpt-125m", tiny)["from_scratch"], true);
}

TEST_F(Recipe, Gpt2OnText) {
  fs::copy(fixture("models/gpt2"), here / "gpt2");
  EXPECT_EQ(three_steps("gpt2-text", "--model gpt2 --max-length 32")["packing"], true);
  EXPECT_THAT(file_text(here / "stderr"),
              HasSubstr("sample at step 3:\n  > It was late in the evening, and\n"));
}

}  // namespace
}  // namespace lathe::test
