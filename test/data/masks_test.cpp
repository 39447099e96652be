// Which tokens of a chat are trained.
#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "data/encoding.hpp"

namespace lathe::encode_test {
namespace {

using Masks = Rows;

TEST_F(Masks, EqualTransformersWithGenerationTagsAndWithout) {
  for (const Json& reference : read_json(test::fixture("data/masks.json"))) {
    const std::string tagged = test::fixture_template(reference["template"]);
    for (const std::string& source : {tagged, test::without_generation_tags(tagged)}) {
      const TextCodec codec = TextModel(reference["tokenizer"].get<std::string>(), source).codec();
      const Encoded rows = load_file(test::fixture("data/chats.jsonl"), codec);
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
  const Texts turns(4096, "Yes.");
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

}  // namespace
}  // namespace lathe::encode_test
