// The text of a model's tokenizer.json: as it is stored, made from older files, or with tokens added.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/core/byte_order_mark.hpp>
#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/io/model_file.hpp>
#include <lathe/text/codec/model_files.hpp>
#include <lathe/text/codec/tokenizer_overrides.hpp>
#include <lathe/text/tokenizer.hpp>
#include <lathe/text/tokenizer/file_parts.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// vocab.json and merges.txt do not say how text is split. The tokenizer's class does, or the model's type.
inline Json older_tokenizer_stages(const TextFolders& folder, const JsonFields& config) {
  constexpr std::string_view qwen2_words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                           R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto kind = config.get<std::string>(
      "tokenizer_class",
      read_optional_settings(folder / "config.json").get<std::string>("model_type", "gpt2"));
  Json file = byte_level_tokenizer_file();
  if (kind == "gpt2" || kind.starts_with("GPT2Tokenizer")) {
    file["pre_tokenizer"]["add_prefix_space"] = config.get("add_prefix_space", false);
  } else if (kind == "qwen2" || kind == "qwen3" || kind.starts_with("Qwen2Tokenizer")) {
    const Json split = {{"type", "Split"},
                        {"pattern", {{"Regex", qwen2_words}}},
                        {"behavior", "Isolated"},
                        {"invert", false}};
    file["normalizer"] = {{"type", "NFC"}};
    file["pre_tokenizer"] = {{"type", "Sequence"},
                             {"pretokenizers", Json::array({split, byte_level_step(/*use_regex=*/false)})}};
  } else {
    throw InputError(cat((folder / "vocab.json").string(), ": is read only for GPT-2 and Qwen, not for ",
                         describe_json(kind), "; ", tokenizer_conversion_advice));
  }
  return file;
}

/// The entries of "added_tokens_decoder" by rising id, or else the end-of-text token that both classes have.
inline Json older_added_tokens(const JsonFields& config, const Json& vocab) {
  Json tokens = Json::array();
  if (config.has("added_tokens_decoder")) {
    const JsonFields listed = config.object("added_tokens_decoder");
    for (const auto& [id, entry] : listed.json().get_ref<const Json::object_t&>()) {
      const Json number = Json::parse(id, nullptr, /*allow_exceptions=*/false);
      if (!number.is_number_unsigned() || !entry.is_object() || !entry.value("content", Json()).is_string())
        listed.refuse(id, "must be the id of a token");
      tokens.push_back(entry);
      tokens.back()["id"] = number;
    }
    std::ranges::sort(tokens.get_ref<Json::array_t&>(), {},
                      [](const Json& token) { return token["id"].get<std::size_t>(); });
  } else if (const auto end = vocab.find("<|endoftext|>"); end != vocab.end() && end->is_number_unsigned()) {
    tokens.push_back(special_token_entry(end.key(), end->get<TokenId>()));
  }
  return tokens;
}

inline std::string tokenizer_file_from_older_files(const TextFolders& folder, const JsonFields& config) {
  Json file = older_tokenizer_stages(folder, config);
  Json vocab = read_model_json(folder / "vocab.json");
  file["added_tokens"] = older_added_tokens(config, vocab);
  file["model"]["vocab"] = std::move(vocab);

  const fs::path path = folder / "merges.txt";
  const std::string text = read_model_file(path);
  if (first_invalid_utf8(text)) throw InputError(cat(path.string(), ": is not UTF-8 text"));
  Json& merges = file["model"]["merges"];
  for (std::size_t begin = text.starts_with(utf8_mark) ? utf8_mark.size() : 0; begin < text.size();) {
    const std::size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
    const std::string_view line = std::string_view(text).substr(begin, end - begin);
    if (!line.empty() && !line.starts_with("#version")) merges.push_back(line);
    begin = end + 1;
  }
  return file.dump();
}

/// A tokenizer, and the text of its file, which is held so that saving works even if the folder is gone.
struct TokenizerFile {
  std::string text;
  Tokenizer tokenizer;

  static TokenizerFile read(const TextFolders& folder, const JsonFields& config,
                            std::span<const std::string> new_tokens) {
    const fs::path path = folder.tokenizer_file().value();
    // A file that the user names is theirs, and may be a link to anywhere.
    std::string text = folder.named_tokenizer         ? read_file(path)
                       : folder.has_older_tokenizer() ? tokenizer_file_from_older_files(folder, config)
                                                      : read_model_file(path);
    Tokenizer tokenizer = Tokenizer::parse(text, path);
    TokenizerFile file{std::move(text), std::move(tokenizer)};
    if (!folder.named_tokenizer) file.follow(config, folder, path);
    if (!new_tokens.empty()) file.add(new_tokens, path);
    return file;
  }

 private:
  void follow(const JsonFields& config, const TextFolders& folder, const fs::path& path) {
    // Mistral's files name Llama's class, but transformers reads them as they are.
    const bool is_llamas =
        config.get<std::string>("tokenizer_class", "").starts_with("LlamaTokenizer") &&
        read_optional_settings(folder / "config.json").get<std::string>("model_type", "") != "mistral";
    if (!is_llamas && !config.has("added_tokens_decoder")) return;
    Json file = parse_json(text, path.string());
    const bool lists_others = merge_added_tokens(file, older_added_tokens(config, Json::object()));
    if ((is_llamas && replace_llama_normalizer(file, config)) || lists_others) become(std::move(file), path);
  }

  /// As in `tokenizers`, an added token of the vocabulary keeps its id, and any other takes the next free
  /// one.
  void become(Json file, const fs::path& path) {
    tokenizer = Tokenizer::parse(file.dump(), path);
    for (Json& entry : file["added_tokens"]) {
      if (const auto id = tokenizer.find(entry["content"].get<std::string>())) entry["id"] = *id;
    }
    text = file.dump();
  }

  void add(std::span<const std::string> tokens, const fs::path& path) {
    Json file = parse_json(text, path.string());
    Json& added = file["added_tokens"];
    const std::size_t known = added.size();
    for (const std::string& token : tokens) {
      require_fit_to_add(token);
      const auto has_it = [&](const Json& entry) { return entry["content"] == token; };
      if (std::none_of(added.begin(), added.end(), has_it)) added.push_back(special_token_entry(token, 0));
    }
    if (added.size() > known) become(std::move(file), path);
  }
};

}  // namespace lathe::detail
