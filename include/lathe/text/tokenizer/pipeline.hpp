// The stages of a tokenizer.json, and the way of a text through them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/span.hpp>
#include <lathe/text/tokenizer/added_tokens.hpp>
#include <lathe/text/tokenizer/bpe.hpp>
#include <lathe/text/tokenizer/decoder.hpp>
#include <lathe/text/tokenizer/piece.hpp>
#include <lathe/text/tokenizer/post_processor.hpp>
#include <lathe/text/tokenizer/steps.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// The parts of a text in which special tokens are not recognised.
class PlainSpans {
 public:
  /// The spans may come in any order, and overlap.
  PlainSpans(std::string_view text, std::vector<ByteSpan> spans) : text_(text), spans_(std::move(spans)) {
    std::erase_if(spans_, [](ByteSpan span) { return span.begin >= span.end; });
    std::ranges::sort(spans_, {}, &ByteSpan::begin);
    for (std::size_t i = 1; i < spans_.size(); ++i)
      spans_[i].end = std::max(spans_[i].end, spans_[i - 1].end);
  }

  bool empty() const { return spans_.empty(); }

  /// Leading white space does not count: Llama 2's normalized "</s>" takes in the space before it.
  bool touch(ByteSpan token) const {
    if (spans_.empty()) return false;
    const std::size_t visible = skip_spaces(text_.substr(0, token.end), token.begin);
    const std::size_t begin = visible < token.end ? visible : token.begin;
    const auto span = std::ranges::upper_bound(spans_, begin, {}, &ByteSpan::end);
    return span != spans_.end() && span->begin < token.end;
  }

 private:
  std::string_view text_;
  std::vector<ByteSpan> spans_;
};

struct TokenizerPipeline {
  std::string name;
  std::vector<Step> normalizer;
  PreTokenizer pre_tokenizer;
  Bpe model;
  AddedTokens added;
  PostProcessor post_processor;
  Decoder decoder;

  TokenizerPipeline(const JsonFields& file, const JsonFields& model_fields)
      : name(file.where()),
        normalizer(read_normalizer(file)),
        pre_tokenizer(read_pre_tokenizer(file)),
        model(model_fields, pre_tokenizer.yields_bytes),
        added(file, model.vocabulary(), normalizer),
        post_processor(read_post_processor(file)),
        decoder(file) {}

  /// Null if no token has this id.
  const std::string* token(TokenId id) const {
    const std::string* text = added.vocabulary.token(id);
    return text != nullptr ? text : model.vocabulary().token(id);
  }

  /// Hands on the added tokens of `text`, and the normalized pieces between them.
  template <class OnText, class OnToken>
  void split(std::string_view text, TextMode mode, const PlainSpans& plain, const OnText& on_text,
             const OnToken& on_token) const {
    if (const auto offset = first_invalid_utf8(text))
      throw InputError(cat("cannot tokenize a text that is not UTF-8 at byte ", *offset));
    const auto accept = [&](const AddedToken& found, Piece piece) {
      return !found.special || !plain.touch(piece.origin());
    };
    const PieceSink on_normalized = [&](Piece piece) {
      added.in_normalized_text.split(piece, accept, on_text, on_token);
    };
    const auto on_input = [&](Piece piece) { run_steps(normalizer, piece, on_normalized); };
    try {
      added.in_input.split({.text = text, .mode = mode}, accept, on_input, on_token);
    } catch (const InputError& error) {
      throw InputError(cat(name, ": cannot tokenize a text: ", error.what()));
    }
  }

  /// Calls `emit(id, span)` for each token of `text`. The spans mean something only if `mode` traces origins.
  template <class Emit>
  void encode(std::string_view text, TextMode mode, const PlainSpans& plain, const Emit& emit) const {
    mode.traces_origins |= pre_tokenizer.needs_origins || !plain.empty();
    Bpe::Scratch& scratch = Bpe::thread_scratch();
    const PieceSink on_word = [&](Piece word) {
      const auto whole = plain.touch(word.origin()) ? model.find_whole(word.text) : std::nullopt;
      const bool is_plain_special = whole && added.special_ids.contains(*whole);
      model.encode(word.text, !is_plain_special, scratch,
                   [&](TokenId id, ByteSpan span) { emit(id, word.origin(span.begin, span.end)); });
    };
    split(
        text, mode, plain, [&](Piece piece) { run_steps(pre_tokenizer.steps, piece, on_word); },
        [&](const AddedToken& found, ByteSpan span) { emit(found.id, span); });
    scratch.release_if_large();
  }
};

}  // namespace lathe::detail
