// --config: what a file may look like, what is refused, and how flags lie on top.
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

class Config : public Command {
 protected:
  const std::string basics = "model: model\ndata: rows.jsonl\noutput_dir: out\n";
  const std::string configured = "train --config c.yaml ";

  Json settings_from(const std::string& config, const std::string& flags = "") const {
    here.write("c.yaml", config);
    return settings_after(configured + flags);
  }

  /// `rest` starts on line 4.
  void expect_refused(const std::string& rest, const std::vector<std::string>& parts) const {
    SCOPED_TRACE(rest.substr(0, 100));
    here.write("c.yaml", basics + rest);
    expect_refusal(configured, parts);
  }

  static std::string with_line_ends(const std::string& text, const char* end) {
    std::string out;
    for (const char letter : text) out += letter == '\n' ? std::string(end) : std::string(1, letter);
    return out;
  }

  static std::string utf16(const std::string& text, bool is_big) {
    std::string bytes;
    for (const char16_t unit : fs::path(text).u16string()) {
      const auto high = static_cast<char>(unit >> 8), low = static_cast<char>(unit & 0xFF);
      bytes += is_big ? std::string{high, low} : std::string{low, high};
    }
    return bytes;
  }
};

TEST_F(Config, EveryOrdinaryWayOfWritingItEqualsTheFlags) {
  const Json want = settings_after(
      train +
      "--max-steps 1 --seed 2000 --learning-rate 3e-5 --no-shuffle --lr-scheduler-type cosine --freeze "
      "'*norm,!model.norm' --learning-rates mlp=0.001 --sample-prompts '~/é, 🌳: no' --sample-tokens 1");
  EXPECT_EQ(want["sample_prompts"], Json::array({"~/é, 🌳: no"}));
  EXPECT_EQ(want["freeze"], Json::array({"*norm", "!model.norm"}));

  const std::string clean = basics + R"(max_steps: 1
seed: 2000
learning_rate: 3e-5
shuffle: false
lr_scheduler_type: cosine
freeze: ["*norm", "!model.norm"]
learning_rates: {mlp: 0.001}
sample_prompts: "~/é, 🌳: no"
sample_tokens: 1
)";
  const std::string loose =
      "---\n# Gr\xF6\xDF"
      "e\nFormat-Version: 1\n\n" +
      basics + R"(Max-Steps: &one 1.0   # a comment
SEED: 2_000
--learning-rate: !!float .00003
no_shuffle: Yes
lr_scheduler_type : 'Cosine'
freeze: "*norm, !model.norm"
learning_rates:
- mlp: 0.001
sample_prompts:
  - >-
    ~/é,
    🌳: no
sample_tokens: *one
adapter: ~
dropout:
eval_data: []
packing: OFF
Method: FULL
precision: AUTO
---
)";
  Json json = want;
  json["data"] = "rows.jsonl";
  for (const char* chosen : {"threads", "precision", "recompute", "micro_batch_tokens"}) json.erase(chosen);
  const std::string mark = "\xEF\xBB\xBF";
  for (const std::string& form :
       {clean, loose, mark + with_line_ends(clean, "\r\n"), with_line_ends(clean, "\r"),
        utf16(mark + clean, false), utf16(mark + clean, true), utf16(clean, false),
        json.dump(1, '\t', /*ensure_ascii=*/true), json.dump()}) {
    EXPECT_EQ(settings_from(form), want) << form;
  }
}

TEST_F(Config, AMappingNamesColumns) {
  here.write("rows.csv", "\"Frage, kurz\",Antwort\nOak or ash?,Ash.\n");
  here.write("clean.jsonl", R"({"prompt": "Oak or ash?", "completion": "Ash."})");
  here.write("c.yaml", "model: model\ncolumns:\n  prompt: Frage, kurz\n  completion: Antwort\n");
  EXPECT_EQ(succeed("data --config c.yaml --data rows.csv --jsonl").out,
            succeed("data --model model --data clean.jsonl --jsonl").out);
}

TEST_F(Config, AnUnknownKeyFailsWithItsLineAndTheNearestName) {
  for (const auto& [wrong, right] : {std::pair{"learning_rat", "learning_rate"},
                                     {"Learning Rate", "learning_rate"},
                                     {"learning_ratess", "learning_rates"},
                                     {"cutoff_len", "max_length"},
                                     {"micro_batch_size", "per_device_train_batch_size"},
                                     {"epochs", "num_train_epochs"},
                                     {"temprature", "temperature"}}) {
    expect_refused(detail::cat("\n", wrong, ": 1\n"),
                   {"c.yaml: line 5: ", wrong, detail::cat("the nearest is ", right, '\n')});
  }
  expect_refused("lora:\n  r: 8\n", {"line 4", "no sections"});
  expect_refused("config: other.yaml\n", {"line 4", "repeat --config"});
}

TEST_F(Config, NamesThePlaceAndTheCauseOfEachSlip) {
  expect_refused("seed: 1\nSEED: 2\n", {"c.yaml: line 5: seed is already set on line 4"});
  expect_refused("shuffle: no\nno-shuffle: yes\n", {"line 5", "already set"});
  expect_refused("learning_rates:\n  mlp: 1\n  mlp: 2\n", {"line 6", "'mlp' twice"});
  expect_refused("max_steps: 1.5\n", {"line 4: max_steps takes a whole number, got '1.5'"});
  expect_refused("max_steps: 2.000\n", {"line 4", "'2.000'"});
  expect_refused(
      "seed:\xC2\xA0"
      "1\nmax_steps: 1\n",
      {"no-break space"});
  expect_refused("```\n", {"line 4", "Markdown"});
  expect_refused("learning_rate: 0,001\n", {"line 4", "takes a number"});
  expect_refused("max_steps: [1]\n", {"line 4", "not a list"});
  expect_refused("packing: maybe\n", {"line 4", "true or false"});
  expect_refused("max_steps: -1\n", {"c.yaml: line 4: max_steps must be above 0"});
  expect_refused("freeze: nrom\n", {"c.yaml: line 4: freeze: 'nrom' matches no parameter"});
  expect_refused("method: full\nlora_r: 4\n", {"line 5: lora_r has no effect"});
  expect_refused("sample_prompts:\n- Question: why?\n", {"line 4", "goes in quotes"});
  expect_refused("add_tokens: [[PAD]]\n", {"line 4", "goes in quotes"});
  expect_refused("add_tokens: [a, null]\n", {"line 4", "empty item"});
  expect_refused("freeze:\n\t- mlp\n", {"line 5", "tab"});
  expect_refused("freeze: [mlp, *.bias]\n", {"line 4", "goes in quotes"});
  expect_refused("freeze:\n- mlp\n- !up_proj\n", {"line 6", "goes in quotes"});
  expect_refused("freeze: [mlp\nseed: 1\n", {"line 5", "bracket"});
  expect_refused("sample_prompts: \"Hello\nseed: 1\n", {"line 4", "never closed"});
  expect_refused("sample_prompts: caf\xE9\n", {"line 4", "UTF-8"});
  expect_refused("  seed: 1\n", {"line 4", "start of a line"});
  expect_refused("seed:1\n", {"line 4", "key"});
  expect_refused("seed=1\nmax_steps: 1\n", {"key"});
  expect_refused("---\nseed: 1\n", {"line 5", "one mapping"});
  expect_refused("later_key: 1\nformat_version: 2\n", {"line 5", "newer lathe"});
  for (const auto& [content, cause] : {std::pair{"# nothing\n", "holds no settings"},
                                       {"- model\n", "key: value"},
                                       {" model: model\nseed: 1\n", "line 2"},
                                       {",", "line 1"},
                                       {"\x1F\x8B\x08", "control character"}}) {
    here.write("c.yaml", content);
    expect_refusal(configured, {"c.yaml", cause});
  }
  expect_refusal("train --config missing.yaml", {"missing.yaml", "cannot open"});
  expect_refusal("train --config model", {"is a folder"});
}

TEST_F(Config, RefusesWhatIsPastItsLimits) {
  expect_refused('#' + std::string(256 << 10, 'x'), {"256 KiB"});
  expect_refused("freeze: " + std::string(50'000, '['), {"line 4", "8 deep"});
  expect_refused("freeze: &a [*a]\n", {"line 4", "inside what it names"});
  std::string laughs = "a0: &a0 " + std::string(1000, 'x') + '\n';
  for (int level = 1; level < 7; ++level) {
    laughs += detail::cat('a', level, ": &a", level, " [");
    for (int copy = 0; copy < 30; ++copy) laughs += detail::cat("*a", level - 1, ',');
    laughs += "]\n";
  }
  expect_refused(laughs, {"8 MiB"});
}

TEST_F(Config, ADamagedFileIsReadOrRefusedByName) {
  const std::string whole =
      "json: yes\nfreeze: ['*a', \"b\"]\ncolumns:\n  x: &y z\nstop:\n- *y\n- |\n  text\n";
  const std::string marks = "\n\t :-,[]{}&*!|>'\"%@`#?\\";
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    std::string text = whole;
    for (int edit = 0; edit < 2; ++edit) {
      const std::size_t at = random() % text.size();
      text[at] = marks[random() % marks.size()];
    }
    here.write("c.yaml", text);
    const Outcome outcome = run("devices --config c.yaml");
    ASSERT_THAT(outcome.status, testing::AnyOf(0, 2)) << text;
    ASSERT_TRUE(outcome.status == 0 || outcome.err.starts_with("lathe: c.yaml: ")) << text << outcome.err;
  }
}

TEST_F(Config, AFlagReplacesTheValueAndWhatCompetesWithIt) {
  const std::string file =
      basics +
      "num_train_epochs: 9\nwarmup_ratio: 0.5\nglobal_batch_size: 4\nfreeze: [mlp, q_proj]\n"
      "packing_tokens: 300\nval_set_size: 2\neval_steps: 1\nlearning_rates: {norm: 1}\n";
  here.write("c.yaml", file);
  const std::string flags =
      "--max-steps 2 --warmup-steps 1 --gradient-accumulation-steps 2 --freeze k_proj --no-packing "
      "--val-set-size 0 --learning-rates ''";
  EXPECT_THAT(succeed("plan --config c.yaml " + flags).err,
              HasSubstr("c.yaml: later settings override num_train_epochs, warmup_ratio, global_batch_size, "
                        "packing_tokens, eval_steps\n"));
  EXPECT_EQ(settings_from(file, flags),
            settings_after(train +
                           "--max-steps 2 --warmup-steps 1 --gradient-accumulation-steps 2 --freeze k_proj"));

  const Json other = settings_from(
      file, "--max-steps 1 --eval-data rows.jsonl --lr-scheduler-type constant --group-by-length");
  EXPECT_EQ(other["val_set_size"], 0);
  EXPECT_EQ(other["eval_steps"], 1);
  EXPECT_EQ(other["warmup_ratio"], 0);

  here.write("more.yaml", "max_steps: 1\nfreeze: null\nseed: 5\n");
  const Json layered = settings_from(file, "--config more.yaml --seed 6");
  EXPECT_EQ(layered["max_steps"], 1);
  EXPECT_EQ(layered["freeze"], Json::array());
  EXPECT_EQ(layered["seed"], 6);
}

TEST_F(Config, AMethodFlagBringsItsOwnSettings) {
  const std::string qlora = basics + "max_steps: 1\nmethod: qlora\nquantization: sym_int4\nlora_r: 2\n";
  EXPECT_EQ(settings_from(qlora, "--method full")["method"], "full");
  const Json lora = settings_from(qlora, "--method lora");
  EXPECT_EQ(lora["method"], "lora");
  EXPECT_EQ(lora["lora_r"], 2);
  EXPECT_EQ(settings_from(qlora,
                          "--adapter '" + fixture("models/llama/reference/adapter").string() + "'")["lora_r"],
            3);
  EXPECT_EQ(settings_from(basics + "max_steps: 1\nmethod: full\n", "--lora-r 2")["method"], "lora");
}

TEST_F(Config, OneForTrainingServesTheOtherCommands) {
  here.write("c.yaml", basics +
                           "method: qlora\nlora_r: 2\nmax_steps: 2\nlearning_rate: 1e-2\nseed: 3\n"
                           "max_length: 40\neval_data: rows.jsonl\nprecision: fp32\n");
  EXPECT_THAT(succeed(configured).err, Not(HasSubstr("c.yaml")));
  const Outcome evaluated = succeed("eval --config c.yaml --adapter out --json");
  EXPECT_EQ(Json::parse(evaluated.out)["loss"], steps_in("out").back()["eval_loss"]);
  EXPECT_THAT(
      evaluated.err,
      testing::StartsWith(
          "c.yaml: eval does not use output_dir, lora_r, max_steps, learning_rate, seed, eval_data\n"));
  EXPECT_NE(succeed("eval --config c.yaml --adapter out --json --quantization ''").out, evaluated.out);
  const std::string reply = " --adapter out --prompt Hi --max-new-tokens 4 --json";
  EXPECT_EQ(succeed("generate --config c.yaml" + reply).out,
            succeed("generate --model model --quantization nf4 --precision fp32" + reply).out);
  EXPECT_EQ(succeed("data --config c.yaml --jsonl").out,
            succeed("data --model model --data rows.jsonl --max-length 40 --jsonl").out);
}

TEST_F(Config, SavedSettingsRepeatTheRun) {
  fs::copy(fixture("models/llama/reference/adapter"), here / "adapter");
  for (const auto& [flags, weights] :
       {std::pair{"--freeze mlp --global-batch-size 4 --warmup-ratio 0.3 --val-set-size 2",
                  "model.safetensors"},
        {"--adapter adapter --lora-dropout 0.1", "adapter_model.safetensors"},
        {"--method qlora --lora-r 2 --lora-dropout 0.1 --seed 9 --max-memory 2GiB",
         "adapter_model.safetensors"}}) {
    succeed(train + "--max-steps 2 --overwrite-output-dir " + flags);
    succeed("train --config out/lathe_settings.json --data rows.jsonl --output-dir again");
    EXPECT_TRUE(file_text(here / "again" / weights) == file_text(here / "out" / weights)) << flags;
  }
}

TEST_F(Config, PathsStartAtTheWorkingFolder) {
  here.write("configs/c.yaml", "model: model\ndata: beside.jsonl\n");
  here.write("configs/beside.jsonl", file_text(here / "rows.jsonl"));
  expect_refusal("data --config configs/c.yaml", {"working folder", "write configs/beside.jsonl"});
  here.write("configs/c.yaml", "model: ~/model\ndata: ~/configs/*.jsonl\n");
  EXPECT_EQ(run("data --config configs/c.yaml", LATHE_COMMAND, "HOME=$PWD").status, 0);
}

}  // namespace
}  // namespace lathe::test
