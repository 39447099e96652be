#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <unistd.h>

#include <lathe/data/encode.hpp>
#include <lathe/io/hub.hpp>

#include "data/helpers.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe {
namespace {

using namespace std::string_literals;
using test::dialogue;
using test::LogLines;
using test::refuses_with;
using test::TextModel;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Examples = std::vector<Example>;
using Texts = std::vector<std::string>;

TextCodec codec_with(const std::string& template_name, std::string_view tokenizer = "byte-level") {
  return TextModel(tokenizer, test::without_generation_tags(test::fixture_template(template_name))).codec();
}

const TextCodec& chatml() {
  static const TextCodec codec = codec_with("chatml.jinja");
  return codec;
}

/// The text of each run of trained tokens.
Texts trained(const Example& example, const TextCodec& codec) {
  Texts runs;
  const auto& labels = example.labels;
  for (auto end = labels.begin();;) {
    const auto begin = std::find_if(end, labels.end(), [](TokenId id) { return id != ignored_label; });
    if (begin == labels.end()) return runs;
    end = std::find(begin, labels.end(), ignored_label);
    runs.push_back(codec.tokenizer().decode({begin, end}));
  }
}

Examples without_lines(Examples examples) {
  for (Example& example : examples) example.line = 0;
  return examples;
}

class Rows : public testing::Test {
 protected:
  Examples load_file(const fs::path& path, const std::optional<TextCodec>& codec) {
    rules.log = log.log();
    return encode(Dataset::open(path, {.skip_bad_rows = rules.skip_bad_rows, .log = rules.log}), codec,
                  rules);
  }

  Examples load(std::string_view bytes, const std::optional<TextCodec>& codec = chatml()) {
    return load_file(folder.write("rows.jsonl", bytes), codec);
  }

  Example load_chat(const Json& messages, const TextCodec& codec) {
    return load(Json{{"messages", messages}}.dump(), codec).at(0);
  }

  Texts trained_in(std::string_view row, const TextCodec& codec = chatml()) {
    return trained(load(row, codec).at(0), codec);
  }

  auto loading(std::string bytes) {
    return [this, bytes = std::move(bytes)] { load(bytes); };
  }

  test::TempDir folder;
  LogLines log;
  EncodeRules rules{.max_length = 4096};
};

constexpr const char* good = R"({"question": "Café? 🌉", "answer": "Yes."})";

// Reading files.

using Reading = Rows;

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text)
    for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8})
      bytes += static_cast<char>(unit >> shift);
  return bytes;
}

TEST_F(Reading, EveryWayOfSavingGivesTheSameRowsAtTheirTrueLines) {
  const std::string row = good, indented = Json::parse(row).dump(2);
  const std::u16string wide = uR"({"question": "Café? 🌉", "answer": "Yes."})";
  const Examples expected = without_lines(load(row + "\n" + row + "\n"));
  const std::vector<std::pair<std::string, int>> files{{"\xEF\xBB\xBF" + row + "\r\n \t\r\n\r\n" + row, 4},
                                                       {"\xEF\xBB\xBF" + row + "\n\xEF\xBB\xBF" + row, 2},
                                                       {row + "\r" + row + "\r", 2},
                                                       {"[" + row + "," + row + "]", 1},
                                                       {"\n[\n" + indented + ",\n" + indented + "\n]\n", 7},
                                                       {indented + "\n" + indented, 5},
                                                       {utf16(u"\uFEFF" + wide + u"\r\n" + wide, false), 2},
                                                       {utf16(u"\uFEFF" + wide + u"\r\n" + wide, true), 2},
                                                       {utf16(wide + u"\n" + wide, false), 2}};
  for (const auto& [bytes, second_line] : files) {
    const Examples examples = load(bytes);
    EXPECT_EQ(without_lines(examples), expected) << bytes;
    EXPECT_EQ(examples.back().line, second_line) << bytes;
  }
  EXPECT_THAT(log, IsEmpty());
}

TEST_F(Reading, ReadsAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  ASSERT_GT(write(ends[1], good, std::string_view(good).size()), 0);
  close(ends[1]);
  EXPECT_EQ(Dataset::open("/dev/fd/" + std::to_string(ends[0])).size(), 1);
  close(ends[0]);
}

TEST_F(Reading, RefusesOtherFormatsByName) {
  rules.skip_bad_rows = true;
  EXPECT_THAT(loading("question,answer\na,b\n"), refuses_with("rows.jsonl", "CSV", "JSON Lines"));
  EXPECT_THAT(loading("\x1F\x8B\x08"), refuses_with("gzip"));
  EXPECT_THAT(loading("```json\n[]\n```"), refuses_with("Markdown"));
  EXPECT_THAT(loading("PAR1...."), refuses_with("Parquet"));
  EXPECT_THAT(loading("version https://git-lfs.github.com/spec/v1\n"), refuses_with("Git LFS"));
  for (const char* empty : {"", " \r\n", "[]"}) EXPECT_THAT(loading(empty), refuses_with("holds no rows"));
  EXPECT_THAT([&] { Dataset::open(folder / "absent.jsonl"); }, refuses_with("absent.jsonl"));
}

TEST_F(Reading, AMalformedRowIsNamedAndStopsTheRunUnlessSkipped) {
  const std::vector<std::pair<std::string, std::string>> rows{
      {R"({"text": "cut)", "the line ends inside a JSON string"},
      {R"({"text": "cut")", "the line ends inside a JSON value"},
      {R"({'text': 'python'})", "invalid JSON at column 2"},
      {"{\"text\": \"caf\xE9\"}", "invalid UTF-8: byte 0xE9"},
      {"{\"text\": " + std::string(100000, '['), "nested"},
      {R"({"text": "a",})", "a comma too many"},
      {R"({"text": "a"}{"text": "b"})", "column 14: unexpected '{'"},
      {"// notes", "no comments"},
      {"42", "must be a JSON object"},
      {R"({"title": "a", "text": null})",
       R"("title", "text" (null); the known shapes are input_ids + labels)"},
      {R"({"text": 1.5})", "\"text\" must be a string"},
      {R"({"messages": {}})", "must be a list of turns"},
      {R"({"messages": [7]})", "turn 1"},
      {R"({"messages": [{"role": "judge", "content": "a"}]})",
       R"("judge"; the known roles are system, user)"},
      {R"({"messages": [{"role": "user", "content": null}]})", "has no \"content\""},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "type \"image\""},
      {R"({"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]}]})",
       "arguments"},
      {R"({"messages": [], "unmask": true})", "\"unmask\" is not supported"},
      {R"({"prompt": "a", "completion": []})", "\"prompt\" must be a list"},
      {R"({"input_ids": [1, 2], "labels": [2]})", "2 items and \"labels\" has 1"},
      {R"({"input_ids": [1, 4294967297], "labels": [1, 2]})", "item 2"},
      {R"({"input_ids": [1, 2], "labels": [-1, 2]})", "-100"},
      {R"({"input_ids": [1, 2], "labels": [1, 1000]})", "id 1000 is outside the model's vocabulary of 1000"}};
  rules.vocab_size = 1000;
  for (const auto& [row, cause] : rows) {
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

TEST_F(Reading, ABadFirstLineSpoilsNoOther) {
  rules.skip_bad_rows = true;
  for (const char* first : {R"({"text": "cut)", "{", "# notes"})
    EXPECT_EQ(load(first + "\n"s + good + "\n" + good).size(), 2) << first;
}

TEST_F(Reading, FaultsInAnArrayAreNamedByTrueLine) {
  EXPECT_THAT(loading("[\n"s + good + ",\n{\n\"text\":\noops\n}]"), refuses_with("line 3: ", "at line 5"));
  EXPECT_THAT(loading("["s + good + ",{}," + good + "]"), refuses_with("line 1 (row 2)"));
  EXPECT_THAT(loading("[\n"s + good + ",\n" + good + "\n"), refuses_with("line 3", "closing bracket"));
  EXPECT_THAT(loading("[\n"s + good + ",\n{\"text\": \"cu"), refuses_with("line 3", "file ends inside"));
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

TEST(Dataset, SplitsIntoDisjointPartsBySeed) {
  Examples examples;
  for (TokenId id = 0; id < 20; ++id) examples.push_back({.input_ids = {0, id}, .labels = {0, id}});
  const Dataset all = Dataset::from_examples(examples);
  const auto ids = [](const Dataset& part) {
    std::vector<TokenId> result;
    for (const Example& example : encode(part, std::nullopt)) result.push_back(example.labels[1]);
    return result;
  };
  const auto [rest, held_out] = all.split(5, 1);
  std::vector<TokenId> both;
  std::ranges::merge(ids(rest), ids(held_out), std::back_inserter(both));
  EXPECT_EQ(both, ids(all));
  EXPECT_EQ(held_out.size(), 5);
  EXPECT_EQ(ids(all.split(5, 1).second), ids(held_out));
  EXPECT_NE(ids(all.split(5, 2).second), ids(held_out));
  EXPECT_THAT([&] { all.split(20, 1); }, refuses_with("20 of 20"));
}

TEST(Dataset, TakesRowsFromMemory) {
  const Json text = {{"text", "a"}};
  EXPECT_FALSE(Dataset::from_rows({text, text}).has_chats());
  EXPECT_TRUE(Dataset::from_rows({text, Json::parse(good)}).has_chats());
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
  const Examples rows =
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

TEST_F(Shapes, TokenRowsNeedNoTokenizerAndPaddingIsKnownByItsMask) {
  const Examples rows = load(R"({"input_ids": [5, 6, 1], "labels": [-100, 6, 1]}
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
  const Examples rows = load(row(4, 5) + row(10, 5) + row(9, 20));
  ASSERT_EQ(rows.size(), 2);
  EXPECT_THAT(trained(rows[1], chatml()), ElementsAre("%"));
  EXPECT_THAT(log, ElementsAre(HasSubstr("line 2: the row has 16 tokens, and the limit of 10"),
                               HasSubstr("1 row is cut to 10 tokens"), HasSubstr("2 of 3 rows remain")));
  EXPECT_THAT(loading(row(10, 5)), refuses_with("no usable row", "16 tokens", "--max-length"));
}

// Masks.

using Masks = Rows;

TEST_F(Masks, EqualTransformersWithGenerationTagsAndWithout) {
  for (const Json& reference : read_json(test::fixture("data/masks.json"))) {
    const std::string tagged = test::fixture_template(reference["template"]);
    for (const std::string& source : {tagged, test::without_generation_tags(tagged)}) {
      const TextCodec codec = TextModel(reference["tokenizer"].get<std::string>(), source).codec();
      const Examples rows = load_file(test::fixture("data/chats.jsonl"), codec);
      ASSERT_EQ(rows.size(), reference["rows"].size());
      for (std::size_t i = 0; i < rows.size(); ++i) {
        SCOPED_TRACE(detail::cat(reference["tokenizer"], reference["template"], " line ", i + 1));
        Example expected{.input_ids = reference["rows"][i]["ids"]};
        for (const char bit : reference["rows"][i]["mask"].get<std::string>())
          expected.labels.push_back(bit == '1' ? expected.input_ids[expected.labels.size()] : ignored_label);
        if (reference["tokenizer"] == "sentencepiece" &&
            expected.input_ids[0] != 0) {  // transformers omits BOS
          expected.input_ids.insert(expected.input_ids.begin(), 0);
          expected.labels.insert(expected.labels.begin(), ignored_label);
        }
        EXPECT_EQ(rows[i].input_ids, expected.input_ids);
        EXPECT_EQ(trained(rows[i], codec), trained(expected, codec));
        EXPECT_EQ(rows[i].labels, expected.labels);
      }
    }
  }
}

TEST_F(Masks, RandomChatsFullOfMarkersTrainExactlyTheirAnswers) {
  const Texts pieces{"<|im_end|>",
                     "<|im_start|>assistant\n",
                     "</s>",
                     "<s>",
                     "\nAssistant:",
                     "[/ASK]",
                     "### assistant\n",
                     "Yes.",
                     " ",
                     "\n",
                     "é",
                     "~1^0;",
                     "<|im_",
                     "end|>"};
  struct Style {
    TextCodec codec;
    std::string before, after;
  };
  const std::vector<Style> styles{{chatml(), "", "<|im_end|>"},
                                  {codec_with("chatml.jinja", "sentencepiece"), "", "<|im_end|>"},
                                  {codec_with("headerless.jinja"), " ", "</s>"},
                                  {TextModel("sentencepiece").codec(), " ", "</s>"}};
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const auto& [codec, before, after] = styles[trial % styles.size()];
    Texts turns(2 * (1 + random() % 3)), answers;
    for (std::size_t i = 0; i < turns.size(); ++i) {
      for (auto count = random() % 5; count > 0; --count) turns[i] += pieces[random() % pieces.size()];
      if (i % 2 == 1) answers.push_back(detail::cat(before, turns[i], after));
    }
    const auto specials = [&, &tokenizer = codec.tokenizer()](const Example& row) {
      return std::ranges::count_if(row.input_ids, [&](TokenId id) { return tokenizer.is_special(id); });
    };
    const Example row = load_chat(dialogue(turns), codec);
    EXPECT_EQ(trained(row, codec), answers) << dialogue(turns);
    EXPECT_EQ(specials(row), specials(load_chat(dialogue(Texts(turns.size(), "a")), codec)))
        << dialogue(turns);
  }
}

TEST_F(Masks, ThePromptIsExactlyWhatPrecedesTheAnswer) {
  for (const char* tokenizer : {"byte-level", "sentencepiece"}) {
    std::vector<TextCodec> codecs{TextModel(tokenizer).codec()};
    for (const auto& file : fs::directory_iterator(test::fixture("data/templates")))
      codecs.push_back(codec_with(file.path().filename(), tokenizer));
    for (const TextCodec& codec : codecs) {
      const Example row = load_chat(dialogue({"Which gate?", "Gate nine."}), codec);
      const auto answer = std::ranges::find_if(row.labels, [](TokenId id) { return id != ignored_label; });
      EXPECT_EQ(codec.encode_prompt(dialogue({"Which gate?"})),
                std::vector(row.input_ids.begin(), row.input_ids.begin() + (answer - row.labels.begin())));
      EXPECT_THAT(codec.stop_tokens(), Contains(*(answer + row.target_count() - 1)));
    }
  }
}

TEST_F(Masks, GenerationTagsMayLeaveOutTurnsButAddNoHeaderOrNewline) {
  const TextCodec codec = TextModel("byte-level", R"({% for m in messages %}
{% set turn = '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' %}
{% if loop.last %}{% generation %}{{ turn }}{% endgeneration %}{% else %}{{ turn }}{% endif %}
{% endfor %})")
                              .codec();
  EXPECT_THAT(trained(load_chat(dialogue({"a", "b", "c", "d"}), codec), codec), ElementsAre("d<|im_end|>"));
}

TEST_F(Masks, APromptThatOpensAThoughtDoesNotHideTheAnswer) {
  const TextCodec codec = TextModel("byte-level",
                                    "{% for m in messages %}{{ m.role }}:{{ m.content }}</s>{% endfor %}"
                                    "{% if add_generation_prompt %}assistant:<think>{% endif %}")
                              .codec();
  EXPECT_THAT(trained(load_chat(dialogue({"a", "<b>", "c", "<think>d"}), codec), codec),
              ElementsAre("<b></s>", "<think>d</s>"));
}

TEST_F(Masks, ALongChatTakesFewRenderings) {
  rules.max_length = 1 << 20;
  const Texts turns(4 * detail::Tracer::max_renderings, "Yes.");
  EXPECT_EQ(trained(load_chat(dialogue(turns), chatml()), chatml()),
            Texts(turns.size() / 2, "Yes.<|im_end|>"));
}

TEST_F(Masks, WhatATemplateDropsOrRefusesIsReported) {
  const TextCodec codec = TextModel("byte-level", R"({% for m in messages if m.role != 'system' %}
{% if m.content == 'no' %}{{ raise_exception('Never say no') }}{% endif %}{{ m.content }}</s>{% endfor %})")
                              .codec();
  EXPECT_THAT(trained_in(R"({"tools": [{"name": "f"}], "messages": [{"role": "system", "content": "s"},
      {"role": "user", "content": "q"}, {"role": "assistant", "tool_calls": [{"name": "f"}]},
      {"role": "assistant", "content": "a"}]})",
                         codec),
              ElementsAre("a</s>"));
  EXPECT_THAT(
      log, ElementsAre(HasSubstr("line 1: the chat template leaves out the list of tools, turn 1 (system), "
                                 "the tool calls of turn 3")));
  EXPECT_THAT([&] { load_chat(dialogue({"q", "no"}), codec); }, refuses_with("line 1", "Never say no"));
}

TEST_F(Masks, AnAnswerThatNoTokenEndsIsReported) {
  const TextCodec codec =
      TextModel("byte-level", "{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}").codec();
  EXPECT_THAT(trained(load_chat(dialogue({"?", "1", "</s>", "2"}), codec), codec), ElementsAre("1", "2"));
  EXPECT_THAT(log, Contains(HasSubstr("does not learn to stop")));
}

// Public templates and data.

class PublicCases : public Rows {
 protected:
  void SetUp() override { LATHE_SKIP_WITHOUT_PUBLIC_DATA(); }

  Examples load_case(const std::string& name, const TextCodec& codec) {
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
  const Examples clean = load_case("clean.jsonl", codec);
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
  const Examples rows = without_lines(load_case("tool-calls.jsonl", codec));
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
  const Examples rows = load_case("special-token-text.jsonl", codec);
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

TEST_F(PublicCases, ShareGptAndInstructLabFilesLoadWhole) {
  EXPECT_EQ(load_file(test::public_data("data/sharegpt-dummy.json"), chatml()).size(), 500);
  EXPECT_EQ(load_file(test::public_data("data/instructlab-sdg-messages.jsonl"), chatml()).size(), 28);
  EXPECT_THAT(log, IsEmpty());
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
}  // namespace lathe
