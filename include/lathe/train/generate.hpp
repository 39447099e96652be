// Greedy generation with a KV cache.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/train/step.hpp>

namespace lathe {

struct GenerateOptions {
  Index max_new_tokens = 256;  ///< fewer if the model runs out of positions
  bool raw = false;            ///< continues the prompt as plain text, with no chat template
  std::function<void(std::string_view)> on_text{};  ///< gets the reply as it grows, in whole characters
};

struct Generation {
  std::string text{};  ///< the reply, without its stop token
  std::vector<TokenId> prompt_ids{};
  std::vector<TokenId> ids{};  ///< the new tokens, with the stop token if one came
  bool stopped = false;        ///< whether the model ended the reply by itself
};

namespace detail {

/// Calls `keep_going(token)` with each most likely next token, until it returns false or a limit is reached.
template <Backend B>
void generate_tokens(const B& backend, const Network<B>& network, std::span<const TokenId> prompt,
                     Index max_new_tokens, const std::function<bool(TokenId)>& keep_going) {
  const Index length = std::ssize(prompt);
  if (max_new_tokens < 1) throw InputError(cat("max_new_tokens must be above 0, got ", max_new_tokens));
  if (length == 0) throw InputError("the prompt is empty");
  if (length >= network.max_positions()) {
    throw InputError(cat("the prompt has ", length,
                         " tokens, which leaves no room for a reply in the model's ", network.max_positions(),
                         " positions"));
  }
  const Index end = length + std::min(max_new_tokens, network.max_positions() - length);

  KvCache<B> cache(end);
  std::vector<TokenId> fresh(prompt.begin(), prompt.end());
  for (Index known = length; known < end; ++known) {
    const auto count = static_cast<std::int32_t>(fresh.size());
    Batch batch{.tokens = fresh, .positions = fresh, .offsets = {0, count}, .target_rows = {count - 1}};
    std::iota(batch.positions.begin(), batch.positions.end(), static_cast<std::int32_t>(known - count));
    Pass<B> pass(backend, batch, {.cache = &cache});
    const Var<B> last = target_states(pass, network, batch);
    fresh.resize(1);
    read_ids(backend, most_likely(backend, last.value(), network.head().value()), fresh);
    if (!keep_going(fresh.front())) return;
  }
}

}  // namespace detail
}  // namespace lathe
