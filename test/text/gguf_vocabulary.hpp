// Builds a tokenizer.json from the vocabulary in one of llama.cpp's GGUF files.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer/file_parts.hpp>

#include "support/gguf_file.hpp"

namespace lathe::test {

/// As transformers derives them: every way to join two tokens into a third, best score first, and among
/// equal scores the longest left part in characters.
inline Json merges_from_scores(const std::vector<std::string>& tokens, const Json& scores) {
  std::unordered_map<std::string_view, std::size_t> ids;
  for (std::size_t id = 0; id < tokens.size(); ++id) ids[tokens[id]] = id;
  const auto characters = [](std::string_view text) {
    return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  };
  std::vector<std::tuple<double, std::ptrdiff_t, std::ptrdiff_t, std::size_t, std::size_t>> ranked;
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    const std::string_view token = tokens[id];
    for (std::size_t cut = 1; cut < token.size(); ++cut) {
      const std::string_view left = token.substr(0, cut), right = token.substr(cut);
      if (ids.contains(left) && ids.contains(right))
        ranked.emplace_back(-scores[id].get<double>(), -characters(left), -characters(right), id, cut);
    }
  }
  std::ranges::sort(ranked);
  Json merges = Json::array();
  for (const auto& [score, left, right, id, cut] : ranked)
    merges.push_back(Json::array({tokens[id].substr(0, cut), tokens[id].substr(cut)}));
  return merges;
}

/// GPT-2's stages around the file's vocabulary, with a JSON merge patch on top.
inline Json gguf_tokenizer_file(const std::filesystem::path& path, std::string_view patch) {
  constexpr int unknown = 2, control = 3, user_defined = 4;
  const Json metadata = GgufFile(path).keys;
  const auto tokens = metadata.at("tokenizer.ggml.tokens").get<std::vector<std::string>>();
  const auto types = metadata.at("tokenizer.ggml.token_type").get<std::vector<int>>();
  Json file = detail::byte_level_tokenizer_file();
  file.merge_patch(parse_json(patch, "patch"));
  auto& vocab = file["model"]["vocab"].get_ref<Json::object_t&>();
  vocab.reserve(tokens.size());
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    vocab.emplace_back(tokens[id], id);
    if (types[id] == user_defined) {
      file["added_tokens"].push_back({{"content", tokens[id]}});
    } else if (types[id] == unknown || types[id] == control) {
      file["added_tokens"].push_back({{"content", tokens[id]}, {"special", true}});
    }
  }
  file["model"]["merges"] = metadata.contains("tokenizer.ggml.merges")
                                ? metadata.at("tokenizer.ggml.merges")
                                : merges_from_scores(tokens, metadata.at("tokenizer.ggml.scores"));
  return file;
}

}  // namespace lathe::test
