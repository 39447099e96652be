find_package(benchmark REQUIRED)

add_executable(lathe_microbenchmarks microbenchmarks.cpp steps.cpp)
target_link_libraries(lathe_microbenchmarks PRIVATE lathe_instantiations benchmark::benchmark)

add_executable(lathe_tokenize tokenize.cpp)
target_link_libraries(lathe_tokenize PRIVATE lathe_program)

add_executable(lathe_limits limits.cpp)
target_link_libraries(lathe_limits PRIVATE lathe_program)

set_target_properties(lathe_microbenchmarks lathe_tokenize lathe_limits
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

if(LATHE_BUILD_TESTS)
  add_test(NAME Microbenchmarks.EachRunsOnce COMMAND lathe_microbenchmarks --smoke)
  add_dependencies(lathe_tests lathe_microbenchmarks)
endif()
