// What a model's folder says about text, beside tokenizer.json: special tokens and chat templates.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <lathe/core/byte_order_mark.hpp>
#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/file.hpp>
#include <lathe/io/json.hpp>
#include <lathe/io/model_file.hpp>
#include <lathe/text/span.hpp>
#include <lathe/text/tokenizer.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

inline JsonFields read_optional_settings(const fs::path& path) {
  return {has_entry(path) ? read_model_json(path) : Json::object(), path.string()};
}

inline constexpr std::string_view tokenizer_conversion_advice =
    "to write a tokenizer.json, load it with AutoTokenizer and call save_pretrained() in Python, or name "
    "another with --tokenizer";

inline constexpr std::string_view missing_tokenizer_advice =
    "name one with --tokenizer, or convert a tokenizer.model with AutoTokenizer's save_pretrained() in "
    "Python";

/// An adapter's folder and then its base model's, or a model's alone. Each file comes from the first that has
/// it.
struct TextFolders {
  std::vector<fs::path> folders;
  std::optional<fs::path> named_tokenizer{};  // a file that replaces their tokenizer.json

  fs::path operator/(std::string_view file) const {
    const auto found =
        std::ranges::find_if(folders, [&](const fs::path& folder) { return has_entry(folder / file); });
    return (found != folders.end() ? *found : folders.back()) / file;
  }

  bool has_older_tokenizer() const {
    return !named_tokenizer && !has_entry(*this / "tokenizer.json") && has_entry(*this / "vocab.json") &&
           has_entry(*this / "merges.txt");
  }

  /// A tokenizer.json, or else a vocab.json with its merges, or nothing.
  std::optional<fs::path> tokenizer_file() const {
    if (named_tokenizer) return named_tokenizer;
    if (has_entry(*this / "tokenizer.json")) return *this / "tokenizer.json";
    if (has_older_tokenizer()) return *this / "vocab.json";
    return std::nullopt;
  }
};

/// The ids under `key`, which holds one or a list, less those that the tokenizer lacks.
inline std::vector<TokenId> read_token_ids(const JsonFields& settings, std::string_view key,
                                           const Tokenizer& tokenizer) {
  if (!settings.has(key)) return {};
  auto ids = settings.get<Json>(key).is_array() ? settings.get<std::vector<TokenId>>(key)
                                                : std::vector{settings.get<TokenId>(key)};
  std::erase_if(ids,
                [&](TokenId id) { return id < 0 || id >= tokenizer.size() || tokenizer.token(id).empty(); });
  return ids;
}

struct SpecialTokens {
  Json texts = Json::object();     // "eos_token" and the like, as templates read them
  std::vector<TokenId> leading{};  // what the tokenizer puts before a text: its BOS, or nothing
  std::optional<TokenId> eos{};
  std::vector<TokenId> eos_ids{};  // `eos`, and the further ids at which generation stops
};

/// A token is named by the first of tokenizer_config.json, special_tokens_map.json, generation_config.json
/// and config.json that has it.
inline SpecialTokens read_special_tokens(const TextFolders& folder, const JsonFields& tokenizer_config,
                                         const Tokenizer& tokenizer) {
  SpecialTokens tokens;
  const JsonFields token_map = read_optional_settings(folder / "special_tokens_map.json");
  for (const std::string name :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    const JsonFields& source = tokenizer_config.has(name) ? tokenizer_config : token_map;
    if (!source.has(name)) continue;
    const auto text = source.get<Json>(name).is_object() ? source.object(name).get<std::string>("content")
                                                         : source.get<std::string>(name);
    if (name == "eos_token" && !text.empty() && !tokenizer.find(text))
      source.refuse(name, cat("is ", describe_json(text), ", which tokenizer.json does not have"));
    if (!text.empty()) tokens.texts[name] = text;
  }

  const Encoding sample = tokenizer.encode_with_spans("a");
  const auto first_word =
      std::ranges::find_if(sample.spans, [](ByteSpan span) { return span.end > span.begin; });
  if (first_word != sample.spans.end())
    tokens.leading.assign(sample.ids.begin(), sample.ids.begin() + (first_word - sample.spans.begin()));
  std::erase_if(tokens.leading, [&](TokenId id) { return !tokenizer.is_special(id); });
  if (!tokens.leading.empty()) tokens.texts.emplace("bos_token", tokenizer.token(tokens.leading.front()));

  // A file that sets a token to null means that there is none, as Qwen does for its BOS.
  const bool names_no_bos = tokenizer_config.json().contains("bos_token");
  for (const char* file : {"generation_config.json", "config.json"}) {
    const JsonFields settings = read_optional_settings(folder / file);
    const std::vector<TokenId> bos = read_token_ids(settings, "bos_token_id", tokenizer);
    if (!bos.empty() && !names_no_bos && tokenizer.is_special(bos[0]))
      tokens.texts.emplace("bos_token", tokenizer.token(bos[0]));
    if (tokens.eos_ids.empty()) tokens.eos_ids = read_token_ids(settings, "eos_token_id", tokenizer);
    if (folder.named_tokenizer)  // these ids were meant for another vocabulary
      std::erase_if(tokens.eos_ids, [&](TokenId id) { return !tokenizer.is_special(id); });
  }
  if (!tokens.eos_ids.empty()) tokens.texts.emplace("eos_token", tokenizer.token(tokens.eos_ids.front()));
  if (folder.has_older_tokenizer() && tokenizer.find("<|endoftext|>"))  // the default of their classes
    tokens.texts.emplace("eos_token", "<|endoftext|>");
  if (tokens.texts.contains("eos_token"))
    tokens.eos = tokenizer.find(tokens.texts["eos_token"].get<std::string>());
  if (tokens.eos) {
    std::erase(tokens.eos_ids, *tokens.eos);
    tokens.eos_ids.insert(tokens.eos_ids.begin(), *tokens.eos);
  }
  return tokens;
}

struct TemplateSource {
  std::string text, where;
};

/// The templates that lathe uses, by the names that transformers gives them.
inline constexpr const char* default_template = "default";
inline constexpr const char* tool_template = "tool_use";
using TemplateSources = std::map<std::string, TemplateSource>;

/// Within a model's folder. `name` is one of the two above, and never comes from a file.
inline fs::path template_file(const std::string& name) {
  return name == default_template ? "chat_template.jinja" : "additional_chat_templates/" + name + ".jinja";
}

inline TemplateSource template_source(std::string text, const fs::path& path) {
  if (text.starts_with(utf8_mark)) text.erase(0, utf8_mark.size());
  if (first_invalid_utf8(text)) throw InputError(cat(path.string(), ": is not UTF-8 text"));
  return {std::move(text), path.string()};
}

/// Files of their own override tokenizer_config.json.
inline TemplateSources read_template_sources(const fs::path& folder) {
  const JsonFields tokenizer_config = read_optional_settings(folder / "tokenizer_config.json");
  constexpr std::string_view key = "chat_template";
  TemplateSources sources;
  for (const char* name : {default_template, tool_template}) {
    const fs::path file = template_file(name);
    if (!has_entry(folder / file)) continue;
    TemplateSource source = template_source(read_model_file(folder, file), folder / file);
    if (!source.text.empty()) sources[name] = std::move(source);
  }
  if (sources.contains(default_template) || !tokenizer_config.has(key)) return sources;

  const std::string where = cat(tokenizer_config.where(), ": ", key);
  if (!tokenizer_config.get<Json>(key).is_array()) {
    if (auto text = tokenizer_config.get<std::string>(key); !text.empty())
      sources[default_template] = {std::move(text), where};
    return sources;
  }
  for (const Json& item : tokenizer_config.get<std::vector<Json>>(key)) {
    const JsonFields named(item, where);
    if (const auto name = named.get<std::string>("name"); name == default_template || name == tool_template)
      sources.emplace(name, TemplateSource{named.get<std::string>("template"), cat(where, ": ", name)});
  }
  if (!sources.contains(default_template)) tokenizer_config.refuse(key, "has no template named \"default\"");
  return sources;
}

inline TemplateSources read_template_sources(const TextFolders& all) {
  TemplateSources sources;
  for (const fs::path& folder : all.folders) {
    if (!sources.contains(default_template)) sources.merge(read_template_sources(folder));
  }
  return sources;
}

}  // namespace lathe::detail
