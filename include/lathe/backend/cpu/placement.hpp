// Asks the system where this process may run, and tells it where to put the process's memory.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <set>
#include <thread>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __linux__
#include <dlfcn.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace lathe::detail {

/// Confines this thread, and those that it starts later. False if the system refuses, or has no masks.
template <class Cpus>
bool pin_to([[maybe_unused]] const Cpus& cpus) {
#ifdef __linux__
  std::array<cpu_set_t, 8> mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  return !cpus.empty() && sched_setaffinity(0, sizeof mask, mask.data()) == 0;
#else
  return false;
#endif
}

/// The logical CPUs in all the places of the OpenMP that has these functions.
inline std::set<int> cpus_of_places(int (*places)(), int (*size_of)(int), void (*list)(int, int*)) {
  std::set<int> cpus;
  for (int place = 0; place < places(); ++place) {
    std::vector<int> members(size_of(place));
    list(place, members.data());
    cpus.insert(members.begin(), members.end());
  }
  return cpus;
}

#if defined(KMP_VERSION_MAJOR) && defined(__linux__)
/// A program on LLVM's OpenMP also loads GCC's if GCC built Kokkos or oneDNN. Under OMP_PROC_BIND that one
/// pins this thread as it loads, and LLVM's would then put every thread on one CPU. So this comes before any
/// call to OpenMP. Returns whether it widened the mask.
inline bool undo_pinning_by_libgomp() {
  void* const libgomp = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (libgomp == nullptr) return false;
  const auto places = reinterpret_cast<int (*)()>(dlsym(libgomp, "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(dlsym(libgomp, "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(libgomp, "omp_get_place_proc_ids"));
  const bool is_llvms = dlsym(libgomp, "__kmpc_fork_call") != nullptr;  // which conda installs by that name
  std::set<int> cpus;
  if (!is_llvms && places != nullptr && size_of != nullptr && list != nullptr)
    cpus = cpus_of_places(places, size_of, list);
  dlclose(libgomp);
  return pin_to(cpus);
}
#endif

/// The logical CPUs of the affinity mask, ascending.
inline std::vector<int> allowed_cpus() {
  std::set<int> cpus;
#if defined(KMP_VERSION_MAJOR) && defined(__linux__)
  [[maybe_unused]] static const bool was_pinned = undo_pinning_by_libgomp();
#endif
#ifdef _OPENMP
  // Under OMP_PROC_BIND this thread is pinned before main starts, and only OpenMP knows the earlier mask.
  cpus = cpus_of_places(omp_get_num_places, omp_get_place_num_procs, omp_get_place_proc_ids);
#endif
#ifdef __linux__
  std::array<cpu_set_t, 8> mask{};  // one holds 1,024 CPUs
  if (cpus.empty() && sched_getaffinity(0, sizeof mask, mask.data()) == 0) {
    for (int cpu = 0; cpu < std::ssize(mask) * CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(cpu);
    }
  }
#endif
  if (!cpus.empty()) return {cpus.begin(), cpus.end()};
  std::vector<int> all(std::max(1U, std::thread::hardware_concurrency()));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// The CPUs to which the mask could be widened: those of the whole job, where a launcher has bound its ranks.
inline std::vector<int> cpus_of_cpuset() {
  std::vector<int> cpus(8192);
  std::iota(cpus.begin(), cpus.end(), 0);
  std::thread([&] {  // of its own, so that no mask needs restoring
    pin_to(cpus);
    cpus = allowed_cpus();
  })
      .join();
  return cpus;
}

/// Deals the pages that this thread, and those it starts later, touch from now on over `nodes`. Returns false
/// if the system refuses, as Docker does by default.
inline bool interleave_memory([[maybe_unused]] const std::vector<int>& nodes) {
#ifdef __linux__
  constexpr int interleave = 3;  // MPOL_INTERLEAVE, whose header comes with libnuma
  constexpr unsigned long bits = std::numeric_limits<unsigned long>::digits;
  std::vector<unsigned long> mask;
  for (const int node : nodes) {
    mask.resize(std::max<std::size_t>(mask.size(), node / bits + 1));
    mask[node / bits] |= 1UL << (node % bits);
  }
  return syscall(SYS_set_mempolicy, interleave, mask.data(), mask.size() * bits + 1) == 0;
#else
  return false;
#endif
}

}  // namespace lathe::detail
