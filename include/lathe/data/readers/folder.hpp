// The data files of a folder.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/data/read_options.hpp>
#include <lathe/data/readers/format.hpp>
#include <lathe/io/detail/ascii.hpp>
#include <lathe/io/file.hpp>

namespace lathe::detail {

/// Paths are relative to the folder, and in the order of their bytes within each subfolder.
class FolderListing {
 public:
  explicit FolderListing(const fs::path& folder) {
    try {
      walk(folder, {});
    } catch (const fs::filesystem_error& error) {
      throw InputError(cat(error.path1().string(), ": cannot list: ", error.code().message()));
    }
  }

  std::vector<fs::path> files;
  std::vector<std::string> passed_over;

 private:
  /// What editors, archivers and Spark leave behind.
  static bool is_hidden(const std::string& name) {
    return name.starts_with('.') || name.starts_with("~$") || name == "__MACOSX" || name == "_temporary";
  }

  static bool describes_data(const fs::path& file) {
    constexpr std::array<std::string_view, 8> documents{"readme",  "license",  "licence",   "notice",
                                                        "copying", "citation", "changelog", "datacard"};
    constexpr std::array<std::string_view, 4> indexes{"dataset_info.json", "dataset_infos.json",
                                                      "dataset_dict.json", "state.json"};
    const std::string name = ascii_lower_case(file.filename().string());
    const std::string first_word = name.substr(0, name.find_first_of(".-_"));
    return std::ranges::find(indexes, name) != indexes.end() ||
           (format_by_name(file) == DataFormat::text &&
            std::ranges::find(documents, first_word) != documents.end());
  }

  void walk(const fs::path& folder, const fs::path& relative) {
    if (!seen_.insert(fs::canonical(folder)).second) return passed_over.push_back(relative.string() + '/');
    std::vector<fs::path> entries{fs::directory_iterator(folder), {}};
    std::ranges::sort(entries);
    for (const fs::path& entry : entries) {
      const fs::path name = relative / entry.filename();
      const bool hidden = is_hidden(entry.filename().string());
      std::error_code broken_link;  // is reported when the file is opened
      const bool is_folder = fs::is_directory(entry, broken_link);
      if (is_folder && !hidden) {
        walk(entry, name);
      } else if (!hidden && format_by_name(entry) && !describes_data(entry)) {
        files.push_back(name);
      } else {
        passed_over.push_back(name.string() + (is_folder ? "/" : ""));
      }
    }
  }

  std::set<fs::path> seen_;  // links may lead in a circle
};

/// Whether one of `words` stands in the path with no letter next to it, as "test" does in "data/test-01.csv".
inline bool path_has_word(const fs::path& path, std::initializer_list<std::string_view> words) {
  std::string text = ' ' + ascii_lower_case(path.string()) + ' ';
  std::ranges::replace_if(text, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  return std::ranges::any_of(
      words, [&](std::string_view word) { return text.find(cat(' ', word, ' ')) != std::string::npos; });
}

inline void warn_of_mixed_files(const std::vector<fs::path>& files, const std::string& folder,
                                const Log& log) {
  const auto is_held_out = [](const fs::path& file) {
    return path_has_word(file, {"test", "validation", "valid", "val", "dev", "eval"});
  };
  const auto held_out = std::ranges::find_if(files, is_held_out);
  const auto train = std::ranges::find_if(files, [&](const fs::path& file) {
    return path_has_word(file, {"train", "training"}) && !is_held_out(file);
  });
  if (held_out != files.end() && train != files.end())
    log(cat(folder, ": holds more than one split, such as ", train->string(), " and ", held_out->string(),
            ", and all are read; name the files of one split instead"));

  const auto is_text = [](const fs::path& file) { return format_by_name(file) == DataFormat::text; };
  const auto text = std::ranges::find_if(files, is_text), rows = std::ranges::find_if_not(files, is_text);
  if (text != files.end() && rows != files.end())
    log(cat(folder, ": holds both plain text and rows, such as ", text->string(), " and ", rows->string(),
            ", and all are read"));
}

/// The file or pipe itself, or the data files in and below a folder, in a fixed order. Never empty.
/// What is said to `log` starts with the folder's name.
inline std::vector<fs::path> data_files(const fs::path& path, const Log& log) {
  std::error_code failure;
  const bool is_folder = fs::is_directory(path, failure);
  if (failure) throw InputError(cat(path.string(), ": cannot open: ", failure.message()));
  if (!is_folder) return {path};

  FolderListing listing(path);
  constexpr std::size_t most_shown = 10;
  if (auto& names = listing.passed_over; names.size() > most_shown) {
    names[most_shown - 1] = cat("and ", names.size() - most_shown + 1, " more");
    names.resize(most_shown);
  }
  const std::string others = join(listing.passed_over);
  if (listing.files.empty())
    throw InputError(cat(path.string(),
                         ": holds no data files (.jsonl, .json, .csv, .tsv, .txt, .md or .parquet, ",
                         "with or without .gz)", others.empty() ? "" : ", only " + others));
  if (log) {
    if (!others.empty()) log(cat(path.string(), ": not read as data: ", others));
    warn_of_mixed_files(listing.files, path.string(), log);
  }
  for (fs::path& file : listing.files) file = path / file;
  return listing.files;
}

}  // namespace lathe::detail
