#include <optional>
#include <string>

#include <lathe/train/exact_match.hpp>

#include "support/errors.hpp"

namespace lathe::test::exact_match_test {
namespace {

TEST(ExactMatch, ComparesWholeTextsWithoutTheSpaceAroundThem) {
  const ExactMatch whole;
  EXPECT_TRUE(whole.compare(" New York\r\n", "\u00A0New York\u3000").is_correct);
  EXPECT_TRUE(whole.compare("\n", "").is_correct);
  for (const char* wrong : {"new york", "New  York", "New York.", ""})
    EXPECT_FALSE(whole.compare(wrong, "New York").is_correct) << wrong;
  EXPECT_THAT([&] { whole.compare("a", "caf\xE9"); }, refuses_with("UTF-8", "byte 4"));
}

TEST(ExactMatch, TakesTheLastMatchOrItsFirstGroup) {
  EXPECT_EQ(ExactMatch(R"(-?\d+)").extract("3 and 4 make -17."), "-17");
  EXPECT_EQ(ExactMatch(R"(\d*)").extract("12 or so"), "12");
  EXPECT_EQ(ExactMatch(R"((\w+)=(\d))").extract("a=1 é=2"), "é");
  EXPECT_EQ(ExactMatch(R"(#### (\d+)|is (\d+))").extract("#### 1, or it is 2"), "2");
  EXPECT_EQ(ExactMatch(R"(^A:(.*)$)").extract("Q: x\r\nA: yes \r\nQ: y"), "yes");
  EXPECT_EQ(ExactMatch(R"((\d+)$)").extract("7\r\nend"), "7");
  EXPECT_EQ(ExactMatch(R"(\d)").extract("none"), std::nullopt);
}

TEST(ExactMatch, ABareAnswerCountsWholeButABareReplyIsWrong) {
  const ExactMatch marked("#### (.+)");
  EXPECT_TRUE(marked.compare("48 + 24\n#### 72", "Half is 24.\n#### 72\n").is_correct);
  EXPECT_TRUE(marked.compare("#### 72", " 72").is_correct);
  EXPECT_FALSE(marked.compare("#### 720", "#### 72").is_correct);
  const ExactMatch::Comparison bare = marked.compare("72", "72");
  EXPECT_FALSE(bare.is_correct);
  EXPECT_EQ(bare.given, std::nullopt);
  EXPECT_EQ(bare.expected, "72");
}

TEST(ExactMatch, RefusesBadPatternsByName) {
  EXPECT_THAT([] { ExactMatch("#### (\\d+").extract(""); },
              refuses_with("answer_pattern", "byte 9", "parenthesis"));
  EXPECT_THAT([] { ExactMatch("").extract(""); }, refuses_with("answer_pattern", "empty"));
  EXPECT_THAT([] { ExactMatch("caf\xE9").extract(""); }, refuses_with("answer_pattern", "UTF-8"));
  EXPECT_THAT([] { ExactMatch("^(a+)+$").extract(std::string(60, 'a') + "b"); },
              refuses_with("answer_pattern", "gave up"));
}

}  // namespace
}  // namespace lathe::test::exact_match_test
