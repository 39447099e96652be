#pragma once

#include <cstdint>

namespace lathe {

using TokenId = std::int32_t;

/// The label of a token that is not trained, as in transformers.
inline constexpr TokenId ignored_label = -100;

}  // namespace lathe
