// What became of a data set's rows on their way to tokens.
#pragma once

#include <algorithm>
#include <map>
#include <string>

#include <lathe/core/shape.hpp>

namespace lathe {

struct DataReport {
  Index rows = 0;  ///< that were kept; each block of a long text is one
  Index tokens = 0;
  Index trained_tokens = 0;
  Index longest_row = 0;  ///< in tokens, after any cut
  Index truncated_rows = 0;
  Index cut_tokens = 0;                    ///< that those rows lost
  std::map<std::string, Index> dropped{};  ///< how many rows were left out, by reason
  bool has_chats = false;                  ///< whether some row went through the chat template

  Index dropped_rows() const {
    Index count = 0;
    for (const auto& [reason, lost] : dropped) count += lost;
    return count;
  }

  DataReport& operator+=(const DataReport& other) {
    rows += other.rows;
    tokens += other.tokens;
    trained_tokens += other.trained_tokens;
    longest_row = std::max(longest_row, other.longest_row);
    truncated_rows += other.truncated_rows;
    cut_tokens += other.cut_tokens;
    for (const auto& [reason, lost] : other.dropped) dropped[reason] += lost;
    has_chats |= other.has_chats;
    return *this;
  }

  bool operator==(const DataReport&) const = default;
};

}  // namespace lathe
