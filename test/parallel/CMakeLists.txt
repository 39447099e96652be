if(NOT TARGET lathe::mpi)
  target_compile_definitions(cli_tests PRIVATE LATHE_MPIEXEC="" LATHE_ONE_STAYS_AWAY="")
  return()
endif()

foreach(ranks 2 3 4)
  add_test_on_ranks(Parallel ${ranks} parallel_tests)
endforeach()

add_executable(one_stays_away one_stays_away.cpp)
target_link_libraries(one_stays_away PRIVATE lathe_instantiations)
target_compile_options(one_stays_away PRIVATE -O0)
target_compile_definitions(cli_tests PRIVATE LATHE_MPIEXEC="${MPIEXEC_EXECUTABLE}"
                                             LATHE_ONE_STAYS_AWAY="$<TARGET_FILE:one_stays_away>")
add_dependencies(cli_tests one_stays_away)
