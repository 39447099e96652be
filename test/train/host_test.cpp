// Reading a machine from mock files.
#include <string>

#include <gmock/gmock.h>

#include <lathe/backend/cpu/machine.hpp>

#include "support/mock_host.hpp"

namespace lathe::test::host_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr Index mib = 1 << 20, gib = 1 << 30;

TEST(Host, CountsTheCoresAndNodesWithinTheMask) {
  MockHost host;
  const Machine whole = host.machine();
  EXPECT_EQ(whole.cpu.name, "Mock Xeon @ 2.00GHz");
  EXPECT_EQ(whole.logical_cores, 16);
  EXPECT_EQ(whole.physical_cores, 8);
  EXPECT_THAT(whole.numa_nodes, ElementsAre(0, 1));
  EXPECT_EQ(whole.cpu.memory_bytes, 64 * gib);
  EXPECT_EQ(whole.cpu.available_bytes, 48 * gib + MockHost::own_bytes);
  EXPECT_FALSE(whole.cpu_quota);

  host.facts.cpus = {4, 5, 12};
  EXPECT_EQ(host.machine().physical_cores, 2);
  EXPECT_THAT(host.machine().numa_nodes, ElementsAre(1));
}

TEST(Host, HeedsCpusetMemsAndTheAddressSpaceLimit) {
  MockHost host;
  host.root.write("proc/self/status",
                  "VmSize:\t 1048576 kB\nVmRSS:\t 0 kB\nMems_allowed:\t2\nMems_allowed_list:\t1\n");
  host.root.write("sys/devices/system/node/node1/meminfo",
                  "Node 1 MemFree:  2097152 kB\nNode 1 Active(file):  1048576 kB\n");
  EXPECT_THAT(host.machine().numa_nodes, ElementsAre(1));
  EXPECT_EQ(host.machine().cpu.available_bytes, 3 * gib);
  host.facts.address_space = 3 * gib;
  EXPECT_EQ(host.machine().cpu.available_bytes, 2 * gib - detail::Arena::default_slab_bytes);
  EXPECT_THAT(host.machine().cpu.available_reason, HasSubstr("ulimit"));
}

TEST(Host, OnlyAPolicyThatBindsLimitsMemory) {
  const MockHost host;
  host.root.write("sys/devices/system/node/node1/meminfo", "Node 1 MemFree:  2097152 kB\n");
  for (const std::string policy : {"default", "prefer:1", "interleave:0-1", "bind:1", "bind=static:1"}) {
    host.root.write("proc/self/numa_maps", "55d0c000 " + policy + " file=/usr/bin/lathe mapped=2 N1=2\n");
    const Machine machine = host.machine();
    EXPECT_EQ(machine.has_memory_policy, policy != "default") << policy;
    EXPECT_EQ(machine.cpu.available_bytes - MockHost::own_bytes, (policy.starts_with("bind") ? 2 : 48) * gib)
        << policy;
  }
}

TEST(Host, WithoutProcAndSysStillHasCoresAndMemory) {
  const TempDir empty;
  const Machine machine = detail::describe_host({empty.path(), {0, 1, 2}, detail::Isa::portable, {}});
  EXPECT_EQ(machine.physical_cores, 3);
  EXPECT_FALSE(machine.cpu.name.empty());
  EXPECT_GT(machine.cpu.available_bytes, machine.cpu.memory_bytes / 2);
  EXPECT_LT(machine.cpu.available_bytes, machine.cpu.memory_bytes);
}

TEST(Cgroup, EitherVersionLimitsThreadsAndMemory) {
  for (const int version : {1, 2}) {
    const MockHost host;
    host.confine(version, "/job");
    host.limit(version, "/job", 2, gib);
    EXPECT_EQ(detail::choose_threads(host.machine()).value, 2) << version;
    EXPECT_EQ(host.machine().cpu.available_bytes, gib) << version;
  }
}

TEST(Cgroup, TheTightestAncestorHolds) {
  for (const int version : {1, 2}) {
    const MockHost host;
    host.confine(version, "/pods/pod/task");
    host.limit(version, "/pods", 3, 8 * gib);
    host.limit(version, "/pods/pod", 6, 2 * gib);
    host.limit(version, "/pods/pod/task", {}, {});
    host.limit(version, "/pods/other", 1, mib);
    EXPECT_EQ(host.machine().cpu_quota, 3) << version;
    EXPECT_EQ(host.machine().cpu.available_bytes, 2 * gib) << version;
  }
}

TEST(Cgroup, AContainerSeesItsOwnGroupAtTheMount) {
  for (const int version : {1, 2}) {
    for (const auto& [group, mounted] : {std::pair{"/docker/3f2a", "/docker/3f2a"},
                                         {"/docker/3f2a", "/"},
                                         {"/", "/"},
                                         {"/../../elsewhere", "/"}}) {
      const MockHost host;
      host.confine(version, group, mounted);
      host.limit(version, "", 1.5, gib);
      EXPECT_EQ(host.machine().cpu_quota, 1.5) << version << group;
      EXPECT_EQ(host.machine().cpu.available_bytes, gib) << version << group;
    }
  }
}

TEST(Cgroup, OtherMembersCountButCachedFilesDoNot) {
  const std::string usage = std::to_string(700 * mib + MockHost::own_bytes),
                    cache = std::to_string(300 * mib);
  const MockHost first, second;
  first.confine(1, "/");
  first.limit(1, "", {}, gib);
  first.root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", usage);
  first.root.write("sys/fs/cgroup/memory/memory.stat",
                   "inactive_file 1\ntotal_inactive_file " + cache + "\ntotal_active_file " + cache);
  second.confine(2, "/");
  second.limit(2, "", {}, gib);
  second.root.write("sys/fs/cgroup/memory.current", usage);
  second.root.write("sys/fs/cgroup/memory.stat", "inactive_file " + cache + "\nactive_file " + cache);
  EXPECT_EQ(first.machine().cpu.available_bytes, gib - 100 * mib);
  EXPECT_EQ(second.machine().cpu.available_bytes, gib - 100 * mib);
}

}  // namespace
}  // namespace lathe::test::host_test
