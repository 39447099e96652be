// Spreads work on the host, such as tokenising, over the threads that the Runtime started.
#pragma once

#include <cstdint>
#include <exception>

namespace lathe::detail {

/// Calls `work(i)` for each i in [0, count), in any order. If some calls throw, it throws what the lowest i
/// did, so that the thread count never changes a message. It is serial in a build without OpenMP.
template <class Work>
void for_each_index_in_parallel(std::int64_t count, const Work& work) {
  std::exception_ptr fault;
  std::int64_t fault_index = count;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic) if (count > 1)
#endif
  for (std::int64_t i = 0; i < count; ++i) {
    try {
      work(i);
    } catch (...) {
#ifdef _OPENMP
#pragma omp critical(lathe_fault)
#endif
      if (i < fault_index) {
        fault_index = i;
        fault = std::current_exception();
      }
    }
  }
  if (fault) std::rethrow_exception(fault);
}

}  // namespace lathe::detail
