# What lathe's own programs share: the library, standard C++ and warnings.
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 20)

add_library(lathe_program INTERFACE)
target_link_libraries(lathe_program INTERFACE lathe::lathe)
if(LATHE_WITH_ONEDNN)
  target_link_libraries(lathe_program INTERFACE lathe::onednn)
endif()
target_compile_options(lathe_program INTERFACE -Wall -Wextra -Wpedantic -Wshadow
                       $<$<BOOL:${LATHE_WARNINGS_AS_ERRORS}>:-Werror>)
