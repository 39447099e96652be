// Which tokens of which prompts go into each pass of generation. It knows nothing of a back end.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <lathe/core/random.hpp>
#include <lathe/data/batch.hpp>
#include <lathe/train/generate_options.hpp>

namespace lathe::detail {

/// The most tokens in a pass, however long the prompts are. With this many, reading the weights is a small
/// part of its time.
inline Index generation_pass_tokens(Index slots) { return std::max<Index>(slots, 1024); }

struct GenerationPass {
  Batch batch{.offsets = {0}};        // its targets are the tokens that a new one follows
  std::vector<Index> slots{};         // (R) each row's slot of the KV cache
  std::vector<std::int32_t> seeds{};  // (T) each target's draw

  void add_row(Index slot, std::span<const TokenId> tokens, Index position) {
    for (const TokenId token : tokens) {
      batch.tokens.push_back(token);
      batch.positions.push_back(static_cast<std::int32_t>(position++));
    }
    batch.offsets.push_back(static_cast<std::int32_t>(batch.tokens.size()));
    slots.push_back(slot);
  }

  /// Asks for the token after the last row.
  void add_target(std::int32_t seed) {
    batch.target_rows.push_back(batch.offsets.back() - 1);
    seeds.push_back(seed);
  }
};

/// Gets a prompt's next token, and says whether to go on. With `is_last`, a limit ends the reply anyway.
using TokenSink = std::function<bool(std::size_t prompt, TokenId token, bool is_last)>;

/// The start of a message about one of `prompts`.
inline std::string place_of(std::span<const Prompt> prompts, std::size_t index) {
  if (!prompts[index].place.empty()) return prompts[index].place + ": ";
  return prompts.size() > 1 ? cat("prompt ", index + 1, ": ") : "";
}

/// Prompts start in their order, each as soon as a slot is free. A pass has one token of each reply that is
/// under way, and is filled up with the prompts that are still being read.
class PromptQueue {
 public:
  struct Limits {
    Index vocabulary, positions;
  };

  /// Checks every prompt. They must outlive the queue.
  PromptQueue(std::span<const Prompt> prompts, const GenerateOptions& options, Limits model)
      : prompts_(prompts),
        random_(options.seed.value_or(GenerateOptions::default_seed)),
        reply_tokens_(options.max_new_tokens),
        positions_(model.positions),
        slots_(std::min<Index>(options.batch_size, std::ssize(prompts))) {
    options.check();
    for (std::size_t i = 0; i < prompts.size(); ++i) {
      check_prompt(i, model.vocabulary);
      capacity_ = std::max(capacity_, end_of(std::ssize(prompts[i].ids), reply_tokens_, positions_));
    }
    for (Index slot = 0; slot < slots_; ++slot) admit(slot);
  }

  /// The most tokens of a prompt and its reply together.
  static Index end_of(Index prompt_tokens, Index reply_tokens, Index positions) {
    return prompt_tokens + std::min(reply_tokens, positions - prompt_tokens);
  }

  Index slots() const { return slots_; }
  Index capacity() const { return capacity_; }
  bool empty() const { return running_.empty(); }

  /// The earliest prompts come first, so those with a reply under way do, and none waits for a later one.
  GenerationPass next_pass() {
    GenerationPass pass;
    Index room = generation_pass_tokens(slots_);
    for (Running& one : running_) {
      const Index known = std::ssize(one.tokens), count = std::min(known - one.cached, room);
      if (count == 0) break;
      pass.add_row(one.slot, std::span(one.tokens).subspan(one.cached, count), one.cached);
      one.cached += count;
      room -= count;
      if (one.cached == known)
        pass.add_target(static_cast<std::int32_t>(random_.fork(one.prompt).bits(known)));
    }
    return pass;
  }

  /// Takes the tokens that were chosen for the last pass's targets.
  void advance(std::span<const TokenId> chosen, const TokenSink& sink) {
    std::vector<Index> freed;
    auto one = running_.begin();
    for (const TokenId token : chosen) {
      if (token == no_token) refuse_logits(*one);
      one->tokens.push_back(token);
      const bool is_last = std::ssize(one->tokens) == one->end;
      if (sink(one->prompt, token, is_last) && !is_last) {
        ++one;
      } else {
        freed.push_back(one->slot);
        one = running_.erase(one);
      }
    }
    for (const Index slot : freed) admit(slot);
  }

 private:
  struct Running {
    std::size_t prompt;
    Index slot;
    std::vector<TokenId> tokens;  // the prompt's, and then the reply's
    Index end;
    Index cached = 0;
  };

  void admit(Index slot) {
    if (admitted_ == prompts_.size()) return;
    const std::vector<TokenId>& ids = prompts_[admitted_].ids;
    running_.push_back({admitted_++, slot, ids, end_of(std::ssize(ids), reply_tokens_, positions_)});
  }

  void check_prompt(std::size_t index, Index vocabulary) const {
    const std::vector<TokenId>& ids = prompts_[index].ids;
    const auto refuse = [&](const auto&... cause) {
      throw InputError(cat(place_of(prompts_, index), cause...));
    };
    if (ids.empty()) refuse("the prompt is empty");
    if (std::ssize(ids) >= positions_) {
      refuse("the prompt has ", ids.size(), " tokens, which leaves no room for a reply in the model's ",
             positions_, " positions");
    }
    for (const TokenId id : ids) {
      if (id < 0 || id >= vocabulary)
        refuse("a token id must be from 0 to ", vocabulary - 1, " for this model, got ", id);
    }
  }

  [[noreturn]] void refuse_logits(const Running& one) const {
    throw InputError(cat(place_of(prompts_, one.prompt), "the model's logits are not finite at token ",
                         one.tokens.size() - prompts_[one.prompt].ids.size() + 1,
                         " of the reply; its weights hold NaN or infinity, or its activations overflow, ",
                         "as they may in fp16"));
  }

  std::span<const Prompt> prompts_;
  RandomKey random_;
  Index reply_tokens_, positions_, slots_;
  Index capacity_ = 0;
  std::size_t admitted_ = 0;
  std::vector<Running> running_;  // in the order of their prompts
};

}  // namespace lathe::detail
