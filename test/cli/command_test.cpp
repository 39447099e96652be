// The built command: training and evaluating, its help and its refusals.
#include <cmath>
#include <sstream>
#include <string>
#include <utility>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

TEST_F(Command, TrainsAnAdapterThatEvalThenUses) {
  const Outcome trained =
      succeed(train + "--lora_r=4 --max_steps 6 --learning-rate 1e-2 --eval-data rows.jsonl");
  EXPECT_THAT(trained.err,
              testing::ContainsRegex("step 1/6  loss [0-9.]+  [0-9]+ tokens/s  MFU [0-9]+%  [0-9:]+ left"));
  EXPECT_THAT(trained.out, HasSubstr("saved the adapter in out"));

  const auto steps = steps_in("out");
  ASSERT_EQ(steps.size(), 6U);
  EXPECT_EQ(steps[0]["step"], 1);
  for (const char* key : {"loss", "grad_norm", "learning_rate", "tokens_per_second", "mfu", "flops",
                          "executed_flops", "peak_memory_bytes"}) {
    EXPECT_GT(steps[0].at(key).get<double>(), 0) << key;
  }
  const Json evaluated =
      Json::parse(succeed("eval --model model --adapter out --data rows.jsonl --json").out);
  EXPECT_EQ(evaluated["loss"], steps[5]["eval_loss"]);
  EXPECT_LT(evaluated["loss"].get<double>(), steps[0]["loss"].get<double>());
  EXPECT_DOUBLE_EQ(evaluated["perplexity"].get<double>(), std::exp(evaluated["loss"].get<double>()));

  const Json settings = read_json(here / "out/lathe_settings.json");
  EXPECT_EQ(settings["format_version"], 1);
  EXPECT_EQ(settings["lora_r"], 4);
}

TEST_F(Command, TakesTruthWordsAndATilde) {
  const Outcome outcome =
      run("train --model model --data rows.jsonl --output-dir=~/out --max-steps 1 --use_rslora True "
          "--shuffle False",
          LATHE_COMMAND, "HOME=$PWD");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json settings = read_json(here / "out/lathe_settings.json");
  EXPECT_EQ(settings["use_rslora"], true);
  EXPECT_EQ(settings["shuffle"], false);
}

TEST_F(Command, AFailedSaveNamesTheFileAndLeavesNoPartOfIt) {
  const Outcome outcome =
      run("-c 'ulimit -f 50; exec \"" LATHE_COMMAND "\" " + train + "--max-steps 1'", "sh");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("model.safetensors"));
  EXPECT_EQ(std::distance(fs::directory_iterator(here / "out"), {}), 2);  // the metrics and the settings
}

TEST_F(Command, TheThreadCountChangesNoBit) {
  succeed(train + "--max-steps 3 --threads 1");
  succeed("train --model model --data rows.jsonl --output-dir other --max-steps 3 --threads 3");
  EXPECT_TRUE(file_text(here / "out/model.safetensors") == file_text(here / "other/model.safetensors"));
}

TEST_F(Command, TheInstructionSetCanBeCapped) {
  EXPECT_THAT(run(train + "--max-steps 1", LATHE_COMMAND, "LATHE_MAX_ISA=portable").err,
              HasSubstr("cpu (portable"));
  EXPECT_EQ(run("eval --model model --data rows.jsonl", LATHE_COMMAND, "LATHE_MAX_ISA=sse").status, 2);
}

TEST_F(Command, GeneratesTheReferenceTokens) {
  const Json want = read_json(fixture("models/llama/reference/values.json"));
  const std::string generate =
      "generate --model model --precision fp32 --raw --max-new-tokens 24 --prompt '" +
      want["prompt"].get<std::string>() + "'";
  const Json got = Json::parse(succeed(generate + " --json").out);
  EXPECT_EQ(got["ids"], want["greedy_ids"]);
  EXPECT_EQ(succeed(generate).out, got["text"].get<std::string>() + "\n");
}

TEST_F(Command, DataShowsTheTrainedTokensWithoutWeights) {
  fs::remove(here / "model/model.safetensors");
  EXPECT_THAT(succeed("data --model model --data chats.jsonl").out,
              HasSubstr("assistant\n⟦Ash, \\x1b[2J always.<|im_end|>⟧"));
  EXPECT_EQ(json_lines(succeed("data --model model --data rows.jsonl --jsonl").out),
            json_lines(file_text(here / "rows.jsonl")));
}

TEST_F(Command, DevicesReportsTheCpuAndWhatAutoTakes) {
  const auto devices = [&](const std::string& environment) {
    return Json::parse(
        run("devices --json", LATHE_COMMAND, "env -u OMP_NUM_THREADS -u KOKKOS_NUM_THREADS " + environment)
            .out);
  };
  const Json plain = devices("");
  const Json& cpu = plain["devices"][0];
  EXPECT_EQ(cpu["kind"], "cpu");
  EXPECT_EQ(plain["precision"], cpu["computes_bf16"] == true ? "bf16" : "fp32");
  EXPECT_LE(plain["threads"], cpu["physical_cores"]);
  EXPECT_LE(cpu["available_memory_bytes"], cpu["memory_bytes"]);
  EXPECT_EQ(devices("LATHE_MAX_ISA=portable")["precision"], "fp32");
  EXPECT_EQ(devices("OMP_NUM_THREADS=3")["threads"], 3);
  EXPECT_EQ(devices("KOKKOS_NUM_THREADS=5")["threads"], 5);
  EXPECT_EQ(devices("OMP_NUM_THREADS=0")["reasons"], plain["reasons"]);
  for (const char* wrong : {"KOKKOS_NUM_THREADS=many", "KOKKOS_NUM_THREADS=0", "KOKKOS_NUM_THREADS="})
    EXPECT_EQ(run("devices", LATHE_COMMAND, wrong).status, 2) << wrong;
  for (const char* binding :
       {"OMP_PROC_BIND=spread OMP_PLACES=threads", "OMP_PROC_BIND=true", "OMP_PLACES=cores"})
    EXPECT_EQ(devices(binding)["threads"], plain["threads"]) << binding;
  EXPECT_THAT(succeed("devices").out, HasSubstr(cpu["name"].get<std::string>()));
}

TEST_F(Command, PlanNeedsNoWeightsAndTrainMakesTheSameChoices) {
  const std::string options = "--model model --data rows.jsonl --max-steps 1 --threads 3 --recompute auto ";
  const Outcome trained = run("train --output-dir out " + options, LATHE_COMMAND, "OMP_NUM_THREADS=2");
  fs::remove(here / "model/model.safetensors");
  const Json plan = Json::parse(succeed("plan --json " + options).out);
  const Json settings = read_json(here / "out/lathe_settings.json");
  EXPECT_EQ(plan["threads"], 3);
  for (const char* key : {"device", "precision", "threads", "micro_batch_tokens", "recompute"}) {
    EXPECT_EQ(plan.at(key), settings.at(key)) << key;
    EXPECT_THAT(trained.err, HasSubstr(plan["reasons"].at(key).get<std::string>()));
  }
  EXPECT_THAT(succeed("plan --max-memory auto " + options).out, HasSubstr("planned peak"));
  for (const auto& [size, bytes] :
       {std::pair<std::string, double>{"1.5GiB", 0x1.8p30}, {"900mb", 9e8}, {"2G", 0x1p31}})
    EXPECT_EQ(
        Json::parse(
            succeed(detail::cat("plan --json --max-memory ", size, ' ', options)).out)["max_memory_bytes"],
        bytes);
}

TEST_F(Command, RefusesWhatCannotFitBeforeItLooksForWeights) {
  fs::remove(here / "model/model.safetensors");
  Json config = read_json(here / "model/config.json");
  config["intermediate_size"] = 1 << 21;  // 3 GiB of weights
  write_json(here / "model/config.json", config);
  here.write("rows.jsonl", R"({"input_ids": [1, 2], "labels": [1, 2]})");
  expect_refusal(train + "--max-memory 10GiB", {"not enough memory", "--method lora"});
  expect_refusal("eval --model model --data rows.jsonl --max-memory 1GiB", {"--quantization nf4"});
  expect_refusal("generate --model model --prompt Hi --max-memory 100MB", {"not enough memory"});
  const Outcome plan = run("plan --model model --data rows.jsonl --max-memory 10GiB --json");
  EXPECT_EQ(plan.status, 2);
  EXPECT_EQ(Json::parse(plan.out)["fits"], false);
}

TEST_F(Command, TrainsQloraThatEvalReproducesOnTheSameQuantisedWeights) {
  const Outcome trained = succeed(train +
                                  "--quantization sym_int4 --precision bf16 --recompute blocks --profile "
                                  "--max-steps 2 --learning-rate 1e-2 --eval-data rows.jsonl");
  EXPECT_THAT(trained.err, HasSubstr("ms/step"));
  const Json settings = read_json(here / "out/lathe_settings.json");
  EXPECT_EQ(settings["method"], "qlora");
  EXPECT_EQ(settings["quantization"], "sym_int4");
  EXPECT_EQ(settings["recompute"], "blocks");

  const auto loss = [&](const std::string& flags) {
    return Json::parse(
        succeed("eval --model model --data rows.jsonl --precision bf16 --json " + flags).out)["loss"];
  };
  const Json want = steps_in("out").back()["eval_loss"];
  EXPECT_EQ(loss("--adapter out --quantization sym_int4"), want);
  EXPECT_NE(loss("--adapter out"), want);
  EXPECT_NE(loss("--quantization nf4"), loss(""));
  EXPECT_THAT(succeed("eval --model model --data rows.jsonl --adapter out --quantization nf4").err,
              HasSubstr("was trained on sym_int4 weights, and now runs on nf4 ones"));

  succeed(train + "--method qlora --max-steps 1 --overwrite-output-dir");
  EXPECT_EQ(read_json(here / "out/lathe_settings.json")["quantization"], "nf4");
  EXPECT_FALSE(fs::exists(here / "out/profile.json"));
}

TEST_F(Command, RefusesAMissingModel) {
  expect_refusal("train --model ./nowhere --data rows.jsonl --output-dir out", {"nowhere"});
  expect_refusal("train --model nobody/nothing --data rows.jsonl --output-dir out", {"nobody/nothing"});
  fs::remove(here / "model/config.json");
  expect_refusal(train, {"config.json"});
}

TEST_F(Command, RefusesACutOffWeightsFile) {
  fs::resize_file(here / "model/model.safetensors", 20000);
  expect_refusal(train, {"model.safetensors", "cut off"});
}

TEST_F(Command, RefusesAnUnsupportedArchitecture) {
  here.write("model/config.json", R"({"model_type": "t5"})");
  expect_refusal(train, {"config.json", "t5", "unsupported"});
}

TEST_F(Command, RefusesABadJsonLineUnlessToldToSkipIt) {
  here.write("rows.jsonl", "{\"text\": \"fine\"}\n\n{\"text\": \"cut\n");
  expect_refusal(train, {"rows.jsonl", "line 3"});
  EXPECT_THAT(succeed(train + "--skip-bad-rows").err, HasSubstr("line 3"));
}

TEST_F(Command, RefusesWrongOptions) {
  expect_refusal(train + "--learning-rat 1", {"--learning-rat;", "nearest is --learning-rate"});
  expect_refusal("train --modle model", {"nearest is --model"});
  expect_refusal(train + "--lr 1", {"nearest is --learning-rate"});
  expect_refusal(train + "--epochs 1", {"nearest is --num-train-epochs"});
  expect_refusal(train + "--batch_size 1", {"nearest is --per-device-train-batch-size"});
  expect_refusal(train + "--model_name_or_path m", {"nearest is --model,"});
  expect_refusal("trian", {"did you mean train"});
  expect_refusal("train --model model --output-dir out", {"--data"});
  expect_refusal(train + "--max-steps 1.5", {"--max-steps", "1.5"});
  expect_refusal(train + "--max-steps --no-shuffle", {"--max-steps needs a value"});
  expect_refusal(train + "--seed -1", {"--seed"});
  expect_refusal(train + "--threads 0", {"threads"});
  expect_refusal(train + "--lr-scheduler-type cos", {"cosine"});
  expect_refusal(train + "--method full --lora-r 8", {"--lora-r", "no effect"});
  expect_refusal(train + "--device cuda", {"cuda", "cpu/fp32/single"});
  expect_refusal(train + "--precision fp8", {"fp8", "cpu/bf16/single"});
  expect_refusal(train + "--method lora --quantization nf4", {"--quantization", "--method qlora"});
  expect_refusal(train + "--quantization nf3", {"nf4, sym_int4"});
  expect_refusal(train + "--recompute all", {"auto", "none, cheap, blocks"});
  expect_refusal(train + "--micro-batch-tokens 0", {"micro_batch_tokens"});
  for (const char* size : {"lots", "6XB", "0", "16", "-1GB", "1e30", "nan", "5iB"})
    expect_refusal(train + "--max-memory=" + size, {"--max-memory", "6GiB"});
  expect_refusal(train + "stray", {"stray"});
}

TEST_F(Command, KeepsAnExistingOutputFolder) {
  succeed(train + "--max-steps 1");
  const std::string weights = file_text(here / "out/model.safetensors");
  EXPECT_EQ(run(train + "--max-steps 2").status, 2);
  EXPECT_TRUE(file_text(here / "out/model.safetensors") == weights);
  succeed(train + "--max-steps 2 --overwrite-output-dir");
  EXPECT_FALSE(file_text(here / "out/model.safetensors") == weights);
}

TEST_F(Command, ReportsARowThatTruncationEmpties) {
  LATHE_SKIP_WITHOUT_PUBLIC_DATA();
  LATHE_SKIP_WITHOUT_HUB_MODELS();
  const Outcome outcome =
      run_with_the_hub("eval --json --model openai-community/gpt2 --max-length 256 --data '" +
                       public_data("cases/bad-answer-truncated.jsonl").string() + "'");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("line 2"), HasSubstr("256"), Not(HasSubstr("line 1"))));
  EXPECT_GT(Json::parse(outcome.out)["loss"].get<double>(), 0);
}

TEST_F(Command, TheManualNamesEveryOption) {
  const std::string manual = file_text(fixture("../../docs/options.md"));
  for (const std::string command : {"train", "plan", "eval", "generate", "data", "tokenizer"}) {
    std::istringstream help(succeed(command + " --help").out);
    int flags = 0;
    for (std::string line; std::getline(help, line);) {
      if (!line.starts_with("  --")) continue;
      const std::string flag = line.substr(2, line.find_first_of(" ,", 2) - 2);
      EXPECT_TRUE(manual.find('`' + flag) != std::string::npos) << flag;
      ++flags;
    }
    EXPECT_GT(flags, 4);
  }
}

TEST_F(Command, ThePageOfOptionsIsCurrent) {
  EXPECT_EQ(succeed("__options").out, file_text(fixture("../../docs/options.md")))
      << "run: build/bin/lathe __options > docs/options.md";
}

TEST_F(Command, TheLibraryExampleRuns) {
  const Outcome outcome = run("model chats.jsonl out", LATHE_EXAMPLE);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(fs::exists(here / "out/adapter_model.safetensors"));
}

}  // namespace
}  // namespace lathe::test
