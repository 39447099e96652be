// Ids and decoded texts equal those of the `tokenizers` library, as test/reference/make_tokenizer.py
// recorded.
#include <cstdint>
#include <filesystem>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <boost/crc.hpp>
#include <gmock/gmock.h>

#include <lathe/io/hub.hpp>
#include <lathe/text/bpe_trainer.hpp>
#include <lathe/text/tokenizer.hpp>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "text/gguf_vocabulary.hpp"
#include "text/tokenizer_support.hpp"

namespace lathe::test::tokenizer_reference_test {
namespace {

using Texts = std::vector<std::string>;

/// The number of items, and the CRC-32 of each row's length and items as little-endian 32-bit integers.
template <class Inputs, class MakeRow>
Json checksum(const Inputs& inputs, const MakeRow& make_row) {
  boost::crc_32_type crc;
  const auto add = [&](auto item) {
    const std::uint64_t value = static_cast<std::make_unsigned_t<decltype(item)>>(item);
    for (int shift = 0; shift < 32; shift += 8) crc.process_byte(static_cast<unsigned char>(value >> shift));
  };
  std::size_t count = 0;
  for (const auto& input : inputs) {
    const auto row = make_row(input);
    count += row.size();
    add(row.size());
    for (const auto item : row) add(item);
  }
  return Json::array({count, crc.checksum()});
}

Json ids_checksum(const Tokenizer& tokenizer, const Texts& texts) {
  return checksum(texts, [&](const std::string& text) { return tokenizer.encode(text); });
}

void expect_random_checksums(const Tokenizer& tokenizer, const Json& expected) {
  const Texts texts = random_texts(expected.at("count").get<std::size_t>());
  EXPECT_EQ(ids_checksum(tokenizer, texts), expected.at("ids"));
  const auto encode_plain = [&](const std::string& text) {
    return tokenizer.encode(text, {.plain_spans = {{0, text.size()}}});
  };
  EXPECT_EQ(checksum(texts, encode_plain), expected.at("plain_ids"));

  std::vector<std::vector<TokenId>> rows;
  for (const std::string& text : texts) rows.push_back(tokenizer.encode(text));
  for (const auto& row : random_ids(texts.size())) rows.push_back(row);
  EXPECT_EQ(checksum(rows, [&](const auto& ids) { return tokenizer.decode(ids); }), expected.at("decoded"));
  EXPECT_EQ(checksum(rows, [&](const auto& ids) { return tokenizer.decode(ids, /*skip_special=*/true); }),
            expected.at("decoded_without_special"));
}

Texts every_character() {
  Texts texts(2);
  for (char32_t code = 0; code < 0x20000; code = code == 0xD7FF ? 0xE000 : code + 1) {
    detail::append_utf8(texts[0], code);
    texts[0] += "\u0323";
    texts[1] += "\u0301";
    detail::append_utf8(texts[1], code);
  }
  return texts;
}

class TinyTokenizer : public testing::TestWithParam<std::string> {};

TEST_P(TinyTokenizer, EqualsTheLibrary) {
  const Tokenizer tokenizer = open_variant(GetParam());
  const Json& expected = tokenizer_variants().at(GetParam());
  const auto examples = tokenizer_fixture("texts").at("examples").get<Texts>();
  for (std::size_t i = 0; i < examples.size(); ++i)
    EXPECT_EQ(Json(tokenizer.encode(examples[i])), expected.at("examples").at(i)) << examples[i];
  const auto corpus = tokenizer_fixture("texts").at("corpus").get<std::string>();
  EXPECT_EQ(ids_checksum(tokenizer, {corpus + corpus + corpus}), expected.at("long_text"));
  expect_random_checksums(tokenizer, expected.at("random"));
  if (expected.contains("every_character")) {
    EXPECT_EQ(ids_checksum(tokenizer, every_character()), expected.at("every_character"));
  }
}

INSTANTIATE_TEST_SUITE_P(, TinyTokenizer, testing::ValuesIn(variant_names()),
                         [](const auto& test) { return test.param; });

Tokenizer open_real(const std::string& model) {
  return Tokenizer::open(resolve_model(model, {.weights = false}) / "tokenizer.json");
}

Texts split(std::string_view text, std::string_view separator) {
  Texts parts;
  for (std::size_t end = 0; (end = text.find(separator)) != text.npos;
       text.remove_prefix(end + separator.size()))
    parts.emplace_back(text.substr(0, end));
  parts.emplace_back(text);
  return parts;
}

std::string without_invalid_bytes(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const detail::Utf8Step next = detail::read_utf8(bytes);
    if (next.kind == detail::Utf8Step::character) text += bytes.substr(0, next.size);
    bytes.remove_prefix(next.size);
  }
  return text;
}

void collect_strings(const Json& value, Texts& strings) {
  if (value.is_string()) strings.push_back(value.get<std::string>());
  if (!value.is_structured()) return;
  for (const Json& item : value) collect_strings(item, strings);
}

void expect_file_checksums(const Tokenizer& tokenizer, const std::filesystem::path& path,
                           const Json& expected) {
  SCOPED_TRACE(path.string());
  const std::string text = without_invalid_bytes(file_text(path));
  const Texts lines = split(text, "\n");
  Texts strings;
  if (path.extension() == ".json") collect_strings(parse_json(text, "file"), strings);
  for (const std::string& line : lines) {
    if (path.extension() == ".jsonl" && !line.empty()) collect_strings(parse_json(line, "line"), strings);
  }
  EXPECT_EQ(ids_checksum(tokenizer, {text}), expected.at("whole"));
  EXPECT_EQ(ids_checksum(tokenizer, lines), expected.at("lines"));
  EXPECT_EQ(ids_checksum(tokenizer, strings), expected.at("strings"));
}

class RealTokenizer : public testing::TestWithParam<std::string> {
 protected:
  static Json checksums() { return tokenizer_fixture(split(GetParam(), "/").back() + ".checksums"); }
};

TEST_P(RealTokenizer, EqualsTheLibraryOnRandomUnicode) {
  LATHE_SKIP_WITHOUT_HUB_MODELS();
  expect_random_checksums(open_real(GetParam()), checksums().at("random"));
}

TEST_P(RealTokenizer, EqualsTheLibraryOnPublicData) {
  LATHE_SKIP_WITHOUT_HUB_MODELS();
  LATHE_SKIP_WITHOUT_PUBLIC_DATA();
  const Tokenizer tokenizer = open_real(GetParam());
  Json files = checksums();
  files.erase("random");
  ASSERT_FALSE(files.empty());
  for (const auto& file : files.items())
    expect_file_checksums(tokenizer, public_data("data") / file.key(), file.value());
}

INSTANTIATE_TEST_SUITE_P(, RealTokenizer,
                         testing::Values("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"),
                         [](const auto& test) { return test.index == 0 ? "gpt2" : "smollm2"; });

void expect_vectors(const Tokenizer& tokenizer, const std::string& vocabulary) {
  const std::string stem = public_data("data/tokenizer-vectors/ggml-vocab-" + vocabulary + ".gguf");
  const Texts texts = split(file_text(stem + ".inp"), "\n__ggml_vocab_test__\n");
  const Texts lines = split(file_text(stem + ".out"), "\n");
  ASSERT_GT(texts.size(), 40U);
  ASSERT_EQ(texts.size(), lines.size());
  const auto rows = tokenizer.encode_batch(texts, {.add_special_tokens = false});
  for (std::size_t i = 0; i < texts.size(); ++i) {
    std::ostringstream ids;
    for (const TokenId id : rows[i]) ids << ' ' << id;
    EXPECT_EQ(ids.str(), lines[i]) << vocabulary << ": " << texts[i];
  }
}

TEST(TokenizerVectors, MatchForTheHubsGpt2) {
  LATHE_SKIP_WITHOUT_HUB_MODELS();
  LATHE_SKIP_WITHOUT_PUBLIC_DATA();
  expect_vectors(open_real("openai-community/gpt2"), "gpt-2");
}

TEST(TokenizerVectors, MatchForEachGgufVocabulary) {
  LATHE_SKIP_WITHOUT_PUBLIC_DATA();
  const std::pair<std::string, std::string_view> stages[] = {
      {"gpt-2", "{}"},
      {"mpt", R"({"normalizer": {"type": "NFC"}})"},
      {"refact", R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
          {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]}})"},
      {"llama-spm", R"({"pre_tokenizer": null, "model": {"byte_fallback": true, "unk_token": "<unk>"},
          "normalizer": {"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}})"}};
  for (const auto& [vocabulary, patch] : stages) {
    const auto path = public_data("data/tokenizer-vectors/ggml-vocab-" + vocabulary + ".gguf");
    expect_vectors(open_tokenizer(gguf_tokenizer_file(path, patch)), vocabulary);
  }
}

std::uint32_t crc_of_lines(const Texts& lines) {
  const std::string text = detail::join(lines, "\n");
  boost::crc_32_type crc;
  crc.process_bytes(text.data(), text.size());
  return crc.checksum();
}

/// As test/reference/make_trained_bpe.py recorded it.
void expect_trained_like_the_library(const std::string& name, const Texts& texts) {
  SCOPED_TRACE(name);
  const Json expected = tokenizer_fixture("trained").at(name);
  BpeTrainer trainer({.vocab_size = expected.at("vocab_size").get<std::int64_t>(),
                      .min_frequency = expected.at("min_frequency").get<std::int64_t>(),
                      .special_tokens = expected.at("special_tokens").get<Texts>()});
  trainer.add(texts.back());
  trainer.add_batch(std::span(texts).first(texts.size() - 1));
  const Json model = trainer.train().at("model");
  Texts tokens, merges;
  for (const auto& entry : model.at("vocab").items()) {
    ASSERT_EQ(entry.value(), tokens.size());
    tokens.push_back(entry.key());
  }
  for (const Json& pair : model.at("merges")) merges.push_back(detail::join(pair.get<Texts>(), " "));
  EXPECT_EQ(tokens.size(), expected.at("size"));
  EXPECT_EQ(crc_of_lines(tokens), expected.at("tokens_crc"));
  EXPECT_EQ(crc_of_lines(merges), expected.at("merges_crc"));
}

TEST(BpeTrainer, LearnsWhatTheLibraryLearns) {
  const Json cases = tokenizer_fixture("trained");
  const auto corpus = tokenizer_fixture("texts").at("corpus").get<std::string>();
  expect_trained_like_the_library("corpus", {corpus});
  expect_trained_like_the_library("frequent_pairs", {corpus});
  expect_trained_like_the_library("runs", cases.at("runs").at("texts").get<Texts>());
  expect_trained_like_the_library("random",
                                  random_texts(cases.at("random").at("random_texts").get<std::size_t>()));
}

TEST(BpeTrainer, LearnsWhatTheLibraryLearnsFromShakespeare) {
  LATHE_SKIP_WITHOUT_PUBLIC_DATA();
  expect_trained_like_the_library("shakespeare", {file_text(public_data("data/tinyshakespeare.txt"))});
}

TEST(BpeTrainer, SavesATokenizerThatSpellsAnyText) {
  BpeTrainer trainer({.vocab_size = 300, .special_tokens = {"<end>", "<pad>"}});
  trainer.add_batch(random_texts(100));
  const TempDir folder;
  EXPECT_EQ(trainer.save(folder / "new"), 300);
  EXPECT_EQ(read_json(folder / "new/tokenizer_config.json").at("eos_token"), "<end>");
  const Tokenizer tokenizer = Tokenizer::open(folder / "new/tokenizer.json");
  EXPECT_EQ(tokenizer.size(), 300);
  EXPECT_THAT(tokenizer.encode("<pad><end>"), testing::ElementsAre(1, 0));
  for (const std::string& text : random_texts(300)) ASSERT_EQ(tokenizer.decode(tokenizer.encode(text)), text);
}

TEST(BpeTrainer, RefusesWhatCannotGiveATokenizer) {
  const auto making = [](const BpeOptions& options) { return [options] { return BpeTrainer(options); }; };
  EXPECT_THAT(making({.vocab_size = 256}), refuses_with("vocab_size", "from 257"));
  EXPECT_THAT(making({.min_frequency = -1}), refuses_with("min_frequency"));
  EXPECT_THAT(making({.special_tokens = {}}), refuses_with("special token"));
  EXPECT_THAT(making({.special_tokens = {"<a>", "<b>", "<a>"}}), refuses_with("<a>", "twice"));
  EXPECT_THAT(making({.special_tokens = {""}}), refuses_with("cannot be added"));
  EXPECT_THAT([] { BpeTrainer().add("caf\xE9"); }, refuses_with("not UTF-8 at byte 3"));
  EXPECT_THAT([] { BpeTrainer().train(); }, refuses_with("no text"));
}

}  // namespace
}  // namespace lathe::test::tokenizer_reference_test
