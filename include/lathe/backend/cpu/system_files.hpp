// Reads the small text files of /proc and /sys. Any of them may be missing, which is no error.
#pragma once

#include <charconv>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/shape.hpp>

namespace lathe::detail {

inline std::vector<std::string> system_lines(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

inline std::string system_line(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

inline std::vector<std::string> fields_of(const std::string& line, char separator) {
  std::istringstream text(line);
  std::vector<std::string> fields;
  for (std::string field; std::getline(text, field, separator);) fields.push_back(field);
  return fields;
}

/// The whole number that `text` starts with. A cgroup's "max" and "-1", which mean no limit, give none.
inline std::optional<Index> leading_count(std::string_view text) {
  Index count = 0;
  const bool is_read = std::from_chars(text.data(), text.data() + text.size(), count).ec == std::errc{};
  return is_read && count >= 0 ? std::optional(count) : std::nullopt;
}

/// A file of lines such as "MemTotal:  16 kB" or "inactive_file 4096".
class SystemTable {
 public:
  explicit SystemTable(const std::filesystem::path& path) : lines_(system_lines(path)) {}

  /// The first value of `key`, or "".
  std::string text(std::string_view key) const {
    for (const std::string& line : lines_) {
      if (!line.starts_with(key)) continue;
      const std::size_t start = line.find_first_not_of(": \t", key.size());
      if (start != key.size() && start != std::string::npos) return line.substr(start);
    }
    return "";
  }

  std::optional<Index> bytes(std::string_view key) const {
    const std::string value = text(key);
    const auto count = leading_count(value);
    return count && value.ends_with("kB") ? *count << 10 : count;
  }

 private:
  std::vector<std::string> lines_;
};

/// The members of a list such as "0-3,8".
inline std::vector<int> listed_ids(const std::string& list) {
  constexpr Index max_id = 1 << 16;
  std::vector<int> ids;
  for (const std::string& range : fields_of(list, ',')) {
    const auto first = leading_count(range);
    const auto last = leading_count(range.substr(range.find('-') + 1));
    if (!first || !last || *last > max_id) continue;
    for (Index id = *first; id <= *last; ++id) ids.push_back(static_cast<int>(id));
  }
  return ids;
}

}  // namespace lathe::detail
