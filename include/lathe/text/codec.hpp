// How one model turns text and chats into tokens.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/detail/model_files.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/codec/chat_layout.hpp>
#include <lathe/text/codec/conversation.hpp>
#include <lathe/text/codec/model_files.hpp>
#include <lathe/text/codec/model_text.hpp>
#include <lathe/text/tokenizer.hpp>

namespace lathe {

struct CodecOptions {
  /// An adapter's folder, whose files come before the model's own.
  std::optional<fs::path> adapter{};
  /// A folder that replaces the text files of both. Or a tokenizer.json, which takes its special tokens and
  /// templates from the tokenizer_config.json beside it, or else from the model.
  std::optional<fs::path> tokenizer{};
  /// A Jinja file that replaces the chat templates.
  std::optional<fs::path> chat_template{};
  /// Special tokens to add. One that the tokenizer already has keeps its id.
  std::vector<std::string> add_tokens{};
};

class TextCodec;

namespace detail {

inline const ModelText& model_text(const TextCodec& codec);

inline TextFolders text_folders(const fs::path& model, const CodecOptions& options) {
  std::vector<fs::path> own = options.adapter ? std::vector{*options.adapter, model} : std::vector{model};
  if (!options.tokenizer) return {std::move(own)};
  if (is_folder(*options.tokenizer)) return {{*options.tokenizer}};
  const fs::path beside = options.tokenizer->parent_path();
  return {has_entry(beside / "tokenizer_config.json") ? std::vector{beside} : own, options.tokenizer};
}

}  // namespace detail

/// A model's tokenizer, special tokens and chat template. Cheap to copy, and safe to share among threads.
class TextCodec {
 public:
  /// Nothing if there is no tokenizer, and the options ask for nothing that needs one.
  static std::optional<TextCodec> open(const fs::path& model, const CodecOptions& options = {}) {
    const detail::TextFolders folders = detail::text_folders(model, options);
    if (folders.tokenizer_file())
      return TextCodec(
          std::make_shared<const detail::ModelText>(folders, options.chat_template, options.add_tokens));
    if (options.tokenizer || options.chat_template || !options.add_tokens.empty())
      throw InputError(detail::cat(folders.folders.back().string(), ": has no tokenizer.json; ",
                                   detail::missing_tokenizer_advice));
    return std::nullopt;
  }

  const Tokenizer& tokenizer() const { return text_->tokenizer(); }

  /// The ids of `CodecOptions::add_tokens`, in order and each once.
  const std::vector<TokenId>& added_ids() const { return text_->added_ids(); }

  /// The id of the token that has a role such as "bos_token", "eos_token" or "pad_token", if one has.
  std::optional<TokenId> special_id(std::string_view role) const { return text_->special_id(role); }

  /// If false, chats go through the plain template that docs/data.md shows.
  bool has_own_template() const { return text_->has_own_template(); }

  /// The prompt for the assistant's answer to `messages`, a list of {"role", "content"}.
  /// The text of a special token inside a message stays text.
  std::vector<TokenId> encode_prompt(const Json& messages) const {
    Json chat = Json::object();
    chat["messages"] = detail::standard_messages(messages);
    if (messages.empty()) throw InputError("a prompt needs at least one message");
    return text_->encode(detail::ChatLayout::for_prompt(text_->format(chat), tokenizer(), chat)).ids;
  }

  /// A text to continue, with no template. It starts with one BOS if the tokenizer uses one.
  std::vector<TokenId> encode_text(std::string_view text) const {
    return text_->encode_piece(text, /*is_first=*/true);
  }

  /// The eos token, those that generation_config.json adds, and the template's end-of-turn token.
  std::vector<TokenId> stop_tokens() const { return text_->stop_tokens(); }

  /// Writes tokenizer.json and tokenizer_config.json, with the chat template in the latter and in
  /// chat_template.jinja. A model's own template is always saved, and the plain one only if `with_template`.
  void save(const fs::path& folder, bool with_template) const { text_->save(folder, with_template); }

 private:
  friend const detail::ModelText& detail::model_text(const TextCodec& codec);

  explicit TextCodec(std::shared_ptr<const detail::ModelText> text) : text_(std::move(text)) {}

  std::shared_ptr<const detail::ModelText> text_;
};

inline const detail::ModelText& detail::model_text(const TextCodec& codec) { return *codec.text_; }

}  // namespace lathe
