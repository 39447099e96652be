// The /proc and /sys of a server with two sockets of four cores, two threads on each, and 64 GiB.
#pragma once

#include <optional>
#include <string>

#include <lathe/backend/cpu/machine.hpp>

#include "support/files.hpp"

namespace lathe::test {

struct MockHost {
  static constexpr Index own_bytes = 16 << 20;

  TempDir root;
  detail::HostFacts facts{root.path(), {}, detail::Isa::portable, {}};

  MockHost() {
    root.write("proc/cpuinfo", "processor\t: 0\nmodel\t\t: 85\nmodel name\t: Mock Xeon @ 2.00GHz\n");
    root.write("proc/meminfo", "MemTotal:  67108864 kB\nMemFree:  1024 kB\nMemAvailable:  50331648 kB\n");
    root.write("proc/self/status", "VmRSS:\t  20480 kB\nRssAnon:\t  16384 kB\nMems_allowed_list:\t0-1\n");
    root.write("sys/devices/system/node/has_memory", "0-1\n");
    root.write("sys/devices/system/node/node0/cpulist", "0-3,8-11\n");
    root.write("sys/devices/system/node/node1/cpulist", "4-7,12-15\n");
    for (int cpu = 0; cpu < 16; ++cpu) {
      facts.cpus.push_back(cpu);
      root.write(detail::cat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"),
                 detail::cat(cpu % 8, ',', cpu % 8 + 8, '\n'));
    }
  }

  Machine machine() const { return detail::describe_host(facts); }

  /// Puts the process in `group`, with the hierarchy mounted from `mounted` down.
  void confine(int version, const std::string& group, const std::string& mounted = "/") const {
    const auto mount = [&](const char* folder, const char* kind) {
      return detail::cat("40 36 0:36 ", mounted, " /sys/fs/cgroup", folder, " rw,nosuid shared:9 - ", kind,
                         '\n');
    };
    root.write("proc/self/cgroup",
               version == 2 ? "0::" + group + '\n'
                            : detail::cat("5:cpuset:/\n4:memory:", group, "\n2:cpu,cpuacct:", group, '\n'));
    root.write("proc/self/mountinfo", version == 2
                                          ? mount("", "cgroup2 cgroup2 rw")
                                          : mount("/cpuset", "cgroup cgroup rw,cpuset") +
                                                mount("/cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct") +
                                                mount("/memory", "cgroup cgroup rw,memory"));
  }

  /// `folder` is below the mount.
  void limit(int version, const std::string& folder, std::optional<double> cpus,
             std::optional<Index> bytes) const {
    const std::string quota = std::to_string(cpus ? static_cast<Index>(*cpus * 100000) : -1);
    if (version == 2) {
      root.write("sys/fs/cgroup" + folder + "/cpu.max", (cpus ? quota : "max") + " 100000\n");
      root.write("sys/fs/cgroup" + folder + "/memory.max", bytes ? std::to_string(*bytes) : "max");
    } else {
      root.write("sys/fs/cgroup/cpu,cpuacct" + folder + "/cpu.cfs_quota_us", quota);
      root.write("sys/fs/cgroup/cpu,cpuacct" + folder + "/cpu.cfs_period_us", "100000\n");
      root.write("sys/fs/cgroup/memory" + folder + "/memory.limit_in_bytes",
                 std::to_string(bytes.value_or(9223372036854771712)));
    }
  }
};

}  // namespace lathe::test
