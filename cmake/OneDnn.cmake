# lathe::onednn is lathe with bf16 products in oneDNN, on CPUs with AMX or Arm BF16. Its macro changes an inline
# function, so either every source of a program that includes lathe gets this target, or none does.
find_package(dnnl 3 CONFIG REQUIRED)
if(NOT DNNL_CPU_THREADING_RUNTIME STREQUAL "OMP" OR NOT "OPENMP" IN_LIST Kokkos_DEVICES)
  message(FATAL_ERROR "oneDNN and Kokkos must both use OpenMP, to share their threads, "
                      "but they use ${DNNL_CPU_THREADING_RUNTIME} and ${Kokkos_DEVICES}.")
endif()

add_library(lathe_onednn INTERFACE)
add_library(lathe::onednn ALIAS lathe_onednn)
target_compile_definitions(lathe_onednn INTERFACE LATHE_WITH_ONEDNN)
target_link_libraries(lathe_onednn INTERFACE lathe::lathe DNNL::dnnl)
