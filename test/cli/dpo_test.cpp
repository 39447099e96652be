// Preference tuning from the command.
#include <cmath>
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

TEST_F(Command, DpoTrainsOnPairsOrOnTheIdsThatDataPrints) {
  fs::copy(fixture("dpo/chats.jsonl"), here / "pairs.jsonl");
  EXPECT_THAT(succeed("data --model model --data pairs.jsonl --objective dpo").out,
              testing::AllOf(HasSubstr("line 2, chosen"), HasSubstr("line 2, rejected"), HasSubstr("⟦No.")));
  here.write("ids.jsonl", succeed("data --model model --data pairs.jsonl --objective dpo --jsonl").out);
  const std::string dpo = "train --model model --objective dpo --method lora --learning-rate 1e-3 --data ";
  succeed(dpo + "pairs.jsonl --output-dir text");
  succeed(dpo + "ids.jsonl --output-dir ids");
  EXPECT_TRUE(file_text(here / "ids/adapter_model.safetensors") ==
              file_text(here / "text/adapter_model.safetensors"));
  const std::vector<Json> steps = steps_in("text");
  EXPECT_NEAR(steps.front()["loss"].get<double>(), std::log(2), 1e-5);
  EXPECT_GT(steps.back()["rewards/margins"].get<double>(), 0);

  expect_refusal("train --model model --data pairs.jsonl --output-dir out", {"line 1", "--objective dpo"});
  expect_refusal(train + "--objective dpo", {"rows.jsonl", "chosen + rejected"});
  expect_refusal(train + "--beta 0.5", {"beta has no effect"});
  expect_refusal(dpo + "pairs.jsonl --output-dir out --packing", {"packing has no effect"});
}

}  // namespace
}  // namespace lathe::test
