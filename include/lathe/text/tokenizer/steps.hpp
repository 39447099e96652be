// Normalizers and pre-tokenizers, built from three kinds of step: replace, prepend and split.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer/byte_level.hpp>
#include <lathe/text/tokenizer/fields.hpp>
#include <lathe/text/tokenizer/pattern.hpp>
#include <lathe/text/tokenizer/piece.hpp>
#include <lathe/text/tokenizer/unicode.hpp>

namespace lathe::detail {

inline Step replace_step(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Piece piece, const PieceSink& sink) {
    Rewriter rewriter(piece);
    pattern(piece.text, [&](ByteSpan match) { rewriter.replace(match, content); });
    sink(rewriter.finish());
  };
}

enum class PrependTo { every_piece, piece_without_it, input_without_it };

inline Step prepend_step(std::string prefix, PrependTo to) {
  return [prefix = std::move(prefix), to](Piece piece, const PieceSink& sink) {
    if (to != PrependTo::every_piece && piece.text.starts_with(prefix)) return sink(piece);
    const bool starts_input = piece.origin().begin == 0;
    if (starts_input ? piece.mode.continues : to == PrependTo::input_without_it) return sink(piece);
    Rewriter rewriter(piece);
    rewriter.replace({0, 0}, prefix);
    sink(rewriter.finish());
  };
}

/// What a split does with its matches.
enum class Delimiter { removed, isolated, merged_with_previous, merged_with_next, contiguous };

/// Whether a stretch of text stays in one piece with the one before, given which of them are matches.
inline bool joins_previous(Delimiter delimiter, bool previous_is_match, bool is_match) {
  if (delimiter == Delimiter::merged_with_previous) return is_match && !previous_is_match;
  if (delimiter == Delimiter::merged_with_next) return previous_is_match && !is_match;
  return delimiter == Delimiter::contiguous && is_match == previous_is_match;
}

inline Step split_step(Pattern pattern, Delimiter delimiter, bool invert = false) {
  return [pattern = std::move(pattern), delimiter, invert](Piece piece, const PieceSink& sink) {
    ByteSpan open;  // the piece that the next stretch may join
    bool previous_is_match = false;
    const auto close = [&] {
      if (delimiter != Delimiter::removed || !previous_is_match) sink(piece.slice(open.begin, open.end));
      open.begin = open.end;
    };
    const auto add_stretch = [&](std::size_t end, bool is_match) {
      if (!joins_previous(delimiter, previous_is_match, is_match)) close();
      open.end = end;
      previous_is_match = is_match;
    };
    pattern(piece.text, [&](ByteSpan match) {
      if (match.begin > open.end) add_stretch(match.begin, invert);
      add_stretch(match.end, !invert);
    });
    if (open.end < piece.text.size()) add_stretch(piece.text.size(), invert);
    close();
  };
}

inline void spell_bytes_step(Piece piece, const PieceSink& sink) {
  Rewriter rewriter(piece);
  for (std::size_t at = 0; at < piece.text.size(); ++at)
    rewriter.replace({at, at + 1}, to_byte_letters(piece.text.substr(at, 1)));
  sink(rewriter.finish());
}

/// Steps that each hand on one piece.
inline std::vector<Step> read_normalizer(const JsonFields& file) {
  std::vector<Step> steps;
  for (const JsonFields& step : read_steps(file, "normalizer", "normalizers")) {
    const std::string type = type_of(step);
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps.emplace_back(NormalForm(/*compose=*/type.back() == 'C', /*compatible=*/type[2] == 'K'));
    } else if (type == "Prepend") {
      steps.push_back(prepend_step(step.get<std::string>("prepend"), PrependTo::every_piece));
    } else if (type == "Replace") {
      steps.push_back(replace_step(read_pattern(step), step.get<std::string>("content")));
    } else {
      refuse_choice(step, "type", "NFC, NFD, NFKC, NFKD, Prepend, Replace and Sequence");
    }
  }
  return steps;
}

inline Step read_split(const JsonFields& step) {
  static constexpr std::pair<std::string_view, Delimiter> delimiters[] = {
      {"Removed", Delimiter::removed},
      {"Isolated", Delimiter::isolated},
      {"MergedWithPrevious", Delimiter::merged_with_previous},
      {"MergedWithNext", Delimiter::merged_with_next},
      {"Contiguous", Delimiter::contiguous}};
  const auto behavior = step.get<std::string>("behavior");
  for (const auto& [name, delimiter] : delimiters) {
    if (name == behavior) return split_step(read_pattern(step), delimiter, step.get("invert", false));
  }
  refuse_choice(step, "behavior", "Removed, Isolated, MergedWithPrevious, MergedWithNext and Contiguous");
}

inline void add_metaspace(const JsonFields& step, std::vector<Step>& steps) {
  const std::string mark = read_character(step, "replacement");
  const PrependScheme scheme = read_prepend_scheme(step);
  steps.push_back(replace_step(literal_pattern(" "), mark));
  if (scheme == PrependScheme::always) steps.push_back(prepend_step(mark, PrependTo::piece_without_it));
  if (scheme == PrependScheme::first) steps.push_back(prepend_step(mark, PrependTo::input_without_it));
  if (step.get("split", true))
    steps.push_back(split_step(literal_pattern(mark), Delimiter::merged_with_next));
}

inline constexpr std::string_view gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

struct PreTokenizer {
  std::vector<Step> steps;
  /// The last step is ByteLevel. Its words are left unspelt, and the model looks their bytes up directly.
  bool yields_bytes = false;
  /// A Metaspace asks which piece starts the input, after other steps that may have rewritten that start.
  bool needs_origins = false;
};

inline PreTokenizer read_pre_tokenizer(const JsonFields& file) {
  PreTokenizer result;
  std::vector<Step>& steps = result.steps;
  for (const JsonFields& step : read_steps(file, "pre_tokenizer", "pretokenizers")) {
    const std::string type = type_of(step);
    if (std::exchange(result.yields_bytes, type == "ByteLevel")) steps.emplace_back(spell_bytes_step);
    if (type == "ByteLevel") {
      if (step.get("add_prefix_space", true)) steps.push_back(prepend_step(" ", PrependTo::piece_without_it));
      if (step.get("use_regex", true))
        steps.push_back(split_step(Regex(gpt2_words, step.where()), Delimiter::isolated));
    } else if (type == "Digits") {
      const bool individual = step.get("individual_digits", false);
      steps.push_back(split_step(digit_pattern, individual ? Delimiter::isolated : Delimiter::contiguous));
    } else if (type == "Metaspace") {
      const bool follows_others = !steps.empty() || file.has("normalizer");
      result.needs_origins |= follows_others && read_prepend_scheme(step) == PrependScheme::first;
      add_metaspace(step, steps);
    } else if (type == "Split") {
      steps.push_back(read_split(step));
    } else {
      refuse_choice(step, "type", "ByteLevel, Digits, Metaspace, Split and Sequence");
    }
  }
  return result;
}

}  // namespace lathe::detail
