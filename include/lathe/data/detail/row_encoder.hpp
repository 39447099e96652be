// From one row to its ids and labels.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/ranges.hpp>
#include <lathe/core/shape.hpp>
#include <lathe/data/detail/row_walk.hpp>
#include <lathe/data/example.hpp>
#include <lathe/text/codec.hpp>
#include <lathe/text/train_on.hpp>

namespace lathe::detail {

struct EncodedRow {
  enum class Kind {
    chat,
    answer,  // a prompt and its completion, or labelled ids
    text,    // all of it is trained, so it may be split anywhere
    piece    // of a long text, with ids and no labels
  };
  struct Loss {
    std::string reason, cause;
  };

  Kind kind = Kind::answer;
  Example example{};
  std::vector<Finding> findings{};
  std::optional<Loss> left_out{};
};

/// The format for this chat. A template that is unusable is the model's fault.
inline const ChatFormat& format_for(const ModelText& text, const ChatRow& chat) {
  try {
    return text.format(chat.variables);
  } catch (const InputError& error) {
    throw FaultOfAllRows(error.what());
  }
}

/// Threads may share one.
struct RowEncoder {
  const ModelText* text = nullptr;  // null for a model with no tokenizer
  TrainOn train_on = TrainOn::assistant;
  Index vocab_size = 0;

  EncodedRow operator()(RowContent row) const {
    EncodedRow result = std::visit([&](auto& content) { return tokenize(std::move(content)); }, row);
    check_vocabulary(result.example);
    return result;
  }

 private:
  using Kind = EncodedRow::Kind;

  static EncodedRow untrained(const char* reason, const char* cause) {
    return {.left_out = EncodedRow::Loss{reason, cat(cause, ", so there is nothing to train")}};
  }

  TokenId eos() const {
    try {
      return text->eos();
    } catch (const InputError& error) {
      throw FaultOfAllRows(error.what());
    }
  }

  std::vector<Finding> special_tokens_in(std::string_view content) const {
    if (const std::string_view end = text->tokenizer().token(eos()); content.ends_with(end))
      content.remove_suffix(end.size());  // there it is just what lathe would add
    const auto id = text->tokenizer().find_special_in(content);
    if (!id) return {};
    return {{"with special tokens in their text",
             cat("the text holds ", text->tokenizer().token(*id), ", which is read as that special token")}};
  }

  static EncodedRow tokenize(Example example) {
    if (example.target_count() == 0)
      return untrained("no label", "it has no label other than -100 after its first token");
    const Kind kind = example.labels == example.input_ids ? Kind::text : Kind::answer;
    return {kind, std::move(example)};
  }

  EncodedRow tokenize(const ChatRow& chat) const {
    const ChatFormat& format = format_for(*text, chat);
    const TrainedTurns turns{.prompt_turns = chat.prompt_turns, .train_on = train_on, .unmask = chat.unmask};
    if (!has_trained_turn(chat.variables, turns))
      return untrained("no assistant turn", "it has no assistant turn");
    TextLayout layout = ChatLayout::for_training(format, text->tokenizer(), chat.variables, turns);
    auto [ids, labels] = text->encode(layout);
    EncodedRow row{Kind::chat, {std::move(ids), std::move(labels)}};
    if (row.example.target_count() == 0)
      row = untrained("no assistant turn", "the chat template or a weight of 0 leaves no assistant turn");
    row.findings = std::move(layout.findings);
    return row;
  }

  EncodedRow tokenize(const TextRow& row) const {
    const TokenId end = eos();
    TextLayout layout{row.prompt + row.completion};
    if (layout.text.empty()) return untrained("empty text", "the text is empty");
    std::vector<Finding> findings = special_tokens_in(row.users_text ? *row.users_text : layout.text);
    const std::size_t untrained_bytes = train_on == TrainOn::all ? 0 : row.prompt.size();
    if (untrained_bytes < layout.text.size()) {
      layout.trained = {{untrained_bytes, layout.text.size()}};
    } else {
      findings.push_back({"with an empty answer", "the completion is empty, so only its end is trained"});
    }
    auto [ids, labels] = text->encode(layout);
    if (labels.empty() || labels.back() != end) {
      ids.push_back(end);
      labels.push_back(end);
    }
    if (ids.size() == 1) return untrained("empty text", "the text is a single token");
    return {row.prompt.empty() ? Kind::text : Kind::answer,
            {std::move(ids), std::move(labels)},
            std::move(findings)};
  }

  EncodedRow tokenize(const TextPiece& piece) const {
    const TokenId end = eos();
    std::vector<TokenId> ids = text->encode_piece(piece.text, piece.is_first);
    if (piece.is_last && (ids.empty() || ids.back() != end)) ids.push_back(end);
    return {Kind::piece, {std::move(ids)}, special_tokens_in(piece.text)};
  }

  void check_vocabulary(const Example& example) const {
    if (vocab_size == 0) return;
    auto ids = ranges::views::concat(example.input_ids, example.labels);
    if (const auto id = ranges::find_if(ids, [&](TokenId i) { return i >= vocab_size; }); id != ids.end())
      throw InputError(cat("token id ", *id, " is outside the model's vocabulary of ", vocab_size));
  }
};

}  // namespace lathe::detail
