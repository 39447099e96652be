// What the tests of encoding share: rows from bytes, and the text that they train.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/data/encode.hpp>

#include "data/helpers.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::encode_test {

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
using Encoded = std::vector<Example>;
using Texts = std::vector<std::string>;

inline TextCodec codec_with(const std::string& template_name, std::string_view tokenizer = "byte-level") {
  return TextModel(tokenizer, test::without_generation_tags(test::fixture_template(template_name))).codec();
}

inline const TextCodec& chatml() {
  static const TextCodec codec = codec_with("chatml.jinja");
  return codec;
}

/// The text of each run of trained tokens.
inline Texts trained(const Example& example, const TextCodec& codec) {
  Texts runs;
  const auto& labels = example.labels;
  for (auto end = labels.begin();;) {
    const auto begin = std::find_if(end, labels.end(), [](TokenId id) { return id != ignored_label; });
    if (begin == labels.end()) return runs;
    end = std::find(begin, labels.end(), ignored_label);
    runs.push_back(codec.tokenizer().decode({begin, end}));
  }
}

inline Encoded without_lines(Encoded examples) {
  for (Example& example : examples) example.line = 0;
  return examples;
}

class Rows : public testing::Test {
 protected:
  Encoded load_file(const fs::path& path, const std::optional<TextCodec>& codec) {
    rules.log = log.log();
    return encode(Dataset::open(path, reading), codec, rules).to_vector();
  }

  Encoded load(std::string_view bytes, const std::optional<TextCodec>& codec = chatml()) {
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
  ReadOptions reading;
  EncodeRules rules{.max_length = 4096};
};

}  // namespace lathe::encode_test
