# lathe::rocm is lathe with the Rocm device. Its compiler is hipcc or amdclang++. The macro adds rows to the table of
# policies, so either every source of a program that includes lathe gets this target, or none does.
if(NOT "HIP" IN_LIST Kokkos_DEVICES)
  message(FATAL_ERROR "Rocm needs a Kokkos that was built with Kokkos_ENABLE_HIP, but ${Kokkos_DIR} has "
                      "${Kokkos_DEVICES}. Set Kokkos_ROOT: see docs/gpu.md.")
endif()
set(GPU_TARGETS "${Kokkos_HIP_ARCHITECTURES}" CACHE STRING "What ROCm's libraries compile for: as Kokkos does")
set(rocm_roots $ENV{ROCM_PATH} /opt/rocm)
find_package(hipblas REQUIRED HINTS ${rocm_roots})
find_package(rocthrust REQUIRED HINTS ${rocm_roots})

add_library(lathe_rocm INTERFACE)
add_library(lathe::rocm ALIAS lathe_rocm)
target_compile_definitions(lathe_rocm INTERFACE LATHE_WITH_ROCM HIPBLAS_V2)
target_link_libraries(lathe_rocm INTERFACE lathe::lathe roc::hipblas roc::rocthrust)
if(LATHE_WITH_MPI)
  find_package(rccl REQUIRED HINTS ${rocm_roots})
  target_link_libraries(lathe_rocm INTERFACE $<IF:$<TARGET_EXISTS:rccl::rccl>,rccl::rccl,rccl>)
endif()
set(lathe_gpu Rocm)
set(lathe_gpu_target lathe::rocm)
