// A setting, which a flag or a config's key may give, and what was given for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "values.hpp"

namespace cli {

struct Given {
  enum Shape { plain, list, mapping };  ///< as YAML wrote it. A mapping's words are KEY=VALUE

  std::string name;
  std::vector<std::string> words{};
  Shape shape = plain;
  std::string file{};  ///< empty for a flag
  int line = 0;

  std::string place() const { return file + ": line " + std::to_string(line) + ": "; }
  std::string spelling() const { return file.empty() ? flag_of(name) : name; }
  std::string label() const { return (file.empty() ? "" : place()) + spelling(); }
};

/// Of a Setting or a Given; null if there is none.
template <class Items>
auto* find_named(Items& items, std::string_view name) {
  const auto found = std::ranges::find_if(items, [&](const auto& item) { return item.name == name; });
  return found == items.end() ? nullptr : &*found;
}

/// How many words follow a flag. Lists add up when their flag is repeated, and otherwise the last flag
/// counts.
enum class Arity { none, one, list_by_repeating, list };

enum class Content {
  names,  ///< commas separate those of a list
  pairs,  ///< the same, and a config may write them as a mapping
  path,   ///< may start with ~
  text,   ///< is taken as it is
};

struct Setting {
  std::string name, help, type;
  Arity arity = Arity::one;
  std::function<void(const std::string& label, const std::string& word)> take{};
  Content content = Content::names;
  bool is_required = false;
  bool takes_bare_words = false;  ///< those that follow no flag
  std::string group = "Options";

  bool is_list() const { return arity == Arity::list || arity == Arity::list_by_repeating; }

  void assign(const Given& given) const {
    const std::string label = given.label();
    if (given.shape == Given::mapping && content != Content::pairs) {
      throw lathe::InputError(label + " takes " + (is_list() ? "a list" : "one value") +
                              ", not a mapping; text that holds ': ' goes in quotes");
    }
    if (given.shape == Given::list && !is_list()) {
      throw lathe::InputError(label + " takes one value, not a list" +
                              (content == Content::text ? "; text that starts with [ goes in quotes" : ""));
    }
    const bool splits = is_list() && given.shape == Given::plain && content <= Content::pairs;
    for (const std::string& word : given.words) {
      if (splits && !word.empty()) {
        std::istringstream parts(word);
        for (std::string part; std::getline(parts, part, ',');) take(label, trimmed(part));
      } else {
        take(label, content == Content::path ? with_home(word) : word);
      }
    }
  }
};

/// It writes to `value`, which must outlive it.
template <class Value>
Setting setting_for(std::string_view name, Value& value, std::string_view help) {
  Setting setting{std::string(name), std::string(help), ""};
  if constexpr (requires { value.emplace_back(); }) {
    setting.type = type_name(typename Value::value_type{}) + " ...";
    setting.arity = Arity::list;
    setting.take = [&value](const std::string& label, const std::string& word) {
      parse_into(value.emplace_back(), label, word);
    };
  } else {
    setting.help += default_note(value);
    setting.type = type_name(value);
    setting.arity = std::is_same_v<Value, bool> ? Arity::none : Arity::one;
    setting.take = [&value](const std::string& label, const std::string& word) {
      parse_into(value, label, word);
    };
  }
  return setting;
}

/// Lets the word "auto" leave a setting unset.
inline void allow_auto(Setting& setting) {
  setting.type = "auto|" + setting.type;
  setting.take = [take = setting.take](const std::string& label, const std::string& word) {
    if (canonical(word) != "auto") take(label + ", unless it is auto,", word);
  };
}

/// transformers names its optimizers after their implementations.
inline void allow_transformers_optimizers(Setting& setting) {
  setting.take = [take = setting.take](const std::string& label, const std::string& word) {
    const std::string name = canonical(word);
    take(label, name == "adamw_torch" || name == "adamw_torch_fused" ? "adamw"
                : name == "adamw_bnb_8bit"                           ? "adamw_8bit"
                                                                     : word);
  };
}

inline void read_as_size(Setting& setting, std::optional<std::int64_t>& bytes) {
  setting.type = "SIZE";
  setting.take = [&bytes](const std::string& label, const std::string& word) {
    bytes = parse_size(label, word);
  };
}

/// The setting that `name` means, and whether it is a switch's negation, such as no_shuffle.
inline std::pair<const Setting*, bool> setting_named(const std::vector<Setting>& settings,
                                                     const std::string& name) {
  if (const Setting* setting = find_named(settings, name)) return {setting, false};
  const Setting* negated = name.starts_with("no_") ? find_named(settings, name.substr(3)) : nullptr;
  return {negated != nullptr && negated->arity == Arity::none ? negated : nullptr, true};
}

inline void negate(Given& given) {
  for (std::string& word : given.words) {
    if (const std::optional<bool> truth = truth_of(word)) word = *truth ? "false" : "true";
  }
}

}  // namespace cli
