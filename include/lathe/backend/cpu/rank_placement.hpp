// Shares a machine's cores among the ranks that run on it.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <lathe/backend/cpu/machine.hpp>
#include <lathe/backend/ranks/launcher.hpp>

namespace lathe::detail {

/// Whole cores, in the order of their NUMA nodes, so that as many ranks as nodes get a node each. With more
/// ranks than cores, it is all of them.
inline std::vector<int> cpus_of_rank(const HostFacts& host, int rank, int ranks) {
  std::map<int, int> node_of;
  for (const int node : listed_ids(system_line(host.root / "sys/devices/system/node/online"))) {
    for (const int cpu : listed_ids(system_line(node_file(host, node, "cpulist")))) node_of[cpu] = node;
  }
  std::map<std::pair<int, int>, std::vector<int>> cores;  // by node, and by the core's first CPU
  for (const int cpu : host.cpus) {
    const std::vector<int> siblings = listed_ids(siblings_of(host, cpu));
    cores[{node_of[cpu], siblings.empty() ? cpu : siblings.front()}].push_back(cpu);
  }
  if (std::ssize(cores) < ranks) return host.cpus;

  std::vector<int> own;
  for (Index place = 0; const auto& [key, cpus] : cores) {
    if (place++ * ranks / std::ssize(cores) == rank) own.insert(own.end(), cpus.begin(), cpus.end());
  }
  std::ranges::sort(own);
  return own;
}

/// Pins this process to its share, unless the launcher has placed it, and returns the most threads that it
/// should start. Call it before any thread starts, since they inherit the mask.
inline int take_share_of_cores(const Launch& launch) {
  if (launch.cpus_per_rank) return *launch.cpus_per_rank;
  const HostFacts own;
  HostFacts job;
  if (std::getenv("LATHE_PIN_RANKS") == nullptr) job.cpus = cpus_of_cpuset();
  if (own.cpus == job.cpus && launch.launcher != "srun")
    pin_to(cpus_of_rank(job, launch.local_rank, launch.local_size));
  const double cpus = std::min<double>(physical_cores(job), cgroup_cpu_quota(job.root).value_or(1e9));
  return std::max(1, static_cast<int>(cpus / launch.local_size));
}

}  // namespace lathe::detail
