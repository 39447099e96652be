// The kinds of row that every format and shape comes down to.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <variant>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/data/example.hpp>
#include <lathe/io/json.hpp>

namespace lathe::detail {

/// Goes through the chat template.
struct ChatRow {
  Json variables;                // "messages", and what else the row gives the template
  std::size_t prompt_turns = 0;  // leading turns that are never trained
  bool unmask = false;           // every turn but the system's is trained

  bool operator==(const ChatRow&) const = default;
};

/// Goes through the tokenizer alone. The completion and the eos after it are trained.
struct TextRow {
  std::string prompt, completion;
  std::optional<std::string> users_text{};  // without the markers, if the row's shape adds some

  bool operator==(const TextRow&) const = default;
};

/// Part of a plain text that is read whole.
struct TextPiece {
  std::string text;
  bool is_first = false, is_last = false;

  bool operator==(const TextPiece&) const = default;
};

using RowContent = std::variant<ChatRow, TextRow, TextPiece, Example>;

inline void check_example(const Example& example) {
  if (example.labels.size() != example.input_ids.size())
    throw InputError(cat("\"input_ids\" has ", example.input_ids.size(), " items and \"labels\" has ",
                         example.labels.size(), "; labels are not shifted, so both must be as long"));
  for (const TokenId id : example.input_ids)
    if (id < 0) throw InputError(cat("\"input_ids\" holds ", id, ", and ids cannot be negative"));
  for (const TokenId label : example.labels)
    if (label < 0 && label != ignored_label)
      throw InputError(cat("\"labels\" holds ", label, ", and an untrained token is marked ", ignored_label));
}

}  // namespace lathe::detail
