cmake_minimum_required(VERSION 3.25)
project(lathe VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "Train and fine-tune language models from C++")

option(LATHE_BUILD_COMMAND "Build the lathe command and the examples" ${PROJECT_IS_TOP_LEVEL})
option(LATHE_BUILD_TESTS "Build the tests, which need the command" ${LATHE_BUILD_COMMAND})
option(LATHE_BUILD_BENCHMARKS "Build the microbenchmarks" OFF)
option(LATHE_WARNINGS_AS_ERRORS "Fail lathe's own programs on any warning" OFF)

include(cmake/Dependencies.cmake)

add_library(lathe INTERFACE)
add_library(lathe::lathe ALIAS lathe)
target_compile_features(lathe INTERFACE cxx_std_20)
target_include_directories(lathe INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_include_directories(lathe SYSTEM INTERFACE "${LATHE_THRUST_INCLUDE_DIR}")
# The kernels' loops need it to be vectorised at -O2, even with a Kokkos that has no OpenMP.
target_compile_options(lathe INTERFACE "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fopenmp-simd>")
target_link_libraries(lathe INTERFACE ${lathe_dependencies})

include(cmake/Program.cmake)

if(LATHE_BUILD_COMMAND OR LATHE_BUILD_TESTS OR LATHE_BUILD_BENCHMARKS)
  add_subdirectory(example)
endif()
if(LATHE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
if(LATHE_BUILD_BENCHMARKS)
  add_subdirectory(benchmark)
endif()
