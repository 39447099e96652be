// Shell completion, through the scripts in the shells themselves.
#include <sstream>
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

using testing::ElementsAre;

class Completion : public Command {
 protected:
  using Words = std::vector<std::string>;

  static Words first_column(const std::string& text) {
    Words words;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) words.push_back(line.substr(0, line.find('\t')));
    return words;
  }

  Words offers(const std::string& words) const { return first_column(succeed("__complete " + words).out); }

  /// What `code` prints once the shell has read its script, with `lathe` on PATH.
  Words in_shell(const std::string& shell, const std::string& before, const std::string& code) const {
    here.write("script", before + '\n' + succeed("completion " + shell).out + code + '\n');
    const std::string path = fs::path(LATHE_COMMAND).parent_path().string();
    const Outcome outcome = run("script", shell, "HOME=$PWD PATH='" + path + "':\"$PATH\"");
    EXPECT_EQ(outcome.err, "");
    return first_column(outcome.out);
  }

  bool has(const std::string& shell) const { return run("--version", shell).status == 0; }
};

TEST_F(Completion, OffersCommandsFlagsAndChoices) {
  EXPECT_THAT(offers("e"), ElementsAre("eval", "export"));
  EXPECT_THAT(offers("help t"), ElementsAre("train", "tokenizer"));
  EXPECT_THAT(offers("--v"), ElementsAre("--version"));
  EXPECT_THAT(offers("train --lora_a"), ElementsAre("--lora-alpha"));
  EXPECT_THAT(offers("train --no-sh"), ElementsAre("--no-shuffle"));
  EXPECT_THAT(offers("train --method ''"), ElementsAre("full", "lora", "qlora"));
  EXPECT_THAT(offers("train --precision=f"), ElementsAre("--precision=fp32", "--precision=fp16"));
  EXPECT_THAT(offers("train --shuffle ="), ElementsAre("true", "false"));
  EXPECT_THAT(offers("train --threads ''"), ElementsAre("auto"));
  EXPECT_THAT(offers("train --report-to mlflow t"), ElementsAre("tensorboard"));
  EXPECT_THAT(offers("devices --json ''"), ElementsAre("--config", "--json", "--help"));
  EXPECT_THAT(offers("train --method lora --meth"), ElementsAre("--method"));
  EXPECT_THAT(offers("completion ''"), ElementsAre("bash", "zsh", "fish"));
  for (const char* words : {"nothing --", "train --max-steps ''", "train --nothing=", "generate --prompt ''"})
    EXPECT_THAT(offers(words), ElementsAre()) << words;
}

TEST_F(Completion, LeavesPathsToTheShell) {
  for (const char* words : {"train --data a ''", "eval --model=m", "train --config = r", "report ''"})
    EXPECT_EQ(run(std::string("__complete ") + words).status, 3) << words;
}

TEST_F(Completion, RefusesAnUnknownShell) {
  expect_refusal("completion tcsh", {"bash, zsh, fish"});
  expect_refusal("completion", {"shell"});
}

TEST_F(Completion, WorksInBash) {
  EXPECT_THAT(in_shell("bash", R"(compopt() { echo "$*"; })", R"(
      tab() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _lathe "$1"; echo "${COMPREPLY[*]}"; }
      tab lathe e; tab lathe train --device = c; tab lathe train --data '')"),
              ElementsAre("eval export", "cpu cuda", "-o default", ""));
}

TEST_F(Completion, WorksInZsh) {
  if (!has("zsh")) GTEST_SKIP() << "zsh is not installed";
  const std::string stubs = R"(compdef() {}; compset() {}; _files() { echo files }
      _describe() { echo ${${(P)2}%%:*} })";
  EXPECT_THAT(in_shell("zsh", stubs, R"(
      tab() { words=("$@") CURRENT=$#; _lathe }
      tab lathe e; tab lathe train --method ''; tab lathe train --data '')"),
              ElementsAre("eval export", "full lora qlora", "files"));
}

TEST_F(Completion, WorksInFish) {
  if (!has("fish")) GTEST_SKIP() << "fish is not installed";
  EXPECT_THAT(in_shell("fish", "", R"(
      complete -C 'lathe e'; complete -C 'lathe train --device=cp'
      complete -C 'lathe train --data ro'; complete -C 'lathe train --data=ch')"),
              ElementsAre("eval", "export", "--device=cpu", "rows.jsonl", "--data=chats.jsonl"));
}

}  // namespace
}  // namespace lathe::test
