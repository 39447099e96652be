# Finds what the headers need, and lists the targets in `lathe_dependencies`.
if(LATHE_WITH_CUDA)
  find_package(CUDAToolkit REQUIRED)  # first, which some packages of Kokkos count on
endif()
find_package(Kokkos REQUIRED)
if(Kokkos_VERSION AND Kokkos_VERSION VERSION_LESS 4.5)
  message(FATAL_ERROR "lathe needs Kokkos 4.5 or later, but found ${Kokkos_VERSION}. Set Kokkos_ROOT, or use ./run.")
endif()
if(NOT "OPENMP" IN_LIST Kokkos_DEVICES AND NOT "THREADS" IN_LIST Kokkos_DEVICES)
  message(WARNING "This Kokkos has no threads, so lathe will use one core. Build it with Kokkos_ENABLE_OPENMP.")
endif()
find_package(Boost 1.74 REQUIRED CONFIG)
if(NOT "CUDA" IN_LIST Kokkos_DEVICES AND NOT "HIP" IN_LIST Kokkos_DEVICES)  # whose toolkits have their own
  find_path(LATHE_THRUST_INCLUDE_DIR thrust/sort.h REQUIRED)
endif()
find_package(range-v3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CURL REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)

set(lathe_dependencies
    Kokkos::kokkos Boost::headers range-v3::range-v3 nlohmann_json::nlohmann_json CURL::libcurl
    ZLIB::ZLIB Threads::Threads PkgConfig::PCRE2 PkgConfig::UTF8PROC PkgConfig::XXHASH)
