// Parts of a tokenizer.json, as the `tokenizers` library writes them.
#pragma once

#include <string_view>

#include <lathe/core/token.hpp>
#include <lathe/io/json.hpp>

namespace lathe::detail {

inline Json special_token_entry(std::string_view content, TokenId id) {
  return {{"id", id},        {"content", content},  {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"normalized", false}, {"special", true}};
}

inline Json byte_level_step(bool use_regex) {
  return {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", use_regex}};
}

/// A file like GPT-2's, with no tokens yet.
inline Json byte_level_tokenizer_file() {
  return {{"version", "1.0"},
          {"truncation", nullptr},
          {"padding", nullptr},
          {"added_tokens", Json::array()},
          {"normalizer", nullptr},
          {"pre_tokenizer", byte_level_step(/*use_regex=*/true)},
          {"post_processor", nullptr},
          {"decoder", byte_level_step(/*use_regex=*/true)},
          {"model", {{"type", "BPE"}, {"vocab", Json::object()}, {"merges", Json::array()}}}};
}

}  // namespace lathe::detail
