// llama.cpp does not read a tokenizer's stages. It has a few ways to split text built in, and a GGUF names
// one.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer/fields.hpp>
#include <lathe/text/tokenizer/steps.hpp>

namespace lathe::detail {

/// A tokenizer.json's normalizer and pre-tokenizer, each step as a text that says what it does.
struct TokenizerStages {
  std::vector<std::string> steps;
  bool composes = false;  // by NFC, which leaves most text as it is

  explicit TokenizerStages(const JsonFields& file) {
    for (const JsonFields& step : read_steps(file, "normalizer", "normalizers")) add(step);
    for (const JsonFields& step : read_steps(file, "pre_tokenizer", "pretokenizers")) add(step);
  }

  static std::string split(std::string_view regex) { return cat("split on ", regex); }

 private:
  void add(const JsonFields& step) {
    const std::string type = type_of(step);
    if (type == "NFC") {
      composes = true;
    } else if (type == "Prepend") {
      steps.push_back(cat("prepend '", step.get<std::string>("prepend"), '\''));
    } else if (type == "Replace") {
      steps.push_back(replace(pattern_of(step), step.get<std::string>("content")));
    } else if (type == "Digits") {
      steps.push_back(split(step.get("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"));
    } else if (type == "Split") {
      add_split(step);
    } else if (type == "ByteLevel") {
      if (step.get("add_prefix_space", true)) steps.emplace_back("add_prefix_space");
      if (step.get("use_regex", true)) steps.push_back(split(gpt2_words));
      steps.emplace_back("ByteLevel");
    } else if (type == "Metaspace") {
      add_metaspace_steps(step);
    } else {
      steps.push_back(type);
    }
  }

  static std::string replace(std::string_view from, std::string_view to) {
    return cat("replace ", from, " with '", to, '\'');
  }

  static std::string pattern_of(const JsonFields& step) {
    const JsonFields pattern = step.object("pattern");
    return pattern.get("Regex", cat('\'', pattern.get<std::string>("String", ""), '\''));
  }

  void add_split(const JsonFields& step) {
    const std::string pattern = pattern_of(step), behavior = step.get<std::string>("behavior");
    // The known patterns that end so match all of a text, and there is nothing between matches to remove.
    const bool keeps_all = behavior == "Removed" && step.get("invert", false) && pattern.ends_with(R"(|\s+)");
    steps.push_back(behavior == "Isolated" || keeps_all ? split(pattern)
                                                        : cat(split(pattern), ", ", behavior));
  }

  void add_metaspace_steps(const JsonFields& step) {
    const auto mark = step.get<std::string>("replacement");
    const PrependScheme scheme = read_prepend_scheme(step);
    if (scheme != PrependScheme::never)
      steps.push_back(cat("prepend '", mark, scheme == PrependScheme::first ? "' once" : "' if missing"));
    steps.push_back(replace("' '", mark));
    if (step.get("split", true)) steps.push_back(cat("split before '", mark, '\''));
  }
};

/// The value of tokenizer.ggml.pre that splits and merges as these steps do. Empty if there is none.
inline std::string_view byte_level_name(const std::vector<std::string>& steps, bool ignores_merges) {
  const auto words_with = [](std::string_view digits) {
    return cat(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)", digits,
               R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
  };
  constexpr std::string_view lead = R"([^\r\n\p{L}\p{N}]?)", upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])",
                             lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string cased_words = cat(lead, upper, '*', lower, "+|", lead, upper, '+', lower,
                                      R"(*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
  const auto splits_on = [&](const auto&... regexes) {
    return steps == std::vector<std::string>{TokenizerStages::split(regexes)..., "ByteLevel"};
  };
  // The name also says whether a word that is in the vocabulary is taken whole.
  if (splits_on(words_with(R"(\p{N}{1,3})"))) return ignores_merges ? "llama-bpe" : "dbrx";
  if (ignores_merges) return splits_on(cased_words) ? "tekken" : "";
  if (splits_on(words_with(R"(\p{N})"))) return "qwen2";
  if (splits_on(R"(\p{N})", gpt2_words)) return "smollm";
  return splits_on(gpt2_words) ? "gpt-2" : "";
}

/// The steps of a tokenizer that came from SentencePiece.
struct SpaceMarking {
  /// Where a mark goes before the text: nowhere, at its start, or there and after each added token. The last
  /// two add none where the text has one.
  enum class Prefix { none, every_piece, once, if_missing };

  Prefix prefix = Prefix::none;
  bool splits_words = false;

  /// Nothing if the steps do anything else.
  static std::optional<SpaceMarking> of(std::span<const std::string> steps) {
    const auto take = [&](std::string_view step) {
      const bool is_next = !steps.empty() && steps.front() == step;
      if (is_next) steps = steps.subspan(1);
      return is_next;
    };
    SpaceMarking marking;
    marking.prefix = take("prepend '▁'")              ? Prefix::every_piece
                     : take("prepend '▁' once")       ? Prefix::once
                     : take("prepend '▁' if missing") ? Prefix::if_missing
                                                      : Prefix::none;
    if (!take("replace ' ' with '▁'")) return std::nullopt;
    marking.splits_words = take("split before '▁'");
    return steps.empty() ? std::optional(marking) : std::nullopt;
  }
};

}  // namespace lathe::detail
