// The three kinds of work that a CommandQueue takes.
#pragma once

#include <cstdint>

#include <Kokkos_Core.hpp>

#include <lathe/backend/gpu/attention/fused_call.hpp>
#include <lathe/backend/gpu/blas_call.hpp>

namespace lathe::detail {

/// Shows a library's work to Kokkos Tools as a kernel, so that a profile has it.
template <class Work>
void as_a_kernel(const char* label, const Work& work) {
  if (!Kokkos::Tools::profileLibraryLoaded()) return work();
  std::uint64_t id = 0;
  Kokkos::Tools::beginParallelFor(
      label, Kokkos::Tools::Experimental::device_id(Kokkos::DefaultExecutionSpace()), &id);
  work();
  Kokkos::Tools::endParallelFor(id);
}

template <class Grid, class Kernel>
struct LaunchKernel {
  const char* label;
  Grid grid;
  Kernel kernel;

  template <class V>
  void operator()(V& vendor) const {
    vendor.launch(label, grid, kernel);
  }
};

struct Multiply {
  const char* label;
  BlasCall call;

  template <class V>
  void operator()(V& vendor) const {
    as_a_kernel(label, [&] { vendor.multiply(call); });
  }
};

struct Attend {
  FusedCall call;

  template <class V>
  void operator()(V& vendor) const {
    as_a_kernel(call.shape.is_backward ? "lathe::fused_attention_backward" : "lathe::fused_attention",
                [&] { vendor.attend(call); });
  }
};

}  // namespace lathe::detail
