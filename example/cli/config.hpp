// The settings that a config gives.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "nearest_setting.hpp"
#include "setting.hpp"
#include "yaml_tree.hpp"

namespace cli {

inline constexpr int config_format_version = 1;

inline void add_words(Given& given, const YamlNode& node) {
  const auto text_of = [&](const YamlNode& item) {
    if (item.kind == YamlNode::scalar) return item.text;
    const char* cause = item.kind == YamlNode::null
                            ? " has an empty item; null, ~ and text that starts with # go in quotes"
                            : " is nested too deeply; text that starts with [ or { goes in quotes";
    throw lathe::InputError(given.label() + cause);
  };
  if (node.kind == YamlNode::mapping) {
    given.shape = Given::mapping;
    std::set<std::string> keys;
    for (std::size_t i = 0; i < node.items.size(); i += 2) {
      const std::string key = text_of(node.items[i]);
      if (!keys.insert(key).second)
        refuse_line(given.file, node.items[i].line, given.name + " has " + in_quotes(key) + " twice");
      given.words.push_back(key + '=' + text_of(node.items[i + 1]));
    }
  } else {
    given.words.push_back(text_of(node));
  }
}

/// A null has no words.
inline Given given_in(const std::string& file, const std::string& name, int line, const YamlNode& value) {
  Given given{.name = name, .file = file, .line = line};
  if (value.kind == YamlNode::list) {
    given.shape = Given::list;
    for (const YamlNode& item : value.items) add_words(given, item);
  } else if (value.kind != YamlNode::null) {
    add_words(given, value);
  }
  return given;
}

inline void check_format_version(const Given& given) {
  int version = config_format_version;
  setting_for(given.name, version, "").assign(given);
  if (version == config_format_version) return;
  throw lathe::InputError(given.label() + " is " + std::to_string(version) +
                          ", but this lathe reads version " + std::to_string(config_format_version) +
                          (version > config_format_version ? "; use a newer lathe" : ""));
}

[[noreturn]] inline void refuse_key(const std::string& file, const YamlNode& key, const YamlNode& value,
                                    const std::vector<Setting>& known) {
  if (key.kind != YamlNode::scalar) refuse_line(file, key.line, "a key must be a setting's name");
  const std::string name = canonical(key.text);
  if (name == "config") refuse_line(file, key.line, "a config cannot name another; repeat --config");
  std::string advice;
  if (value.kind == YamlNode::mapping) advice = ". A config has no sections";
  if (name.find_first_of(":=") != std::string::npos) advice = ". A colon and a space follow a key";
  if (name.find("\xC2\xA0") != std::string::npos)
    advice = ". YAML does not take a no-break space for a space";
  refuse_line(file, key.line,
              "there is no setting " + in_quotes(key.text) + "; the nearest is " +
                  nearest_setting(name, known) + advice);
}

/// `known` has the settings of every command, since one config may serve several.
inline std::vector<Given> read_config(const std::string& file, const std::vector<Setting>& known) {
  const YamlNode root = YamlReader::read(file);
  if (root.kind == YamlNode::null) throw lathe::InputError(file + ": holds no settings");
  if (root.kind != YamlNode::mapping)
    refuse_line(file, root.line,
                "a config has a line 'key: value' for each setting, with a space after the colon");

  // A newer format may have other keys, so its number is looked at first.
  const std::string version = "format_version";
  for (std::size_t i = 0; i < root.items.size(); i += 2) {
    if (canonical(root.items[i].text) == version)
      check_format_version(given_in(file, version, root.items[i].line, root.items[i + 1]));
  }

  std::vector<Given> all;
  for (std::size_t i = 0; i < root.items.size(); i += 2) {
    const YamlNode &key = root.items[i], &value = root.items[i + 1];
    const std::string name = canonical(key.text.starts_with("--") ? key.text.substr(2) : key.text);
    if (name == version || name == "total_steps") continue;  // a run's record, and no setting
    const auto [setting, is_negated] = setting_named(known, name);
    if (setting == nullptr || name == "config") refuse_key(file, key, value, known);
    if (const Given* earlier = find_named(all, setting->name))
      refuse_line(file, key.line, setting->name + " is already set on line " + std::to_string(earlier->line));
    all.push_back(given_in(file, setting->name, key.line, value));
    if (is_negated) negate(all.back());
  }
  return all;
}

}  // namespace cli
