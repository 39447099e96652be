# On simulated GPUs. For real ones, `./run gpu-check` starts a rank on each.
if(TARGET lathe::mpi)
  foreach(ranks 3 4)
    add_test_on_ranks(Gpu ${ranks} gpu_tests --gtest_filter=OnSeveralGpus.*)
  endforeach()
endif()
