find_package(benchmark REQUIRED)

add_executable(lathe_microbenchmarks microbenchmarks.cpp)
target_link_libraries(lathe_microbenchmarks PRIVATE lathe_program benchmark::benchmark)
set_target_properties(lathe_microbenchmarks PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
