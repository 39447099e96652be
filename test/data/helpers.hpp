// Small models' text files, and ways to look at what is trained.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/log.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/codec.hpp>

#include "support/files.hpp"

namespace lathe::test {

/// A model folder with one of the fixture tokenizers: "byte-level" (no BOS) or "sentencepiece" (adds <s>).
/// For both, eos is </s>.
class TextModel : public TempDir {
 public:
  explicit TextModel(std::string_view tokenizer, std::string_view chat_template = "") {
    std::filesystem::copy(fixture("data") / tokenizer, path());
    if (!chat_template.empty()) write("chat_template.jinja", chat_template);
  }

  TextCodec codec() const { return TextCodec::open(path()).value(); }
};

inline std::string fixture_template(const std::string& name) {
  return file_text(fixture("data/templates/" + name));
}

inline std::string without_generation_tags(std::string source) {
  for (const auto& [tag, neutral] :
       {std::pair{" generation %}", " if true %}"}, {" endgeneration %}", " endif %}"}}) {
    for (auto at = source.find(tag); at != std::string::npos; at = source.find(tag))
      source.replace(at, std::string_view(tag).size(), neutral);
  }
  return source;
}

/// A user and an assistant in turns.
inline Json dialogue(const std::vector<std::string>& texts) {
  Json messages = Json::array();
  for (const std::string& text : texts)
    messages.push_back({{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", text}});
  return messages;
}

/// Gathers the lines that are logged.
struct LogLines : std::vector<std::string> {
  Log log() {
    return [this](std::string_view line) { emplace_back(line); };
  }
};

}  // namespace lathe::test
