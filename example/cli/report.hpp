// `report`: one HTML page about one run or several.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/io/file.hpp>

#include "report_page.hpp"
#include "report_run.hpp"

namespace cli {
namespace reporting {

/// Runs that share a name get as much of their paths as tells them apart: a/out and b/out.
inline void tell_namesakes_apart(std::vector<Run>& runs) {
  std::map<std::string, std::vector<Run*>> by_name;
  for (Run& run : runs) by_name[run.name].push_back(&run);
  for (const auto& [name, namesakes] : by_name) {
    if (namesakes.size() == 1) continue;
    fs::path root = namesakes.front()->folder;
    for (const Run* run : namesakes) {
      const fs::path parent = run->folder.parent_path();
      while (std::ranges::mismatch(root, parent).in1 != root.end()) root = root.parent_path();
    }
    for (Run* run : namesakes) {
      const std::string path = run->folder.lexically_relative(root).string();
      if (run->folder.filename() == name) {
        run->name = path;
      } else {
        run->name.append(" (").append(path).append(")");
      }
    }
  }
}

inline bool is_empty_or_a_report(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string start(page_start.size(), '\0');
  file.read(start.data(), std::ssize(start));
  return file.is_open() && (file.gcount() == 0 || start == page_start);
}

/// The file that a page at `path` is written to, which for a link is its target.
inline fs::path checked_output(const fs::path& path) {
  const auto refusal = [&path](const std::string& cause) {
    return lathe::InputError(path.string() + ": " + cause);
  };
  if (path.empty()) throw lathe::InputError("--output must not be empty");
  std::error_code absent;
  if (fs::is_directory(path, absent))
    throw refusal("is a folder; give --output a file, such as " + (path / "report.html").string());
  if (path.has_parent_path() && !fs::is_directory(path.parent_path(), absent))
    throw refusal("there is no folder " + path.parent_path().string());
  if (!fs::exists(fs::symlink_status(path, absent))) return path;
  if (!fs::is_regular_file(path, absent) || !is_empty_or_a_report(path))
    throw refusal("exists, and is not a report of lathe's; move it away, or give another --output");
  return fs::is_symlink(path) ? fs::canonical(path) : path;
}

}  // namespace reporting

/// Returns the page's path: `output`, or else report.html, which for a single run is in that run's folder.
/// It replaces an earlier report, and no other file.
inline std::filesystem::path write_report(const std::vector<std::string>& folders,
                                          const std::optional<std::string>& output, const lathe::Log& log) {
  if (folders.empty()) throw lathe::InputError("report needs the output folder of a run, or several");
  std::vector<reporting::Run> runs;
  runs.reserve(folders.size());
  for (const std::string& folder : folders) {
    reporting::Run run = reporting::read_run(folder, log);
    if (std::ranges::count(runs, run.folder, &reporting::Run::folder) > 0)
      throw lathe::InputError(folder + ": this run is named twice");
    runs.push_back(std::move(run));
  }
  reporting::tell_namesakes_apart(runs);

  const std::filesystem::path home = folders.size() == 1 ? folders.front() : "";
  std::filesystem::path path = output.value_or((home / "report.html").string());
  lathe::write_file(reporting::checked_output(path), reporting::page(runs));
  return path;
}

}  // namespace cli
