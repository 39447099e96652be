// Thrust's sort and scan, with their scratch taken from the arena.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

// Without a GPU compiler, Thrust would still look for CUDA's headers.
#if !defined(THRUST_DEVICE_SYSTEM) && !defined(__CUDACC__) && !defined(__HIPCC__)
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP
#endif
#include <thrust/execution_policy.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <lathe/backend/kokkos/arena.hpp>

namespace lathe::detail {

class ThrustScratch {
 public:
  using value_type = char;

  explicit ThrustScratch(Arena& arena) : arena_(arena) {}

  char* allocate(std::ptrdiff_t bytes) {
    const Arena::Memory piece = arena_.allocate(bytes);
    return pieces_.emplace(reinterpret_cast<char*>(piece.get()), piece).first->first;
  }
  void deallocate(char* piece, std::size_t /*bytes*/) { pieces_.erase(piece); }

 private:
  Arena& arena_;
  std::map<char*, Arena::Memory> pieces_;
};

/// Equal keys keep their order. `system` is thrust::host or thrust::device.
template <class System>
void stable_sort_by_key(const System& system, Arena& arena, std::int32_t* keys, std::int32_t* values,
                        Index count) {
  ThrustScratch scratch(arena);
  thrust::stable_sort_by_key(system(scratch), keys, keys + count, values);
}

/// Replaces each value with the sum of those up to and including it.
template <class System>
void running_sum_in_place(const System& system, Arena& arena, std::int32_t* values, Index count) {
  ThrustScratch scratch(arena);
  thrust::inclusive_scan(system(scratch), values, values + count, values);
}

}  // namespace lathe::detail
