# lathe::mpi is lathe with DDP and FSDP. Its macro adds them to the table of policies, so either every source of a
# program that includes lathe gets this target, or none does.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 REQUIRED COMPONENTS CXX)

add_library(lathe_mpi INTERFACE)
add_library(lathe::mpi ALIAS lathe_mpi)
target_compile_definitions(lathe_mpi INTERFACE LATHE_WITH_MPI)
target_link_libraries(lathe_mpi INTERFACE lathe::lathe MPI::MPI_CXX)
