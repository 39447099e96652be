// A data set as prompts to answer, each with the answer that its row holds.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <lathe/data/dataset.hpp>
#include <lathe/data/detail/row_encoder.hpp>
#include <lathe/data/detail/row_walk.hpp>
#include <lathe/text/codec.hpp>

namespace lathe {

struct Question {
  std::vector<TokenId> prompt_ids{};    ///< what comes before the answer in training
  std::string prompt{};                 ///< of a chat, its last turn before the answer
  std::optional<std::string> answer{};  ///< of a chat, its last turn if that is the assistant's
  bool is_chat = false;
  std::string place{};  ///< such as "test.jsonl: line 3"
};

namespace detail {

struct QuestionVisitor {
  const TextCodec& codec;
  const RowReport& report;
  std::vector<Question>& questions;
  Index most_rows, most_tokens;

  Question prepare(RowContent row, RowPlace place) const {
    if (std::holds_alternative<TextPiece>(row)) {
      throw FaultOfAllRows(
          cat(report.locate(place),
              ": a whole text is no list of prompts; pass --line-by-line if each line is one"));
    }
    Question question = std::visit([&](auto& content) { return ask(std::move(content)); }, row);
    if (question.prompt_ids.empty()) throw InputError("its prompt is empty");
    if (std::ssize(question.prompt_ids) > most_tokens) {
      throw InputError(cat("its prompt has ", question.prompt_ids.size(),
                           " tokens, and the model has no room for a reply after more than ", most_tokens));
    }
    question.place = report.locate(place);
    return question;
  }

  bool take(Question question, RowPlace /*place*/) {
    questions.push_back(std::move(question));
    return std::ssize(questions) < most_rows;
  }

 private:
  Question ask(ChatRow chat) const {
    Question question{.is_chat = true};
    auto& messages = chat.variables.at("messages").get_ref<Json::array_t&>();
    if (messages.size() > chat.prompt_turns && is_assistant(messages.back())) {
      if (!messages.back().contains("tool_calls")) question.answer = messages.back().at("content");
      messages.pop_back();
    }
    if (messages.empty()) return question;
    question.prompt = messages.back().at("content");
    const ModelText& text = model_text(codec);
    question.prompt_ids =
        text.encode(ChatLayout::for_prompt(format_for(text, chat), text.tokenizer(), chat.variables)).ids;
    return question;
  }

  /// A text with no prompt is itself to be continued.
  Question ask(TextRow row) const {
    if (row.prompt.empty()) std::swap(row.prompt, row.completion);
    if (row.prompt.empty()) return {};
    Question question{codec.encode_text(row.prompt), std::move(row.prompt)};
    for (const TokenId stop : codec.stop_tokens()) {
      const std::string_view end = codec.tokenizer().token(stop);
      if (row.completion.ends_with(end)) row.completion.resize(row.completion.size() - end.size());
    }
    if (!row.completion.empty()) question.answer = std::move(row.completion);
    return question;
  }

  /// The answer is the last run of trained tokens.
  Question ask(const Example& row) const {
    const auto is_trained = [](TokenId label) { return label != ignored_label; };
    const auto last = std::find_if(row.labels.rbegin(), row.labels.rend(), is_trained);
    const Index begin = row.labels.rend() - std::find_if_not(last, row.labels.rend(), is_trained);
    const Index end = row.labels.rend() - last;
    const std::span<const TokenId> ids = row.input_ids, prompt = begin > 0 ? ids.first(begin) : ids;
    Question question{{prompt.begin(), prompt.end()}, codec.tokenizer().decode(prompt)};
    if (begin > 0)
      question.answer = codec.tokenizer().decode(ids.subspan(begin, end - begin), /*skip_special=*/true);
    return question;
  }

  static Question ask(const TextPiece& /*refused*/) { return {}; }
};

}  // namespace detail

/// The first `most_rows` rows, or all of them. A row needs no answer. One whose prompt has more than
/// `most_tokens` is a bad row.
inline std::vector<Question> questions(const Dataset& dataset, const TextCodec& codec,
                                       const RowRules& rules = {}, std::optional<Index> most_rows = {},
                                       Index most_tokens = std::numeric_limits<Index>::max()) {
  const Index most = most_rows.value_or(std::numeric_limits<Index>::max());
  std::vector<Question> all;
  for (const detail::Source& source : detail::sources_of(dataset)) {
    const Index before = std::ssize(all);
    if (before >= most) break;
    detail::RowReport report(source.names(), rules.skip_bad_rows, rules.log);
    detail::QuestionVisitor visitor{codec, report, all, most, most_tokens};
    detail::walk_rows(source, report, visitor, detail::Answers::optional);
    report.finish(std::ssize(all) - before);
  }
  return all;
}

}  // namespace lathe
