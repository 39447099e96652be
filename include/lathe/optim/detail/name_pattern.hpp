// Picks parameters by their dotted names.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <fnmatch.h>

#include <lathe/core/error.hpp>
#include <lathe/core/suggest.hpp>

namespace lathe::detail {

/// A parameter's names: one, or several if it is tied.
using ParameterNames = std::vector<std::string>;

/// Every run of whole components: a, a.b and b for a.b.
inline std::vector<std::string> runs_of(const std::string& name) {
  std::vector<std::string> runs;
  for (std::size_t first = 0; first < name.size(); ++first) {
    if (first > 0 && name[first - 1] != '.') continue;
    for (std::size_t end = first + 1; end <= name.size(); ++end) {
      if (end == name.size() || name[end] == '.') runs.push_back(name.substr(first, end - first));
    }
  }
  return runs;
}

/// A shell glob matches a name, or some whole components of it: `layers.1` is not in `layers.10.mlp`.
inline bool pattern_matches(const std::string& pattern, const ParameterNames& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return std::ranges::any_of(
        runs_of(name), [&](const std::string& run) { return fnmatch(pattern.c_str(), run.c_str(), 0) == 0; });
  });
}

/// What to try in place of a pattern that matches nothing.
inline std::string pattern_advice(std::string_view pattern, const std::vector<ParameterNames>& parameters) {
  constexpr std::size_t longest_name = 200;
  std::string letters(pattern.substr(0, longest_name));
  std::erase_if(letters, [](char letter) { return letter == '*' || letter == '?'; });
  letters.erase(0, letters.find_first_not_of('.'));
  letters.erase(letters.find_last_not_of('.') + 1);

  std::map<std::string, std::string> source;  // of each run, the first name that has it
  std::vector<std::string> all, longer;
  for (const ParameterNames& names : parameters) {
    for (const std::string& name : names) {
      for (const std::string& run : runs_of(name)) {
        if (!source.emplace(run, name).second) continue;
        all.push_back(run);
        if (run.find(letters) != std::string::npos) longer.push_back(run);
      }
    }
  }
  if (all.empty()) return "the model has none";
  const std::string nearest = nearest_name(letters, longer.empty() ? all : longer);
  return cat("did you mean ", nearest, ", as in ", source[nearest], "? The names run from ",
             parameters.front().front(), " to ", parameters.back().front());
}

}  // namespace lathe::detail
