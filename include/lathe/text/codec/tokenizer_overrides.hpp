// Where transformers does not take tokenizer.json as it is, because tokenizer_config.json overrules it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>

#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer/file_parts.hpp>

namespace lathe::detail {

/// Appends the entries of `listed` that the file's added tokens lack. Returns whether there were any.
inline bool merge_added_tokens(Json& file, const Json& listed) {
  Json& added = file["added_tokens"];
  const std::size_t before = added.size();
  std::set<Json> known;
  for (const Json& entry : added) known.insert(entry.at("content"));
  for (const Json& entry : listed) {
    if (!known.insert(entry.at("content")).second) continue;
    added.push_back(special_token_entry("", 0));
    added.back().update(entry);
  }
  return added.size() > before;
}

/// Older Llama files mark spaces in a normalizer, which also puts one after each special token, and hides a
/// normalised `</s>` that follows a word. transformers' class has a Metaspace step in its place. Returns
/// whether the file was of that form.
inline bool replace_llama_normalizer(Json& file, const JsonFields& config) {
  const Json steps =
      file["normalizer"].is_object() ? file["normalizer"].value("normalizers", Json()) : Json();
  const auto is_prepend = [](const Json& step) { return step.value("prepend", "") == "▁"; };
  if (!file["pre_tokenizer"].is_null() || std::none_of(steps.begin(), steps.end(), is_prepend)) return false;
  const char* scheme = !config.get("add_prefix_space", true) ? "never"
                       : config.get("legacy", false)         ? "always"
                                                             : "first";
  file["normalizer"] = nullptr;
  file["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}};
  return true;
}

}  // namespace lathe::detail
