// --device mps, gaudi and tpu, whose runtimes the command loads when it is asked to.
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

const std::vector<std::string> array_devices{
#ifdef LATHE_COMMAND_HAS_MPS
    "mps",
#endif
#ifdef LATHE_COMMAND_HAS_GAUDI
    "gaudi",
#endif
#ifdef LATHE_COMMAND_HAS_TPU
    "tpu",
#endif
};

class Accelerator : public Command, public testing::WithParamInterface<std::string> {
 protected:
  Outcome emulate(const std::string& arguments) const {
    Outcome outcome = run(arguments + " --emulate --device " + GetParam(), LATHE_COMMAND,
                          "ASAN_OPTIONS=detect_leaks=0 XLA_FLAGS='--xla_backend_optimization_level=0 "
                          "--xla_cpu_use_fusion_emitters=false'");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.out + outcome.err, HasSubstr("emulated, as asked"));
    return outcome;
  }
};

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Accelerator);
INSTANTIATE_TEST_SUITE_P(, Accelerator, testing::ValuesIn(array_devices),
                         [](const auto& each) { return each.param; });

TEST_P(Accelerator, TrainsWithQloraAndThenEvaluatesGeneratesAndExports) {
  const Outcome trained =
      emulate(train + "--method qlora --lora-r 8 --max-steps 3 --learning-rate 1e-2 --global-batch-size 8");
  EXPECT_THAT(trained.err, HasSubstr("parameters on " + GetParam()));
  const Json settings = read_json(here / "out/lathe_settings.json");
  EXPECT_EQ(settings["precision"], "fp32");
  EXPECT_EQ(settings["world_size"], GetParam() == "tpu" ? 8 : 1);

  succeed("export --model model --adapter out --format hf --output merged");
  const std::string eval = "eval --data rows.jsonl --json ",
                    adapted = "--model model --adapter out --quantization nf4";
  const double loss = Json::parse(emulate(eval + adapted).out)["loss"];
  EXPECT_NEAR(loss, Json::parse(succeed(eval + "--precision fp32 --model merged").out)["loss"].get<double>(),
              1e-4);
  EXPECT_LT(loss, steps_in("out").front()["loss"].get<double>());

  const std::string generate = "generate --prompt Oak --max-new-tokens 5 --model merged --precision fp32";
  EXPECT_EQ(emulate(generate).out, succeed(generate).out);
}

TEST_P(Accelerator, IsNeverEmulatedUnasked) {
  const Outcome absent = run(train + "--device " + GetParam(), LATHE_COMMAND,
                             "ASAN_OPTIONS=detect_leaks=0 LATHE_PJRT_PLUGIN= LATHE_HABANA_LIB=nowhere");
  EXPECT_EQ(absent.status, 2);
  EXPECT_THAT(absent.err, HasSubstr("the device " + GetParam() + " cannot start"));
  EXPECT_THAT(absent.err, HasSubstr("install"));
  EXPECT_FALSE(fs::exists(here / "out"));
  EXPECT_EQ(Json::parse(succeed("devices --json").out)["device"], "cpu");
  expect_refusal(train + "--emulate", {"emulate needs the device mps, gaudi or tpu"});
}

#ifdef LATHE_COMMAND_HAS_TPU
TEST_F(Command, TakesOnlyATpusPluginForATpu) {
  const auto with_plugin = [&](const std::string& path, const std::string& arguments) {
    return run(arguments, LATHE_COMMAND, "ASAN_OPTIONS=detect_leaks=0 LATHE_PJRT_PLUGIN=" + path);
  };
  for (const auto& [path, cause] :
       {std::pair{"./absent.so", "./absent.so: cannot open"}, std::pair{LATHE_FULL_DISK, "is no PJRT plugin"},
        std::pair{LATHE_CPU_PLUGIN, "for the platform cpu, not tpu"}}) {
    const Outcome named = with_plugin(path, train + "--device tpu");
    EXPECT_EQ(named.status, 2);
    EXPECT_THAT(named.err, HasSubstr(cause));
    EXPECT_EQ(Json::parse(with_plugin(path, "devices --json").out)["device"], "cpu");
  }
}
#endif

}  // namespace
}  // namespace lathe::test
