// How the command takes data, and what `data` and `tokenizer` make of it.
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

class Data : public Command {
 protected:
  std::string tokens_of(const std::string& flags) const {
    return succeed("data --model model --jsonl " + flags).out;
  }

  static std::string ids_row(int length) {
    return Json{{"input_ids", std::vector(length, 5)}, {"labels", std::vector(length, 5)}}.dump() + '\n';
  }
};

TEST_F(Data, ComesFromSeveralFilesAFolderOrAGlob) {
  here.write("parts/a,1.jsonl", ids_row(2));
  here.write("parts/b[2].jsonl", ids_row(3));
  const std::string want = ids_row(2) + ids_row(3);
  for (const char* flags : {"--data parts", "--data parts/*", "--data 'parts/*.jsonl'",
                            "--data parts/a,1.jsonl --data='parts/b[2].jsonl'"}) {
    EXPECT_EQ(tokens_of(flags), want) << flags;
  }
  expect_refusal("data --model model --data 'parts/*.csv'", {"parts/*.csv", "matches no file"});
}

TEST_F(Data, MixesByTheWeightOfEachValue) {
  std::string twos, threes;
  for (int row = 0; row < 4; ++row) {
    twos += ids_row(2);
    threes += ids_row(3);
  }
  here.write("twos.jsonl", twos);
  here.write("threes.jsonl", threes);
  const std::string mixed = "train --model model --output-dir out --max-steps 1 --data twos.jsonl 'thr*' ";
  expect_refusal(mixed + "--data-weights 3", {"1 weight,", "2 values"});
  expect_refusal(mixed + "--data-weights 3,0", {"threes.jsonl", "above 0"});
  succeed(mixed + "--data-weights 3,1");
  EXPECT_EQ(read_json(here / "out/metrics.jsonl")["tokens"], 6 * 2 + 2 * 3);
}

TEST_F(Data, DrawsTheLengthsAndCountsWhatWasCutOrDropped) {
  const std::string untrained = R"({"input_ids": [5, 5], "labels": [-100, -100]})";
  here.write("rows.jsonl", ids_row(4) + ids_row(5) + ids_row(6) + ids_row(50) + untrained + "\n{\n");
  const std::string out =
      succeed("data --model model --data rows.jsonl --max-length 32 --skip-bad-rows --rows 1").out;
  std::string bar;
  for (int column = 0; column < 20; ++column) bar += "█";
  EXPECT_THAT(out, testing::StartsWith("rows.jsonl: line 1: 4 tokens, 3 trained\n"));
  EXPECT_THAT(out, HasSubstr("tokens  rows\n   1-5     2 " + bar + bar + "\n  6-10     1 " + bar +
                             "\n 11-15     0\n"));
  EXPECT_THAT(out,
              HasSubstr(" 31-32     1 " + bar + "\n\nkept       4 rows of 47 tokens, the longest of 32\n"));
  EXPECT_THAT(out, testing::ContainsRegex(
                       "truncated  1 row, which lost 18 tokens.*\ndropped    2 rows\n +1: .+\n +1: .+\n$"));
  EXPECT_THAT(out, Not(HasSubstr("\033")));
}

TEST_F(Data, IsColouredOnATerminalOnly) {
  if (run("--version", "script").status != 0)
    GTEST_SKIP() << "util-linux's script, which gives a terminal, is missing";
  const std::string on_terminal =
      "-qec '\"" LATHE_COMMAND "\" data --model model --data chats.jsonl' /dev/null </dev/null";
  EXPECT_THAT(run(on_terminal, "script", "TERM=xterm NO_COLOR=").out,
              HasSubstr("\033[32m⟦Ash, \\x1b[2J always.<|im_end|>⟧\033[0m"));
  EXPECT_THAT(run(on_terminal, "script", "TERM=xterm NO_COLOR=1").out,
              testing::AllOf(HasSubstr("⟦Ash"), Not(HasSubstr("\033"))));
}

TEST_F(Data, ALargeFileIsCachedWhereItIsTold) {
  const std::string row =
      R"({"input_ids": [5, 5], "labels": [5, 5], "note": ")" + std::string(1 << 16, 'x') + "\"}\n";
  std::string rows;
  for (int count = 0; count < 20; ++count) rows += row;
  here.write("rows.jsonl", rows);
  succeed(train + "--max-steps 1 --cache-dir tokens");
  EXPECT_FALSE(fs::is_empty(here / "tokens"));
}

TEST_F(Data, TrainsATokenizerThatAModelFromScratchThenUses) {
  here.write("a.txt", "the lathe turns the ash, and the lathe turns the oak\n");
  here.write("new/config.json", file_text(here / "model/config.json"));
  const std::string learn = "tokenizer --data a.txt --output-dir new --special-tokens '[END]' '<a,b>' ";
  EXPECT_EQ(succeed(learn + "--vocab-size 262").out, "saved a tokenizer of 262 tokens in new\n");
  const Json vocabulary = read_json(here / "new/tokenizer.json")["model"]["vocab"];
  EXPECT_EQ(vocabulary["[END]"], 0);
  EXPECT_EQ(vocabulary["<a,b>"], 1);
  EXPECT_TRUE(vocabulary.contains("the"));

  expect_refusal(learn, {"new/tokenizer.json", "--overwrite-output-dir"});
  expect_refusal(learn + "--output-dir model --overwrite-output-dir", {"holds weights"});
  expect_refusal(learn + "--vocab-size 100", {"vocab_size", "258"});
  EXPECT_THAT(succeed(learn + "--vocab-size 331 --overwrite-output-dir").err, HasSubstr("too few"));
  succeed("train --model new --from-scratch --data a.txt --output-dir out --max-steps 1");
  EXPECT_EQ(read_json(here / "out/tokenizer.json"), read_json(here / "new/tokenizer.json"));
}

}  // namespace
}  // namespace lathe::test
