// Encoding with public templates and data.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <sstream>
#include <string>
#include <tuple>
#include <utility>

#include <lathe/io/hub.hpp>

#include "data/encoding.hpp"

namespace lathe::encode_test {
namespace {

class PublicCases : public Rows {
 protected:
  void SetUp() override { LATHE_SKIP_WITHOUT_PUBLIC_DATA(); }

  Encoded load_case(const std::string& name, const TextCodec& codec) {
    log.clear();
    return load_file(test::public_data("cases/" + name), codec);
  }
};

struct PublicTemplate {
  const char* name;
  const char* end_of_turn;
  bool shows_tools;
};

class PublicTemplates : public PublicCases,
                        public testing::WithParamInterface<std::tuple<PublicTemplate, const char*>> {
 protected:
  static TextCodec open_codec() {
    const auto path = test::public_data("data/chat-templates/"s + name() + ".jinja");
    return TextModel(std::get<1>(GetParam()), test::file_text(path)).codec();
  }

  static std::string name() { return std::get<0>(GetParam()).name; }
  static std::string ended(const std::string& answer) { return answer + std::get<0>(GetParam()).end_of_turn; }
};

TEST_P(PublicTemplates, TrainEachAnswerAndItsEndInEveryFormOfTheSameChats) {
  const TextCodec codec = open_codec();
  const Encoded clean = load_case("clean.jsonl", codec);
  if (name().starts_with("mistralai")) {
    EXPECT_THAT(log, ElementsAre(HasSubstr("line 2: the chat template leaves out turn 1 (system)")));
  } else {
    EXPECT_THAT(log, IsEmpty());
  }
  const Json chats = read_json(test::public_data("cases/same-array.json"));
  ASSERT_EQ(clean.size(), 6);
  for (std::size_t i = 0; i < clean.size(); ++i) {
    Texts answers;
    for (const Json& turn : chats[i]["messages"])
      if (turn["role"] == "assistant") answers.push_back(ended(turn["content"]));
    if (name() == "Qwen-Qwen3") answers.back().insert(0, "<think>\n\n</think>\n\n");
    EXPECT_EQ(trained(clean[i], codec), answers);
  }
  for (const char* twin :
       {"same-bom-crlf.jsonl", "same-array.json", "same-sharegpt.jsonl", "same-parts.jsonl"})
    EXPECT_EQ(without_lines(load_case(twin, codec)), without_lines(clean)) << twin;
}

TEST_P(PublicTemplates, TrainToolCallsOrReportThatTheyCannot) {
  const TextCodec codec = open_codec();
  const Encoded rows = without_lines(load_case("tool-calls.jsonl", codec));
  EXPECT_THAT(rows, ElementsAre(rows.at(0), rows.at(0), rows.at(0)));
  const auto answer = testing::EndsWith(ended("It will be 2.4 metres."));
  if (std::get<0>(GetParam()).shows_tools) {
    const auto call =
        AllOf(testing::ContainsRegex(R"(^(<tool_call>.|\[TOOL_CALLS]\[)?\{"name": "tide_height")"),
              HasSubstr(R"({"pier": "north", "hour": 6})"), testing::EndsWith(ended("")));
    EXPECT_THAT(trained(rows[0], codec), ElementsAre(call, answer));
    EXPECT_THAT(log, IsEmpty());
  } else {
    EXPECT_THAT(trained(rows[0], codec), ElementsAre(answer));
    EXPECT_THAT(log, Contains(HasSubstr("the tool calls of turn 2")));
  }
  EXPECT_THAT(trained(rows[0], codec), Not(Contains(testing::ContainsRegex("2.4 m[^e]|Height of"))));
}

TEST_P(PublicTemplates, KeepSpecialTextAsText) {
  const TextCodec codec = open_codec();
  const auto specials = [&](const Example& row) {
    return std::ranges::count_if(row.input_ids, [&](TokenId id) { return codec.tokenizer().is_special(id); });
  };
  const Encoded rows = load_case("special-token-text.jsonl", codec);
  ASSERT_EQ(rows.size(), 4);
  for (const Example& row : rows) {
    EXPECT_EQ(specials(row), specials(rows[0]));
    EXPECT_THAT(trained(row, codec), ElementsAre(Not(HasSubstr("PURPLE"))));
  }
}

TEST_P(PublicTemplates, TrainThoughtsWhereTheyAreKept) {
  const TextCodec codec = open_codec();
  const std::string first = "<think>\nCount.\n</think>\n\n5", last = "<think>\nFives.\n</think>\n\n25";
  const Example row = load_chat(dialogue({"Add.", first, "Square.", last}), codec);
  EXPECT_THAT(trained(row, codec), ElementsAre(ended(name() == "Qwen-Qwen3" ? "5" : first), ended(last)));
}

INSTANTIATE_TEST_SUITE_P(
    All, PublicTemplates,
    testing::Combine(testing::Values(PublicTemplate{"HuggingFaceTB-SmolLM3-3B", "<|im_end|>", false},
                                     PublicTemplate{"Qwen-Qwen2.5-7B-Instruct", "<|im_end|>", true},
                                     PublicTemplate{"Qwen-Qwen3", "<|im_end|>", true},
                                     PublicTemplate{"ibm-granite-granite-3.3-2B-Instruct", "<|end_of_text|>",
                                                    false},
                                     PublicTemplate{"instructlab-granite-7b-lab", "<|endoftext|>", false},
                                     PublicTemplate{"meta-llama-Llama-3.1-8B-Instruct", "<|eot_id|>", true},
                                     PublicTemplate{"meta-llama-Llama-3.2-3B-Instruct", "<|eot_id|>", true},
                                     PublicTemplate{"mistralai-Mistral-Nemo-Instruct-2407", "</s>", true}),
                     testing::Values("byte-level", "sentencepiece")),
    [](const auto& test_case) {
      std::string label = std::get<0>(test_case.param).name + "_"s + std::get<1>(test_case.param);
      std::ranges::replace_if(label, [](char letter) { return letter == '-' || letter == '.'; }, '_');
      return label;
    });

TEST_F(PublicCases, BadRowsAreNamedByLineAndCause) {
  struct Case {
    const char *file, *finding;
    std::size_t good_rows;
    bool malformed;
  };
  for (const Case& bad :
       {Case{"bad-cut-off.jsonl", "line 6: the file ends inside a JSON string", 5, true},
        Case{"bad-unknown-role.jsonl", "line 4: turn 2 of \"messages\": unknown role \"narrator\"", 3, true},
        Case{"bad-utf8.jsonl", "line 5: invalid UTF-8: byte 0xE9", 5, true},
        Case{"bad-no-assistant.jsonl", "line 2: it has no assistant turn", 2, false},
        Case{"bad-answer-truncated.jsonl", "line 2: the row has ", 2, false}}) {
    rules = {.max_length = 256};
    if (bad.malformed) {
      EXPECT_THAT([&] { load_case(bad.file, chatml()); }, refuses_with(bad.file, bad.finding));
    }
    rules.skip_bad_rows = bad.malformed;
    EXPECT_EQ(load_case(bad.file, chatml()).size(), bad.good_rows);
    EXPECT_THAT(log, ElementsAre(HasSubstr(bad.finding), HasSubstr(detail::cat(bad.good_rows, " of "))));
  }
  rules.max_length = 2048;
  EXPECT_EQ(load_case("bad-answer-truncated.jsonl", chatml()).size(), 3);
}

TEST_F(PublicCases, PublicFilesLoadWholeWithNoOption) {
  for (const auto& [name, rows] : {std::pair{"sharegpt-dummy.json", 500},
                                   {"instructlab-sdg-messages.jsonl", 28},
                                   {"instructlab-legacy-puns.jsonl", 91},
                                   {"alpaca-format-instructions.json", 1100},
                                   {"gsm8k-train.jsonl", 3000}})
    EXPECT_EQ(load_file(test::public_data("data/"s + name), chatml()).size(), rows) << name;
  EXPECT_THAT(log, IsEmpty());
}

TEST_F(PublicCases, AlpacaTrainsItsOutputsAlikeFromJsonAndCsv) {
  const Encoded rows = without_lines(load_case("alpaca.jsonl", chatml()));
  std::istringstream lines(test::file_text(test::public_data("cases/alpaca.jsonl")));
  std::size_t count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    EXPECT_THAT(trained(rows.at(count), chatml()),
                ElementsAre(Json::parse(line)["output"].get<std::string>() + "</s>"));
  }
  EXPECT_EQ(count, 5);
  for (const char* twin : {"alpaca.csv", "alpaca-semicolon.csv"})
    EXPECT_EQ(without_lines(load_case(twin, chatml())), rows) << twin;
}

TEST_F(PublicCases, SmolLm2OnGsm8kEqualsTransformers) {
  LATHE_SKIP_WITHOUT_HUB_MODELS();
  const auto codec =
      TextCodec::open(resolve_model("HuggingFaceTB/SmolLM2-135M-Instruct", {.weights = false}));
  std::uint64_t ids = 0, labels = 0;
  for (const Example& row : load_file(test::public_data("data/gsm8k-train.jsonl"), codec)) {
    for (const TokenId id : row.input_ids) ids = ids * 1000003 + id;
    for (const TokenId label : row.labels) labels = labels * 1000003 + label;
  }
  const Json expected = read_json(test::fixture("data/gsm8k-smollm2.json"));
  EXPECT_EQ(ids, expected["ids"].get<std::uint64_t>());
  EXPECT_EQ(labels, expected["labels"].get<std::uint64_t>());
}

}  // namespace
}  // namespace lathe::encode_test
