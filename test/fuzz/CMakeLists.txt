# tools/fuzz builds these itself. The target tells clang-tidy how to read them.
file(GLOB fuzz_sources CONFIGURE_DEPENDS *.cpp)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_include_directories(fuzz_targets PRIVATE ..)
target_compile_definitions(fuzz_targets PRIVATE LATHE_TEST_FIXTURES="${PROJECT_SOURCE_DIR}/test/fixtures")
target_link_libraries(fuzz_targets PRIVATE lathe_program)
