// The devices beside the CPU that this build can use.
#pragma once

#include <string>
#include <vector>

#include <lathe/backend/machine.hpp>
#include <lathe/core/error.hpp>

#if defined(LATHE_WITH_CUDA) || defined(LATHE_WITH_ROCM)
#include <lathe/backend/gpu/native/probe.hpp>
#endif

namespace lathe::detail {

#if defined(LATHE_WITH_CUDA) || defined(LATHE_WITH_ROCM)

inline void find_accelerators(Machine& machine) {
  if (native::why_no_device().empty()) machine.accelerators = native::describe_devices();
}

/// A Kokkos with a GPU back end ends the process if it finds no GPU, or one that is older than its own.
inline void require_what_kokkos_needs() {
  if (const std::string why = native::why_no_device(); !why.empty()) {
    throw InputError(
        cat("this program was built for ", native::kind, ", but ", why,
            ". Its Kokkos cannot start without a GPU, so the CPU alone needs a build of its own"));
  }
  native::require_a_build_for(native::properties_of(0));
}

#else

inline void find_accelerators(Machine& /*machine*/) {}
inline void require_what_kokkos_needs() {}

#endif

}  // namespace lathe::detail
