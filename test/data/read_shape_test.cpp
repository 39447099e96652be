// Row shapes and column mappings, and the public files that have them.
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "data/reading.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::test::shapes {
namespace {

inline Rows rows(std::string_view row, const std::vector<std::string>& columns = {},
                 detail::Answers answers = detail::Answers::required) {
  return detail::read_rows(Json::parse(row), {.columns = columns}, answers);
}

inline constexpr const char* exchange =
    R"({"messages": [{"role": "user", "content": "Sum?"}, {"role": "assistant", "content": "72"}]})";

TEST(ReadShapes, EverySpellingOfAChatGivesTheSameRow) {
  for (
      const char* row :
      {exchange, R"({"Question ": "Sum?", "ANSWER": 72, "text": null, "id": 4})",
       R"({"user": "Sum?", "assistant": "72"})",
       R"({"conversations": [{"from": "human", "value": "Sum?"}, {"from": " GPT ", "value": "72"}]})",
       R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "Su"}, {"type": "text", "text": "m?"}]},
            {"role": "assistant", "content": "72", "tool_calls": []}], "tools": null, "unmask": false})"})
    EXPECT_THAT(rows(row), ElementsAre(ChatRow{Json::parse(exchange)})) << row;

  const Json turns = Json::parse(exchange)["messages"], prompt = Json::array({turns[0]}),
             answer = Json::array({turns[1]});
  for (const Json& row : {Json{{"prompt", prompt}, {"completion", answer}},
                          Json{{"prompt", prompt.dump()}, {"completion", answer.dump()}}})
    EXPECT_THAT(detail::read_rows(row), ElementsAre(ChatRow{Json::parse(exchange), 1}));
}

TEST(ReadShapes, AlpacaWithASystemTurnOrAHistoryIsAChat) {
  const Json chat = Json::parse(R"({"messages": [{"role": "system", "content": "Be brief."},
      {"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."},
      {"role": "user", "content": "Add.\n1 2"}, {"role": "assistant", "content": "3"}]})");
  EXPECT_THAT(rows(R"({"instruction": "Add.", "input": "1 2", "output": "3", "system": "Be brief.",
                       "history": [["Hi.", "Hello."]]})"),
              ElementsAre(ChatRow{chat, 1}));
  EXPECT_THAT(rows(R"({"instruction": "Sum?", "output": "72", "history": []})"),
              ElementsAre(ChatRow{Json::parse(exchange)}));
  EXPECT_THAT([] { rows(R"({"instruction": "a", "output": "b", "history": [["c"]]})"); },
              refuses_with("item 1 of \"history\""));
}

TEST(ReadShapes, AlpacaHasStanfordsPrompt) {
  const TextRow bare{
      "Below is an instruction that describes a task. Write a response that appropriately completes the "
      "request.\n\n### Instruction:\nAdd.\n\n### Response:",
      "0"};
  const TextRow with_input{
      "Below is an instruction that describes a task, paired with an input that provides further context. "
      "Write a response that appropriately completes the request.\n\n"
      "### Instruction:\nAdd.\n\n### Input:\n1 2\n\n### Response:",
      "3"};
  for (const char* row : {R"({"instruction": "Add.", "output": "0"})",
                          R"({"instruction": "Add.", "input": "", "output": "0", "text": "no"})"})
    EXPECT_THAT(rows(row), ElementsAre(bare));
  for (const char* row : {R"({"instruction": "Add.", "input": "1 2", "output": "3", "chosen": "no"})",
                          R"({"instruction": "Add.", "context": "1 2", "response": "3"})"})
    EXPECT_THAT(rows(row), ElementsAre(with_input));
  EXPECT_THAT(
      rows(R"({"instruction": "Add.", "instances": [{"output": "0"}, {"input": "1 2", "output": "3"}]})"),
      ElementsAre(bare, with_input));
}

TEST(ReadShapes, InstructLabsForms) {
  EXPECT_THAT(
      rows(R"({"system": "S", "user": "U", "assistant": "A", "text": "no"})"),
      ElementsAre(TextRow{"<|system|>\nS\n<|user|>\nU\n<|assistant|>\n", "A<|endoftext|>", "S\nU\nA\n"}));
  for (const char* row :
       {R"({"messages": [], "unmask": true})", R"({"messages": [{"role": "pretraining", "content": "a"}]})"})
    EXPECT_TRUE(std::get<ChatRow>(rows(row).at(0)).unmask);
  EXPECT_THAT(rows(R"({"input_ids": [5, 6], "labels": [-100, 6], "len": 2})"),
              ElementsAre(Example{{5, 6}, {-100, 6}}));
}

TEST(ReadShapes, IdsAloneAreAllTrainedUnlessMasked) {
  EXPECT_THAT(rows(R"({"input_ids": [5, 6]})"), ElementsAre(Example{{5, 6}, {5, 6}}));
  EXPECT_THAT(rows(R"({"input_ids": [5, 6, 1], "completion_mask": [0, 1, 1], "attention_mask": [1, 1, 0]})"),
              ElementsAre(Example{{5, 6}, {-100, 6}}));
}

TEST(ReadShapes, AnswersMayBeOptional) {
  constexpr auto optional = detail::Answers::optional;
  const Json asked = Json::parse(R"({"messages": [{"role": "user", "content": "a"}]})");
  EXPECT_THAT(rows(R"({"question": "a"})", {}, optional), ElementsAre(ChatRow{asked}));
  EXPECT_THAT(rows(R"({"prompt": [{"role": "user", "content": "a"}]})", {}, optional),
              ElementsAre(ChatRow{asked, 1}));
  EXPECT_THAT(rows(R"({"Frage": "a"})", {"prompt=Frage"}, optional), ElementsAre(TextRow{"a", ""}));
  EXPECT_EQ(rows(R"({"instruction": "a"})", {}, optional), rows(R"({"instruction": "a", "output": ""})"));
  EXPECT_EQ(std::get<TextRow>(rows(R"({"system": "S", "user": "U"})", {}, optional).at(0)).completion, "");
  EXPECT_THAT(rows(R"({"question": "a", "text": "b"})", {}, optional), ElementsAre(TextRow{"", "b"}));
  EXPECT_THAT([] { rows(R"({"question": "a"})"); }, refuses_with("unknown row shape"));
}

TEST(ReadShapes, AMalformedRowGivesItsCause) {
  for (const auto& [row, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"title": "a", "text": null})",
            R"("title", "text" (null); the known shapes are input_ids + labels)"},
           {R"({"问题": "a", "id": 1, "My answer": "b"})", "--columns 'question=问题,answer=My answer'"},
           {R"({"prompt": "a", "chosen": "b", "rejected": "c"})", "--columns completion=chosen"},
           {R"({"text": 1.5})", "\"text\" must be a string"},
           {R"({"messages": {}})", "must be a list of turns"},
           {R"({"messages": [7]})", "turn 1"},
           {R"({"messages": [{"role": "judge", "content": "a"}]})",
            R"("judge"; the known roles are system, user)"},
           {R"({"messages": [{"role": "user", "content": null}]})", "has no \"content\""},
           {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "type \"image\""},
           {R"({"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]}]})",
            "arguments"},
           {R"({"messages": [], "unmask": "maybe"})", "\"unmask\" must be true or false"},
           {R"({"prompt": "a", "completion": []})", "\"prompt\" must be a list"},
           {R"({"instruction": "a", "instances": []})", "empty list"},
           {R"({"instruction": "a", "instances": [{"output": "b"}, {}]})", "item 2"},
           {R"({"instruction": ")" + std::string(1 << 16, 'a') + R"(", "instances": [)" +
                repeated("0,", 1024) + "0]}",
            "64 MiB"},
           {R"({"input_ids": [1, 2], "labels": [2]})", "2 items and \"labels\" has 1"},
           {R"({"input_ids": [1, 2], "attention_mask": [1]})", "\"attention_mask\" has 1"},
           {R"({"input_ids": [1, 4294967297], "labels": [1, 2]})", "item 2"},
           {R"({"input_ids": [1, 2], "labels": [-1, 2]})", "-100"}})
    EXPECT_THAT([&text = row] { rows(text); }, refuses_with(cause));
}

TEST(ReadColumns, AMappingChoosesItsShape) {
  const char* row = R"({"messages": [], "input": "Sum?", "Ziel": "72"})";
  EXPECT_EQ(rows(row, {"question=input", " Answer = ziel "}), rows(exchange));
  EXPECT_THAT(rows(row, {"text=Ziel"}), ElementsAre(TextRow{"", "72"}));
  EXPECT_EQ(rows(row, {"instruction=input", "output=Ziel"}),
            rows(R"({"instruction": "Sum?", "output": "72"})"));
  EXPECT_THAT(rows(R"({"prompt": "a", "completion": "b"})", {"prompt=completion", "completion=prompt"}),
              ElementsAre(TextRow{"b", "a"}));
}

TEST(ReadColumns, AWrongMappingShowsTheFix) {
  const auto mapping = [](const std::vector<std::string>& columns) {
    return [columns] { rows(R"({"Frage": "a", "Antwort": "b", "text": "c"})", columns); };
  };
  EXPECT_THAT(mapping({"text=Frge"}), refuses_with("\"Frge\"", "\"Frage\", \"Antwort\"", "text=\"Frage\""));
  EXPECT_THAT(mapping({"prompt=Frage"}), refuses_with("--columns completion=Antwort,prompt=Frage"));
  EXPECT_THAT(mapping({"Frage=prompt"}), refuses_with("did you mean prompt=Frage"));
  EXPECT_THAT(mapping({"promt=Frage"}), refuses_with("did you mean prompt"));
  EXPECT_THAT(mapping({"Frage"}), refuses_with("NAME=COLUMN"));
  EXPECT_THAT(mapping({"text=Frage", "text=Antwort"}), refuses_with("mapped twice"));
  EXPECT_THAT(mapping({"prompt=Frage", "answer=Antwort"}), refuses_with("no row shape has all"));
}

class ReadPublic : public testing::Test {
 protected:
  void SetUp() override { LATHE_SKIP_WITHOUT_PUBLIC_DATA(); }

  static Reading read_case(const std::string& name) { return read_path(public_data("cases/" + name)); }
};

TEST_F(ReadPublic, FilesLoadWithNoOption) {
  for (const auto& [name, count] : {std::pair{"alpaca-format-instructions.json", 1100},
                                    {"alpaca-format-preferences.json", 1100},
                                    {"gsm8k-train.jsonl", 3000},
                                    {"instructlab-legacy-puns.jsonl", 91},
                                    {"instructlab-sdg-messages.jsonl", 28},
                                    {"self-instruct-seed-tasks.jsonl", 175},
                                    {"sharegpt-dummy.json", 500},
                                    {"tinyshakespeare.txt", 5}}) {
    const Reading result = read_path(public_data("data/"s + name));
    EXPECT_EQ(result.rows.size(), count) << name;
    EXPECT_THAT(result.faults, IsEmpty());
    EXPECT_THAT(result.notes, IsEmpty());
  }
}

TEST_F(ReadPublic, LegacyRowsRenderAsInstructLabDid) {
  const fs::path file = public_data("data/instructlab-legacy-puns.jsonl");
  Rows joined = read_path(file).rows;
  for (auto& row : joined)
    row = TextRow{"", std::get<TextRow>(row).prompt + std::get<TextRow>(row).completion};
  EXPECT_EQ(joined, read_path(file, {.columns = {"text=text"}}).rows);
}

TEST_F(ReadPublic, TwinsGiveTheSameRows) {
  const Rows clean = read_case("clean.jsonl").rows, alpaca = read_case("alpaca.jsonl").rows;
  ASSERT_EQ(clean.size(), 6);
  for (const char* twin :
       {"same-bom-crlf.jsonl", "same-array.json", "same-sharegpt.jsonl", "same-parts.jsonl"})
    EXPECT_EQ(read_case(twin).rows, clean) << twin;
  ASSERT_EQ(alpaca.size(), 5);
  for (const char* twin : {"alpaca.csv", "alpaca-semicolon.csv"})
    EXPECT_EQ(read_case(twin).rows, alpaca) << twin;
  const Rows calls = read_case("tool-calls.jsonl").rows;
  EXPECT_EQ(calls, Rows(3, calls.at(0)));
}

TEST_F(ReadPublic, BadRowsAreNamedByLineAndCause) {
  for (const auto& [name, fault, good_rows] :
       {std::tuple{"bad-cut-off.jsonl", "line 6: the file ends inside a JSON string", 5},
        {"bad-unknown-role.jsonl", "line 4: turn 2 of \"messages\": unknown role \"narrator\"", 3},
        {"bad-utf8.jsonl", "line 5: invalid UTF-8: byte 0xE9", 5}}) {
    const Reading result = read_case(name);
    EXPECT_THAT(result.faults, ElementsAre(HasSubstr(fault)));
    EXPECT_EQ(result.rows.size(), good_rows);
  }
  // What is wrong with these shows only once they are tokenised.
  EXPECT_THAT(read_case("bad-no-assistant.jsonl").lines, ElementsAre(1, 2, 3));
  EXPECT_THAT(read_case("bad-answer-truncated.jsonl").lines, ElementsAre(1, 2, 3));
  EXPECT_THAT(read_case("special-token-text.jsonl").lines, ElementsAre(1, 2, 3, 4));
}

}  // namespace
}  // namespace lathe::test::shapes
