find_package(GTest REQUIRED)
include(GoogleTest)

# One program for each file: text/tokenizer_test.cpp is the target text_tokenizer_test.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.cpp)
foreach(source IN LISTS sources)
  string(REGEX REPLACE "\\.cpp$" "" name "${source}")
  string(REPLACE "/" "_" name "${name}")
  add_executable(${name} "${source}")
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE LATHE_TEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
  target_link_libraries(${name} PRIVATE lathe_program GTest::gmock GTest::gmock_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST)
endforeach()
