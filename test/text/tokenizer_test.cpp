#include <future>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/text/tokenizer.hpp>
#include <lathe/text/utf8.hpp>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/strings.hpp"
#include "text/tokenizer_support.hpp"

namespace lathe::test::tokenizer_test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Not;

constexpr TokenId bos = 1;
constexpr TokenId eos = 2;

/// The text behind each token.
std::vector<std::string> sources(const Tokenizer& tokenizer, const std::string& text) {
  std::vector<std::string> parts;
  for (const ByteSpan span : tokenizer.encode_with_spans(text).spans)
    parts.push_back(text.substr(span.begin, span.end - span.begin));
  return parts;
}

TEST(Utf8, FindsTheFirstInvalidByte) {
  EXPECT_EQ(detail::first_invalid_utf8("aé木🙂\xF4\x8F\xBF\xBF"), std::nullopt);
  for (const char* bad : {"\x80", "\xC0\x80", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF0\x8F\xBF\xBF",
                          "\xF4\x90\x80\x80", "\xF5\x80\x80\x80", "\xE6\x9C", "\xE6\x9Cz"})
    EXPECT_EQ(detail::first_invalid_utf8(std::string("é") + bad), 2U);
}

TEST(Tokenizer, LooksTokensUp) {
  const Tokenizer tokenizer = open_variant("added_tokens");
  EXPECT_EQ(tokenizer.token(*tokenizer.find("Ġthe")), "Ġthe");
  EXPECT_EQ(tokenizer.find("\n\n"), tokenizer.size() - 1);
  EXPECT_EQ(tokenizer.find("no such token"), std::nullopt);
  EXPECT_EQ(tokenizer.token(-1), "");
  EXPECT_EQ(tokenizer.token(static_cast<TokenId>(tokenizer.size())), "");
  EXPECT_TRUE(tokenizer.is_special(bos));
  EXPECT_FALSE(tokenizer.is_special(*tokenizer.find("<left>")));
  EXPECT_EQ(tokenizer.find_special_in("a <left> b </s> <s>"), eos);
  EXPECT_EQ(tokenizer.find_special_in("a <left> b </s"), std::nullopt);
}

TEST(Tokenizer, AddsSpecialTokensOnlyIfAsked) {
  const Tokenizer tokenizer = open_variant("llama3");
  const TokenId letter = *tokenizer.find("a");
  const Encoding encoding = tokenizer.encode_with_spans("a");
  EXPECT_THAT(encoding.ids, ElementsAre(bos, letter, eos));
  EXPECT_THAT(encoding.spans, ElementsAre(ByteSpan{0, 0}, ByteSpan{0, 1}, ByteSpan{1, 1}));
  EXPECT_THAT(tokenizer.encode("a", {.add_special_tokens = false}), ElementsAre(letter));
}

TEST(Tokenizer, SpansPointThroughNormalization) {
  EXPECT_THAT(sources(open_variant("qwen"), "q cafe\u0301<s>"), ElementsAre("q", " caf", "e\u0301", "<s>"));
  EXPECT_THAT(sources(open_variant("sweep_nfkc"), "q\ufb01q"), ElementsAre("q", "\ufb01", "\ufb01", "q"));
  EXPECT_THAT(sources(open_variant("llama2_legacy"), "the the</s>ŋ"),
              ElementsAre("", "the", " the", "</s>", "\xC5", "\xC5", "\x8B"));
  EXPECT_THAT(sources(open_variant("added_tokens"), "a  <both>\t b"), ElementsAre("a", "  <both>\t ", "b"));
}

TEST(Tokenizer, SpecialTextInPlainSpansIsOrdinary) {
  const Tokenizer tokenizer = open_variant("gpt2");
  const std::string text = "<s>a<s>b</s></s>";
  const auto ids = tokenizer.encode(text, {.plain_spans = {{11, 12}, {3, 8}, {4, 5}, {1, 1}}});
  EXPECT_EQ(ids.front(), bos);
  EXPECT_EQ(ids.back(), eos);
  EXPECT_EQ(tokenizer.decode(ids, /*skip_special=*/true), "a<s>b</s>");
}

TEST(Tokenizer, APlainSpaceDoesNotHideTheSpecialTokenAfterIt) {
  EXPECT_EQ(open_variant("legacy_added_tokens").encode("a </s>", {.plain_spans = {{0, 2}}}).back(), eos);
}

TEST(Tokenizer, IgnoringMergesDoesNotBringAPlainSpecialTokenBack) {
  const Tokenizer tokenizer = open_variant("gpt2", R"({"model": {"ignore_merges": true},
                                                       "pre_tokenizer": {"use_regex": false}})");
  EXPECT_THAT(tokenizer.encode("<s>", {.plain_spans = {{0, 3}}}), Not(Contains(bos)));
}

TEST(TokenizerProperty, ByteLevelRoundTripsAndSpansTileTheInput) {
  for (const char* name : {"gpt2", "llama3"}) {
    const Tokenizer tokenizer = open_variant(name);
    for (const std::string& text : random_texts(500)) {
      ASSERT_EQ(tokenizer.decode(tokenizer.encode(text, {.add_special_tokens = false})), text);
      ASSERT_EQ(detail::join(sources(tokenizer, text), ""), text);
    }
  }
}

TEST(TokenizerProperty, SentencePieceRoundTrips) {
  const Tokenizer tokenizer = open_variant("llama2_legacy");
  for (const std::string& text : random_texts(500)) {
    if (text.find("▁") != text.npos) continue;  // it comes back as a space
    const auto ids = tokenizer.encode(text, {.add_special_tokens = false, .plain_spans = {{0, text.size()}}});
    ASSERT_EQ(tokenizer.decode(ids), text);
  }
}

TEST(TokenizerProperty, SpansOfRewrittenTextCoverTheInputInOrder) {
  for (const char* name : {"qwen", "sweep_nfkd", "prefix_space", "split_after_bytes", "empty_matches",
                           "llama2", "llama2_legacy", "metaspace_always", "fused_unknown"}) {
    const Tokenizer tokenizer = open_variant(name);
    for (const std::string& text : random_texts(300)) {
      ByteSpan last;
      for (const ByteSpan span : tokenizer.encode_with_spans(text, {.add_special_tokens = false}).spans) {
        ASSERT_TRUE(span.begin < span.end && last.begin <= span.begin && span.begin <= last.end &&
                    last.end <= span.end)
            << name << ": " << text;
        last = span;
      }
      ASSERT_EQ(last.end, text.size()) << name << ": " << text;
    }
  }
}

TEST(TokenizerProperty, StreamedPiecesAreWholeAndAddUpToDecode) {
  for (const char* name : {"gpt2", "llama2", "metaspace_always", "no_decoder"}) {
    const Tokenizer tokenizer = open_variant(name);
    StreamDecoder decoder(tokenizer);
    auto rows = random_ids(300);
    for (const std::string& text : random_texts(300)) rows.push_back(tokenizer.encode(text));
    for (const auto& ids : rows) {
      std::string text;
      for (const TokenId id : ids) {
        const std::string piece = decoder.push(id);
        ASSERT_EQ(detail::first_invalid_utf8(piece), std::nullopt);
        text += piece;
      }
      ASSERT_EQ(text + decoder.finish(), tokenizer.decode(ids));
    }
  }
}

TEST(StreamDecoder, HoldsBackOnlyAnUnfinishedCharacter) {
  const Tokenizer tokenizer = open_variant("gpt2");
  StreamDecoder decoder(tokenizer);
  std::vector<std::string> pieces;
  for (const TokenId id : tokenizer.encode("qŋ")) pieces.push_back(decoder.push(id));
  EXPECT_THAT(pieces, ElementsAre("q", "", "ŋ"));
  EXPECT_EQ(decoder.push(tokenizer.encode("ŋ").front()), "");
  EXPECT_EQ(decoder.push(ignored_label), "");
  EXPECT_EQ(decoder.finish(), "\uFFFD");
}

TEST(Tokenizer, ThreadsShareOne) {
  const Tokenizer tokenizer = open_variant("qwen");
  const std::string text = detail::join(random_texts(500));
  auto other = std::async(std::launch::async, [&] { return tokenizer.encode(text); });
  const auto ids = tokenizer.encode(text);
  EXPECT_EQ(other.get(), ids);
}

TEST(TokenizerProperty, IdsAreTheSameWithSpansWithoutThemAndInABatch) {
  std::vector<std::string> texts = random_texts(100);
  texts.push_back(detail::join(texts, " "));
  for (const std::string& name : variant_names()) {
    const Tokenizer tokenizer = open_variant(name);
    const auto rows = tokenizer.encode_batch(texts);
    ASSERT_EQ(rows.size(), texts.size());
    for (std::size_t i = 0; i < texts.size(); ++i)
      ASSERT_EQ(rows[i], tokenizer.encode_with_spans(texts[i]).ids) << name << ": " << texts[i];
  }
}

TEST(Tokenizer, ABatchOfAnySizeKeepsItsOrderAndReportsItsFirstFault) {
  const Tokenizer tokenizer = open_variant("gpt2");
  std::vector<std::string> texts;
  EXPECT_TRUE(tokenizer.encode_batch(texts).empty());
  for (int i = 0; i < 3077; ++i) texts.push_back(std::to_string(i));
  const auto rows = tokenizer.encode_batch(texts);
  for (std::size_t i = 0; i < texts.size(); ++i) ASSERT_EQ(tokenizer.decode(rows.at(i)), texts[i]);
  texts[1500] = "a\xE9";
  texts[3000] = "\xE9";
  EXPECT_THAT([&] { tokenizer.encode_batch(texts); }, refuses_with("at byte 1"));
}

TEST(Tokenizer, OnlyTheInputsOwnStartGetsAPrefixThatIsForTheFirstPiece) {
  const Tokenizer tokenizer = open_variant(
      "llama2", R"({"normalizer": {"type": "Replace", "pattern": {"String": "#"}, "content": ""}})");
  EXPECT_EQ(tokenizer.encode("#the"), tokenizer.encode("the", {.continues = true}));
  EXPECT_NE(tokenizer.encode("#the"), tokenizer.encode("the"));
}

TEST(Tokenizer, TwoOnOneThreadDoNotMixTheirWords) {
  const Tokenizer merging = open_variant("gpt2"),
                  spelling = open_variant("gpt2", R"({"model": {"merges": []}})");
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(merging.encode(" the").size(), 1U);
    EXPECT_EQ(spelling.encode(" the").size(), 4U);
    EXPECT_EQ(spelling.encode(std::string(round + 1, '\0')).size(), round + 1U);
  }
}

// Quadratic work on any of these would take minutes.
TEST(Tokenizer, EncodesLongRuns) {
  constexpr std::size_t size = 300'000;
  for (const char* name : {"qwen", "llama2", "added_tokens"}) {
    const Tokenizer tokenizer = open_variant(name);
    for (const std::string_view part : {"the", " ", "\n", "\u0301\u0323"}) {
      const std::string text = repeated(part, size / part.size());
      EXPECT_EQ(tokenizer.encode_with_spans(text).spans.back().end, text.size()) << name;
    }
  }
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  EXPECT_THAT([] { open_variant("gpt2").encode("caf\xE9!"); }, refuses_with("not UTF-8 at byte 3"));
}

TEST(Tokenizer, RefusesWhatItDoesNotImplementByName) {
  const auto expect_refusal = [](std::string_view patch, const auto&... parts) {
    EXPECT_THAT([&] { open_variant("gpt2", patch); }, refuses_with("tokenizer.json: ", parts...)) << patch;
  };
  expect_refusal(R"({"model": null})", "has no \"model\"");
  expect_refusal(R"({"model": {"type": "Unigram"}})", "model", "Unigram");
  expect_refusal(R"({"model": {"merges": null}})", "BPE tokenizers only");
  expect_refusal(R"({"model": {"dropout": 0.1}})", "dropout");
  expect_refusal(R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix");
  expect_refusal(R"({"model": {"merges": ["a"]}})", "merges[0]", "two tokens");
  expect_refusal(R"({"model": {"merges": ["h e", "q q"]}})", "merges[1]", "\"qq\"");
  expect_refusal(R"({"model": {"vocab": {"q": 4000000000}}})", "vocab", "4000000000");
  expect_refusal(R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}})",
                 "normalizers[0]", "Precompiled");
  expect_refusal(R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre_tokenizer", "Whitespace");
  expect_refusal(R"({"post_processor": {"type": "BertProcessing"}})", "post_processor", "BertProcessing");
  expect_refusal(R"({"decoder": {"type": "WordPiece"}})", "decoder", "WordPiece");
  expect_refusal(R"({"added_tokens": [{"content": ")" + repeated("a", 2000) + "\"}]}", "longer than 1024");
  expect_refusal(R"({"decoder": {"type": "Sequence", "decoders": [)" + repeated(R"({"type": "Fuse"},)", 64) +
                     R"({"type": "Fuse"}]}})",
                 "at most 64 steps");
}

Tokenizer open_with_regex(std::string_view regex) {
  Json file = variant_file("llama3");
  file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = regex;
  return open_tokenizer(file);
}

TEST(Tokenizer, RefusesRegularExpressionsThatItWouldMisread) {
  EXPECT_THAT([] { open_with_regex("(a"); }, refuses_with("pattern", "bad regular expression"));
  for (const char* regex : {R"(\w+)", R"(a\b)", "[a[bc]]", "[a-z&&b]", "a{1,2}+", "(?m:.)", "a(?i)b|c"})
    EXPECT_THAT([&] { open_with_regex(regex); }, refuses_with("is not supported")) << regex;
  EXPECT_NO_THROW(open_with_regex(R"((?i)\\w|[\[{,]|\p{L}+|\x{41}+)"));
}

TEST(Tokenizer, BoundsTheWorkThatAFileCanAskFor) {
  EXPECT_THAT([] { open_with_regex("(a|aa)+$").encode(repeated("a", 100) + "b"); },
              refuses_with("tokenizer.json", "regular expression gave up"));
  const std::string doublings = detail::join(
      std::vector<std::string>(40, R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})"));
  const Tokenizer tokenizer =
      open_variant("gpt2", R"({"normalizer": {"type": "Sequence", "normalizers": [)" + doublings +
                               R"(]}, "decoder": {"type": "Sequence", "decoders": [)" + doublings + "]}}");
  EXPECT_THAT([&] { tokenizer.encode("a"); }, refuses_with("grows past the limit of 32 bytes"));
  EXPECT_THAT([&] { tokenizer.decode(std::vector{*tokenizer.find("a")}); },
              refuses_with("grows past the limit of 32 bytes"));
}

TEST(Tokenizer, RefusesTextThatNeedsAMissingUnknownToken) {
  const Tokenizer tokenizer = open_variant("fused_unknown", R"({"model": {"unk_token": "<gone>"}})");
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("the"), /*skip_special=*/true), "the");
  EXPECT_THAT([&] { tokenizer.encode("ŋ"); }, refuses_with("unk_token"));
}

/// The first few values of each list and object, at every depth.
void collect_values(Json& value, std::vector<Json*>& values) {
  values.push_back(&value);
  if (!value.is_structured()) return;
  int taken = 0;
  for (Json& item : value) {
    if (++taken <= 12) collect_values(item, values);
  }
}

TEST(TokenizerProperty, ADamagedFileWorksOrIsRefused) {
  const Json junk =
      parse_json(R"([null, true, -1, 1e30, 99999, "", "a b", "▁", [], [[]], {}, {"type": 1}])", "junk");
  Draws draws;
  int refused = 0;
  for (const char* name : {"llama3", "legacy_added_tokens", "metaspace_always"}) {
    const Json intact = variant_file(name);
    for (int round = 0; round < 100; ++round) {
      Json file = intact;
      std::vector<Json*> values;
      collect_values(file, values);
      *values[draws.below(values.size())] = junk[draws.below(junk.size())];
      try {
        const Tokenizer tokenizer = open_tokenizer(file);
        EXPECT_EQ(detail::first_invalid_utf8(tokenizer.decode(tokenizer.encode("a <s> 木ŋ 12"))),
                  std::nullopt);
      } catch (const InputError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 50);
}

}  // namespace
}  // namespace lathe::test::tokenizer_test
