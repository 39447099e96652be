// One row of a data set, as tokens.
#pragma once

#include <cstdint>
#include <vector>

#include <lathe/core/token.hpp>

namespace lathe {

/// All that a row's memory and FLOPs depend on.
struct RowSize {
  std::int64_t tokens = 0;
  std::int64_t targets = 0;

  bool operator==(const RowSize&) const = default;
};

struct Example {
  std::vector<TokenId> input_ids{};
  /// As long as `input_ids` and not shifted: position i predicts `labels[i + 1]`.
  /// A token that is not trained has `ignored_label`.
  std::vector<TokenId> labels{};
  /// Where the row starts in its file, from 1.
  std::int64_t line = 0;

  /// How many tokens are trained. Nothing predicts the first, so its label never counts.
  std::int64_t target_count() const {
    std::int64_t count = 0;
    for (std::size_t i = 1; i < labels.size(); ++i) count += labels[i] != ignored_label ? 1 : 0;
    return count;
  }

  bool operator==(const Example&) const = default;
};

}  // namespace lathe
