// What generation takes and gives.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/backend/sampling.hpp>
#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe {

struct GenerateOptions {
  static constexpr std::uint64_t default_seed = 42;

  Index max_new_tokens = 256;  ///< fewer if the model runs out of positions
  bool raw = false;            ///< continues the prompt as plain text, with no chat template

  std::optional<double> temperature{};  ///< 0 takes the likeliest token. Default: 0, or 1 with top_k or top_p
  std::optional<Index> top_k{};         ///< draws from so many of the likeliest tokens; 0 keeps all
  std::optional<double> top_p{};        ///< draws from the likeliest tokens that hold this probability
  std::optional<std::uint64_t> seed{};

  std::vector<std::string> stop{};        ///< texts that end a reply, and are no part of it
  std::vector<TokenId> stop_token_ids{};  ///< in addition to the model's own

  Index batch_size = 16;  ///< the most prompts that `generate_batch` works on at once

  /// Gets the reply as it grows, in whole characters. Several replies come one after another.
  std::function<void(std::string_view)> on_text{};

  bool is_greedy() const { return temperature ? *temperature == 0 : !top_k && !top_p; }

  /// Refuses a setting that is out of range or has no effect. Generation calls it too.
  void check() const;
};

struct Prompt {
  std::vector<TokenId> ids{};
  bool is_chat = false;  ///< whether it ends where a chat template starts the assistant's turn
  std::string place{};   ///< for messages, such as "questions.jsonl: line 3"
};

struct Generation {
  std::string text{};  ///< the reply, without the token or the text that stopped it
  std::vector<TokenId> prompt_ids{};
  std::vector<TokenId> ids{};  ///< the new tokens, with those that stopped the reply
  bool stopped = false;        ///< whether a stop token or a stop text ended the reply, and not a limit
};

/// Gets each prompt's index and its reply.
using ReplySink = std::function<void(std::size_t, Generation)>;

inline void GenerateOptions::check() const {
  const auto require = [](bool holds, const char* name, const char* rule, const auto& got) {
    if (!holds) throw InputError(detail::cat(name, " must be ", rule, ", got ", got));
  };
  require(max_new_tokens > 0, "max_new_tokens", "above 0", max_new_tokens);
  require(batch_size > 0, "batch_size", "above 0", batch_size);
  if (temperature)
    require(*temperature >= 0 && std::isfinite(*temperature), "temperature", "finite and at least 0",
            *temperature);
  if (top_k) require(*top_k >= 0, "top_k", "at least 0", *top_k);
  if (top_p) require(*top_p > 0 && *top_p <= 1, "top_p", "above 0 and at most 1", *top_p);

  const char* const of_sampling = top_k ? "top_k" : top_p ? "top_p" : seed ? "seed" : nullptr;
  if (is_greedy() && of_sampling != nullptr) {
    throw InputError(detail::cat(of_sampling, " has no effect when each token is the most likely one; ",
                                 "set a temperature above 0, or leave it out"));
  }
  for (const std::string& text : stop) {
    if (text.empty()) throw InputError("stop must not be an empty text");
    if (const auto place = detail::first_invalid_utf8(text))
      throw InputError(detail::cat("stop is not valid UTF-8 at byte ", *place + 1));
  }
}

namespace detail {

/// Nothing for greedy generation.
inline std::optional<SamplingSpec> sampling_of(const GenerateOptions& options) {
  if (options.is_greedy()) return std::nullopt;
  return SamplingSpec{options.temperature.value_or(1), options.top_k.value_or(0), options.top_p.value_or(1)};
}

}  // namespace detail
}  // namespace lathe
