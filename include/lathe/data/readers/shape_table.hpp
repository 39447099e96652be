// The shapes that a row may have, and how each is read. Columns have their standard names here.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/data/example.hpp>
#include <lathe/data/readers/record.hpp>
#include <lathe/data/readers/row.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/codec/conversation.hpp>

namespace lathe::detail::shapes {

using Rows = std::vector<RowContent>;

inline Rows one(RowContent content) {
  Rows rows;
  rows.push_back(std::move(content));
  return rows;
}

inline std::string label(std::string_view column) { return '"' + std::string(column) + '"'; }

/// Empty if the column is absent.
inline std::string text_in(const Json& row, std::string_view column) {
  const Json* field = find_field(row, column);
  return field != nullptr ? field_text(*field, label(column)) : "";
}

/// Calls `read` with the column's list or object, which a table holds as JSON in a string.
template <class Read>
auto read_structure(const Json& row, std::string_view column, Read read) {
  const Json& field = *find_field(row, column);
  const std::string name = label(column);
  if (!field.is_string()) return read(field, name);
  const auto& text = field.get_ref<const std::string&>();
  if (text.empty()) throw InputError(name + " is blank");
  if (text.starts_with("[{'") || text.starts_with("{'"))
    throw InputError(name + " holds Python's notation, not JSON; write the column with json.dumps");
  return read(parse_json(text, name), name);
}

// Chats.

inline bool flag_in(const Json& row, std::string_view column) {
  const Json* field = find_field(row, column);
  if (!is_filled(field)) return false;
  const std::string text = field->is_string() ? field->get<std::string>() : describe_json(*field);
  if (is_name(text, "true") || is_name(text, "1")) return true;
  if (is_name(text, "false") || is_name(text, "0")) return false;
  refuse_field(label(column), "true or false", *field);
}

inline Json turns_in(const Json& row, std::string_view column) {
  return read_structure(
      row, column, [](const Json& list, std::string_view name) { return standard_messages(list, name); });
}

inline Rows chat(const Json& row, Json messages, std::size_t prompt_turns = 0) {
  if (const Json* system = find_field(row, "system"); is_filled(system)) {
    if (messages.empty() || messages[0]["role"] != "system") {
      messages.insert(messages.begin(), make_message("system", content_text(*system)));
      ++prompt_turns;
    }
  }
  Json variables = Json::object();
  if (is_filled(find_field(row, "chat_template_kwargs"))) {
    read_structure(row, "chat_template_kwargs", [&](const Json& extras, std::string_view name) {
      if (!extras.is_object()) refuse_field(name, "an object", extras);
      variables = extras;
    });
  }
  if (is_filled(find_field(row, "tools"))) {
    read_structure(row, "tools", [&](const Json& tools, std::string_view name) {
      if (!tools.is_array()) refuse_field(name, "a list", tools);
      if (!tools.empty()) variables["tools"] = tools;
    });
  }
  const auto is_pretraining = [](const Json& turn) { return turn["role"] == "pretraining"; };
  const bool unmask = flag_in(row, "unmask") || std::any_of(messages.begin(), messages.end(), is_pretraining);
  variables["messages"] = std::move(messages);
  return one(ChatRow{std::move(variables), prompt_turns, unmask});
}

inline Rows exchange(const Json& row, std::string_view question, std::string_view answer) {
  Json messages = Json::array({make_message("user", text_in(row, question))});
  if (find_field(row, answer) != nullptr) messages.push_back(make_message("assistant", text_in(row, answer)));
  return chat(row, std::move(messages));
}

inline Rows read_messages(const Json& row) { return chat(row, turns_in(row, "messages")); }
inline Rows read_sharegpt(const Json& row) { return chat(row, turns_in(row, "conversations")); }
inline Rows read_question(const Json& row) { return exchange(row, "question", "answer"); }

inline Rows read_completion(const Json& row) {
  const Json *prompt = find_field(row, "prompt"), *completion = find_field(row, "completion");
  const auto spells_turns = [](const Json* field) {
    if (!field->is_string()) return false;
    const auto& text = field->get_ref<const std::string&>();
    return text.starts_with("[{\"role\"") || text.starts_with("[{\"content\"");
  };
  const bool are_cells = spells_turns(prompt) && (completion == nullptr || spells_turns(completion));
  if (!are_cells && !prompt->is_array() && (completion == nullptr || !completion->is_array()))
    return one(TextRow{text_in(row, "prompt"), text_in(row, "completion")});

  const auto turns = [&](std::string_view column) {
    return are_cells ? turns_in(row, column) : standard_messages(*find_field(row, column), label(column));
  };
  Json messages = turns("prompt");
  const std::size_t prompt_turns = messages.size();
  if (completion != nullptr)
    for (Json& answer : turns("completion")) messages.push_back(std::move(answer));
  return chat(row, std::move(messages), prompt_turns);
}

// Fixed prompts.

/// The prompt of Stanford Alpaca, to the letter, as models that were tuned on it expect.
inline TextRow alpaca(const std::string& instruction, const std::string& input, std::string output) {
  std::string prompt = "Below is an instruction that describes a task";
  if (!input.empty()) prompt += ", paired with an input that provides further context";
  prompt +=
      ". Write a response that appropriately completes the request.\n\n### Instruction:\n" + instruction;
  if (!input.empty()) prompt += "\n\n### Input:\n" + input;
  return {prompt + "\n\n### Response:", std::move(output)};
}

/// LLaMA-Factory's earlier turns, as a list of [question, answer].
inline Json history_in(const Json& row) {
  if (!is_filled(find_field(row, "history"))) return Json::array();
  return read_structure(row, "history", [](const Json& pairs, std::string_view name) {
    if (!pairs.is_array()) refuse_field(name, "a list", pairs);
    Json messages = Json::array();
    for (const Json& pair : pairs) {
      const std::string item = cat("item ", messages.size() / 2 + 1, " of ", name);
      if (!pair.is_array() || pair.size() != 2) refuse_field(item, "a question and its answer", pair);
      messages.push_back(make_message("user", field_text(pair[0], item)));
      messages.push_back(make_message("assistant", field_text(pair[1], item)));
    }
    return messages;
  });
}

/// Alpaca's `input` and `output` are Dolly's `context` and `response`, and data sets mix these names.
inline Rows read_instruction(const Json& row, std::string_view output) {
  const std::string input = text_in(row, is_filled(find_field(row, "input")) ? "input" : "context");
  const std::string instruction = text_in(row, "instruction");
  if (find_field(row, "system") == nullptr && find_field(row, "history") == nullptr)
    return one(alpaca(instruction, input, text_in(row, output)));

  // Alpaca's prompt has no place for either.
  Json messages = history_in(row);
  const char* between = instruction.empty() || input.empty() ? "" : "\n";
  messages.push_back(make_message("user", instruction + between + input));
  if (find_field(row, output) != nullptr) messages.push_back(make_message("assistant", text_in(row, output)));
  return chat(row, std::move(messages));
}

inline Rows read_alpaca(const Json& row) { return read_instruction(row, "output"); }
inline Rows read_dolly(const Json& row) { return read_instruction(row, "response"); }

inline Rows read_instances(const Json& row) {
  const std::string instruction = text_in(row, "instruction");
  return read_structure(row, "instances", [&](const Json& instances, std::string_view name) {
    if (!instances.is_array()) refuse_field(name, "a list", instances);
    if (instances.empty()) throw InputError(cat(name, " is an empty list"));
    // Each row repeats the instruction.
    if (instances.size() > max_row_bytes / (instruction.size() + 256))
      throw InputError(cat(name, " would make more than ", max_row_bytes >> 20, " MiB of rows"));
    Rows rows;
    for (const Json& instance : instances) {
      if (find_field(instance, "output") == nullptr)
        throw InputError(cat("item ", rows.size() + 1, " of ", name, " has no \"output\""));
      rows.emplace_back(alpaca(instruction, text_in(instance, "input"), text_in(instance, "output")));
    }
    return rows;
  });
}

/// With a system column, this is InstructLab's legacy form. Without one, it is an ordinary exchange.
inline Rows read_user_and_assistant(const Json& row) {
  if (find_field(row, "system") == nullptr) return exchange(row, "user", "assistant");
  const std::string system = text_in(row, "system"), user = text_in(row, "user"),
                    answer = text_in(row, "assistant");
  return one(TextRow{"<|system|>\n" + system + "\n<|user|>\n" + user + "\n<|assistant|>\n",
                     find_field(row, "assistant") != nullptr ? answer + "<|endoftext|>" : "",
                     system + '\n' + user + '\n' + answer + '\n'});
}

inline Rows read_text(const Json& row) { return one(TextRow{"", text_in(row, "text")}); }

// Token ids.

inline std::vector<TokenId> integers_in(const Json& row, std::string_view column) {
  return read_structure(row, column, [](const Json& list, std::string_view name) {
    if (!list.is_array()) refuse_field(name, "a list of integers", list);
    std::vector<TokenId> numbers;
    numbers.reserve(list.size());
    for (const Json& number : list) {
      const bool fits = number.is_number_unsigned() ? std::in_range<TokenId>(number.get<std::uint64_t>())
                                                    : number.is_number_integer() &&
                                                          std::in_range<TokenId>(number.get<std::int64_t>());
      if (!fits) refuse_field(cat("item ", numbers.size() + 1, " of ", name), "a 32-bit integer", number);
      numbers.push_back(number.get<TokenId>());
    }
    return numbers;
  });
}

/// Empty if the column is absent.
inline std::vector<TokenId> mask_in(const Json& row, std::string_view column, std::size_t length) {
  if (!is_filled(find_field(row, column))) return {};
  std::vector<TokenId> mask = integers_in(row, column);
  if (mask.size() != length)
    throw InputError(cat("\"input_ids\" has ", length, " items and ", label(column), " has ", mask.size()));
  return mask;
}

inline Rows read_tokens(const Json& row) {
  Example example{.input_ids = integers_in(row, "input_ids")};
  example.labels = find_field(row, "labels") != nullptr ? integers_in(row, "labels") : example.input_ids;
  check_example(example);
  const std::size_t length = example.input_ids.size();
  for (const std::string_view column : {"completion_mask", "assistant_masks"}) {  // TRL's and transformers'
    const std::vector<TokenId> trained = mask_in(row, column, length);
    for (std::size_t i = 0; i < trained.size(); ++i)
      if (trained[i] == 0) example.labels[i] = ignored_label;
  }

  // Batches have no padding. It is known by the mask and never by its id, which is often that of eos.
  const std::vector<TokenId> real = mask_in(row, "attention_mask", length);
  if (real.empty()) return one(std::move(example));
  Example unpadded;
  for (std::size_t i = 0; i < length; ++i) {
    if (real[i] == 0) continue;
    unpadded.input_ids.push_back(example.input_ids[i]);
    unpadded.labels.push_back(example.labels[i]);
  }
  return one(std::move(unpadded));
}

// The table.

using OptionalColumns = std::array<std::string_view, 4>;

struct Shape {
  std::string_view key, second_key;  // the second is empty for a shape with one column
  OptionalColumns optional;
  Rows (*read)(const Json& row);

  bool uses(std::string_view column) const {
    return !column.empty() &&
           (column == key || column == second_key || std::ranges::find(optional, column) != optional.end());
  }
};

inline constexpr OptionalColumns chat_columns{"system", "tools", "chat_template_kwargs", "unmask"};
inline constexpr OptionalColumns alpaca_columns{"input", "context", "system", "history"};
inline constexpr OptionalColumns mask_columns{"attention_mask", "completion_mask", "assistant_masks"};

/// A row has the first of these whose columns it holds.
inline constexpr std::array table{Shape{"input_ids", "labels", mask_columns, read_tokens},
                                  Shape{"messages", "", chat_columns, read_messages},
                                  Shape{"conversations", "", chat_columns, read_sharegpt},
                                  Shape{"prompt", "completion", chat_columns, read_completion},
                                  Shape{"instruction", "output", alpaca_columns, read_alpaca},
                                  Shape{"instruction", "response", alpaca_columns, read_dolly},
                                  Shape{"instruction", "instances", {}, read_instances},
                                  Shape{"question", "answer", chat_columns, read_question},
                                  Shape{"user", "assistant", chat_columns, read_user_and_assistant},
                                  Shape{"text", "", {}, read_text},
                                  Shape{"input_ids", "", mask_columns, read_tokens}};

/// Rows to generate from may also have one of these.
inline constexpr std::array unanswered{Shape{"prompt", "", chat_columns, read_completion},
                                       Shape{"instruction", "", alpaca_columns, read_alpaca},
                                       Shape{"question", "", chat_columns, read_question},
                                       Shape{"user", "", chat_columns, read_user_and_assistant}};

}  // namespace lathe::detail::shapes
