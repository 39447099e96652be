// The tiny tokenizers and random texts of test/reference/make_tokenizer.py.
#pragma once

#include <cstddef>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer.hpp>
#include <lathe/text/utf8.hpp>

#include "support/files.hpp"

namespace lathe::test {

inline Json tokenizer_fixture(const std::string& name) {
  return read_json(fixture("tokenizer") / (name + ".json"));
}

inline const Json& tokenizer_variants() {
  static const Json variants = tokenizer_fixture("variants");
  return variants;
}

inline std::vector<std::string> variant_names() {
  std::vector<std::string> names;
  for (const auto& entry : tokenizer_variants().items()) names.push_back(entry.key());
  return names;
}

/// The tokenizer.json of a variant, with a JSON merge patch of the caller's on top.
inline Json variant_file(const std::string& name, std::string_view patch = "{}") {
  const Json& variant = tokenizer_variants().at(name);
  Json file = tokenizer_fixture(variant.at("base").get<std::string>());
  file.merge_patch(variant.at("patch"));
  file.merge_patch(parse_json(patch, "patch"));
  return file;
}

inline Tokenizer open_tokenizer(const Json& file) {
  const TempDir folder;
  return Tokenizer::open(folder.write("tokenizer.json", file.dump()));
}

inline Tokenizer open_variant(const std::string& name, std::string_view patch = "{}") {
  return open_tokenizer(variant_file(name, patch));
}

/// The same numbers on every platform, and in Python.
class Draws {
 public:
  std::size_t below(std::size_t bound) { return engine_() % bound; }

 private:
  std::minstd_rand engine_;
};

inline std::vector<std::string> random_texts(std::size_t count) {
  const Json parts = tokenizer_fixture("texts");
  const Json& atoms = parts.at("atoms");
  const Json& ranges = parts.at("ranges");
  Draws draws;
  std::vector<std::string> texts(count);
  for (std::string& text : texts) {
    for (std::size_t left = draws.below(24); left > 0; --left) {
      if (draws.below(4) > 0) {
        text += atoms[draws.below(atoms.size())].get<std::string>();
      } else {
        const auto range = ranges[draws.below(ranges.size())].get<std::vector<std::size_t>>();
        detail::append_utf8(text, range[0] + draws.below(range[1] - range[0]));
      }
    }
  }
  return texts;
}

/// Short rows that are rich in single bytes, and hold some ids that the tiny tokenizers lack.
inline std::vector<std::vector<TokenId>> random_ids(std::size_t count) {
  Draws draws;
  std::vector<std::vector<TokenId>> rows(count);
  for (auto& row : rows) {
    row.resize(draws.below(8));
    for (TokenId& id : row) id = static_cast<TokenId>(draws.below(500));
  }
  return rows;
}

}  // namespace lathe::test
