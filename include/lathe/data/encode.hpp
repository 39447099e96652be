// From rows to the tokens that are trained.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <range/v3/algorithm/find_if.hpp>
#include <range/v3/range/conversion.hpp>
#include <range/v3/view/cache1.hpp>
#include <range/v3/view/concat.hpp>
#include <range/v3/view/filter.hpp>
#include <range/v3/view/take.hpp>
#include <range/v3/view/transform.hpp>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/core/token.hpp>
#include <lathe/data/dataset.hpp>
#include <lathe/data/detail/report.hpp>
#include <lathe/data/detail/row.hpp>
#include <lathe/data/example.hpp>
#include <lathe/text/codec.hpp>

namespace lathe {

struct EncodeRules {
  std::int64_t max_length = 1024;  ///< longer rows lose their end
  std::int64_t vocab_size = 0;     ///< the model's; 0 leaves ids unchecked
  bool skip_bad_rows = false;      ///< report a row that the template or the vocabulary refuses, and go on
  Log log = log_to_stderr;
};

namespace detail {

class RowEncoder {
 public:
  RowEncoder(const std::string& source, const ModelText* text, const EncodeRules& rules)
      : source_(source), text_(text), rules_(rules), report_(source, rules.skip_bad_rows, rules.log) {}

  /// Nothing for a row that is left out, which is then reported.
  std::optional<Example> operator()(const Row& row) {
    require_fit_model(row);
    Example example;
    try {
      example = std::visit([&](const auto& content) { return tokenize(content, row.place); }, row.content);
      check_vocabulary(example);
    } catch (const InputError& error) {
      report_.refuse(row.place, error.what());
      return std::nullopt;
    }
    if (example.target_count() == 0) {
      report_.leave_out(row.place, why_untrained(row));
      return std::nullopt;
    }
    example.line = row.place.line != 0 ? row.place.line : row.place.row;
    return truncate(std::move(example), row.place);
  }

  void finish(std::int64_t kept) const {
    if (cut_rows_ > 0)
      report_.say(cat(cut_rows_, cut_rows_ == 1 ? " row is" : " rows are", " cut to ", rules_.max_length,
                      " tokens (--max-length); the first is at ", first_cut_.text(), ", and the longest has ",
                      longest_cut_));
    report_.finish(kept);
  }

 private:
  /// What the model lacks is no fault of the row, so it is never skipped.
  void require_fit_model(const Row& row) const {
    if (std::holds_alternative<Example>(row.content)) return;
    if (text_ == nullptr)
      throw InputError(cat(source_, ": ", row.place.text(),
                           ": holds text, but the model has no tokenizer.json; ",
                           "add one, or give rows of input_ids and labels"));
    if (const auto* chat = std::get_if<ChatRow>(&row.content)) {
      text_->format(chat->variables);
    } else {
      text_->eos();
    }
  }

  static Example tokenize(const Example& example, RowPlace /*place*/) { return example; }

  Example tokenize(const ChatRow& chat, RowPlace place) {
    if (!has_answer(chat)) return {};
    const TextLayout layout = ChatLayout::for_training(text_->format(chat.variables), text_->tokenizer(),
                                                       chat.variables, chat.prompt_turns);
    for (const Finding& finding : layout.findings) report_.note(finding.kind, place, finding.text);
    auto [ids, labels] = text_->encode(layout);
    return {std::move(ids), std::move(labels)};
  }

  Example tokenize(const TextRow& row, RowPlace place) {
    if (row.prompt.empty() && row.completion.empty()) return {};
    TextLayout layout{row.prompt + row.completion};
    if (row.completion.empty()) {
      report_.note("with an empty answer", place, "the completion is empty, so only its end is trained");
    } else {
      layout.trained = {{row.prompt.size(), layout.text.size()}};
    }
    if (const auto id = text_->tokenizer().find_special_in(layout.text))
      report_.note(
          "with special tokens in their text", place,
          cat("the text holds ", text_->tokenizer().token(*id), ", which is read as that special token"));
    auto [ids, labels] = text_->encode(layout);
    if (labels.empty() || labels.back() != text_->eos()) {
      ids.push_back(text_->eos());
      labels.push_back(text_->eos());
    }
    return {std::move(ids), std::move(labels)};
  }

  std::optional<Example> truncate(Example example, RowPlace place) {
    const std::int64_t length = std::ssize(example.input_ids);
    if (length <= rules_.max_length) return example;
    for (auto* tokens : {&example.input_ids, &example.labels})
      *tokens = *tokens | ranges::views::take(rules_.max_length) | ranges::to_vector;
    if (example.target_count() == 0) {
      report_.leave_out(place, cat("the row has ", length, " tokens, and the limit of ", rules_.max_length,
                                   " (--max-length) cuts all that is trained"));
      return std::nullopt;
    }
    if (cut_rows_++ == 0) first_cut_ = place;
    longest_cut_ = std::max(longest_cut_, length);
    return example;
  }

  void check_vocabulary(const Example& example) const {
    if (rules_.vocab_size == 0) return;
    auto ids = ranges::views::concat(example.input_ids, example.labels);
    if (const auto id = ranges::find_if(ids, [&](TokenId i) { return i >= rules_.vocab_size; });
        id != ids.end())
      throw InputError(cat("token id ", *id, " is outside the model's vocabulary of ", rules_.vocab_size));
  }

  static bool has_answer(const ChatRow& chat) {
    const auto& messages = chat.variables["messages"].get_ref<const Json::array_t&>();
    return std::any_of(messages.begin() + static_cast<std::ptrdiff_t>(chat.prompt_turns), messages.end(),
                       is_assistant);
  }

  static const char* why_untrained(const Row& row) {
    if (std::holds_alternative<TextRow>(row.content))
      return "the text is empty, so there is nothing to train";
    const auto* chat = std::get_if<ChatRow>(&row.content);
    if (chat == nullptr)
      return "it has no label other than -100 after its first token, so there is nothing to train";
    return has_answer(*chat) ? "the chat template or a weight of 0 leaves no assistant turn to train"
                             : "it has no assistant turn, so there is nothing to train";
  }

  const std::string& source_;
  const ModelText* text_;  // null for a model with no tokenizer
  const EncodeRules& rules_;
  RowReport report_;
  std::int64_t cut_rows_ = 0, longest_cut_ = 0;
  RowPlace first_cut_;
};

}  // namespace detail

/// Tokenises the rows, in order. Each example has a target. Rows that are cut or left out are reported to
/// `rules.log`, and it is an InputError if none is left. Rows of input_ids and labels need no codec.
inline std::vector<Example> encode(const Dataset& dataset, const std::optional<TextCodec>& codec,
                                   const EncodeRules& rules = {}) {
  if (rules.max_length < 2)
    throw InputError(detail::cat("the maximum length must be at least 2 tokens, got ", rules.max_length));
  detail::RowEncoder encoder(dataset.name(), codec ? &detail::model_text(*codec) : nullptr, rules);
  namespace views = ranges::views;
  using Encoded = std::optional<Example>;
  auto examples = detail::rows_of(dataset) | views::transform(std::ref(encoder)) |
                  views::cache1 |  // or the filter would have each row encoded, and reported, twice
                  views::filter([](const Encoded& row) { return row.has_value(); }) |
                  views::transform([](Encoded&& row) { return *std::move(row); }) | ranges::to_vector;
  encoder.finish(std::ssize(examples));
  return examples;
}

}  // namespace lathe
