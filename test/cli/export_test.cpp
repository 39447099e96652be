// `lathe export`. What the exported weights are is the matter of test/train.
#include <string>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

class ExportCommand : public Command {
 protected:
  double loss_of(const std::string& flags) const {
    return Json::parse(succeed("eval --data rows.jsonl --precision fp32 --json " + flags).out)["loss"];
  }
};

TEST_F(ExportCommand, MergesACheckpointOfQloraAndSaysWhatWasRounded) {
  succeed(train +
          "--method qlora --lora-modules-to-save lm_head --max-steps 2 --save-steps 1 --learning-rate 1e-2");
  const std::string merge = "export --model model --adapter out/checkpoint-1 --format hf --output merged ";
  const Outcome exact = succeed(merge);
  EXPECT_THAT(exact.out, testing::MatchesRegex("saved the merged model in merged: .* MB, in f32, .* nf4\n"));
  EXPECT_THAT(exact.err, HasSubstr("as training saw them"));
  EXPECT_NEAR(loss_of("--model merged"),
              loss_of("--model model --adapter out/checkpoint-1 --quantization nf4"), 1e-5);

  const Outcome other = succeed(merge + "--overwrite --quantization none --dtype bfloat16");
  EXPECT_THAT(other.out, testing::EndsWith("rounded to bf16\n"));
  EXPECT_THAT(other.err, HasSubstr("not the model that was trained"));
}

TEST_F(ExportCommand, WritesAGgufFileAndReplacesItOnlyIfTold) {
  fs::copy(fixture("models/llama/reference/adapter"), here / "adapter");
  const std::string line =
      "export --model model --adapter adapter --adapter-only --format gguf --output new/a.gguf";
  EXPECT_THAT(succeed(line).out, HasSubstr("saved the adapter in new/a.gguf"));
  const std::string narrow = file_text(here / "new/a.gguf");
  EXPECT_TRUE(narrow.starts_with("GGUF"));
  expect_refusal(line, {"new/a.gguf", "--overwrite"});
  succeed(line + " --overwrite --dtype f32");
  EXPECT_GT(fs::file_size(here / "new/a.gguf"), narrow.size());
}

TEST_F(ExportCommand, RefusesWhatItCannotDoOrWouldIgnore) {
  const std::string start = "export --model model --output out ";
  expect_refusal("export --model model", {"--output"});
  expect_refusal("export --model model --output .", {"not empty", "--overwrite"});
  expect_refusal(start + "--format onnx", {"hf, gguf"});
  expect_refusal(start + "--dtype q4_0", {"for gguf"});
  expect_refusal(start + "--format gguf --max-shard-size 1GB", {"max_shard_size", "no effect"});
  expect_refusal(start + "--format gguf --adapter-only", {"needs an adapter"});
  expect_refusal(start + "--adapter model --adapter-only", {"PEFT's format already"});
  expect_refusal(start + "--format gguf --adapter model --adapter-only --quantization nf4", {"no effect"});
}

}  // namespace
}  // namespace lathe::test
