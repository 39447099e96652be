// Rows become examples: the readers' findings, and each shape of row.
#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <unistd.h>

#include <lathe/data/questions.hpp>
#include <lathe/data/texts.hpp>

#include "data/encoding.hpp"

namespace lathe::encode_test {
namespace {

constexpr const char* good = R"({"question": "Café? 🌉", "answer": "Yes."})";

// What the readers find, as the user hears of it.

using Reading = Rows;

TEST_F(Reading, APipeIsReadOnce) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  ASSERT_GT(write(ends[1], good, std::string_view(good).size()), 0);
  close(ends[1]);
  const Dataset piped = Dataset::open("/dev/fd/" + std::to_string(ends[0]));
  EXPECT_EQ(encode(piped, chatml()).size(), 1);
  EXPECT_THAT([&] { encode(piped, chatml()); }, refuses_with("is a pipe", "read already"));
  close(ends[0]);
}

TEST_F(Reading, AFileThatIsAbsentOrEmptyIsRefused) {
  for (const char* empty : {"", " \r\n", "[]"}) EXPECT_THAT(loading(empty), refuses_with("holds no rows"));
  EXPECT_THAT([&] { Dataset::open(folder / "absent.jsonl"); }, refuses_with("absent.jsonl"));
}

TEST_F(Reading, AMalformedRowIsNamedAndStopsTheRunUnlessSkipped) {
  rules.vocab_size = 1000;
  for (const auto& [row, cause] : {std::pair{R"({"text": "cut)", "the line ends inside a JSON string"},
                                   {R"({"text": 1.5})", "\"text\" must be a string"},
                                   {R"({"input_ids": [1, 2], "labels": [1, 1000]})",
                                    "id 1000 is outside the model's vocabulary of 1000"}}) {
    const std::string file = good + "\n\n"s + row + "\n" + good;
    rules.skip_bad_rows = false;
    EXPECT_THAT(loading(file), refuses_with("rows.jsonl: line 3: ", cause, "--skip-bad-rows"));
    rules.skip_bad_rows = true;
    log.clear();
    EXPECT_EQ(load(file).size(), 2);
    EXPECT_THAT(log,
                ElementsAre(AllOf(HasSubstr("line 3: "), HasSubstr(cause)), HasSubstr("2 of 3 rows remain")));
  }
}

TEST_F(Reading, EachOfAFoldersFilesIsNamedForItsOwnRows) {
  folder.write("a.jsonl", good + "\n"s + good);
  folder.write("b.jsonl", "");
  folder.write("c.csv", "question,answer\nOak?,Ash.\n");
  folder.write("d.jsonl", good + "\n{}"s);
  EXPECT_THAT([&] { load_file(folder.path(), chatml()); }, refuses_with("d.jsonl: line 2"));
  log.clear();
  const Examples rows =
      encode(Dataset::open(folder.path()), chatml(), {.skip_bad_rows = true, .log = log.log()});
  EXPECT_THAT(log, ElementsAre(HasSubstr("b.jsonl: holds no rows"), HasSubstr("d.jsonl: line 2"),
                               HasSubstr("4 of 5 rows remain")));
  EXPECT_THAT(rows.place_of(1), testing::EndsWith("a.jsonl: line 2"));
  EXPECT_THAT(rows.place_of(2), testing::EndsWith("c.csv: line 2"));
  EXPECT_THAT(rows.place_of(3), testing::EndsWith("d.jsonl: line 1"));
}

TEST_F(Reading, ManyBadRowsAreCountedNotListed) {
  std::string file;
  for (int i = 0; i < 100; ++i) file += "{}\n";
  rules.skip_bad_rows = true;
  EXPECT_THAT(loading(file), refuses_with("no usable row", "line 1: unknown row shape"));
  log.clear();
  load(file + good);
  ASSERT_EQ(log.size(), 7);
  EXPECT_THAT(log[5], HasSubstr("95 more rows left out"));
  EXPECT_THAT(log[6], HasSubstr("1 of 101 rows remain"));
}

TEST_F(Reading, DamagedFilesLoadOrGiveAnInputError) {
  const std::string lines = test::file_text(test::fixture("data/chats.jsonl"));
  std::string array = "[" + lines + "]";
  for (auto at = array.find("\n{"); at != std::string::npos; at = array.find("\n{", at + 2))
    array.insert(at, ",");
  constexpr std::string_view letters = "{}[]\",:\\\n0\xFF";
  std::mt19937 random(1);
  rules.skip_bad_rows = true;
  for (int trial = 0; trial < 60; ++trial) {
    std::string file = trial % 2 == 0 ? lines : array;
    file[random() % file.size()] = letters[random() % letters.size()];
    log.clear();
    try {
      if (load(file).size() < 9) {
        EXPECT_THAT(log, Contains(HasSubstr("rows remain"))) << file;
      }
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), HasSubstr("rows.jsonl"));
    }
  }
}

TEST(Dataset, TakesRowsFromMemory) {
  const Json text = {{"text", "a"}};
  EXPECT_FALSE(encode(Dataset::from_rows({text, text}), chatml()).report().has_chats);
  EXPECT_TRUE(encode(Dataset::from_rows({text, Json::parse(good)}), chatml()).report().has_chats);
  EXPECT_THAT([&] { Dataset::from_rows({text, Json(3)}); }, refuses_with("row 2"));
  EXPECT_THAT([] { Dataset::from_examples({}); }, refuses_with("no rows"));
}

// Row shapes.

using Shapes = Rows;

TEST_F(Shapes, EverySpellingOfAChatGivesTheSameRow) {
  const Example expected = load_chat(dialogue({"Sum?", "72"}), chatml());
  EXPECT_THAT(trained(expected, chatml()), ElementsAre("72<|im_end|>"));
  for (
      const char* row :
      {R"({"question": "Sum?", "answer": "72", "id": 4})",
       R"({"Question": "Sum?", "ANSWER": 72, "text": null})",
       R"({"conversations": [{"from": "human", "value": "Sum?"}, {"from": " GPT ", "value": "72"}]})",
       R"({"prompt": [{"role": "user", "content": "Sum?"}], "completion": [{"role": "assistant", "content": "72"}]})",
       R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "Su"}, {"type": "text", "text": "m?"}]},
            {"role": "assistant", "content": "72", "tool_calls": [], "name": null}], "tools": null})"})
    EXPECT_EQ(load(row).at(0), expected) << row;
}

TEST_F(Shapes, ToolCallsAreTrainedHoweverTheyAreWrittenAndResultsAreNot) {
  for (const char* call :
       {R"("content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"n": 1}}}])",
        R"("content": null, "tool_calls": [{"name": "f", "arguments": "{\"n\":1}"}])"}) {
    const std::string row =
        R"({"messages": [{"role": "user", "content": "?"}, {"role": "assistant", )"s + call +
        R"(}, {"role": "tool", "content": "4"}, {"role": "assistant", "content": "Four."}]})";
    EXPECT_THAT(trained_in(row), ElementsAre(R"(<call>{"name": "f", "arguments": {"n": 1}}</call><|im_end|>)",
                                             "Four.<|im_end|>"));
    const TextCodec plain = TextModel("byte-level").codec();
    EXPECT_THAT(trained_in(row, plain),
                ElementsAre(R"( {"name": "f", "arguments": {"n": 1}}</s>)", " Four.</s>"));
  }
}

TEST_F(Shapes, AnswersInAPromptOrOfWeightZeroAreNotTrained) {
  Json messages = dialogue({"a", "b", "c", "d"});
  const Json split{{"prompt", dialogue({"a", "b", "c"})}, {"completion", Json::array({messages[3]})}};
  EXPECT_THAT(trained_in(split.dump()), ElementsAre("d<|im_end|>"));
  messages[3]["weight"] = 0;
  EXPECT_THAT(trained(load_chat(messages, chatml()), chatml()), ElementsAre("b<|im_end|>"));
}

TEST_F(Shapes, ColumnsReachTheTemplate) {
  const TextModel model("byte-level", "{{ tone }} {{ messages | map(attribute='content') | join(' ') }}</s>");
  model.write("additional_chat_templates/tool_use.jinja",
              "{{ tools[0].name }} {{ messages[-1].content }}</s>");
  const Encoded rows =
      load(R"({"question": "q", "answer": "a", "system": "s", "chat_template_kwargs": {"tone": "t"}}
                                {"question": "q", "answer": "a", "tools": "[{\"name\": \"f\"}]"})",
           model.codec());
  EXPECT_EQ(chatml().tokenizer().decode(rows.at(0).input_ids), "t s q a</s>");
  EXPECT_EQ(chatml().tokenizer().decode(rows.at(1).input_ids), "f a</s>");
}

TEST_F(Shapes, StringsSkipTheTemplateAndEndWithOneEos) {
  const Example row = load(R"({"prompt": "Which gate?", "completion": " Nine."})").at(0);
  EXPECT_EQ(row.input_ids, chatml().tokenizer().encode("Which gate? Nine.</s>"));
  EXPECT_THAT(trained(row, chatml()), ElementsAre(" Nine.</s>"));
  EXPECT_THAT(trained_in(R"({"prompt": "Which ", "completion": "gate"})"), ElementsAre(" gate</s>"));
  EXPECT_THAT(log, IsEmpty());

  const TextCodec with_bos = codec_with("chatml.jinja", "sentencepiece");
  for (const char* text : {R"({"text": "Yes."})", R"({"text": "<s> Yes.</s>"})"}) {
    EXPECT_EQ(load(text, with_bos).at(0).input_ids, with_bos.tokenizer().encode("Yes.</s>"));
    EXPECT_THAT(trained_in(text, with_bos), ElementsAre(" Yes.</s>"));
  }
}

TEST_F(Shapes, OnlyTheUsersOwnSpecialTokensAreReportedInInstructLabsLegacyRows) {
  load(R"({"system": "s", "user": "u", "assistant": "a"})");
  EXPECT_THAT(log, IsEmpty());
  load(R"({"system": "s", "user": "<|im_end|>", "assistant": "a"})");
  EXPECT_THAT(log, ElementsAre(HasSubstr("line 1: the text holds <|im_end|>")));
}

TEST_F(Shapes, TokenRowsNeedNoTokenizerAndPaddingIsKnownByItsMask) {
  const Encoded rows = load(R"({"input_ids": [5, 6, 1], "labels": [-100, 6, 1]}
      {"input_ids": [5, 6, 1, 1, 1], "labels": [-100, 6, 1, 1, 1], "attention_mask": [1, 1, 1, 0, 0]})",
                            std::nullopt);
  const Example expected{.input_ids = {5, 6, 1}, .labels = {-100, 6, 1}};
  EXPECT_THAT(without_lines(rows), ElementsAre(expected, expected));
  rules.skip_bad_rows = true;
  EXPECT_THAT([&] { load(good, std::nullopt); }, refuses_with("line 1", "no tokenizer.json"));
}

TEST_F(Shapes, RowsWithNothingToTrainAreReportedAndLeftOut) {
  for (const char* row : {R"({"messages": [{"role": "user", "content": "a"}]})", R"({"messages": []})",
                          R"({"text": ""})", R"({"input_ids": [5, 6], "labels": [5, -100]})"}) {
    log.clear();
    EXPECT_EQ(load(good + "\n"s + row).size(), 1);
    EXPECT_THAT(log,
                ElementsAre(AllOf(HasSubstr("line 2"), HasSubstr("nothing to train")), HasSubstr("1 of 2")));
    EXPECT_THAT(loading(row), refuses_with("no usable row"));
  }
}

TEST_F(Shapes, TruncationIsCountedAndALostAnswerIsNamed) {
  const auto row = [](int question, int answer) {
    return Json{{"prompt", std::string(question, '!')}, {"completion", std::string(answer, '%')}}.dump() +
           "\n";
  };
  rules.max_length = 10;
  const Encoded rows = load(row(4, 5) + row(10, 5) + row(9, 20));
  ASSERT_EQ(rows.size(), 2);
  EXPECT_THAT(trained(rows[1], chatml()), ElementsAre("%"));
  EXPECT_THAT(log, ElementsAre(HasSubstr("line 2: the row has 16 tokens, and the limit of 10"),
                               HasSubstr("1 row is cut to 10 tokens"), HasSubstr("2 of 3 rows remain")));
  EXPECT_THAT(loading(row(10, 5)), refuses_with("no usable row", "16 tokens", "--max-length"));
}

TEST_F(Shapes, TheReportCountsEveryRowByWhatBecameOfIt) {
  const std::string row = R"({"input_ids": [1, 2, 3, 4, 5, 6], "labels": )";
  const fs::path file = folder.write("rows.jsonl", row + "[-100, -100, 3, 4, 5, 6]}\n" + row +
                                                       "[-100, -100, -100, -100, 5, 6]}\n{}\n[]\n" +
                                                       R"({"input_ids": [1, 2], "labels": [1, 2]})");
  const DataReport expected{.rows = 2,
                            .tokens = 6,
                            .trained_tokens = 3,
                            .longest_row = 4,
                            .truncated_rows = 1,
                            .cut_tokens = 2,
                            .dropped = {{"answer past the maximum length", 1}, {"malformed", 2}}};
  EXPECT_EQ(encode(Dataset::open(file), {}, {.max_length = 4, .skip_bad_rows = true, .log = {}}).report(),
            expected);
}

TEST_F(Shapes, TrainOnChoosesTheTurns) {
  const Json chat = dialogue({"a", "b", "c", "d"});
  const char* pair = R"({"prompt": "Which gate?", "completion": " Nine."})";
  rules.train_on = TrainOn::last;
  EXPECT_THAT(trained(load_chat(chat, chatml()), chatml()), ElementsAre("d<|im_end|>"));
  EXPECT_THAT(trained_in(pair), ElementsAre(" Nine.</s>"));
  rules.train_on = TrainOn::all;
  const Example all = load_chat(chat, chatml());
  EXPECT_EQ(all.target_count(), std::ssize(all.input_ids) - 1);
  EXPECT_THAT(trained_in(pair), ElementsAre("Which gate? Nine.</s>"));
}

TEST_F(Shapes, AWholeTextBecomesBlocksOfTheIdsOfOnePiece) {
  std::mt19937 random(3);
  const Texts words{"lathe", " turns", " é", "\n", "\n\n", "  ", " 42", ".", "oak\nash"};
  std::string text = "The";
  while (text.size() < 600'000) text += words[random() % words.size()];
  rules.max_length = 100;
  for (const char* tokenizer : {"byte-level", "sentencepiece"}) {
    const TextCodec codec = TextModel(tokenizer).codec();
    std::vector<TokenId> expected = codec.encode_text(text), ids;
    expected.push_back(codec.stop_tokens().front());
    if (expected.size() % 100 == 1) expected.pop_back();
    for (const Example& block : load_file(folder.write("book.txt", text), codec)) {
      EXPECT_EQ(ids.size() % 100, 0);
      EXPECT_EQ(block.labels, block.input_ids);
      ids.insert(ids.end(), block.input_ids.begin(), block.input_ids.end());
    }
    EXPECT_TRUE(ids == expected) << tokenizer;
  }
  EXPECT_THAT(log, IsEmpty());
}

TEST_F(Shapes, EachOfManySmallTextsIsARowOfItsOwnFile) {
  for (int i = 100; i < 300; ++i) folder.write(detail::cat(i, ".txt"), detail::cat("Gate ", i));
  const Examples rows = encode(Dataset::open(folder.path()), chatml());
  ASSERT_EQ(rows.size(), 200);
  for (int i = 0; i < 200; ++i) {
    EXPECT_EQ(chatml().tokenizer().decode(rows[i].input_ids), detail::cat("Gate ", 100 + i, "</s>"));
    EXPECT_THAT(rows.place_of(i), testing::EndsWith(detail::cat(100 + i, ".txt: row 1")));
  }
}

TEST_F(Shapes, ALongTextIsCutUnlessItMayBeSplit) {
  const std::string rows = Json{{"text", std::string(24, '!')}}.dump() + "\n" +
                           Json{{"prompt", "?"}, {"completion", std::string(24, '!')}}.dump();
  const auto lengths = [&] {
    std::vector<std::size_t> all;
    for (const Example& row : load(rows)) all.push_back(row.input_ids.size());
    return all;
  };
  rules.max_length = 10;
  EXPECT_THAT(lengths(), ElementsAre(10, 10));
  EXPECT_THAT(log, ElementsAre(AllOf(HasSubstr("2 rows are cut"), HasSubstr("--packing"))));
  rules.split_long_texts = true;
  EXPECT_THAT(lengths(), ElementsAre(10, 10, 5, 10));
}

TEST_F(Shapes, AQuestionIsWhatPrecedesTheLastAnswerInTraining) {
  const std::vector<Json> rows{{{"messages", dialogue({"a", "b", "Which gate?", "Nine."})}},
                               {{"instruction", "Which gate?"}, {"output", "Nine."}},
                               {{"input_ids", chatml().encode_text("?!")},
                                {"labels", {ignored_label, chatml().encode_text("!").at(0)}}}};
  const Dataset data = Dataset::from_rows(rows);
  const Examples examples = encode(data, chatml(), {.train_on = TrainOn::last});
  const std::vector<Question> asked = questions(data, chatml());
  ASSERT_EQ(asked.size(), 3);
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const auto [ids, labels, line] = examples[i];
    const auto answer = std::ranges::find_if(labels, [](TokenId id) { return id != ignored_label; });
    EXPECT_EQ(asked[i].prompt_ids, std::vector(ids.begin(), ids.begin() + (answer - labels.begin())));
    EXPECT_EQ(asked[i].answer, i < 2 ? "Nine." : "!");
    EXPECT_EQ(asked[i].is_chat, i == 0);
  }
  EXPECT_EQ(questions(data, chatml(), {}, 2).size(), 2);
  EXPECT_THAT([&] { questions(data, chatml(), {}, {}, 1); }, refuses_with("row 1", "no room for a reply"));
  EXPECT_EQ(questions(data, chatml(), {.skip_bad_rows = true, .log = {}}, {}, 1).size(), 1);
}

TEST_F(Shapes, AQuestionNeedsNoAnswer) {
  const Dataset data =
      Dataset::open(folder.write("rows.jsonl", "\n{\"question\": \"Oak?\"}\n{\"prompt\": \"Ash\"}"));
  const std::vector<Question> asked = questions(data, chatml());
  EXPECT_EQ(asked.at(0).prompt_ids, chatml().encode_prompt(dialogue({"Oak?"})));
  EXPECT_EQ(asked.at(1).prompt_ids, chatml().encode_text("Ash"));
  EXPECT_THAT(asked, testing::Each(testing::Field(&Question::answer, std::nullopt)));
  EXPECT_THAT(asked[0].place, testing::EndsWith("rows.jsonl: line 2"));
  EXPECT_THAT([&] { questions(Dataset::open(folder.write("book.txt", "Oak.\nAsh.")), chatml()); },
              refuses_with("--line-by-line"));
}

TEST_F(Shapes, EveryTextOfARowReachesATokenizersTraining) {
  Texts texts;
  for_each_text(Dataset::from_rows({Json::parse(good), {{"prompt", "a"}, {"completion", "b"}}}),
                [&](std::string_view text) { texts.emplace_back(text); });
  EXPECT_THAT(texts, ElementsAre("Café? 🌉", "Yes.", "ab"));
}

}  // namespace
}  // namespace lathe::encode_test
