# lathe::cuda is lathe with the Cuda device. Kokkos has nvcc compile every source that uses it. The macro adds rows
# to the table of policies, so either every source of a program that includes lathe gets this target, or none does.
if(NOT "CUDA" IN_LIST Kokkos_DEVICES)
  message(FATAL_ERROR "Cuda needs a Kokkos that was built with Kokkos_ENABLE_CUDA, but ${Kokkos_DIR} has "
                      "${Kokkos_DEVICES}. Set Kokkos_ROOT: see docs/gpu.md.")
endif()
if(Kokkos_COMPILE_LANGUAGE AND NOT Kokkos_COMPILE_LANGUAGE STREQUAL CXX)
  message(FATAL_ERROR "Cuda needs a Kokkos that was built without Kokkos_ENABLE_COMPILE_AS_CMAKE_LANGUAGE.")
endif()
find_package(CUDAToolkit 12 REQUIRED)

# find_vendor_library(NAME HEADER LIBRARY...): searches NAME_ROOT, the toolkit and the system.
function(find_vendor_library name header)
  set(roots ${${name}_ROOT} $ENV{${name}_ROOT} "${CUDAToolkit_LIBRARY_DIR}/..")
  find_path(LATHE_${name}_INCLUDE_DIR ${header} HINTS ${roots} PATH_SUFFIXES include)
  if(ARGN)
    find_library(LATHE_${name}_LIBRARY NAMES ${ARGN} HINTS ${roots} PATH_SUFFIXES lib lib64)
  endif()
  if(NOT LATHE_${name}_INCLUDE_DIR OR (ARGN AND NOT LATHE_${name}_LIBRARY))
    message(FATAL_ERROR "Cuda needs ${header} and its library. Set ${name}_ROOT to their prefix: see docs/gpu.md.")
  endif()
  target_include_directories(lathe_cuda SYSTEM INTERFACE "${LATHE_${name}_INCLUDE_DIR}")
  target_link_libraries(lathe_cuda INTERFACE ${LATHE_${name}_LIBRARY})
endfunction()

add_library(lathe_cuda INTERFACE)
add_library(lathe::cuda ALIAS lathe_cuda)
target_compile_definitions(lathe_cuda INTERFACE LATHE_WITH_CUDA CUDNN_FRONTEND_SKIP_JSON_LIB)
target_link_libraries(lathe_cuda INTERFACE lathe::lathe CUDA::cudart CUDA::cublasLt CUDA::nvrtc)
if(Kokkos_CXX_COMPILER_ID STREQUAL NVIDIA)
  # nvcc warns of the pragmas that it hands on to GCC.
  target_compile_options(lathe_cuda INTERFACE --expt-relaxed-constexpr -Werror=cross-execution-space-call
                                              "SHELL:-Xcudafe --diag_suppress=1675")
endif()
find_vendor_library(CUDNN cudnn.h cudnn libcudnn.so.9)  # NVIDIA's Python packages have no unversioned name
find_vendor_library(CUDNN_FRONTEND cudnn_frontend.h)
if(LATHE_WITH_MPI)
  find_vendor_library(NCCL nccl.h nccl libnccl.so.2)
endif()
set(lathe_gpu Cuda)
set(lathe_gpu_target lathe::cuda)
