# Configures only if CMake finds a Kokkos that lathe can use, and writes where it is to found.txt.
cmake_minimum_required(VERSION 3.25)
project(find_kokkos CXX)

find_package(Kokkos REQUIRED)
if(Kokkos_VERSION VERSION_LESS 4.5 OR NOT "OPENMP" IN_LIST Kokkos_DEVICES)
  message(FATAL_ERROR "lathe needs Kokkos 4.5 or later with OpenMP, "
                      "but ${Kokkos_DIR} has ${Kokkos_VERSION} with ${Kokkos_DEVICES}")
endif()

# Kokkos_DIR is PREFIX/lib/cmake/Kokkos, or one folder deeper on Debian.
find_path(headers KokkosCore_config.h PATH_SUFFIXES include include/kokkos
          PATHS "${Kokkos_DIR}/../../.." "${Kokkos_DIR}/../../../.." NO_DEFAULT_PATH)
file(WRITE "${PROJECT_BINARY_DIR}/found.txt" "${Kokkos_DIR}\n${headers}\n")
