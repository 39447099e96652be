# Configures only if CMake finds a LIBRARY (kokkos or onednn) that lathe can use. Writes the folder of its CMake
# files to found.txt, and for Kokkos that of its headers on a second line, then its GPU and its compiler.
cmake_minimum_required(VERSION 3.25)
project(probe CXX)

find_package(CUDAToolkit QUIET)  # first, which some packages of Kokkos count on
find_package(Kokkos REQUIRED)
if(Kokkos_VERSION VERSION_LESS 4.5 OR NOT "OPENMP" IN_LIST Kokkos_DEVICES)
  message(FATAL_ERROR "lathe needs Kokkos 4.5 or later with OpenMP, "
                      "but ${Kokkos_DIR} has ${Kokkos_VERSION} with ${Kokkos_DEVICES}")
endif()

if(LIBRARY STREQUAL "kokkos")
  # Kokkos_DIR is PREFIX/lib/cmake/Kokkos, or one folder deeper on Debian.
  find_path(headers KokkosCore_config.h PATH_SUFFIXES include include/kokkos
            PATHS "${Kokkos_DIR}/../../.." "${Kokkos_DIR}/../../../.." NO_DEFAULT_PATH)
  set(gpu "")
  if("CUDA" IN_LIST Kokkos_DEVICES)
    set(gpu cuda)
  elseif("HIP" IN_LIST Kokkos_DEVICES)
    set(gpu rocm)
  endif()
  file(WRITE "${PROJECT_BINARY_DIR}/found.txt" "${Kokkos_DIR}\n${headers}\n${gpu}\n${Kokkos_CXX_COMPILER}\n")
else()
  find_package(dnnl 3 CONFIG REQUIRED)
  try_run(status built SOURCES "${PROJECT_SOURCE_DIR}/onednn.cpp"
          LINK_LIBRARIES Kokkos::kokkos DNNL::dnnl ${CMAKE_DL_LIBS}
          COMPILE_OUTPUT_VARIABLE output RUN_OUTPUT_VARIABLE output)
  if(NOT built OR NOT status EQUAL 0)
    message(FATAL_ERROR "The oneDNN of ${dnnl_DIR} does not work beside the Kokkos of ${Kokkos_DIR}:\n${output}")
  endif()
  file(WRITE "${PROJECT_BINARY_DIR}/found.txt" "${dnnl_DIR}\n")
endif()
