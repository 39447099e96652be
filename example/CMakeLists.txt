add_library(lathe_instantiations STATIC instantiations.cpp)
target_link_libraries(lathe_instantiations PUBLIC lathe_program $<TARGET_NAME_IF_EXISTS:lathe_mpi>)
target_compile_definitions(lathe_instantiations INTERFACE LATHE_EXTERN_TEMPLATES)

find_package(CLI11 2.1 REQUIRED)
find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp)  # before 0.8
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()
add_executable(lathe_cli cli/main.cpp cli/commands.cpp)
target_link_libraries(lathe_cli PRIVATE lathe_instantiations CLI11::CLI11 yaml-cpp::yaml-cpp)
target_compile_definitions(lathe_cli PRIVATE LATHE_VERSION="${PROJECT_VERSION}")
if(LATHE_WITH_MPI)
  target_compile_definitions(lathe_cli PRIVATE LATHE_MPIEXEC="${MPIEXEC_EXECUTABLE}")
endif()
set_target_properties(lathe_cli PROPERTIES OUTPUT_NAME lathe)

# As a user builds it: from the headers alone, and with no MPI.
add_executable(fine_tune fine_tune.cpp)
target_link_libraries(fine_tune PRIVATE lathe_program)

set_target_properties(lathe_cli fine_tune PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
