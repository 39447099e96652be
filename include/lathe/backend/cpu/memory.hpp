// The host's memory: slabs for the arena, and how much of it the process has used.
#pragma once

#include <cstddef>
#include <exception>
#include <fstream>
#include <memory>
#include <string>

#include <Kokkos_Core.hpp>
#include <sys/mman.h>
#include <sys/resource.h>

#include <lathe/backend/kokkos/arena.hpp>
#include <lathe/core/error.hpp>

namespace lathe::detail {

/// On huge pages where the system has them: a GEMM's rows would otherwise overflow the TLB.
inline Arena::Memory host_slab(Index bytes) {
  constexpr std::size_t huge_page = 2 << 20;
  const std::size_t padded = bytes + huge_page;
  void* start = nullptr;
  try {
    start = Kokkos::HostSpace().allocate("lathe::arena", padded);
  } catch (const std::exception&) {
    throw Error(cat("out of memory: the system refused ", bytes >> 20,
                    " MiB more; use fewer rows in a batch, a lower max_length, or LoRA"));
  }
  const std::shared_ptr<void> owner(
      start, [padded](void* memory) { Kokkos::HostSpace().deallocate("lathe::arena", memory, padded); });
  std::size_t room = padded;
  std::align(huge_page, bytes, start, room);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);  // only advice, so failure is no error
#endif
  return {owner, static_cast<std::byte*>(start)};
}

/// The most memory that this process has had resident.
inline Index peak_resident_bytes() {
  // Linux's getrusage would count the parent's memory from before exec.
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (Index kibibytes = 0; word == "VmHWM:" && status >> kibibytes) return kibibytes << 10;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return Index{usage.ru_maxrss} << 10;
#endif
}

}  // namespace lathe::detail
