// Brings the many spellings of a chat to the one that templates expect.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/span.hpp>

namespace lathe::detail {

/// The part of `text` between its leading and its trailing white space.
inline ByteSpan visible_span(std::string_view text) {
  constexpr std::string_view blanks = " \t\n\r\f\v";
  const std::size_t begin = text.find_first_not_of(blanks);
  return begin == std::string_view::npos ? ByteSpan{} : ByteSpan{begin, text.find_last_not_of(blanks) + 1};
}

/// Whether `text` is `lower_case`, but for letter case and white space around it.
inline bool is_name(std::string_view text, std::string_view lower_case) {
  const auto [begin, end] = visible_span(text);
  text = text.substr(begin, end - begin);
  return std::ranges::equal(text, lower_case, {},
                            [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
}

/// The value under `key` in any letter case, or nullptr. Null is absent: tables give every row every column.
inline const Json* find_field(const Json& object, std::string_view key) {
  if (!object.is_object()) return nullptr;
  const Json* found = nullptr;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (value.is_null()) continue;
    if (name == key) return &value;
    if (is_name(name, key)) found = &value;
  }
  return found;
}

/// False for an absent field, and for the empty string that tables put in its place.
inline bool is_filled(const Json* field) {
  return field != nullptr && !(field->is_string() && field->get_ref<const std::string&>().empty());
}

[[noreturn]] inline void refuse_field(std::string_view name, std::string_view wanted, const Json& value) {
  throw InputError(cat(name, " must be ", wanted, ", not ", describe_json(value)));
}

/// Whole numbers count as text. Other numbers do not: 1.50 would come back as 1.5.
inline std::string field_text(const Json& value, std::string_view name) {
  if (value.is_number_integer()) return value.dump();
  if (!value.is_string()) refuse_field(name, "a string", value);
  return value.get<std::string>();
}

/// Tables cannot hold objects of varied shape, so they store them as JSON in a string.
inline Json field_structure(const Json& value, std::string_view name) {
  return value.is_string() ? parse_json(value.get_ref<const std::string&>(), name) : value;
}

inline std::string_view standard_role(const Json& role) {
  using Alias = std::pair<std::string_view, std::string_view>;
  constexpr std::array roles{Alias{"system", "system"},          Alias{"user", "user"},
                             Alias{"assistant", "assistant"},    Alias{"tool", "tool"},
                             Alias{"developer", "system"},       Alias{"human", "user"},
                             Alias{"gpt", "assistant"},          Alias{"model", "assistant"},
                             Alias{"ipython", "tool"},           Alias{"observation", "tool"},
                             Alias{"pretraining", "pretraining"}};
  for (const auto& [name, standard] : roles)
    if (role.is_string() && is_name(role.get_ref<const std::string&>(), name)) return standard;
  std::array<std::string_view, roles.size()> names;
  std::ranges::transform(roles, names.begin(), &Alias::first);
  throw InputError(cat("unknown role ", describe_json(role), "; the known roles are ", join(names)));
}

inline std::string content_text(const Json& content) {
  if (!content.is_array()) return field_text(content, "the content");
  std::string text;
  for (const Json& part : content) {
    const Json* type = find_field(part, "type");
    const Json* words = part.is_string() ? &part : find_field(part, "text");
    if (type != nullptr && *type != "text" && *type != "input_text" && *type != "output_text")
      throw InputError(cat("a content part has type ", describe_json(*type), ", and only text can be used"));
    if (words == nullptr) throw InputError("a content part has no \"text\", and only text can be used");
    text += field_text(*words, "a content part's \"text\"");
  }
  return text;
}

/// Each call as {"type": "function", "function": {"name": ..., "arguments": {...}}}, with its id if it has
/// one.
inline Json standard_tool_calls(const Json& field) {
  Json calls = field_structure(field, "\"tool_calls\"");
  if (!calls.is_array()) refuse_field("\"tool_calls\"", "a list", calls);
  for (Json& call : calls) {
    const Json* nested = find_field(call, "function");
    const Json& function = nested != nullptr ? *nested : call;
    const Json* name = find_field(function, "name");
    const Json* arguments = find_field(function, "arguments");
    if (!is_filled(name) || !name->is_string()) throw InputError("a tool call has no \"name\"");
    Json standard = Json::object();
    if (const Json* id = find_field(call, "id")) standard["id"] = *id;
    standard["type"] = "function";
    standard["function"]["name"] = *name;
    standard["function"]["arguments"] =
        !is_filled(arguments) ? Json::object() : field_structure(*arguments, "a tool call's \"arguments\"");
    call = std::move(standard);
  }
  return calls;
}

inline Json standard_message(const Json& message) {
  if (!message.is_object()) refuse_field("a turn", "an object with \"role\" and \"content\"", message);
  const auto either = [&](std::string_view key, std::string_view sharegpt_key) {
    const Json* value = find_field(message, key);
    return value != nullptr ? value : find_field(message, sharegpt_key);
  };
  const Json* role = either("role", "from");
  const Json* content = either("content", "value");
  const Json* calls = find_field(message, "tool_calls");
  const Json* weight = find_field(message, "weight");
  if (role == nullptr) throw InputError("it has no \"role\"");
  if (weight != nullptr && *weight != 0 && *weight != 1) refuse_field("\"weight\"", "0 or 1", *weight);
  if (find_field(message, "function_call") != nullptr)
    throw InputError("\"function_call\" is not supported; write it as \"tool_calls\"");

  Json standard = Json::object();
  standard["role"] = standard_role(*role);
  standard["content"] = content != nullptr ? content_text(*content) : "";
  // Templates ask `'tool_calls' in message`, so an empty list must not be there.
  if (calls != nullptr) {
    if (Json list = standard_tool_calls(*calls); !list.empty()) standard["tool_calls"] = std::move(list);
  }
  if (content == nullptr && !standard.contains("tool_calls")) throw InputError("it has no \"content\"");

  // Templates read further keys, such as reasoning_content and tool_call_id.
  auto& members = standard.get_ref<Json::object_t&>();
  for (const auto& [key, value] : message.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && &value != role && &value != content && &value != calls)
      members.emplace_back(key, value);
  }
  return standard;
}

inline constexpr std::size_t max_chat_turns = 20'000;

/// Turns with a standard "role" and a string for "content". The InputError for a bad one gives its number.
inline Json standard_messages(const Json& messages, std::string_view name = "\"messages\"") {
  if (!messages.is_array()) refuse_field(name, "a list of turns", messages);
  if (messages.size() > max_chat_turns)
    throw InputError(cat(name, " has ", messages.size(), " turns, over the limit of ", max_chat_turns));
  Json standard = Json::array();
  for (const Json& message : messages) {
    try {
      standard.push_back(standard_message(message));
    } catch (const InputError& error) {
      throw InputError(cat("turn ", standard.size() + 1, " of ", name, ": ", error.what()));
    }
  }
  return standard;
}

inline Json make_message(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

inline bool is_assistant(const Json& standard_message) { return standard_message["role"] == "assistant"; }

/// InstructLab's role for a text that is trained whole.
inline bool is_pretraining(const Json& standard_message) { return standard_message["role"] == "pretraining"; }

inline bool has_pretraining_turn(const Json& standard_messages) {
  return std::any_of(standard_messages.begin(), standard_messages.end(), is_pretraining);
}

}  // namespace lathe::detail
