// How a token is drawn from a row of logits.
#pragma once

#include <cstdint>

#include <lathe/core/shape.hpp>

namespace lathe {

/// Applied in this order, as in transformers.
struct SamplingSpec {
  double temperature = 1;  ///< above 0; it divides the logits
  Index top_k = 0;   ///< keeps so many of the likeliest tokens, and those that tie with the last; 0: all
  double top_p = 1;  ///< keeps the fewest of the likeliest that hold this share of what top_k left
};

/// What `most_likely` and `sample_tokens` give for a row in which some logit is not finite.
inline constexpr std::int32_t no_token = -1;

}  // namespace lathe
