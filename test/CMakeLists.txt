find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(lathe_tests)

# One program for each file: text/tokenizer_test.cpp is the target text_tokenizer_test.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.cpp)
if(NOT TARGET lathe::onednn)
  list(FILTER sources EXCLUDE REGEX "^onednn/")
endif()
if(NOT TARGET lathe::parquet)
  list(FILTER sources EXCLUDE REGEX "parquet_test")
endif()
foreach(source IN LISTS sources)
  string(REGEX REPLACE "\\.cpp$" "" name "${source}")
  string(REPLACE "/" "_" name "${name}")
  add_executable(${name} "${source}")
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE LATHE_TEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
  target_link_libraries(${name} PRIVATE lathe_program GTest::gmock GTest::gmock_main)
  if(source MATCHES "^(train|model)/")
    target_link_libraries(${name} PRIVATE lathe_instantiations)
  elseif(source MATCHES "^onednn/")  # never lathe_instantiations, which may be compiled without oneDNN
    target_link_libraries(${name} PRIVATE lathe::onednn)
  elseif(source MATCHES "parquet_test")
    target_link_libraries(${name} PRIVATE lathe::parquet)
  endif()
  # Optimising a test costs more time than it saves, unless it compiles kernels or reads much text.
  if(source MATCHES "^(train|model|cli|io|policy|core)/")
    target_compile_options(${name} PRIVATE -O0)
  elseif(source MATCHES "^(text|data)/")
    target_compile_options(${name} PRIVATE -Og)
  endif()
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  add_dependencies(lathe_tests ${name})
endforeach()

target_compile_definitions(cli_command_test PRIVATE LATHE_COMMAND="$<TARGET_FILE:lathe_cli>"
                                                    LATHE_EXAMPLE="$<TARGET_FILE:fine_tune>")
add_dependencies(cli_command_test lathe_cli fine_tune)

# The sanitizer build runs the example on a tiny model only, and would spend minutes optimising its kernels.
target_compile_options(fine_tune PRIVATE $<$<CONFIG:Debug>:-O0>)

# tools/check-arm builds this itself. The target tells clang-tidy how to read it.
add_library(arm_kernels OBJECT EXCLUDE_FROM_ALL arm/kernels.cpp)
target_link_libraries(arm_kernels PRIVATE lathe_program)

add_subdirectory(policy)
add_subdirectory(fuzz)
include(HeaderCheck.cmake)
