// HIP's names for what backend/gpu/native/ uses.
#pragma once

#include <string>

#include <Kokkos_Core.hpp>
#include <hip/hip_runtime.h>
#include <thrust/system/hip/execution_policy.h>

#include <lathe/backend/machine.hpp>
#include <lathe/core/error.hpp>

#ifndef KOKKOS_ENABLE_HIP
#error "lathe: Rocm needs a Kokkos that was built with Kokkos_ENABLE_HIP"
#endif

#define LATHE_GPU_API(name) hip##name
#define LATHE_COLLECTIVES_HEADER <rccl/rccl.h>

namespace lathe::detail::native {

using Space = Kokkos::HIP;
using Properties = hipDeviceProp_t;
namespace thrust_system = thrust::hip;

inline constexpr const char *kind = "rocm", *runtime_name = "HIP", *maker = "AMD";
inline constexpr const char* visible_devices = "HIP_VISIBLE_DEVICES";
inline constexpr bool has_graphs = false;  // rocBLAS may allocate in a call, which a capture does not allow

inline hipError_t allocate_pinned(void** memory, std::size_t bytes) {
  return hipHostMalloc(memory, bytes, hipHostMallocDefault);
}
inline hipError_t free_pinned(void* memory) { return hipHostFree(memory); }

inline std::string version_text(int version) {
  return cat(version / 10'000'000, '.', version / 100'000 % 100);
}

inline void require_a_build_for(const Properties& properties) {
  if (const std::string own = properties.gcnArchName; !own.starts_with(KOKKOS_ARCH_AMD_GPU)) {
    throw InputError(cat("this program's Kokkos was built for ", KOKKOS_ARCH_AMD_GPU, ", but the GPU is ",
                         own, "; use a Kokkos that was built for it"));
  }
}

inline int number_of(const Space& space) { return space.hip_device(); }

/// The matrix cores of CDNA, from gfx908 on, and of RDNA 3 and later take bf16.
inline void describe_architecture(DeviceInfo& device, const Properties& properties) {
  const std::string target = properties.gcnArchName;  // such as gfx942:sramecc+:xnack-
  device.architecture = target.substr(0, target.find(':'));
  device.computes_bf16 =
      properties.major >= 11 || (properties.major == 9 && device.architecture >= "gfx908" &&
                                 device.architecture != "gfx909" && device.architecture != "gfx90c");
}

}  // namespace lathe::detail::native
