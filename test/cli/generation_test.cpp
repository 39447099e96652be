// `generate`: its sampling flags, and its score for a file's rows.
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

class Generate : public Command {
 protected:
  const std::string generate = "generate --model model --precision fp32 --max-new-tokens 12 ";

  std::vector<Json> replies(const std::string& flags) const {
    return json_lines(succeed(generate + "--json " + flags).out);
  }
  Json ids(const std::string& flags) const { return replies("--prompt Ash " + flags).at(0)["ids"]; }
};

TEST_F(Generate, DrawsBySeedAndNarrowsToTheLikeliest) {
  const Json greedy = ids(""), drawn = ids("--temperature 1 --seed 1");
  EXPECT_NE(drawn, greedy);
  EXPECT_EQ(ids("--temperature 1 --seed 1"), drawn);
  EXPECT_NE(ids("--temperature 1 --seed 2"), drawn);
  EXPECT_EQ(ids("--temperature 1 --top-k 1"), greedy);
  EXPECT_EQ(ids("--temperature 1 --top-p 1e-6"), greedy);
  const std::vector<Json> twice = replies("--prompt Ash --prompt Ash --temperature 1 --seed 1");
  EXPECT_EQ(twice.at(0)["ids"], drawn);
  EXPECT_NE(twice.at(1)["ids"], drawn);

  here.write("c.yaml", "temperature: 1\ntop_p: 1\nseed: 1\n");
  EXPECT_EQ(ids("--config c.yaml"), drawn);
  EXPECT_EQ(ids("--config c.yaml --temperature 0"), greedy);
}

TEST_F(Generate, StopsAtATokenOrAtATextTakenAsItIs) {
  const Json whole = ids("");
  EXPECT_EQ(ids("--stop-token-ids 330," + whole[0].dump()), Json::array({whole[0]}));

  here.write("rows.jsonl", R"({"question": "Ash", "answer": "a [b] c, d ~/e"})");
  succeed(train + "--max-steps 40 --learning-rate 1e-2");
  const auto text = [&](const std::string& flags) {
    return replies("--model out --max-new-tokens 30 --prompt Ash " + flags).at(0)["text"];
  };
  EXPECT_EQ(text("--stop 'c, x'"), "a [b] c, d ~/e");
  EXPECT_EQ(text("--stop '[b]'"), "a ");
  EXPECT_EQ(text("--stop --- '~/e'"), "a [b] c, d ");
}

TEST_F(Generate, ScoresTheAnswersToAFilesRows) {
  here.write("rows.jsonl", R"({"question": "Ash", "answer": "so 12"})"
                           "\n"
                           R"({"question": "Elm", "answer": "so 7"})");
  succeed(train + "--max-steps 40 --learning-rate 1e-2");
  here.write("test.jsonl", R"({"question": "Ash", "answer": "so 12"})"
                           "\n"
                           R"({"question": "Elm", "answer": "#### 7"})"
                           "\n"
                           R"({"messages": [{"role": "user", "content": "Ash"}]})");
  const std::string rows = "--model out --data test.jsonl ";
  const std::vector<Json> lines = replies(rows);
  ASSERT_EQ(lines.size(), 4U);
  EXPECT_EQ(lines[1]["place"], "test.jsonl: line 2");
  EXPECT_EQ(lines[1]["text"], "so 7");
  EXPECT_EQ(lines[1]["correct"], false);
  EXPECT_FALSE(lines[2].contains("correct"));
  EXPECT_EQ(lines[3],
            Json({{"exact_match", 0.5}, {"correct", 1}, {"scored", 2}, {"rows", 3}, {"unfinished", 0}}));
  EXPECT_EQ(replies(rows + "--batch-size 1"), lines);
  EXPECT_EQ(replies(rows + "--rows 1").back()["rows"], 1);
  EXPECT_THAT(succeed(generate + rows + "--answer-pattern '[0-9]{1,3}'").out,
              testing::EndsWith("1 row had no answer to compare with\nexact match 1.0000 (2 of 2)\n"));
}

TEST_F(Generate, RefusesFlagsThatWouldHaveNoEffect) {
  expect_refusal(generate, {"--prompt or --data"});
  expect_refusal(generate + "--prompt Hi --data chats.jsonl", {"not both"});
  expect_refusal(generate + "--prompt Hi there", {"'there'", "quotes"});
  expect_refusal(generate + "--prompt Hi --seed 1", {"seed has no effect"});
  expect_refusal(generate + "--prompt Hi --answer-pattern x", {"--answer-pattern has no effect"});
  expect_refusal(generate + "--prompt Hi --raw --system S", {"--system has no effect"});
  expect_refusal(generate + "--data chats.jsonl --system S", {"--system has no effect"});
  expect_refusal(generate + "--data chats.jsonl --answer-pattern '('", {"answer_pattern"});
  expect_refusal(generate + "--data chats.jsonl --rows 0", {"rows"});
}

}  // namespace
}  // namespace lathe::test
