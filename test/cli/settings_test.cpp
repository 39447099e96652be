// No setting is ignored in silence, and name patterns do what PyTorch's parameter groups do.
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <lathe/io/safetensors.hpp>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

class Settings : public Command {
 protected:
  /// All that a run leaves behind, but for its timings and its settings.
  std::string traces_of(const std::string& flags, Outcome* outcome) const {
    fs::remove_all(here / "out");
    *outcome = run("train --config base.yaml " + flags);
    std::string traces = "status " + std::to_string(outcome->status);
    if (!fs::exists(here / "out")) return traces;
    for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(here / "out"), {})) {
      traces += '\n' + path.filename().string();
      if (path.extension() == ".safetensors")
        traces += std::to_string(std::hash<std::string>()(file_text(path)));
    }
    for (const Json& step : steps_in("out")) {
      for (const char* key : {"loss", "eval_loss", "executed_flops"})
        traces += ' ' + step.value(key, Json()).dump();
    }
    return traces;
  }

  std::set<std::string> flags_of_train() const {
    std::set<std::string> flags;
    std::istringstream help(succeed("train --help").out);
    for (std::string word, line; std::getline(help, line);) {
      if (std::istringstream(line) >> word && word.starts_with("--")) flags.insert(word);
    }
    return flags;
  }

  static double distance(const WeightFiles& one, const WeightFiles& other, const std::string& name) {
    std::size_t count = 1;
    for (const auto size : one.find(name)->shape) count *= size;
    std::vector<float> from(count), to(count);
    one.read(name, 0, from);
    other.read(name, 0, to);
    double sum = 0;
    for (std::size_t i = 0; i < count; ++i) sum += std::pow(double{to[i]} - from[i], 2);
    return std::sqrt(sum);
  }
};

TEST_F(Settings, EachOneOfTrainHasAnEffect) {
  struct Case {
    std::string change;     // its first word is the flag that it shows
    std::string context{};  // of both runs
    std::string said{};     // if it changes no result, what the run prints only with it
  };
  write_questions("questions.jsonl", 9);
  here.write("base.yaml",
             "model: model\ndata: questions.jsonl\noutput_dir: out\nmax_steps: 2\nprecision: fp32\n"
             "per_device_train_batch_size: 2\nlearning_rate: 1e-3\nthreads: 1\n");
  here.write("pairs.jsonl",
             R"({"prompt": "Wood?", "completion": "Ash", "chosen": "Oak", "rejected": "Elm"})");
  here.write("seed.yaml", "seed: 1\n");
  here.write("bad.jsonl", "{\"text\": \"fine\"}\n{\n");
  here.write("lines.txt", "Oak\nAsh\nElm\n");
  here.write("latin.txt", "Caf\xE9 au lait");
  here.write("table", "text\nOak\nAsh\n");
  here.write("plain.jinja", "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}");
  fs::copy(fixture("models/llama/reference/adapter"), here / "adapter");
  fs::copy(fixture("models/gpt2"), here / "gpt2");
  fs::create_directory(here / "used");
  here.write("used/config.json", "{}");

  const std::vector<Case> cases{
      {"--config seed.yaml"},
      {"--model gpt2"},
      {"--adapter adapter"},
      {"--data chats.jsonl"},
      {"--data-format csv", "--data table"},
      {"--line-by-line", "--data lines.txt"},
      {"--encoding windows-1252", "--data latin.txt"},
      {"--columns prompt=answer,completion=question"},
      {"--data-weights 1,9", "--data questions.jsonl chats.jsonl"},
      {"--eval-data chats.jsonl"},
      {"--method lora"},
      {"--optim adafactor"},
      {"--output-dir other"},
      {"--overwrite-output-dir", "--output-dir used"},
      {"--resume"},
      {"--save-steps 1"},
      {"--save-strategy epoch"},
      {"--save-total-limit 1", "--save-steps 1"},
      {"--eval-strategy epoch", "--eval-data chats.jsonl --global-batch-size 9"},
      {"--load-best-model-at-end", "--eval-data chats.jsonl --eval-steps 1"},
      {"--early-stopping-patience 1",
       "--eval-data chats.jsonl --eval-steps 1 --learning-rate 0 --max-steps 3"},
      {"--early-stopping-threshold 9",
       "--data chats.jsonl --eval-data chats.jsonl --eval-steps 1 --early-stopping-patience 1 --max-steps 3"},
      {"--report-to tensorboard"},
      {"--from-scratch"},
      {"--tokenizer gpt2"},
      {"--chat-template plain.jinja"},
      {"--add-tokens ash"},
      {"--attn-impl plain"},
      {"--freeze mlp"},
      {"--objective dpo", "--data pairs.jsonl"},
      {"--beta 0.5", "--data pairs.jsonl --objective dpo"},
      {"--learning-rate 1e-2"},
      {"--learning-rates mlp=1e-2"},
      {"--lr-scheduler-type constant"},
      {"--warmup-steps 1"},
      {"--warmup-ratio 0.5"},
      {"--num-train-epochs 0.1"},
      {"--max-steps 1"},
      {"--per-device-train-batch-size 1"},
      {"--gradient-accumulation-steps 2"},
      {"--global-batch-size 3"},
      {"--max-length 2", "--data lines.txt --line-by-line"},
      {"--train-on all"},
      {"--packing"},
      {"--packing-tokens 64", "--packing"},
      {"--group-by-length"},
      {"--shuffle false"},
      {"--skip-bad-rows", "--data bad.jsonl"},
      {"--seed 1"},
      {"--weight-decay 0.1"},
      {"--adam-beta1 0.5"},
      {"--adam-beta2 0.5"},
      {"--adam-epsilon 0.1"},
      {"--max-grad-norm 0"},
      {"--dropout 0.5", "--model gpt2"},
      {"--val-set-size 2"},
      {"--eval-steps 1", "--eval-data chats.jsonl"},
      {"--per-device-eval-batch-size 1", "", "has no effect without"},
      {"--sample-prompts Elm? --sample-tokens 1", "", "sample at step 2:\n  > Elm?\n"},
      {"--sample-tokens 1", "", "has no effect without"},
      {"--micro-batch-tokens 2"},
      {"--recompute blocks"},
      {"--max-memory 2MiB", "", "not enough memory"},
      {"--profile"},
      {"--lora-r 2", "--method lora"},
      {"--lora-alpha 1", "--method lora"},
      {"--lora-dropout 0.5", "--method lora"},
      {"--lora-target-modules q_proj", "--method lora"},
      {"--use-rslora", "--method lora"},
      {"--lora-modules-to-save lm_head", "--method lora"},
      {"--ensure-weight-tying", "--lora-modules-to-save lm_head"},
      {"--quantization nf4", "--lora-r 16"},
      {"--device cuda", "", "cannot run device cuda"},
      {"--precision bf16"},
      {"--fsdp-hybrid", "", "fsdp_hybrid has no effect"},
      {"--fsdp-group-size 1", "", "fsdp_group_size has no effect"},
      {"--ddp-timeout 9", "", "ddp_timeout has no effect"},
      {"--cuda-graphs", "", "cuda_graphs has no effect"},
      {"--emulate", "", "emulate needs the device"},
      {"--threads 2", "", "2 threads"},
  };
  std::set<std::string> untried = flags_of_train();
  untried.erase("--cache-dir");      // needs a large file, so it has a test of its own
  untried.erase("--run-name");       // shows only in trackers and reports, whose tests have it
  untried.erase("--deterministic");  // which the CPU always is
  for (const char* flag : {"--parallel", "--nproc"}) untried.erase(flag);  // they need MPI: see ranks.hpp
  std::map<std::string, std::pair<std::string, Outcome>> without;
  for (const auto& [change, context, said] : cases) {
    SCOPED_TRACE(change);
    EXPECT_EQ(untried.erase(change.substr(0, change.find(' '))), 1U);
    auto& [usual, plain] = without[context];
    if (usual.empty()) usual = traces_of(context, &plain);
    Outcome changed;
    const std::string traces = traces_of(detail::cat(context, ' ', change), &changed);
    if (said.empty()) {
      EXPECT_EQ(changed.status, 0) << changed.err;
      EXPECT_NE(traces, usual);
    } else {
      EXPECT_THAT(changed.err, HasSubstr(said));
      EXPECT_THAT(plain.err, Not(HasSubstr(said)));
    }
  }
  EXPECT_THAT(untried, testing::IsEmpty());
  Outcome again;
  EXPECT_EQ(traces_of("", &again), without[""].first) << "traces must differ only by cause";
}

TEST_F(Settings, EachTargetAndPatternMustMatchEvenIfAnotherDoes) {
  for (const std::string command : {"train", "plan"}) {
    const std::string start = command + " --model model --data rows.jsonl --output-dir out ";
    expect_refusal(start + "--lora-target-modules q_proj,v_porj",
                   {"'v_porj'", "did you mean v_proj", "k_proj, v_proj, o_proj"});
    expect_refusal(start + "--freeze q_proj,v_porj", {"'v_porj'", "did you mean v_proj"});
    expect_refusal(start + "--learning-rates q_proj=1,v_porj=1", {"'v_porj=1'", "did you mean v_proj"});
    expect_refusal(start + "--method lora --learning-rates embed_tokens=1", {"frozen"});
    expect_refusal(start + "--freeze '*'", {"no parameter to train"});
  }
}

TEST_F(Settings, AMissingDeviceIsNeverReplacedByTheCpu) {
  for (const char* command : {"train --output-dir out", "plan", "eval", "generate --prompt Hi"}) {
    for (const std::string device : {"cuda", "tpu"})
      expect_refusal(detail::cat(command, " --model model --device ", device,
                                 command[0] == 'g' ? "" : " --data rows.jsonl"),
                     {"device " + device});
  }
  here.write("c.yaml", "device: CUDA\n");
  expect_refusal(train + "--config c.yaml", {"device cuda"});
  EXPECT_EQ(settings_after(train + "--config c.yaml --device cpu --max-steps 1")["device"], "cpu");
}

// test/reference/make_parameter_groups.py
TEST_F(Settings, FreezeAndLearningRatesFollowParameterGroupsOfPyTorch) {
  for (const char* model : {"llama", "gpt2"})
    fs::copy(fixture("models") / model, here / model, fs::copy_options::recursive);
  for (const Json& want : read_json(fixture("optim/groups.json"))) {
    const Json& config = want["config"];
    SCOPED_TRACE(config.dump());
    write_json(here / "c.json", config);
    fs::remove_all(here / "out");
    succeed("train --config c.json --data rows.jsonl --output-dir out");

    const std::vector<Json> steps = steps_in("out");
    ASSERT_EQ(steps.size(), want["loss"].size());
    for (std::size_t i = 0; i < steps.size(); ++i) {
      EXPECT_NEAR(steps[i]["loss"].get<double>(), want["loss"][i].get<double>(), 1e-4);
      EXPECT_NEAR(steps[i]["grad_norm"].get<double>() / want["grad_norm"][i].get<double>(), 1, 1e-3);
    }
    const bool is_lora = config.contains("adapter");
    const char* file = is_lora ? "adapter_model.safetensors" : "model.safetensors";
    const auto before =
        WeightFiles::open_file(here / config[is_lora ? "adapter" : "model"].get<std::string>() / file);
    const auto after = WeightFiles::open_file(here / "out" / file);
    EXPECT_EQ(after.names().size(), want["moved"].size());
    for (const auto& [name, moved] : want["moved"].items()) {
      // Softmax ignores the keys' bias, so its gradient is rounding alone, which AdamW scales up into steps.
      const double share = name.ends_with("c_attn.bias") ? 5e-2 : 1e-2;
      EXPECT_NEAR(distance(before, after, name), moved.get<double>(), share * moved.get<double>()) << name;
    }
  }
}

TEST_F(Command, ASizeThatIsTooSmallIsToldTheLeast) {
  for (const std::string size : {"6", "1MB"})
    expect_refusal(train + "--max-memory " + size, {"at least 1MiB, got '" + size + "'"});
}

}  // namespace
}  // namespace lathe::test
