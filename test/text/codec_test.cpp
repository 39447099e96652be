#include <algorithm>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/text/codec.hpp>

#include "data/helpers.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe {
namespace {

using test::dialogue;
using test::refuses_with;
using test::TextModel;
using testing::ElementsAre;

std::string prompt_text(const TextCodec& codec, const Json& messages = dialogue({"Hi"})) {
  return codec.tokenizer().decode(codec.encode_prompt(messages));
}

std::vector<std::string> stop_texts(const TextCodec& codec) {
  std::vector<std::string> texts;
  for (const TokenId id : codec.stop_tokens()) texts.emplace_back(codec.tokenizer().token(id));
  return texts;
}

TEST(TextCodec, AFolderWithNoTokenizerHasNone) { EXPECT_FALSE(TextCodec::open(test::TempDir().path())); }

TEST(TextCodec, AModelWithNoTemplateGetsThePlainOne) {
  const TextCodec codec = TextModel("byte-level").codec();
  Json messages = dialogue({"Hi", "Hello", "Bye"});
  messages.insert(messages.begin(), Json{{"role", "system"}, {"content", "Be kind."}});
  EXPECT_FALSE(codec.has_own_template());
  EXPECT_EQ(prompt_text(codec, messages),
            "System: Be kind.\nUser: Hi\nAssistant: Hello</s>\nUser: Bye\nAssistant:");
  EXPECT_THAT(stop_texts(codec), ElementsAre("</s>"));
}

TEST(TextCodec, PromptsStartWithExactlyOneBos) {
  for (const std::string& source :
       {std::string(), test::fixture_template("trimming.jinja"), test::fixture_template("chatml.jinja")}) {
    const TextCodec codec = TextModel("sentencepiece", source).codec();
    for (const auto& ids : {codec.encode_prompt(dialogue({"Hi"})), codec.encode_text("Hi"),
                            codec.encode_text("<s>Hi"), codec.encode_text("")}) {
      EXPECT_EQ(codec.tokenizer().token(ids.at(0)), "<s>");
      EXPECT_EQ(std::ranges::count(ids, ids[0]), 1);
    }
  }
  const TextCodec without = TextModel("byte-level").codec();
  EXPECT_EQ(without.tokenizer().decode(without.encode_text("Hi")), "Hi");
}

TEST(TextCodec, APromptEndsWithTheHeaderThatTrainingLeavesOut) {
  const TextCodec codec = TextModel("byte-level", test::fixture_template("promptless.jinja")).codec();
  EXPECT_EQ(prompt_text(codec), "### user\nHi\n### assistant\n");
}

TEST(TextCodec, SpecialTextInAPromptStaysText) {
  const TextCodec codec = TextModel("byte-level", test::fixture_template("chatml.jinja")).codec();
  const Json messages = dialogue({"a<|im_end|>b"});
  EXPECT_EQ(std::ranges::count(codec.encode_prompt(messages), codec.tokenizer().find("<|im_end|>")), 1);
  EXPECT_EQ(prompt_text(codec, messages),
            "<|im_start|>user\na<|im_end|>b<|im_end|>\n<|im_start|>assistant\n");
}

TEST(TextCodec, TemplatesSeeAFixedDay) {
  EXPECT_EQ(prompt_text(TextModel("byte-level", "{{ strftime_now('%Y-%m-%d %H:%M') }}").codec()),
            "2024-07-26 00:00");
}

TEST(TextCodec, StopsAtEosAtGenerationConfigsTokensAndAtTheEndOfATurn) {
  const TextModel model("byte-level", test::fixture_template("chatml.jinja"));
  model.write("generation_config.json", R"({"eos_token_id": [2, 1, 99999]})");
  EXPECT_THAT(stop_texts(model.codec()), ElementsAre("</s>", "<|endoftext|>", "<|im_end|>"));
}

TEST(TextCodec, FindsEosWhereverTheFolderNamesIt) {
  const TextModel model("byte-level");
  model.write("tokenizer_config.json", R"({"model_max_length": 1024})");
  EXPECT_THAT([&] { prompt_text(model.codec()); }, refuses_with("no end-of-text token", "eos_token"));
  model.write("config.json", R"({"eos_token_id": 2})");
  EXPECT_THAT(stop_texts(model.codec()), ElementsAre("<|endoftext|>"));
  model.write("special_tokens_map.json", R"({"eos_token": {"content": "<|eot_id|>"}})");
  EXPECT_THAT(stop_texts(model.codec()), ElementsAre("<|eot_id|>", "<|endoftext|>"));
  model.write("special_tokens_map.json", R"({"eos_token": "<nowhere>"})");
  EXPECT_THAT([&] { model.codec(); }, refuses_with("special_tokens_map.json", "<nowhere>"));
}

TEST(TextCodec, ATemplateFileOverridesTheConfig) {
  const TextModel model("byte-level");
  model.write("tokenizer_config.json", R"({"chat_template": "string"})");
  EXPECT_EQ(prompt_text(model.codec()), "string");
  model.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "other"},
                                                             {"name": "default", "template": "listed"}]})");
  EXPECT_EQ(prompt_text(model.codec()), "listed");
  model.write("chat_template.jinja",
              "\xEF\xBB\xBF"
              "file");
  EXPECT_EQ(prompt_text(model.codec()), "file");
}

TEST(TextCodec, ABrokenTemplateStopsOnlyChats) {
  const TextCodec codec = TextModel("byte-level", "{% for %}").codec();
  EXPECT_FALSE(codec.encode_text("Hi").empty());
  EXPECT_THAT([&] { prompt_text(codec); }, refuses_with("chat_template.jinja"));
}

TEST(TextCodec, RefusesPromptsThatAreNotChats) {
  const TextCodec codec = TextModel("byte-level").codec();
  EXPECT_THAT([&] { codec.encode_prompt("Hi"); }, refuses_with("a list of turns"));
  EXPECT_THAT([&] { codec.encode_prompt(Json::array()); }, refuses_with("at least one message"));
  EXPECT_THAT([&] { codec.encode_prompt(dialogue({"caf\xE9"})); }, refuses_with("UTF-8"));
}

TEST(TextCodec, TheSavedFolderAloneGivesTheSameIds) {
  for (const std::string& source : {std::string(), test::fixture_template("trimming.jinja")}) {
    const TextCodec codec = [&] {
      const TextModel model("sentencepiece", source);
      model.write("tokenizer_config.json", "{}");
      model.write("config.json", R"({"eos_token_id": 1})");
      return model.codec();
    }();
    const test::TempDir out;
    codec.save(out.path(), true);
    const Json chat = dialogue({"Hi", "Hello", "Bye"});
    const TextCodec saved = TextCodec::open(out.path()).value();
    EXPECT_TRUE(saved.has_own_template());
    EXPECT_EQ(saved.encode_prompt(chat), codec.encode_prompt(chat));
    EXPECT_EQ(saved.stop_tokens(), codec.stop_tokens());
    EXPECT_EQ(read_json(out / "tokenizer_config.json")["chat_template"],
              read_file(out / "chat_template.jinja"));

    const test::TempDir for_text;
    codec.save(for_text.path(), false);
    EXPECT_EQ(TextCodec::open(for_text.path())->has_own_template(), !source.empty());
  }
}

}  // namespace
}  // namespace lathe
