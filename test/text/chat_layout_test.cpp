// Which tokens of a chat are trained under each setting. test/data checks the default against transformers.
#include <algorithm>
#include <cstddef>
#include <future>
#include <string>
#include <tuple>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/text/codec.hpp>

#include "data/helpers.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::detail::chat_layout_test {
namespace {

using test::refuses_with;
using test::TextModel;
using testing::Contains;
using testing::ElementsAre;
using testing::EndsWith;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using Texts = std::vector<std::string>;

/// From roles and contents in turn.
Json chat_of(const Texts& parts) {
  Json messages = Json::array();
  for (std::size_t i = 0; i < parts.size(); i += 2) messages.push_back(make_message(parts[i], parts[i + 1]));
  return {{"messages", standard_messages(messages)}};
}

Json two_rounds() {
  return chat_of({"system", "Be brief.", "user", "Why?", "assistant", "Because.", "user", "Is it </s> so?",
                  "assistant", "It is."});
}

TextLayout lay_out(const TextCodec& codec, const Json& chat, const TrainedTurns& turns = {}) {
  return ChatLayout::for_training(model_text(codec).format(chat), codec.tokenizer(), chat, turns);
}

Texts trained(const TextLayout& layout) {
  Texts texts;
  for (const auto [begin, end] : layout.trained) texts.push_back(layout.text.substr(begin, end - begin));
  return texts;
}

TextCodec chatml() { return TextModel("byte-level", test::fixture_template("chatml.jinja")).codec(); }

/// The name of a file in test/fixtures/data/templates, or of a model's in the public data, and a tokenizer.
class EveryTemplate : public testing::TestWithParam<std::tuple<std::string, const char*>> {
 protected:
  void SetUp() override {
    if (is_public()) {
      LATHE_SKIP_WITHOUT_PUBLIC_DATA();
    }
  }

  static std::string name() { return std::get<0>(GetParam()); }
  static bool is_public() { return name().find('-') != std::string::npos; }

  static TextCodec open_codec() {
    const std::string file = name() + ".jinja";
    const std::string source = is_public() ? test::file_text(test::public_data("data/chat-templates/" + file))
                                           : test::fixture_template(file);
    return TextModel(std::get<1>(GetParam()), source).codec();
  }
};

TEST_P(EveryTemplate, SettingsChangeLabelsAndNeverIds) {
  const TextCodec codec = open_codec();
  const ModelText& text = model_text(codec);
  const TextLayout answers = lay_out(codec, two_rounds());
  const TextLayout last = lay_out(codec, two_rounds(), {.train_on = TrainOn::last});
  const TextLayout unmasked = lay_out(codec, two_rounds(), {.unmask = true});
  const TextLayout all = lay_out(codec, two_rounds(), {.train_on = TrainOn::all});

  const Texts spans = trained(answers);
  ASSERT_THAT(spans, ElementsAre(HasSubstr("Because."), HasSubstr("It is.")));
  EXPECT_THAT(trained(last), ElementsAre(spans[1]));
  EXPECT_THAT(trained(unmasked), ElementsAre("Why?", spans[0], "Is it </s> so?", spans[1]));

  auto [ids, labels] = text.encode(all);
  for (const TextLayout* layout : {&answers, &last, &unmasked}) EXPECT_EQ(text.encode(*layout).ids, ids);
  if (std::string(std::get<1>(GetParam())) == "sentencepiece") ids.front() = ignored_label;  // its BOS
  EXPECT_EQ(labels, ids);
}

TEST_P(EveryTemplate, UnmaskTakesInToolResults) {
  const TextCodec codec = open_codec();
  Json chat = chat_of({"user", "Tide?", "assistant", "", "tool", "2.4 m", "assistant", "High."});
  chat["messages"][1]["tool_calls"] = standard_tool_calls(R"([{"id": "call00001", "name": "tide"}])");
  chat["messages"][2]["tool_call_id"] = "call00001";
  const TextLayout layout = lay_out(codec, chat, {.unmask = true});
  if (layout.text.find("2.4 m") != std::string::npos) {
    EXPECT_THAT(trained(layout), Contains("2.4 m"));
  } else {
    EXPECT_THAT(layout.findings, Contains(Field(&Finding::text, HasSubstr("turn 3 (tool)"))));
  }
  EXPECT_THAT(trained(lay_out(codec, chat, {.train_on = TrainOn::last})), ElementsAre(HasSubstr("High.")));
}

TEST_P(EveryTemplate, APretrainingTurnIsAlwaysTrained) {
  const TextCodec codec = open_codec();
  const TextLayout expected = lay_out(
      codec, chat_of({"system", "Be brief.", "user", "Why?", "assistant", "Because."}), {.unmask = true});
  for (const char* text : {"<|user|>\nWhy?\n<|assistant|>\nBecause.",
                           "<|start_of_role|>user<|end_of_role|>Why?<|end_of_text|>\n"
                           "<|start_of_role|>assistant<|end_of_role|>Because.<|end_of_text|>\n"}) {
    const TextLayout layout = lay_out(codec, chat_of({"system", "Be brief.", "pretraining", text}));
    EXPECT_EQ(layout.text, expected.text);
    EXPECT_EQ(layout.trained, expected.trained);
  }

  const TextLayout alone = lay_out(codec, chat_of({"pretraining", "Oak is hard."}));
  EXPECT_EQ(alone.text, "Oak is hard.</s>");
  EXPECT_THAT(trained(alone), ElementsAre(alone.text));
  const TextLayout after_system =
      lay_out(codec, chat_of({"system", "Be brief.", "pretraining", "Oak is hard."}));
  EXPECT_THAT(trained(after_system), ElementsAre(alone.text));
  EXPECT_THAT(after_system.findings, Contains(Field(&Finding::text, HasSubstr("as plain text"))));
}

TEST_P(EveryTemplate, ThreadsShareOneCodec) {
  const TextCodec codec = open_codec();
  const auto label = [&] {
    std::vector<std::vector<TokenId>> rows;
    for (int i = 0; i < 8; ++i) {
      const Json chat = chat_of({"user", cat("Is ", i, " odd?"), "assistant", cat(i % 2 == 1)});
      rows.push_back(model_text(codec).encode(lay_out(codec, chat)).labels);
    }
    return rows;
  };
  auto first = std::async(std::launch::async, label), second = std::async(std::launch::async, label);
  const auto rows = first.get();
  EXPECT_EQ(second.get(), rows);
  EXPECT_EQ(label(), rows);
}

INSTANTIATE_TEST_SUITE_P(
    , EveryTemplate,
    testing::Combine(testing::Values("chatml", "thinking", "promptless", "HuggingFaceTB-SmolLM3-3B",
                                     "Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3",
                                     "ibm-granite-granite-3.3-2B-Instruct", "instructlab-granite-7b-lab",
                                     "meta-llama-Llama-3.1-8B-Instruct", "meta-llama-Llama-3.2-3B-Instruct",
                                     "mistralai-Mistral-Nemo-Instruct-2407"),
                     testing::Values("byte-level", "sentencepiece")),
    [](const auto& test) {
      std::string name = cat(std::get<0>(test.param), '_', std::get<1>(test.param));
      std::ranges::replace_if(name, [](char c) { return c == '-' || c == '.'; }, '_');
      return name;
    });

TEST(TrainedTurns, FollowPromptsWeightsAndRoles) {
  Json chat = two_rounds();
  const auto chosen = [&](const TrainedTurns& turns) {
    return join(choose_turns(chat["messages"], turns), "");
  };
  EXPECT_EQ(chosen({}), "00101");
  EXPECT_EQ(chosen({.prompt_turns = 3}), "00001");
  EXPECT_EQ(chosen({.prompt_turns = 3, .train_on = TrainOn::all}), "11111");
  EXPECT_EQ(chosen({.unmask = true}), "01111");
  EXPECT_EQ(chosen({.train_on = TrainOn::last, .unmask = true}), "00001");
  chat["messages"][4]["weight"] = 0;
  EXPECT_EQ(chosen({.train_on = TrainOn::last}), "00100");
  EXPECT_FALSE(has_trained_turn(chat, {.prompt_turns = 3}));

  const Json question = chat_of({"system", "Be brief.", "user", "Why?"});
  EXPECT_FALSE(has_trained_turn(question, {}));
  EXPECT_TRUE(has_trained_turn(question, {.unmask = true}));
  EXPECT_TRUE(has_trained_turn(question, {.train_on = TrainOn::all}));
  EXPECT_FALSE(has_trained_turn(chat_of({}), {.train_on = TrainOn::all}));
}

TEST(Pretraining, ATemplateThatKnowsTheRoleGetsIt) {
  const TextCodec codec = TextModel("byte-level", R"({% for m in messages %}{% if m.role == 'pretraining' %}
{{- '<|pretrain|>' + m.content + '<|endoftext|><|/pretrain|>' }}
{%- else %}{{ m.role + ': ' + m.content + '<|endoftext|>' }}{% endif %}{% endfor %})")
                              .codec();
  const TextLayout layout = lay_out(codec, chat_of({"system", "Hi.", "pretraining", "Why?<|assistant|>So."}));
  EXPECT_EQ(layout.text, "system: Hi.<|endoftext|>Why?<|assistant|>So.<|endoftext|>");
  EXPECT_THAT(trained(layout), ElementsAre("Why?<|assistant|>So.<|endoftext|>"));
  EXPECT_THAT(layout.plain, IsEmpty());
  EXPECT_THAT(layout.findings, IsEmpty());
}

TEST(Pretraining, AnEmptyTurnTrainsNothing) {
  EXPECT_THAT(lay_out(chatml(), chat_of({"pretraining", " "})).trained, IsEmpty());
}

TEST(ChatLayout, FindsTheTurnsOfALongChatWithTools) {
  Texts parts{"user", "Go."};
  for (int round = 0; round < 1500; ++round)
    parts.insert(parts.end(), {"assistant", "Next.", "tool", "Done."});
  const Texts answers = trained(lay_out(chatml(), chat_of(parts)));
  EXPECT_EQ(answers.size(), 1500U);
  EXPECT_THAT(answers, testing::Each("Next.<|im_end|>"));
}

TEST(ChatLayout, BoundsTheWorkForOneChat) {
  EXPECT_THAT([] { standard_messages(Json::array_t(max_chat_turns + 1)); },
              refuses_with("20001 turns", "limit"));

  // Each rendering is within the limit, and white space that varies makes each answer need one.
  const TextCodec slow = TextModel("byte-level",
                                   "{% set s = 'a' * 1000 * 1000 %}{% for i in range(999) %}"
                                   "{% set same = s == s %}{% endfor %}"
                                   "{% for m in messages %}{{ m.content }}</s>{% endfor %}")
                             .codec();
  Texts parts;
  for (int round = 0; round < 20; ++round)
    parts.insert(parts.end(), {"user", round % 2 == 0 ? "a " : "a\n", "assistant", "b"});
  EXPECT_THAT(trained(lay_out(slow, chat_of({"user", "a", "assistant", "b"}))),
              ElementsAre(EndsWith("b</s>")));
  EXPECT_THAT([&] { lay_out(slow, chat_of(parts)); }, refuses_with("steps to find the turns of one chat"));
}

}  // namespace
}  // namespace lathe::detail::chat_layout_test
