// Ids and decoded texts equal those of the `tokenizers` library, as test/reference/make_tokenizer.py
// recorded.
#include <cstdint>
#include <filesystem>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <boost/crc.hpp>
#include <gmock/gmock.h>

#include <lathe/io/hub.hpp>
#include <lathe/text/tokenizer.hpp>

#include "support/files.hpp"
#include "text/tokenizer_support.hpp"

namespace lathe::test {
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

TEST(Gpt2Tokenizer, EqualsLlamaCppsVectors) {
  LATHE_SKIP_WITHOUT_HUB_MODELS();
  LATHE_SKIP_WITHOUT_PUBLIC_DATA();
  const Tokenizer tokenizer = open_real("openai-community/gpt2");
  const auto folder = public_data("data/tokenizer-vectors");
  const Texts texts = split(file_text(folder / "ggml-vocab-gpt-2.gguf.inp"), "\n__ggml_vocab_test__\n");
  const Texts lines = split(file_text(folder / "ggml-vocab-gpt-2.gguf.out"), "\n");
  ASSERT_GT(texts.size(), 40U);
  ASSERT_EQ(texts.size(), lines.size());
  for (std::size_t i = 0; i < texts.size(); ++i) {
    std::ostringstream ids;
    for (const TokenId id : tokenizer.encode(texts[i])) ids << ' ' << id;
    EXPECT_EQ(ids.str(), lines[i]) << texts[i];
  }
}

}  // namespace
}  // namespace lathe::test
