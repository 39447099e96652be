#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <lathe/text/codec.hpp>

#include "data/helpers.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "text/tokenizer_support.hpp"

namespace lathe::codec_test {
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

TEST(TextCodec, AddsTokensAsTheLibraryDoesAndSavesThem) {
  const Json expected = test::tokenizer_fixture("added");
  const auto tokens = expected.at("tokens").get<std::vector<std::string>>();
  for (const char* name : {"byte-level", "sentencepiece"}) {
    const TextModel model(name);
    model.write("tokenizer_config.json", R"({"eos_token": "</s>", "added_tokens_decoder": {}})");
    const test::TempDir adapter;
    TextCodec::open(model.path(), {.add_tokens = tokens})->save(adapter.path(), false);
    for (const CodecOptions& options :
         {CodecOptions{.add_tokens = tokens}, CodecOptions{.adapter = adapter.path()},
          CodecOptions{.adapter = adapter.path(), .add_tokens = tokens}}) {
      const TextCodec codec = TextCodec::open(model.path(), options).value();
      EXPECT_EQ(Json(codec.encode_text(expected.at("text").get<std::string>())), expected.at(name).at("ids"));
      EXPECT_EQ(codec.tokenizer().size(), expected.at(name).at("size"));
      EXPECT_EQ(Json(codec.added_ids()),
                options.add_tokens.empty() ? Json::array() : expected.at(name).at("added"));
    }
    const Json last = read_json(adapter / "tokenizer.json").at("added_tokens").back();
    EXPECT_EQ(last.at("id"), expected.at(name).at("added").back());
    EXPECT_EQ(read_json(adapter / "tokenizer_config.json")
                  .at("added_tokens_decoder")
                  .at(last.at("id").dump())
                  .at("content"),
              last.at("content"));
    EXPECT_THAT([&] { TextCodec::open(model.path(), {.add_tokens = {""}}); },
                refuses_with("cannot be added"));
  }
}

TEST(TextCodec, TakesATokenizerFromElsewhere) {
  const TextModel model("byte-level", "the model's"), other("sentencepiece", "the other's");
  model.write("config.json", R"({"eos_token_id": 2})");
  for (const fs::path& path : {other.path(), other / "tokenizer.json"}) {
    const TextCodec codec = TextCodec::open(model.path(), {.tokenizer = path}).value();
    EXPECT_EQ(codec.encode_prompt(dialogue({"Hi"})), other.codec().encode_prompt(dialogue({"Hi"})));
    EXPECT_THAT(stop_texts(codec), ElementsAre("</s>"));
  }

  const test::TempDir bare;
  const fs::path file = bare.write("mine.json", read_file(other / "tokenizer.json"));
  model.write("config.json", R"({"eos_token_id": [2, 300]})");  // 300 is an ordinary token there
  const TextCodec codec = TextCodec::open(model.path(), {.tokenizer = file}).value();
  EXPECT_EQ(prompt_text(codec), "<s> the model's");
  EXPECT_THAT(stop_texts(codec), ElementsAre("</s>", "<|endoftext|>"));
  EXPECT_EQ(codec.special_id("bos_token"), codec.tokenizer().find("<s>"));
  EXPECT_EQ(codec.special_id("pad_token"), std::nullopt);
  EXPECT_THAT([&] { TextCodec::open(model.path(), {.tokenizer = bare.path()}); },
              refuses_with("no tokenizer.json"));
  EXPECT_THAT([&] { TextCodec::open(bare.path(), {.add_tokens = {"<a>"}}); },
              refuses_with("no tokenizer.json"));
}

TEST(TextCodec, TakesATemplateFromAFileAndSavesIt) {
  const TextModel model("byte-level", "the model's");
  const test::TempDir folder;
  const auto opening = [&](std::string_view source) {
    return [&, source] {
      return *TextCodec::open(model.path(), {.chat_template = folder.write("mine.jinja", source)});
    };
  };
  opening("mine")().save(folder / "out", false);
  EXPECT_EQ(prompt_text(*TextCodec::open(folder / "out")), "mine");
  EXPECT_THAT(opening("{% for %}"), refuses_with("mine.jinja, line 1"));
  EXPECT_THAT(opening("\n"), refuses_with("mine.jinja", "empty"));
}

TEST(TextCodec, ReadsVocabAndMergesWhereThereIsNoTokenizerJson) {
  const Json file = test::variant_file("gpt2");
  const test::TempDir model;
  model.write("vocab.json", file["model"]["vocab"].dump());
  model.write(
      "merges.txt",
      "#version: 0.2\r\n" + detail::join(file["model"]["merges"].get<std::vector<std::string>>(), "\r\n"));
  for (const auto& [variant, type] : {std::pair{"gpt2", "GPT2Tokenizer"}, {"qwen", "Qwen2Tokenizer"}}) {
    const Json added = {{"2", {{"content", "</s>"}, {"special", true}}},
                        {"1", {{"content", "<s>"}, {"special", true}}}};
    model.write("tokenizer_config.json",
                Json{{"tokenizer_class", type}, {"added_tokens_decoder", added}}.dump());
    const TextCodec codec = TextCodec::open(model.path()).value();
    const Tokenizer expected = test::open_variant(variant);
    for (const std::string& text : test::random_texts(200))
      ASSERT_EQ(codec.encode_text(text), expected.encode(text));
  }
  model.write("tokenizer_config.json", R"({"tokenizer_class": "CLIPTokenizer"})");
  EXPECT_THAT([&] { TextCodec::open(model.path()); },
              refuses_with("vocab.json", "CLIPTokenizer", "save_pretrained"));
}

TEST(TextCodec, VocabAndMergesAloneEndTextsAsGpt2Does) {
  const test::TempDir model;
  model.write("vocab.json", R"({"a": 0, "<|endoftext|>": 1})");
  model.write("merges.txt", "");
  const TextCodec codec = TextCodec::open(model.path()).value();
  EXPECT_THAT(codec.stop_tokens(), ElementsAre(1));
  EXPECT_THAT(codec.encode_text("a<|endoftext|>"), ElementsAre(0, 1));
}

TEST(TextCodec, ASentencePieceModelIsNoTokenizerAndSaysSoWhenOneIsNeeded) {
  const test::TempDir model;
  model.write("tokenizer.model", "\n\x0E");
  EXPECT_FALSE(TextCodec::open(model.path()));
  EXPECT_THAT([&] { TextCodec::open(model.path(), {.add_tokens = {"<call>"}}); },
              refuses_with("tokenizer.model", "save_pretrained", "--tokenizer"));
}

TEST(TextCodec, FollowsTheConfigWhereAutoTokenizerDoes) {
  const Json reference = read_json(test::fixture("data/overrides.json"));
  for (const Json& variant : reference["variants"]) {
    SCOPED_TRACE(variant["name"].get<std::string>());
    const TextModel model("sentencepiece");
    Json file = read_json(model / "tokenizer.json");
    file.update(reference["older_form"]);
    for (Json& token : file["added_tokens"]) token["normalized"] = variant["normalized"];
    write_json(model / "tokenizer.json", file);
    write_json(model / "tokenizer_config.json", variant["config"]);
    write_json(model / "config.json", {{"model_type", variant["model_type"]}});
    model.codec().save(model / "saved", false);
    fs::copy(model / "config.json", model / "saved");
    for (const TextCodec& codec : {model.codec(), TextCodec::open(model / "saved").value()}) {
      for (const auto& [text, ids] : variant["ids"].items())
        EXPECT_EQ(Json(codec.tokenizer().encode(text, {.add_special_tokens = false})), ids) << text;
    }
  }
}

TEST(TextCodec, ReadsNoFileOutsideTheModelsFolder) {
  const TextModel outside("byte-level", "secret");
  outside.write("tool_use.jinja", "secret");
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                           "config.json", "generation_config.json", "chat_template.jinja"}) {
    const TextModel model("byte-level");
    fs::remove(model / name);
    fs::create_symlink(outside / "tokenizer.json", model / name);
    EXPECT_THAT([&] { model.codec(); }, refuses_with(name, "outside its folder"));
    fs::remove(model / name);
    ASSERT_EQ(mkfifo((model / name).c_str(), 0600), 0);
    EXPECT_THAT([&] { model.codec(); }, refuses_with(name, "not a regular file"));
  }
  const TextModel model("byte-level");
  fs::create_directory_symlink(outside.path(), model / "additional_chat_templates");
  EXPECT_THAT([&] { model.codec(); }, refuses_with("tool_use.jinja", "outside its folder"));
}

TEST(TextCodec, ATemplatesNameNeverBecomesAPath) {
  const TextModel model("byte-level");
  model.write("tokenizer_config.json", R"({"chat_template": [{"name": "../../stray", "template": "a"},
                                                             {"name": "default", "template": "b"}]})");
  const test::TempDir out;
  model.codec().save(out / "model", true);
  std::vector<std::string> written;
  for (const auto& entry : fs::recursive_directory_iterator(out.path()))
    written.push_back(entry.path().filename());
  EXPECT_THAT(written, testing::UnorderedElementsAre("model", "tokenizer.json", "tokenizer_config.json",
                                                     "chat_template.jinja"));
}

TEST(ModelText, TheFingerprintFollowsWhatDecidesTokensAndNotThePlace) {
  const auto fingerprint = [](const TextModel& model, const CodecOptions& options = {}) {
    return detail::model_text(*TextCodec::open(model.path(), options)).fingerprint_text();
  };
  const TextModel model("byte-level");
  std::set<std::string> seen{fingerprint(model)};
  EXPECT_FALSE(seen.insert(fingerprint(TextModel("byte-level"))).second);
  EXPECT_TRUE(seen.insert(fingerprint(TextModel("sentencepiece"))).second);
  EXPECT_TRUE(seen.insert(fingerprint(model, {.add_tokens = {"<new>"}})).second);
  for (const auto& [name, content] : {std::pair{"chat_template.jinja", "a"},
                                      {"chat_template.jinja", "b"},
                                      {"additional_chat_templates/tool_use.jinja", "c"},
                                      {"generation_config.json", R"({"eos_token_id": 2})"},
                                      {"tokenizer_config.json", R"({"eos_token": "<|im_end|>"})"}}) {
    model.write(name, content);
    EXPECT_TRUE(seen.insert(fingerprint(model)).second) << name;
  }
}

TEST(PieceCut, PrefersASpaceAndAvoidsWhatTokensSpan) {
  EXPECT_EQ(detail::last_piece_cut("a b c\nd"), 3U);
  EXPECT_EQ(detail::last_piece_cut("é\nb\r\nc\n\nd  e \xE6\x9C"), 3U);
  for (const char* text : {"", "\n", "a\n", " a", "a.\n/b", "a\u00a0 b", "<s> a", "a [INST]"})
    EXPECT_EQ(detail::last_piece_cut(text), std::nullopt) << text;
}

TEST(ModelTextProperty, PiecesHaveTheIdsOfTheWholeText) {
  const std::string corpus = test::tokenizer_fixture("texts").at("corpus");
  const std::string whole = corpus + detail::join(test::random_texts(400), "a\nb c") + corpus;
  for (const char* name :
       {"gpt2", "llama3", "qwen", "smollm", "prefix_space", "llama2", "llama2_legacy", "metaspace_always"}) {
    const test::TempDir model;
    Json file = test::variant_file(name);
    std::erase_if(file["model"]["merges"].get_ref<Json::array_t&>(),  // as in Llama's vocabulary
                  [](const Json& merge) { return merge.dump().find("\\n") != std::string::npos; });
    model.write("tokenizer.json", file.dump());
    const TextCodec codec = TextCodec::open(model.path()).value();
    const detail::ModelText& text = detail::model_text(codec);
    test::Draws draws;
    std::vector<TokenId> ids;
    int pieces = 0;
    for (std::string_view rest = whole; !rest.empty(); ++pieces) {
      std::optional<std::size_t> cut;
      for (std::size_t window = 0; !cut && (window += 1 + draws.below(40)) < rest.size();)
        cut = detail::last_piece_cut(rest.substr(0, window));
      for (const TokenId id : text.encode_piece(rest.substr(0, cut.value_or(rest.size())), pieces == 0))
        ids.push_back(id);
      rest.remove_prefix(cut.value_or(rest.size()));
    }
    EXPECT_GT(pieces, 300);
    EXPECT_TRUE(ids == text.encode({whole}).ids) << name;

    // One span takes the path without spans, and two do not.
    const detail::LabelledIds fast = text.encode({whole, {{0, whole.size()}}});
    EXPECT_TRUE(fast.ids == ids) << name;
    EXPECT_TRUE(fast.labels == text.encode({whole, {{0, 1}, {1, whole.size()}}}).labels) << name;
  }
}

}  // namespace
}  // namespace lathe::codec_test
