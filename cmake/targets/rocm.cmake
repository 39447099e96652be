# lathe::rocm is lathe with the Rocm device. Its compiler is hipcc or amdclang++.
if(NOT "HIP" IN_LIST Kokkos_DEVICES)
  lathe_lacks("Rocm needs a Kokkos that was built with Kokkos_ENABLE_HIP, but ${Kokkos_DIR} has "
              "${lathe_kokkos_devices}. Set Kokkos_ROOT: see docs/gpu.md.")
endif()
set(GPU_TARGETS "${Kokkos_HIP_ARCHITECTURES}" CACHE STRING "What ROCm's libraries compile for: as Kokkos does")
set(lathe_advice "Set ROCM_PATH to ROCm's prefix: see docs/gpu.md.")
block(SCOPE_FOR VARIABLES PROPAGATE lathe_problem)
  # Not HINTS, which would not reach the packages that these look for in turn.
  list(APPEND CMAKE_PREFIX_PATH $ENV{ROCM_PATH} /opt/rocm)
  lathe_find("${lathe_advice}" hipblas)
  lathe_find("${lathe_advice}" rocthrust)
  if(TARGET lathe::mpi)
    lathe_find("${lathe_advice}" rccl)
  endif()
endblock()

lathe_add_variant(rocm roc::hipblas roc::rocthrust)
target_compile_definitions(lathe::rocm INTERFACE HIPBLAS_V2)
if(TARGET lathe::mpi)
  target_link_libraries(lathe::rocm INTERFACE roc::rccl)
endif()
