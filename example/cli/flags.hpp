// Reads the words of a command line strictly. CLI11 lays out the help only: it would take the stop text [END]
// for a list, 010 for eight, and -1 for a huge unsigned number.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "nearest_setting.hpp"
#include "setting.hpp"

namespace cli {

/// Of --max-steps or --max_steps=3. Empty for a word that is no flag.
inline std::string name_in_flag(const std::string& word) {
  return word.starts_with("--") ? canonical(word.substr(2, word.find('=') - 2)) : "";
}

/// Takes the values of the flag at the front of `words`, and the flag, off them.
inline std::vector<std::string> take_values(std::span<const std::string>& words, const Setting& setting,
                                            const std::vector<Setting>& settings) {
  std::vector<std::string> values;
  const auto take_next = [&] {
    values.push_back(words.front());
    words = words.subspan(1);
  };
  const std::string& flag = words.front();
  words = words.subspan(1);
  if (const std::size_t equals = flag.find('='); equals != std::string::npos) {
    values.push_back(flag.substr(equals + 1));
  } else if (setting.arity == Arity::none) {
    if (words.empty() || !truth_of(words.front())) return {"true"};
    take_next();  // transformers writes --use_rslora False
  } else if (!words.empty() && setting_named(settings, name_in_flag(words.front())).first == nullptr) {
    take_next();
  } else {
    throw lathe::InputError(flag_of(setting.name) + " needs a value");
  }
  while (setting.arity == Arity::list && !words.empty() && !words.front().starts_with("--") &&
         words.front() != "-h") {
    take_next();
  }
  return values;
}

inline const Setting& owner_of_bare(const std::string& word, const std::vector<Setting>& settings) {
  for (const Setting& setting : settings) {
    if (setting.takes_bare_words && !word.starts_with('-')) return setting;
  }
  throw lathe::InputError(
      in_quotes(word) + " belongs to no option; options start with --, and text with spaces goes in quotes");
}

/// Each setting once. It stops at a call for help, which is then the only one.
inline std::vector<Given> read_flags(const std::string& command, std::span<const std::string> words,
                                     const std::vector<Setting>& settings) {
  std::vector<Given> all;
  while (!words.empty()) {
    const std::string& word = words.front();
    if (word == "--help" || word == "-h") return {{"help"}};
    const bool is_bare = !word.starts_with("--");
    const auto [setting, is_negated] = is_bare ? std::pair(&owner_of_bare(word, settings), false)
                                               : setting_named(settings, name_in_flag(word));
    if (setting == nullptr) {
      throw lathe::InputError(command + " has no option " + word.substr(0, word.find('=')) +
                              "; the nearest is " + flag_of(nearest_setting(name_in_flag(word), settings)) +
                              ", and --help lists them all");
    }
    Given given{setting->name, is_bare ? std::vector{word} : take_values(words, *setting, settings)};
    if (is_bare) words = words.subspan(1);
    if (is_negated) negate(given);

    Given* const earlier = find_named(all, given.name);
    if (earlier == nullptr) {
      all.push_back(std::move(given));
    } else if (setting->is_list()) {
      earlier->words.insert(earlier->words.end(), given.words.begin(), given.words.end());
    } else {
      *earlier = std::move(given);
    }
  }
  return all;
}

}  // namespace cli
