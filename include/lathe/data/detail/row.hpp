// The shapes that a row may have, and the three kinds of row that they come down to.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/data/detail/report.hpp>
#include <lathe/data/example.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/codec/conversation.hpp>

namespace lathe::detail {

/// Goes through the chat template.
struct ChatRow {
  Json variables;                // "messages", and what else the row gives the template
  std::size_t prompt_turns = 0;  // leading turns that are never trained
};

/// Goes through the tokenizer alone. The completion and the eos after it are trained.
struct TextRow {
  std::string prompt, completion;
};

using RowContent = std::variant<ChatRow, TextRow, Example>;

struct Row {
  RowContent content;
  RowPlace place;
};

inline ChatRow make_chat_row(const Json& row, Json messages, std::size_t prompt_turns = 0) {
  if (const Json* unmask = find_field(row, "unmask"); unmask != nullptr && *unmask == true)
    throw InputError("\"unmask\" is not supported: only the assistant's turns are trained");
  if (const Json* system = find_field(row, "system"); is_filled(system)) {
    if (messages.empty() || messages[0]["role"] != "system") {
      messages.insert(messages.begin(), make_message("system", content_text(*system)));
      ++prompt_turns;
    }
  }
  Json variables = Json::object();
  if (const Json* extras = find_field(row, "chat_template_kwargs")) {
    variables = field_structure(*extras, "\"chat_template_kwargs\"");
    if (!variables.is_object()) refuse_field("\"chat_template_kwargs\"", "an object", variables);
  }
  if (const Json* field = find_field(row, "tools"); is_filled(field)) {
    Json tools = field_structure(*field, "\"tools\"");
    if (!tools.is_array()) refuse_field("\"tools\"", "a list", tools);
    if (!tools.empty()) variables["tools"] = std::move(tools);
  }
  variables["messages"] = std::move(messages);
  return {std::move(variables), prompt_turns};
}

inline std::vector<TokenId> read_integers(const Json& list, std::string_view name) {
  if (!list.is_array()) refuse_field(name, "a list of integers", list);
  std::vector<TokenId> numbers;
  numbers.reserve(list.size());
  for (const Json& number : list) {
    const bool fits = number.is_number_unsigned()
                          ? std::in_range<TokenId>(number.get<std::uint64_t>())
                          : number.is_number_integer() && std::in_range<TokenId>(number.get<std::int64_t>());
    if (!fits) refuse_field(cat("item ", numbers.size() + 1, " of ", name), "a 32-bit integer", number);
    numbers.push_back(number.get<TokenId>());
  }
  return numbers;
}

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

inline RowContent read_token_row(const Json& row, const Json& ids, const Json& labels) {
  Example example{.input_ids = read_integers(ids, "\"input_ids\""),
                  .labels = read_integers(labels, "\"labels\"")};
  check_example(example);
  const Json* field = find_field(row, "attention_mask");
  if (field == nullptr) return example;

  // Batches have no padding. It is known by the mask and never by its id, which is often that of eos.
  const std::vector<TokenId> mask = read_integers(*field, "\"attention_mask\"");
  if (mask.size() != example.input_ids.size())
    throw InputError(
        cat("\"input_ids\" has ", ids.size(), " items and \"attention_mask\" has ", mask.size()));
  Example unpadded;
  for (std::size_t i = 0; i < mask.size(); ++i) {
    if (mask[i] == 0) continue;
    unpadded.input_ids.push_back(example.input_ids[i]);
    unpadded.labels.push_back(example.labels[i]);
  }
  return unpadded;
}

inline RowContent read_messages_row(const Json& row, const Json& messages, const Json& /*unused*/) {
  return make_chat_row(row, standard_messages(field_structure(messages, "\"messages\"")));
}

inline RowContent read_sharegpt_row(const Json& row, const Json& turns, const Json& /*unused*/) {
  constexpr std::string_view name = "\"conversations\"";
  return make_chat_row(row, standard_messages(field_structure(turns, name), name));
}

inline RowContent read_completion_row(const Json& row, const Json& prompt, const Json& completion) {
  if (!prompt.is_array() && !completion.is_array())
    return TextRow{field_text(prompt, "\"prompt\""), field_text(completion, "\"completion\"")};
  Json messages = standard_messages(prompt, "\"prompt\"");
  for (Json& message : standard_messages(completion, "\"completion\""))
    messages.push_back(std::move(message));
  return make_chat_row(row, std::move(messages), prompt.size());
}

inline RowContent read_question_row(const Json& row, const Json& question, const Json& answer) {
  return make_chat_row(row, Json::array({make_message("user", field_text(question, "\"question\"")),
                                         make_message("assistant", field_text(answer, "\"answer\""))}));
}

inline RowContent read_text_row(const Json& /*row*/, const Json& text, const Json& /*unused*/) {
  return TextRow{"", field_text(text, "\"text\"")};
}

struct RowShape {
  std::string_view key, second_key;  // the second is empty for a shape with one column
  RowContent (*read)(const Json& row, const Json& first, const Json& second);
};

/// A row has the first of these whose columns it holds.
inline constexpr std::array row_shapes{
    RowShape{"input_ids", "labels", read_token_row},   RowShape{"messages", "", read_messages_row},
    RowShape{"conversations", "", read_sharegpt_row},  RowShape{"prompt", "completion", read_completion_row},
    RowShape{"question", "answer", read_question_row}, RowShape{"text", "", read_text_row}};

[[noreturn]] inline void refuse_row_shape(const Json& row) {
  constexpr std::size_t most_keys_shown = 12;
  std::vector<std::string> found, known;
  for (const auto& [key, value] : row.get_ref<const Json::object_t&>()) {
    if (found.size() == most_keys_shown) {
      found.emplace_back("...");
      break;
    }
    found.push_back(describe_json(key) + (value.is_null() ? " (null)" : ""));
  }
  known.reserve(row_shapes.size());
  for (const RowShape& shape : row_shapes)
    known.push_back(cat(shape.key, shape.second_key.empty() ? "" : " + ", shape.second_key));
  throw InputError(cat("unknown row shape, with ", found.empty() ? "no keys" : "the keys " + join(found),
                       "; the known shapes are ", join(known)));
}

/// Throws an InputError that holds the cause alone.
inline RowContent read_row(const Json& row) {
  if (!row.is_object()) refuse_field("a row", "a JSON object", row);
  for (const RowShape& shape : row_shapes) {
    const Json* first = find_field(row, shape.key);
    const Json* second = shape.second_key.empty() ? first : find_field(row, shape.second_key);
    if (first != nullptr && second != nullptr) return shape.read(row, *first, *second);
  }
  refuse_row_shape(row);
}

}  // namespace lathe::detail
