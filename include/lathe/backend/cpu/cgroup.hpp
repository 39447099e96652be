// The limits that a container or a batch system sets, through Linux's control groups v1 and v2.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <lathe/backend/cpu/system_files.hpp>

namespace lathe::detail {

/// Whether a list such as "cpu,cpuacct" is for `controller`. Version 2 has one hierarchy, whose name is "".
inline bool names_controller(const std::string& list, const std::string& controller) {
  return controller.empty() ? list.empty() : std::ranges::count(fields_of(list, ','), controller) > 0;
}

struct CgroupMount {
  std::filesystem::path group = "/";  // the part of the hierarchy that is mounted
  std::filesystem::path folder{};
};

inline CgroupMount cgroup_mount(const std::filesystem::path& root, const std::string& controller) {
  // 40 36 0:36 GROUP FOLDER rw,relatime - cgroup cgroup rw,memory
  for (const std::string& line : system_lines(root / "proc/self/mountinfo")) {
    const auto fields = fields_of(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    if (controller.empty() ? dash[1] == "cgroup2"
                           : dash[1] == "cgroup" && names_controller(dash[3], controller))
      return {fields[3], root / std::filesystem::path(fields[4]).relative_path()};
  }
  return {"/", root / "sys/fs/cgroup" / controller};
}

/// The folders of the process's group and of its ancestors, since each of their limits holds. A container may
/// see its own group at the mount, under a path that names it as the host does.
inline std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root,
                                                         const std::string& controller) {
  const CgroupMount mount = cgroup_mount(root, controller);
  std::vector<std::filesystem::path> folders{mount.folder};
  for (const std::string& line : system_lines(root / "proc/self/cgroup")) {  // 4:memory:/docker/3f2a
    const auto fields = fields_of(line, ':');
    if (fields.size() < 3 || !names_controller(fields[1], controller)) continue;
    const std::filesystem::path group = line.substr(fields[0].size() + fields[1].size() + 2);
    for (const auto& part : group.lexically_relative(mount.group)) {
      if (part == "." || part == "..") break;
      folders.push_back(folders.back() / part);
    }
    break;
  }
  return folders;
}

template <class Number>
void lower_to(std::optional<Number>& least, Number value) {
  least = std::min(least.value_or(value), value);
}

/// In CPUs: 1.5 is 150 ms of their time in every 100.
inline std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root) {
  std::optional<double> least;
  const auto heed = [&](const std::string& quota, const std::string& period) {
    const Index allowed = leading_count(quota).value_or(0), every = leading_count(period).value_or(0);
    if (allowed > 0 && every > 0) lower_to(least, static_cast<double>(allowed) / every);
  };
  for (const auto& folder : cgroup_folders(root, "cpu"))
    heed(system_line(folder / "cpu.cfs_quota_us"), system_line(folder / "cpu.cfs_period_us"));
  for (const auto& folder : cgroup_folders(root, "")) {
    if (const auto both = fields_of(system_line(folder / "cpu.max"), ' '); both.size() == 2)
      heed(both[0], both[1]);
  }
  return least;
}

/// The most that a process which now has `own_bytes` can hold: a group's limit, less what its other members
/// use. Cached files do not count as used, because the kernel drops them first.
inline std::optional<Index> cgroup_memory_room(const std::filesystem::path& root, Index own_bytes) {
  std::optional<Index> least;
  const auto count_in = [](const std::filesystem::path& file) { return leading_count(system_line(file)); };
  const auto heed = [&](std::optional<Index> limit, const std::filesystem::path& usage,
                        const std::string& prefix) {
    if (!limit) return;
    const SystemTable statistics(usage.parent_path() / "memory.stat");
    Index others = count_in(usage).value_or(0) - own_bytes;
    for (const char* cache : {"active_file", "inactive_file", "slab_reclaimable"})
      others -= statistics.bytes(prefix + cache).value_or(0);
    lower_to(least, *limit - std::clamp<Index>(others, 0, *limit));
  };
  for (const auto& folder : cgroup_folders(root, "memory")) {
    const auto usage = folder / "memory.usage_in_bytes";
    heed(count_in(folder / "memory.limit_in_bytes"), usage, "total_");
    // That of ancestors which the mount does not show.
    heed(SystemTable(folder / "memory.stat").bytes("hierarchical_memory_limit"), usage, "total_");
  }
  for (const auto& folder : cgroup_folders(root, "")) {
    // Past memory.high a process is not killed, but it is all but stopped.
    for (const char* limit : {"memory.max", "memory.high"})
      heed(count_in(folder / limit), folder / "memory.current", "");
  }
  return least;
}

}  // namespace lathe::detail
