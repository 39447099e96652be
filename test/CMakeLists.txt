find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(lathe_tests)

# One program for each file: text/tokenizer_test.cpp is the target text_tokenizer_test.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.cpp)
foreach(source IN LISTS sources)
  string(REGEX REPLACE "\\.cpp$" "" name "${source}")
  string(REPLACE "/" "_" name "${name}")
  add_executable(${name} "${source}")
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE LATHE_TEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
  target_link_libraries(${name} PRIVATE lathe_program GTest::gmock GTest::gmock_main)
  if(source MATCHES "^(train|model)/")
    target_link_libraries(${name} PRIVATE lathe_instantiations)
  endif()
  # Optimising a test costs more time than it saves, unless it compiles kernels or reads much text.
  if(source MATCHES "^(train|model|cli|io|policy)/")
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

add_subdirectory(policy)
include(HeaderCheck.cmake)
