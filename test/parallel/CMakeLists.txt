if(NOT TARGET lathe::mpi)
  target_compile_definitions(cli_tests PRIVATE LATHE_MPIEXEC="" LATHE_ONE_STAYS_AWAY="")
  return()
endif()

# Every rank runs all of parallel_tests. The options are Open MPI's.
foreach(ranks 2 3 4)
  add_test(NAME Parallel.On${ranks}Ranks
           COMMAND "${MPIEXEC_EXECUTABLE}" --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1
                   --mca btl self,vader --mca oob_tcp_if_include lo -n ${ranks} $<TARGET_FILE:parallel_tests> --gtest_brief=1)
  set_tests_properties(Parallel.On${ranks}Ranks PROPERTIES
                       ENVIRONMENT "OMP_NUM_THREADS=1;HWLOC_COMPONENTS=-gl;ASAN_OPTIONS=detect_leaks=0")
endforeach()

add_executable(one_stays_away one_stays_away.cpp)
target_link_libraries(one_stays_away PRIVATE lathe_instantiations)
target_compile_options(one_stays_away PRIVATE -O0)
target_compile_definitions(cli_tests PRIVATE LATHE_MPIEXEC="${MPIEXEC_EXECUTABLE}"
                                             LATHE_ONE_STAYS_AWAY="$<TARGET_FILE:one_stays_away>")
add_dependencies(cli_tests one_stays_away)
