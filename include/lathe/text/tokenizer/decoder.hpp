// From tokens back to text, one token at a time.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/text/span.hpp>
#include <lathe/text/tokenizer/byte_level.hpp>
#include <lathe/text/tokenizer/fields.hpp>
#include <lathe/text/tokenizer/pattern.hpp>
#include <lathe/text/tokenizer/piece.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// Runs a file's decoders, which come in this order: replacements, bytes, Fuse, Strip.
class Decoder {
 public:
  /// How far the decoding of one text has come.
  struct State {
    bool started = false;
    std::string held;  ///< bytes whose meaning depends on what follows
    std::size_t stripped = 0;
  };

  explicit Decoder(const JsonFields& file) : joins_with_spaces_(!file.has("decoder")) {
    bool fused = false;
    for (const JsonFields& step : read_steps(file, "decoder", "decoders")) {
      const std::string type = type_of(step);
      const bool has_whole_tokens = !fused && bytes_ == Bytes::none;
      if (type == "Replace" && has_whole_tokens) {
        const auto content = step.get<std::string>("content");
        replacements_.push_back({read_pattern(step), content, content});
      } else if (type == "Metaspace" && has_whole_tokens) {
        const bool prepended = read_prepend_scheme(step) != PrependScheme::never;
        replacements_.push_back(
            {literal_pattern(read_character(step, "replacement")), " ", prepended ? "" : " "});
      } else if ((type == "ByteLevel" || type == "ByteFallback") && has_whole_tokens) {
        fused = type == "ByteLevel";
        bytes_ = fused ? Bytes::level : Bytes::fallback;
      } else if (type == "Fuse") {
        fused = true;
      } else if (type == "Strip" && fused && strip_.empty()) {
        if (step.get("stop", 0) != 0) refuse_choice(step, "stop", "0");
        strip_ = read_character(step, "content");
        most_stripped_ = step.get<std::size_t>("start");
      } else {
        refuse_choice(step, "type",
                      "Replace or Metaspace, then ByteLevel or ByteFallback, then Fuse, then Strip");
      }
    }
  }

  /// The text that `token` settles.
  std::string push(std::string token, State& state) const {
    const bool is_first = !std::exchange(state.started, true);
    if (joins_with_spaces_) return is_first ? token : ' ' + token;
    const std::size_t most_bytes = most_rewritten_bytes(token.size());
    for (const Replacement& replacement : replacements_) token = replacement(token, is_first, most_bytes);
    if (bytes_ == Bytes::level) {
      state.held += from_byte_letters(token).value_or(token);
      return strip(take_characters(state.held), state);
    }
    if (const auto byte = from_fallback_token(token); byte && bytes_ == Bytes::fallback) {
      state.held += *byte;
      return {};
    }
    return strip(take_byte_run(state.held) + token, state);
  }

  /// The text that was held back. The state is then as new.
  std::string finish(State& state) const {
    const bool is_cut_off = bytes_ == Bytes::level && !state.held.empty();
    std::string text =
        strip(is_cut_off ? std::string(replacement_character) : take_byte_run(state.held), state);
    state = {};
    return text;
  }

 private:
  enum class Bytes { none, level, fallback };

  struct Replacement {
    Pattern pattern;
    std::string content;
    std::string content_in_first_token;

    std::string operator()(std::string_view token, bool is_first, std::size_t most_bytes) const {
      std::string text;
      if (token.empty()) return text;
      std::size_t done = 0;
      pattern(token, [&](ByteSpan match) {
        text.append(token, done, match.begin - done).append(is_first ? content_in_first_token : content);
        done = match.end;
        if (text.size() > most_bytes) refuse_growth("in the tokenizer's decoder, a token", most_bytes);
      });
      return text.append(token, done);
    }
  };

  /// Takes all but an unfinished last character, with one U+FFFD for each broken one.
  static std::string take_characters(std::string& bytes) {
    std::string text;
    std::string_view rest = bytes;
    while (!rest.empty()) {
      const Utf8Step next = read_utf8(rest);
      if (next.kind == Utf8Step::unfinished) break;
      text += next.kind == Utf8Step::character ? rest.substr(0, next.size) : replacement_character;
      rest.remove_prefix(next.size);
    }
    bytes.erase(0, bytes.size() - rest.size());
    return text;
  }

  /// A run of fallback bytes stands or falls as a whole: if it is not UTF-8, each byte is a U+FFFD.
  static std::string take_byte_run(std::string& bytes) {
    std::string run = std::exchange(bytes, {});
    if (!first_invalid_utf8(run)) return run;
    std::string text;
    for (std::size_t i = 0; i < run.size(); ++i) text += replacement_character;
    return text;
  }

  std::string strip(std::string text, State& state) const {
    std::size_t cut = 0;
    for (; state.stripped < most_stripped_ && text.compare(cut, strip_.size(), strip_) == 0; ++state.stripped)
      cut += strip_.size();
    text.erase(0, cut);
    if (!text.empty()) state.stripped = most_stripped_;
    return text;
  }

  bool joins_with_spaces_;
  std::vector<Replacement> replacements_;
  Bytes bytes_ = Bytes::none;
  std::string strip_;
  std::size_t most_stripped_ = 0;
};

}  // namespace lathe::detail
