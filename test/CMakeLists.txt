find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(lathe_tests)

# A folder's tests are one program, compiled as one unit: most of a test file's cost is the headers that all of
# them include. text/tokenizer_test.cpp is part of text_tests, so it keeps its names in a namespace of its own.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.cpp)
set(groups)
foreach(source IN LISTS sources)
  string(REGEX MATCH "^[^/]+" group "${source}")
  if(source MATCHES "parquet_test")  # the other tests need a program that refuses Parquet
    set(group parquet)
  elseif(group STREQUAL optim)  # it compiles the same kernels
    set(group backend)
  elseif(group MATCHES "^(core|policy)$")
    set(group io)
  endif()
  if(lathe_gpu AND NOT group STREQUAL gpu)  # the others take the CPU to be the only device
    continue()
  elseif(group MATCHES "^(onednn|parquet)$" AND NOT TARGET lathe::${group})
    continue()
  elseif(group STREQUAL array AND NOT lathe_array_devices)
    continue()
  elseif(group STREQUAL parallel AND NOT TARGET lathe::mpi)
    continue()
  endif()
  list(APPEND groups ${group})
  string(APPEND includes_of_${group} "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
endforeach()
list(REMOVE_DUPLICATES groups)

set(units)
foreach(group IN LISTS groups)
  set(name ${group}_tests)
  set(unit "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  file(CONFIGURE OUTPUT "${unit}" CONTENT "${includes_of_${group}}")
  string(APPEND units "${unit}\n")
  add_executable(${name} "${unit}")
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE LATHE_TEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
  target_link_libraries(${name} PRIVATE lathe_program GTest::gmock GTest::gmock_main)
  if(group MATCHES "^(train|model|parallel|gpu|array)$")
    target_link_libraries(${name} PRIVATE lathe_instantiations)
    # First on the line: of two copies of an inline function the linker keeps the first, and these are optimised.
    target_link_options(${name} PRIVATE $<TARGET_OBJECTS:lathe_instantiations>)
  elseif(group MATCHES "^(onednn|parquet)$")  # never lathe_instantiations, which may be compiled without oneDNN
    target_link_libraries(${name} PRIVATE lathe::${group})
  endif()
  # Optimising a test costs more time than it saves, unless it compiles kernels or reads much text.
  if(lathe_gpu)
    target_compile_options(${name} PRIVATE -O1)  # nvcc has no -Og
  elseif(group MATCHES "^(train|model|parallel|cli|io|parquet|array)$")
    target_compile_options(${name} PRIVATE -O0)
  elseif(group MATCHES "^(text|data|gpu)$")
    target_compile_options(${name} PRIVATE -Og)
  endif()
  if(NOT group MATCHES "^(parallel|array)$")  # which have lists of their own
    gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  endif()
  add_dependencies(lathe_tests ${name})
endforeach()
file(CONFIGURE OUTPUT units.txt CONTENT "${units}")  # for tools/lint

if(lathe_gpu)
  return()
endif()

add_library(full_disk MODULE cli/full_disk.cpp)
target_compile_features(full_disk PRIVATE cxx_std_20)
target_link_libraries(full_disk PRIVATE ${CMAKE_DL_LIBS})

target_compile_definitions(cli_tests PRIVATE LATHE_COMMAND="$<TARGET_FILE:lathe_cli>"
                                             LATHE_EXAMPLE="$<TARGET_FILE:fine_tune>"
                                             LATHE_FULL_DISK="$<TARGET_FILE:full_disk>")
add_dependencies(cli_tests lathe_cli lathe_examples full_disk)

# The sanitizer build runs the example on a tiny model only, and would spend minutes optimising its kernels.
target_compile_options(fine_tune PRIVATE $<$<CONFIG:Debug>:-O0>)

# tools/check-arm builds this itself. The target tells clang-tidy how to read it.
add_library(arm_kernels OBJECT EXCLUDE_FROM_ALL arm/kernels.cpp)
target_link_libraries(arm_kernels PRIVATE lathe_program)

# add_test_on_ranks(NAME RANKS TARGET [OPTION...]): every rank runs the program. The options are Open MPI's.
function(add_test_on_ranks name ranks target)
  add_test(NAME ${name}.On${ranks}Ranks
           COMMAND "${MPIEXEC_EXECUTABLE}" --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1
                   --mca btl self,vader -n ${ranks} $<TARGET_FILE:${target}> --gtest_brief=1 ${ARGN})
  # Open MPI 5 ignores the last variable, and would refuse it as an option.
  set(variables OMP_NUM_THREADS=1 HWLOC_COMPONENTS=-gl ASAN_OPTIONS=detect_leaks=0 OMPI_MCA_oob_tcp_if_include=lo)
  set_tests_properties(${name}.On${ranks}Ranks PROPERTIES ENVIRONMENT "${variables}"
                                                          FAIL_REGULAR_EXPRESSION "PASSED +] 0 tests")
endfunction()

add_subdirectory(parallel)
add_subdirectory(gpu)
add_subdirectory(array)
add_subdirectory(policy)
add_subdirectory(fuzz)
add_subdirectory(package)
add_subdirectory(docs)
include(HeaderCheck.cmake)
include(LintTogether.cmake)
