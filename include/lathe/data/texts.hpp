// A data set as plain texts, for training a tokenizer.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <lathe/data/dataset.hpp>
#include <lathe/data/detail/row_walk.hpp>

namespace lathe {
namespace detail {

struct TextVisitor {
  const std::function<void(std::string_view)>& use;
  Index rows = 0;

  static std::vector<std::string> prepare(RowContent row, RowPlace /*place*/) {
    if (auto* piece = std::get_if<TextPiece>(&row)) return {std::move(piece->text)};
    if (const auto* text = std::get_if<TextRow>(&row)) return {text->prompt + text->completion};
    const auto* chat = std::get_if<ChatRow>(&row);
    if (chat == nullptr) throw InputError("it holds token ids, and no text");
    std::vector<std::string> texts;
    for (const Json& message : chat->variables.at("messages"))
      texts.push_back(message.at("content").get<std::string>());
    return texts;
  }

  bool take(const std::vector<std::string>& texts, RowPlace /*place*/) {
    for (const std::string& text : texts) use(text);
    ++rows;
    return true;
  }
};

}  // namespace detail

/// Calls `use` with each row's text, each turn of a chat, and each piece of a long text, in order.
inline void for_each_text(const Dataset& dataset, const std::function<void(std::string_view)>& use,
                          const RowRules& rules = {}) {
  for (const detail::Source& source : detail::sources_of(dataset)) {
    detail::RowReport report(source.names(), rules.skip_bad_rows, rules.log);
    detail::TextVisitor visitor{use};
    detail::walk_rows(source, report, visitor, detail::Answers::optional);
    report.finish(visitor.rows);
  }
}

}  // namespace lathe
