// Telling a repository's name from a folder's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/suggest.hpp>
#include <lathe/io/detail/ascii.hpp>
#include <lathe/io/detail/hub_settings.hpp>
#include <lathe/io/detail/model_files.hpp>

namespace lathe::detail {

/// NAME or OWNER/NAME, by the Hub's rules.
inline bool is_repo_name(std::string_view name) {
  const auto is_part = [](std::string_view part) {
    constexpr std::size_t longest = 96;
    const auto may_be_at_end = [](char letter) { return letter != '.' && letter != '-'; };
    return !part.empty() && part.size() <= longest && std::ranges::all_of(part, is_portable_character) &&
           may_be_at_end(part.front()) && may_be_at_end(part.back()) &&
           part.find("..") == std::string_view::npos && part.find("--") == std::string_view::npos;
  };
  const auto slash = name.find('/');
  return is_part(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_part(name.substr(slash + 1)));
}

/// "; did you mean the folder X?" if correcting a slip or two in `wrong` leads to one, and otherwise nothing.
inline std::string folder_hint(const fs::path& wrong) {
  constexpr std::size_t most_slips = 2;
  fs::path corrected;
  for (const fs::path& part : wrong) {
    if (is_folder(corrected / part)) {
      corrected /= part;
      continue;
    }
    std::vector<std::string> folders;
    std::error_code error;
    for (fs::directory_iterator entry(corrected / ".", error), end; !error && entry != end;
         entry.increment(error)) {
      if (is_folder(entry->path())) folders.push_back(entry->path().filename());
    }
    std::ranges::sort(folders);
    const std::string nearest = nearest_name(part.string(), folders);
    if (nearest.empty() || edit_distance(part.string(), nearest) > std::min(most_slips, nearest.size() / 2))
      return {};
    corrected /= nearest;
  }
  return cat("; did you mean the folder ", corrected.string(), '?');
}

/// Refuses what is not a folder and cannot be a repository's name.
inline void require_repo_name(std::string_view name) {
  if (name.empty())
    throw InputError("the name is empty; give a folder, or a Hub name such as openai-community/gpt2");
  if (name.starts_with("https://") || name.starts_with("http://"))
    throw InputError(cat(name, ": is a URL; give the Hub name alone, as OWNER/NAME"));
  if (is_file(expand_home(name)))
    throw InputError(cat(name, ": is a file; give the folder that holds the model's files"));
  if (!is_repo_name(name))
    throw InputError(
        cat(name, ": no such folder, and a Hub name looks like OWNER/NAME", folder_hint(expand_home(name))));
}

}  // namespace lathe::detail
