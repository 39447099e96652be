// A BPE tokenizer read from tokenizer.json, with the same ids as the `tokenizers` library.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/parallel.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/span.hpp>
#include <lathe/text/tokenizer/pipeline.hpp>

namespace lathe {

struct EncodeOptions {
  /// Whether to add the tokens, such as BOS, that the tokenizer puts around every text.
  bool add_special_tokens = true;
  /// The text of a special token that overlaps one of these is encoded as ordinary text.
  std::vector<ByteSpan> plain_spans{};
  /// The text goes on from another, so it gets no prefix space.
  bool continues = false;
};

struct Encoding {
  std::vector<TokenId> ids{};
  /// The input bytes behind each id, in order. Tokens that came of one rewritten character share its
  /// span. Only those that `add_special_tokens` adds have an empty one.
  std::vector<ByteSpan> spans{};
};

/// Cheap to copy, and safe to use from several threads.
class Tokenizer {
 public:
  /// Throws an InputError that names the part of the file that is wrong or not supported.
  static Tokenizer open(const std::filesystem::path& tokenizer_json) {
    return parse(read_file(tokenizer_json), tokenizer_json);
  }

  /// The same, from the file's text. Errors name `path`.
  static Tokenizer parse(std::string_view text, const std::filesystem::path& path) {
    const std::string name = path.string();
    detail::refuse_lfs_pointer(text, path);
    Json file = parse_json(text, name);
    if (!file.contains("model")) throw InputError(name + ": is not a tokenizer.json: it has no \"model\"");
    const JsonFields model(std::move(file["model"]), name + ": model");  // too large to copy
    return Tokenizer(std::make_shared<detail::TokenizerPipeline>(JsonFields(std::move(file), name), model));
  }

  /// `text` must be UTF-8.
  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options = {}) const {
    std::vector<TokenId> ids;
    for_each_token(text, options, /*with_spans=*/false,
                   [&](TokenId id, ByteSpan /*span*/) { ids.push_back(id); });
    return ids;
  }

  /// Encodes each of `texts`, a range of strings or string views, on OpenMP's threads.
  template <std::ranges::random_access_range Texts>
  std::vector<std::vector<TokenId>> encode_batch(const Texts& texts,
                                                 const EncodeOptions& options = {}) const {
    std::vector<std::vector<TokenId>> rows(std::ranges::size(texts));
    // Threads take several short texts at once, so that they seldom wait for one another.
    const std::size_t stride = std::clamp<std::size_t>(rows.size() / 1024, 1, 64);
    const auto count = static_cast<std::int64_t>((rows.size() + stride - 1) / stride);
    detail::for_each_index_in_parallel(count, [&](std::size_t group) {
      for (std::size_t i = group * stride; i < std::min(rows.size(), (group + 1) * stride); ++i)
        rows[i] = encode(std::ranges::begin(texts)[i], options);
    });
    return rows;
  }

  Encoding encode_with_spans(std::string_view text, const EncodeOptions& options = {}) const {
    Encoding encoding;
    for_each_token(text, options, /*with_spans=*/true, [&](TokenId id, ByteSpan span) {
      encoding.ids.push_back(id);
      encoding.spans.push_back(span);
    });
    return encoding;
  }

  /// Always UTF-8: bytes that form no character become U+FFFD. An id without a token gives nothing.
  std::string decode(std::span<const TokenId> ids, bool skip_special = false) const {
    std::string text;
    detail::Decoder::State state;
    for (const TokenId id : ids) {
      if (!skip_special || !is_special(id)) text += decode_next(id, state);
    }
    return text + pipeline_->decoder.finish(state);
  }

  /// The id of a token as the vocabulary spells it, such as "Ġthe" or "<|im_end|>".
  std::optional<TokenId> find(std::string_view token) const {
    const auto added = pipeline_->added.vocabulary.find(token);
    return added ? added : pipeline_->model.vocabulary().find(token);
  }

  /// A token as the vocabulary spells it. Empty if no token has this id.
  std::string_view token(TokenId id) const {
    const std::string* text = pipeline_->token(id);
    return text != nullptr ? std::string_view(*text) : std::string_view();
  }

  bool is_special(TokenId id) const { return pipeline_->added.special_ids.contains(id); }

  /// One past the highest id, added tokens included.
  std::int64_t size() const {
    return std::max(pipeline_->model.vocabulary().end_id(), pipeline_->added.vocabulary.end_id());
  }

  /// The first special token that `encode` would recognise in `text`.
  std::optional<TokenId> find_special_in(std::string_view text) const {
    std::optional<TokenId> first;
    const auto on_token = [&](const detail::AddedToken& found, ByteSpan /*span*/) {
      if (found.special && !first) first = found.id;
    };
    pipeline_->split(text, {.traces_origins = false}, {text, {}}, [](detail::Piece /*piece*/) {}, on_token);
    return first;
  }

 private:
  friend class StreamDecoder;

  explicit Tokenizer(std::shared_ptr<const detail::TokenizerPipeline> pipeline)
      : pipeline_(std::move(pipeline)) {}

  template <class Emit>
  void for_each_token(std::string_view text, const EncodeOptions& options, bool with_spans,
                      const Emit& emit) const {
    const auto add = [&](const std::vector<TokenId>& ids, std::size_t offset) {
      if (!options.add_special_tokens) return;
      for (const TokenId id : ids) emit(id, ByteSpan{offset, offset});
    };
    add(pipeline_->post_processor.before, 0);
    pipeline_->encode(text, {.traces_origins = with_spans, .continues = options.continues},
                      {text, options.plain_spans}, emit);
    add(pipeline_->post_processor.after, text.size());
  }

  std::string decode_next(TokenId id, detail::Decoder::State& state) const {
    const std::string* text = pipeline_->token(id);
    return text != nullptr ? pipeline_->decoder.push(*text, state) : std::string();
  }

  std::shared_ptr<const detail::TokenizerPipeline> pipeline_;
};

/// Decodes ids as they are generated. Its pieces are whole UTF-8, and add up to what `decode` gives.
class StreamDecoder {
 public:
  explicit StreamDecoder(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  /// The text that `id` completes, which may be empty.
  std::string push(TokenId id) { return tokenizer_.decode_next(id, state_); }

  /// The text that was held back. The next `push` starts a new text.
  std::string finish() { return tokenizer_.pipeline_->decoder.finish(state_); }

 private:
  Tokenizer tokenizer_;
  detail::Decoder::State state_;
};

}  // namespace lathe
