// The shapes that several sections of tokenizer.json share.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer/pattern.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// A section, such as "normalizer", may have this many steps.
inline constexpr std::size_t max_tokenizer_steps = 64;

inline std::string type_of(const JsonFields& step) { return step.get<std::string>("type"); }

[[noreturn]] inline void refuse_choice(const JsonFields& fields, std::string_view key,
                                       std::string_view supported) {
  fields.refuse(key, cat("is ", describe_json(fields.get<Json>(key)),
                         ", which is not supported; lathe reads ", supported));
}

/// The objects in the list at `key`, which may be absent.
inline std::vector<JsonFields> read_objects(const JsonFields& fields, std::string_view key) {
  std::vector<JsonFields> objects;
  for (Json& item : fields.get<std::vector<Json>>(key, {}))
    objects.emplace_back(std::move(item), cat(fields.where(), ": ", key, '[', objects.size(), ']'));
  return objects;
}

inline void flatten_steps(JsonFields step, std::string_view list_key, std::vector<JsonFields>& steps) {
  if (type_of(step) == "Sequence") {
    if (!step.has(list_key)) step.refuse(list_key, "is missing");
    for (JsonFields& inner : read_objects(step, list_key)) flatten_steps(std::move(inner), list_key, steps);
  } else if (steps.size() < max_tokenizer_steps) {
    steps.push_back(std::move(step));
  } else {
    throw InputError(cat(step.where(), ": a sequence may have at most ", max_tokenizer_steps, " steps"));
  }
}

/// A section's steps in order: none, one, or those that Sequences list under `list_key`.
inline std::vector<JsonFields> read_steps(const JsonFields& file, std::string_view section,
                                          std::string_view list_key) {
  std::vector<JsonFields> steps;
  if (file.has(section)) flatten_steps(file.object(section), list_key, steps);
  return steps;
}

inline std::string read_character(const JsonFields& step, std::string_view key) {
  auto text = step.get<std::string>(key);
  if (text.empty() || read_utf8(text).size != text.size()) step.refuse(key, "must be one character");
  return text;
}

inline Pattern read_pattern(const JsonFields& step) {
  const JsonFields pattern = step.object("pattern");
  if (pattern.has("Regex")) return Regex(pattern.get<std::string>("Regex"), pattern.where());
  auto literal = pattern.get<std::string>("String");
  if (literal.empty()) pattern.refuse("String", "must not be empty");
  return literal_pattern(std::move(literal));
}

/// Which pieces get a leading space from Metaspace.
enum class PrependScheme { always, first, never };

inline PrependScheme read_prepend_scheme(const JsonFields& step) {
  if (!step.get("add_prefix_space", true)) return PrependScheme::never;
  const auto name = step.get<std::string>("prepend_scheme", "always");
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  refuse_choice(step, "prepend_scheme", "always, first and never");
}

}  // namespace lathe::detail
