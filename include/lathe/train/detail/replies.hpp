// From new tokens to the replies' texts: where they stop, and in which order they are handed over.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/text/codec.hpp>
#include <lathe/train/detail/prompt_queue.hpp>
#include <lathe/train/generate_options.hpp>

namespace lathe::detail {

/// A growing text that ends before the first stop text to be complete. How it is cut into pieces changes
/// nothing.
class StoppableText {
 public:
  /// `stops` must outlive it.
  explicit StoppableText(std::span<const std::string> stops) : stops_(stops) {}

  void append(std::string_view piece) {
    for (std::size_t i = 0; i < piece.size() && !has_stopped_; ++i) {
      text_ += piece[i];
      std::size_t longest = 0;
      for (const std::string& stop : stops_) {
        if (text_.ends_with(stop)) longest = std::max(longest, stop.size());
      }
      text_.resize(text_.size() - longest);
      has_stopped_ = longest > 0;
    }
  }

  bool has_stopped() const { return has_stopped_; }
  const std::string& text() const { return text_; }

  /// The text without an end that may yet become a stop text.
  std::string_view settled() const {
    std::size_t doubtful = 0;
    for (const std::string_view stop : stops_) {
      for (std::size_t size = std::min(stop.size() - 1, text_.size()); size > doubtful; --size) {
        if (text_.ends_with(stop.substr(0, size))) doubtful = size;
      }
    }
    return std::string_view(text_).substr(0, text_.size() - doubtful);
  }

 private:
  std::span<const std::string> stops_;
  std::string text_;
  bool has_stopped_ = false;
};

/// Takes the tokens of many replies as they come. The earliest unfinished reply is streamed, and later ones
/// wait for their turn. Its arguments must outlive it.
class Replies {
 public:
  Replies(const TextCodec& codec, Index vocabulary, std::span<const Prompt> prompts,
          const GenerateOptions& options, const ReplySink& on_reply)
      : tokenizer_(codec.tokenizer()),
        prompts_(prompts),
        options_(options),
        on_reply_(on_reply),
        stop_tokens_(codec.stop_tokens()) {
    for (const TokenId id : options.stop_token_ids) {
      if (id < 0 || id >= vocabulary)
        throw InputError(
            cat("stop_token_ids must be from 0 to ", vocabulary - 1, " for this model, got ", id));
      stop_tokens_.push_back(id);
    }
    if (const auto chat = std::ranges::find_if(prompts, &Prompt::is_chat);
        options.raw && chat != prompts.end())
      throw InputError(cat(place_of(prompts, chat - prompts.begin()), "raw has no effect on a chat"));
  }

  /// A TokenSink.
  bool push(std::size_t prompt, TokenId token, bool is_last) {
    while (first_ + waiting_.size() <= prompt) {
      waiting_.push_back({.decoder = StreamDecoder(tokenizer_),
                          .text = StoppableText(options_.stop),
                          .may_drop_space = prompts_[first_ + waiting_.size()].is_chat});
    }
    Reply& reply = waiting_[prompt - first_];
    reply.ids.push_back(token);
    reply.met_stop_token = std::ranges::count(stop_tokens_, token) > 0;
    if (!reply.met_stop_token) reply.append(reply.decoder.push(token));
    reply.is_done = is_last || reply.has_stopped();
    if (reply.is_done) reply.append(reply.decoder.finish());
    const bool goes_on = !reply.is_done;
    hand_over();
    return goes_on;
  }

 private:
  struct Reply {
    StreamDecoder decoder;
    StoppableText text;
    bool may_drop_space;  // some templates leave the space after "Assistant:" to the model
    std::vector<TokenId> ids{};
    bool met_stop_token = false, is_done = false;
    std::size_t streamed = 0;

    bool has_stopped() const { return met_stop_token || text.has_stopped(); }

    void append(std::string_view piece) {
      if (piece.empty()) return;
      if (std::exchange(may_drop_space, false) && piece.starts_with(' ')) piece.remove_prefix(1);
      text.append(piece);
    }
  };

  void hand_over() {
    for (; !waiting_.empty(); waiting_.pop_front(), ++first_) {
      Reply& reply = waiting_.front();
      if (options_.on_text) {
        const std::string_view ready =
            reply.is_done ? std::string_view(reply.text.text()) : reply.text.settled();
        if (ready.size() > reply.streamed) options_.on_text(ready.substr(reply.streamed));
        reply.streamed = ready.size();
      }
      if (!reply.is_done) return;
      on_reply_(first_, {reply.text.text(), prompts_[first_].ids, reply.ids, reply.has_stopped()});
    }
  }

  const Tokenizer& tokenizer_;
  std::span<const Prompt> prompts_;
  const GenerateOptions& options_;
  const ReplySink& on_reply_;
  std::vector<TokenId> stop_tokens_;
  std::size_t first_ = 0;  // the prompt of waiting_.front()
  std::deque<Reply> waiting_;
};

}  // namespace lathe::detail
