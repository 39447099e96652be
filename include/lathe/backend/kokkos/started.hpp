#pragma once

#include <Kokkos_Core.hpp>

#include <lathe/core/error.hpp>

namespace lathe::detail {

inline void require_runtime() {
  if (!Kokkos::is_initialized())
    throw Error("make a lathe::Runtime first, and keep it until the end of main");
}

}  // namespace lathe::detail
